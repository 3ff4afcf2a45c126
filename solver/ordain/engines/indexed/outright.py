"""Any expression, evaluated by its definition. It is the fall-back, and what the shapes are tested against.

A set of steps is a bit set. Cells are isl sets, so their number costs nothing. A relation between
steps and cells, in either direction, is the cells of each step.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, reduce
from typing import Any

import islpy as isl
import numpy as np

from ordain.algebra.expr import Expr, expand_latest
from ordain.engines.finite import bits
from ordain.engines.indexed.arrays import Mask
from ordain.engines.indexed.cells import coordinates, flat_index
from ordain.engines.indexed.steps import Cells, Steps
from ordain.engines.symbolic.lowering import Lowering
from ordain.model import trace as t
from ordain.model.errors import UndecidedError
from ordain.model.facts import Leaf

MAX_ROWS = 20_000
MAX_WORK = 60_000_000
"""In units of about a microsecond."""
_ISL_WORK = 20

_ON_BITS: dict[str, Callable[[int, int], int]] = {
    "union": operator.or_,
    "intersection": operator.and_,
    "difference": lambda a, b: a & ~b,
}
_ON_CELLS = {"union": "union", "intersection": "intersect", "difference": "subtract"}


class Outright:
    """A relation between cells is, like a set of them, a dict: from pairs of arrays to isl maps."""

    def __init__(self, steps: Steps) -> None:
        self.steps, self._size = steps, steps.size
        self._values: dict[Expr, Any] = {}
        self._results: dict[tuple[Any, ...], tuple[Any, ...]] = {}
        self.work = 0

    def value(self, expr: Expr) -> Any:
        if expr not in self._values:
            if expr.source == expr.target == "instance" and self._size > MAX_ROWS:
                raise UndecidedError(f"a rule of its shape is evaluated on at most {MAX_ROWS:,} steps")
            self._values[expr] = self._base(expr) if expr.op == "base" else self._operate(expr)
        return self._values[expr]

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
                case "flow":
                    starts, ends, kills = map(self.value, expr.args)
                    shared = self._cells("intersection", starts[a], ends[b])
                    yield reduce(lambda rest, k: self._cells("difference", rest, k), kills[a + 1 : b], shared)
                case "compose" if left.target == "cell":
                    yield self._cells("intersection", self.value(left)[a], self.value(right)[b])
                case "compose":
                    middle = next(m for m in bits(self.value(left)[a]) if self.value(right)[m] >> b & 1)
                    todo += (left, a, middle), (right, middle, b)

    def crowded(self, expr: Expr, limit: int) -> Any:
        """The sources that have more than `limit` targets."""
        value = self.value(expr)
        if expr.source == "instance":
            counts = (row.bit_count() if isinstance(row, int) else self._count(row, limit) for row in value)
            return _bit_set(np.array([count > limit for count in counts], np.bool_))
        if expr.target == "instance":
            shares = [(array, part) for cells in value for array, part in cells.items()]
        else:
            shares = [(a, part) for (a, _), pairs in value.items() for part in self._layers(pairs, limit)]
        # Level k of an array holds its cells that lie in more than k shares.
        levels: dict[int, list[Any]] = {}
        for array, part in shares:
            stack = levels.setdefault(array, [])
            self._spend(1 + len(stack))
            raised = [part, *(self._isl("intersect", level, part) for level in stack[:limit])]
            for k, cells in enumerate(cells for cells in raised if cells is not None):
                stack[k : k + 1] = [self._isl("union", stack[k], cells) if k < len(stack) else cells]
        return {array: stack[limit] for array, stack in levels.items() if len(stack) > limit}

    def _layers(self, pairs: Any, limit: int) -> Iterator[Any]:
        """The sources of a map that have at least one target, at least two, and so on past `limit`."""
        before, rest = isl.Map.lex_lt(pairs.get_space().range()), pairs
        for _ in range(limit + 1):
            yield self._isl("domain", rest)
            above = self._isl("apply_range", rest, before)
            if above is None or (rest := self._isl("intersect", pairs, above)) is None:
                return

    def _count(self, cells: Cells, limit: int) -> int:
        """How many cells there are, or some number past `limit`."""
        total = 0
        for part in cells.values():
            if (key := ("count", id(part), limit)) not in self._results:
                self._results[key] = _count(part, limit), part
            total += self._results[key][0]
        return total

    def _operate(self, expr: Expr) -> Any:
        if expr.op == "latest":
            return self.value(expand_latest(expr))
        args = [self.value(arg) for arg in expr.args]
        first, kind = args[0], (expr.args[0].source, expr.args[0].target)
        match expr.op:
            case "union" | "intersection" | "difference":
                return self._each(expr.op, *args)
            case "compose":
                return self._compose((*kind, expr.target), *args)
            case "inverse":
                return self._inverse(kind, first)
            case "closure":
                return self._closure(first) if expr.target == "instance" else self._cell_closure(first)
            case "diagonal" if expr.target == "instance":
                return [first & 1 << step for step in range(self._size)]
            case "diagonal":
                return {(array, array): self._isl("identity", part) for array, part in first.items()}
            case "domain":
                return self._range(kind[::-1], self._inverse(kind, first))
            case "range":
                return self._range(kind, first)
            case "product":
                return self._product(*args)
        return self._flow(*args)

    def _each(self, op: str, left: Any, right: Any) -> Any:
        if isinstance(left, list):
            return [self._each(op, a, b) for a, b in zip(left, right)]
        return _ON_BITS[op](left, right) if isinstance(left, int) else self._cells(op, left, right)

    def _cells(self, op: str, left: dict[Any, Any], right: dict[Any, Any]) -> dict[Any, Any]:
        if not left or not right:
            return {} if op == "intersection" else left if op == "difference" else left or right
        self._spend(1 + (len(left) + len(right) * (op == "union")) // 8)
        found = {**left, **right} if op == "union" else dict(left) if op == "difference" else {}
        for key in left.keys() & right.keys():
            if (both := self._isl(_ON_CELLS[op], left[key], right[key])) is None:
                found.pop(key, None)
            else:
                found[key] = both
        return found

    def _isl(self, method: str, *args: Any) -> Any:
        """An isl operation, remembered by its arguments' identities. An empty result is None."""
        if (key := (method, *map(id, args))) not in self._results:
            sizes = [arg.n_basic_set() if isinstance(arg, isl.Set) else arg.n_basic_map() for arg in args]
            self._spend(_ISL_WORK * sum(sizes) * max(sizes))
            result = getattr(args[0], method)(*args[1:]).coalesce()
            if method == "union" and result.plain_is_equal(args[0]):
                result = args[0]
            self._results[key] = None if result.is_empty() else result, args
        return self._results[key][0]

    def _united(self, entries: Iterable[tuple[Any, Any]]) -> dict[Any, Any]:
        found: dict[Any, Any] = {}
        for key, part in entries:
            self._spend(1)
            if part is not None:
                found[key] = self._isl("union", found[key], part) if key in found else part
        return found

    def _spend(self, amount: int) -> None:
        self.work += amount
        if self.work > MAX_WORK:
            raise UndecidedError("a rule of its shape takes too much work on a trace this large")

    def _range(self, kind: tuple[Any, ...], value: Any) -> Any:
        match kind:
            case "instance", "instance":
                return reduce(operator.or_, value, 0)
            case "cell", "instance":
                return _bit_set(np.array([bool(cells) for cells in value], np.bool_))
            case "instance", "cell":
                return self._united(entry for cells in value for entry in cells.items())
        return self._united((target, self._isl("range", part)) for (_, target), part in value.items())

    def _inverse(self, kind: tuple[Any, ...], value: Any) -> Any:
        if kind == ("cell", "cell"):
            return {(b, a): self._isl("reverse", part) for (a, b), part in value.items()}
        if "cell" in kind:
            return value
        width = (self._size + 7) // 8
        packed = np.frombuffer(b"".join(row.to_bytes(width, "little") for row in value), np.uint8)
        columns = packed.reshape(self._size, width).T
        return [_bit_set(column >> bit & 1) for column in columns for bit in range(8)][: self._size]

    def _product(self, left: Any, right: Any) -> Any:
        if isinstance(left, int):
            return [right if left >> step & 1 else type(right)() for step in range(self._size)]
        if isinstance(right, int):
            return self._product(right, left)
        self._spend(_ISL_WORK * len(left) * len(right))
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
                return self._meet(left, right)
            case "cell", "instance", "cell":
                return self._united(
                    entry for a, b in zip(left, right) for entry in self._product(a, b).items()
                )
            case "cell", "cell", "instance":
                left, right = right, self._inverse(sorts[:2], left)
        onward: dict[int, list[tuple[int, Any]]] = {}
        for (a, b), part in right.items():
            onward.setdefault(a, []).append((b, part))
        if isinstance(left, dict):
            pairs = ((a, c, p, q) for (a, b), p in left.items() for c, q in onward.get(b, ()))
            return self._united(((a, c), self._isl("apply_range", p, q)) for a, c, p, q in pairs)
        return [
            self._united(
                (b, self._isl("apply", p, q)) for a, p in cells.items() for b, q in onward.get(a, ())
            )
            for cells in left
        ]

    def _gather(self, rows: Sequence[int], values: Sequence[Any], nothing: Any) -> list[Any]:
        """The union of `values` over each row, starting from the stream's last row where this holds it."""
        live = _bit_set(np.array([bool(value) for value in values], np.bool_))
        results, last = [nothing] * self._size, {}
        backward = sum((row >> step).bit_count() * 2 - row.bit_count() for step, row in enumerate(rows)) > 0
        for step in reversed(range(self._size)) if backward else range(self._size):
            if row := rows[step] & live:
                stream = self.steps.trace.stream_ids[step]
                done, found = last.get(stream, (0, nothing))
                if done & ~row:
                    done, found = 0, nothing
                self._spend((row ^ done).bit_count() * (1 + self._size // 4096))
                for member in bits(row ^ done):
                    found = self._each("union", found, values[member])
                results[step], last[stream] = found, (row, found)
        return results

    def _meet(self, left: Sequence[Cells], right: Sequence[Cells]) -> list[int]:
        holders: dict[int, dict[int, list[Any]]] = {}
        for step, cells in enumerate(right):
            for array, part in cells.items():
                holders.setdefault(array, {}).setdefault(id(part), [part, 0])[1] |= 1 << step
        known: dict[tuple[int, int], int] = {}

        def meeting(array: int, part: Any) -> int:
            if (array, id(part)) not in known:
                others = holders.get(array, {}).values()
                self._spend(_ISL_WORK * len(others))
                met = (steps for other, steps in others if other is part or not part.is_disjoint(other))
                known[array, id(part)] = reduce(operator.or_, met, 0)
            return known[array, id(part)]

        return [reduce(operator.or_, (meeting(*entry) for entry in cells.items()), 0) for cells in left]

    def _closure(self, rows: Sequence[int]) -> list[int]:
        closed = list(rows)
        for step in reversed(range(self._size)):
            # Later steps are closed already, so all that one of them reaches needs no visit.
            reach, visited = rows[step], 1 << step
            while todo := reach & ~visited:
                member = (todo & -todo).bit_length() - 1
                visited |= 1 << member | (closed[member] if member > step else 0)
                reach |= closed[member]
                self._spend(1 + self._size // 4096)
            closed[step] = reach
        return closed

    def _cell_closure(self, value: dict[tuple[int, int], Any]) -> dict[tuple[int, int], Any]:
        self._spend(_ISL_WORK * len(value) ** 2 // 100)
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

    def _flow(self, starts: Sequence[Cells], ends: Sequence[Cells], kills: Sequence[Cells]) -> list[int]:
        rows = [0] * self._size
        alive: dict[int, dict[int, Any]] = {}
        for step in range(self._size):
            for array, part in ends[step].items():
                self._spend(len(alive.get(array, ())))
                for start, rest in alive.get(array, {}).items():
                    rows[start] |= (self._isl("intersect", rest, part) is not None) << step
            for array, part in kills[step].items():
                left = (
                    (start, self._isl("subtract", rest, part)) for start, rest in alive.get(array, {}).items()
                )
                alive[array] = self._united(left)
            for array, part in starts[step].items():
                alive.setdefault(array, {})[step] = part
        return rows

    def _base(self, expr: Expr) -> Any:
        steps, leaf = self.steps, expr.leaf
        if leaf.name == "literal":
            return self._literal(expr)
        if expr.target == "instance":
            if expr.source is not None:
                return self._order(leaf.name)
            return _bit_set(steps.named(leaf.args)) if leaf.name == "stage" else (1 << self._size) - 1
        if expr.source == "instance":
            self._spend(5 * self._size)
            cells: list[Cells] = [{} for _ in range(self._size)]
            for step, spot in zip(*(column.tolist() for column in steps.touches(leaf.name))):
                cells[step] = self._cells("union", cells[step], {steps.array_of(spot): steps.isl_set(spot)})
            return cells
        arrays = steps.existing_arrays()
        self._spend(5 * len(arrays))
        if leaf.name == "declared":
            return {array: steps.isl_set(array) for array in arrays if 0 not in steps.shape(array)}
        if leaf.name == "same_block" and (
            unshaped := [a for a in arrays if not steps.has_row_major_order(a)]
        ):
            raise UndecidedError(f"same_block needs the shape of {steps.label(unshaped[0])}; declare it")
        by_shape = {shape: _on_shape(leaf, shape) for shape in set(map(steps.shape, arrays))}
        return {(array, array) if expr.source else array: by_shape[steps.shape(array)] for array in arrays}

    def _order(self, name: str) -> list[int]:
        steps = self.steps
        numbers, streams = range(self._size), steps.trace.stream_ids
        later = [(1 << self._size) - (2 << step) for step in numbers]
        match name:
            case "id":
                return [1 << step for step in numbers]
            case "issued_before" | "sorted_before":
                return later
            case "same_stream" | "stream_order":
                on = {stream: _bit_set(steps.streams == stream) for stream in set(streams)}
                return [on[streams[k]] & (later[k] if name == "stream_order" else -1) for k in numbers]
            case "host_order":
                return [0 if streams[step] else later[step] for step in numbers]
            case "legacy_order":
                default, blocking = (_bit_set(steps.with_role(role)) for role in ("default", "blocking"))
                return [
                    later[k] & (blocking * (default >> k & 1) | default * (blocking >> k & 1))
                    for k in numbers
                ]
            case "joins":
                barriers = _bit_set(steps.kinds == t.BARRIER)
                return [later[k] & barriers | (steps.trace.kinds[k] == t.MARK) << k + 1 for k in numbers]
            case "controls":
                return [0] * self._size
        raise KeyError(name)

    @cached_property
    def _numbers(self) -> dict[str, int]:
        """The step or the array of each tuple name."""
        return dict(zip(self.steps.tuple_names, [*range(self._size), *self.steps.existing_arrays()]))

    def _literal(self, expr: Expr) -> Any:
        lowering = Lowering(isl.DEFAULT_CONTEXT, (), ())
        sorts = (expr.source, expr.target)
        nothing: Any = {} if "cell" in sorts else 0
        value = [nothing] * self._size if expr.source and "instance" in sorts else nothing
        piece: Any
        for piece in expr.leaf.args:
            a, b = self._numbers.get(piece.source, 0), self._numbers[piece.target]
            ranks = (len(self.steps.shape(k)) if sort == "cell" else 0 for k, sort in zip((a, b), sorts))
            part = lowering.relation(piece.formula, *ranks)[0]
            if part.is_empty():
                continue
            if sorts == ("cell", "instance"):
                a, b, part = b, a, part.reverse()
            single = (
                1 << b
                if "cell" not in sorts
                else {(a, b): part}
                if sorts[0] == sorts[1]
                else {b: part.range()}
            )
            if isinstance(value, list):
                value[a] = self._each("union", value[a], single)
            else:
                value = self._each("union", value, single)
        return value


_IN, _OUT = isl.dim_type.in_, isl.dim_type.out


def _count(part: Any, limit: int) -> int:
    from ordain.engines.counting.count import count

    return int(count(part)) if part.is_bounded() else limit + 1


def _unnamed(part: Any) -> Any:
    return part.reset_tuple_id(_IN).reset_tuple_id(_OUT)


def _bit_set(mask: Mask) -> int:
    return int.from_bytes(np.packbits(mask, bitorder="little").tobytes(), "little")


def _on_shape(leaf: Leaf, shape: tuple[int, ...]) -> Any:
    """`cells`, or one of the base relations between cells, for an array of this shape."""
    xs, ys = coordinates(len(shape)), coordinates(len(shape), "y")
    everything = isl.Set(f"{{ [{', '.join(xs)}] }}")
    match leaf.name:
        case "all":
            return everything
        case "id":
            return everything.identity()
        case "same_block":
            a, b = (f"floor(({flat_index(names, shape)})/{leaf.args[0]})" for names in (xs, ys))
            return isl.Map(f"{{ [{', '.join(xs)}] -> [{', '.join(ys)}] : {a} = {b} }}")
    raise KeyError(leaf.name)
