"""Is a loop program safe for every size?"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from ordain.algebra.rules import RuleOptions, RuleSet, load_rules
from ordain.algebra.vocabulary import STEPS
from ordain.analyses.judge import judge
from ordain.analyses.vacuity import vacuity_notes
from ordain.model import progress
from ordain.model.errors import InputError, Position
from ordain.model.files import PathLike
from ordain.model.program import Program
from ordain.model.program_facts import ProgramFacts
from ordain.model.verdict import Verdict


def stream_rules(facts: ProgramFacts, options: RuleOptions) -> RuleSet:
    return load_rules(["streams.rules"], STEPS.naming(facts), options)


def check_program(
    program: Program,
    options: RuleOptions,
    *,
    certify: bool = False,
    smt2: PathLike | None = None,
    decided: Callable[[Verdict], None] = progress.publish,
) -> Verdict:
    facts = ProgramFacts(program)
    rules = stream_rules(facts, options)
    try:
        verdict = judge(
            facts, rules, certify=certify, smt2=smt2, decided=lambda v: decided(about(program, v))
        )
    except InputError as error:
        raise InputError(error.message, error.position or Position(program.file)) from None
    return about(program, verdict)


def standing_notes(program: Program) -> tuple[str, ...]:
    """What every verdict on a program repeats."""
    return *program.assumptions, *vacuity_notes(program)


def about(program: Program, verdict: Verdict) -> Verdict:
    """A verdict with the program's name, its assumptions, and the gaps that forbid `proved`."""
    unsure = bool(program.gaps) and verdict.status != "violated"
    return replace(
        verdict,
        status="unknown" if unsure else verdict.status,
        reason="; ".join(filter(None, (*program.gaps, verdict.reason))) or None,
        certified=verdict.certified and not unsure,
        assumptions=tuple(dict.fromkeys((*standing_notes(program), *verdict.assumptions))),
        file=program.file,
        name=program.name,
        subject=verdict.subject or program,
    )
