"""Any expression, evaluated by its definition. It is the fall-back, and what the patterns are tested against.

A set of steps is a bit set. Cells are isl sets, so their number costs nothing. A relation between
steps and cells, in either direction, is the cells of each step.
"""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sequence
from functools import reduce
from typing import Any

import islpy as isl
import numpy as np

from ordain.algebra.expr import Expr, expand_latest
from ordain.engines.finite import bits
from ordain.engines.indexed.bases import Bases
from ordain.engines.indexed.steps import Cells, Steps
from ordain.engines.indexed.values import ISL_WORK, Values, bit_set
from ordain.model import trace as t
from ordain.model.errors import UndecidedError

MAX_ROWS = 20_000


class Naive:
    """A relation between cells is, like a set of them, a dict: from pairs of arrays to isl maps."""

    def __init__(self, steps: Steps) -> None:
        self.steps, self._size = steps, steps.size
        self._known: dict[Expr, Any] = {}
        self.values = Values()
        self._bases = Bases(steps, self.values)

    def value(self, expr: Expr) -> Any:
        if expr not in self._known:
            if expr.source == expr.target == "instance" and self._size > MAX_ROWS:
                raise UndecidedError(f"a rule of its shape is evaluated on at most {MAX_ROWS:,} steps")
            self._known[expr] = self._bases.value(expr) if expr.op == "base" else self._operate(expr)
        return self._known[expr]

    def through(self, expr: Expr, a: int, b: int) -> Iterator[Cells]:
        """The cells through which a pair of steps was composed."""
        todo, seen = [(expr, a, b)], set()
        while todo:
            expr, a, b = top = todo.pop()
            if top in seen or expr.op == "base" or not self.value(expr)[a] >> b & 1:
                continue
            seen.add(top)
            left, right = expr.args[0], expr.args[-1]
            match expr.op:
                case "union" | "intersection":
                    todo += (right, a, b), (left, a, b)
                case "difference" | "latest":
                    todo.append((left, a, b))
                case "inverse":
                    todo.append((left, b, a))
                case "flow" | "stale_flow":
                    starts, ends, kills = map(self.value, expr.args)
                    shared = self.values.cells("intersection", starts[a], ends[b])
                    if expr.op == "stale_flow":
                        shared = self.values.cells("intersection", shared, self._misread(a, b))
                    yield reduce(
                        lambda rest, k: self.values.cells("difference", rest, k), kills[a + 1 : b], shared
                    )
                case "compose" if left.target == "cell":
                    yield self.values.cells("intersection", self.value(left)[a], self.value(right)[b])
                case "compose":
                    middle = next(m for m in bits(self.value(left)[a]) if self.value(right)[m] >> b & 1)
                    todo += (left, a, middle), (right, middle, b)

    def _operate(self, expr: Expr) -> Any:
        if expr.op == "latest":
            return self.value(expand_latest(expr))
        args = [self.value(arg) for arg in expr.args]
        first, kind = args[0], (expr.args[0].source, expr.args[0].target)
        match expr.op:
            case "union" | "intersection" | "difference":
                return self.values.each(expr.op, *args)
            case "compose":
                return self._compose((*kind, expr.target), *args)
            case "inverse":
                return self._inverse(kind, first)
            case "closure":
                return self._closure(first) if expr.target == "instance" else self._cell_closure(first)
            case "diagonal" if expr.target == "instance":
                return [first & 1 << step for step in range(self._size)]
            case "diagonal":
                return {(array, array): self.values.isl("identity", part) for array, part in first.items()}
            case "domain":
                return self._range(kind[::-1], self._inverse(kind, first))
            case "range":
                return self._range(kind, first)
            case "product":
                return self._product(*args)
        return self._flow(expr.op == "stale_flow", *args)

    def _range(self, kind: tuple[Any, ...], value: Any) -> Any:
        match kind:
            case "instance", "instance":
                return reduce(operator.or_, value, 0)
            case "cell", "instance":
                return bit_set(np.array([bool(cells) for cells in value], np.bool_))
            case "instance", "cell":
                return self.values.united(entry for cells in value for entry in cells.items())
        return self.values.united(
            (target, self.values.isl("range", part)) for (_, target), part in value.items()
        )

    def _inverse(self, kind: tuple[Any, ...], value: Any) -> Any:
        if kind == ("cell", "cell"):
            return {(b, a): self.values.isl("reverse", part) for (a, b), part in value.items()}
        if "cell" in kind:
            return value
        width = (self._size + 7) // 8
        packed = np.frombuffer(b"".join(row.to_bytes(width, "little") for row in value), np.uint8)
        columns = packed.reshape(self._size, width).T
        return [bit_set(column & 1 << bit > 0) for column in columns for bit in range(8)][: self._size]

    def _product(self, left: Any, right: Any) -> Any:
        if isinstance(left, int):
            return [right if left >> step & 1 else type(right)() for step in range(self._size)]
        if isinstance(right, int):
            return self._product(right, left)
        self.values.spend(ISL_WORK * len(left) * len(right))
        return {
            (a, b): isl.Map.from_domain_and_range(p, q) for a, p in left.items() for b, q in right.items()
        }

    def _compose(self, sorts: tuple[Any, ...], left: Any, right: Any) -> Any:
        match sorts:
            case "instance", "instance", target:
                return self._gather(left, right, 0 if target == "instance" else {})
            case "cell", "instance", "instance":
                return self._gather(self._inverse(sorts[1:], right), left, {})
            case "instance", "cell", "instance":
                return self._join(left, right)
            case "cell", "instance", "cell":
                return self.values.united(
                    entry for a, b in zip(left, right) for entry in self._product(a, b).items()
                )
            case "cell", "cell", "instance":
                left, right = right, self._inverse(sorts[:2], left)
        onward: dict[int, list[tuple[int, Any]]] = {}
        for (a, b), part in right.items():
            onward.setdefault(a, []).append((b, part))
        if isinstance(left, dict):
            pairs = ((a, c, p, q) for (a, b), p in left.items() for c, q in onward.get(b, ()))
            return self.values.united(((a, c), self.values.isl("apply_range", p, q)) for a, c, p, q in pairs)
        return [
            self.values.united(
                (b, self.values.isl("apply", p, q)) for a, p in cells.items() for b, q in onward.get(a, ())
            )
            for cells in left
        ]

    def _gather(self, rows: Sequence[int], values: Sequence[Any], nothing: Any) -> list[Any]:
        """The union of `values` over each row, starting from the stream's last row where this holds it."""
        live = bit_set(np.array([bool(value) for value in values], np.bool_))
        results = [nothing] * self._size
        last: dict[int, tuple[int, Any]] = {}
        backward = sum((row >> step).bit_count() * 2 - row.bit_count() for step, row in enumerate(rows)) > 0
        for step in reversed(range(self._size)) if backward else range(self._size):
            if row := rows[step] & live:
                stream = self.steps.trace.stream_ids[step]
                done, found = last.get(stream, (0, nothing))
                if done & ~row:
                    done, found = 0, nothing
                self.values.spend((row ^ done).bit_count() * (1 + self._size // 4096))
                for member in bits(row ^ done):
                    found = self.values.each("union", found, values[member])
                results[step], last[stream] = found, (row, found)
        return results

    def _join(self, left: Sequence[Cells], right: Sequence[Cells]) -> list[int]:
        holders: dict[int, dict[int, list[Any]]] = {}
        for step, cells in enumerate(right):
            for array, part in cells.items():
                holders.setdefault(array, {}).setdefault(id(part), [part, 0])[1] |= 1 << step
        known: dict[tuple[int, int], int] = {}

        def join(array: int, part: Any) -> int:
            if (array, id(part)) not in known:
                others = holders.get(array, {}).values()
                self.values.spend(ISL_WORK * len(others))
                met = (steps for other, steps in others if other is part or not part.is_disjoint(other))
                known[array, id(part)] = reduce(operator.or_, met, 0)
            return known[array, id(part)]

        return [reduce(operator.or_, (join(*entry) for entry in cells.items()), 0) for cells in left]

    def _closure(self, rows: Sequence[int]) -> list[int]:
        closed = list(rows)
        for step in reversed(range(self._size)):
            # Later steps are closed already, so all that one of them reaches needs no visit.
            reach, visited = rows[step], 1 << step
            while todo := reach & ~visited:
                member = (todo & -todo).bit_length() - 1
                visited |= 1 << member | (closed[member] if member > step else 0)
                reach |= closed[member]
                self.values.spend(1 + self._size // 4096)
            closed[step] = reach
        return closed

    def _cell_closure(self, value: dict[tuple[int, int], Any]) -> dict[tuple[int, int], Any]:
        self.values.spend(ISL_WORK * len(value) ** 2 // 100)
        whole = isl.UnionMap("{ }")
        for (a, b), part in value.items():
            whole = whole.union(part.set_tuple_name(_IN, f"a{a}").set_tuple_name(_OUT, f"a{b}"))
        closure, exact = whole.transitive_closure()
        if not exact:
            raise UndecidedError("isl has no exact closure of a relation between cells in it")
        parts: list[Any] = []
        closure.foreach_map(parts.append)
        return {
            (int(p.get_tuple_name(_IN)[1:]), int(p.get_tuple_name(_OUT)[1:])): _unnamed(p)
            for p in parts
            if not p.is_empty()
        }

    def _flow(
        self, stale: bool, starts: Sequence[Cells], ends: Sequence[Cells], kills: Sequence[Cells]
    ) -> list[int]:
        rows = [0] * self._size
        alive: dict[int, dict[int, Any]] = {}
        for step in range(self._size):
            for array, part in ends[step].items():
                self.values.spend(len(alive.get(array, ())))
                for start, rest in alive.get(array, {}).items():
                    shared = self.values.isl("intersect", rest, part)
                    if stale and shared is not None:
                        shared = (
                            self.values.cells("intersection", {array: shared}, self._misread(start, step))
                            or None
                        )
                    rows[start] |= (shared is not None) << step
            for array, part in kills[step].items():
                left = (
                    (start, self.values.isl("subtract", rest, part))
                    for start, rest in alive.get(array, {}).items()
                )
                alive[array] = self.values.united(left)
            for array, part in starts[step].items():
                alive.setdefault(array, {})[step] = part
        return rows

    def _misread(self, first: int, second: int) -> Cells:
        """The cells that the second step reads as one value, and the first leaves as another or as none."""
        steps = self.steps
        return self.values.united(
            (steps.array_of(p), self.values.isl("intersect", steps.isl_set(p), steps.isl_set(q)))
            for q, wanted in steps.named(second, t.READ)
            if wanted is not None
            for p, found in steps.named(first, t.WRITE, t.ATOMIC)
            if found != wanted and steps.array_of(p) == steps.array_of(q)
        )


_IN, _OUT = isl.dim_type.in_, isl.dim_type.out


def _unnamed(part: Any) -> Any:
    return part.reset_tuple_id(_IN).reset_tuple_id(_OUT)
