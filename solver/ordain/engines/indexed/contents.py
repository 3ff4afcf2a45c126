"""What each read finds in its cells, by one sweep of each array in the order of the steps."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ordain.engines.indexed.arrays import Ints, ints, mask_at, runs
from ordain.engines.indexed.grid import Grid, Line
from ordain.engines.indexed.layout import Bounds
from ordain.engines.indexed.relations import Pairs
from ordain.engines.indexed.steps import NO_VALUE, Cells, Steps, Touches

_USE, _KILL, _START = range(3)
"""The order within a step: it sees what was there before it, and does not end what it starts."""
_NOTHING, _MIXED = NO_VALUE - 1, NO_VALUE - 2

_Event = tuple[int, int, int, int]
"""A step, one of the three above, a location and a value."""
_Valued = tuple[Touches, Ints]


class _Start:
    """An access whose effect is still in some cells, with those before it of which that is true too."""

    __slots__ = ("earlier", "step", "value")

    def __init__(self, step: int, value: int, earlier: _Start | None) -> None:
        self.step, self.value, self.earlier = step, value, earlier


@dataclass(frozen=True)
class _Meetings:
    steps: Steps
    locations: Mapping[tuple[int, int], Sequence[int]]
    flipped: bool = False

    def inverse(self) -> _Meetings:
        return replace(self, flipped=not self.flipped)

    def shared(self, first: int, second: int) -> Iterator[Cells]:
        for location in self.locations.get((second, first) if self.flipped else (first, second), ()):
            yield {self.steps.array_of(location): self.steps.isl_set(location)}


def stale_pairs(steps: Steps, starts: _Valued, uses: _Valued, kills: Touches) -> Pairs:
    """`stale_flow`. One map has the value that all live starts agree on, so a right read visits no start."""
    met: dict[tuple[int, int], list[int]] = defaultdict(list)
    named = uses[1] != NO_VALUE
    for grid, events in _sweeps(steps, (uses[0].where(named), uses[1][named]), _plain(kills), starts):
        held: dict[Bounds, Line[int]] = defaultdict(lambda: Line(_NOTHING))
        live: dict[Bounds, Line[_Start | None]] = defaultdict(lambda: Line(None))
        for step, action, location, value in events:
            for row, low, high in grid.segments(location):
                values, writers = held[row], live[row]
                if action == _KILL:
                    values.assign(low, high, _NOTHING)
                    writers.assign(low, high, None)
                elif action == _START:
                    for start, stop, old in values.within(low, high):
                        values.assign(start, stop, value if old in (value, _NOTHING) else _MIXED)
                    for start, stop, earlier in writers.within(low, high):
                        grid.spend(1)
                        writers.assign(start, stop, _Start(step, value, earlier))
                else:
                    for start, stop, old in values.within(low, high):
                        if old not in (value, _NOTHING):
                            for first, *ends in _others(grid, writers.within(start, stop), value):
                                met[first, step].append(grid.location(row, *ends))
    first_steps, second_steps = ints(list(met)).reshape(-1, 2).T
    return Pairs(steps, first_steps, second_steps, (_Meetings(steps, met),))


def _others(
    grid: Grid, intervals: Sequence[tuple[int, int, _Start | None]], value: int
) -> Iterator[tuple[int, int, int]]:
    for low, high, start in intervals:
        while start:
            grid.spend(1)
            if start.value != value:
                yield start.step, low, high
            start = start.earlier


def untouched(steps: Steps, uses: Touches, others: Touches) -> Touches:
    """`A \\ (listed_before^-1 ; B)`: the pieces of A's accesses that no earlier step touches through B."""
    found: list[int] = []
    for grid, events in _sweeps(steps, _plain(uses), _plain(others)):
        touched: dict[Bounds, Line[bool]] = defaultdict(lambda: Line(False))
        for step, action, location, _ in events:
            for row, low, high in grid.segments(location):
                if action == _KILL:
                    touched[row].assign(low, high, True)
                    continue
                for start, stop, before in touched[row].within(low, high):
                    if not before:
                        grid.spend(1)
                        found += step, grid.location(row, start, stop)
    return Touches(*ints(found).reshape(-1, 2).T)


def _plain(touches: Touches) -> _Valued:
    return touches, np.full(len(touches.steps), NO_VALUE)


def _sweeps(steps: Steps, *sides: _Valued) -> Iterator[tuple[Grid, list[_Event]]]:
    """For each array that has a use, its events in order. The sides are the uses, kills and starts."""
    accesses, values = Touches.join(*(side[0] for side in sides)), np.concatenate([side[1] for side in sides])
    actions = np.repeat(np.arange(len(sides)), [len(side[1]) for side in sides])
    arrays = steps.arrays[accesses.locations]
    order = np.flatnonzero(mask_at(arrays[actions == _USE], steps.first_part)[arrays])
    order = order[np.lexsort((actions[order], accesses.steps[order], arrays[order]))]
    columns = [column[order] for column in (accesses.steps, actions, accesses.locations, values)]
    for run in runs(arrays[order]):
        own = [column[run].tolist() for column in columns]
        yield Grid(steps, own[2]), list(zip(*own))
