"""`flow(A, B, K)`: cuts each access of A into pieces that the next K ends all at once."""

from __future__ import annotations

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from itertools import pairwise, product
from typing import Any

import numpy as np

from ordain.engines.indexed.arrays import Ints, ints, mask_at, runs
from ordain.engines.indexed.layout import Bounds, lay_out
from ordain.engines.indexed.relations import MAX_PAIRS, NoPatternError
from ordain.engines.indexed.steps import Steps, Touches


def lifetimes(steps: Steps, starts: Touches, kills: Touches) -> tuple[Touches, Ints]:
    """The pieces of `starts`, and for each the first later step of `kills` on it, or the trace's end."""
    both = Touches.join(starts, kills)
    killing = np.arange(len(both.steps)) >= len(starts.steps)
    arrays = steps.arrays[both.locations]
    contested = mask_at(arrays[killing], steps.first_part) & mask_at(arrays[~killing], steps.first_part)
    spared = starts.where(~contested[arrays[~killing]])
    # Backwards in time within each array. A step's own kill does not end what it starts.
    order = np.lexsort((killing, -both.steps, arrays))
    order = order[contested[arrays[order]]]
    events = list(zip(both.steps[order].tolist(), both.locations[order].tolist(), killing[order].tolist()))
    rows: list[int] = []
    for run in runs(arrays[order]):
        for piece in _pieces(steps, events[run]):
            rows += piece
            if len(rows) > 3 * MAX_PAIRS:
                raise NoPatternError
    numbers, locations, ends = ints(rows).reshape(-1, 3).T
    return Touches.join(spared, Touches(numbers, locations)), np.append(
        np.full(len(spared.steps), steps.size), ends
    )


class _NextKill:
    """For each point of a line, the next step that kills it."""

    def __init__(self, never: int) -> None:
        self.cuts: list[Any] = [-math.inf, math.inf]
        self.values = [never, never]

    def assign(self, low: int, high: int, step: int) -> None:
        i, j = bisect_left(self.cuts, low), bisect_right(self.cuts, high)
        self.cuts[i:j], self.values[i:j] = (low, high), (step, self.values[j - 1])

    def within(self, low: int, high: int) -> Iterator[tuple[int, int, int]]:
        for k in range(bisect_right(self.cuts, low) - 1, bisect_left(self.cuts, high)):
            yield max(low, self.cuts[k]), min(high, self.cuts[k + 1]), self.values[k]


def _pieces(steps: Steps, events: Sequence[tuple[int, int, bool]]) -> Iterator[tuple[int, int, int]]:
    """The step, location and end of each piece of one array. The last axis is swept, over a grid."""
    locations = list(dict.fromkeys(location for _, location, _ in events))
    shape = steps.shape(steps.array_of(locations[0]))
    if len(locations) == 1 or not shape:
        end = steps.size
        for step, location, kills in events:
            if kills:
                end = step
            else:
                yield step, location, end
        return
    parts = [steps.part(location) for location in locations]
    layout = lay_out(parts, shape)
    if any(layout.loose):
        raise NoPatternError
    covers = dict(zip(locations, layout.boxes))
    columns = zip(*(box[:-1] for cover in layout.boxes for box in cover))
    grid = [sorted({end for interval in column for end in interval}) for column in columns]
    lines: dict[Bounds, _NextKill] = {}
    known: dict[Bounds, int] = {}
    work = 0
    for step, location, kills in events:
        for *outer, (low, high) in covers[location]:
            spans = (cuts[bisect_left(cuts, a) : bisect_right(cuts, b)] for cuts, (a, b) in zip(grid, outer))
            for row in product(*(pairwise(span) for span in spans)):
                if (work := work + 1) > MAX_PAIRS:
                    raise NoPatternError
                line = lines.get(row) or lines.setdefault(row, _NextKill(steps.size))
                if kills:
                    line.assign(low, high, step)
                    continue
                for start, stop, end in line.within(low, high):
                    if (bounds := (*row, (start, stop))) not in known:
                        known[bounds] = steps.location(layout.part(parts[0].buffer, bounds))
                    yield step, known[bounds], end
