"""From a model's facts and a set of rules to a verdict."""

from __future__ import annotations

from ordain.algebra.rules import RuleSet
from ordain.engines.symbolic.evaluator import Evaluator
from ordain.engines.symbolic.findings import outcomes
from ordain.model import progress, terms
from ordain.model.errors import InputError
from ordain.model.facts import UNIT, Facts
from ordain.model.files import PathLike
from ordain.model.verdict import Finding, Verdict


def judge(facts: Facts, rules: RuleSet, *, certify: bool = False, smt2: PathLike | None = None) -> Verdict:
    evaluator = Evaluator(facts)
    if evaluator.existing(UNIT) is None:
        raise InputError(f"no values of the parameters satisfy {terms.show(facts.context)}")
    findings: list[Finding] = []
    doubts: list[str] = []
    for outcome in outcomes(evaluator, rules.rules):
        if outcome.finding:
            findings.append(outcome.finding)
            progress.publish(Verdict.of(findings))
        elif outcome.doubt:
            doubts.append(outcome.doubt)
    return Verdict.of(findings, doubts)
