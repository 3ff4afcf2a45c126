"""The base relations of a trace as plain values."""

from __future__ import annotations

from functools import cached_property
from itertools import compress
from typing import Any

import islpy as isl

from ordain.algebra.expr import Expr
from ordain.engines.finite import relation_of
from ordain.engines.indexed.arrays import ints
from ordain.engines.indexed.cells import coordinates, flat_index
from ordain.engines.indexed.steps import Cells, Steps
from ordain.engines.indexed.values import Values, bit_set
from ordain.engines.symbolic.lowering import Lowering
from ordain.model import isl_limits
from ordain.model.errors import UndecidedError
from ordain.model.facts import Leaf


class Bases:
    def __init__(self, steps: Steps, values: Values) -> None:
        self.steps, self._size, self._values = steps, steps.size, values

    def value(self, expr: Expr) -> Any:
        steps, leaf = self.steps, expr.leaf
        if leaf.name == "literal":
            return self._literal(expr)
        if expr.target == "instance":
            if expr.source is not None:
                return self._order(leaf.name)
            return bit_set(steps.members(leaf))
        if expr.source == "instance":
            self._values.spend(5 * self._size)
            cells: list[Cells] = [{} for _ in range(self._size)]
            for step, location in zip(*(column.tolist() for column in steps.touches(leaf.name))):
                cells[step] = self._values.cells(
                    "union", cells[step], {steps.array_of(location): steps.isl_set(location)}
                )
            return cells
        arrays = steps.existing_arrays()
        self._values.spend(5 * len(arrays))
        if leaf.name == "declared":
            return {array: steps.isl_set(array) for array in arrays if 0 not in steps.shape(array)}
        if leaf.name == "scratch":
            arrays = list(compress(arrays, steps.in_scratch(ints(arrays))))
        if leaf.name == "same_block" and (
            unshaped := [a for a in arrays if not steps.has_row_major_order(a)]
        ):
            raise UndecidedError(f"same_block needs the shape of {steps.label(unshaped[0])}; declare it")
        by_shape = {shape: _on_shape(leaf, shape) for shape in set(map(steps.shape, arrays))}
        return {(array, array) if expr.source else array: by_shape[steps.shape(array)] for array in arrays}

    def _order(self, name: str) -> list[int]:
        steps = self.steps
        numbers = range(self._size)
        match name:
            case "id":
                return [1 << step for step in numbers]
            case "listed_before" | "sorted_before":
                return [(1 << self._size) - (2 << step) for step in numbers]
            case "sequenced_before":
                return [row & -2 << step for step, row in enumerate(self._order("same_actor"))]
            case "same_stream" | "same_actor":
                lanes = steps.streams if name == "same_stream" else steps.hosts
                on = {lane: bit_set(lanes == lane) for lane in set(lanes.tolist())}
                return [on[lane] for lane in lanes.tolist()]
        rows = relation_of(zip(*(side.tolist() for side in steps.links(name))))
        return [rows.get(step, 0) for step in numbers]

    @cached_property
    def _numbers(self) -> dict[str, int]:
        """The step or the array of each tuple name."""
        return dict(zip(self.steps.tuple_names, [*range(self._size), *self.steps.existing_arrays()]))

    def _literal(self, expr: Expr) -> Any:
        lowering = Lowering(isl_limits.SHARED, (), ())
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
                value[a] = self._values.each("union", value[a], single)
            else:
                value = self._values.each("union", value, single)
        return value


def _on_shape(leaf: Leaf, shape: tuple[int, ...]) -> Any:
    """`cells`, or one of the base relations between cells, for an array of this shape."""
    xs, ys = coordinates(len(shape)), coordinates(len(shape), "y")
    everything = isl.Set(f"{{ [{', '.join(xs)}] }}")
    match leaf.name:
        case "all" | "scratch":
            return everything
        case "id":
            return everything.identity()
        case "same_block":
            a, b = (f"floor(({flat_index(names, shape)})/{leaf.args[0]})" for names in (xs, ys))
            return isl.Map(f"{{ [{', '.join(xs)}] -> [{', '.join(ys)}] : {a} = {b} }}")
    raise KeyError(leaf.name)
