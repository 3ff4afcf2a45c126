"""Judging one new schedule in full: findings with conditions and witnesses, and a certificate."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from ordain.algebra.expr import base
from ordain.algebra.rules import RuleOptions, RuleSet, load_rules
from ordain.algebra.vocabulary import STEPS
from ordain.analyses.judge import judge
from ordain.model.program import Program
from ordain.model.program_facts import ProgramFacts
from ordain.model.schedule import NewSchedule
from ordain.model.schedule_facts import ScheduleFacts
from ordain.model.verdict import Verdict

NEW_ORDER = base("new_order", "instance", "instance")
SAME_REDUCTION = base("same_reduction", "instance", "instance")
WORK, SCHEDULED, REPEATED = (base(name, None, "instance") for name in ("work", "scheduled", "repeated"))
VOCABULARY = replace(
    STEPS, relations=(*STEPS.relations, NEW_ORDER, SAME_REDUCTION, WORK, SCHEDULED, REPEATED)
)


def legal_rules(program: Program, options: RuleOptions | None = None) -> RuleSet:
    return load_rules(["legal.rules"], VOCABULARY.naming(ProgramFacts(program)), options)


def judge_schedule(
    program: Program,
    schedule: NewSchedule,
    options: RuleOptions | None = None,
    *,
    reductions: bool = False,
    certify: bool = False,
    smt2: Path | None = None,
) -> Verdict:
    facts = ScheduleFacts(program, schedule, reductions)
    return judge(facts, legal_rules(program, options), certify=certify, smt2=smt2)
