"""Which line of the user's code is running, and what that line calls the thing it makes."""

from __future__ import annotations

import ast
import functools
import itertools
import linecache
import os
import sys
import sysconfig
from collections.abc import Iterable
from pathlib import Path
from types import CodeType, FrameType
from typing import NamedTuple

import torch

from ordain.model.threads import parse_python

_LONGEST_NAME = 40
_MACHINERY = tuple(f"{folder}{os.sep}" for folder in (Path(torch.__file__).parent, Path(__file__).parents[2]))
_LIBRARIES = (
    *(sysconfig.get_path(key) + os.sep for key in ("stdlib", "purelib", "platlib")),
    sysconfig.get_path("scripts") + os.sep + "ordain",
    "<frozen",
)


class Site(NamedTuple):
    file: str = ""
    line: int = 0
    name: str = ""
    """The variable that the expression is assigned to, or else the expression itself."""


def is_machinery(frame: FrameType) -> bool:
    """Whether the frame is PyTorch's or the capture's own."""
    return frame.f_code.co_filename.startswith(_MACHINERY)


def is_users(frame: FrameType) -> bool:
    """Whether the frame is outside all of Python's library and the installed packages."""
    return not frame.f_code.co_filename.startswith(_MACHINERY + _LIBRARIES)


class Sites:
    """Reads code objects and source text only: `f_locals` would keep tensors alive, and hide races."""

    def __init__(self) -> None:
        self._known: dict[tuple[str, CodeType, int], Site] = {}
        self._lines = functools.cache(_statements)
        self._spins = functools.cache(_spinning_lines)

    def here(self) -> Site:
        """The innermost frame of the user's own code, or failing that of an installed library."""
        frame: FrameType | None = sys._getframe(1)
        chosen = None
        while frame:
            if is_users(frame):
                chosen = frame
                break
            if chosen is None and not is_machinery(frame):
                chosen = frame
            frame = frame.f_back
        if chosen is None:
            return Site()
        key = (chosen.f_code.co_filename, chosen.f_code, chosen.f_lasti)
        if key not in self._known:
            self._known[key] = self._site(*key, chosen.f_lineno or 0)
        return self._known[key]

    def spins(self, site: Site) -> bool:
        """Whether the line is in a loop such as `while not done():`, which counts no turns."""
        return site.line in self._spins(site.file)

    def _site(self, file: str, code: CodeType, offset: int, line: int) -> Site:
        _, last, _, end = next(itertools.islice(code.co_positions(), offset // 2, None))
        name = self._lines(file).get((last, end), "")
        return Site(file, line, name if len(name) <= _LONGEST_NAME else name[: _LONGEST_NAME - 3] + "...")


def _nodes(file: str) -> Iterable[ast.AST]:
    """Outer nodes come before those within them."""
    linecache.checkcache(file)
    try:
        return ast.walk(parse_python("".join(linecache.getlines(file))))
    except (SyntaxError, ValueError, RecursionError):
        return ()


def _spinning_lines(file: str) -> set[int]:
    lines: set[int] = set()
    for node in _nodes(file):
        if isinstance(node, ast.While | ast.For):
            within = set(range(node.lineno, (node.end_lineno or 0) + 1))
            endless = isinstance(node, ast.While) and not _may_give_up(node)
            lines = lines | within if endless else lines - within
    return lines


def _may_give_up(loop: ast.While) -> bool:
    """Whether a way out of the loop depends on a comparison, or on something that the loop counts."""
    nodes = list(ast.walk(loop))
    counted = {ast.unparse(node.target) for node in nodes if isinstance(node, ast.AugAssign)}
    exits = [
        node.test
        for node in nodes
        if isinstance(node, ast.If)
        and any(isinstance(part, ast.Break | ast.Return) for part in ast.walk(node))
    ]
    return any(
        isinstance(test, ast.BoolOp | ast.Compare)
        or any(ast.unparse(part) in counted for part in ast.walk(test))
        for test in (loop.test, *exits)
    )


def _statements(file: str) -> dict[tuple[int | None, int | None], str]:
    """A name for each call and operation of a file, by the line and column at which it ends."""
    names: dict[tuple[int | None, int | None], str] = {}

    def bind(target: ast.expr, value: ast.expr) -> None:
        match target, value:
            case ast.Tuple(elts=targets), ast.Tuple(elts=values) if len(targets) == len(values):
                for pair in zip(targets, values):
                    bind(*pair)
            case _, ast.Tuple(elts=values) | ast.List(elts=values) | ast.Dict(values=values):
                for part in values:
                    bind(target, part)
            case _, ast.ListComp(elt=part) | ast.GeneratorExp(elt=part) | ast.DictComp(value=part):
                bind(target, part)
            case _:
                names[value.end_lineno, value.end_col_offset] = ast.unparse(target).strip("()")
                if isinstance(value, ast.Call) and isinstance(value.func, ast.Attribute):
                    inner = value.func.value  # in `x = torch.ones(4).cuda().view(2, 2)`, all are `x`
                    if isinstance(inner, ast.Call):
                        bind(target, inner)

    for node in _nodes(file):
        match node:
            case ast.Assign(targets=[ast.Name() | ast.Attribute() | ast.Tuple() as target, *_], value=value):
                bind(target, value)
            case ast.AnnAssign(target=target, value=ast.expr() as value):
                bind(target, value)
            case ast.Call() | ast.BinOp() | ast.UnaryOp() | ast.Compare() | ast.Subscript():
                end = (node.end_lineno, node.end_col_offset)
                if end not in names and node.end_lineno == node.lineno:
                    text = linecache.getline(file, node.lineno).encode()
                    names[end] = text[node.col_offset : node.end_col_offset].decode(errors="replace")
    return names
