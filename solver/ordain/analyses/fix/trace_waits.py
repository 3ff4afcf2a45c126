"""Which waits a trace lacks, and which it can do without."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from heapq import heappop, heappush
from typing import Any

import numpy as np

from ordain.algebra.rules import Rule
from ordain.engines.indexed.arrays import NONE, Ints, Mask, heads
from ordain.engines.indexed.clocks import Clocks, missing_edges
from ordain.engines.indexed.engine import Engine
from ordain.engines.indexed.relations import Join, NoPatternError
from ordain.engines.indexed.steps import Steps
from ordain.model import progress
from ordain.model import trace as t
from ordain.model.facts import Leaf

_Edge = tuple[int, int]


class Demands:
    """The pairs that the rules want ordered, and the order there is. May raise NoPatternError."""

    def __init__(self, engine: Engine, rules: Sequence[Rule]) -> None:
        self.steps, patterns = engine.steps, engine.patterns
        wanted = [(each.to_order, each.order) for rule in rules if (each := rule.unordered)]
        self._queues = patterns.orders.queues
        self.clocks = patterns.clocks(wanted[0][1]) if wanted and self.steps.size else patterns.orders.queues
        self._terms = [
            term for pairs, order in wanted if order is wanted[0][1] for term in patterns.terms(pairs)
        ]

    def missing_waits(self) -> list[_Edge]:
        """Any fix must order each of these, so none keeps more overlap."""
        clocks = self.clocks
        return missing_edges(self.steps.streams, (clocks.sources, clocks.targets), self._unordered(clocks))

    def spare_waits(self, waits: Iterable[_Edge]) -> Iterator[int]:
        """Of some (record, wait) edges of a proved trace, the waits that can all go, earliest first.

        Each is taken out in turn, and the change is followed forward until the clocks are as they were.
        """
        clocks, streams = self.clocks, self.steps.streams
        table, rows, columns = clocks.table(), clocks.rows, clocks.columns[streams]
        firsts, seconds = self._unordered(self._queues)
        needed = np.full_like(table, -1)
        np.maximum.at(needed, (rows[seconds], columns[firsts]), firsts.astype(np.int32))
        arriving: list[list[int]] = [[] for _ in table]
        readers: list[list[int]] = [[] for _ in table]
        earlier = [0] * len(table)
        for a, b in zip(clocks.sources.tolist(), clocks.targets.tolist()):
            row = int(rows[b])
            earlier[row] = int(clocks.earlier_rows[b])
            arriving[row].append(a)
            readers[rows[a]].append(row)
            readers[earlier[row]].append(row)
        left = 50 * len(table) + 1_000_000

        def changes_from(start: int) -> dict[int, Any] | None:
            nonlocal left
            changed: dict[int, Any] = {}
            todo, last = [start], 0
            while todo:
                if (row := heappop(todo)) == last:
                    continue
                last, left = row, left - 1
                clock = changed.get(earlier[row], table[earlier[row]]).copy()
                for a in arriving[row]:
                    np.maximum(clock, changed.get(rows[a], table[rows[a]]), out=clock)
                    clock[columns[a]] = max(clock[columns[a]], a)
                if (clock < needed[row]).any():
                    return None
                if (clock != table[row]).any():
                    changed[row] = clock
                    for reader in readers[row]:
                        heappush(todo, reader)
            return changed

        for record, wait in waits:
            if wait % 1024 == 0:
                progress.advance("pruning", wait, self.steps.size)
            if left < 0:
                raise NoPatternError
            # The host's order has such an edge anyway, and one that is no edge of the clocks orders nothing.
            if not streams[record] or record not in arriving[rows[wait]]:
                yield wait
                continue
            arriving[rows[wait]].remove(record)
            if (changed := changes_from(int(rows[wait]))) is None:
                arriving[rows[wait]].append(record)
                continue
            for row, clock in changed.items():
                table[row] = clock
            yield wait

    def _unordered(self, order: Clocks) -> tuple[Ints, Ints]:
        """For each step, the last step of each stream that is wanted before it and is not, in `order`."""
        firsts, seconds = [NONE], [NONE]
        for term in self._terms:
            if isinstance(term, Join) and term.unless is None:
                chunks: Iterable[tuple[Ints, Ints]] = replace(term, unless=order).last_partners()
            else:
                chunks = [(term.listed().first, term.listed().second)]
            for first, second in chunks:
                keep = (first < second) & ~order.holds(first, second)
                firsts.append(first[keep])
                seconds.append(second[keep])
        first, second = np.concatenate(firsts), np.concatenate(seconds)
        lanes = second * len(self.steps.trace.streams) + self.steps.streams[first]
        ranked = np.lexsort((-first, lanes))
        ranked = ranked[heads(lanes[ranked])]
        return first[ranked], second[ranked]


def bindings(steps: Steps) -> list[_Edge]:
    """Each wait or join, after the record or mark that it binds to; -1 where there is none."""
    latest: dict[int, int] = {}
    found = []
    for step, (kind, event) in enumerate(zip(steps.trace.kinds, steps.trace.event_ids)):
        if kind == t.RECORD:
            latest[event] = step
        elif kind in (t.WAIT, t.JOIN):
            found.append((latest.get(event, -1) if kind == t.WAIT else step - 1, step))
    return found


def under_legacy_order(steps: Steps) -> Mask:
    """The steps that order others just by being issued, even if they are only records or waits."""
    default, blocking = steps.members(Leaf("on_default")), steps.members(Leaf("on_blocking"))
    return (default | blocking) & (default.any() and blocking.any())
