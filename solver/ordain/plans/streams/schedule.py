"""Puts tasks on streams by critical path, and finds the waits that they need.

Tasks are numbered so that each comes after all that it `needs`.
"""

from __future__ import annotations

import heapq
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from ordain.engines.indexed.arrays import NONE, ints
from ordain.engines.indexed.clocks import Clocks, missing_edges

Needs = Sequence[Collection[int]]


class Slot(NamedTuple):
    task: int
    stream: int
    start: int


def tails(needs: Needs, times: Sequence[int]) -> list[int]:
    """For each task, the time of the longest chain that starts with it."""
    longest = list(times)
    for task in reversed(range(len(times))):
        for source in needs[task]:
            longest[source] = max(longest[source], times[source] + longest[task])
    return longest


def critical_chain(needs: Needs, times: Sequence[int]) -> list[int]:
    longest, users = tails(needs, times), _users(needs)
    chain: list[int] = []
    choices: Sequence[int] = range(len(times))
    while choices:
        chain.append(max(choices, key=longest.__getitem__))
        choices = users[chain[-1]]
    return chain


def soonest_schedules(needs: Needs, times: Sequence[int], streams: int) -> list[list[Slot]]:
    """Of the schedules by critical path and by the tasks' own order, those that end first.

    The first puts off short branches, and so keeps their tensors alive. Where that gains no time,
    as on one stream, the second may need less memory.
    """
    by_path, in_order = (
        _list_schedule(needs, times, streams, urgency) for urgency in (tails(needs, times), [0] * len(times))
    )
    schedules = [by_path] if by_path == in_order else [by_path, in_order]
    ends = [max((slot.start + times[slot.task] for slot in slots), default=0) for slots in schedules]
    return [slots for slots, end in zip(schedules, ends) if end == min(ends)]


def _list_schedule(needs: Needs, times: Sequence[int], streams: int, urgency: Sequence[int]) -> list[Slot]:
    """Slots by start time. Whenever a stream is free, it takes the most urgent ready task.

    No stream idles while a task is ready, so the end is within 2 - 1/streams of the best (Graham).
    """
    users = _users(needs)
    missing = [len(sources) for sources in needs]
    ready = sorted((-urgency[task], task) for task, count in enumerate(missing) if not count)
    free = set(range(min(streams, len(times))))
    running: list[tuple[int, int]] = []
    placed: dict[int, Slot] = {}
    now = 0
    while ready or running:
        starting = [heapq.heappop(ready)[1] for _ in range(min(len(ready), len(free)))]
        chosen: dict[int, int] = {}
        for task in starting:  # following a task on its own stream saves a wait
            for source in sorted(needs[task], key=lambda s: -(placed[s].start + times[s])):
                if task not in chosen and placed[source].stream in free:
                    chosen[task] = placed[source].stream
                    free.remove(chosen[task])
        for task in starting:
            stream = chosen[task] if task in chosen else min(free)
            free.discard(stream)
            placed[task] = Slot(task, stream, now)
            heapq.heappush(running, (now + times[task], task))
        now = running[0][0]
        while running and running[0][0] == now:
            _, task = heapq.heappop(running)
            free.add(placed[task].stream)
            for user in users[task]:
                missing[user] -= 1
                if not missing[user]:
                    heapq.heappush(ready, (-urgency[user], user))
    return list(placed.values())


def synchronise(needs: Needs, stream_of: Sequence[int]) -> tuple[list[list[int]], list[list[int]]]:
    """For tasks numbered in issue order: those that each waits for, and each one's clock, which is for
    every stream the number up to which its tasks end before this one starts. Without any one wait, two race.
    """
    streams, tasks, count = ints(stream_of), np.arange(len(needs)), max(stream_of, default=0) + 1
    sources, targets = ints([(source, k) for k, each in enumerate(needs) for source in each]).reshape(-1, 2).T
    added = missing_edges(streams, (NONE, NONE), (sources, targets))
    waits: list[list[int]] = [[] for _ in needs]
    for source, task in added:
        waits[task].append(source)
    clocks = Clocks(streams, count, *ints(added).reshape(-1, 2).T)
    columns = [np.where(streams == k, tasks - 1, clocks.last_before(k, tasks)) for k in range(count)]
    return waits, np.transpose(columns).tolist()


def _users(needs: Needs) -> list[list[int]]:
    users: list[list[int]] = [[] for _ in needs]
    for task, sources in enumerate(needs):
        for source in sources:
            users[source].append(task)
    return users
