"""Algorithms on a directed graph given as successor lists. None of them recurses."""

from __future__ import annotations

import heapq
from collections import deque
from collections.abc import Callable, Collection, Iterable, Sequence

Successors = Sequence[Collection[int]]


def adjacency(count: int, edges: Iterable[tuple[int, int]]) -> list[list[int]]:
    successors: list[list[int]] = [[] for _ in range(count)]
    for source, target in edges:
        successors[source].append(target)
    return successors


def topological(successors: Successors) -> list[int]:
    """The order that always takes the least ready node. It lacks the nodes on or after a cycle."""
    waiting = [0] * len(successors)
    for targets in successors:
        for target in targets:
            waiting[target] += 1
    ready = [node for node, count in enumerate(waiting) if not count]
    order = []
    while ready:
        order.append(node := heapq.heappop(ready))
        for target in successors[node]:
            waiting[target] -= 1
            if not waiting[target]:
                heapq.heappush(ready, target)
    return order


def strong_components(successors: Successors) -> list[list[int]]:
    """Tarjan's algorithm. Each component is sorted, and comes after every other that it reaches."""
    done = len(successors) + 1
    low = [0] * len(successors)
    stack: list[int] = []
    found = []
    for root in range(len(successors)):
        if low[root]:
            continue
        stack.append(root)
        low[root] = len(stack)
        calls = [(root, len(stack), iter(successors[root]))]
        while calls:
            node, height, targets = calls[-1]
            for target in targets:
                if not low[target]:
                    stack.append(target)
                    low[target] = len(stack)
                    calls.append((target, len(stack), iter(successors[target])))
                    break
                low[node] = min(low[node], low[target])
            else:
                calls.pop()
                if low[node] == height:
                    found.append(sorted(stack[height - 1 :]))
                    del stack[height - 1 :]
                    for member in found[-1]:
                        low[member] = done
                else:
                    low[calls[-1][0]] = min(low[calls[-1][0]], low[node])
    return found


def shortest_path(successors: Callable[[int], Iterable[int]], start: int, goal: int) -> list[int]:
    """A shortest path of at least one edge, with both its ends; empty where there is none."""
    parent: dict[int, int] = {}
    queue = deque([start])
    while queue and goal not in parent:
        node = queue.popleft()
        for target in successors(node):
            if target not in parent:
                parent[target] = node
                queue.append(target)
    if goal not in parent:
        return []
    path = [goal, parent[goal]]
    while path[-1] != start:
        path.append(parent[path[-1]])
    return path[::-1]


def cycles(successors: Successors, prefer: Callable[[int], bool] = lambda _: False) -> list[list[int]]:
    """One short cycle in each strong component, from a preferred node where it has one."""
    if len(topological(successors)) == len(successors):  # the usual case, and much the quicker test
        return []
    found = []
    for component in strong_components(successors):
        start = next(filter(prefer, component), component[0])
        if len(component) > 1 or start in successors[start]:
            members = set(component)
            inside = {node: [t for t in successors[node] if t in members] for node in component}
            found.append(shortest_path(inside.__getitem__, start, start)[:-1])
    return sorted(found)


def components(count: int, links: Iterable[tuple[int, int]]) -> list[int]:
    """For each node, the least node that links join it to, whichever way they point."""
    leader = list(range(count))
    for a, b in links:
        while leader[a] != a:
            leader[a] = leader[leader[a]]
            a = leader[a]
        while leader[b] != b:
            leader[b] = leader[leader[b]]
            b = leader[b]
        leader[max(a, b)] = min(a, b)
    for node in range(count):
        leader[node] = leader[leader[node]]
    return leader


def classes(labels: Iterable[int]) -> dict[int, list[int]]:
    """The positions that hold each label."""
    members: dict[int, list[int]] = {}
    for position, label in enumerate(labels):
        members.setdefault(label, []).append(position)
    return members
