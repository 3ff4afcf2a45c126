"""The base orders of a trace as terms, and the operators that take terms to terms."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from ordain.algebra.vocabulary import PHASE_RELATIONS
from ordain.engines.indexed.arrays import NONE, Ints, Mask, distinct, heads, mask_at
from ordain.engines.indexed.clocks import Clocks
from ordain.engines.indexed.relations import Join, NoPatternError, Pairs, Term, collect
from ordain.engines.indexed.steps import Steps, Touches


class Orders:
    def __init__(self, steps: Steps) -> None:
        self.steps = steps
        self._all = np.ones(steps.size, np.bool_)
        self.queues = Clocks(steps.streams, len(steps.trace.streams), NONE, NONE)
        """Stream order alone."""

    @cached_property
    def _listed_before(self) -> Join:
        everything = Touches(np.arange(self.steps.size), np.full(self.steps.size, self.steps.first_stream))
        return Join(self.steps, everything, everything, "anywhere")

    @cached_property
    def _issued_before(self) -> Join:
        if not self.steps.trace.hosts:
            return self._listed_before
        issued = Touches(self._listed_before.early.steps, self.steps.first_stream + self.steps.hosts)
        return Join(self.steps, issued, issued, "actor")

    @cached_property
    def _identity(self) -> Pairs:
        numbers = self._listed_before.early.steps
        return Pairs(self.steps, numbers, numbers)

    def _either_way(self, join: Join, ahead: bool) -> list[Term]:
        return [join] if ahead else [join, join.inverse(), self._identity]

    def product(self, sources: Mask, targets: Mask, ahead: bool) -> list[Term]:
        return [term.between(sources, targets) for term in self._either_way(self._listed_before, ahead)]

    def base(self, name: str, ahead: bool) -> list[Term]:
        """With `ahead`, pairs that do not run forward may be left out."""
        steps = self.steps
        match name:
            case "id":
                return [self._identity]
            case "listed_before" | "sorted_before":
                return [self._listed_before]
            case "sequenced_before":
                return [self._issued_before]
            case "same_actor":
                return self._either_way(self._issued_before, ahead)
            case "same_stream":
                queued = Touches(self._listed_before.early.steps, steps.first_stream + steps.streams)
                return self._either_way(Join(steps, queued, queued, "stream", equals=self.queues), ahead)
            case _ if name in ("marked", "matched", "controls", *PHASE_RELATIONS):
                return [Pairs(steps, *steps.links(name))]
        raise NoPatternError

    def intersect(self, a: Term, b: Term) -> Iterator[Term]:
        if _apart(a, b):
            return
        if isinstance(a, Join) and (isinstance(b, Pairs) or _breadth(b) < _breadth(a)):
            a, b = b, a
        if isinstance(a, Pairs):
            yield replace(a.filtered(b.holds), via=a.via or (b.via if isinstance(b, Pairs) else (b,)))
        elif b is self._listed_before or (b is self._issued_before and self._within_actors(a)):
            yield a
        elif isinstance(b, Join) and b.at == "anywhere":
            sides = [mask_at(side.steps, self.steps.size) for side in (b.early, b.late)]
            narrowed = a.between(*reversed(sides)) if a.flipped else a.between(*sides)
            yield narrowed if b.is_product else narrowed.filtered(b.holds)
        else:
            yield a.filtered(b.holds)

    def _within_actors(self, join: Join) -> bool:
        """Whether each array of a join is used by one actor alone, as a stream is."""
        both = Touches.join(join.early, join.late)
        arrays, hosts = self.steps.arrays[both.locations], self.steps.hosts[both.steps]
        return len(distinct(arrays)) == len(distinct(arrays * len(self.steps.trace.streams) + hosts))

    def subtract(self, term: Term, other: Term) -> Iterator[Term]:
        if _apart(term, other) or not may_hold(term):
            yield term
            return
        if isinstance(term, Join) and isinstance(other, Join):
            if other.equals is not None and term.unless in (None, self.queues, other.equals):
                yield replace(term, unless=other.equals, equals=None)
                return
            if other.equals is self.queues:  # every order holds that one
                yield term
                return
            if other.is_product:
                early, late = (mask_at(side.steps, self.steps.size) for side in (other.early, other.late))
                sources, targets = (late, early) if term.flipped else (early, late)
                yield from (term.between(~sources, self._all), term.between(sources, ~targets))
                return
        yield term.filtered(lambda a, b: ~other.holds(a, b))

    def latest(self, terms: Sequence[Term]) -> Pairs:
        last = np.full(self.steps.size, -1)
        for term in terms:
            for first, second in (
                [(term.first, term.second)] if isinstance(term, Pairs) else term.last_partners()
            ):
                np.maximum.at(last, second, first)
        found = np.flatnonzero(last >= 0)
        via = tuple(m for term in terms for m in (term.via if isinstance(term, Pairs) else (term,)))
        return Pairs(self.steps, last[found], found, via)

    def closure(self, terms: Sequence[Term]) -> Join:
        """Given stream order, an edge is implied by one that leaves later and arrives no later."""
        steps = self.steps
        orders = [term.equals for term in terms if isinstance(term, Join) and term.equals is not None]
        if steps.size and not orders:
            raise NoPatternError
        edges = collect(steps, (chunk for term in terms for chunk in self._edges(term)))
        if (edges.first >= edges.second).any():
            raise NoPatternError
        clocks = Clocks(steps.streams, len(steps.trace.streams), edges.first, edges.second)
        return replace(self._listed_before, tests=(clocks.holds,), equals=clocks)

    def _edges(self, term: Term) -> Iterator[tuple[Ints, Ints]]:
        steps = self.steps
        if isinstance(term, Pairs):
            yield term.first, term.second
        elif term.flipped:
            yield from term.chunks()
        elif term.equals is not None:
            yield term.equals.sources, term.equals.targets
        else:
            for first, second in replace(term, unless=term.unless or self.queues).last_partners():
                lanes = first * len(steps.trace.streams) + steps.streams[second]
                order = np.lexsort((second, lanes))
                order = order[heads(lanes[order])]
                yield first[order], second[order]


def may_hold(term: Term) -> bool:
    return bool(
        len(term.first) if isinstance(term, Pairs) else len(term.early.steps) and len(term.late.steps)
    )


def _breadth(join: Join) -> tuple[int, bool]:
    return ("cell", "stream", "actor", "anywhere").index(join.at), join.is_product


def _apart(a: Term, b: Term) -> bool:
    """Whether the directions of two terms show that they share no pair."""
    if isinstance(a, Pairs):
        return isinstance(b, Join) and _apart(b, a)
    if isinstance(b, Join):
        return a.flipped != b.flipped
    return not (b.first > b.second if a.flipped else b.first < b.second).any()
