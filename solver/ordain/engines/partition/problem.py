"""A partitioning problem in plain numbers, and what is wrong with a candidate for it."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from typing import NamedTuple

from ordain.algebra.rules import Rule
from ordain.engines.finite import bits, mask_of
from ordain.engines.partition.relations import Labels
from ordain.model.digraph import adjacency, classes, cycles
from ordain.model.graph import Edge

# An edge may only order its ends, or also join them into a group, or be sure to run between two groups.
# Of parallel edges the greatest kind counts.
ORDER, JOIN, CUT = range(3)


class Limit(NamedTuple):
    """A group with one of `holders` has at most `cap` of `counted`. Both are bit sets."""

    cap: int
    holders: int
    counted: int
    rule: Rule


class Net(NamedTuple):
    """A tensor, which costs `weight` unless all of `nodes` share a group."""

    weight: int
    nodes: tuple[int, ...]
    edges: tuple[Edge, ...]


class Violation(NamedTuple):
    """A broken rule, with a witness as `FiniteEvaluator.witnesses` gives it."""

    rule: Rule
    witness: tuple[int, ...]


class Nogood(NamedTuple):
    """No legal partition has all these pairs together and all those apart."""

    together: tuple[Edge, ...]
    apart: tuple[Edge, ...]
    violation: Violation


@dataclass(frozen=True)
class Problem:
    supported: tuple[bool, ...]
    edges: tuple[tuple[int, int, int], ...]
    """Source, target and kind, sorted. Each source is less than its target."""
    acyclic: Rule | None
    joined: bool
    """Only groups that JOIN edges hold together need be considered."""
    limits: tuple[Limit, ...] = ()
    nets: tuple[Net, ...] | None = None
    """None where the cost is the number of groups."""
    judge: Callable[[Labels], Iterable[Nogood]] | None = None
    """Stands for the rules of no special shape."""

    def __len__(self) -> int:
        return len(self.supported)

    @cached_property
    def kinds(self) -> dict[Edge, int]:
        return {(u, v): kind for u, v, kind in self.edges}

    @cached_property
    def joins(self) -> list[Edge]:
        return [(u, v) for u, v, kind in self.edges if kind == JOIN]

    @cached_property
    def successors(self) -> list[list[int]]:
        return adjacency(len(self), self.kinds)

    @cached_property
    def held(self) -> list[list[int]]:
        """For each node, the positions of the limits that it holds."""
        pairs = ((node, k) for k, limit in enumerate(self.limits) for node in bits(limit.holders))
        return adjacency(len(self), pairs)

    @cached_property
    def _counted(self) -> list[bytes]:
        return [limit.counted.to_bytes(len(self) // 8 + 1, "little") for limit in self.limits]

    def exceeds(self, held: Iterable[int], members: int, first: int = 0) -> bool:
        """Whether a group is over a limit that it holds. Bit k of `members` is for the node `first + k`."""
        span, members = slice(first // 8, (first + members.bit_length()) // 8 + 1), members << first % 8
        return any(
            (int.from_bytes(self._counted[k][span], "little") & members).bit_count() > self.limits[k].cap
            for k in held
        )

    def cost(self, labels: Labels) -> int:
        if self.nets is None:
            return sum(free and labels[node] == node for node, free in enumerate(self.supported))
        return sum(net.weight for net in self.nets if any(labels[u] != labels[v] for u, v in net.edges))

    def objections(self, labels: Labels) -> list[Nogood]:
        """Empty exactly when the partition is legal, given that it is `joined` where it has to be."""
        return [
            *self._cycles(labels),
            *self._cardinalities(labels),
            *(self.judge(labels) if self.judge else ()),
        ]

    def _cycles(self, labels: Labels) -> Iterator[Nogood]:
        if self.acyclic is None:
            return
        crossing = {(labels[u], labels[v]): (u, v) for u, v in self.kinds if labels[u] != labels[v]}
        for cycle in cycles(adjacency(len(self), crossing), lambda node: not self.supported[node]):
            edges = [crossing[pair] for pair in zip(cycle, cycle[1:] + cycle[:1])]
            first = edges.index(min(edges))
            edges = edges[first:] + edges[:first]
            inner = tuple((a[1], b[0]) for a, b in zip(edges, edges[1:] + edges[:1]) if a[1] != b[0])
            violation = Violation(self.acyclic, tuple(dict.fromkeys(node for edge in edges for node in edge)))
            # With these pairs together, the whole cycle has to lie in one group.
            for edge in [edge for edge in edges if self.kinds[edge] == CUT][:1] or edges:
                yield Nogood(inner, (edge,), violation)

    def _cardinalities(self, labels: Labels) -> Iterator[Nogood]:
        if not self.limits:
            return
        for group in classes(labels).values():
            held, first = {k for node in group for k in self.held[node]}, group[0]
            if not self.exceeds(held, mask_of(node - first for node in group), first):
                continue
            members = mask_of(group)
            for holder in group:
                for k in self.held[holder]:
                    if self.exceeds([k], members):
                        cap, _, counted, rule = self.limits[k]
                        excess = list(islice(self._nearest(holder, counted & members, members), cap + 1))
                        pairs = tuple((holder, node) for node in excess if node != holder)
                        yield Nogood(pairs, (), Violation(rule, (holder, *sorted(excess))))

    @cached_property
    def _neighbours(self) -> list[list[int]]:
        return adjacency(len(self), [*self.joins, *((v, u) for u, v in self.joins)])

    def _nearest(self, start: int, wanted: int, members: int) -> Iterator[int]:
        """The wanted members of a group, nearest first, which makes for short clauses."""
        queue, unseen = [start], members & ~(1 << start)
        yield from bits(wanted & 1 << start)
        for node in queue:
            for neighbour in self._neighbours[node]:
                if unseen >> neighbour & 1:
                    unseen ^= 1 << neighbour
                    queue.append(neighbour)
                    yield from bits(wanted & 1 << neighbour)
        yield from bits(wanted & unseen)


@dataclass
class Best:
    """The cheapest legal partition so far, and a cost that none is below: infinite where none is legal."""

    problem: Problem
    labels: Labels | None = None
    cost: float = math.inf
    lower: float = 0
    chain: tuple[int, ...] = field(default=(), repr=False)
    """Nodes along one path, no two of which can share a group."""
    learnt: list[Nogood] = field(default_factory=list, repr=False)
    """The objections to the candidates so far."""

    @property
    def settled(self) -> bool:
        return self.lower >= self.cost

    def offer(self, labels: Labels) -> list[Nogood]:
        """Keeps a candidate if it is legal and better, and returns the objections to it."""
        objections = self.problem.objections(labels)
        self.learnt += objections
        if not objections and (cost := self.problem.cost(labels)) < self.cost:
            self.labels, self.cost = labels, cost
        return objections

    def bound(self, lower: float) -> None:
        self.lower = max(self.lower, lower)
