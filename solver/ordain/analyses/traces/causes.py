"""Which races of a trace are one fault: those that the change suggested for one of them removes too.

A change is tried by adding its edges to the order, at the cost of one sweep of the clocks. It removes a
finding if that orders every repeat of it. Where a change might order more, as through the host or another
rank, that is left out, so a finding may stand alone that need not, but never the reverse.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

import numpy as np

from ordain.algebra.rules import Rule
from ordain.engines.indexed.arrays import NONE, Ints, Mask, distinct, heads, ints
from ordain.engines.indexed.clocks import Clocks
from ordain.engines.indexed.engine import Engine
from ordain.engines.indexed.relations import MAX_PAIRS, NoPatternError
from ordain.engines.indexed.steps import Steps
from ordain.engines.indexed.tally import Tally
from ordain.model.trace import Change, buffer_of
from ordain.model.verdict import AddEvent, Finding

# Changes are tried until this many steps and pairs have been swept, and at least the first few are.
_WORK, _ALWAYS_TRIED = 20_000_000, 8


class _Repeats(Tally):
    """Keeps pairs. Any other has the second step of one of them, and an earlier first on its stream."""

    def __init__(self, steps: Steps) -> None:
        super().__init__(steps)
        self.firsts, self.seconds, self._room = [NONE], [NONE], MAX_PAIRS

    def add(self, first: Ints, second: Ints, origin: object = None) -> None:
        self._room -= len(first)
        if self._room < 0:
            raise NoPatternError
        self.firsts.append(first)
        self.seconds.append(second)


def with_causes(engine: Engine, rules: Sequence[Rule], findings: Sequence[Finding]) -> tuple[Finding, ...]:
    """`rules` has the rule of each finding."""
    races = [
        k for k, f in enumerate(findings) if f.rule == "race" and rules[k].builtin and rules[k].unordered
    ]
    found = list(findings)
    if races and not engine.steps.trace.barriers:
        with suppress(NoPatternError):
            trial = _Trial(engine, [rules[k] for k in races], [findings[k] for k in races])
            for k, (finding, cause) in zip(races, trial.grouped()):
                found[k] = replace(finding, cause=None if cause is None else races[cause])
    return tuple(found)


class _Trial:
    """Steps are numbered as they were issued, which in a run of actors is not as they ended."""

    def __init__(self, engine: Engine, rules: list[Rule], findings: list[Finding]) -> None:
        self._trace = trace = engine.steps.trace
        self._findings = findings
        self._steps = np.argsort(trace.run.origins, kind="stable") if trace.run else np.arange(len(trace))
        number, self._streams = np.argsort(self._steps), engine.steps.streams[self._steps]
        by_stream = np.argsort(self._streams, kind="stable")
        if ((np.diff(self._steps[by_stream]) < 0) & (np.diff(self._streams[by_stream]) == 0)).any():
            raise NoPatternError
        assert rules[0].unordered
        order = engine.patterns.clocks(rules[0].unordered.order)
        self._edges = _forward(number[order.sources], number[order.targets])
        first, second, self._owners = _repeats(engine, rules, findings)
        self._first, self._second = number[first], number[second]

    def grouped(self) -> list[tuple[Finding, int | None]]:
        """The change that removes most takes those first. A tie goes to the plainest, then the earliest."""
        result: list[tuple[Finding, int | None]] = [
            (self._placed(k), None) for k in range(len(self._findings))
        ]
        tried, free = self._tried(), np.ones(len(result), np.bool_)
        while tried := [each for each in tried if free[each[0]]]:
            lead, change, removed = max(
                tried, key=lambda each: (int((each[2] & free).sum()), not each[1].indirect)
            )
            free[lead] = False
            if followers := np.flatnonzero(removed & free).tolist():
                result[lead] = replace(result[lead][0], suggestion=change.exact_text or change.text), None
            for k in followers:
                result[k], free[k] = (result[k][0], lead), False
        return result

    def _tried(self) -> list[tuple[int, Change, Mask]]:
        """Findings with their changes, and the findings that each removes. Those not yet removed go first."""
        known: dict[Hashable, Mask] = {}
        tries = max(_ALWAYS_TRIED, _WORK // (len(self._steps) + len(self._first) + 10_000))
        tried, reached = [], np.zeros(len(self._findings), np.bool_)
        waiting = ~reached
        while len(waiting) > 1 and waiting.any() and len(known) < tries:
            k = int(np.argmax(waiting * (2 - reached)))
            waiting[k], finding = False, self._findings[k]
            for change in self._changes(k):
                line = finding.instances[change.wait == "before"].issuer
                key = (change.wait, line, *self._lanes[k]) if change.wait else change.buffers or k
                if key not in known:
                    known[key] = self._removed(k, change)
                    reached |= known[key]
                tried.append((k, change, known[key] | (np.arange(len(reached)) == k)))
        return sorted(tried, key=lambda each: each[0])

    def _changes(self, k: int) -> Sequence[Change]:
        finding = self._findings[k]
        if self._trace.advise:
            return [self._for_all_streams(k, change) for change in self._trace.advise.changes(finding)]
        return [Change(finding.suggestion or "")] if isinstance(finding.remedy, AddEvent) else []

    def _for_all_streams(self, k: int, change: Change) -> Change:
        if not change.wait or len(self._lanes[k]) == 1:
            return change
        more = ", and likewise for the other streams on which these lines race"
        return change._replace(
            text=change.text + more, exact_text=change.exact_text and change.exact_text + more
        )

    def _removed(self, k: int, change: Change) -> Mask:
        if change.buffers:
            gone = self._parted(change.buffers)
        else:
            own = self._owners == k
            added = self._waits(k, change) if change.wait else (self._first[own], self._second[own])
            edges = map(np.append, self._edges, _forward(*added))
            gone = Clocks(self._streams, len(self._trace.streams), *edges).holds(self._first, self._second)
        return np.bincount(self._owners[~gone], minlength=len(self._findings)) == 0

    def _waits(self, k: int, change: Change) -> tuple[Ints, Ints]:
        """The edges of a wait beside one line, on each actor. Its steps in a row count as one run of it."""
        line = self._findings[k].instances[change.wait == "before"].issuer
        here = np.append([site.issuer == line for site in self._trace.sites], False).astype(np.bool_)
        at = here[ints(self._trace.site_ids)[self._steps]]
        lanes = {name: lane for lane, name in enumerate(self._names)}
        sources, targets = [NONE], [NONE]
        for actor in dict.fromkeys(actor for actor, _ in lanes):
            own = np.flatnonzero(np.array([name[0] == actor for name in self._names])[self._streams])
            starts = heads(at[own].astype(np.int64))
            ends = np.append(starts[1:], True)
            cuts = own[at[own] & starts] if change.wait == "before" else own[at[own] & ends] + 1
            for names in self._lanes[k]:
                a, b = (own[self._streams[own] == lanes.get((actor, name), -1)] for name in names)
                last, following = np.searchsorted(a, cuts) - 1, np.searchsorted(b, cuts)
                both = (last >= 0) & (following < len(b))
                sources.append(a[last[both]])
                targets.append(b[following[both]])
        return np.concatenate(sources), np.concatenate(targets)

    def _parted(self, buffers: frozenset[str]) -> Mask:
        """The pairs that conflict in these buffers and no others."""
        trace, gone = self._trace, np.zeros(len(self._first), np.bool_)
        inside = ints([k for k, place in enumerate(trace.places) if buffer_of(place) in buffers])
        users = ints(trace.access_steps)[np.isin(trace.access_places, inside)]
        first, second = self._steps[self._first], self._steps[self._second]
        for k in np.flatnonzero(np.isin(first, users) & np.isin(second, users)).tolist():
            (read, written), (reads, writes) = (
                (set(map(buffer_of, step.reads)), set(map(buffer_of, step.writes + step.atomics)))
                for step in map(trace.step, (int(first[k]), int(second[k])))
            )
            gone[k] = (written & (reads | writes)) | (read & writes) <= buffers
        return gone

    @cached_property
    def _lanes(self) -> list[list[tuple[str, str]]]:
        """For each finding, the pairs of streams on which it repeats, as their actors call them."""
        found: list[set[tuple[str, str]]] = [set() for _ in self._findings]
        count = len(self._names)
        codes = (self._owners * count + self._streams[self._first]) * count + self._streams[self._second]
        for code in distinct(codes).tolist():
            found[code // count**2].add((self._names[code // count % count][1], self._names[code % count][1]))
        return list(map(sorted, found))

    @cached_property
    def _names(self) -> list[tuple[str, str]]:
        """The actor of each stream, and what that calls it."""
        return [self._trace.owners.get(label, ("", label)) for label in self._trace.streams]

    def _placed(self, k: int) -> Finding:
        lanes = distinct(self._streams[self._second[self._owners == k]]).tolist()
        actors = {self._names[lane][0] for lane in lanes} - {""}
        finding, changes = self._findings[k], self._changes(k)
        text = changes[0].text if changes else finding.suggestion
        return replace(
            finding, suggestion=text, actors=tuple(sorted(actors, key=lambda name: (len(name), name)))
        )


def _forward(sources: Ints, targets: Ints) -> tuple[Ints, Ints]:
    return sources[sources < targets], targets[sources < targets]


def _repeats(engine: Engine, rules: list[Rule], findings: list[Finding]) -> tuple[Ints, Ints, Ints]:
    """The first and second step of each pair, and the finding that it repeats."""
    groups, size, columns = engine.steps.groups, engine.steps.size, []
    for rule in {id(rule): rule for rule in rules}.values():
        engine.by_pattern(rule, tally := _Repeats(engine.steps))
        first, second = np.concatenate(tally.firsts), np.concatenate(tally.seconds)
        shown = {
            int(groups[f.instances[0].number] * size + groups[f.instances[1].number]): k
            for k, f in enumerate(findings)
            if rules[k] is rule
        }
        codes, which = np.unique(groups[first] * size + groups[second], return_inverse=True)
        owners = ints([shown.get(code, -1) for code in codes.tolist()])[which]
        columns.append([column[owners >= 0] for column in (first, second, owners)])
    first, second, owners = map(np.concatenate, zip(*columns))
    return first, second, owners
