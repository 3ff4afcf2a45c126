"""The one form of expression that analyses recognise: pairs that some order should hold, and does not."""

from __future__ import annotations

from typing import NamedTuple

from ordain.algebra.expr import LISTED_BEFORE, Expr, alternatives, apply, fold


class Unordered(NamedTuple):
    """`pairs \\ order` or, with `both_ways`, `pairs \\ (order | order^-1)`, for a closure `order`.

    A wait can fix such a pair, an interleaving shows it, and a path through `order` rules it out.
    """

    pairs: Expr
    order: Expr
    both_ways: bool

    @property
    def to_order(self) -> Expr:
        """The pairs, each turned the way in which waits should order it."""
        if self.pairs.forward or not self.both_ways:
            return self.pairs
        return apply("intersection", apply("union", self.pairs, apply("inverse", self.pairs)), LISTED_BEFORE)


def unordered(expr: Expr) -> Unordered | None:
    """The expression in that form, however its differences and intersections are nested."""
    if expr.op not in ("difference", "intersection") or expr.source != "instance" or expr.target == "cell":
        return None
    pairs, other = expr.args
    taken = alternatives(other) if expr.op == "difference" else ()
    for order in sorted(taken, key=lambda term: not term.forward):
        if order.op == "closure":
            back = apply("inverse", order)
            rest = (term for term in taken if term not in (order, back))
            return Unordered(fold("difference", (pairs, *rest)), order, back in taken)
    inner = unordered(pairs)
    return inner and inner._replace(pairs=apply(expr.op, inner.pairs, other))
