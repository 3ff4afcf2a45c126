"""Sets and relations that a rule spells in isl notation."""

from __future__ import annotations

import re
from typing import Any

import islpy as isl

from ordain.algebra.expr import Expr, base
from ordain.algebra.syntax import parse
from ordain.algebra.vocabulary import Vocabulary
from ordain.model.errors import InputError, Position, nearest
from ordain.model.facts import SORTS, Piece
from ordain.model.isl_terms import bind_params, formula_of, parse_isl
from ordain.model.terms import xs, ys

_NAME = re.compile(r"\w+")


def read_literal(text: str, vocabulary: Vocabulary, position: Position) -> tuple[Expr, ...]:
    """Its one reading; `{ }` has one of every type."""
    head, brace, body = text.partition("{")
    value = parse_isl(brace + body, position, list(dict.fromkeys([*_NAME.findall(head), *vocabulary.params])))
    blocks: list[Any] = []
    if isinstance(value, isl.UnionMap):
        value.foreach_map(blocks.append)
    else:
        value.foreach_set(blocks.append)
    pieces, types = [], set()
    for block in blocks:
        sides = [block.domain(), block.range()] if isinstance(block, isl.Map) else [None, block]
        (source, source_sort, m), (target, target_sort, n) = (_tuple(s, vocabulary, position) for s in sides)
        params = bind_params(block, vocabulary.params, position)
        pieces.append(Piece(source, target, formula_of(block, xs(m) + ys(n), params)))
        types.add((source_sort, target_sort))
    if len(types) > 1:
        raise InputError("type error: this mixes instances with cells", position)
    pieces.sort(key=lambda piece: piece[:2])
    every = [(source, target) for source in (*SORTS, None) for target in SORTS]
    return tuple(base("literal", source, target, *pieces) for source, target in types or every)


def declared_params(text: str, file: str, start: str) -> list[str]:
    """The names in each `[a, b] -> { ... }` of a rule file or an expression."""
    literals = (str(node.children[0]) for node in parse(text, file, start).find_data("literal"))
    return [name for literal in literals for name in _NAME.findall(literal.partition("{")[0])]


def _tuple(side: Any, vocabulary: Vocabulary, position: Position) -> tuple[str, Any, int]:
    if side is None:
        return "", None, 0
    name = "" if side.is_params() else side.get_tuple_name() or ""
    if name not in vocabulary.tuples:
        raise InputError(f"there is no stage or buffer {name!r}{nearest(name, vocabulary.tuples)}", position)
    sort, rank = vocabulary.tuples[name]
    if side.dim(isl.dim_type.set) != rank:
        raise InputError(f"{name} has {rank} coordinates, not {side.dim(isl.dim_type.set)}", position)
    return name, sort, rank
