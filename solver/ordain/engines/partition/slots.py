"""The fewest groups, joined or not: each node takes one of a row of slots, and the row shrinks."""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import zip_longest

from ordain.engines.finite import bits
from ordain.engines.partition import levels
from ordain.engines.partition.problem import CUT, Best, Problem
from ordain.engines.partition.relations import Labels
from ordain.engines.partition.sat import FALSE, TRUE, Z3, Sat
from ordain.model.graph import Edge

_MAX_CHOICES = 400_000  # of a node and a slot
_WIDE = 50  # clauses worth a turn of their own


def minimise(best: Best, shared: Z3) -> Iterator[None]:
    """A legal partition fits as many slots as it has groups, so Z3's refusal is a lower bound."""
    # One search asks for a group fewer than the best has, and the other for half the gap fewer.
    for _ in zip_longest(_narrow(best, shared, 1.0), _narrow(best, shared, 0.5)):
        yield


def _narrow(best: Best, shared: Z3, share: float) -> Iterator[None]:
    most = sum(best.problem.supported)
    while not best.settled:
        top = best.cost - 1 if best.labels is not None else 2 * best.lower
        count = int(min(best.lower + share * (top - best.lower), most))
        slots = _Slots(Sat(shared), best.problem, count)
        if sum(map(len, slots.window)) > _MAX_CHOICES:
            return
        for _ in slots.fill(best):
            yield
            if not best.lower <= count < best.cost:
                break


class _Slots:
    """An unsupported node runs before the group of its slot, and may take one slot beyond the last."""

    def __init__(self, sat: Sat, problem: Problem, count: int) -> None:
        self.sat, self.problem, self.count = sat, problem, count
        margins = zip(levels.earliest(problem), levels.following(problem), problem.supported)
        self.window = [
            range(before, count - after + (not free)) if problem.acyclic else range(count if free else 1)
            for before, after, free in margins
        ]
        self._from: list[list[int]] = []
        self._at: dict[Edge, int] = {}
        self._same: dict[Edge, int] = {}

    def fill(self, best: Best) -> Iterator[None]:
        """Gives `best` a legal partition that fits, or the bound that none does."""
        if all(self.window):
            yield from self._encode()
            known = 0
            while True:
                for together, apart, _ in best.learnt[known:]:
                    self.sat.add(*(-self._shared(*p) for p in together), *(self._shared(*p) for p in apart))
                    known += 1
                    if not known % 64:
                        yield
                if not (yield from self.sat.solve()):
                    break
                if not best.offer(self._read()):
                    return
        best.bound(self.count + 1 if self.count < sum(self.problem.supported) else math.inf)

    def _encode(self) -> Iterator[None]:
        sat, problem = self.sat, self.problem
        for node, window in enumerate(self.window):
            self._from.append([sat.fresh() for _ in window[1:]])
            for slot in window[2:]:
                sat.add(-self._reaches(node, slot), self._reaches(node, slot - 1))
            if len(window) > _WIDE:
                yield
        for u, v, kind in problem.edges if problem.acyclic else ():
            step = kind == CUT and problem.supported[u]
            for slot in self.window[u]:
                sat.add(-self._reaches(u, slot), self._reaches(v, slot + step))
            if len(self.window[u]) > _WIDE:
                yield
        for limit in problem.limits:
            holding, counted = self._by_slot(limit.holders), self._by_slot(limit.counted)
            for slot, literals in counted.items():
                excess = sat.at_least(tuple(literals), limit.cap + 1)
                for holder in holding.get(slot, ()):
                    sat.add(-holder, -excess)
                if len(literals) > _WIDE:
                    yield

    def _by_slot(self, nodes: int) -> dict[int, list[int]]:
        found: dict[int, list[int]] = {}
        for node in bits(nodes):
            for slot in self.window[node] if self.problem.supported[node] else ():
                found.setdefault(slot, []).append(self._takes(node, slot))
        return found

    def _reaches(self, node: int, slot: int) -> int:
        """The node is in this slot or a later one."""
        window = self.window[node]
        if slot <= window.start:
            return TRUE
        return self._from[node][slot - window.start - 1] if slot in window else FALSE

    def _takes(self, node: int, slot: int) -> int:
        """A literal that holds if the node is in this slot."""
        if (node, slot) not in self._at:
            self._at[node, slot] = self.sat.fresh()
            self.sat.add(-self._reaches(node, slot), self._reaches(node, slot + 1), self._at[node, slot])
        return self._at[node, slot]

    def _shared(self, u: int, v: int) -> int:
        if not (self.problem.supported[u] and self.problem.supported[v]):
            return FALSE
        if (u, v) not in self._same:
            same = self._same[u, v] = self.sat.fresh()
            for slot in self.window[u]:
                elsewhere = (-self._reaches(u, slot), self._reaches(u, slot + 1))
                self.sat.add(*elsewhere, -self._reaches(v, slot), self._reaches(v, slot + 1), same)
                self.sat.add(*elsewhere, -same, self._reaches(v, slot))
                self.sat.add(*elsewhere, -same, -self._reaches(v, slot + 1))
        return self._same[u, v]

    def _read(self) -> Labels:
        true = self.sat.true_among(variable for row in self._from for variable in row)
        taken = [window.start + len(true.intersection(row)) for window, row in zip(self.window, self._from)]
        return levels.by_level(self.problem, taken)
