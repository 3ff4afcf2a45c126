"""The order in which a run takes the steps that are ready."""

from __future__ import annotations

from collections import defaultdict, deque
from heapq import heappop, heappush

from ordain.engines.machine.graph import Graph


class InIssueOrder:
    """Takes a step before an earlier one of its actor has ended only where nothing else can go on.

    A race between two streams of one actor then reads as its code does: the step issued first comes first.
    """

    def __init__(self, graph: Graph) -> None:
        self._actors = [graph.trace.hosts[graph.trace.stream_ids[step]] for step in graph.steps]
        self._unended: dict[int, deque[int]] = defaultdict(deque)
        for node, actor in enumerate(self._actors):
            self._unended[actor].append(node)
        self._ready: set[int] = set()
        self._ended: set[int] = set()
        self._in_turn: deque[int] = deque()
        self._early: list[int] = []

    def __bool__(self) -> bool:
        return bool(self._ready)

    def append(self, node: int) -> None:
        self._ready.add(node)
        if self._unended[self._actors[node]][0] == node:
            self._in_turn.append(node)
        else:
            heappush(self._early, node)

    def popleft(self) -> int:
        while (node := self._in_turn.popleft() if self._in_turn else heappop(self._early)) not in self._ready:
            pass
        self._ready.remove(node)
        return node

    def ended(self, node: int) -> None:
        self._ended.add(node)
        waiting = self._unended[self._actors[node]]
        while waiting and waiting[0] in self._ended:
            self._ended.remove(waiting.popleft())
        if waiting and waiting[0] in self._ready:
            self._in_turn.append(waiting[0])
