"""values.rules takes the last write from the listing. This says what races and readers leave open."""

from __future__ import annotations

from array import array
from collections.abc import Collection
from dataclasses import replace
from itertools import compress
from typing import Any

from ordain.algebra.rules import STALE, UNINITIALISED, VALUE_RULES, RuleSet
from ordain.model import trace as t
from ordain.model.named_values import wanted
from ordain.model.program import Program
from ordain.model.trace import TraceData
from ordain.model.verdict import Finding, Verdict

_NAMED = 8


def value_rules(rules: RuleSet) -> set[str]:
    """The built-in rules that are on, of those on what a read finds."""
    return {rule.name for rule in rules.rules if rule.builtin and rule.name in VALUE_RULES}


def watched_buffers(model: Program | TraceData, names: Collection[str]) -> set[str]:
    """The buffers in which one of these rules may be broken."""
    if isinstance(model, Program):
        named, fresh = wanted(model), {a.name for a in model.arrays if a.local}
        fresh |= {a.array for s in model.statements if s.kind in ("alloc", "acquire") for a in s.accesses}
    else:
        named, fresh = set(model.wanted), set(model.scratch)
        accesses = zip(model.access_steps, model.access_places)
        fresh |= {t.buffer_of(model.places[k]) for step, k in accesses if model.kinds[step] == t.ALLOC}
    return (named if STALE in names else set()) | (fresh if UNINITIALISED in names else set())


def coverage_notes(model: Program | TraceData, rules: RuleSet) -> tuple[str, ...]:
    """What `uninitialised_read` takes on trust, where it is on. Not every reader knows what starts empty."""
    if UNINITIALISED not in value_rules(rules):
        return ()
    if not (buffers := sorted(watched_buffers(model, [UNINITIALISED]))):
        return (f"all memory starts with a value: {UNINITIALISED} knows of no scratch or allocated buffer",)
    more = f" and {len(buffers) - _NAMED} more" * (len(buffers) > _NAMED)
    return (f"all memory starts with a value, except {', '.join(buffers[:_NAMED])}{more}",)


def with_watched_accesses(model: Program | TraceData, rules: RuleSet) -> Program | TraceData | None:
    """The model with only the memory that value rules watch. None where no race on it can go unreported."""
    commented = isinstance(model, Program) and any("race" in s.allows for s in model.statements)
    if not (names := value_rules(rules)) or not (commented or "race" in rules.options.allow):
        return None
    if not (buffers := watched_buffers(model, names)):
        return None
    if isinstance(model, Program):
        statements = (
            replace(
                s,
                accesses=tuple(a for a in s.accesses if a.mode == "index" or a.array in buffers),
                allows=(),
                stores=(),
            )
            for s in model.statements
        )
        return replace(model, statements=tuple(statements), gaps=())
    kept = [k >= 0 and t.buffer_of(model.places[k]) in buffers for k in model.access_places]
    columns: dict[str, Any] = {
        name: array("i", compress(getattr(model, name), kept))
        for name in ("access_steps", "access_modes", "access_places")
    }
    return replace(model, **columns, gaps=(), advise=None)


def in_view_of_races(verdict: Verdict, rules: RuleSet) -> Verdict:
    """Without the findings of value rules that a race leaves open: that race is the finding."""
    if not (names := value_rules(rules)):
        return verdict
    races: dict[tuple[str, str], list[Finding]] = {}
    for race in (finding for finding in verdict.findings if finding.rule == "race"):
        for key in _parties(race):
            races.setdefault(key, []).append(race)

    def is_open(finding: Finding) -> bool:
        rivals = (race for key in _parties(finding) for race in races.get(key, ()))
        return finding.rule in names and any(
            all(abs(size) <= abs(finding.params[name]) for name, size in race.params.items())
            for race in rivals
        )

    kept = {old: finding for old, finding in enumerate(verdict.findings) if not is_open(finding)}
    places: dict[int | None, int] = {old: new for new, old in enumerate(kept)}
    return replace(verdict, findings=tuple(replace(f, cause=places.get(f.cause)) for f in kept.values()))


def _parties(finding: Finding) -> list[tuple[str, str]]:
    return [(finding.element.buffer, step.stage) for step in finding.instances] if finding.element else []
