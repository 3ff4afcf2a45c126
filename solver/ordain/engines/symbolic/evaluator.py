"""Rule expressions over a model's facts, one block at a time and only where a block is asked for."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import reduce
from typing import Any

import islpy as isl

from ordain.algebra.expr import ISSUED_BEFORE, Expr, expand_latest, parts
from ordain.engines.symbolic.bounds import Bounds, Operators, between
from ordain.engines.symbolic.closure import Closure
from ordain.engines.symbolic.hops import Chain
from ordain.engines.symbolic.lowering import Lowering
from ordain.engines.symbolic.support import Support
from ordain.model import terms
from ordain.model.errors import UndecidedError
from ordain.model.facts import UNIT, Facts, Space
from ordain.model.terms import Formula

# isl cannot be interrupted, but it can be given a number of steps. This many take about a minute.
EFFORT = 100_000_000


class Evaluator:
    """Its isl objects live in a `context` of their own, so its limits touch no other thread's work."""

    def __init__(self, facts: Facts, context: Any = None) -> None:
        self.facts = facts
        self.context = context or isl.Context()
        self.support = Support(facts)
        self.ops = Operators()
        self.lowering = Lowering(self.context, facts.params, facts.param_names)
        self.inexact: dict[str, set[Space]] = {}
        """In words, each thing that has made some block inexact so far, with the spaces that it is in."""
        self._blocks: dict[tuple[Expr, Space, Space], Bounds | None] = {}
        self._leaves: dict[tuple[Any, ...], Bounds | None] = {}
        self._closures: dict[Expr, Closure] = {}
        self._noted: set[tuple[Formula, Space, Space]] = set()

    @contextmanager
    def limited(self, effort: int = EFFORT) -> Iterator[None]:
        """Bounds isl's work within; past that, or where isl fails, raises UndecidedError."""
        self.context.set_max_operations(effort)
        self.context.reset_operations()
        try:
            yield
        except isl.Error as error:
            spent = "maximal number of operations" in str(error)
            raise UndecidedError("isl ran out of steps" if spent else f"isl failed: {error}") from None
        except RecursionError:
            raise UndecidedError("the rule and the program's terms nest too deep together") from None
        finally:
            self.context.set_max_operations(0)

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

    def block(self, expr: Expr, source: Space, target: Space) -> Bounds | None:
        """What holds between two spaces' elements provided that they exist. None is empty."""
        key = (expr, source, target)
        if key not in self._blocks:
            possible = target in self.support.targets(expr, source)
            self._blocks[key] = self._evaluate(expr, source, target) if possible else None
        return self._blocks[key]

    def chains(self, closure: Expr, source: Space, target: Space) -> list[Chain]:
        """The chains of hops by which a closure has so far been found to hold between two spaces."""
        return self._closure(closure).chains(source, target)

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

    def through(self, expr: Expr, source: Space, target: Space, cell: Space) -> Bounds | None:
        """For `flow(A, B, K)`, the map from (a, c) to (b, c) over the cells c of one array."""
        start, use, kill = expr.args

        def link(a: Space, touched: Bounds | None, b: Space, touching: Bounds | None) -> Bounds | None:
            order = touched and touching and self.block(ISSUED_BEFORE, a, b)
            return self.ops.monotone(_on_one_cell, order, touched, touching)

        first, last = self.block(start, source, cell), self.block(use, target, cell)
        alive = link(source, first, target, last)
        first, last = (self.ops.side(end, True) for end in (first, last))  # `alive` has their doubt
        for middle in sorted(self.support.sources(kill, cell)) if alive else ():
            killing = self.ops.inverse(
                self.arriving(self.ops.inverse(self.block(kill, middle, cell)), middle)
            )
            before, after = link(source, first, middle, killing), link(middle, killing, target, last)
            alive = self.ops.difference(alive, self.ops.compose(before, after))
        return alive

    def _evaluate(self, expr: Expr, source: Space, target: Space) -> Bounds | None:
        if expr.op == "base":
            return self._leaf(self.facts.holds(expr.leaf, source, target), source, target)
        ops, first, last = self.ops, expr.args[0], expr.args[-1]
        match expr.op:
            case "union":
                return ops.union(self.block(first, source, target), self.block(last, source, target))
            case "intersection":
                if _has_closure(first):
                    first, last = last, first
                left = self.block(first, source, target)
                if left and left.exact and _has_closure(last):
                    return ops.difference(left, self._without(left, last, source, target))
                return left and ops.intersection(left, self.block(last, source, target))
            case "difference":
                return self._without(self.block(first, source, target), last, source, target)
            case "compose":
                return self._unite(
                    (left := self.block(first, source, middle))
                    and ops.compose(self.arriving(left, middle), self.block(last, middle, target))
                    for middle in self.support.middles(first, last, source, target)
                )
            case "inverse":
                return ops.inverse(self.block(first, target, source))
            case "diagonal":
                return ops.monotone(_diagonal, self.block(first, UNIT, target))
            case "domain":
                return self._unite(
                    ops.monotone(_domain, self.arriving(self.block(first, target, other), other))
                    for other in sorted(self.support.targets(first, target))
                )
            case "range":
                return self._unite(
                    ops.monotone(_domain, self.arriving(ops.inverse(self.block(first, other, target)), other))
                    for other in sorted(self.support.sources(first, target))
                )
            case "product":
                return ops.compose(
                    ops.inverse(self.block(first, UNIT, source)), self.block(last, UNIT, target)
                )
            case "latest":
                return self.block(expand_latest(expr), source, target)
            case "flow":
                return self._unite(
                    ops.monotone(_without_cell, self.through(expr, source, target, cell))
                    for cell in sorted(self.support.targets(first, source))
                )
        return self._closure(expr).block(source, target)

    def _without(self, pairs: Bounds | None, expr: Expr, source: Space, target: Space) -> Bounds | None:
        """`pairs \\ expr`. A closure is followed only as far as those pairs need."""
        if not pairs or target not in self.support.targets(expr, source):
            return pairs
        match expr.op:
            case "closure":
                return self._closure(expr).without(pairs, source, target)
            case "union":
                for term in sorted(expr.args, key=_has_closure):
                    pairs = self._without(pairs, term, source, target)
                return pairs
            case "inverse":
                return self.ops.inverse(self._without(self.ops.inverse(pairs), expr.args[0], target, source))
        return self.ops.difference(pairs, self.block(expr, source, target))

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

    def _unite(self, blocks: Iterator[Bounds | None]) -> Bounds | None:
        return reduce(self.ops.union, blocks, None)

    def _closure(self, expr: Expr) -> Closure:
        if expr not in self._closures:
            self._closures[expr] = Closure(self, expr)
        return self._closures[expr]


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


def _has_closure(expr: Expr) -> bool:
    return expr.depth > 1 and any(part.op == "closure" for part in parts(expr))


def _ending_in(relation: Any, points: Any) -> Any:
    return relation.intersect_range(points.range())


def _between_sets(relation: Any, sources: Any, targets: Any) -> Any:
    return relation.intersect_domain(sources.range()).intersect_range(targets.range())


def _diagonal(points: Any) -> Any:
    return points.range().identity()


def _domain(relation: Any) -> Any:
    return isl.Map.from_range(relation.domain())


def _on_one_cell(order: Any, first: Any, second: Any) -> Any:
    same = isl.Map.identity(first.get_space().range().map_from_set())
    return order.product(same).intersect_domain(first.wrap()).intersect_range(second.wrap())


def _without_cell(relation: Any) -> Any:
    return relation.factor_domain()
