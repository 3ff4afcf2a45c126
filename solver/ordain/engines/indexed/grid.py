"""One array as rows of a grid, so that a sweep can keep something for each cell in maps of intervals."""

from __future__ import annotations

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from itertools import islice, pairwise, product
from typing import Any, Generic, TypeVar

from ordain.engines.indexed.layout import Bounds, lay_out
from ordain.engines.indexed.relations import MAX_PAIRS, NoPatternError
from ordain.engines.indexed.steps import Steps

_T = TypeVar("_T")
Segment = tuple[Bounds, int, int]
"""A row, and a start and a stop on it."""

_WORK_EACH = 16


class Line(Generic[_T]):
    """Something for each point of a line. Neighbours with equal things are one interval."""

    def __init__(self, everywhere: _T) -> None:
        self._cuts: list[Any] = [-math.inf, math.inf]
        self._values: list[Any] = [everywhere, None]

    def assign(self, low: int, high: int, value: _T) -> None:
        cuts, values = self._cuts, self._values
        i, j = bisect_left(cuts, low), bisect_right(cuts, high)
        kept = slice(values[i - 1] == value, 1 + (values[j - 1] != value))
        cuts[i:j], values[i:j] = [low, high][kept], [value, values[j - 1]][kept]

    def within(self, low: int, high: int) -> list[tuple[int, int, _T]]:
        cuts = self._cuts
        i, j = bisect_right(cuts, low), bisect_left(cuts, high)
        if i == j:
            return [(low, high, self._values[i - 1])]
        return list(zip([low, *cuts[i:j]], [*cuts[i:j], high], self._values[i - 1 : j]))


class Grid:
    """The last axis runs along the rows, and the ends of the locations cut the others."""

    def __init__(self, steps: Steps, uses: Sequence[int]) -> None:
        """Raises NoPatternError, now or later, for a window that is no box and for too many segments."""
        self._steps, self._left = steps, MAX_PAIRS + _WORK_EACH * len(uses)
        locations = list(dict.fromkeys(uses))
        shape = steps.shape(steps.array_of(locations[0]))
        self._segments: dict[int, list[Segment]] = {}
        self._locations: dict[Segment, int] = {}
        if len(locations) == 1 or not shape:
            self._segments = {location: [((), 0, 1)] for location in locations}
            self._locations[(), 0, 1] = locations[0]
            return
        parts = [steps.part(location) for location in locations]
        self._buffer, self._layout = parts[0].buffer, lay_out(parts, shape)
        if any(self._layout.loose):
            raise NoPatternError
        self._covers = dict(zip(locations, self._layout.boxes))
        columns = zip(*(box[:-1] for cover in self._layout.boxes for box in cover))
        self._cuts = [sorted({end for interval in column for end in interval}) for column in columns]

    def segments(self, location: int) -> list[Segment]:
        if location not in self._segments:
            self._segments[location] = list(islice(self._cut(location), self._left + 1))
        self.spend(len(found := self._segments[location]))
        return found

    def location(self, row: Bounds, start: int, stop: int) -> int:
        if (segment := (row, start, stop)) not in self._locations:
            part = self._layout.part(self._buffer, (*row, (start, stop)))
            self._locations[segment] = self._steps.location(part)
        return self._locations[segment]

    def spend(self, work: int) -> None:
        self._left -= work
        if self._left < 0:
            raise NoPatternError

    def _cut(self, location: int) -> Iterator[Segment]:
        for *outer, (low, high) in self._covers[location]:
            spans = (c[bisect_left(c, a) : bisect_right(c, b)] for c, (a, b) in zip(self._cuts, outer))
            yield from ((row, low, high) for row in product(*map(pairwise, spans)))
