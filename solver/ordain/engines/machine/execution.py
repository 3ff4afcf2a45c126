"""One run of a graph, with every actor advancing in turn."""

from __future__ import annotations

from collections import defaultdict, deque

from ordain.engines.machine.barriers import Barrier
from ordain.engines.machine.graph import Graph
from ordain.engines.machine.turns import InIssueOrder
from ordain.model.sync import BARRIER_WAITS, CALLS, CONTRIBUTIONS

_NAMED = 4


class Execution:
    """With `buffered`, a send or a collective ends without waiting for its partners to begin."""

    def __init__(self, graph: Graph, buffered: bool, in_issue_order: bool = False) -> None:
        self._graph, self._buffered = graph, buffered
        self.barriers = {name: Barrier(count) for name, count in graph.trace.barriers.items()}
        self.order: list[int] = []
        self.met: dict[int, list[int]] = {}
        """For each wait and receive that has ended, the steps that let it."""
        self.phases: dict[int, int] = {}
        """The phase of each contribution and each wait on a barrier."""
        self.blocked: dict[int, None] = {}
        """The steps that have begun and not ended."""
        self._begun: dict[int, int] = defaultdict(int)
        self._lacking = [len(needs) for needs in graph.needs]
        self._followers = graph.followers
        self._turns = InIssueOrder(graph) if in_issue_order else None
        self._ready = deque[int]() if self._turns is None else self._turns
        for node, count in enumerate(self._lacking):
            if not count:
                self._ready.append(node)
        while self._ready:
            self._begin(self._ready.popleft())

    def _end(self, node: int) -> None:
        self.order.append(node)
        self.blocked.pop(node, None)
        if self._turns is not None:
            self._turns.ended(node)
        for follower in self._followers[node]:
            self._lacking[follower] -= 1
            if not self._lacking[follower]:
                self._ready.append(follower)

    def _begin(self, node: int) -> None:
        sync = self._graph.syncs[node]
        if sync.action in CALLS:
            self._call(node, sync.action)
        elif sync.action in BARRIER_WAITS:
            self._wait(node, self.barriers[sync.target])
        else:
            self._end(node)
        if sync.action in CONTRIBUTIONS:
            barrier = self.barriers[sync.target]
            self.phases[node] = len(barrier.phases) - 1
            if barrier.contribute(node, *sync.values):
                waiting, barrier.waiting = barrier.waiting, []
                for wait in waiting:
                    self._wait(wait, barrier)

    def _wait(self, node: int, barrier: Barrier) -> None:
        sync = self._graph.syncs[node]
        if (phase := barrier.letting_through(sync)) is None:
            self.blocked[node] = None
            barrier.waiting.append(node)
            return
        self.phases[node], self.met[node] = phase, barrier.phases[phase] if phase >= 0 else []
        barrier.passed += [(node, phase)] * (sync.action == "parity")
        self._end(node)

    def _call(self, node: int, action: str) -> None:
        meeting = self._graph.partners[node]
        self._begun[id(meeting)] += 1
        self.blocked[node] = None
        if self._buffered and action != "recv":
            self._end(node)
        if self._begun[id(meeting)] == len(meeting):
            for member in meeting:  # a send stands before its receive
                if member is not None and member in self.blocked:
                    self._end(member)
            if action != "collective":
                send, receive = meeting
                assert send is not None and receive is not None
                self.met[receive] = [send]

    def has_begun(self, node: int | None) -> bool:
        return node is not None and not self._lacking[node]

    def awaited(self, node: int) -> str:
        """In words, what a blocked step waits for."""
        graph, sync = self._graph, self._graph.syncs[node]
        if sync.action == "collective":
            absent = [
                name for name, call in zip(sync.target, graph.partners[node]) if not self.has_begun(call)
            ]
            return f"{_listed(absent)} to call it"
        if sync.action in CALLS:
            never = ", which it never does" * (None in graph.partners[node])
            return f"{sync.target} to {'send' if sync.action == 'recv' else 'receive'}{never}"
        barrier = self.barriers[sync.target]
        senders = [
            graph.actor(other)
            for other, each in enumerate(graph.syncs)
            if each.action in CONTRIBUTIONS and each.target == sync.target
        ]
        if not senders:
            return f"{sync.target}, which nothing signals"
        state = f"{barrier.arrivals} of {barrier.count} arrivals"
        if barrier.nbytes:
            state += f" and {abs(barrier.nbytes)} bytes too {'few' if barrier.nbytes > 0 else 'many'}"
        phase = f"phase {len(barrier.phases) - 1} has {state}"
        return f"{_listed(list(dict.fromkeys(senders)))} to signal {sync.target}, whose {phase}"


def _listed(names: list[str]) -> str:
    return ", ".join(names[:_NAMED]) + f" and {len(names) - _NAMED} more" * (len(names) > _NAMED)
