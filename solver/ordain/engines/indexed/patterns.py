"""Evaluation by patterns. An expression that matches none raises NoPatternError.

A relation between steps is a union of terms. Subtracting an order from a join lists no pair: it
gives the join the order's clocks.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from ordain.algebra.expr import LISTED_BEFORE, Expr, alternatives, apply
from ordain.engines.indexed.arrays import NONE, Ints, Mask, mask_at
from ordain.engines.indexed.clocks import Clocks
from ordain.engines.indexed.contents import stale_pairs, untouched
from ordain.engines.indexed.lifetimes import lifetimes
from ordain.engines.indexed.orders import Orders, may_hold
from ordain.engines.indexed.relations import Join, NoPatternError, Pairs, Term, collect, follow
from ordain.engines.indexed.steps import Steps, Touches
from ordain.engines.indexed.touches import overlay, require_flat, self_joined, widened, without_repeats

_MAX_TERMS = 64
_PASS_AHEAD = ("base", "product", "union", "intersection", "difference", "compose")
_SYMMETRIC = ("id", "same_block")
_LEAVING, _READING = ("writes", "atomics", "allocs", "renews", "frees"), ("reads", "wants")
_LISTED_AFTER = apply("inverse", LISTED_BEFORE)


class Patterns:
    def __init__(self, steps: Steps) -> None:
        self.steps = steps
        self._all = np.ones(steps.size, np.bool_)
        self.orders = Orders(steps)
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
        """A relation between steps. With `ahead`, pairs that do not run forward may be left out."""
        if (key := (expr, ahead and not expr.forward and expr.op in _PASS_AHEAD)) not in self._known:
            found = [term for term in self._terms(*key) if may_hold(term)]
            if len(found) > _MAX_TERMS:
                raise NoPatternError
            self._known[key] = found
        return self._known[key]

    def listed(self, terms: Sequence[Term]) -> Pairs:
        return collect(self.steps, ((p.first, p.second) for p in (term.listed() for term in terms)))

    def clocks(self, expr: Expr) -> Clocks:
        """The order that an expression is."""
        match self.terms(expr):
            case [Join(equals=Clocks() as clocks, flipped=False)]:
                return clocks
        raise NoPatternError

    def bounds_kept(self, expr: Expr) -> tuple[bool, bool]:
        """For a set of cells that is made of no others: whether it has those in bounds, and those outside."""
        if expr.op == "base" and expr.leaf.name in ("all", "declared"):
            return True, expr.leaf.name == "all"
        if expr.op not in ("union", "intersection", "difference"):
            raise NoPatternError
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
            case "base" if expr.leaf.name != "literal":
                return self.steps.members(expr.leaf)
            case "union" | "intersection" | "difference":
                return _combine(expr.op, *map(self.members, expr.args))
            case "domain" | "range":
                (relation,) = expr.args
                if relation.source == relation.target:
                    sides = (term.members(int(expr.op == "range")) for term in self.terms(relation))
                    return reduce(np.logical_or, sides, ~self._all)
                relation = relation if expr.op == "domain" else self.inverse(relation)
                return mask_at(self.touches(relation).steps, self.steps.size)
        raise NoPatternError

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
                return joined if expr.depth < 5 else without_repeats(self.steps, joined)
            case "difference" if expr.args[1].op == "compose" and expr.args[1].args[0] is _LISTED_AFTER:
                return untouched(self.steps, self.touches(expr.args[0]), self.touches(expr.args[1].args[1]))
            case "intersection" | "difference":
                return overlay(self.steps, expr.op, *map(self.touches, expr.args))
            case "compose":
                return self._composed_touches(*expr.args)
        raise NoPatternError

    def _composed_touches(self, left: Expr, right: Expr) -> Touches:
        if left.target == "cell":
            return self._within(self.touches(left), right)
        accesses = self.touches(right)
        if left.op == "diagonal":
            return accesses.where(self.members(left.args[0])[accesses.steps])
        pairs = self.listed(self.terms(left))
        return without_repeats(self.steps, Touches(*follow(pairs.first, pairs.second, *accesses)))

    def _within(self, accesses: Touches, diagonal: Expr) -> Touches:
        """`A ; [S]`, where S takes all of A's cells or none."""
        if diagonal.op != "diagonal":
            raise NoPatternError
        if diagonal.args[0].leaf.name == "scratch":
            return accesses.where(self.steps.in_scratch(self.steps.arrays[accesses.locations]))
        inside, outside = self.bounds_kept(diagonal.args[0])
        if inside != outside and self.steps.outside(accesses.locations).any():
            raise NoPatternError
        return accesses if inside else Touches(NONE, NONE)

    def _terms(self, expr: Expr, ahead: bool) -> Sequence[Term]:
        match expr.op:
            case "base":
                return self.orders.base(expr.leaf.name, ahead)
            case "union":
                return list(dict.fromkeys(term for arg in expr.args for term in self.terms(arg, ahead)))
            case "intersection":
                left, right = (self.terms(arg, ahead or expr.forward) for arg in expr.args)
                return [both for a in left for b in right for both in self.orders.intersect(a, b)]
            case "difference":
                terms = self.terms(expr.args[0], ahead)
                for other in self.terms(expr.args[1]):
                    terms = [rest for term in terms for rest in self.orders.subtract(term, other)]
                    if len(terms) > _MAX_TERMS:
                        raise NoPatternError
                return terms
            case "compose":
                return self._chain(self._factors(expr), ahead)
            case "inverse":
                return [term.inverse() for term in self.terms(expr.args[0])]
            case "closure":
                return [self.orders.closure(self.terms(expr.args[0]))]
            case "diagonal":
                members = np.flatnonzero(self.members(expr.args[0]))
                return [Pairs(self.steps, members, members)]
            case "product":
                return self.orders.product(self.members(expr.args[0]), self.members(expr.args[1]), ahead)
            case "latest":
                return [self.orders.latest(self.terms(expr.args[0]))]
            case "flow":
                if not len(self.touches(expr.args[0]).steps):
                    return []
                starts, ends, kills = map(self.touches, expr.args)
                pieces, until = lifetimes(self.steps, starts, kills)
                return [Join(self.steps, pieces, ends, until=until)]
            case "stale_flow":
                written, read = self._valued(expr.args[0], _LEAVING), self._valued(expr.args[1], _READING)
                return [stale_pairs(self.steps, written, read, self.touches(expr.args[2]))]
        raise NoPatternError

    def _valued(self, expr: Expr, names: Sequence[str]) -> tuple[Touches, Ints]:
        """The accesses of a union of some base relations, with their values."""
        own = dict.fromkeys(term.leaf.name for term in alternatives(expr))
        halved = ("writes" in own) != ("atomics" in own) and len(self.steps.touches("atomics").steps)
        if halved or not own.keys() <= set(names):  # both of those say what a step leaves in a cell
            raise NoPatternError
        touches, values = zip(*map(self.steps.valued, own))
        return Touches.join(*touches), np.concatenate(values)

    def _factors(self, expr: Expr) -> list[Expr]:
        if expr.op == "inverse":
            expr = self.inverse(expr.args[0])
        if expr.op != "compose":
            return [expr]
        factors = [factor for arg in expr.args for factor in self._factors(arg)]
        if len(factors) > _MAX_TERMS:
            raise NoPatternError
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
                require_flat(self.steps, targets)
                sources = widened(self.steps, sources, int(str(factor.leaf.args[0])))
            elif factor.leaf.name != "id":
                sources = self._within(sources, factor)
                if (
                    not len(sources.steps) and len(factors) > 3
                ):  # a block also has cells that are out of bounds
                    raise NoPatternError
        forward = Join(steps, sources, targets)
        if ahead:
            return [forward]
        same = self_joined(steps, sources, targets)
        return [forward, Join(steps, targets, sources, flipped=True), Pairs(steps, same, same, (forward,))]


def _combine(op: str, left: Mask, right: Mask) -> Mask:
    return left | right if op == "union" else left & right if op == "intersection" else left & ~right
