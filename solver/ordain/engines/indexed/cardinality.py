"""`at_most` on plain values."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import islpy as isl
import numpy as np

from ordain.algebra.expr import Expr
from ordain.engines.indexed.values import Values, bit_set


def over_limit(values: Values, expr: Expr, value: Any, limit: int) -> Any:
    """The sources of an expression's value that have more than `limit` targets."""
    known: dict[int, int] = {}

    def count(part: Any) -> int:
        if id(part) not in known:
            known[id(part)] = _count(part, limit)
        return known[id(part)]

    if expr.source == "instance":
        counts = (row.bit_count() if isinstance(row, int) else sum(map(count, row.values())) for row in value)
        return bit_set(np.array([total > limit for total in counts], np.bool_))
    if expr.target == "instance":
        shares = [(array, part) for cells in value for array, part in cells.items()]
    else:
        shares = [(a, part) for (a, _), pairs in value.items() for part in _layers(values, pairs, limit)]
    # Level k of an array holds its cells that lie in more than k shares.
    levels: dict[int, list[Any]] = {}
    for array, part in shares:
        stack = levels.setdefault(array, [])
        values.spend(1 + len(stack))
        raised = [part, *(values.isl("intersect", level, part) for level in stack[:limit])]
        for k, cells in enumerate(cells for cells in raised if cells is not None):
            stack[k : k + 1] = [values.isl("union", stack[k], cells) if k < len(stack) else cells]
    return {array: stack[limit] for array, stack in levels.items() if len(stack) > limit}


def _layers(values: Values, pairs: Any, limit: int) -> Iterator[Any]:
    """The sources of a map that have at least one target, at least two, and so on past `limit`."""
    before, rest = isl.Map.lex_lt(pairs.get_space().range()), pairs
    for _ in range(limit + 1):
        yield values.isl("domain", rest)
        above = values.isl("apply_range", rest, before)
        if above is None or (rest := values.isl("intersect", pairs, above)) is None:
            return


def _count(part: Any, limit: int) -> int:
    from ordain.engines.counting.count import count

    return int(count(part)) if part.is_bounded() else limit + 1
