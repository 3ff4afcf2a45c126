"""Weighted MaxSAT over links, guided by cores, with the rules added as lazy cuts."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator
from itertools import count

from ordain.engines.partition import greedy
from ordain.engines.partition.links import Links, eliminate
from ordain.engines.partition.problem import Best
from ordain.engines.partition.reduce import open_nets
from ordain.engines.partition.relations import Labels
from ordain.engines.partition.sat import FALSE, Z3, Sat

_ROUND_EVERY = 8  # models


def minimise(best: Best, shared: Z3) -> Iterator[None]:
    """The OLL algorithm, heavy wishes first. Z3's optimiser keeps no time limit, and restarts at each cut.

    A core raises the lower bound by its least weight, and is replaced by the wish that at most one of it
    fails. A legal model that grants every remaining wish costs no more than that bound.
    """
    problem = best.problem
    elimination = eliminate(problem)
    if elimination is None and problem.nets is None:
        return
    links = Links(sat := Sat(shared), problem)
    if elimination and problem.acyclic:
        yield from links.order(elimination)
    wishes: Counter[int] = Counter()
    lower = 0
    if problem.nets is None:
        wishes.update(links.followers(elimination or []))
    else:
        lower = sum(net.weight for net in problem.nets)
        for net in open_nets(problem):
            wishes[links.all([links.variable[edge] for edge in net.edges])] += net.weight
            lower -= net.weight
    counting: dict[int, tuple[tuple[int, ...], int]] = {}
    deferred: list[tuple[tuple[int, ...], int, int]] = []
    level = _next_level(wishes, math.inf)
    models = count(1)
    while not best.settled:
        if (yield from sat.solve([wish for wish, weight in wishes.items() if weight >= level])):
            objections = best.offer(labels := links.read())
            for position, (clause, _) in enumerate(links.clauses(objections), 1):
                sat.add(*clause)
                if not position % 256:
                    yield
            if not best.settled and not next(models) % _ROUND_EVERY:
                _round_off(best, labels)
            if objections:
                continue
            if not deferred:
                level = _next_level(wishes, level)
            for failures, allowed, weight in deferred:
                if (excess := sat.at_least(failures, allowed + 1)) != FALSE:
                    wishes[-excess] += weight
                    counting[-excess] = (failures, allowed)
            deferred.clear()
        elif core := sat.core():
            weight = min(wishes[wish] for wish in core)
            lower += weight
            wishes.subtract(dict.fromkeys(core, weight))
            failures = tuple(-wish for wish in core)
            sat.add(*failures)
            deferred.append((failures, 1, weight))
            deferred += [(counting[w][0], counting[w][1] + 1, weight) for w in core if w in counting]
            best.bound(lower)
        else:
            best.bound(math.inf)


def _next_level(wishes: Counter[int], level: float) -> int:
    """Takes in the heaviest wish still left out, and all that weigh at least half as much."""
    return (max((weight for weight in wishes.values() if weight < level), default=0) + 1) // 2 or 1


def _round_off(best: Best, labels: Labels) -> None:
    """Offers a greedy partition that follows the model as far as it is legal."""
    problem = best.problem
    wanted = sorted(greedy.wishes(problem), key=lambda nodes: len({labels[node] for node in nodes}) > 1)
    best.offer(greedy.merged(problem, range(len(problem)), wanted))
