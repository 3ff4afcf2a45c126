"""Which spaces an expression may relate: it lists what Z3 must prove, and prunes its formulas.

The symbolic engine has a `Support` for the same purpose. The two share no code, so that a pair of
statements which one of them overlooks is still checked by the other's engine.
"""

from __future__ import annotations

from functools import cache

from ordain.algebra.expr import FLOWS, Expr, apply, order_of
from ordain.engines.finite import FiniteEvaluator, Rows, bits, relation_of
from ordain.model.facts import SORTS, UNIT, Facts, Space


class _Overestimate(FiniteEvaluator):
    """Each element stands for a whole space, so nothing can be subtracted."""

    def _leaf(self, expr: Expr) -> Rows:
        return self._base(expr)

    def _evaluate(self, expr: Expr) -> Rows:
        if expr.op in FLOWS:
            sharing = apply("compose", expr.args[0], apply("inverse", expr.args[1]))
            return self.value(apply("intersection", sharing, order_of(expr.args)))
        return self.value(expr.args[0]) if expr.op in ("difference", "latest") else super()._evaluate(expr)


class Incidence:
    def __init__(self, facts: Facts) -> None:
        self.facts = facts
        self._numbers = {space: k for k, space in enumerate(facts.spaces)} | {UNIT: 0}
        self._rows = _Overestimate(dict.fromkeys(SORTS, len(facts.spaces)), self._base)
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

    def _base(self, expr: Expr) -> Rows:
        facts, numbers = self.facts, self._numbers
        sources = facts.of_sort(expr.source)
        return relation_of((numbers[a], numbers[b]) for a in sources for b in facts.targets(expr.leaf, a))
