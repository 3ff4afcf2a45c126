"""The closure of stream order and some forward edges, as vector clocks.

What precedes a step on one stream is a prefix of that stream, so its last step stands for all of it.
A step's clock changes only where an edge arrives, and only those steps get a row.
"""

from __future__ import annotations

from bisect import bisect_right
from collections import defaultdict

import numpy as np
from numpy.typing import NDArray

from ordain.engines.indexed.arrays import Ints, Mask, distinct, heads, runs, stable_order
from ordain.model import progress

# Past this many entries, the clocks are worked out for a few streams at a time.
MAX_ENTRIES = 48_000_000
# Up to this many streams, a few passes over whole arrays are quicker than a NumPy call for each edge.
FEW_STREAMS = 10
_CHUNK = 50_000


class Clocks:
    def __init__(self, streams: Ints, count: int, sources: Ints, targets: Ints) -> None:
        """`streams` has each step's stream, of `count`. Each edge runs to a later step."""
        self._streams, size = streams, len(streams)
        crossing = streams[sources] != streams[targets]
        self.targets, self.sources = np.divmod(
            distinct(targets[crossing] * size + sources[crossing]), size or 1
        )
        arrivals = self.targets[heads(self.targets)]
        self._height = len(arrivals) + 1

        # A step shares the row of the last arrival on its stream; row 0 knows nothing.
        self.rows, self.earlier_rows = np.zeros(size, np.int32), np.zeros(size, np.int32)
        if len(arrivals):
            self.rows[arrivals] = np.arange(1, self._height)
            order = stable_order(streams)
            base = streams[order] * self._height
            running = np.maximum.accumulate(base + self.rows[order]) - base
            self.rows[order] = running
            self.earlier_rows[order] = np.where(heads(base), 0, np.roll(running, 1))

        senders = distinct(streams[self.sources])
        self.columns = np.full(count, -1)
        self.columns[senders] = np.arange(len(senders))
        self._width = max(1, min(len(senders), MAX_ENTRIES // self._height))
        self._held: tuple[int, NDArray[np.int32]] | None = None

    def last_before(self, stream: int, steps: Ints) -> Ints:
        """For steps on other streams, the last step of `stream` that precedes each, or -1."""
        if (column := int(self.columns[stream])) < 0:
            return np.full(len(steps), -1)
        block, column = divmod(column, self._width)
        return self._block(block)[:, column][self.rows[steps]].astype(np.int64)

    def holds(self, first: Ints, second: Ints) -> Mask:
        ordered: Mask = (self._streams[first] == self._streams[second]) & (first < second)
        columns = self.columns[self._streams[first]]
        asked = np.flatnonzero((columns >= 0) & ~ordered)
        asked = asked[np.argsort(columns[asked] // self._width, kind="stable")]
        blocks, columns = np.divmod(columns[asked], self._width)
        for run in runs(blocks):
            at = asked[run]
            ordered[at] = (
                self._block(int(blocks[run.start]))[self.rows[second[at]], columns[run]] >= first[at]
            )
        return ordered

    def table(self) -> NDArray[np.int32]:
        """A copy of all the clocks: by `rows` of a step, then by `columns` of a stream."""
        blocks = range(int(self.columns.max()) // self._width + 1)
        return np.hstack([np.empty((self._height, 0), np.int32), *map(self._block, blocks)])

    def _block(self, block: int) -> NDArray[np.int32]:
        if self._held is None or self._held[0] != block:
            self._held = None
            self._held = block, self._sweep(block * self._width)
        return self._held[1]

    def _sweep(self, first_column: int) -> NDArray[np.int32]:
        clocks = np.full((self._height, self._width), -1, np.int32)
        rows = self.rows[self.targets]
        columns = self.columns[self._streams[self.sources]] - first_column
        edges = (rows, self.rows[self.sources], columns, self.sources)
        if len(self.columns) <= FEW_STREAMS:
            streams = self._streams[self.targets]
            order = stable_order(streams)
            _by_columns(clocks, [[edge[order[run]] for edge in edges] for run in runs(streams[order])])
        else:
            starts = np.where(heads(self.targets), self.earlier_rows[self.targets], rows)
            for done in range(0, len(rows), _CHUNK):
                progress.advance("ordering", done, len(rows))
                _by_rows(clocks, [edge[done : done + _CHUNK].tolist() for edge in (starts, *edges)])
        progress.advance("ordering", len(rows), len(rows))
        return clocks


def missing_edges(
    streams: Ints, given: tuple[Ints, Ints], wanted: tuple[Ints, Ints]
) -> list[tuple[int, int]]:
    """The transitive reduction of the `wanted` edges, over stream order and the `given` ones.

    At each step the latest source is taken first, as only a later one can imply another.
    """
    sources, targets = map(np.append, given, wanted)
    is_new = np.arange(len(sources)) >= len(given[0])
    order = np.lexsort((-sources, is_new, targets))
    order = order[streams[sources[order]] != streams[targets[order]]]
    columns = {stream: k for k, stream in enumerate(distinct(streams[sources]).tolist())}
    nothing, stream_of = np.full(len(columns), -1, np.int32), streams.tolist()
    history: dict[int, tuple[list[int], list[NDArray[np.int32]]]] = defaultdict(lambda: ([-1], [nothing]))
    added = []
    for a, b, new in zip(sources[order].tolist(), targets[order].tolist(), is_new[order].tolist()):
        times, known = history[stream_of[b]]
        if known[-1][column := columns[stream_of[a]]] < a:
            their_times, theirs = history[stream_of[a]]
            clock = np.maximum(known[-1], theirs[bisect_right(their_times, a) - 1])
            clock[column] = a
            if times[-1] == b:
                del times[-1], known[-1]
            times.append(b)
            known.append(clock)
            added += [(a, b)] * new
    return added


def _by_rows(clocks: NDArray[np.int32], edges: list[list[int]]) -> None:
    width, maximum, entries = clocks.shape[1], np.maximum, clocks.reshape(-1).data
    for start, row, other, column, source in zip(*edges):
        maximum(clocks[start], clocks[other], out=clocks[row])
        if 0 <= column < width and entries[row * width + column] < source:
            entries[row * width + column] = source


def _by_columns(clocks: NDArray[np.int32], arriving: list[list[Ints]]) -> None:
    """`arriving` has the edges into each stream. A shortest path enters a stream once, so rounds are few."""
    for own in range(clocks.shape[1]):
        entries, before = np.full(len(clocks), -1), None
        while before is None or (entries != before).any():
            before = entries.copy()
            for rows, others, columns, sources in arriving:
                sent = np.where(columns == own, sources, entries.take(others))
                entries.put(rows, np.maximum.accumulate(sent))  # a row's last edge is put last
        clocks[:, own] = entries
