"""A question as a value, and the one function that answers it. The cache and the time limit wrap that."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from ordain.algebra.rules import RuleSet
from ordain.analyses.check import check_model
from ordain.analyses.fix.suggest import with_suggestions
from ordain.analyses.legal.verdicts import judge_schedule
from ordain.model import progress
from ordain.model.files import PathLike
from ordain.model.program import Program
from ordain.model.schedule import NewSchedule
from ordain.model.verdict import Decided, Verdict

if TYPE_CHECKING:
    from ordain.model.trace import TraceData


@dataclass(frozen=True)
class Problem:
    """Does the model break a rule? With a `schedule`, does that order of its work?"""

    model: Program | TraceData
    rules: RuleSet
    certify: bool = False
    smt2: PathLike | None = None
    schedule: NewSchedule | None = None
    reductions: bool = False


def solve(problem: Problem) -> Verdict:
    model, rules, certify, smt2 = problem.model, problem.rules, problem.certify, problem.smt2
    if problem.schedule is not None:
        assert isinstance(model, Program)
        return judge_schedule(model, problem.schedule, rules, problem.reductions, certify, smt2)
    verdict = check_model(model, rules, certify=certify, smt2=smt2, decided=_publish_decided)
    if not isinstance(model, Program):
        return verdict
    _publish_decided(verdict)
    return with_suggestions(model, verdict, rules.options)


def _publish_decided(verdict: Verdict) -> None:
    progress.publish(Decided(verdict))


class Posed(NamedTuple):
    """A problem, and the way from its verdict to the answer to what was asked."""

    problem: Problem
    review: Callable[[Verdict], Verdict] = lambda verdict: verdict
    """It is given each partial verdict too."""
    finish: Callable[[Verdict], Verdict] = lambda verdict: verdict


def answer(posed: Posed | Verdict, solver: Callable[[Problem], Verdict] = solve) -> Verdict:
    """A verdict stands for a question that needed no solver."""
    if isinstance(posed, Verdict):
        return posed
    with progress.adapting(posed.review):
        verdict = solver(posed.problem)
    return posed.finish(posed.review(verdict))
