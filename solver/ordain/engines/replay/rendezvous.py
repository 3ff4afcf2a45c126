"""The barriers and calls of a run, followed again with plain counters."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import pairwise, product, zip_longest
from typing import Any

from ordain.model.digraph import adjacency, classes, topological
from ordain.model.sync import BARRIER_WAITS, CALLS, CONTRIBUTIONS
from ordain.model.trace import START, Run, TraceData

Before = Callable[[int, int], bool]


def broken(trace: TraceData, run: Run, before: Before) -> Iterator[str]:
    """The rules that the run breaks, and "the run" if it is no run of these steps at all."""
    starts = {run.origins[step]: step for step, kind in enumerate(trace.kinds) if kind == START}

    def start(step: int) -> int:
        """Where a parity wait or a copy began."""
        return starts.get(run.origins[step], step)

    uses = defaultdict(list)
    for step, sync in trace.syncs.items():
        if sync.action in CONTRIBUTIONS + BARRIER_WAITS:
            uses[sync.target].append(step)
    for name, steps in uses.items():
        yield from _barrier(trace, run, before, start, steps, trace.barriers[name])
    announced = defaultdict(list)
    for a, b in run.relations.get("announces", ()):
        announced[a].append(before(a, b))
    if run.surplus or not all(map(any, announced.values())):
        yield "overrun"
    yield from _calls(trace, run, before)


def _barrier(
    trace: TraceData, run: Run, before: Before, start: Callable[[int], int], steps: list[int], count: int
) -> Iterator[str]:
    phases: list[list[int]] = [[]]
    pending, nbytes, waits = count, 0, []
    for step in steps:
        action, values = trace.syncs[step].action, trace.syncs[step].values
        current = len(phases) - 1
        if action in CONTRIBUTIONS:
            phases[-1].append(step)
            pending, nbytes = pending - values[0], nbytes + values[1]
            if (pending, nbytes) == (0, 0):
                phases.append([])
                pending = count
            continue
        k = values[0] if action == "phase" else current - (current % 2 != values[0])
        if step >= run.ended:
            yield "deadlock"
        elif k >= current or not all(before(part, step) for part in (phases[k] if k >= 0 else ())):
            yield "the run"
        elif action == "parity":
            waits.append((step, k))
    stray = (not before(a, start(b)) for both in pairwise(phases) for a, b in product(*both))
    early = (not before(a, start(wait)) for wait, k in waits if k > 0 for a in phases[k - 1])
    late = (not any(before(wait, b) for b in phases[k + 1]) for wait, k in waits if k + 2 < len(phases))
    if pending < 0 or any(stray) or any(early) or any(late):
        yield "overrun"


def _calls(trace: TraceData, run: Run, before: Before) -> Iterator[str]:
    sides: dict[tuple[Any, ...], dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    calls = (step for step, sync in trace.syncs.items() if sync.action in CALLS)
    for step in sorted(calls, key=run.origins.__getitem__):
        (action, target, *_), actor = trace.syncs[step], run.actors[step]
        link = (actor, target) if action == "send" else (target, actor) if action == "recv" else (target,)
        sides[trace.syncs[step].communicator, link][actor if action == "collective" else action].append(step)
    if not sides:
        return
    needs = defaultdict(list)
    for a, b in (
        *trace.matching,
        *(pair for lane in classes(trace.stream_ids).values() for pair in pairwise(lane)),
    ):
        needs[b].append(a)
    meetings = []
    for (_, link), made in sides.items():
        names = link[0] if len(link) == 1 else ("send", "recv")
        for meeting in zip_longest(*(made[name] for name in names)):
            begun = [step for step in meeting if step is not None]
            said = {trace.syncs[step].values for step in begun}
            if len(said) > 1 and any(len(set(values) - {None}) > 1 for values in zip(*said)):
                yield "mismatch"
            if len(begun) < len(meeting):
                yield "deadlock"
            elif names == ("send", "recv") and not before(*begun):
                yield "the run"
            meetings.append(begun)
    # Each meeting is one more node, between what its calls need and their ends. A message is one edge
    # between two lanes. Any other edge within a meeting says that an actor waits for itself.
    lanes = trace.stream_ids
    awaited = [
        [
            need
            for step in begun
            for need in needs[step]
            if need not in begun or lanes[need] == lanes[step] or needs[step].count(need) > 1
        ]
        for begun in meetings
    ]
    if any(max(each, default=-1) >= min(begun) for each, begun in zip(awaited, meetings)):
        edges = [(a, b) for b, each in needs.items() for a in each]
        for node, (each, begun) in enumerate(zip(awaited, meetings), len(trace)):
            edges += [*((need, node) for need in each), *((node, step) for step in begun)]
        if len(topological(adjacency(size := len(trace) + len(meetings), edges))) < size:
            yield "deadlock"
