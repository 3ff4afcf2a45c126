"""Union, intersection and difference of plain values, within a limit on work."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from typing import Any

import islpy as isl
import numpy as np

from ordain.engines.indexed.arrays import Mask
from ordain.model.errors import UndecidedError

MAX_WORK = 60_000_000
"""In units of about a microsecond."""
ISL_WORK = 20

_ON_BITS: dict[str, Callable[[int, int], int]] = {
    "union": operator.or_,
    "intersection": operator.and_,
    "difference": lambda a, b: a & ~b,
}
_ON_CELLS = {"union": "union", "intersection": "intersect", "difference": "subtract"}


class Values:
    """A set of steps is a bit set. A set of cells, or a relation between them, is a dict of isl objects."""

    def __init__(self) -> None:
        self._results: dict[tuple[Any, ...], tuple[Any, ...]] = {}
        self.work = 0

    def each(self, op: str, left: Any, right: Any) -> Any:
        if isinstance(left, list):
            return [self.each(op, a, b) for a, b in zip(left, right)]
        return _ON_BITS[op](left, right) if isinstance(left, int) else self.cells(op, left, right)

    def cells(self, op: str, left: dict[Any, Any], right: dict[Any, Any]) -> dict[Any, Any]:
        if not left or not right:
            return {} if op == "intersection" else left if op == "difference" else left or right
        self.spend(1 + (len(left) + len(right) * (op == "union")) // 8)
        found = {**left, **right} if op == "union" else dict(left) if op == "difference" else {}
        for key in left.keys() & right.keys():
            if (both := self.isl(_ON_CELLS[op], left[key], right[key])) is None:
                found.pop(key, None)
            else:
                found[key] = both
        return found

    def isl(self, method: str, *args: Any) -> Any:
        """An isl operation, remembered by its arguments' identities. An empty result is None."""
        if (key := (method, *map(id, args))) not in self._results:
            sizes = [arg.n_basic_set() if isinstance(arg, isl.Set) else arg.n_basic_map() for arg in args]
            self.spend(ISL_WORK * sum(sizes) * max(sizes))
            result = getattr(args[0], method)(*args[1:]).coalesce()
            if method == "union" and result.plain_is_equal(args[0]):
                result = args[0]
            self._results[key] = None if result.is_empty() else result, args
        return self._results[key][0]

    def united(self, entries: Iterable[tuple[Any, Any]]) -> dict[Any, Any]:
        found: dict[Any, Any] = {}
        for key, part in entries:
            self.spend(1)
            if part is not None:
                found[key] = self.isl("union", found[key], part) if key in found else part
        return found

    def spend(self, amount: int) -> None:
        self.work += amount
        if self.work > MAX_WORK:
            raise UndecidedError("a rule of its shape takes too much work on a trace this large")


def bit_set(mask: Mask) -> int:
    return int.from_bytes(np.packbits(mask, bitorder="little").tobytes(), "little")
