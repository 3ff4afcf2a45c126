"""Transitive closure, a hop at a time and only for the pairs that are still in question.

Every relation that the search reaches is a composition of the closure's own terms, so what it has
found is always a lower bound. It is the closure itself once a round adds nothing. Happens-before
gets there after a number of rounds that depends on the queues and not on the sizes: order within a
queue is transitive and taken in one step, so a shortest path enters each queue once.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import islpy as isl

from ordain.algebra.expr import LISTED_BEFORE, Expr, alternatives
from ordain.engines.symbolic.blocks import Blocks
from ordain.engines.symbolic.bounds import Bounds, between
from ordain.engines.symbolic.hops import Chain, Path, chain_of
from ordain.model.facts import Space

_MAX_ROUNDS = 1000
_ROUNDS_PER_HOP = 3  # along the queue to a record, across to a wait, along to the next step


@dataclass
class _Search:
    """One search from `source`, through the upper or the lower bound of every term."""

    source: Space
    upper: bool
    target: Space | None
    open: Bounds | None
    """The pairs into `target` that no path joins yet."""
    known: dict[Space, Bounds | None]
    finished: bool = False
    exact: bool = True


class Closure:
    def __init__(self, evaluator: Blocks, expr: Expr) -> None:
        self._evaluator, self._ops, self._support = evaluator, evaluator.ops, evaluator.support
        self._expr = expr
        self._terms = alternatives(expr.args[0])
        self._paths: dict[tuple[Space, Space], list[tuple[Path, Bounds]]] = {}
        """Each with the pairs that it was the first to join."""
        self._whole: dict[Space, tuple[_Search, _Search]] = {}
        self._useful: dict[tuple[Expr, Space, Space], bool] = {}

    def without(self, pairs: Bounds, source: Space, target: Space) -> Bounds | None:
        """Those of `pairs` that are outside the closure."""
        ops = self._ops
        sure = self._run(_Search(source, False, target, ops.side(pairs, True), {}))
        if not sure.open or (sure.finished and sure.exact and pairs.exact):
            return sure.open
        if self._evaluator.hops:
            self._evaluator.gave_up |= not sure.finished
            return sure.open
        left = ops.intersection(ops.side(pairs, False), sure.open)
        maybe = sure if sure.exact else self._run(_Search(source, True, target, left, {}))
        least = ops.intersection(left, maybe.open)
        most: Bounds | None = sure.open
        if not maybe.finished or not sure.finished:
            estimate = self._estimate(source, target)
            most = ops.difference(most, ops.side(estimate, False))
            least = least if maybe.finished else ops.difference(least, ops.side(estimate, True))
        return ops.span(least, most)

    def block(self, source: Space, target: Space) -> Bounds | None:
        if source not in self._whole:
            sure = self._run(_Search(source, False, None, None, {}))
            self._whole[source] = (
                sure,
                sure if sure.exact else self._run(_Search(source, True, None, None, {})),
            )
        sure, maybe = self._whole[source]
        least, most = sure.known.get(target), maybe.known.get(target)
        if not maybe.finished or not sure.finished:
            estimate = self._estimate(source, target)
            if estimate and estimate.exact:
                return estimate
            most = most if maybe.finished else self._ops.side(estimate, True)
        return self._ops.span(least, most)

    def chains(self, source: Space, target: Space) -> list[Chain]:
        params = self._evaluator.facts.params
        return [chain_of(*found, self._ops, params) for found in self._paths.get((source, target), ())]

    def _run(self, search: _Search) -> _Search:
        frontier: list[Path | None] = [None]
        for number in range(self._evaluator.hops or self._rounds):
            if search.target and not search.open:
                frontier = []
            if not frontier:
                break
            # Landing on the target first spares the rest of the round where that settles every pair.
            found: list[Path | None] = []
            for landing in (True, False):
                for path in frontier:
                    for term, space in self._moves(search, path, landing):
                        if longer := self._extend(search, path, term, space, number >= _ROUNDS_PER_HOP):
                            found.append(longer)
                        if search.target and not search.open:
                            search.finished = True
                            return search
            frontier = found
        search.finished = not frontier
        return search

    def _moves(self, search: _Search, path: Path | None, landing: bool) -> list[tuple[Expr, Space]]:
        here, target = path.space if path else search.source, search.target
        terms = [t for t in self._terms if not (path and t is path.term and t.transitive)]
        if landing:
            return [
                (term, target) for term in terms if target and target in self._support.targets(term, here)
            ]
        return [
            (term, space)
            for term in terms
            for space in sorted(self._support.targets(term, here))
            if target is None or (space is not target and self._leads_on(term, space, target))
        ]

    def _leads_on(self, arrived_by: Expr, space: Space, target: Space) -> bool:
        """Whether stopping at `space` may open a way to the target that going past it would not."""
        key = (arrived_by, space, target)
        if key not in self._useful:
            onward = self._support.sources(self._expr, target) | {target}
            self._useful[key] = any(
                not onward.isdisjoint(self._support.targets(term, space))
                for term in self._terms
                if not (term is arrived_by and term.transitive)
            )
        return self._useful[key]

    def _extend(
        self, search: _Search, path: Path | None, term: Expr, space: Space, prune: bool
    ) -> Path | None:
        """The path one hop longer, where that reaches something new."""
        evaluator, ops = self._evaluator, self._ops
        hop = evaluator.block(term, path.space if path else search.source, space)
        start = evaluator.arriving(path.reach, path.space) if path else None
        if not hop or (path and not start):
            return None
        search.exact = search.exact and hop.exact and (not start or start.exact)
        hop, start = ops.side(hop, search.upper), ops.side(start, search.upper)
        reach = ops.compose(start, hop) if path else hop
        if reach and prune and search.target and self._expr.forward:
            reach = ops.intersection(reach, self._in_time(search, space, search.target))
        known = search.known.get(space)
        if not hop or not reach or (known and ops.within(reach, known)):
            return None
        search.known[space] = ops.union(known, reach)
        longer = Path(space, reach, term, hop, path)
        joins = space is search.target and ops.intersection(search.open, reach)
        if joins:
            search.open = ops.difference(search.open, reach)
        if not search.upper and (joins or not search.target):
            self._paths.setdefault((search.source, space), []).append((longer, joins or reach))
        return longer

    def _in_time(self, search: _Search, space: Space, target: Space) -> Bounds | None:
        """The steps of a space listed no later than some open partner. Forward hops help from no others."""
        later = self._ops.side(self._evaluator.block(LISTED_BEFORE, space, target), True)
        earlier = self._ops.compose(search.open, self._ops.inverse(later))
        return self._ops.union(earlier, search.open) if space is target else earlier

    @cached_property
    def _rounds(self) -> int:
        facts = self._evaluator.facts
        queues = facts.queues if any(term.transitive for term in self._terms) else 1
        return min(_MAX_ROUNDS, _ROUNDS_PER_HOP * (queues + 2)) + len(facts.of_sort(self._expr.target))

    def _estimate(self, source: Space, target: Space) -> Bounds | None:
        """Bounds on a block that hops do not settle, from isl's own closure of the terms' upper bounds."""
        closed, exact = self._closed
        if not exact:
            self._evaluator.inexact.setdefault("a transitive closure does not converge", set()).add(source)
        space = self._evaluator.lowering.relation(False, source.rank, target.rank)[0].get_space()
        found = closed.extract_map(_named(space, source, target))
        found = found.reset_tuple_id(isl.dim_type.in_).reset_tuple_id(isl.dim_type.out)
        return between(found if exact else isl.Map.empty(space), found)

    @cached_property
    def _closed(self) -> tuple[Any, bool]:
        evaluator, (relation,) = self._evaluator, self._expr.args
        edges, exact = (
            isl.UnionMap.empty(evaluator.lowering.relation(False, 0, 0)[0].get_space().params()),
            True,
        )
        for source, target, bounds in evaluator.blocks(relation):
            edges, exact = edges.add_map(_named(bounds.upper, source, target)), exact and bounds.exact
        closed, precise = edges.transitive_closure()
        if not edges.union(closed.apply_range(edges)).is_subset(closed):
            return isl.UnionMap.from_domain_and_range(edges.domain(), edges.range()), False
        return closed, exact and bool(precise)


def _named(value: Any, source: Space, target: Space) -> Any:
    return value.set_tuple_name(isl.dim_type.in_, source.name).set_tuple_name(isl.dim_type.out, target.name)
