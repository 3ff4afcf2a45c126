"""Pairs of steps, grouped by their statements: for each group its first pair, and how often it repeats."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from ordain.engines.indexed import relations
from ordain.engines.indexed.arrays import Ints, covered, heads, mask_at, matches, runs, spread
from ordain.engines.indexed.relations import Join, Pairs, Ranges, Term
from ordain.engines.indexed.steps import Steps
from ordain.model.verdict import MAX_FINDINGS

# Ranges this short on average are quicker to list than to search by statement.
SHORT_RANGE = 4
_NEVER = np.iinfo(np.int64).max


class Tally:
    """A group's first pair has the earliest second step, then the nearest first. It counts second steps."""

    def __init__(self, steps: Steps) -> None:
        self._steps = steps
        self._best: dict[tuple[int, int], tuple[int, list[Any]]] = {}
        self._seconds: dict[int, Any] = {}

    def __len__(self) -> int:
        return len(self._best)

    @property
    def is_full(self) -> bool:
        return len(self._best) > MAX_FINDINGS

    def add_term(self, term: Term) -> None:
        for first, second in self._chunks(term):
            self.add(first, second, term)
            if self.is_full:
                return

    def add(self, first: Ints, second: Ints, origin: object = None) -> None:
        if not len(first):
            return
        groups, size = self._steps.groups, self._steps.size
        order = np.argsort(groups[first], kind="stable")
        first, second = first[order], second[order]
        for run in runs(groups[first]):
            group, a, b = int(groups[first[run.start]]), first[run], second[run]
            best = np.full(int(groups[b].max()) + 1, _NEVER)
            np.minimum.at(best, groups[b], b * size + (size - 1 - a))
            self._seconds[group] = self._seconds.get(group, 0) | np.packbits(mask_at(b, size))
            for other in np.flatnonzero(best != _NEVER).tolist():
                if self.is_full:
                    return
                rank, origins = self._best.get((group, other), (_NEVER, []))
                if (found := int(best[other])) <= rank:
                    self._best[group, other] = found, [*origins, origin] if found == rank else [origin]

    def groups(self) -> Iterator[tuple[int, int, int, list[Any]]]:
        """Each group's first pair, its count, and the origins that gave that pair."""
        groups, size = self._steps.groups if self._best else None, self._steps.size
        counted, counts = -1, None
        for (group, other), (rank, origins) in sorted(self._best.items()):
            assert groups is not None
            if counts is None or group != counted:
                counted, counts = (
                    group,
                    np.bincount(groups[np.flatnonzero(np.unpackbits(self._seconds[group]))]),
                )
            second, distance = divmod(rank, size)
            yield size - 1 - distance, second, int(counts[other]), list(dict.fromkeys(origins))

    def _chunks(self, term: Term) -> Iterator[tuple[Ints, Ints]]:
        if isinstance(term, Pairs):
            yield term.first, term.second
        elif term.tests or (term.flipped and not term.is_tight):
            yield from term.chunks()
        else:
            for found in term.ranges():
                if found.size <= SHORT_RANGE * len(found.starts):
                    yield from term.spelled_out(found, found.size)
                elif term.flipped:
                    yield from self._by_later_statement(term, found)
                else:
                    yield from self._by_statement(term, found)

    def _by_later_statement(self, join: Join, found: Ranges) -> Iterator[tuple[Ints, Ints]]:
        """For each early access, only the last access of each later statement whose range holds it.

        The ranges' stops rise, so that is the last range that starts no later.
        """
        lanes = self._steps.groups[found.late.steps]
        order = np.argsort(lanes, kind="stable")
        for run in runs(lanes[order]):
            own = order[run]
            floors, stops = np.minimum.accumulate(found.starts[own][::-1])[::-1], found.stops[own]
            # So each range gets the entries from its floor up to the next one's.
            owners, members = spread(floors, np.minimum(stops, np.append(floors[1:], stops[-1])))
            yield join.confirmed(found.entries[members], found.late.where(own[owners]))

    def _by_statement(self, join: Join, found: Ranges) -> Iterator[tuple[Ints, Ints]]:
        """In each range, only each statement's last access. That keeps each group's first pair and count.

        Where a range may hold accesses that make no pair, it is the last of each statement and location.
        """
        inside = np.flatnonzero(covered(found.starts, found.stops, len(found.entries)))
        early = join.early.where(found.entries[inside])
        lanes = self._steps.groups[early.steps]
        if not join.is_tight:
            lanes = lanes * self._steps.location_count + early.locations
        order = np.argsort(lanes, kind="stable")
        left = relations.MAX_FILTERED_PAIRS
        for run in runs(lanes[order]):
            own = inside[order[run]]
            keys = found.keys[own]
            _, asked = spread(*matches(keys[heads(keys)], found.late_keys))
            last = np.searchsorted(own, found.stops[asked]) - 1
            met = (last >= 0) & (own[last] >= found.starts[asked])
            yield join.confirmed(found.entries[own[last[met]]], found.late.where(asked[met]))
            if (left := left - len(asked)) < 0:
                raise relations.NoPatternError
