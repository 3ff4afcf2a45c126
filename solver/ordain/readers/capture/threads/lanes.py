"""The steps of several threads as those of one, with a stream for each lane and a wait for each order."""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Container, Iterator
from dataclasses import dataclass, field, replace
from graphlib import TopologicalSorter
from itertools import chain, pairwise
from operator import attrgetter

from ordain.readers.capture.allocator import share
from ordain.readers.capture.history import Entry
from ordain.readers.capture.sites import Site
from ordain.readers.capture.steps import HOST, Block, Marker, Queue, Reuse, Span, Step
from ordain.readers.capture.threads.hazards import conflicts, reuses, rival_records
from ordain.readers.capture.threads.order import Lane, Node, Order
from ordain.readers.capture.threads.polling import polling_line
from ordain.readers.capture.threads.timings import MOST_DELAYED, rivals, timings
from ordain.readers.capture.threads.workers import apart, in_turn, own_blocks
from ordain.readers.capture.timeline import SCRATCH, Timeline

_PATHS = (
    "in every timing each thread takes the same path, and is woken by the same put, set, notify or result,"
    " not by a timeout"
)
_LOCKS = (
    "threads take their locks in the order of this run, or in one that holds back one of the first"
    f" {MOST_DELAYED} of them; other orders were not tried"
)
_BATCHES = "no thread takes a tensor out of a list or dict that is a local variable of another"
_OWN = "what a worker keeps in a threading.local is its own, and is used by the tasks that it ran in this run"
_WORK = ("op", "free")


@dataclass
class Merged:
    steps: list[Step] = field(default_factory=list)
    doubts: dict[str, str] = field(default_factory=dict)
    assumptions: list[str] = field(default_factory=list)
    lanes: list[tuple[Queue, Queue, str]] = field(default_factory=list)
    """Each queue of the steps, with the stream and the thread that it stands for."""

    def doubt(self, kind: str, what: str, site: Site) -> None:
        self.doubts.setdefault(kind, f"{site.file}:{site.line}: {what}" if site.file else what)


def merged(timeline: Timeline) -> Merged | None:
    """None where only the first thread has used the GPU."""
    history = timeline.history
    entries = (history.entries or [])[: timeline.entries_at_end]
    if not any(_uses_the_gpu(entry) for entry in entries if entry.thread is not history.main):
        return None
    result = Merged(assumptions=[SCRATCH, _PATHS])
    entries = _for_workers([*_before_threads(timeline), *entries], result)
    order = Order(entries)
    if unseen := _unseen_handover(order):
        node, what = unseen
        result.doubt("handover", f"{what}, so the work after it was not checked", node.step.site)
        entries = entries[: node.position - 1]
        order = Order(entries)
    for node, block in _unheld(order, timeline.freed_at):
        result.doubt(
            "free", f"another thread may free or resize {block.name} before this step", node.step.site
        )
    for wait, record in rival_records(order):
        what = f"this wait may or may not find the record at line {record.step.site.line}, by another thread"
        result.doubt("event", what, wait.step.site)
    for first, second in pairwise(node for node in order.nodes if node.step.meeting):
        if not second.issued.follows(first.issued):
            result.doubt(
                "calls", "calls on other ranks from two threads at once are not modelled", second.step.site
            )
    holds = ((order.moments[e], order.freed.get(e.subject)) for e in entries if e.action == "hold")
    if any(freed and not freed.follows(held) for held, freed in holds):
        result.assumptions.append(_BATCHES)
    if rivals(entries):
        result.assumptions.append(_LOCKS)
        _try_other_timings(entries, order, result)
    _write(order, result)
    return result


def _for_workers(entries: list[Entry], result: Merged) -> list[Entry]:
    """A hazard on this run's workers is checked there. With none, their own memory needs no more checks."""
    if not (own := own_blocks(entries)):
        return entries
    result.assumptions.append(_OWN)
    ordered = list(in_turn(entries))
    if hazard := next(_hazards(Order(ordered)), None):
        what = "tasks that use a threading.local were checked only on the workers of this run"
        result.doubt("workers", what, hazard[1].step.site)
        return ordered
    return list(apart(entries, own))


def _uses_the_gpu(entry: Entry) -> bool:
    return entry.action == "step" or (entry.action in ("allocate", "free") and entry.subject.kind == "device")


def _before_threads(timeline: Timeline) -> Iterator[Entry]:
    """The history that was not kept while there was one thread. Blocks are dated by steps, then by frees."""
    history = timeline.history
    later = {entry.subject for entry in history.entries or () if entry.action == "allocate"}
    steps = timeline.steps[: history.steps_before]
    noted = [entry.subject for entry in history.entries or () if entry.action == "step"]
    parts = (part for step in chain(steps, noted) for part in step.reads + step.writes)
    dated = [((index, 1, 0, 0), Entry(history.main, "step", step)) for index, step in enumerate(steps)]
    for block in dict.fromkeys(part.block for part in parts if isinstance(part, Span)):
        if block not in later:
            dated.append(((block.since, 0, block.born, 0), Entry(history.main, "allocate", block)))
        if block.until is not None and block.died is not None and block.died < history.freed_before:
            dated.append(((block.until, 0, block.died, 1), Entry(history.main, "free", block)))
    return (entry for _, entry in sorted(dated, key=lambda pair: pair[0]))


def _unseen_handover(order: Order) -> tuple[Node, str] | None:
    """The first step that may follow another thread's by means that were not seen. Its races may be false."""
    found = [
        (node, f"{span.block.name} reaches this thread in a way that is not modelled")
        for node in order.nodes
        for span, _ in node.spans()
        if span.block.kind != "pageable"
        and (born := order.allocated.get(span.block))
        and not node.issued.follows(born)
    ]
    polls = {file: polling_line(file) for file in {node.step.site.file for node in order.nodes}}
    for pair in _hazards(order) if any(polls.values()) else ():
        first, second = sorted(pair, key=attrgetter("position"))
        if (line := polls[second.step.site.file]) and not second.issued.follows(first.issued):
            what = f"this races with line {first.step.site.line} unless the loop at line {line} waits for it"
            found.append((second, f"{what}; such a wait is not modelled"))
    return min(found, key=lambda each: each[0].position, default=None)


def _unheld(order: Order, in_graphs: Container[Block]) -> Iterator[tuple[Node, Block]]:
    """To use a tensor is to keep its block, except in a graph's replay, and where a storage is resized."""
    for node in order.nodes:
        for span, _ in node.spans():
            unheld = span.block in order.resized or (span.block in in_graphs and not span.block.pool)
            freed = order.freed.get(span.block)
            if unheld and freed and node.position < freed.position and not freed.follows(node.issued):
                yield node, span.block


def _hazards(order: Order) -> Iterator[tuple[Node, Node]]:
    return chain(conflicts(order), (reuse[:2] for reuse in reuses(order)), rival_records(order))


def _try_other_timings(entries: list[Entry], order: Order, result: Merged) -> None:
    """A hazard in another timing is only a doubt, since what the locks guard may rule that timing out."""

    def hazards(order: Order) -> dict[frozenset[Site], tuple[Step, Step]]:
        return {frozenset((a.step.site, b.step.site)): (a.step, b.step) for a, b in _hazards(order)}

    known = hazards(order)
    for slow, timing in timings(entries, order):
        for sites, (first, second) in hazards(Order(timing)).items():
            if sites not in known:
                what = (
                    f"if {slow.name} takes a lock later than it did in this run, {second.name or second.kind}"
                    f" is not ordered with {first.name or first.kind} at line {first.site.line}"
                )
                result.doubt("locks", what, second.site)
                return


def _write(order: Order, result: Merged) -> None:
    queues = _queues(order, result)
    events = {other: _event_after(other) for node in order.nodes for other in node.after}
    blocks: dict[Block, Block] = {}

    steps = {node: _copy(node.step, queues[node.lane]) for node in order.nodes if node.step.kind in _WORK}
    shared = list(reuses(order))
    for first, second, memory in shared:
        share(memory, steps[first], steps[second])
    skipped = _first_turns(order)
    for node in _listed(order, [pair[:2] for pair in shared]):
        queue, site = queues[node.lane], node.step.site
        result.steps += (Step("wait", site, queue, event=events[other]) for other in node.after)
        if node in steps:
            result.steps.append(steps[node])
        elif node.step.event and order.bound.get(node, node) is None and node not in skipped:
            result.steps.append(Step("wait", site, queue, event=Marker(node.step.event.name)))
        if node in events:
            result.steps.append(Step("record", site, queue, event=events[node]))
    for step in steps.values():
        step.reads, step.writes = (tuple(_undated(p, blocks) for p in ps) for ps in (step.reads, step.writes))


def _listed(order: Order, wishes: list[tuple[Node, Node]]) -> Iterator[Node]:
    """The order of this run, except that a freed block's use comes before the write of the next, if it can.

    That is the timing in which they share memory, and a finding calls the earlier step the first.
    """
    indices = {node: index for index, node in enumerate(order.nodes)}
    sorter = TopologicalSorter({node: node.after for node in order.nodes})
    calls = [node for node in order.nodes if node.step.meeting]
    for nodes in (calls, *(lane.nodes for lanes in order.lanes.values() for lane in lanes.values())):
        for first, second in pairwise(nodes):
            sorter.add(second, first)
    awaited: dict[Node, list[Node]] = defaultdict(list)
    for first, second in wishes:
        awaited[second].append(first)
    sorter.prepare()
    ready: list[int] = []
    held: list[int] = []
    listed: set[Node] = set()
    while sorter.is_active():
        for node in sorter.get_ready():
            heapq.heappush(ready if listed.issuperset(awaited[node]) else held, indices[node])
        node = order.nodes[heapq.heappop(ready or held)]
        listed.add(node)
        sorter.done(node)
        yield node
        for index in [index for index in held if listed.issuperset(awaited[order.nodes[index]])]:
            held.remove(index)
            heapq.heapify(held)
            heapq.heappush(ready, index)


def _copy(step: Step, queue: Queue) -> Step:
    """Without the allocator's choices for the timing of this run."""
    reads, writes = (tuple(p for p in parts if type(p) is not Reuse) for parts in (step.reads, step.writes))
    return replace(step, queue=queue, reads=reads, writes=writes)


def _undated(part: Span | Reuse, blocks: dict[Block, Block]) -> Span | Reuse:
    """When a block comes and goes depends on the timing, so the trace does not say."""
    if not isinstance(part, Span):
        return part
    if part.block not in blocks:
        blocks[part.block] = replace(part.block, since=0, until=None, dated=False)
    return part._replace(block=blocks[part.block])


def _queues(order: Order, result: Merged) -> dict[Lane, Queue]:
    """A lane has the name of its stream if no other thread gives that stream work."""
    queues = {}
    for stream, lanes in order.lanes.items():
        working = [lane for lane in lanes.values() if any(node.step.kind == "op" for node in lane.nodes)]
        for lane in lanes.values():
            if stream is not HOST and working == [lane]:
                queues[lane] = stream
            else:
                queues[lane] = Queue(f"{stream.name} in {lane.thread.name}", stream.device)
            result.lanes.append((queues[lane], stream, lane.thread.name))
    return queues


def _event_after(node: Node) -> Marker:
    return Marker(node.step.event.name if node.step.event else f"after {node.lane.stream.name}")


def _first_turns(order: Order) -> set[Node]:
    """The waits with which a loop starts, on events that only its later turns have recorded."""
    useful = {wait.step.site for wait, record in order.bound.items() if record}
    unbound = [wait for wait, record in order.bound.items() if record is None]
    return {w for w in unbound if w.step.site in useful and w.step.event and order.records[w.step.event]}
