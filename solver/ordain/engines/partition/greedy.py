"""Quick partitions that respect order, connection and limits. They prove nothing."""

from __future__ import annotations

import heapq
from collections.abc import Iterable, Sequence

from ordain.engines.finite import mask_of
from ordain.engines.partition.problem import CUT, JOIN, Problem
from ordain.engines.partition.relations import Labels
from ordain.model.digraph import adjacency, classes, components, topological
from ordain.model.progress import remaining


def wishes(problem: Problem) -> list[Sequence[int]]:
    """The sets of nodes worth merging, the heaviest tensors first."""
    nets = sorted(problem.nets or (), key=lambda net: -net.weight)
    return [*(net.nodes for net in nets), *problem.joins]


def merged(problem: Problem, start: Labels, wanted: Iterable[Sequence[int]]) -> Labels:
    """From a legal partition, merges each set of nodes in turn, with all between them, where it may."""
    groups = _Groups(problem, start)
    for position, nodes in enumerate(wanted, 1):
        if not position % 1024 and not remaining():
            break
        if len(seeds := {groups.label[node] for node in nodes}) > 1:
            groups.merge(seeds)
    least: dict[int, int] = {}
    return [least.setdefault(label, node) for node, label in enumerate(groups.label)]


class _Groups:
    """The graph of groups, with a topological order kept up as in Pearce and Kelly's algorithm."""

    def __init__(self, problem: Problem, labels: Labels) -> None:
        self.problem, self.label, self.members = problem, list(labels), classes(labels)
        self.after: list[dict[int, int]] = [{} for _ in labels]
        self.before: list[dict[int, int]] = [{} for _ in labels]
        for u, v, kind in problem.edges:
            self._link(labels[u], labels[v], kind)
        self.place = {group: place for place, group in enumerate(topological(self.after))}
        limited = self.members.items() if problem.limits else ()
        self.mask = {group: (nodes[0], mask_of(n - nodes[0] for n in nodes)) for group, nodes in limited}
        """Each group's first node, and its members as a bit set that starts there."""
        self.held = {group: {k for node in nodes for k in problem.held[node]} for group, nodes in limited}

    def merge(self, seeds: set[int]) -> None:
        if not self.problem.acyclic:
            if self._may_merge(seeds):
                self._unite(seeds)
            return
        low, high = min(self.place[g] for g in seeds), max(self.place[g] for g in seeds)
        later, earlier = self._reach(seeds, self.after, low, high), self._reach(seeds, self.before, low, high)
        if self._may_merge(hull := later & earlier):
            places = sorted(self.place[group] for group in later | earlier)
            head, tail = (sorted(side - hull, key=self.place.__getitem__) for side in (earlier, later))
            self.place.update(zip([*head, self._unite(hull)], places))
            self.place.update(zip(reversed(tail), reversed(places)))

    def _reach(self, seeds: set[int], edges: list[dict[int, int]], low: int, high: int) -> set[int]:
        seen, stack = set(seeds), list(seeds)
        while stack:
            for group in edges[stack.pop()]:
                if group not in seen and low <= self.place[group] <= high:
                    seen.add(group)
                    stack.append(group)
        return seen

    def _may_merge(self, groups: set[int]) -> bool:
        if not all(self.problem.supported[group] for group in groups):
            return False
        number = {group: position for position, group in enumerate(groups)}
        inner = [
            (number[a], number[b], self.after[a][b]) for a in groups for b in self.after[a].keys() & groups
        ]
        if any(kind == CUT for _, _, kind in inner):
            return False
        if self.problem.joined and any(components(len(groups), (e[:2] for e in inner if e[2] == JOIN))):
            return False
        if not self.problem.limits:
            return True
        first, members = self._joint_mask(groups)
        return not self.problem.exceeds({k for group in groups for k in self.held[group]}, members, first)

    def _joint_mask(self, groups: set[int]) -> tuple[int, int]:
        masks = [self.mask[group] for group in groups]
        first = min(masks)[0]
        return first, sum(mask << start - first for start, mask in masks)

    def _unite(self, groups: set[int]) -> int:
        host = max(groups, key=lambda group: len(self.members[group]))
        if self.problem.limits:
            self.mask[host] = self._joint_mask(groups)
        for group in groups - {host}:
            for node in self.members[group]:
                self.label[node] = host
            self.members[host] += self.members.pop(group)
            for other, kind in self.after[group].items():
                del self.before[other][group]
                self._link(host, other, kind)
            for other, kind in self.before[group].items():
                del self.after[other][group]
                self._link(other, host, kind)
            if self.problem.limits:
                del self.mask[group]
                self.held[host] |= self.held.pop(group)
        return host

    def _link(self, a: int, b: int, kind: int) -> None:
        if a != b:
            self.after[a][b] = self.before[b][a] = max(kind, self.after[a].get(b, kind))


def scheduled(problem: Problem) -> Labels:
    """Fills one group after another with the ready nodes that fit, joined or not."""
    labels = list(range(len(problem)))
    successors = problem.successors if problem.acyclic else adjacency(len(problem), ())
    waiting = [0] * len(problem)
    for targets in successors:
        for target in targets:
            waiting[target] += 1

    def released(node: int) -> Iterable[int]:
        for target in successors[node]:
            waiting[target] -= 1
            if not waiting[target]:
                yield target

    ready = [node for node, count in enumerate(waiting) if not count]
    while ready:
        for node in ready:
            if not problem.supported[node]:
                ready.extend(released(node))
        queue, ready = sorted(node for node in ready if problem.supported[node]), []
        group: list[int] = []
        members, held = 0, set[int]()
        while queue:
            node = heapq.heappop(queue)
            holding = held.union(problem.held[node])
            if not problem.supported[node] or (group and problem.exceeds(holding, members | 1 << node)):
                ready.append(node)
                continue
            group.append(node)
            members, held = members | 1 << node, holding
            labels[node] = group[0]
            for target in released(node):
                heapq.heappush(queue, target)
    return labels
