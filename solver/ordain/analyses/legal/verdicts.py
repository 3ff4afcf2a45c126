"""Judging one new schedule in full: findings with conditions and witnesses, and a certificate."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from ordain.algebra.expr import base
from ordain.algebra.rules import RuleOptions, RuleSet, load_rules
from ordain.algebra.vocabulary import STEPS
from ordain.analyses.check import about
from ordain.analyses.judge import judge
from ordain.analyses.problem import Problem
from ordain.model import progress
from ordain.model.program import Program
from ordain.model.program_facts import ProgramFacts
from ordain.model.schedule import NewSchedule, Rescheduled
from ordain.model.schedule_facts import ScheduleFacts
from ordain.model.verdict import Verdict

NEW_ORDER = base("new_order", "instance", "instance")
SAME_REDUCTION = base("same_reduction", "instance", "instance")
WORK, SCHEDULED, REPEATED = (base(name, None, "instance") for name in ("work", "scheduled", "repeated"))
VOCABULARY = STEPS.extended(NEW_ORDER, SAME_REDUCTION, WORK, SCHEDULED, REPEATED)

REDUCTIONS = (
    "relies on reordering reductions: their updates are taken as associative and commutative, "
    "and as atomic where they run in parallel"
)
_TESTS = "a condition on data is tested once, at its place in the new order, and its outcome is kept"
_STREAMS = "the new schedule alone orders the statements; streams and events play no part"


@dataclass(frozen=True)
class LoopVerdict(Verdict):
    """The answer to `legal`."""

    loops: str | None = None
    """The program as it would then be written."""
    schedule: str | None = None
    """The times that the steps give, in isl notation."""
    repair: str | None = None
    """The steps, with the least shifts and skews added that make them legal."""

    def to_json(self) -> dict[str, Any]:
        extras = {"loops": self.loops, "schedule": self.schedule, "repair": self.repair}
        return super().to_json() | {key: value for key, value in extras.items() if value}


def as_loop_verdict(verdict: Verdict) -> LoopVerdict:
    return verdict if isinstance(verdict, LoopVerdict) else LoopVerdict(**vars(verdict))


def legal_rules(program: Program, options: RuleOptions | None = None) -> RuleSet:
    return load_rules(["legal.rules"], VOCABULARY.naming(ProgramFacts(program)), options)


def judge_schedule(problem: Problem) -> Verdict:
    program, schedule, rules, reductions = problem.model, problem.schedule, problem.rules, problem.reductions
    assert isinstance(program, Program) and schedule is not None
    with progress.adapting(lambda so_far: framed(program, schedule, so_far)):
        verdict = judge(
            ScheduleFacts(program, schedule, reductions), rules, certify=problem.certify, smt2=problem.smt2
        )
    relied = False
    if verdict and reductions and any(statement.body.reduction for statement in program.statements):
        with progress.watching(on_partial=None):
            relied = not judge(ScheduleFacts(program, schedule), rules)
    return framed(program, schedule, verdict, relied)


def framed(program: Program, schedule: NewSchedule, verdict: Verdict, relied: bool = False) -> Verdict:
    """A verdict with all that it assumes. `relied` says that it holds only with reductions reordered."""
    notes = [*verdict.assumptions, *schedule.assumptions, *program.order_assumptions, *[REDUCTIONS] * relied]
    if any(statement.kind == "test" for statement in program.statements):
        notes.append(_TESTS)
    if any(statement.stream for statement in program.statements):
        notes.append(_STREAMS)
    verdict = replace(verdict, assumptions=tuple(notes), subject=Rescheduled(program, schedule))
    return about(program, verdict.doubted(program.order_gaps))
