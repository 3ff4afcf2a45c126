"""A trace with actors as a graph: what each step needs, whatever the timing."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, field
from itertools import repeat, zip_longest

from ordain.engines.replay.edges import edges
from ordain.model import trace as t
from ordain.model.sync import CALLS, EVERY_MEMBER, Sync
from ordain.model.trace import TraceData

PLAIN: Sync[str] = Sync("")


@dataclass
class _Group:
    """One actor's use of a group."""

    members: list[int] = field(default_factory=list)
    batches: list[int] = field(default_factory=list)
    """How many members there were at each commit."""
    awaited: int = 0


class Graph:
    """A node is a step, or the start of a parity wait or of a copy, which is the node before it.

    Each node has a lane, whose nodes end in turn. An asynchronous step takes over the lane of one that is
    known to have ended, so that the lanes are few.
    """

    def __init__(self, trace: TraceData) -> None:
        self.trace = trace
        self.steps: list[int] = []
        self.syncs: list[Sync[str]] = []
        self.needs: list[list[int]] = []
        self.lanes: list[Hashable] = []
        self.starts: set[int] = set()
        self.unrecorded: set[int] = set()
        self.partners: dict[int, tuple[int | None, ...]] = {}
        """For each call, those that it meets, itself too. None stands for one that is never made."""
        self._groups: dict[tuple[int, str], _Group] = defaultdict(_Group)
        self._free: dict[int, list[Hashable]] = defaultdict(list)
        self._last = [-1] * len(trace.streams)
        tails: list[int] = []
        plain = not any(trace.kinds) and all(host == k for k, host in enumerate(trace.hosts))
        for step, sources in enumerate(repeat([], len(trace)) if plain else edges(trace)):
            stream = trace.stream_ids[step]
            needs = [tails[source] for source in sources if source >= 0 <= tails[source]] if sources else []
            self._add(step, stream, trace.syncs.get(step, PLAIN), needs)
            if -1 in sources:
                self.unrecorded.add(len(self.steps) - 1)
            tails.append(self._last[stream])
        self._pair_calls()
        self.followers: list[list[int]] = [[] for _ in self.needs]
        for node, needs in enumerate(self.needs):
            for need in needs:
                self.followers[need].append(node)

    def actor(self, node: int) -> str:
        return self.trace.streams[self.trace.hosts[self.trace.stream_ids[self.steps[node]]]]

    def _node(self, step: int, sync: Sync[str], lane: Hashable, needs: list[int]) -> int:
        self.steps.append(step)
        self.syncs.append(sync)
        self.lanes.append(lane)
        self.needs.append(needs)
        return len(self.steps) - 1

    def _add(self, step: int, stream: int, sync: Sync[str], needs: list[int]) -> None:
        if self._last[stream] >= 0:
            needs.append(self._last[stream])
        if sync.action in ("parity", "signal"):
            self._last[stream] = self._node(step, PLAIN, stream, needs)
            self.starts.add(self._last[stream])
            needs = [self._last[stream]]
        if sync.action == "signal":
            self._node(step, sync, None, needs)  # its lane depends on its phase
        elif sync.group is None:
            self._last[stream] = self._node(step, sync, stream, needs)
        else:
            self._in_group(step, stream, sync, needs, sync.group)

    def _in_group(self, step: int, stream: int, sync: Sync[str], needs: list[int], name: str) -> None:
        group, ordered = self._groups[stream, name], self.trace.groups.get(name, False)
        if sync.action == "commit":
            group.batches.append(len(group.members))
        elif sync.action in ("pending", "members"):
            (count,) = sync.values
            if sync.action == "pending":
                closed = group.batches[-1 - count] if 0 <= count < len(group.batches) else 0
                count = len(group.members) if count == EVERY_MEMBER else closed
            covered = group.members[group.awaited : count]
            group.awaited += len(covered)
            self._free[stream] += [] if ordered else [self.lanes[node] for node in covered]
            self._last[stream] = self._node(
                step, sync, stream, needs + (covered[-1:] if ordered else covered)
            )
        elif ordered:
            group.members.append(self._node(step, sync, (stream, name), needs + group.members[-1:]))
        else:
            lane = self._free[stream].pop() if self._free[stream] else (stream, len(self.steps))
            group.members.append(self._node(step, sync, lane, needs))

    def _pair_calls(self) -> None:
        """The k-th call of each side of a link or a team meets the others' k-th."""
        sides: dict[Hashable, dict[str, list[int]]] = {}
        for node, sync in enumerate(self.syncs):
            if sync.action == "collective":
                if (team := (sync.communicator, sync.target)) not in sides:
                    sides[team] = {name: [] for name in sync.target}
                sides[team][self.actor(node)].append(node)
            elif sync.action in CALLS:
                ends = (self.actor(node), sync.target)
                if (
                    link := (sync.communicator, *(ends if sync.action == "send" else ends[::-1]))
                ) not in sides:
                    sides[link] = {"send": [], "recv": []}
                sides[link][sync.action].append(node)
        for calls in sides.values():
            for meeting in zip_longest(*calls.values()):
                for node in meeting:
                    if node is not None:
                        self.partners[node] = meeting

    def kind(self, node: int) -> int:
        """In a run, the edges say all that a step orders, so most steps are plain ops."""
        kind = self.trace.kinds[self.steps[node]]
        if node in self.starts or kind == t.MARK:
            return t.START
        return kind if kind in (t.ALLOC, t.FREE) or node in self.unrecorded else t.OP
