"""Other orders in which the threads of a run might have taken their locks."""

from __future__ import annotations

import heapq
from bisect import bisect_left
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from typing import Any

from ordain.readers.capture.history import Entry, Permits, Thread
from ordain.readers.capture.steps import Block, Span
from ordain.readers.capture.threads.order import Order

MOST_DELAYED = 8


def rivals(entries: Sequence[Entry]) -> list[Thread]:
    """The threads that take, or give back, a lock that another does too."""
    users: dict[tuple[Permits, str], dict[Thread, None]] = defaultdict(dict)
    for entry in entries:
        if entry.action in ("acquire", "release"):
            users[entry.subject, entry.action][entry.thread] = None
    return list(dict.fromkeys(thread for each in users.values() if len(each) > 1 for thread in each))


def timings(entries: Sequence[Entry], order: Order) -> Iterator[tuple[Thread, list[Entry]]]:
    """For each of the first rivals, the run in which it goes on only when no other thread can."""
    needs = _handovers(entries, order) | {e: e.subject for e in entries if e.action == "receive"}
    needs |= order.inferred
    for thread in rivals(entries)[:MOST_DELAYED]:
        yield thread, _delaying(thread, entries, needs)


def _handovers(entries: Sequence[Entry], order: Order) -> dict[Entry, Entry]:
    """A thread cannot use a tensor before it is made. The acquire that told it of one keeps its place."""
    own: dict[Thread, list[Entry]] = defaultdict(list)
    seen: set[tuple[Thread, Block]] = set()
    needs = {}
    for entry in entries:
        own[entry.thread].append(entry)
        for part in entry.subject.reads + entry.subject.writes if entry.action == "step" else ():
            born = order.allocated.get(part.block) if isinstance(part, Span) else None
            if born and (entry.thread, part.block) not in seen:
                seen.add((entry.thread, part.block))
                earlier = own[entry.thread]
                index = bisect_left(earlier, True, key=lambda each: order.moments[each].follows(born))
                if index < len(earlier) and earlier[index] in order.sources:
                    needs[earlier[index]] = order.sources[earlier[index]]
    return needs


def _delaying(slow: Thread, entries: Sequence[Entry], needs: dict[Entry, Entry]) -> list[Entry]:
    """It is shorter than the run where, in this order, the threads come to wait for each other."""
    left: dict[Thread, deque[int]] = defaultdict(deque)
    for index, entry in enumerate(entries):
        left[entry.thread].append(index)
    ready = sorted((thread is slow, indices[0]) for thread, indices in left.items())
    waiting: dict[Any, list[tuple[bool, int]]] = defaultdict(list)
    taken: dict[Permits, int] = defaultdict(int)
    done: dict[Entry, None] = {}
    while ready:
        turn = heapq.heappop(ready)
        entry = entries[turn[1]]
        if entry in needs and needs[entry] not in done:
            waiting[needs[entry]].append(turn)
            continue
        if entry.action == "acquire":
            if taken[entry.subject] >= entry.subject.initial:
                waiting[entry.subject].append(turn)
                continue
            taken[entry.subject] += 1
        done[entry], woken = None, waiting.pop(entry, [])
        if entry.action == "release":
            taken[entry.subject] -= 1
            woken += waiting.pop(entry.subject, [])
        indices = left[entry.thread]
        indices.popleft()
        for each in [*woken, (turn[0], indices[0])] if indices else woken:
            heapq.heappush(ready, each)
    return list(done)
