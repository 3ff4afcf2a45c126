"""Does a program break a rule at some size, or a trace at some step? Each has its own engine."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from ordain.algebra.rules import VALUE_RULES, RuleOptions, RuleSet, check_names, load_with_values
from ordain.algebra.vocabulary import STEPS
from ordain.analyses.judge import judge
from ordain.analyses.racing_reads import coverage_notes, in_view_of_races, with_watched_accesses
from ordain.analyses.vacuity import vacuity_notes
from ordain.model import progress
from ordain.model.errors import InputError, Position
from ordain.model.files import PathLike
from ordain.model.named_values import wanted
from ordain.model.program import Program
from ordain.model.program_facts import ProgramFacts
from ordain.model.verdict import Verdict

if TYPE_CHECKING:  # traces need NumPy, which loads only for them
    from ordain.model.trace import TraceData


def stream_rules(facts: ProgramFacts, options: RuleOptions) -> RuleSet:
    file, vocabulary = "streams.rules", STEPS.naming(facts)
    if facts.program.synchronises:
        file, vocabulary = "actors.rules", vocabulary.with_phases()
    elif facts.program.has_pools:
        file, vocabulary = "pools.rules", vocabulary.with_pools()
    rules = load_with_values(file, vocabulary, options, bool(wanted(facts.program)))
    for statement in facts.program.statements:
        check_names(
            statement.allows,
            {*options.allow, *(rule.name for rule in rules.rules)},
            Position(facts.program.file, statement.line),
        )
    return rules


def rules_of(model: Program | TraceData, options: RuleOptions) -> RuleSet:
    if isinstance(model, Program):
        return stream_rules(ProgramFacts(model), options)
    from ordain.analyses.traces.rules import trace_rules

    return trace_rules(model, options)


def check_model(
    model: Program | TraceData,
    rules: RuleSet | RuleOptions,
    *,
    certify: bool = False,
    smt2: PathLike | None = None,
    decided: Callable[[Verdict], None] = progress.publish,
) -> Verdict:
    """`decided` is given the whole verdict before it is certified."""
    rules = rules if isinstance(rules, RuleSet) else rules_of(model, rules)
    if isinstance(model, Program) and model.synchronises:
        from ordain.analyses.actors.judge import judge_actors

        engine = partial(judge_actors, model, smt2=smt2)
    elif isinstance(model, Program):
        engine = partial(judge, ProgramFacts(model), smt2=smt2)
    elif smt2:
        raise InputError("SMT-LIB obligations exist for loop programs, not for traces")
    else:
        from ordain.analyses.traces.judge import judge_trace

        engine = partial(judge_trace, model)
    try:
        doubts, notes = _allowed_races(model, rules), coverage_notes(model, rules)

        def whole(verdict: Verdict) -> Verdict:
            verdict = replace(verdict, assumptions=(*verdict.assumptions, *notes))
            return about(model, in_view_of_races(verdict, rules).doubted(doubts))

        return whole(engine(rules, certify=certify, decided=lambda verdict: decided(whole(verdict))))
    except InputError as error:
        raise InputError(error.message, error.position or Position(model.file)) from None


def _allowed_races(model: Program | TraceData, rules: RuleSet) -> list[str]:
    """The last write is sure only with no race, so those that a flag or a comment allows are sought too."""
    if (watched := with_watched_accesses(model, rules)) is None:
        return []
    others = ("unrecorded_wait", "use_after_free", "out_of_bounds", *VALUE_RULES)
    with progress.watching(on_partial=None):
        verdict = check_model(watched, RuleOptions(allow=others), decided=lambda _: None)
    races = [finding.message for finding in verdict.findings if finding.rule == "race"]
    why = next(iter(races), verdict.reason or (verdict.findings and verdict.findings[0].message))
    return [f"races are allowed, and timing may decide what a read finds: {why}"] if why else []


def standing_notes(model: Program | TraceData) -> tuple[str, ...]:
    """What every verdict on a model repeats."""
    if isinstance(model, Program):
        return *model.assumptions, *vacuity_notes(model)
    from ordain.analyses.traces.judge import idle_accesses

    return *model.assumptions, *idle_accesses(model)


def about(model: Program | TraceData, verdict: Verdict) -> Verdict:
    """A verdict with the model's name, its assumptions and its gaps."""
    return replace(
        verdict.doubted(model.gaps),
        assumptions=tuple(dict.fromkeys((*standing_notes(model), *verdict.assumptions))),
        file=model.file,
        name=model.name,
        subject=model if verdict.subject is None else verdict.subject,
    )
