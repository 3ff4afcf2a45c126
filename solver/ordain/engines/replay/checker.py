"""Which built-in rules a trace breaks, in one pass over its steps."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence

import numpy as np

from ordain.engines.replay import contents, rendezvous
from ordain.engines.replay.edges import edges
from ordain.engines.replay.places import Strided, covering_shape, overlaps, strided
from ordain.model import progress
from ordain.model import trace as t
from ordain.model.errors import UndecidedError
from ordain.model.trace import TraceData

RULES = (
    "race",
    "unrecorded_wait",
    "use_after_free",
    "out_of_bounds",
    "overrun",
    "deadlock",
    "mismatch",
    *contents.RULES,
)
# The work is linear: past so much for each step and access, it gives up.
_WORK_EACH, _WORK_ANYWAY = 100, 5_000_000

_WHOLE = Strided(0, ())

_Uses = dict[tuple[int, int], int]
"""For a mode and a stream, the last step."""


class Replay:
    """Raises UndecidedError past its budget, and IndexError for a place that is out of bounds."""

    def __init__(self, trace: TraceData) -> None:
        self._trace = trace
        self._left = _WORK_ANYWAY + _WORK_EACH * (len(trace) + len(trace.access_steps))
        self._parts: dict[int, Strided] = {}
        self._clocks: list[np.ndarray] = []
        pairs = []
        by_buffer = defaultdict(list)
        self._places: Sequence[int] = trace.access_places
        if trace.values:  # a place stands once for each of its values
            firsts: dict[t.Place, int] = {}
            same = [firsts.setdefault(place, k) for k, place in enumerate(trace.places)]
            self._places = [k if k < 0 else same[k] for k in trace.access_places]
        used = set(self._places) if trace.run or trace.values else None  # a step that never ends has none
        for number, place in enumerate(trace.places):
            if used is None or number in used:
                by_buffer[t.buffer_of(place)].append(number)
        for buffer, numbers in by_buffer.items():
            places = [trace.places[k] for k in numbers]
            if places == [buffer] and buffer not in trace.shapes:
                self._parts[numbers[0]] = _WHOLE
                continue
            shape = (
                trace.shapes[buffer]
                if buffer in trace.shapes
                else covering_shape(places, trace.ranks[buffer])
            )
            parts = {k: part for k, place in zip(numbers, places) if (part := strided(place, shape))}
            self._parts |= parts
            kept = list(parts)
            pairs += [(kept[a], kept[b]) for a, b in overlaps(list(parts.values()), self._spend)]
        # Of two places that overlap, the one with fewer neighbours does the work for both.
        degree = Counter(place for pair in pairs for place in pair)
        self._busier: dict[int, list[int]] = {place: [] for place in degree}
        for a, b in (sorted(pair, key=degree.__getitem__) for pair in pairs):
            self._busier[a].append(b)

    def broken(self, asked: Collection[str] = ()) -> set[str]:
        """The rules on what reads find take a pass each, and are tried only if `asked` for."""
        found = self._unordered() | ({"use_after_free"} if self._uses_freed_cells() else set())
        for name, breaks in contents.RULES.items():
            if name in asked and breaks(self._trace, self._runs_of):
                found.add(name)
        return found | set(
            rendezvous.broken(self._trace, self._trace.run, self._before) if self._trace.run else ()
        )

    def _before(self, a: int, b: int) -> bool:
        streams = self._trace.stream_ids
        return a < b if streams[a] == streams[b] else self._clocks[b].item(streams[a]) >= a

    def _spend(self, work: int) -> None:
        self._left -= work
        if self._left < 0:
            raise UndecidedError("it has too many streams, overlaps or runs of cells")

    def _unordered(self) -> set[str]:
        """A clock holds the last step of each stream from which a path of edges leads here."""
        trace, streams, found = self._trace, self._trace.stream_ids, set()
        latest = [np.full(len(trace.streams), -1, np.int32)] * len(trace.streams)
        clocks = self._clocks
        own: dict[int, _Uses] = defaultdict(dict)
        nearby: dict[int, _Uses] = defaultdict(dict)
        accesses = zip(trace.access_steps, trace.access_modes, self._places)
        at, mode, place = next(accesses, (-1, 0, 0))
        for step, (stream, sources) in enumerate(zip(streams, edges(trace))):
            self._spend(0)
            if not step % 2**16:
                progress.advance("certifying", step, len(trace))
            clock = latest[stream]
            for source in sources:
                if source < 0:
                    found.add("unrecorded_wait")
                elif (other := streams[source]) != stream and clock.item(other) < source:
                    self._spend(len(clock) // 4)
                    latest[stream] = clock = np.maximum(clock, clocks[source])
                    clock[other] = source
            clocks.append(clock)
            while at == step:
                earlier: list[_Uses] = [{(t.WRITE, streams[~place]): ~place}] if place < 0 else []
                later: list[_Uses] = []
                if place in self._busier:
                    busier = self._busier[place]
                    earlier = [own[place], nearby[place], *(own[other] for other in busier)]
                    later = [earlier[0], *(nearby[other] for other in busier)]
                elif place in self._parts:
                    earlier = later = [own[place]]
                for uses in earlier:
                    self._left -= 2 + len(uses)
                    for (how, other), last in uses.items():
                        if other != stream and clock.item(other) < last and (how != mode or mode == t.WRITE):
                            found.add("race")
                if later and mode == t.WRITE:  # what follows this write follows all that it follows
                    for uses in earlier[:2]:
                        uses.clear()
                for uses in later:
                    uses[mode, stream] = step
                at, mode, place = next(accesses, (-1, 0, 0))
        progress.advance("certifying", len(trace), len(trace))
        return found

    def _uses_freed_cells(self) -> bool:
        trace = self._trace
        if t.FREE not in trace.kinds:
            return False
        freed: dict[str, list[int]] = defaultdict(list)  # where the freed runs start and end, in turn
        for step, place in zip(trace.access_steps, self._places):
            if place not in self._parts:
                continue
            kind, cuts = trace.kinds[step], freed[t.buffer_of(trace.places[place])]
            if kind != t.FREE and not _meets(cuts, *self._parts[place].hull()):
                continue
            runs = list(self._counted_runs(place))
            if kind != t.ALLOC and any(_meets(cuts, *run) for run in runs):
                return True
            for low, high in runs if kind in (t.ALLOC, t.FREE) else ():
                i, j, inside = bisect_left(cuts, low), bisect_right(cuts, high), kind == t.FREE
                cuts[i:j] = [low] * (i % 2 != inside) + [high] * (j % 2 != inside)
        return False

    def _runs_of(self, access: int) -> Iterator[tuple[int, int]]:
        return self._counted_runs(place) if (place := self._places[access]) in self._parts else iter(())

    def _counted_runs(self, place: int) -> Iterator[tuple[int, int]]:
        for run in self._parts[place].runs():
            self._spend(4)
            yield run


def _meets(cuts: list[int], low: int, high: int) -> bool:
    i = bisect_right(cuts, low)
    return i % 2 == 1 or (i < len(cuts) and cuts[i] < high)
