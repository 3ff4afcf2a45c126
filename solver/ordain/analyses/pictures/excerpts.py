"""A few instances of a program at fixed sizes, and rule expressions between them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import islpy as isl

from ordain.algebra.expr import Expr, apply, base
from ordain.engines.symbolic.evaluator import Evaluator
from ordain.model import terms
from ordain.model.facts import UNIT, Piece, Space
from ordain.model.program_facts import ProgramFacts
from ordain.model.terms import Formula, Term, ys

Point = tuple[Space, tuple[int, ...]]


class Excerpt:
    """The instances at which each space's formula holds, in issue order. There must be few."""

    def __init__(self, evaluator: Evaluator, facts: ProgramFacts, chosen: Mapping[Space, Formula]) -> None:
        self._evaluator = evaluator
        everything = _listed(chosen)
        found = {
            (space, index): sure
            for sure in (False, True)
            for _, space, bounds in evaluator.blocks(everything)
            for index in _points(bounds.lower if sure else bounds.upper)
        }
        self.points: list[Point] = sorted(found, key=lambda point: time_of(facts, *point))
        self.sure = [found[point] for point in self.points]
        self.position = {point: k for k, point in enumerate(self.points)}
        present = _listed({space: chosen[space] for space, _ in self.points})
        self._pairs = apply("product", present, present)

    def sources(self, expr: Expr) -> list[int]:
        """For each instance, a mask of those that the relation surely leads from, provided that both run."""
        masks, among = [0] * len(self.points), apply("intersection", self._pairs, expr)
        for a, b in self._evaluator.support.pairs(among):
            if bounds := self._evaluator.block(among, a, b):
                for pair in _points(bounds.lower):
                    masks[self.position[b, pair[a.rank :]]] |= 1 << self.position[a, pair[: a.rank]]
        return masks


def time_of(facts: ProgramFacts, space: Space, index: Sequence[Term]) -> tuple[Any, ...]:
    """When an instance is issued. All times of a program have one length."""
    statement = facts.statement(space)
    values = dict(zip(statement.variables, index))
    padding = max(len(other.time) for other in facts.program.statements) - len(statement.time)
    return (*(terms.substitute(part, values) for part in statement.time), *[0] * padding)


def touched(evaluator: Evaluator, relations: Sequence[str], point: Point, array: Space) -> Any:
    """The isl set of an array's cells that one instance surely reaches through some base relations."""
    space, index = point
    only = _listed({space: terms.all_equal(ys(space.rank), index)})
    cells = isl.Set.empty(isl.Space.set_alloc(evaluator.context, 0, array.rank))
    for name in relations:
        reached = apply("range", apply("compose", apply("diagonal", only), base(name, "instance", "cell")))
        if bounds := evaluator.block(reached, UNIT, array):
            cells = cells.union(bounds.lower.range().project_out_all_params())
    return cells


def _listed(chosen: Mapping[Space, Formula]) -> Expr:
    return base("literal", None, "instance", *(Piece("", s.name, formula) for s, formula in chosen.items()))


def _points(relation: Any) -> Iterator[tuple[int, ...]]:
    pairs = relation.wrap().flatten().project_out_all_params()
    found: list[Any] = []
    pairs.foreach_point(found.append)
    axes = range(pairs.dim(isl.dim_type.set))
    return (tuple(point.get_coordinate_val(isl.dim_type.set, k).to_python() for k in axes) for point in found)
