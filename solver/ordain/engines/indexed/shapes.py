"""Evaluation by an expression's shape. Whatever has no shape known here raises UnshapedError.

A relation between steps is a union of terms. Subtracting an order from a meeting lists no pair: it
gives the meeting the order's clocks.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, reduce
from typing import Any

import numpy as np

from ordain.algebra.expr import ISSUED_BEFORE, Expr, alternatives, apply
from ordain.engines.indexed import cells
from ordain.engines.indexed.arrays import NONE, Ints, Mask, distinct, heads, mask_at, matches
from ordain.engines.indexed.clocks import Clocks
from ordain.engines.indexed.lifetimes import lifetimes
from ordain.engines.indexed.relations import Meeting, Pairs, Term, UnshapedError, collect, follow
from ordain.engines.indexed.steps import Steps, Touches
from ordain.model import trace as t

_MAX_TERMS = 64
_PASS_AHEAD = ("union", "intersection", "difference", "compose")
_SYMMETRIC = ("id", "same_block")


class Shapes:
    def __init__(self, steps: Steps) -> None:
        self.steps = steps
        self._all = np.ones(steps.size, np.bool_)
        self.queues = Clocks(steps, NONE, NONE)
        self._known: dict[Hashable, Any] = {}
        self._inverses: dict[Expr, Expr] = {}

    def members(self, expr: Expr) -> Mask:
        """A set of steps."""
        if expr not in self._known:
            self._known[expr] = self._members(expr)
        return self._known[expr]

    def touches(self, expr: Expr) -> Touches:
        """A relation from steps to cells."""
        if expr not in self._known:
            self._known[expr] = self._touches(expr)
        return self._known[expr]

    def terms(self, expr: Expr, ahead: bool = False) -> list[Term]:
        """A relation between steps. With `ahead`, pairs that are not in issue order may be left out."""
        if (key := (expr, ahead and expr.op in _PASS_AHEAD)) not in self._known:
            found = [term for term in self._terms(*key) if _may_hold(term)]
            if len(found) > _MAX_TERMS:
                raise UnshapedError
            self._known[key] = found
        return self._known[key]

    def listed(self, terms: Sequence[Term]) -> Pairs:
        return collect(self.steps, ((p.first, p.second) for p in (term.listed() for term in terms)))

    def clocks(self, expr: Expr) -> Clocks:
        """The order that an expression is."""
        match self.terms(expr):
            case [Meeting(equals=Clocks() as clocks, flipped=False)]:
                return clocks
        raise UnshapedError

    def bounds_kept(self, expr: Expr) -> tuple[bool, bool]:
        """For a set of cells that is made of no others: whether it has those in bounds, and those outside."""
        if expr.op == "base" and expr.leaf.name in ("all", "declared"):
            return True, expr.leaf.name == "all"
        if expr.op not in ("union", "intersection", "difference"):
            raise UnshapedError
        if expr not in self._known:
            self._known[expr] = tuple(_combine(expr.op, *np.array([self.bounds_kept(a) for a in expr.args])))
        return self._known[expr]

    def inverse(self, expr: Expr) -> Expr:
        """The inverse, pushed towards the leaves."""
        if expr not in self._inverses:
            self._inverses[expr] = self._inverse(expr)
        return self._inverses[expr]

    def _inverse(self, expr: Expr) -> Expr:
        match expr.op:
            case "inverse":
                return expr.args[0]
            case "union" | "intersection" | "difference":
                return apply(expr.op, *map(self.inverse, expr.args))
            case "compose":
                return apply("compose", *map(self.inverse, reversed(expr.args)))
        return expr if expr.op == "diagonal" or expr.leaf.name in _SYMMETRIC else apply("inverse", expr)

    def _members(self, expr: Expr) -> Mask:
        match expr.op:
            case "base" if expr.leaf.name == "all":
                return self._all
            case "base" if expr.leaf.name == "stage":
                return self.steps.named(expr.leaf.args)
            case "union" | "intersection" | "difference":
                return _combine(expr.op, *map(self.members, expr.args))
            case "domain" | "range":
                (relation,) = expr.args
                if relation.source == relation.target:
                    sides = (term.members(int(expr.op == "range")) for term in self.terms(relation))
                    return reduce(np.logical_or, sides, ~self._all)
                relation = relation if expr.op == "domain" else self.inverse(relation)
                return mask_at(self.touches(relation).steps, self.steps.size)
        raise UnshapedError

    def _touches(self, expr: Expr) -> Touches:
        match expr.op:
            case "base" if expr.leaf.name != "literal":
                return self.steps.touches(expr.leaf.name)
            case "inverse" if (pushed := self.inverse(expr.args[0])) is not expr:
                return self.touches(pushed)
            case "union":
                left, right = map(self.touches, expr.args)
                if not len(left.steps) or not len(right.steps):
                    return left if len(left.steps) else right
                # Repeats are harmless, but must not double at each level of a deep union.
                joined = Touches.join(left, right)
                return joined if expr.depth < 5 else self._distinct(joined)
            case "intersection" | "difference":
                return self._overlay(expr.op, *map(self.touches, expr.args))
            case "compose":
                return self._composed_touches(*expr.args)
        raise UnshapedError

    def _composed_touches(self, left: Expr, right: Expr) -> Touches:
        if left.target == "cell":
            return self._within(self.touches(left), right)
        accesses = self.touches(right)
        if left.op == "diagonal":
            return accesses.where(self.members(left.args[0])[accesses.steps])
        pairs = self.listed(self.terms(left))
        return self._distinct(Touches(*follow(pairs.first, pairs.second, *accesses)))

    def _within(self, accesses: Touches, diagonal: Expr) -> Touches:
        """`A ; [S]`, where S takes all of A's cells or none."""
        if diagonal.op != "diagonal":
            raise UnshapedError
        inside, outside = self.bounds_kept(diagonal.args[0])
        if inside != outside and self.steps.outside(accesses.spots).any():
            raise UnshapedError
        return accesses if inside else Touches(NONE, NONE)

    def _distinct(self, accesses: Touches) -> Touches:
        count = self.steps.spot_count
        return Touches(*np.divmod(distinct(accesses.steps * count + accesses.spots), count))

    def _overlay(self, op: str, left: Touches, right: Touches) -> Touches:
        """Exact where, within each step, the spots of the two sides are equal or apart."""
        steps, count = self.steps, self.steps.spot_count
        starts, stops = matches(left.steps * count + left.spots, np.sort(right.steps * count + right.spots))
        common = starts < stops
        rest = left.where(~common)
        mine, theirs = (side.steps * count + steps.arrays[side.spots] for side in (rest, right))
        pairs = set(zip(*(spots.tolist() for spots in follow(rest.spots, mine, theirs, right.spots))))
        if any(steps.overlap(p, q) for p, q in pairs):
            raise UnshapedError
        return left.where(common) if op == "intersection" else rest

    def _terms(self, expr: Expr, ahead: bool) -> Sequence[Term]:
        match expr.op:
            case "base":
                return self._base(expr.leaf.name)
            case "union":
                return list(dict.fromkeys(term for arg in expr.args for term in self.terms(arg, ahead)))
            case "intersection":
                left, right = (self.terms(arg, ahead or ISSUED_BEFORE in expr.args) for arg in expr.args)
                return [both for a in left for b in right for both in self._intersect(a, b)]
            case "difference":
                terms = self.terms(expr.args[0], ahead)
                for other in self.terms(expr.args[1]):
                    terms = [rest for term in terms for rest in self._subtract(term, other)]
                return terms
            case "compose":
                return self._chain(self._factors(expr), ahead)
            case "inverse":
                return [term.inverse() for term in self.terms(expr.args[0])]
            case "closure":
                return [self._closure(expr.args[0])]
            case "diagonal":
                members = np.flatnonzero(self.members(expr.args[0]))
                return [Pairs(self.steps, members, members)]
            case "product":
                sources, targets = map(self.members, expr.args)
                return [term.between(sources, targets) for term in self._either_way(self._issued_before)]
            case "latest":
                return [self._latest(self.terms(expr.args[0]))]
            case "flow":
                if not len(self.touches(expr.args[0]).steps):
                    return []
                starts, ends, kills = map(self.touches, expr.args)
                pieces, until = lifetimes(self.steps, starts, kills)
                return [Meeting(self.steps, pieces, ends, until=until)]
        raise UnshapedError

    @cached_property
    def _issued_before(self) -> Meeting:
        everything = Touches(np.arange(self.steps.size), np.full(self.steps.size, self.steps.first_stream))
        return Meeting(self.steps, everything, everything, "anywhere")

    @cached_property
    def _identity(self) -> Pairs:
        numbers = self._issued_before.early.steps
        return Pairs(self.steps, numbers, numbers)

    def _either_way(self, meeting: Meeting) -> list[Term]:
        return [meeting, meeting.inverse(), self._identity]

    def _base(self, name: str) -> list[Term]:
        steps, before = self.steps, self._issued_before
        match name:
            case "id":
                return [self._identity]
            case "issued_before" | "sorted_before":
                return [before]
            case "stream_order" | "same_stream":
                queued = Touches(before.early.steps, steps.first_stream + steps.streams)
                order = Meeting(steps, queued, queued, "stream", equals=self.queues)
                return [order] if name == "stream_order" else self._either_way(order)
            case "host_order":
                return [before.between(steps.streams == 0, self._all)]
            case "legacy_order":
                default, blocking = steps.with_role("default"), steps.with_role("blocking")
                return [before.between(default, blocking), before.between(blocking, default)]
            case "joins":
                marks = steps.of_kind(t.MARK)
                return [Pairs(steps, marks, marks + 1), before.between(self._all, steps.kinds == t.BARRIER)]
            case "controls":
                return []
        raise UnshapedError

    def _intersect(self, a: Term, b: Term) -> Iterator[Term]:
        if _apart(a, b):
            return
        if isinstance(a, Meeting) and (isinstance(b, Pairs) or _breadth(b) < _breadth(a)):
            a, b = b, a
        if b is self._issued_before and isinstance(a, Meeting):
            yield a
        elif isinstance(b, Meeting) and isinstance(a, Meeting) and b.at == "anywhere":
            sides = [mask_at(side.steps, self.steps.size) for side in (b.early, b.late)]
            narrowed = a.between(*reversed(sides)) if a.flipped else a.between(*sides)
            yield narrowed if b.is_product else narrowed.filtered(b.holds)
        elif isinstance(a, Pairs):
            yield replace(a.filtered(b.holds), via=a.via or (b.via if isinstance(b, Pairs) else (b,)))
        else:
            yield a.filtered(b.holds)

    def _subtract(self, term: Term, other: Term) -> Iterator[Term]:
        if _apart(term, other) or not _may_hold(term):
            yield term
            return
        if isinstance(term, Meeting) and isinstance(other, Meeting):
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

    def _factors(self, expr: Expr) -> list[Expr]:
        if expr.op == "inverse":
            expr = self.inverse(expr.args[0])
        if expr.op != "compose":
            return [expr]
        factors = [factor for arg in expr.args for factor in self._factors(arg)]
        if len(factors) > _MAX_TERMS:
            raise UnshapedError
        return factors

    def _chain(self, factors: list[Expr], ahead: bool = False) -> Sequence[Term]:
        """A composition, cut wherever it passes through steps."""
        if factors[0].op == "diagonal" and len(factors) > 1:
            return [
                term.between(self.members(factors[0].args[0]), self._all)
                for term in self._chain(factors[1:], ahead)
            ]
        if factors[-1].op == "diagonal" and len(factors) > 1:
            targets = self.members(factors[-1].args[0])
            return [term.between(self._all, targets) for term in self._chain(factors[:-1], ahead)]
        cut = next(k for k, factor in enumerate(factors, 1) if factor.target == "instance")
        if cut == len(factors):
            return self.terms(factors[0], ahead) if cut == 1 else self._through_cells(factors, ahead)
        while factors[cut].op == "diagonal":
            cut += 1
        left, right = self.listed(self._chain(factors[:cut])), self._chain(factors[cut:])
        reached = self.listed([term.between(left.members(1), self._all) for term in right])
        return [collect(self.steps, iter([follow(left.first, left.second, reached.first, reached.second)]))]

    def _through_cells(self, factors: list[Expr], ahead: bool) -> list[Term]:
        steps = self.steps
        sources, targets = self.touches(factors[0]), self.touches(self.inverse(factors[-1]))
        for factor in factors[1:-1]:
            if factor.leaf.name == "same_block":
                self._require_flat(targets)
                sources = self._widened(sources, int(str(factor.leaf.args[0])))
            elif factor.leaf.name != "id":
                sources = self._within(sources, factor)
        forward = Meeting(steps, sources, targets)
        if ahead:
            return [forward]
        # A step meets itself where its own two spots overlap.
        count = steps.spot_count
        mine, theirs = (side.steps * count + steps.arrays[side.spots] for side in (sources, targets))
        k, others = follow(np.arange(len(mine)), mine, theirs, targets.spots)
        own = sources.where(k)
        met = own.spots == others
        met[~met] = [steps.overlap(p, q) for p, q in zip(own.spots[~met].tolist(), others[~met].tolist())]
        same = own.steps[met]
        return [forward, Meeting(steps, targets, sources, flipped=True), Pairs(steps, same, same, (forward,))]

    def _require_flat(self, accesses: Touches) -> None:
        """That each cell of these has a row-major position of its own."""
        steps = self.steps
        buffers = distinct(steps.arrays[accesses.spots])
        if not all(map(steps.has_row_major_order, buffers[buffers < steps.first_event].tolist())):
            raise UnshapedError
        if steps.outside(accesses.spots).any():
            raise UnshapedError

    def _widened(self, accesses: Touches, block: int) -> Touches:
        steps = self.steps
        self._require_flat(accesses)
        wider = np.arange(steps.spot_count)
        spots = distinct(accesses.spots)
        for spot in spots[(spots < steps.first_event) | (spots >= steps.first_part)].tolist():
            if shape := steps.shape(steps.array_of(spot)):
                if (window := cells.widened(steps.part(spot), shape, block)) is None:
                    raise UnshapedError
                wider[spot] = steps.spot(window)
        return Touches(accesses.steps, wider[accesses.spots])

    def _latest(self, terms: Sequence[Term]) -> Pairs:
        last = np.full(self.steps.size, -1)
        for term in terms:
            for first, second in (
                [(term.first, term.second)] if isinstance(term, Pairs) else term.last_partners()
            ):
                np.maximum.at(last, second, first)
        found = np.flatnonzero(last >= 0)
        via = tuple(m for term in terms for m in (term.via if isinstance(term, Pairs) else (term,)))
        return Pairs(self.steps, last[found], found, via)

    def _closure(self, expr: Expr) -> Meeting:
        """Given stream order, an edge is implied by one that leaves later and arrives no later."""
        steps = self.steps
        terms = [term for option in alternatives(expr) for term in self.terms(option)]
        orders = [term.equals for term in terms if isinstance(term, Meeting) and term.equals is not None]
        if steps.size and not orders:
            raise UnshapedError
        edges = collect(steps, (chunk for term in terms for chunk in self._edges(term)))
        if (edges.first >= edges.second).any():
            raise UnshapedError
        clocks = Clocks(steps, edges.first, edges.second)
        return replace(self._issued_before, tests=(clocks.holds,), equals=clocks)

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


def _combine(op: str, left: Mask, right: Mask) -> Mask:
    return left | right if op == "union" else left & right if op == "intersection" else left & ~right


def _may_hold(term: Term) -> bool:
    return bool(
        len(term.first) if isinstance(term, Pairs) else len(term.early.steps) and len(term.late.steps)
    )


def _breadth(meeting: Meeting) -> tuple[int, bool]:
    return ("cell", "stream", "anywhere").index(meeting.at), meeting.is_product


def _apart(a: Term, b: Term) -> bool:
    """Whether the directions of two terms show that they share no pair."""
    if isinstance(a, Pairs):
        return isinstance(b, Meeting) and _apart(b, a)
    if isinstance(b, Meeting):
        return a.flipped != b.flipped
    return not (b.first > b.second if a.flipped else b.first < b.second).any()
