"""Why a rule of any shape is broken, as pairs of nodes that are together and pairs that are apart."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, pairwise

from ordain.algebra.expr import Expr
from ordain.algebra.rules import Rule
from ordain.engines.finite import FiniteEvaluator, bits
from ordain.engines.partition.problem import Nogood, Violation
from ordain.engines.partition.relations import SAME_GROUP, Labels, Nodes
from ordain.model.digraph import shortest_path

_PER_RULE = 500  # violations explained in one round

Fact = tuple[Expr, int, int]


@dataclass(frozen=True, eq=False)
class Judge:
    nodes: Nodes
    rules: Sequence[Rule]

    def __call__(self, labels: Labels) -> Iterator[Nogood]:
        now = self.nodes.evaluator(labels)
        for rule in self.rules:
            for witness in islice(now.witnesses(rule), _PER_RULE):
                pairs = _Tracer(now, *self.nodes.bounds).pairs(_facts(rule, witness))
                together = tuple((a, b) for a, b in pairs if labels[a] == labels[b])
                apart = tuple((a, b) for a, b in pairs if labels[a] != labels[b])
                yield Nogood(together, apart, Violation(rule, witness))


def _facts(rule: Rule, witness: tuple[int, ...]) -> list[Fact]:
    if rule.form == "acyclic":
        return [(rule.expr, a, b) for a, b in zip(witness, witness[1:] + witness[:1])]
    if rule.expr.source is None:
        return [(rule.expr, 0, witness[0])]
    return [(rule.expr, witness[0], target) for target in witness[1:]]


@dataclass(frozen=True)
class _Tracer:
    """Follows a fact down to `same_group`. Each step names facts whose present values force the one above,
    so every partition that agrees on the pairs at the bottom breaks the rule in the same way."""

    now: FiniteEvaluator
    lower: FiniteEvaluator
    upper: FiniteEvaluator

    def pairs(self, facts: list[Fact]) -> list[tuple[int, int]]:
        seen: dict[Fact, None] = {}
        while facts:
            if (fact := facts.pop()) not in seen and not self._fixed(fact):
                seen[fact] = None
                if fact[0] is not SAME_GROUP:
                    facts.extend(self._causes(*fact))
        return sorted({(min(a, b), max(a, b)) for expr, a, b in seen if expr is SAME_GROUP})

    def _holds(self, fact: Fact) -> bool:
        return bool(self.now.row(fact[0], fact[1]) >> fact[2] & 1)

    def _fixed(self, fact: Fact) -> bool:
        expr, a, b = fact
        return not (self.lower.row(expr, a) ^ self.upper.row(expr, a)) >> b & 1

    def _one(self, facts: list[Fact], value: bool) -> Fact:
        """One of the facts that have this value, for choice one that has it in every partition."""
        return max((fact for fact in facts if self._holds(fact) == value), key=self._fixed)

    def _causes(self, expr: Expr, a: int, b: int) -> list[Fact]:
        first, last, holds = expr.args[0], expr.args[-1], self._holds((expr, a, b))
        sides = [(first, a, b), (last, a, b)]
        match expr.op:
            case "union":
                return [self._one(sides, True)] if holds else sides
            case "intersection" | "product":
                sides = sides if expr.op == "intersection" else [(first, 0, a), (last, 0, b)]
                return sides if holds else [self._one(sides, False)]
            case "difference":
                enough = [side for side, value in zip(sides, (False, True)) if self._holds(side) == value]
                return sides if holds else [max(enough, key=self._fixed)]
            case "inverse":
                return [(first, b, a)]
            case "diagonal":
                return [(first, 0, a)]
            case "domain" | "range":
                if expr.op == "domain":
                    ways = [(first, b, target) for target in bits(self.upper.row(first, b))]
                else:
                    ways = [(first, source, b) for source in self.upper.value(first)]
                return [self._one(ways, True)] if holds else ways
            case "compose":
                middles = [m for m in bits(self.upper.row(first, a)) if self.upper.row(last, m) >> b & 1]
                routes = [[(first, a, m), (last, m, b)] for m in middles]
                if holds:
                    taken = (route for route in routes if all(map(self._holds, route)))
                    return max(taken, key=lambda route: sum(map(self._fixed, route)))
                return [self._one(route, False) for route in routes]
        if holds:  # a closure
            path = shortest_path(lambda node: bits(self.now.row(first, node)), a, b)
            return [(first, *step) for step in pairwise(path)]
        reached = self.now.row(expr, a)
        return [
            (first, x, y) for x in bits(reached | 1 << a) for y in bits(self.upper.row(first, x) & ~reached)
        ]
