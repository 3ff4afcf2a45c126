"""Rule expressions over a model's facts, one block at a time and only where a block is asked for."""

from __future__ import annotations

from collections.abc import Iterator
from functools import reduce
from typing import Any

import islpy as isl

from ordain.algebra.expr import Expr, expand_latest, order_of, parts, value_case
from ordain.engines.symbolic.blocks import Blocks
from ordain.engines.symbolic.bounds import Bounds
from ordain.engines.symbolic.closure import Closure
from ordain.engines.symbolic.hops import Chain
from ordain.model import terms
from ordain.model.facts import UNIT, Facts, Space
from ordain.model.terms import Formula


class Evaluator(Blocks):
    def __init__(self, facts: Facts, context: Any = None) -> None:
        super().__init__(facts, context)
        self._blocks: dict[tuple[Expr, Space, Space], Bounds | None] = {}
        self._closures: dict[Expr, Closure] = {}

    def block(self, expr: Expr, source: Space, target: Space) -> Bounds | None:
        key = (expr, source, target)
        if key not in self._blocks:
            possible = target in self.support.targets(expr, source)
            self._blocks[key] = self._evaluate(expr, source, target) if possible else None
        return self._blocks[key]

    def follow(self, hops: int) -> None:
        """From now on a closure is followed for so many hops, and pairs beyond count as outside it.

        What a rule then forbids is an upper bound, provided that its closures only excuse.
        """
        self.hops, self.gave_up = hops, False
        self._blocks = {key: value for key, value in self._blocks.items() if not _has_closure(key[0])}

    def chains(self, closure: Expr, source: Space, target: Space) -> list[Chain]:
        """The chains of hops by which a closure has so far been found to hold between two spaces."""
        return self._closure(closure).chains(source, target)

    def through(self, expr: Expr, source: Space, target: Space, cell: Space) -> Bounds | None:
        """For a flow, the map from (a, c) to (b, c) over the cells c of one array."""
        start, use, kill = expr.args[:3]

        def link(a: Space, touched: Bounds | None, b: Space, touching: Bounds | None) -> Bounds | None:
            order = touched and touching and self.block(order_of(expr.args), a, b)
            return self.ops.monotone(_on_one_cell, order, touched, touching)

        first, last = self.block(start, source, cell), self.block(use, target, cell)
        alive = link(source, first, target, last)
        if alive and expr.op == "stale_flow":
            alive = self.ops.intersection(alive, self._misread(source, target, cell))
        first, last = (self.ops.side(end, True) for end in (first, last))  # `alive` has their doubt
        for middle in sorted(self.support.sources(kill, cell)) if alive else ():
            killing = self.ops.inverse(
                self.arriving(self.ops.inverse(self.block(kill, middle, cell)), middle)
            )
            before, after = link(source, first, middle, killing), link(middle, killing, target, last)
            alive = self.ops.difference(alive, self.ops.compose(before, after))
        return alive

    def _misread(self, source: Space, target: Space, cell: Space) -> Bounds | None:
        """From (a, c) to (b, c), where b reads c as one value and a leaves it as another."""
        cases = (value_case(*case) for case in self.facts.value_cases(source, target))
        return self._unite(
            self.ops.monotone(
                _on_one_cell,
                self.block(differs, source, target),
                self.block(change, source, cell),
                self.block(read, target, cell),
            )
            for change, read, differs in cases
        )

    def _evaluate(self, expr: Expr, source: Space, target: Space) -> Bounds | None:
        if expr.pointwise and expr.op != "union":
            return self._leaf(self._formula(expr, source, target), source, target)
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
            case "flow" | "stale_flow":
                return self._unite(
                    ops.monotone(_without_cell, self.through(expr, source, target, cell))
                    for cell in sorted(self.support.targets(first, source))
                )
        return self._closure(expr).block(source, target)

    def _formula(self, expr: Expr, source: Space, target: Space) -> Formula:
        """A pointwise block as one formula, so that equal blocks are lowered once."""
        if target not in self.support.targets(expr, source):
            return False
        if expr.op == "base":
            return self.facts.holds(expr.leaf, source, target)
        if expr.op == "product":
            first, last = (self._formula(arg, UNIT, end) for arg, end in zip(expr.args, (source, target)))
            moved = {y.name: x for y, x in zip(terms.ys(source.rank), terms.xs(source.rank))}
            return terms.conj(terms.substitute(first, moved), last)
        join = terms.disj if expr.op == "union" else terms.conj
        return join(*(self._formula(arg, source, target) for arg in expr.args))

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

    def _unite(self, blocks: Iterator[Bounds | None]) -> Bounds | None:
        return reduce(self.ops.union, blocks, None)

    def _closure(self, expr: Expr) -> Closure:
        if expr not in self._closures:
            self._closures[expr] = Closure(self, expr)
        return self._closures[expr]


def _has_closure(expr: Expr) -> bool:
    return expr.depth > 1 and any(part.op == "closure" for part in parts(expr))


def _diagonal(points: Any) -> Any:
    return points.range().identity()


def _domain(relation: Any) -> Any:
    return isl.Map.from_range(relation.domain())


def _on_one_cell(order: Any, first: Any, second: Any) -> Any:
    same = isl.Map.identity(first.get_space().range().map_from_set())
    return order.product(same).intersect_domain(first.wrap()).intersect_range(second.wrap())


def _without_cell(relation: Any) -> Any:
    return relation.factor_domain()
