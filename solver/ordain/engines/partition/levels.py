"""Counting the stretches of supported nodes along paths, which bounds the number of groups."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from ordain.engines.finite import mask_of
from ordain.engines.partition.problem import CUT, Problem
from ordain.engines.partition.relations import Labels
from ordain.model.digraph import classes, components


def earliest(problem: Problem) -> list[int]:
    """For each node, the most stretches that one path completes before it."""
    level = [0] * len(problem)
    for u, v, kind in problem.edges:
        level[v] = max(level[v], level[u] + (kind == CUT and problem.supported[u]))
    return level


def following(problem: Problem) -> list[int]:
    """For each node, the most stretches that one path starts after it."""
    level = [0] * len(problem)
    for u, v, kind in reversed(problem.edges):
        level[u] = max(level[u], level[v] + (kind == CUT and problem.supported[v]))
    return level


def by_level(problem: Problem, level: Sequence[int]) -> Labels:
    """A group for each level, split into its connected pieces where the problem is joined."""
    if problem.joined:
        return components(len(problem), ((u, v) for u, v in problem.joins if level[u] == level[v]))
    first: dict[int, int] = {}
    return [first.setdefault(level[n], n) if free else n for n, free in enumerate(problem.supported)]


def longest_chain(problem: Problem, members: Sequence[int]) -> tuple[int, ...]:
    """The most of these supported nodes that lie on one path with a CUT edge after each but the last.

    A group that held two of them would be on a cycle.
    """
    if not members:
        return ()
    counted, last = set(members), members[-1]
    reached: dict[int, tuple[int, int]] = dict.fromkeys(members, (0, -1))  # how many so far, and the latest
    for u in range(members[0], last):
        if u in reached:
            for v in problem.successors[u]:
                ends = u in counted and problem.kinds[u, v] == CUT
                state = (reached[u][0] + 1, u) if ends else reached[u]
                if v <= last and (v not in reached or state[0] > reached[v][0]):
                    reached[v] = state
    chain = [max(members, key=lambda node: reached[node][0])]
    while reached[chain[-1]][0]:
        chain.append(reached[chain[-1]][1])
    return tuple(reversed(chain))


def fewest_groups(problem: Problem) -> int:
    """A lower bound on the number of groups."""
    labels = components(len(problem), problem.joins) if problem.joined else [0] * len(problem)
    pieces = ([node for node in piece if problem.supported[node]] for piece in classes(labels).values())
    return sum(max(_needs(problem, piece)) for piece in pieces if piece)


def _needs(problem: Problem, members: Sequence[int]) -> Iterable[int]:
    yield len(longest_chain(problem, members)) if problem.acyclic else 1
    if problem.limits:
        inside = mask_of(members)
        for k in {k for node in members for k in problem.held[node]}:
            cap, holders, counted, _ = problem.limits[k]
            yield -(-(holders & counted & inside).bit_count() // max(cap, 1))
