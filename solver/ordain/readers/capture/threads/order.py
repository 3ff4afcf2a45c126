"""What is sure to come before each step, however the threads are timed.

A stream runs its work in the order of issue, and two threads have such an order only where one has handed
over to the other. So each thread has a lane of its own on each stream, and a step follows, on every lane of
its stream and of the host, the last step that its thread knows to have been issued.
"""

from __future__ import annotations

from bisect import bisect_right
from collections import defaultdict, deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any, NamedTuple

from ordain.readers.capture.history import Entry, Permits, Thread
from ordain.readers.capture.steps import HOST, Block, Marker, Queue, Span, Step, join

Known = dict[Thread, int]
"""For each thread, the position of its last entry that is sure to have happened."""


class Moment(NamedTuple):
    thread: Thread
    position: int
    others: Known

    def follows(self, other: Moment) -> bool:
        last = self.position if other.thread is self.thread else self.others.get(other.thread, -1)
        return other.position <= last

    def known(self) -> Known:
        return self.others | {self.thread: self.position}


@dataclass(eq=False)
class Lane:
    """The steps that one thread gives to one stream, or makes on the host."""

    stream: Queue
    thread: Thread
    nodes: list[Node] = field(default_factory=list)


Ended = dict[Lane, int]


@dataclass(eq=False, slots=True)
class Node:
    step: Step
    lane: Lane
    issued: Moment
    after: list[Node]
    """The nodes of other lanes that it must wait for, less those that its lane has waited for already."""
    ended: Ended
    """How many nodes of each lane have ended when it has."""
    tick: int

    @property
    def position(self) -> int:
        return self.issued.position

    def follows(self, other: Node) -> bool:
        return other.tick <= self.ended.get(other.lane, 0)

    def spans(self) -> list[tuple[Span, bool]]:
        """What it uses, and whether it writes that."""
        sides = (self.step.reads, False), (self.step.writes, True)
        return [(part, written) for parts, written in sides for part in parts if isinstance(part, Span)]


def latest(nodes: Sequence[Node], known: Known) -> Node | None:
    """Of one thread's nodes, the last that is known."""
    index = bisect_right(nodes, known.get(nodes[0].issued.thread, -1), key=attrgetter("position"))
    return nodes[index - 1] if index else None


class Order:
    """Positions count from 1. A task goes on as a finished one of the same name if it follows all of that."""

    def __init__(self, entries: Sequence[Entry]) -> None:
        self.nodes: list[Node] = []
        self.lanes: dict[Queue, dict[Thread, Lane]] = defaultdict(dict)
        self.moments: dict[Entry, Moment] = {}
        self.sources: dict[Entry, Entry] = {}
        """The release whose permit each acquire got."""
        self.inferred: dict[Entry, Entry] = {}
        """The last signal that each inference came to."""
        self.allocated: dict[Block, Moment] = {}
        self.freed: dict[Block, Moment] = {}
        self.resized: set[Block] = set()
        self.kept: dict[Block, dict[Thread, Moment]] = defaultdict(dict)
        """The last moment at which each thread is seen to have had a block, or to have freed it."""
        self.records: dict[Marker, dict[Thread, list[Node]]] = defaultdict(lambda: defaultdict(list))
        self.bound: dict[Node, Node | None] = {}
        """For each wait on an event, the latest record that is sure to be issued before it."""
        self._now: dict[Thread, Moment] = {}
        self._taken: dict[Permits, int] = defaultdict(int)
        self._returned: dict[Permits, deque[Entry]] = defaultdict(deque)
        queues = (entry.subject.queue for entry in entries if entry.action == "step")
        self._streams = [queue for queue in dict.fromkeys(queues) if queue and queue is not HOST]
        last = {entry.thread: entry for entry in entries}
        finished: list[Moment] = []
        for position, entry in enumerate(entries, 1):
            now = self._now[entry.thread] = self.moments[entry] = self._advance(entry, position, finished)
            self._note(entry, now)
            if last[entry.thread] is entry:
                finished.append(now)

    def issued_on(self, streams: Iterable[Queue], known: Known) -> list[Node]:
        lanes: list[Lane] = []
        for each in map(self.lanes.__getitem__, streams):
            lanes += each.values() if len(each) < len(known) else filter(None, map(each.get, known))
        return [node for lane in lanes if (node := latest(lane.nodes, known))]

    def _advance(self, entry: Entry, position: int, finished: list[Moment]) -> Moment:
        before = self._now.get(entry.thread)
        thread, others = (before.thread, before.others) if before else (entry.thread, {})
        if source := self._source(entry):
            others = dict(others)
            join(others, self.moments[source].known())
        if entry.action == "infer":
            others = dict(others)
            self._infer(entry, Moment(thread, position, others))
        if before is None:
            for end in finished:
                if end.thread.name == thread.name and end.position <= others.get(end.thread, 0):
                    finished.remove(end)
                    return Moment(end.thread, position, others)
        return Moment(thread, position, others)

    def _infer(self, entry: Entry, now: Moment) -> None:
        """A signal is None if it came before all threads. In another timing one may not have come yet."""

        def knows(signal: Entry | None) -> bool:
            return signal is None or (signal in self.moments and now.follows(self.moments[signal]))

        for signal in entry.subject(knows):
            if signal not in self.moments:
                break
            join(now.others, self.moments[signal].known())
            self.inferred[entry] = signal

    def _source(self, entry: Entry) -> Entry | None:
        """The n-th thread to take a permit is sure only of the n-th permit."""
        if entry.action == "release":
            self._returned[entry.subject].append(entry)
        elif entry.action == "acquire":
            self._taken[entry.subject] += 1
            if self._taken[entry.subject] > entry.subject.initial and self._returned[entry.subject]:
                self.sources[entry] = self._returned[entry.subject].popleft()
                return self.sources[entry]
        return entry.subject if entry.action == "receive" else None

    def _note(self, entry: Entry, now: Moment) -> None:
        subject: Any = entry.subject
        if entry.action == "allocate":
            self.allocated[subject] = now
        elif entry.action in ("hold", "free"):
            self.kept[subject][now.thread] = now
            if entry.action == "free":
                self.freed[subject] = now
        elif entry.action == "resize":
            self.resized.add(subject)
        elif entry.action == "step":
            node = self._step(subject, now)
            for span, _ in node.spans():
                self.kept[span.block][now.thread] = now

    def _step(self, step: Step, now: Moment) -> Node:
        known = now.known()
        stream = HOST if step.kind == "synchronize" else step.queue or HOST
        if step.kind == "record" and step.event:
            node = self._add(step, stream, now, [])
            self.records[step.event][now.thread].append(node)
            return node
        if step.event:
            records = [found for each in self.records[step.event].values() if (found := latest(each, known))]
            record = max(records, key=attrgetter("position"), default=None)
            node = self._add(step, stream, now, [record] if record else [])
            self.bound[node] = record
            return node
        if step.kind in ("wait", "synchronize"):
            target = step.on or step.queue
            streams = [target] if target else self._streams
            marks = [self._add(Step("record", step.site, each), each, now, []) for each in streams]
            return self._add(step, stream, now, marks)
        return self._add(step, stream, now, [])

    def _add(self, step: Step, stream: Queue, now: Moment, waits: list[Node]) -> Node:
        earlier = waits + self.issued_on(dict.fromkeys((stream, HOST)), now.known())
        lane = self.lanes[stream].get(now.thread) or Lane(stream, now.thread)
        self.lanes[stream][now.thread] = lane
        node = Node(
            step, lane, now, [], dict(lane.nodes[-1].ended) if lane.nodes else {}, len(lane.nodes) + 1
        )
        for other in sorted(earlier, key=attrgetter("position"), reverse=True):
            if not node.follows(other):
                node.after.append(other)
                join(node.ended, other.ended)
        node.ended[lane] = node.tick
        lane.nodes.append(node)
        self.nodes.append(node)
        return node
