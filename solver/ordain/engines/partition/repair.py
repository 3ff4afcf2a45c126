"""Good partitions under rules of no special shape, found by trial: only the judge can say what is legal."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise

from ordain.engines.partition import greedy
from ordain.engines.partition.problem import Best, Nogood, Problem
from ordain.engines.partition.relations import Labels
from ordain.model.digraph import adjacency, topological


def repair(best: Best, labels: Labels) -> Iterator[None]:
    """Dissolves the groups of a candidate that the judge blames, then merges again what it lets merge."""
    while objections := best.offer(labels):
        yield
        if not (blamed := _blamed(labels, objections)):
            if best.labels is None:
                return
            labels = best.labels
        labels = [node if label in blamed else label for node, label in enumerate(labels)]
    tried: set[frozenset[tuple[int, int]]] = set()
    while not best.settled and (batch := _merges(best.problem, labels, tried)):
        while batch:
            yield
            trial = greedy.merged(best.problem, labels, batch)
            if not (objections := best.offer(trial)):
                labels = trial
                break
            blamed = _blamed(trial, objections)
            innocent = [nodes for nodes in batch if trial[nodes[0]] not in blamed]
            batch = innocent if len(innocent) < len(batch) else batch[: len(batch) // 2]


def _blamed(labels: Labels, objections: Sequence[Nogood]) -> set[int]:
    return {labels[u] for nogood in objections for u, _ in nogood.together}


def _merges(problem: Problem, labels: Labels, tried: set[frozenset[tuple[int, int]]]) -> list[Sequence[int]]:
    """Merges not tried yet, no two of which share a group, so that one evaluation can judge them all."""
    wanted = greedy.wishes(problem)
    if problem.nets is None and not problem.joined:
        between = ((labels[u], labels[v]) for u, v in problem.kinds if labels[u] != labels[v])
        order = topological(adjacency(len(problem), between))
        wanted += pairwise(node for node in order if labels[node] == node and problem.supported[node])
    size, busy, batch = Counter(labels), set[int](), []
    for nodes in wanted:
        groups = {labels[node] for node in nodes}
        key = frozenset((group, size[group]) for group in groups)
        if len(groups) > 1 and busy.isdisjoint(groups) and key not in tried:
            tried.add(key)
            busy |= groups
            batch.append(nodes)
    return batch
