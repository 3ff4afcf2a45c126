"""Choosing the method for a problem, and running it a turn at a time."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

from ordain.engines.partition import greedy, levels, maxsat, reduce, slots, sweep
from ordain.engines.partition.problem import CUT, JOIN, Best, Problem
from ordain.engines.partition.repair import repair
from ordain.engines.partition.sat import Z3
from ordain.model.digraph import classes

_TURNS = 100  # that one block takes before the next has its own


def improve(best: Best) -> Iterator[None]:
    """Works until `best` is settled or no method is left, yielding between short turns."""
    problem, shared = best.problem, Z3()
    if problem.judge or problem.limits:
        objections = best.offer(range(len(problem)))
        if any(not nogood.together and not nogood.apart for nogood in objections):
            best.bound(math.inf)
            return
    if problem.judge:
        yield from _judged(best, shared)
    elif problem.joined:
        yield from _by_blocks(best, shared)
    elif problem.acyclic and not problem.limits:
        # One group for each level is legal, and one path has as many stretches as there are levels.
        best.offer(levels.by_level(problem, levels.earliest(problem)))
        best.chain = levels.longest_chain(problem, [n for n, free in enumerate(problem.supported) if free])
        best.bound(len(best.chain))
    else:
        best.problem = reduce.prune(problem)
        _estimate(best)
        yield
        yield from slots.minimise(best, shared)


def _judged(best: Best, shared: Z3) -> Iterator[None]:
    problem = best.problem = reduce.prune(best.problem)
    # With fewer rules the optimum is no greater, and it is often legal still.
    if problem.joined or problem.nets is None:
        relaxed = Best(replace(problem, judge=None))
    else:
        edges = tuple((u, v, max(kind, JOIN)) for u, v, kind in problem.edges)
        relaxed = Best(replace(problem, judge=None, joined=True, edges=edges))
    yield from islice(improve(relaxed), 10 * _TURNS)
    best.bound(relaxed.lower)
    if relaxed.labels is not None:
        yield from repair(best, relaxed.labels)
    if not best.settled:
        method = maxsat if problem.joined or problem.nets is not None else slots
        yield from method.minimise(best, shared)


def _estimate(best: Best) -> None:
    """Greedy partitions, and the bound that needs no search."""
    problem = best.problem
    if problem.nets is None:
        best.bound(levels.fewest_groups(problem))
    else:
        best.bound(sum(net.weight for net in problem.nets) - sum(n.weight for n in reduce.open_nets(problem)))
    if problem.nets is None and not problem.joined:
        best.offer(greedy.scheduled(problem))
    elif problem.nets is None and problem.acyclic and not problem.limits:
        # An ordering edge ends a level here, as it could close a cycle among the pieces of one.
        strict = replace(
            problem, edges=tuple((u, v, JOIN if k == JOIN else CUT) for u, v, k in problem.edges)
        )
        for level in (levels.earliest, levels.following):
            if not best.settled:
                best.offer(greedy.merged(problem, levels.by_level(problem, level(strict)), problem.joins))
    else:
        best.offer(greedy.merged(problem, range(len(problem)), greedy.wishes(problem)))


def _exactly(best: Best, shared: Z3) -> Iterator[None]:
    yield from sweep.minimise(best)
    if not best.settled:
        yield from maxsat.minimise(best, shared)


def _by_blocks(best: Best, shared: Z3) -> Iterator[None]:
    image, problem = reduce.contract(best.problem)
    originals = classes(image)
    labels = [originals[node][0] for node in image]
    solved: dict[Problem, tuple[Best, list[list[int]]]] = {}
    for members, block in reduce.blocks(problem):
        solved.setdefault(block, (Best(block), []))[1].append(members)

    def copy_out(part: Best, places: list[list[int]]) -> None:
        assert part.labels is not None, "with no judge, the greedy partition is legal"
        for members in places:
            for group in classes(part.labels).values():
                nodes = [node for inner in group for node in originals[members[inner]]]
                least = min(nodes)
                for node in nodes:
                    labels[node] = least

    for part, places in solved.values():
        _estimate(part)
        copy_out(part, places)
    best.labels, best.cost = labels, best.problem.cost(labels)
    bound = best.cost - sum((part.cost - part.lower) * len(places) for part, places in solved.values())
    best.bound(bound)
    yield
    unsettled = sorted(
        (each for each in solved.values() if not each[0].settled), key=lambda e: len(e[0].problem)
    )
    queue = deque((part, places, _exactly(part, shared)) for part, places in unsettled)
    while queue:
        part, places, work = queue.popleft()
        for _ in range(_TURNS):
            cost, lower = part.cost, part.lower
            finished = next(work, True)
            best.bound(bound := bound + (part.lower - lower) * len(places))
            if part.cost < cost:
                best.cost -= (cost - part.cost) * len(places)
                copy_out(part, places)
            yield
            if finished:
                break
        else:
            queue.append((part, places, work))
