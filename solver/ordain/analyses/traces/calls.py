"""Why the ranks of a captured job disagree about their collectives, and which findings follow from that."""

from __future__ import annotations

import os
from collections import Counter, defaultdict
from collections.abc import Container, Hashable, Sequence
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

from ordain.analyses.traces.sources import site_of
from ordain.model.trace import Run, TraceData
from ordain.model.verdict import Finding

# How many calls a rank may be found to make in another order.
_LONGEST = 64
_ONE_ORDER = (
    "make these calls in one order on all ranks; a send and a receive can share a `batch_isend_irecv`"
)


class _Slip(NamedTuple):
    text: str
    mended: Container[int]
    """The positions, among a team's calls, at which its ranks agree once they do as `text` says."""
    ends_hang: bool = False


class Calls:
    def __init__(self, trace: TraceData, run: Run) -> None:
        self._trace, self._run = trace, run
        self._teams: dict[Hashable, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
        self._places: dict[int, tuple[Hashable, int]] = {}
        """The team of each collective, and how many calls its rank had made there."""
        for step in sorted(trace.syncs, key=run.origins.__getitem__):
            if (sync := trace.syncs[step]).action == "collective":
                made = self._teams[team := (sync.communicator, sync.target)][run.actors[step]]
                self._places[step] = team, len(made)
                made.append(step)
        self._unlike: dict[Hashable, list[tuple[int, int]]] = defaultdict(list)
        for pair in set(run.relations.get("meets", ())) - set(run.relations.get("alike", ())):
            self._unlike[self._statements(*pair)].append(pair)

    def explained(self, findings: Sequence[Finding]) -> list[Finding]:
        """Where ranks fall out of step, the first mismatch is the cause of those that its change removes."""
        found, seen = [self._worded(finding) for finding in findings], set()
        pairs = {k: [i.number for i in f.instances] for k, f in enumerate(found) if f.rule == "mismatch"}
        collectives = (k for k, pair in pairs.items() if pair[0] in self._places)
        for lead in sorted(collectives, key=lambda k: self._places[pairs[k][0]][1]):
            team, _ = self._places[pairs[lead][0]]
            if team in seen or found[lead].cause is not None:
                continue
            seen.add(team)
            if slip := self._slip(*pairs[lead]):
                found[lead] = replace(found[lead], suggestion=slip.text)
                for k, finding in enumerate(found):
                    if k != lead and self._is_removed(finding, team, slip):
                        found[k] = replace(finding, cause=lead)
        return found

    def _worded(self, finding: Finding) -> Finding:
        actors = self._run.actors
        if finding.rule == "deadlock":
            return replace(finding, suggestion=self._absence() or _ONE_ORDER)
        if finding.rule == "mismatch" and len({instance.stage for instance in finding.instances}) > 1:
            calls = (f"{actors[instance.number]} calls {instance}" for instance in finding.instances)
            return replace(finding, message=" where ".join(calls))
        return finding

    def _absence(self) -> str | None:
        """Words for a rank that is waited for, and that waits for nothing itself."""
        waiting = {self._run.actors[step] for step in self._run.stuck}
        for step in filter(self._places.__contains__, self._run.stuck):
            team, position = self._places[step]
            for rank in self._trace.syncs[step].target:
                if rank not in waiting and len(made := self._teams[team][rank]) <= position:
                    last = f", and its last call on this group is at {self._line(made[-1])}" if made else ""
                    return f"{rank} never makes this call{last}; every rank of the group must make it"
        return None

    def _slip(self, first: int, second: int) -> _Slip | None:
        """Calls that one side swaps or skips, where each rank of the team does as one of these two."""
        team, start = self._places[first]
        syncs, actors = self._trace.syncs, self._run.actors
        calls = {rank: [syncs[step].values for step in steps] for rank, steps in self._teams[team].items()}
        one, other = calls[actors[first]], calls[actors[second]]
        if one[:start] != other[:start] or any(each not in (one, other) for each in calls.values()):
            return None
        if len(one) == len(other):
            places = {self._places[step] for step, _ in self._unlike[self._statements(first, second)]}
            swaps = [_swapped(one, other, position) for own, position in places if own == team]
            count = len(_swapped(one, other, start))
            text = f"make the {count} calls from here on in one order on all ranks"
            return _Slip(text, set(chain(*swaps))) if count else None
        if len(one) < len(other):
            (one, first), (other, second) = (other, second), (one, first)
        count, rank, line = len(one) - len(other), actors[second], self._line(first)
        if one[start + count :] == other[start:]:
            what = "the call" if count == 1 else f"{count} calls, from the one"
            text = f"{rank} skips {what} at {line}, and its later calls agree; every rank must make each call"
        elif self._trace.site_ids[first] != self._trace.site_ids[second]:
            text = (
                f"{rank} takes another path from here on, with {count} fewer of this group's calls;"
                f" make it reach {line} as {actors[first]} does, and make the same calls after that"
            )
        else:
            return None
        return _Slip(text, range(start, len(one)), True)

    def _is_removed(self, finding: Finding, team: Hashable, slip: _Slip) -> bool:
        if finding.rule == "mismatch":
            steps = [a for a, _ in self._unlike[self._statements(*(i.number for i in finding.instances))]]
        elif finding.rule == "deadlock" and slip.ends_hang:
            steps = list(self._run.stuck)
        else:
            return False
        places = [self._places.get(step) for step in steps]
        return all(place and place[0] == team and place[1] in slip.mended for place in places)

    def _statements(self, *steps: int) -> Hashable:
        return tuple((self._trace.name_ids[step], self._trace.site_ids[step]) for step in steps)

    def _line(self, step: int) -> str:
        site = site_of(self._trace, step)
        return f"{os.path.basename(site.file)}:{site.line}"


def _swapped(one: Sequence[Hashable], other: Sequence[Hashable], start: int) -> range:
    """The shortest stretch from `start` in which the two make the same calls, in any order."""
    ends = range(start + 1, min(start + _LONGEST, len(one)) + 1)
    return range(
        start, next((end for end in ends if Counter(one[start:end]) == Counter(other[start:end])), 0)
    )
