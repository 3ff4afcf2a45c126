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
from ordain.engines.indexed.cells import Solver, out_of_bounds
from ordain.engines.indexed.patterns import Patterns
from ordain.engines.indexed.relations import NoPatternError, Pairs
from ordain.engines.indexed.steps import Cells, Steps
from ordain.engines.indexed.tally import Tally
from ordain.model.digraph import strong_components
from ordain.model.errors import UndecidedError
from ordain.model.trace import ATOMIC, READ, WRITE, TraceData
from ordain.model.verdict import MAX_FINDINGS, Element, differing

if TYPE_CHECKING:
    from ordain.engines.indexed.naive import Naive


class Violation(NamedTuple):
    """The first of some repeats. `cells` gives those that it is about."""

    steps: tuple[int, ...]
    repeats: int
    cells: Callable[[], Iterable[Cells]] = tuple


class Violations(NamedTuple):
    found: list[Violation]
    """The search stops once there are more than a verdict holds."""
    doubt: str | None = None
    """Why there may be others."""


class Engine:
    def __init__(self, trace: TraceData, solver: Solver | None = None) -> None:
        """`solver` decides the overlap of awkward windows, which is otherwise left to isl."""
        self.steps = Steps(trace, solver)
        self.patterns = Patterns(self.steps)

    @cached_property
    def naive(self) -> Naive:
        from ordain.engines.indexed.naive import Naive

        return Naive(self.steps)

    def violations(self, rule: Rule) -> Violations:
        tally = Tally(self.steps)
        try:
            with suppress(NoPatternError):
                return Violations(self.by_pattern(rule, tally))
            return Violations(self.by_definition(rule))
        except UndecidedError as error:
            return Violations(_from_terms(tally), f"{rule.name} is undecided, as {error.message}")

    def element(self, violation: Violation) -> Element | None:
        return self.steps.element(violation.cells())

    def values(self, violation: Violation, element: Element) -> tuple[str | None, str | None]:
        """The value that a violation's last step reads the element as, and the one that its first leaves."""
        steps = self.steps

        def named(step: int, *modes: int) -> list[str | None]:
            return [value for location, value in steps.named(step, *modes) if steps.holds(location, element)]

        left = [value for step in violation.steps[:-1] for value in named(step, WRITE, ATOMIC)]
        return differing([value for step in violation.steps[-1:] for value in named(step, READ)], left)

    def by_pattern(self, rule: Rule, tally: Tally) -> list[Violation]:
        """Where this gives up, the tally keeps the pairs that it had found."""
        patterns, expr = self.patterns, rule.expr
        sorts = (expr.source, expr.target)
        if rule.form == "forbid" and "cell" in sorts and "instance" in sorts:
            return self._accesses_by_pattern(expr if expr.source == "instance" else patterns.inverse(expr))
        if "cell" in sorts:
            raise NoPatternError
        if expr.source is None:
            return self._members(np.flatnonzero(patterns.members(expr)))
        terms = patterns.terms(expr)
        if rule.form == "at_most":
            return self._members(np.flatnonzero(np.bincount(patterns.listed(terms).first) > rule.limit))
        if rule.form == "acyclic":
            return self._members(self._on_cycles(expr))
        for term in terms:
            if not tally.is_full:
                tally.add_term(term)
        return _from_terms(tally)

    def by_definition(self, rule: Rule) -> list[Violation]:
        naive = self.naive
        naive.values.work = 0
        size = self.steps.size
        if rule.form == "at_most":
            from ordain.engines.indexed.cardinality import over_limit

            expr = apply("domain", rule.expr)
            value = over_limit(naive.values, rule.expr, naive.value(rule.expr), rule.limit)
        else:
            value = naive.value(expr := rule.forbidden())
        if isinstance(value, int):
            return self._members(_positions(value, size))
        if isinstance(value, dict):
            ends = (
                (key[0], part.domain()) if expr.source else (key, part) for key, part in sorted(value.items())
            )
            return [Violation((), 1, partial(list, [{array: part}])) for array, part in ends][
                : MAX_FINDINGS + 1
            ]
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
            Violation((a, b), count, partial(naive.through, expr, a, b)) for a, b, count, _ in tally.groups()
        ]

    def _on_cycles(self, expr: Expr) -> Ints:
        """A relation whose every pair runs one way through the trace has no cycle."""
        terms = self.patterns.terms(expr)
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
        pairs = self.patterns.listed(terms)
        successors: list[list[int]] = [[] for _ in range(self.steps.size)]
        for a, b in zip(pairs.first.tolist(), pairs.second.tolist()):
            successors[a].append(b)
        looped = [step for part in strong_components(successors) if len(part) > 1 for step in part]
        return distinct(np.append(ints(looped), pairs.first[pairs.first == pairs.second]))

    def _accesses_by_pattern(self, expr: Expr) -> list[Violation]:
        steps, last = self.steps, expr.args[-1] if expr.op == "compose" else expr
        outside = last.op == "diagonal" and self.patterns.bounds_kept(last.args[0]) == (False, True)
        touches = self.patterns.touches(expr.args[0] if outside else expr)
        if outside:
            touches = touches.where(steps.outside(touches.locations))
        arrays = steps.arrays[touches.locations]

        def cells(step: int, array: int) -> Iterable[Cells]:
            for location in touches.locations[(touches.steps == step) & (arrays == array)].tolist():
                yield {
                    array: out_of_bounds(steps.part(location), steps.shape(array))
                    if outside
                    else steps.isl_set(location)
                }

        return self._accesses(touches.steps, arrays, cells)

    def _accesses(
        self, steps: Ints, arrays: Ints, cells: Callable[[int, int], Iterable[Cells]]
    ) -> list[Violation]:
        """One violation for each statement."""
        return [
            violation._replace(cells=partial(_each_array, cells, violation.steps[0], steps, arrays))
            for violation in self._members(distinct(steps))
        ]

    def _members(self, steps: Ints) -> list[Violation]:
        if not len(steps):
            return []
        _, firsts, counts = np.unique(self.steps.groups[steps], return_index=True, return_counts=True)
        found = sorted(zip(steps[firsts].tolist(), counts.tolist()))
        return [Violation((step,), count) for step, count in found[: MAX_FINDINGS + 1]]


def _from_terms(tally: Tally) -> list[Violation]:
    def shared(terms: list[Any], a: int, b: int) -> Iterable[Cells]:
        return (cells for term in terms for cells in term.shared(a, b))

    return [Violation((a, b), count, partial(shared, terms, a, b)) for a, b, count, terms in tally.groups()]


def _each_array(
    cells: Callable[[int, int], Iterable[Cells]], step: int, steps: Ints, arrays: Ints
) -> Iterable[Cells]:
    return (found for array in distinct(arrays[steps == step]).tolist() for found in cells(step, array))


def _positions(bits: int, size: int) -> Ints:
    packed = np.frombuffer(bits.to_bytes((size + 7) // 8, "little"), np.uint8)
    return np.flatnonzero(np.unpackbits(packed, bitorder="little"))
