"""A trace's steps on their streams, and the cells that a finding is about."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import reduce
from operator import or_

import numpy as np

from ordain.analyses.pictures.footprints import clash, relations_of
from ordain.analyses.pictures.scenes import NEAR, REACH, WHOLE, Card, Edge, Footprint, Timeline, edges_of
from ordain.analyses.traces.rules import engine_for, trace_rules
from ordain.analyses.traces.sources import instances
from ordain.engines.indexed.arrays import ints
from ordain.engines.indexed.cells import UNBOUNDED
from ordain.engines.indexed.relations import NoPatternError
from ordain.model.errors import UndecidedError
from ordain.model.trace import KINDS, TraceData
from ordain.model.verdict import Finding
from ordain.regions import Region

_TOO_COSTLY = "the trace's order takes too long to work out"


class TracePictures:
    """The order is worked out once, for all the findings of a trace."""

    def __init__(self, trace: TraceData) -> None:
        self._trace, self._engine = trace, engine_for(trace)
        self._rules = trace_rules(trace, None)

    def timeline(self, finding: Finding | None) -> Timeline:
        """The steps around a finding, or else the first ones."""
        size, marked = (
            len(self._trace),
            [instance.number for instance in finding.instances] if finding else [],
        )
        if size <= WHOLE or not marked:
            return self.of_steps(range(min(size, WHOLE)), marked)
        first, last = min(marked), max(marked)
        inner = NEAR if last - first > 2 * REACH else REACH
        near = {*range(first - REACH, first + inner + 1), *range(last - inner, last + REACH + 1)}
        return self.of_steps(sorted(k for k in near if 0 <= k < size), marked)

    def of_steps(self, numbers: Sequence[int], marked: Sequence[int] = ()) -> Timeline:
        trace, named = self._trace, instances(self._trace, numbers)
        events = [trace.events[trace.event_ids[k]] if trace.event_ids[k] >= 0 else "" for k in numbers]
        return Timeline(
            [Card(named[k], KINDS[trace.kinds[k]], event) for k, event in zip(numbers, events)],
            self._sources("hb", numbers),
            edges_of(self._sources("signals", numbers)),
            [numbers.index(k) for k in marked],
            [k for k, (a, b) in enumerate(zip([-1, *numbers], [*numbers, len(trace)])) if b > a + 1],
        )

    def crossings(self) -> Iterator[Edge]:
        """Edges that give all of `hb`, with the order of each stream. They come by rising target."""
        try:
            clocks = self._engine.patterns.clocks(self._rules.builtin["hb"]) if len(self._trace) else None
        except NoPatternError:
            raise UndecidedError(_TOO_COSTLY) from None
        return zip(clocks.sources.tolist(), clocks.targets.tolist()) if clocks else iter(())

    def cells(self, finding: Finding) -> Footprint | None:
        steps, buffers = self._engine.steps, self._trace.buffers
        if not (finding.element and finding.element.index and finding.element.buffer in buffers):
            return None
        array, index = buffers.index(finding.element.buffer), finding.element.index
        touched = []
        for instance, relations in zip(finding.instances, relations_of(finding)):
            locations = [
                location
                for t in map(steps.touches, relations)
                for location in t.locations[t.steps == instance.number]
            ]
            parts = [
                Region.from_isl(steps.isl_set(int(location)))
                for location in locations
                if steps.arrays[location] == array
            ]
            touched.append(reduce(or_, parts, Region.empty(len(index))))
        if UNBOUNDED not in steps.shape(array):
            return clash(finding, touched, Region.full(steps.shape(array)))
        # Of a buffer that is not declared, only as much is known as the finite places show.
        ends = [part.upper for part in touched if UNBOUNDED not in part.upper]
        known = Region.full([max(column) for column in zip([x + 1 for x in index], *ends)])
        return clash(finding, [part & known if UNBOUNDED in part.upper else part for part in touched], known)

    def _sources(self, name: str, numbers: Sequence[int]) -> list[int]:
        count = len(numbers)
        first, second = np.tile(ints(numbers), count), np.repeat(ints(numbers), count)
        held = np.zeros(count * count, np.bool_)
        try:
            for term in self._engine.patterns.terms(self._rules.builtin[name]):
                held |= term.holds(first, second)
        except NoPatternError:
            raise UndecidedError(_TOO_COSTLY) from None
        rows = np.packbits(held.reshape(count, count), axis=1, bitorder="little")
        return [int.from_bytes(row.tobytes(), "little") for row in rows]
