"""Which blocks of an expression may be non-empty, judged from the spaces alone."""

from __future__ import annotations

from collections.abc import Iterator

from ordain.algebra.expr import Expr, order_of
from ordain.model.facts import UNIT, Facts, Space

_NONE: frozenset[Space] = frozenset()


class Support:
    """An upper bound on every expression, cheap enough to keep the evaluator off most pairs of spaces."""

    def __init__(self, facts: Facts) -> None:
        self.facts = facts
        self._targets: dict[tuple[Expr, Space], frozenset[Space]] = {}
        self._sources: dict[Expr, dict[Space, frozenset[Space]]] = {}

    def targets(self, expr: Expr, source: Space) -> frozenset[Space]:
        if (found := self._targets.get((expr, source))) is None:
            found = self._targets[expr, source] = self._compute(expr, source)
        return found

    def sources(self, expr: Expr, target: Space) -> frozenset[Space]:
        if expr not in self._sources:
            table: dict[Space, set[Space]] = {}
            for source in self.facts.of_sort(expr.source):
                for reached in self.targets(expr, source):
                    table.setdefault(reached, set()).add(source)
            self._sources[expr] = {space: frozenset(found) for space, found in table.items()}
        return self._sources[expr].get(target, _NONE)

    def pairs(self, expr: Expr) -> Iterator[tuple[Space, Space]]:
        for source in self.facts.of_sort(expr.source):
            for target in sorted(self.targets(expr, source)):
                yield source, target

    def middles(self, left: Expr, right: Expr, source: Space, target: Space) -> list[Space]:
        """The spaces through which `left ; right` may join two others."""
        return sorted(
            middle for middle in self.targets(left, source) if target in self.targets(right, middle)
        )

    def _following(self, expr: Expr, source: Space) -> frozenset[Space]:
        """The spaces whose block with `source` has every pair of `listed_before`."""
        if expr.op == "base":
            return self.facts.follows_listing(expr.leaf, source)
        if expr.op not in ("union", "intersection", "closure"):
            return _NONE
        first, *rest = (self._following(arg, source) for arg in expr.args)
        return first.intersection(*rest) if expr.op == "intersection" else first.union(*rest)

    def _compute(self, expr: Expr, source: Space) -> frozenset[Space]:
        if expr.op == "base":
            return frozenset(self.facts.targets(expr.leaf, source))
        first, last = expr.args[0], expr.args[-1]
        match expr.op:
            case "union":
                return self.targets(first, source) | self.targets(last, source)
            case "intersection":
                return (found := self.targets(first, source)) and found & self.targets(last, source)
            case "difference" if first.forward:
                return (found := self.targets(first, source)) and found - self._following(last, source)
            case "difference" | "latest":
                return self.targets(first, source)
            case "compose":
                return _NONE.union(*(self.targets(last, middle) for middle in self.targets(first, source)))
            case "inverse":
                return self.sources(first, source)
            case "diagonal":
                return self.targets(first, UNIT) & {source}
            case "domain":
                return frozenset(s for s in self.facts.of_sort(first.source) if self.targets(first, s))
            case "range":
                return _NONE.union(*(self.targets(first, s) for s in self.facts.of_sort(first.source)))
            case "product":
                return self.targets(last, UNIT) if source in self.targets(first, UNIT) else _NONE
            case "flow" | "stale_flow":
                users = _NONE.union(*(self.sources(expr.args[1], c) for c in self.targets(first, source)))
                return users and users & self.targets(order_of(expr.args), source)
        reached, frontier = _NONE, frozenset({source})
        while frontier := _NONE.union(*(self.targets(first, space) for space in frontier)) - reached:
            reached |= frontier
        return reached
