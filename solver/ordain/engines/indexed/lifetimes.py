"""`flow(A, B, K)`: cuts each access of A into pieces that the next K ends all at once."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from ordain.engines.indexed.arrays import Ints, ints, mask_at, runs
from ordain.engines.indexed.grid import Grid, Line
from ordain.engines.indexed.layout import Bounds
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


def _pieces(steps: Steps, events: Sequence[tuple[int, int, bool]]) -> Iterator[tuple[int, int, int]]:
    """The step, location and end of each piece of one array."""
    grid = Grid(steps, [location for _, location, _ in events])
    next_kills: dict[Bounds, Line[int]] = defaultdict(lambda: Line(steps.size))
    for step, location, kills in events:
        for row, low, high in grid.segments(location):
            if kills:
                next_kills[row].assign(low, high, step)
            else:
                for start, stop, end in next_kills[row].within(low, high):
                    yield step, grid.location(row, start, stop), end
