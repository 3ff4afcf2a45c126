"""What breaks a rule in a trace, with repeats grouped."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ordain.algebra.expr import Expr, apply
from ordain.algebra.rules import Rule
from ordain.engines.indexed.arrays import NONE, Ints, distinct, ints
from ordain.engines.indexed.cells import Solver, beyond
from ordain.engines.indexed.relations import Pairs, UnshapedError
from ordain.engines.indexed.shapes import Shapes
from ordain.engines.indexed.steps import Cells, Steps
from ordain.engines.indexed.tally import Tally
from ordain.model.errors import UndecidedError
from ordain.model.trace import TraceData
from ordain.model.verdict import MAX_FINDINGS, Element

if TYPE_CHECKING:
    from ordain.engines.indexed.outright import Outright


class Breach(NamedTuple):
    """The first of some repeats. `cells` gives those that it is about."""

    steps: tuple[int, ...]
    repeats: int
    cells: Callable[[], Iterable[Cells]] = tuple


class Breaches(NamedTuple):
    found: list[Breach]
    """The search stops once there are more than a verdict holds."""
    doubt: str | None = None
    """Why there may be others."""


class Engine:
    def __init__(self, trace: TraceData, solver: Solver | None = None) -> None:
        """`solver` decides the overlap of awkward windows, which is otherwise left to isl."""
        self.steps = Steps(trace, solver)
        self.shapes = Shapes(self.steps)

    @cached_property
    def outright(self) -> Outright:
        from ordain.engines.indexed.outright import Outright

        return Outright(self.steps)

    def breaches(self, rule: Rule) -> Breaches:
        tally = Tally(self.steps)
        try:
            with suppress(UnshapedError):
                return Breaches(self.by_shape(rule, tally))
            return Breaches(self.by_definition(rule))
        except UndecidedError as error:
            return Breaches(_from_terms(tally), f"{rule.name} is undecided, as {error.message}")

    def element(self, breach: Breach) -> Element | None:
        return self.steps.element(breach.cells())

    def by_shape(self, rule: Rule, tally: Tally) -> list[Breach]:
        """Where this gives up, the tally keeps the pairs that it had found."""
        shapes, expr = self.shapes, rule.expr
        sorts = (expr.source, expr.target)
        if rule.form == "forbid" and "cell" in sorts and "instance" in sorts:
            return self._accesses_by_shape(expr if expr.source == "instance" else shapes.inverse(expr))
        if "cell" in sorts:
            raise UnshapedError
        if expr.source is None:
            return self._members(np.flatnonzero(shapes.members(expr)))
        terms = shapes.terms(expr)
        if rule.form == "at_most":
            return self._members(np.flatnonzero(np.bincount(shapes.listed(terms).first) > rule.limit))
        if rule.form == "acyclic":
            return self._members(self._on_cycles(expr))
        for term in terms:
            if not tally.is_full:
                tally.add_term(term)
        return _from_terms(tally)

    def by_definition(self, rule: Rule) -> list[Breach]:
        outright = self.outright
        outright.values.work = 0
        size = self.steps.size
        if rule.form == "at_most":
            from ordain.engines.indexed.crowds import crowded

            expr = apply("domain", rule.expr)
            value = crowded(outright.values, rule.expr, outright.value(rule.expr), rule.limit)
        else:
            value = outright.value(expr := rule.forbidden())
        if isinstance(value, int):
            return self._members(_positions(value, size))
        if isinstance(value, dict):
            ends = (
                (key[0], part.domain()) if expr.source else (key, part) for key, part in sorted(value.items())
            )
            return [Breach((), 1, partial(list, [{array: part}])) for array, part in ends][: MAX_FINDINGS + 1]
        if "cell" in (expr.source, expr.target):
            steps, arrays = (
                ints([(k, array) for k, row in enumerate(value) for array in row]).reshape(-1, 2).T
            )
            return self._accesses(steps, arrays, lambda step, array: [{array: value[step][array]}])
        tally = Tally(self.steps)
        for step, row in enumerate(value):
            if row and not tally.is_full:
                seconds = _positions(row, size)
                tally.add(np.full(len(seconds), step), seconds)
        return [
            Breach((a, b), count, partial(outright.through, expr, a, b)) for a, b, count, _ in tally.groups()
        ]

    def _on_cycles(self, expr: Expr) -> Ints:
        """A relation whose every pair runs one way through the trace has no cycle."""
        from ordain.model.digraph import strong_components

        terms = self.shapes.terms(expr)
        ways = {
            way
            for term in terms
            for way in (
                distinct(np.sign(term.second - term.first)).tolist()
                if isinstance(term, Pairs)
                else [-1 if term.flipped else 1]
            )
        }
        if ways <= {1} or ways <= {-1}:
            return NONE
        pairs = self.shapes.listed(terms)
        successors: list[list[int]] = [[] for _ in range(self.steps.size)]
        for a, b in zip(pairs.first.tolist(), pairs.second.tolist()):
            successors[a].append(b)
        looped = [step for part in strong_components(successors) if len(part) > 1 for step in part]
        return distinct(np.append(ints(looped), pairs.first[pairs.first == pairs.second]))

    def _accesses_by_shape(self, expr: Expr) -> list[Breach]:
        steps, last = self.steps, expr.args[-1] if expr.op == "compose" else expr
        outside = last.op == "diagonal" and self.shapes.bounds_kept(last.args[0]) == (False, True)
        touches = self.shapes.touches(expr.args[0] if outside else expr)
        if outside:
            touches = touches.where(steps.outside(touches.spots))
        arrays = steps.arrays[touches.spots]

        def cells(step: int, array: int) -> Iterable[Cells]:
            for spot in touches.spots[(touches.steps == step) & (arrays == array)].tolist():
                yield {
                    array: beyond(steps.part(spot), steps.shape(array)) if outside else steps.isl_set(spot)
                }

        return self._accesses(touches.steps, arrays, cells)

    def _accesses(
        self, steps: Ints, arrays: Ints, cells: Callable[[int, int], Iterable[Cells]]
    ) -> list[Breach]:
        """One breach for each statement."""
        return [
            breach._replace(cells=partial(_each_array, cells, breach.steps[0], steps, arrays))
            for breach in self._members(distinct(steps))
        ]

    def _members(self, steps: Ints) -> list[Breach]:
        if not len(steps):
            return []
        _, firsts, counts = np.unique(self.steps.groups[steps], return_index=True, return_counts=True)
        found = sorted(zip(steps[firsts].tolist(), counts.tolist()))
        return [Breach((step,), count) for step, count in found[: MAX_FINDINGS + 1]]


def _from_terms(tally: Tally) -> list[Breach]:
    def shared(terms: list[Any], a: int, b: int) -> Iterable[Cells]:
        return (cells for term in terms for cells in term.shared(a, b))

    return [Breach((a, b), count, partial(shared, terms, a, b)) for a, b, count, terms in tally.groups()]


def _each_array(
    cells: Callable[[int, int], Iterable[Cells]], step: int, steps: Ints, arrays: Ints
) -> Iterable[Cells]:
    return (found for array in distinct(arrays[steps == step]).tolist() for found in cells(step, array))


def _positions(bits: int, size: int) -> Ints:
    packed = np.frombuffer(bits.to_bytes((size + 7) // 8, "little"), np.uint8)
    return np.flatnonzero(np.unpackbits(packed, bitorder="little"))
