"""A partition as the components of chosen links, with a Boolean for each link."""

from __future__ import annotations

import heapq
from collections.abc import Iterable, Iterator
from itertools import combinations, pairwise, permutations

from ordain.engines.partition.problem import CUT, JOIN, Nogood, Problem
from ordain.engines.partition.relations import Labels
from ordain.engines.partition.sat import FALSE, TRUE, Sat
from ordain.model.digraph import adjacency, components, shortest_path
from ordain.model.graph import Edge

_MAX_TRIANGLES = 150_000

Elimination = list[tuple[int, list[int]]]


class Links:
    """The links are the JOIN edges and, unless the problem is joined, each other pair that a clause needs.

    Each legal partition satisfies every clause, with a link true exactly if its ends share a group.
    """

    def __init__(self, sat: Sat, problem: Problem) -> None:
        self.sat, self.problem = sat, problem
        self.variable = {edge: sat.fresh() for edge in problem.joins}
        self.chosen: dict[Edge, int] = {}
        self._labels: Labels = ()

    def read(self) -> Labels:
        """The partition in the solver's model."""
        true = self.sat.true_among(self.variable.values())
        self.chosen = {edge: variable for edge, variable in self.variable.items() if variable in true}
        self._labels = components(len(self.problem), self.chosen)
        return self._labels

    def clauses(self, nogoods: Iterable[Nogood]) -> Iterator[tuple[tuple[int, ...], Nogood]]:
        """For each objection to the partition just read, a clause that its model falsifies."""
        neighbours = adjacency(len(self.problem), [*self.chosen, *((v, u) for u, v in self.chosen)])
        seen = set()
        for nogood in nogoods:
            literals = {literal for pair in nogood.apart for literal in self.joining(*pair)}
            for u, v in nogood.together:
                path = shortest_path(neighbours.__getitem__, u, v)
                literals.update(-self.chosen[_pair(*step)] for step in pairwise(path))
            if (clause := tuple(sorted(literals))) not in seen:
                seen.add(clause)
                yield clause, nogood

    def joining(self, u: int, v: int) -> list[int]:
        """Links of which one must become true for two nodes that are now apart to share a group."""
        problem, pair = self.problem, _pair(u, v)
        if not (problem.supported[u] and problem.supported[v]) or problem.kinds.get(pair) == CUT:
            return []
        if pair not in self.variable and not problem.joined:
            self.variable[pair] = self.sat.fresh()
        if pair in self.variable:
            return [self.variable[pair]]
        labels = self._labels
        borders = (
            [link for (a, b), link in self.variable.items() if (labels[a] == side) != (labels[b] == side)]
            for side in (labels[u], labels[v])
        )
        return min(borders, key=len)

    def order(self, elimination: Elimination) -> Iterator[None]:
        """Says that the groups have an order, with ranks compared only along the edges of a chordal graph.

        There a total relation that is transitive on every triangle extends to an order of all the nodes.
        """
        no_later: dict[Edge, int] = {}
        for u, v, kind in self.problem.edges:
            no_later[u, v] = TRUE
            no_later[v, u] = (
                FALSE if kind == CUT else self.variable[u, v] if kind == JOIN else self.sat.fresh()
            )
        for position, (node, rest) in enumerate(elimination, 1):
            for u, v in combinations(rest, 2):
                if (u, v) not in no_later:
                    no_later[u, v], no_later[v, u] = self.sat.fresh(), self.sat.fresh()
                    self.sat.add(no_later[u, v], no_later[v, u])
                for a, b, c in permutations((node, u, v)):
                    self.sat.add(-no_later[a, b], -no_later[b, c], no_later[a, c])
            if not position % 256:
                yield

    def followers(self, elimination: Elimination) -> list[int]:
        """For each supported node, a literal that holds only if its group has a node eliminated later.

        Each group has one node of which that is false, so these count the groups.
        """
        sat = self.sat
        ways: dict[Edge, list[int]] = {edge: [variable] for edge, variable in self.variable.items()}
        found = []
        for node, rest in elimination:
            linked = {
                other: self._any(ways[_pair(node, other)]) for other in rest if _pair(node, other) in ways
            }
            for u, v in combinations(linked, 2):
                if self.problem.kinds.get(_pair(u, v)) != CUT:
                    ways.setdefault(_pair(u, v), []).append(self.all([linked[u], linked[v]]))
            if self.problem.supported[node]:
                found.append(sat.fresh())
                sat.add(-found[-1], *linked.values())
        return found

    def all(self, literals: list[int]) -> int:
        """A literal that holds only if these all do."""
        if len(literals) == 1:
            return literals[0]
        gate = self.sat.fresh()
        for literal in literals:
            self.sat.add(-gate, literal)
        return gate

    def _any(self, literals: list[int]) -> int:
        if len(literals) == 1:
            return literals[0]
        self.sat.add(-(gate := self.sat.fresh()), *literals)
        return gate


def eliminate(problem: Problem) -> Elimination | None:
    """Each node with the neighbours left at its turn, least degree first; None where too much fills in."""
    around = [
        set(nodes) for nodes in adjacency(len(problem), [*problem.kinds, *((v, u) for u, v in problem.kinds)])
    ]
    queue = sorted((len(nodes), node) for node, nodes in enumerate(around))
    turns: dict[int, list[int]] = {}
    triangles = 0
    while queue:
        degree, node = heapq.heappop(queue)
        if node in turns or degree != len(around[node]):
            continue
        triangles += degree * (degree - 1) // 2
        if triangles > _MAX_TRIANGLES:
            return None
        turns[node] = sorted(around[node])
        for other in turns[node]:
            around[other] |= around[node]
            around[other] -= {node, other}
            heapq.heappush(queue, (len(around[other]), other))
    return list(turns.items())


def _pair(u: int, v: int) -> Edge:
    return (u, v) if u < v else (v, u)
