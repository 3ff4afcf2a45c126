"""Which spaces an expression may relate: it lists what Z3 must prove, and prunes its formulas.

The symbolic engine has a `Support` for the same purpose. The two share no code, so that a pair of
statements which one of them overlooks is still checked by the other's engine.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import cache, partial

from ordain.algebra.expr import FLOWS, Expr, apply, order_of
from ordain.engines.finite import FiniteEvaluator, Rows, bits, mask_of
from ordain.model.facts import SORTS, UNIT, Facts, Leaf, Space


class _Overestimate(FiniteEvaluator):
    """Each element stands for a whole space, so only a whole block of the listing can be subtracted."""

    def _leaf(self, expr: Expr) -> Rows:
        return self._base(expr)

    def _evaluate(self, expr: Expr) -> Rows:
        if expr.op in FLOWS:
            sharing = apply("compose", expr.args[0], apply("inverse", expr.args[1]))
            return self.value(apply("intersection", sharing, order_of(expr.args)))
        if expr.op == "difference" and expr.args[0].forward:
            return super()._evaluate(expr)
        return self.value(expr.args[0]) if expr.op in ("difference", "latest") else super()._evaluate(expr)


class _Listing(FiniteEvaluator):
    """The pairs of spaces on which an expression has all of `listed_before`."""

    def _leaf(self, expr: Expr) -> Rows:
        return self._base(expr)

    def _evaluate(self, expr: Expr) -> Rows:
        if expr.op == "closure":
            return self.value(expr.args[0])
        return super()._evaluate(expr) if expr.op in ("base", "union", "intersection") else {}


class Incidence:
    def __init__(self, facts: Facts) -> None:
        self.facts = facts
        self._numbers = {space: k for k, space in enumerate(facts.spaces)} | {UNIT: 0}
        self._rows = _Overestimate(
            dict.fromkeys(SORTS, len(facts.spaces)), partial(self._rows_of, facts.targets)
        )
        self._rows.negated = _Listing(self._rows.counts, partial(self._rows_of, facts.follows_listing))
        self._inverse = cache(lambda expr: apply("inverse", expr))

    def relates(self, expr: Expr, source: Space, target: Space) -> bool:
        return bool(self._row(expr, source) >> self._numbers[target] & 1)

    def targets(self, expr: Expr, source: Space) -> list[Space]:
        return self._spaces(self._row(expr, source))

    def sources(self, expr: Expr, target: Space) -> list[Space]:
        return self.targets(self._inverse(expr), target)

    def middles(self, left: Expr, right: Expr, source: Space, target: Space) -> list[Space]:
        """The spaces through which `left ; right` may join two others."""
        return self._spaces(self._row(left, source) & self._row(self._inverse(right), target))

    def pairs(self, expr: Expr) -> list[tuple[Space, Space]]:
        return [(a, b) for a in self.facts.of_sort(expr.source) for b in self.targets(expr, a)]

    def _row(self, expr: Expr, source: Space) -> int:
        return self._rows.row(expr, self._numbers[source])

    def _spaces(self, mask: int) -> list[Space]:
        return [self.facts.spaces[k] for k in bits(mask)]

    def _rows_of(self, targets: Callable[[Leaf, Space], Iterable[Space]], expr: Expr) -> Rows:
        """Many sources have one object as their targets, which is then read once."""
        rows = {self._numbers[a]: targets(expr.leaf, a) for a in self.facts.of_sort(expr.source)}
        distinct = {id(row): row for row in rows.values()}
        masks = {key: mask_of(map(self._numbers.__getitem__, row)) for key, row in distinct.items()}
        return {source: mask for source, row in rows.items() if (mask := masks[id(row)])}
