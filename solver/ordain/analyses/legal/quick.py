"""Verdicts alone for many schedules of one program, from dependences that are worked out once."""

from __future__ import annotations

import threading
from typing import Any, NamedTuple

from ordain.algebra.expr import Expr, apply, parts
from ordain.algebra.rules import RuleSet
from ordain.analyses.legal.verdicts import NEW_ORDER, REPEATED, SCHEDULED, WORK
from ordain.engines.symbolic.bounds import Bounds
from ordain.engines.symbolic.evaluator import Evaluator
from ordain.engines.symbolic.lowering import Lowering
from ordain.model import terms
from ordain.model.errors import UndecidedError
from ordain.model.facts import UNIT
from ordain.model.program import Program
from ordain.model.schedule import NewSchedule, Run, levels
from ordain.model.schedule_facts import ScheduleFacts
from ordain.model.terms import Term, xs, ys

_MAX_REMEMBERED = 20_000
_EMPTY_FOR_A_FUNCTION = (apply("difference", WORK, SCHEDULED), REPEATED)


class _Pairs(NamedTuple):
    """Pairs of instances whose times agree so far, and what has become of them at a next level."""

    points: Any
    outcomes: dict[tuple[Term, Term, int | None], _Pairs | bool]


class _Block(NamedTuple):
    source: int
    target: int
    lower: _Pairs | None
    upper: _Pairs


class QuickJudge:
    """Takes rules of the shape `A \\ new_order`, where A does not depend on the schedule.

    Such a rule holds when, level by level, no pair of A that is still tied goes backwards, and none
    is tied at the end. That is the definition of the lexicographic order, so the test is exact. A
    step changes few levels of few statements, so what each level did to the pairs is remembered.
    """

    def __init__(self, program: Program, rules: RuleSet, reductions: bool) -> None:
        self._program = program
        self._work = [k for k, statement in enumerate(program.statements) if statement.computes]
        facts = ScheduleFacts(program, NewSchedule(((),) * len(program.statements)), reductions)
        self._evaluator = Evaluator(facts)
        self._lock = threading.Lock()
        try:
            with self._evaluator.limited():
                self._blocks = self._kept_blocks(rules)
        except UndecidedError:
            self._blocks = None
        self._forget()

    def keeps(self, schedule: NewSchedule) -> bool | None:
        """Whether the schedule obeys every rule; None where only the plain evaluation can tell."""
        runs = schedule.runs
        if (
            self._blocks is None
            or schedule.unscheduled_guards
            or not all(_is_function(runs[k]) for k in self._work)
        ):
            return None
        try:
            with self._lock, self._evaluator.limited():
                if self._remembered > _MAX_REMEMBERED:
                    self._forget()
                answer: bool | None = True
                for block in self._blocks:
                    a, b = runs[block.source][0], runs[block.target][0]
                    if self._ordered(block, block.upper, a, b):
                        continue
                    if block.lower and not self._ordered(block, block.lower, a, b):
                        return False
                    answer = None
                return answer
        except UndecidedError:
            return None

    def _kept_blocks(self, rules: RuleSet) -> list[_Block] | None:
        """For each two statements, the pairs whose order must be kept; None if the rules ask for more."""
        evaluator = self._evaluator
        if evaluator.existing(UNIT) is None:
            return None
        wanted: dict[tuple[int, int], Bounds | None] = {}
        for rule in rules.rules:
            expr = rule.forbidden()
            if expr in _EMPTY_FOR_A_FUNCTION or (_is_fixed(expr) and not any(evaluator.blocks(expr))):
                continue
            if expr.op != "difference" or expr.args[1] is not NEW_ORDER or not _is_fixed(expr.args[0]):
                return None
            for source, target, bounds in evaluator.blocks(expr.args[0]):
                key = source.number, target.number
                if all(self._program.statements[k].computes for k in key):
                    wanted[key] = evaluator.ops.union(wanted.get(key), bounds)
        blocks = []
        for key, united in wanted.items():
            assert united
            upper = _as_pairs(united.upper)
            lower = upper if united.exact else None if united.lower.is_empty() else _as_pairs(united.lower)
            blocks.append(_Block(*key, lower, upper))
        return blocks

    def _forget(self) -> None:
        facts = self._evaluator.facts
        self._lowering = Lowering(self._evaluator.context, facts.params, facts.param_names)
        self._remembered = 0
        for block in self._blocks or ():
            for pairs in filter(None, (block.lower, block.upper)):
                pairs.outcomes.clear()

    def _ordered(self, block: _Block, pairs: _Pairs, a: Run, b: Run) -> bool:
        for level in levels(a, b):
            first, second, lead = level
            if isinstance(first, int) and isinstance(second, int):
                if first == second:
                    continue
                return lead is not None and first + lead <= second
            outcome = pairs.outcomes.get(level)
            if outcome is None:
                outcome = pairs.outcomes[level] = self._descend(block, pairs.points, *level)
                self._remembered += 1
            if isinstance(outcome, bool):
                return outcome
            pairs = outcome
        return False

    def _descend(
        self, block: _Block, points: Any, first: Term, second: Term, lead: int | None
    ) -> _Pairs | bool:
        """False if a pair is out of order at this level, True if all are in order, or else those tied."""
        source, target = (self._program.statements[k].variables for k in (block.source, block.target))
        x, y = xs(len(source)), ys(len(target))
        first = terms.substitute(first, dict(zip(source, x)))
        second = terms.substitute(second, dict(zip(target, y)))
        faults = [terms.le(terms.add(second, 1), first)]
        if lead != 1:
            near = lead is None or terms.le(second, terms.add(first, lead - 1))
            faults.append(terms.conj(terms.le(terms.add(first, 1), second), near))
        if any(not points.intersect(self._exactly(fault, x + y)).is_empty() for fault in faults):
            return False
        tied = points.intersect(self._exactly(terms.eq(first, second), x + y))
        return tied.is_empty() or _Pairs(tied, {})

    def _exactly(self, formula: Term, dims: tuple[terms.Var, ...]) -> Any:
        lower, upper = self._lowering.points(formula, dims)
        if lower is not upper:
            raise UndecidedError("a time is not affine")
        return upper


def _as_pairs(relation: Any) -> _Pairs:
    return _Pairs(relation.wrap().flatten().detect_equalities().remove_redundancies().coalesce(), {})


def _is_fixed(expr: Expr) -> bool:
    return not any(part in (NEW_ORDER, SCHEDULED, REPEATED) for part in parts(expr))


def _is_function(runs: tuple[Run, ...]) -> bool:
    return len(runs) == 1 and runs[0].when is True and not runs[0].hidden
