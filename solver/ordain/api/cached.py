"""`solve` and `fuse` through a cache. A key has all of a model but its positions, and all the options."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from ordain.algebra.rules import RuleSet
from ordain.analyses.check import about, standing_notes
from ordain.analyses.problem import Problem
from ordain.analyses.solve import solve as solve_afresh
from ordain.engines.symbolic.evaluator import Evaluator
from ordain.model import progress
from ordain.model.errors import OrdainError
from ordain.model.facts import UNIT
from ordain.model.graph import GraphData
from ordain.model.program import Array, Loop, Origin, Program, Statement
from ordain.model.program_facts import ProgramFacts
from ordain.model.schedule import Rescheduled
from ordain.model.terms import Opaque
from ordain.model.trace import Aside, TraceData
from ordain.model.verdict import Finding, Instance, Verdict
from ordain.plans.keys import key_of
from ordain.plans.results import CachedFusion, CachedVerdict
from ordain.plans.store import Built
from ordain.plans.structure import digest
from ordain.readers.load import Defines

if TYPE_CHECKING:
    from ordain.analyses.fuse.results import Fusion
    from ordain.analyses.fuse.search import Task
    from ordain.api.cache import Cache

POSITIONS: Mapping[type, Sequence[str]] = {
    Program: ("file", "source", "assumptions"),
    Origin: ("number", "constants"),  # the constants that it uses are in its terms
    Statement: ("line", "column", "calls"),
    Loop: ("line", "column"),
    Array: ("line",),
    Opaque: ("line",),
    TraceData: ("file", "name", "lines", "sites", "meta", "metas"),
    Aside: ("line",),
}
"""The fields that no verdict depends on, except to repeat them. Every other field is in the key."""

_UNHURRIED = 0.9  # of the time that there was


def solve(
    cache: Cache, pose: Callable[[Defines], Iterable[Problem]], defines: Defines | None, problem: Problem
) -> Verdict:
    """The problem's verdict, or that of a proof for all sizes. `pose` takes other definitions."""
    model = problem.model
    if problem.smt2 or model.gaps:  # the obligations' files come only from solving
        return solve_afresh(problem)
    if isinstance(model, TraceData) and (model.advise or model.has_libraries):  # its lines shape its findings
        return solve_afresh(problem)
    if isinstance(model, Program) and model.fixed:
        macros = {name: value for name, value in (defines or {}).items() if name not in dict(model.fixed)}
        with suppress(OrdainError):
            for general in pose(macros):
                if _covers(general, problem) and (proof := cache.find(_key(general), _is_proof)):
                    return _restored(problem, proof.verdict)
    fresh: list[Verdict] = []

    def build() -> Built:
        before = progress.remaining()
        fresh.append(verdict := solve_afresh(problem))
        # A solver that ran short of time may have left out a certificate or a suggestion.
        unhurried = progress.remaining() >= _UNHURRIED * before > 0
        whole = unhurried or (verdict.status == "proved" and verdict.certified >= problem.certify)
        whole &= not (
            isinstance(model, Program) and model.synchronises and verdict.findings
        )  # those are of a run
        own = tuple(text for text in verdict.assumptions if text not in standing)
        stored = CachedVerdict(replace(verdict, subject=None, assumptions=own))
        return Built(stored, f"{verdict.title or 'a trace'}: {verdict.status}", whole and not verdict.reason)

    standing = set(standing_notes(model))
    found = cache.obtain(_key(problem), "check" if problem.schedule is None else "legal", build)
    return fresh[0] if fresh else _restored(problem, found.verdict)


def _is_proof(found: CachedVerdict) -> bool:
    return found.verdict.status == "proved"


def _key(problem: Problem) -> str:
    how = problem.schedule, problem.reductions, problem.certify, _rules(problem.rules)
    return key_of((_shape(problem.model), how), POSITIONS)


def _rules(rules: RuleSet) -> object:
    return rules.texts, [rule.name for rule in rules.rules]


def _shape(model: Program | TraceData) -> str:
    """A hash of the model. A program has each position replaced by its rank, as analyses do compare them."""
    if not isinstance(model, Program):
        return digest(model, POSITIONS)
    parts: list[Any] = [part for s in model.statements for part in (s, *s.loops)]
    positions = [(part.line, part.column) for part in parts] + [(array.line, 0) for array in model.arrays]
    rows = {line: rank for rank, line in enumerate(sorted({line for line, _ in positions}))}
    ranks = {position: rank for rank, position in enumerate(sorted(set(positions)))}
    return digest((model, [(rows[position[0]], ranks[position]) for position in positions]), POSITIONS)


def _covers(general: Problem, special: Problem) -> bool:
    """Whether `special` is exactly a case of `general`, at values that its assumptions allow.

    It is not where a macro changes the code. Values that are not allowed must get their error.
    """
    if not (isinstance(general.model, Program) and isinstance(special.model, Program)):
        return False
    values, schedule = dict(special.model.fixed), general.schedule
    if schedule:
        runs = tuple(tuple(run.substitute(values) for run in runs) for runs in schedule.runs)
        schedule = replace(schedule, runs=runs)
    with suppress(OrdainError):
        return (
            schedule == special.schedule
            and _shape(general.model.specialise(values)) == _shape(special.model)
            and Evaluator(ProgramFacts(special.model)).existing(UNIT) is not None
        )
    return False


def _restored(problem: Problem, verdict: Verdict) -> Verdict:
    """A stored verdict, with its findings moved to where their statements now are."""
    model = problem.model
    numbers = {step.number for f in verdict.findings for step in (*f.instances, *(f.interleaving or ()))}
    if isinstance(model, Program):
        source, rows = model.source.split("\n"), {k: model.statements[k].line for k in numbers}
        places = {
            k: Instance(
                "", n, file=model.file, source="".join(source[n - 1 : n]), calls=model.statements[k].calls
            )
            for k, n in rows.items()
        }
        verdict = replace(verdict, subject=problem.schedule and Rescheduled(model, problem.schedule))
    else:
        from ordain.analyses.traces.sources import instances

        places = instances(model, numbers)

    def at(step: Instance) -> Instance:
        place = places[step.number]
        return replace(step, line=place.line, file=place.file, source=place.source, calls=place.calls)

    def moved(f: Finding) -> Finding:
        order = f.interleaving and tuple(map(at, f.interleaving))
        return replace(f, params=dict(f.params), instances=tuple(map(at, f.instances)), interleaving=order)

    return about(model, replace(verdict, findings=tuple(map(moved, verdict.findings))))


def fused(cache: Cache, task: Task, rules: RuleSet, search: Callable[[], Fusion]) -> Fusion:
    """`search()`, or what it gave before. Only an optimal partition is stored."""
    graph = task.nodes.graph

    def build() -> Built:
        fusion = search()
        summary = f"{os.path.basename(graph.file) or graph.name or 'a graph'}, mode {task.mode}"
        return Built(CachedFusion(replace(fusion, _graph=GraphData((), ()))), summary, fusion.optimal)

    key = key_of(("fuse", graph, task.nodes.supported, task.mode, _rules(rules)), {GraphData: ["file"]})
    return replace(cache.obtain(key, "fuse", build).fusion, _graph=graph)
