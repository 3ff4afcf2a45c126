"""The one function that answers a problem. The cache and the time limit wrap it."""

from __future__ import annotations

from ordain.analyses.check import check_model
from ordain.analyses.fix.suggest import with_suggestions
from ordain.analyses.legal.verdicts import judge_schedule
from ordain.analyses.problem import Problem
from ordain.model import progress
from ordain.model.program import Program
from ordain.model.verdict import Decided, Verdict


def solve(problem: Problem) -> Verdict:
    model, rules, certify, smt2 = problem.model, problem.rules, problem.certify, problem.smt2
    if problem.schedule is not None:
        return judge_schedule(problem)
    verdict = check_model(model, rules, certify=certify, smt2=smt2, decided=_publish_decided)
    if not isinstance(model, Program):
        return verdict
    _publish_decided(verdict)
    if model.synchronises:
        from ordain.analyses.actors.suggest import with_suggestion

        with progress.watching(on_partial=None):
            return with_suggestion(model, verdict, rules)
    return with_suggestions(model, verdict, rules.options)


def _publish_decided(verdict: Verdict) -> None:
    progress.publish(Decided(verdict))
