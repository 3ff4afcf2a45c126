"""A model's formulas as bounded isl relations, with what makes any of them inexact."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager
from typing import Any

from ordain.algebra.expr import Expr
from ordain.engines.symbolic.bounds import Bounds, Operators, between
from ordain.engines.symbolic.lowering import Lowering
from ordain.engines.symbolic.support import Support
from ordain.model import isl_limits, terms
from ordain.model.facts import UNIT, Facts, Space
from ordain.model.terms import Formula


class Blocks(ABC):
    """Its isl objects live in a `context` of their own, so its limits touch no other thread's work."""

    def __init__(self, facts: Facts, context: Any = None) -> None:
        self.facts = facts
        self.context = context or isl_limits.context()
        self.support = Support(facts)
        self.ops = Operators()
        self.lowering = Lowering(self.context, facts.params, facts.param_names)
        self.inexact: dict[str, set[Space]] = {}
        """In words, each thing that has made some block inexact so far, with the spaces that it is in."""
        self.hops: int | None = None
        self.gave_up = False
        """Whether a closure was still growing after `hops` hops."""
        self._leaves: dict[tuple[Any, ...], Bounds | None] = {}
        self._noted: set[tuple[Formula, Space, Space]] = set()

    @abstractmethod
    def block(self, expr: Expr, source: Space, target: Space) -> Bounds | None:
        """What holds between two spaces' elements provided that they exist. None is empty."""

    def limited(self, effort: int = isl_limits.EFFORT) -> AbstractContextManager[None]:
        return isl_limits.limited(self.context, effort)

    def blocks(self, expr: Expr) -> Iterator[tuple[Space, Space, Bounds]]:
        """Every block that may be non-empty, as `actual` gives it."""
        for source, target in self.support.pairs(expr):
            if bounds := self.actual(expr, source, target):
                yield source, target, bounds

    def actual(self, expr: Expr, source: Space, target: Space) -> Bounds | None:
        """A block whose lower bound holds only elements that are sure to exist."""
        bounds = self.block(expr, source, target)
        return bounds and self.arriving(
            self.ops.inverse(self.arriving(self.ops.inverse(bounds), source)), target
        )

    def arriving(self, bounds: Bounds | None, space: Space) -> Bounds | None:
        """A block that ends in `space`, with its lower bound cut to the elements that surely exist."""
        existing = self.existing(space)
        return bounds if existing and existing.exact else self.ops.monotone(_ending_in, bounds, existing)

    def existing(self, space: Space) -> Bounds | None:
        """A space's elements, as a set."""
        key = (space.domain, space.rank)
        if key not in self._leaves:
            self._leaves[key] = self._lowered(terms.conj(self.facts.context, space.domain), UNIT, space)
        if (bounds := self._leaves[key]) and not bounds.exact:
            self._note(self.facts.context, UNIT, UNIT)
            self._note(space.domain, UNIT, space)
        return bounds

    def obstacles(self, spaces: Collection[Space]) -> list[str]:
        """What has been inexact so far; first what is in these statements."""
        steps = {space for space in spaces if space.sort == "instance"}
        return sorted(self.inexact, key=lambda text: steps.isdisjoint(self.inexact[text]))

    def _leaf(self, formula: Formula, source: Space, target: Space) -> Bounds | None:
        key = (formula, source.rank, target.rank)
        if key not in self._leaves:
            self._leaves[key] = self._lowered(formula, source, target)
        if (bounds := self._leaves[key]) and not bounds.exact:
            self._note(formula, source, target)
        ends = (self.ops.side(self.existing(space), True) for space in (source, target))
        return self.ops.monotone(_between_sets, bounds, *ends)

    def _lowered(self, formula: Formula, source: Space, target: Space) -> Bounds | None:
        return between(*self.lowering.relation(formula, source.rank, target.rank))

    def _note(self, formula: Formula, source: Space, target: Space) -> None:
        if (formula, source, target) not in self._noted:
            self._noted.add((formula, source, target))
            for text in _obstacles(formula, source, target):
                self.inexact.setdefault(text, set()).update((source, target))


def _obstacles(formula: Formula, source: Space, target: Space) -> Iterator[str]:
    """In the user's own words, the parts of a block's formula that isl cannot hold exactly."""
    sides = zip(terms.xs(source.rank) + terms.ys(target.rank), source.dims + target.dims)
    names = {coordinate.name: terms.Var(name) for coordinate, name in sides}
    for part in terms.subterms(formula):
        if isinstance(part, terms.Opaque):
            yield f"`{part.text}` (line {part.line}) depends on data"
    for product in terms.non_affine(formula):
        if not terms.is_opaque(product):
            yield f"`{terms.show(terms.substitute(product, names))}` is not affine"


def _ending_in(relation: Any, points: Any) -> Any:
    return relation.intersect_range(points.range())


def _between_sets(relation: Any, sources: Any, targets: Any) -> Any:
    return relation.intersect_domain(sources.range()).intersect_range(targets.range())
