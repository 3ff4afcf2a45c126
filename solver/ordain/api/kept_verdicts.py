"""Verdicts in a cache: which are kept, and their findings moved to where their statements now are."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from ordain.analyses.check import about, standing_notes
from ordain.api.cache import Cache
from ordain.model import progress
from ordain.model.program import Array, Loop, Origin, Program, Statement
from ordain.model.terms import Opaque
from ordain.model.trace import Aside, TraceData
from ordain.model.verdict import Finding, Instance, Verdict
from ordain.plans.store import Built
from ordain.plans.structure import digest

POSITIONS: Mapping[type, Sequence[str]] = {
    Program: ("file", "source", "assumptions"),
    Origin: ("number", "constants"),  # the constants that it uses are in its terms
    Statement: ("line", "column"),
    Loop: ("line", "column"),
    Array: ("line",),
    Opaque: ("line",),
    TraceData: ("file", "name", "lines", "sites", "meta", "advise"),
    Aside: ("line",),
}
"""The fields that no verdict depends on, except to repeat them. Every other field is in the key."""

_UNHURRIED = 0.9  # of the time that there was


class KeptVerdict(NamedTuple):
    verdict: Verdict
    lines: tuple[int, ...]
    """The lines of the model's parts when it was judged."""

    def to_json(self) -> dict[str, Any]:
        return self.verdict.to_json()


def shape(program: Program) -> str:
    """A hash of the program with each position replaced by its rank, since analyses do compare them."""
    positions = _positions(program)
    rows = {line: rank for rank, line in enumerate(sorted({line for line, _ in positions}))}
    ranks = {position: rank for rank, position in enumerate(sorted(set(positions)))}
    return digest((program, [(rows[position[0]], ranks[position]) for position in positions]), POSITIONS)


def _positions(program: Program) -> list[tuple[int, int]]:
    parts: list[Any] = [part for s in program.statements for part in (s, *s.loops)]
    return [(part.line, part.column) for part in parts] + [(array.line, 0) for array in program.arrays]


def program_verdict(
    cache: Cache,
    kind: str,
    key: Callable[[], str],
    program: Program,
    certify: bool,
    judge: Callable[[], Verdict],
) -> Verdict:
    """A verdict whose instances are statements of `program`."""
    if program.gaps:
        return judge()
    source = program.source.split("\n")

    def located(numbers: Iterable[int]) -> Mapping[int, Instance]:
        rows = {number: program.statements[number].line for number in numbers}
        return {
            number: Instance("", row, file=program.file, source="".join(source[row - 1 : row]))
            for number, row in rows.items()
        }

    def judged() -> Verdict:
        verdict = judge()
        own = tuple(text for text in verdict.assumptions if text not in standing_notes(program))
        return replace(verdict, assumptions=own)

    lines = tuple(line for line, _ in _positions(program))
    return about(program, kept_verdict(cache, kind, key, certify, judged, lines, located))


def kept_verdict(
    cache: Cache,
    kind: str,
    key: Callable[[], str],
    certify: bool,
    judge: Callable[[], Verdict],
    lines: tuple[int, ...],
    located: Callable[[Iterable[int]], Mapping[int, Instance]],
) -> Verdict:
    """`key` is asked again after judging, in case a rule file changed meanwhile."""
    asked, fresh = key(), list[Verdict]()

    def build() -> Built:
        before = progress.remaining()
        fresh.append(verdict := judge())
        # A solver that ran short of time may have left out a certificate or a suggestion.
        unhurried = progress.remaining() >= _UNHURRIED * before > 0
        whole = unhurried or (verdict.status == "proved" and verdict.certified >= certify)
        final = whole and verdict.status != "unknown" and not verdict.reason and key() == asked
        kept = KeptVerdict(replace(verdict, subject=None), lines if verdict.findings else ())
        return Built(kept, f"{verdict.title or 'a trace'}: {verdict.status}", final)

    kept = cache.obtain(asked, kind, build)
    if fresh:
        return fresh[0]
    findings = kept.verdict.findings
    places = located({step.number for f in findings for step in (*f.instances, *(f.interleaving or ()))})
    return replace(kept.verdict, findings=tuple(_moved(f, places) for f in findings))


def _moved(finding: Finding, places: Mapping[int, Instance]) -> Finding:
    def moved(step: Instance) -> Instance:
        place = places[step.number]
        return replace(step, line=place.line, file=place.file, source=place.source)

    return replace(
        finding,
        params=dict(finding.params),
        instances=tuple(map(moved, finding.instances)),
        interleaving=finding.interleaving and tuple(map(moved, finding.interleaving)),
    )
