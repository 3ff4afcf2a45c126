"""The keys of `check`, `legal` and `fuse`, and kept findings moved to where their statements now are.

A key has all of a model but its positions, so an edit of comments alone is a hit. Positions still
count by their order, which is all that any analysis sees of them.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from ordain.algebra.rules import RuleOptions, RuleSet
from ordain.analyses.check import about, stream_rules
from ordain.api.cache import Cache
from ordain.engines.symbolic.evaluator import Evaluator
from ordain.model import progress
from ordain.model.errors import OrdainError
from ordain.model.facts import UNIT
from ordain.model.graph import GraphData
from ordain.model.program import Array, Loop, Program, Statement
from ordain.model.program_facts import ProgramFacts
from ordain.model.terms import Opaque
from ordain.model.trace import Aside, TraceData
from ordain.model.verdict import Finding, Instance, Verdict
from ordain.plans.keys import key_of
from ordain.plans.store import Built
from ordain.plans.structure import digest
from ordain.readers.load import Defines

if TYPE_CHECKING:
    from ordain.analyses.fuse.results import Fusion
    from ordain.analyses.fuse.search import Task

_POSITIONS: Mapping[type, Sequence[str]] = {
    Program: ("file", "source", "assumptions"),
    Statement: ("line", "column"),
    Loop: ("line", "column"),
    Array: ("line",),
    Opaque: ("line",),
    TraceData: ("file", "name", "lines", "sites", "meta", "advise"),
    Aside: ("line",),
    GraphData: ("file",),
}
_LINES = re.compile(r"\blines? \d+(?:(?:, | and | to |-)\d+)*")


class KeptVerdict(NamedTuple):
    verdict: Verdict
    lines: tuple[int, ...]
    """The lines of the model's parts when it was judged."""

    def to_json(self) -> dict[str, Any]:
        return self.verdict.to_json()


class KeptFusion(NamedTuple):
    fusion: Fusion
    """Without its graph, which whoever asks again has."""

    def to_json(self) -> dict[str, Any]:
        return {
            "mode": self.fusion.mode,
            "groups": self.fusion.groups,
            "cost": self.fusion.cost,
            "optimal": True,
        }


def fused(
    cache: Cache, task: Task, rules: RuleSet, options: RuleOptions, solve: Callable[[], Fusion]
) -> Fusion:
    """`solve()`, or what it gave before. Only an optimal partition is kept."""
    graph = task.nodes.graph

    def build() -> Built:
        fusion = solve()
        summary = f"{os.path.basename(graph.file) or graph.name or 'a graph'}, mode {task.mode}"
        return Built(KeptFusion(replace(fusion, graph=GraphData((), ()))), summary, fusion.optimal)

    question = ("fuse", graph, task.nodes.supported, task.mode, rule_texts(rules, options))
    return replace(cache.obtain(key_of(question, _POSITIONS), "fuse", build).fusion, graph=graph)


def checked(
    cache: Cache,
    model: Program | TraceData,
    options: RuleOptions,
    certify: bool,
    judge: Callable[[], Verdict],
    reread: Callable[[Defines], Iterable[Any]],
    defines: Defines | None,
) -> Verdict:
    """`judge()`, or what it said before. `reread` reads the model's source with other definitions."""
    if not isinstance(model, Program):
        return _checked_trace(cache, model, options, certify, judge)
    macros = {name: value for name, value in (defines or {}).items() if name not in dict(model.fixed)}
    return _checked_program(cache, model, options, certify, judge, partial(reread, macros))


def _checked_program(
    cache: Cache,
    program: Program,
    options: RuleOptions,
    certify: bool,
    judge: Callable[[], Verdict],
    unfixed: Callable[[], Iterable[Any]],
) -> Verdict:
    def rules() -> object:
        return rule_texts(stream_rules(ProgramFacts(program), options), options)

    def question(model: Program) -> object:
        return "check", _shape(model), certify

    if program.gaps:
        return judge()
    if program.fixed:
        for general in _generalisations(program, unfixed):
            key = key_of((question(general), rules()))
            if kept := cache.find(key, lambda kept: kept.verdict.status == "proved"):
                return about(program, kept.verdict)
    return program_verdict(cache, "check", question(program), rules, program, certify, judge)


def _generalisations(program: Program, unfixed: Callable[[], Iterable[Any]]) -> list[Program]:
    """The programs of which this one is exactly a special case. A macro that changes the code makes none."""
    with suppress(OrdainError):
        # Values that contradict an assumption must get their error, which `judge` gives.
        if Evaluator(ProgramFacts(program)).existing(UNIT) is not None:
            return [
                general
                for general in unfixed()
                if isinstance(general, Program)
                and general.name == program.name
                and _shape(general.specialise(dict(program.fixed))) == _shape(program)
            ]
    return []


def _checked_trace(
    cache: Cache, trace: TraceData, options: RuleOptions, certify: bool, judge: Callable[[], Verdict]
) -> Verdict:
    from ordain.analyses.traces.rules import rules_for
    from ordain.analyses.traces.sources import instances
    from ordain.engines.indexed.steps import Steps

    def rules() -> object:
        return rule_texts(rules_for(steps, options), options)

    steps, question = Steps(trace), ("check", digest(trace, _POSITIONS), trace.advise is None, certify)
    verdict = _kept_verdict(cache, "check", question, rules, certify, judge, (), partial(instances, trace))
    if advise := trace.advise:
        findings = (replace(f, suggestion=advise(f) or f.suggestion) for f in verdict.findings)
        verdict = replace(verdict, findings=tuple(findings))
    return replace(verdict, file=trace.file, name=trace.name, subject=trace)


def rule_texts(rules: RuleSet, options: RuleOptions) -> object:
    return rules.texts, frozenset(options.allow), frozenset(options.deny)


def program_verdict(
    cache: Cache,
    kind: str,
    question: object,
    rules: Callable[[], object],
    program: Program,
    certify: bool,
    judge: Callable[[], Verdict],
) -> Verdict:
    """A verdict whose instances are statements of `program`."""
    source = program.source.split("\n")

    def located(numbers: Iterable[int]) -> Mapping[int, Instance]:
        rows = {number: program.statements[number].line for number in numbers}
        return {
            n: Instance("", row, file=program.file, source="".join(source[row - 1 : row]))
            for n, row in rows.items()
        }

    def judged() -> Verdict:
        verdict = judge()
        own = tuple(text for text in verdict.assumptions if text not in program.assumptions)
        return replace(verdict, assumptions=own)

    lines = tuple(line for line, _ in _positions(program))
    return about(program, _kept_verdict(cache, kind, question, rules, certify, judged, lines, located))


def _kept_verdict(
    cache: Cache,
    kind: str,
    question: object,
    rules: Callable[[], object],
    certify: bool,
    judge: Callable[[], Verdict],
    lines: tuple[int, ...],
    located: Callable[[Iterable[int]], Mapping[int, Instance]],
) -> Verdict:
    texts, fresh = rules(), list[Verdict]()

    def build() -> Built:
        before = progress.remaining()
        fresh.append(verdict := judge())
        # A solver that ran short of time may have left out a certificate or a suggestion.
        whole = progress.remaining() >= 0.9 * before > 0 or (bool(verdict) and verdict.certified >= certify)
        final = whole and verdict.status != "unknown" and not verdict.reason and rules() == texts
        kept = KeptVerdict(replace(verdict, subject=None), lines if verdict.findings else ())
        return Built(kept, f"{verdict.title or 'a trace'}: {verdict.status}", final)

    kept = cache.obtain(key_of((question, texts)), kind, build)
    if fresh:
        return fresh[0]
    findings = kept.verdict.findings
    places = located({step.number for f in findings for step in (*f.instances, *(f.interleaving or ()))})
    new_lines = dict(zip(kept.lines, lines))
    try:
        return replace(kept.verdict, findings=tuple(_moved(f, new_lines, places) for f in findings))
    except KeyError:  # its advice names a line that the model does not record
        return judge()


def _moved(finding: Finding, lines: Mapping[int, int], places: Mapping[int, Instance]) -> Finding:
    known = {**lines, **{step.line: places[step.number].line for step in finding.instances}}

    def moved(step: Instance) -> Instance:
        place = places[step.number]
        return replace(step, line=place.line, file=place.file, source=place.source)

    def renumbered(mention: re.Match[str]) -> str:
        return re.sub(r"\d+", lambda number: str(known[int(number[0])]), mention[0])

    return replace(
        finding,
        params=dict(finding.params),
        instances=tuple(map(moved, finding.instances)),
        interleaving=finding.interleaving and tuple(map(moved, finding.interleaving)),
        suggestion=finding.suggestion and _LINES.sub(renumbered, finding.suggestion),
    )


def _positions(program: Program) -> list[tuple[int, int]]:
    parts = [part for statement in program.statements for part in (statement, *statement.loops)]
    return [(part.line, part.column) for part in parts] + [(array.line, 0) for array in program.arrays]


def _shape(program: Program) -> str:
    """A hash of the program, with each position replaced by its rank."""
    positions = _positions(program)
    rows = {line: rank for rank, line in enumerate(sorted({line for line, _ in positions}))}
    ranks = {position: rank for rank, position in enumerate(sorted(set(positions)))}
    return digest((program, [(rows[position[0]], ranks[position]) for position in positions]), _POSITIONS)
