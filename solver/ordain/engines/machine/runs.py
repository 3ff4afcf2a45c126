"""A trace with actors as the trace of one of its runs, which the indexed engine can judge."""

from __future__ import annotations

from array import array
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from ordain.engines.machine.execution import Execution
from ordain.engines.machine.graph import Graph
from ordain.model import progress
from ordain.model import trace as t
from ordain.model.trace import Run, TraceData

_DESCRIBED = 16


@progress.without_collection()
def run_of(trace: TraceData) -> TraceData:
    """Its steps stand in the order in which they ended, and then those that began and never ended.

    Each lane is an actor of its own there, and `matching` has every edge between two lanes.
    """
    if trace.run or not (trace.hosts or trace.syncs):
        return trace
    graph = Graph(replace(trace, hosts=trace.hosts or [0] * len(trace.streams)))
    run = strict = Execution(graph, buffered=False)
    has_streams = any(stream != t.HOST for _, stream in trace.owners.values()) and not trace.barriers
    if has_streams or (strict.blocked and graph.partners):  # with buffers it may go further, and show more
        run = Execution(graph, buffered=True, in_issue_order=has_streams)
    nodes = [*run.order, *run.blocked]
    nodes += sorted(strict.blocked.keys() - set(nodes))
    place = dict(zip(nodes, range(len(nodes))))
    lanes, labels = _lanes(graph, run, nodes)
    steps = [graph.steps[node] for node in nodes]
    relations: dict[str, list[tuple[int, int]]] = defaultdict(list)
    for name, a, b in _relations(graph, run):
        relations[name].append((place[a], place[b]))
    surplus = (barrier.surplus(graph.syncs) for barrier in run.barriers.values())
    stuck = sorted(strict.blocked, key=graph.steps.__getitem__)
    columns = _accesses(
        trace, {graph.steps[node]: k for k, node in enumerate(run.order) if node not in graph.starts}
    )
    copied: dict[str, Any] = {
        name: array("i", map(getattr(trace, name).__getitem__, steps)) for name in _COPIED
    }
    return replace(
        trace,
        **copied,
        kinds=array("i", map(graph.kind, nodes)),
        stream_ids=array("i", lanes),
        access_steps=columns[0],
        access_modes=columns[1],
        access_places=columns[2],
        streams=labels,
        hosts=range(len(labels)),
        roles={},
        meta={},
        syncs={k: graph.syncs[node] for k, node in enumerate(nodes) if graph.syncs[node].action},
        matching=[
            (place[need], k)
            for k, node in enumerate(nodes)
            for need in (*graph.needs[node], *run.met.get(node, ()))
            if place.get(need, k) < k and lanes[place[need]] != lanes[k]
        ],
        run=Run(
            steps,
            [graph.actor(node) for node in nodes],
            len(run.order),
            {place[node]: phase for node, phase in run.phases.items()},
            dict(relations),
            {place[node]: strict.awaited(node) if k < _DESCRIBED else "" for k, node in enumerate(stuck)},
            [place[node] for node in surplus if node is not None],
        ),
    )


_COPIED = ("name_ids", "event_ids", "lines", "site_ids")


def _accesses(trace: TraceData, ended: dict[int, int]) -> list[array[int]]:
    """The three columns of the accesses of the steps that have ended, with their new numbers."""
    moved = np.full(len(trace), -1, np.int32)
    moved[list(ended)] = list(ended.values())
    steps, places = moved[np.asarray(trace.access_steps)], np.array(trace.access_places, np.int32)
    results = places < 0
    places[results] = ~moved[~places[results]]
    kept = np.flatnonzero((steps >= 0) & ~(results & (places >= 0)))
    kept = kept[np.argsort(steps[kept], kind="stable")]
    return [array("i", column[kept].tolist()) for column in (steps, np.asarray(trace.access_modes), places)]


def _lanes(graph: Graph, run: Execution, nodes: list[int]) -> tuple[list[int], list[str]]:
    """The number of each node's lane, and each lane's name.

    The n-th copy of a phase follows the n-th of the phase before, or else its start shows an
    overrun. Two sends, which only read, may share a lane if their receives do, as that orders nothing else.
    """
    trace, copies, keys = graph.trace, Counter[Hashable](), list[Hashable]()
    for node in nodes:
        sync, lane = graph.syncs[node], graph.lanes[node]
        if sync.action == "signal":
            copies[phase := (sync.target, run.phases[node], graph.actor(node))] += 1
            lane = ("copy", sync.target, copies[phase], graph.actor(node))
        elif sync.action == "send" and sync.group is not None and not trace.groups.get(sync.group):
            receive = graph.partners[node][1]
            if receive in run.met and receive is not None:
                lane = ("send", graph.actor(node), sync.group, graph.lanes[receive])
        keys.append(lane if node not in run.blocked or isinstance(lane, int) else ("blocked", node))
    numbers: dict[Hashable, int] = {0: 0}
    labels = [t.HOST]
    for node, lane in zip(nodes, keys):
        if lane not in numbers:
            numbers[lane] = len(labels)
            stream, group = trace.streams[trace.stream_ids[graph.steps[node]]], graph.syncs[node].group
            ordered = group is not None and trace.groups.get(group)
            labels.append(stream if isinstance(lane, int) else f"{stream}.{group if ordered else 'async'}")
    return [numbers[lane] for lane in keys], labels


def _relations(graph: Graph, run: Execution) -> Iterator[tuple[str, int, int]]:
    for barrier in run.barriers.values():
        yield from barrier.orders(graph.syncs, lambda node: graph.trace.stream_ids[graph.steps[node]])
    for node, meeting in graph.partners.items():
        first = meeting[0] if run.has_begun(meeting[0]) else next(filter(run.has_begun, meeting), None)
        if first is not None and first != node and run.has_begun(node):
            yield "meets", first, node
            mine, theirs = graph.syncs[node].values, graph.syncs[first].values
            if mine == theirs or all(a == b or None in (a, b) for a, b in zip(mine, theirs)):
                yield "alike", first, node
