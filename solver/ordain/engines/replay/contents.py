"""Whether some read finds the wrong thing, with a label on each cell that the steps keep up to date."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from itertools import groupby

from ordain.model import trace as t
from ordain.model.trace import TraceData

_Runs = Callable[[int], Iterator[tuple[int, int]]]
"""The runs of flat cells of an access."""


class _Labels:
    """Each label holds from its start up to the next one's, and differs from it."""

    def __init__(self, first: object = None) -> None:
        self._starts, self._labels = [-1], [first]

    def are(self, label: object, low: int, high: int) -> bool:
        k = bisect_right(self._starts, low)
        return self._labels[k - 1] == label and (k == len(self._starts) or self._starts[k] >= high)

    def set(self, label: object, low: int, high: int) -> None:
        i, j = bisect_left(self._starts, low), bisect_right(self._starts, high)
        before, after = self._labels[i - 1], self._labels[j - 1]
        self._starts[i:j] = [low] * (before != label) + [high] * (after != label)
        self._labels[i:j] = [label] * (before != label) + [after] * (after != label)

    def keep(self, label: object, low: int, high: int) -> None:
        """Takes every other label off."""
        i, j = bisect_right(self._starts, low), bisect_left(self._starts, high)
        cuts = [low, *self._starts[i:j], high]
        for old, start, stop in zip(self._labels[i - 1 : j], cuts, cuts[1:]):
            if old != label:
                self.set(None, start, stop)


def _accesses(trace: TraceData, buffers: Collection[str]) -> Iterator[list[tuple[int, int, str]]]:
    """For each step, the number, mode and buffer of its accesses to these."""
    names = {k: name for k, place in enumerate(trace.places) if (name := t.buffer_of(place)) in buffers}
    places, modes = trace.access_places, trace.access_modes
    chosen = (k for k, place in enumerate(places) if place in names)
    for _, own in groupby(chosen, trace.access_steps.__getitem__):
        yield [(k, modes[k], names[places[k]]) for k in own]


def _reads_stale(trace: TraceData, runs: _Runs) -> bool:
    held: dict[str, _Labels] = defaultdict(_Labels)
    for accesses in _accesses(trace, trace.wanted):
        changes = []
        for k, mode, buffer in accesses:
            value = trace.values.get(trace.access_places[k])
            if mode != t.READ:
                changes += [(mode, held[buffer], (value, *run)) for run in runs(k)]
            elif value is not None and not all(held[buffer].are(value, *run) for run in runs(k)):
                return True
        for mode, labels, change in changes:
            if mode == t.WRITE:
                labels.set(*change)
        for mode, labels, change in changes:  # a cell has a value only if all that is in it agrees
            if mode == t.ATOMIC or len(changes) > 1:
                labels.keep(*change)
    return False


def _reads_uninitialised(trace: TraceData, runs: _Runs) -> bool:
    allocated = {
        t.buffer_of(trace.places[place])
        for step, place in zip(trace.access_steps, trace.access_places)
        if trace.kinds[step] == t.ALLOC
    }
    written = {name: _Labels(name not in trace.scratch) for name in allocated | trace.scratch}
    for accesses in _accesses(trace, written):
        for k, mode, buffer in accesses:
            if mode != t.WRITE and not all(written[buffer].are(True, *run) for run in runs(k)):
                return True
        for k, mode, buffer in accesses:
            for run in runs(k) if mode == t.WRITE else ():
                written[buffer].set(trace.kinds[trace.access_steps[k]] != t.ALLOC, *run)
    return False


RULES = {"stale_read": _reads_stale, "uninitialised_read": _reads_uninitialised}
