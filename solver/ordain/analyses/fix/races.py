"""The pairs that a draft leaves unordered."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from ordain.algebra.expr import Expr, apply
from ordain.algebra.rules import RuleOptions
from ordain.analyses.check import stream_rules
from ordain.analyses.fix.draft import ProgramDraft
from ordain.engines.symbolic.evaluator import Evaluator
from ordain.model import isl_limits
from ordain.model.program_facts import ProgramFacts


class Race(NamedTuple):
    """Two statements by position, and the isl map of their instances that may be unordered."""

    first: int
    second: int
    pairs: Any


class RaceAnalysis:
    """One draft under the rules, with an evaluator to ask about it."""

    def __init__(self, draft: ProgramDraft, options: RuleOptions) -> None:
        self.program = draft.program
        self.facts = ProgramFacts(self.program)
        self.rules = stream_rules(self.facts, options)
        self.evaluator = Evaluator(self.facts, draft.budget or isl_limits.context(isl_limits.EFFORT))
        patterns = filter(None, (rule.unordered for rule in self.rules.rules))
        self._wanted = [apply("difference", pattern.to_order, pattern.order) for pattern in patterns]

    def block(self, expr: Expr | str, first: int, second: int) -> Any:
        """The upper bound of an expression or a built-in name between two statements; None if empty."""
        expr = self.rules.builtin[expr] if isinstance(expr, str) else expr
        bounds = self.evaluator.block(expr, self.facts.spaces[first], self.facts.spaces[second])
        return bounds and bounds.upper

    def instances(self, number: int) -> Any:
        bounds = self.evaluator.existing(self.facts.spaces[number])
        return bounds and bounds.upper.range()

    def race(self, first: int, second: int) -> Race | None:
        found = [pairs for expr in self._wanted if (pairs := self.block(expr, first, second)) is not None]
        for other in found[1:]:
            found[0] = found[0].union(other)
        return Race(first, second, found[0].coalesce()) if found else None

    def races(self) -> Iterator[Race]:
        """Earliest target and latest source first: a wait for that one tends to fix others too."""
        pairs = {(a.number, b.number) for expr in self._wanted for a, b in self.evaluator.support.pairs(expr)}
        for first, second in sorted(pairs, key=lambda pair: (pair[1], pair[0] >= pair[1], -pair[0])):
            if race := self.race(first, second):
                yield race
