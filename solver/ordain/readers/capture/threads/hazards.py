"""What depends on the timing of the threads: the reuse of memory, and what a wait on an event waits for."""

from __future__ import annotations

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator
from operator import attrgetter
from typing import NamedTuple

from ordain.readers.capture.private_pools import Sharing
from ordain.readers.capture.steps import HOST, Block, Queue, Reuse, Span, join
from ordain.readers.capture.threads.order import Ended, Known, Lane, Node, Order


class _Use(NamedTuple):
    tick: int
    node: Node
    block: Block
    freed: Known
    """All that is sure to come before the free, whichever thread is the last to let go of the block."""


_Pool = dict[Lane, list[_Use]]


def _ended(order: Order, streams: Iterable[Queue], known: Known) -> Ended:
    ended: Ended = {}
    for node in order.issued_on(streams, known):
        join(ended, node.ended)
    return ended


def reuses(order: Order) -> Iterator[tuple[Node, Node, Reuse]]:
    """A use of one block and a write of another that may have the same memory, and are not ordered.

    Any allocation on the same stream that is not sure to precede a free may follow it. Its thread then knows
    all that the free did, and so does each stream from the first step that is issued after the allocation.
    """
    last: dict[Block, dict[Lane, Node]] = defaultdict(dict)
    first_writes: dict[tuple[Block, Lane], Node] = {}
    for node in order.nodes:
        for span, written in node.spans():
            if span.block.kind == "device" and not span.block.pool:
                last[span.block][node.lane] = node
                if written:
                    first_writes.setdefault((span.block, node.lane), node)
    running, away = _pools(order, last)
    for (block, _), write in first_writes.items():
        if (born := order.allocated.get(block)) is None:
            continue  # this timing ends before the allocation
        passed = {lane.stream for lane, n in write.ended.items() if lane.nodes[n - 1].issued.follows(born)}
        for lane, uses in (away if block.home in passed else running)[block.home].items():
            if lane.stream in passed:
                continue
            start = bisect_right(uses, write.ended.get(lane, 0), key=attrgetter("tick"))
            for use in (uses[index] for index in range(start, len(uses))):
                if use.node.issued.follows(born):
                    break
                late = use.freed.get(born.thread, 0) >= born.position
                if not late and use.tick > _ended(order, passed, use.freed).get(lane, 0):
                    yield use.node, write, Reuse(use.block, block)
                    break
    sharing, nodes = Sharing(), {node.step: node for node in order.nodes}
    for node in order.nodes:
        for earlier, memory in sharing.use(node.step, node.lane, node.tick, node.ended):
            yield nodes[earlier], node, memory


def _pools(
    order: Order, last: dict[Block, dict[Lane, Node]]
) -> tuple[dict[Queue, _Pool], dict[Queue, _Pool]]:
    """The uses that may still run when a block is handed out, and those its own stream does not follow."""
    running: dict[Queue, _Pool] = defaultdict(lambda: defaultdict(list))
    away: dict[Queue, _Pool] = defaultdict(lambda: defaultdict(list))
    for block in order.freed:
        freed: Known = {}
        for moment in order.kept[block].values():
            join(freed, moment.known())
        over = _ended(order, {HOST, *block.recorded - {block.home}}, freed)
        at_home = _ended(order, [block.home], freed)
        for lane, node in last[block].items():
            if node.tick > over.get(lane, 0):
                running[block.home][lane].append(use := _Use(node.tick, node, block, freed))
                if node.tick > at_home.get(lane, 0):
                    away[block.home][lane].append(use)
    for pool in (*running.values(), *away.values()):
        for uses in pool.values():
            uses.sort(key=attrgetter("tick"))
    return running, away


def rival_records(order: Order) -> Iterator[tuple[Node, Node]]:
    """A wait, and another record that it may find in place of its own, and that waits for less."""
    for wait, bound in order.bound.items():
        if bound is None or wait.step.event is None:
            continue
        known = bound.issued.known()
        for thread, records in order.records[wait.step.event].items():
            start = bisect_right(records, known.get(thread, 0), key=attrgetter("position"))
            for record in (records[index] for index in range(start, len(records))):
                if record.issued.follows(wait.issued):
                    break
                if not record.follows(bound):
                    yield wait, record
                    break


def conflicts(order: Order) -> Iterator[tuple[Node, Node]]:
    """Steps that are not ordered, and that may use the same bytes. Each span counts from end to end."""
    uses: dict[Block, dict[Lane, dict[tuple[Span, bool], Node]]] = defaultdict(lambda: defaultdict(dict))
    for node in order.nodes:
        for span, written in node.spans():
            for lane in uses[span.block].values():
                for (part, also_written), other in reversed(lane.items()):
                    if node.follows(other):
                        break
                    if (written or also_written) and part.offset < span.end and span.offset < part.end:
                        yield other, node
            own = uses[span.block][node.lane]
            own.pop((span, written), None)
            own[span, written] = node
