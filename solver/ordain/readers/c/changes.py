"""Marking the part of two files that differs, where they do not both mark their own regions."""

from __future__ import annotations

from itertools import chain

from pycparser import c_ast

from ordain.readers.c import library
from ordain.readers.c.directives import pragma_text
from ordain.readers.c.outline import has_loop
from ordain.readers.c.parse import Node, show, walk

_Block = list[list[Node]]
"""Statements, each after the pragmas that apply to it."""


def mark_changes(old: Node, new: Node) -> None:
    """Puts a scop around the statements that differ in each function, if functions can be paired by name.

    What comes before and after is the same text but for declarations, so it need not be modelled.
    """
    if _has_scop(old) and _has_scop(new):
        return
    first, second = (
        {n.decl.name: n for n in tree.ext if isinstance(n, c_ast.FuncDef)} for tree in (old, new)
    )
    if first.keys() - second.keys():
        return
    pairs = [(function, second[name]) for name, function in first.items()]
    blocks = {function: _block(function) for function in chain(*pairs)}
    changed = [
        (a, b)
        for a, b in pairs
        if _text(blocks[a]) != _text(blocks[b]) and (a.decl.name != "main" or has_loop(a) or has_loop(b))
    ]
    if not changed or any(_has_scop(node) for block in blocks.values() for node in chain(*block)):
        return
    for function, block in blocks.items():
        function.body.block_items = list(chain(*block))
    for a, b in changed:
        for function, (start, end) in zip((a, b), _middles(blocks[a], blocks[b])):
            block, where = blocks[function], function.body.coord
            marks = [[c_ast.Pragma(word, where)] for word in ("scop", "endscop")]
            function.body.block_items = list(
                chain(*block[:start], marks[0], *block[start:end], marks[1], *block[end:])
            )


def _middles(a: _Block, b: _Block) -> tuple[tuple[int, int], tuple[int, int]]:
    """Where each block is, less the declarations and common statements at its start and those at its end."""
    i = j = common = 0
    while True:
        if i < len(a) and isinstance(a[i][0], c_ast.Decl):
            i += 1
        elif j < len(b) and isinstance(b[j][0], c_ast.Decl):
            j += 1
        elif i < len(a) and _text(a[i : i + 1]) == _text(b[j : j + 1]):
            i, j = i + 1, j + 1
        else:
            break
    while common < min(len(a) - i, len(b) - j) and _text([a[-1 - common]]) == _text([b[-1 - common]]):
        common += 1
    # Work that only one version has here may be a piece of a neighbouring loop, which is then compared too.
    if not all(any(map(has_loop, chain(*block[k : len(block) - common]))) for block, k in ((a, i), (b, j))):
        common -= bool(common) and _is_plain_loop(a[-common])
        if i and j and _is_plain_loop(a[i - 1]) and _is_plain_loop(b[j - 1]):
            i, j = i - 1, j - 1
    return (i, len(a) - common), (j, len(b) - common)


def _is_plain_loop(nodes: list[Node]) -> bool:
    calls = {show(node.name) for node in walk(nodes[-1]) if isinstance(node, c_ast.FuncCall)}
    return isinstance(nodes[-1], c_ast.For) and calls <= library.PURE_REAL


def _block(function: Node) -> _Block:
    block: _Block = [[]]
    for node in function.body.block_items or ():
        if pragma_text(node) not in ("scop", "endscop"):
            block[-1].append(node)
            block += [] if isinstance(node, c_ast.Pragma) else [[]]
    return [nodes for nodes in block if nodes]


def _text(block: _Block) -> list[str]:
    return list(map(show, chain(*block)))


def _has_scop(node: Node) -> bool:
    return "scop" in map(pragma_text, walk(node))
