"""The keys of `check`, `legal` and `fuse`: all of a parsed model but its positions, and all the options."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

from ordain.algebra.rules import RuleOptions, RuleSet
from ordain.analyses.check import about, stream_rules
from ordain.api.cache import Cache
from ordain.api.kept_verdicts import POSITIONS, kept_verdict, program_verdict, shape
from ordain.engines.symbolic.evaluator import Evaluator
from ordain.model import progress
from ordain.model.errors import OrdainError
from ordain.model.facts import UNIT
from ordain.model.graph import GraphData
from ordain.model.program import Program
from ordain.model.program_facts import ProgramFacts
from ordain.model.schedule import NewSchedule, Rescheduled
from ordain.model.trace import TraceData
from ordain.model.verdict import Verdict
from ordain.plans.keys import key_of
from ordain.plans.store import Built
from ordain.plans.structure import digest
from ordain.readers.load import Defines

if TYPE_CHECKING:
    from ordain.analyses.fuse.results import Fusion
    from ordain.analyses.fuse.search import Task

Judge = Callable[[], Verdict]


def checked(
    cache: Cache,
    model: Program | TraceData,
    options: RuleOptions,
    certify: bool,
    judge: Judge,
    reread: Callable[[Defines], Iterable[Any]],
    defines: Defines | None,
) -> Verdict:
    """`judge()`, or what it said before. `reread` reads the model's source with other definitions."""
    if not isinstance(model, Program):
        return _checked_trace(cache, model, options, certify, judge)

    def key(program: Program) -> str:
        return key_of(
            ("check", shape(program), certify, _rules(stream_rules(ProgramFacts(program), options)))
        )

    if model.fixed:
        with suppress(OrdainError):
            for general in reread(_macros(defines, model)):
                if _covers(general, model) and (proof := _proof(cache, key(general))) is not None:
                    return about(model, proof)
    return program_verdict(cache, "check", partial(key, model), model, certify, judge)


def _checked_trace(
    cache: Cache, trace: TraceData, options: RuleOptions, certify: bool, judge: Judge
) -> Verdict:
    from ordain.analyses.traces.check import about_trace
    from ordain.analyses.traces.rules import rules_for
    from ordain.analyses.traces.sources import instances
    from ordain.engines.indexed.steps import Steps

    steps, question = Steps(trace), ("check", digest(trace, POSITIONS), trace.advise, certify)

    def key() -> str:
        return key_of((question, _rules(rules_for(steps, options))))

    verdict = kept_verdict(cache, "check", key, certify, judge, (), partial(instances, trace))
    return replace(about_trace(trace, verdict), subject=trace)


class _PosedError(Exception):
    """Stops `legal` once it has read its inputs, and carries the question that they pose."""


def legal(cache: Cache, work: Callable[[Defines | None], Verdict], defines: Defines | None) -> Verdict:
    """`work(defines)`, with the judging of a schedule kept. Whatever form the new order came in, the key
    has the times that it gives."""
    from ordain.analyses.legal.verdicts import recalling

    def pose(asked: Rescheduled, rules: RuleSet, *_: object) -> NoReturn:
        raise _PosedError(asked, rules)

    def recall(asked: Rescheduled, rules: RuleSet, reductions: bool, certify: bool, judge: Judge) -> Verdict:
        def key(of: Rescheduled, under: RuleSet) -> str:
            question = ("legal", shape(of.program), of.schedule, reductions, certify, _rules(under))
            return key_of(question, POSITIONS)

        program, fixed = asked.program, dict(asked.program.fixed)
        try:
            if fixed.keys() & (defines or {}).keys():
                with suppress(OrdainError), recalling(pose), progress.watching(on_partial=None):
                    work(_macros(defines, program))
        except _PosedError as posed:
            general = posed.args[0]
            special = _covers(general.program, program) and _fixing(general.schedule, fixed) == asked.schedule
            if special and (proof := _proof(cache, key(*posed.args))) is not None:
                return replace(about(program, proof), subject=asked)
        verdict = program_verdict(cache, "legal", partial(key, asked, rules), program, certify, judge)
        return replace(verdict, subject=asked)

    with recalling(recall):
        return work(defines)


def _fixing(schedule: NewSchedule, values: dict[str, int]) -> NewSchedule:
    return replace(
        schedule, runs=tuple(tuple(run.substitute(values) for run in runs) for runs in schedule.runs)
    )


def _macros(defines: Defines | None, program: Program) -> Defines:
    """The definitions that did something other than fix a parameter."""
    return {name: value for name, value in (defines or {}).items() if name not in dict(program.fixed)}


def _covers(general: object, program: Program) -> bool:
    """Whether `program` is exactly a special case of `general`, at values that its assumptions allow.

    It is not where a macro changes the code. Values that are not allowed must get their error.
    """
    values = dict(program.fixed)
    with suppress(OrdainError):
        return (
            isinstance(general, Program)
            and shape(general.specialise(values)) == shape(program)
            and Evaluator(ProgramFacts(program)).existing(UNIT) is not None
        )
    return False


def _proof(cache: Cache, key: str) -> Verdict | None:
    kept = cache.find(key, lambda kept: kept.verdict.status == "proved")
    return kept and kept.verdict


def _rules(rules: RuleSet) -> object:
    return rules.texts, [rule.name for rule in rules.rules]


class KeptFusion(NamedTuple):
    fusion: Fusion
    """Without its graph, which whoever asks again has."""

    def to_json(self) -> dict[str, Any]:
        return {name: getattr(self.fusion, name) for name in ("mode", "groups", "optimal", "cost")}


def fused(cache: Cache, task: Task, rules: RuleSet, solve: Callable[[], Fusion]) -> Fusion:
    """`solve()`, or what it gave before. Only an optimal partition is kept."""
    graph = task.nodes.graph

    def build() -> Built:
        fusion = solve()
        summary = f"{os.path.basename(graph.file) or graph.name or 'a graph'}, mode {task.mode}"
        return Built(KeptFusion(replace(fusion, _graph=GraphData((), ()))), summary, fusion.optimal)

    key = key_of(("fuse", graph, task.nodes.supported, task.mode, _rules(rules)), {GraphData: ["file"]})
    return replace(cache.obtain(key, "fuse", build).fusion, _graph=graph)
