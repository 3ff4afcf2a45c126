"""A trace's places as strided runs of flat cells, and which of them overlap."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import product
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from ordain.model.errors import UndecidedError
from ordain.model.trace import Box, Place, Window

_EXACT_TEST = 40  # units of work
_FEW_PARTS = 16
_MAX_CELLS = 2**60
_MAX_WORK: Any = 100_000  # of NumPy's exact search, for one pair


class Strided(NamedTuple):
    """The least cell, and the stride and count of each axis that moves, by rising stride."""

    start: int
    axes: tuple[tuple[int, int], ...]

    def hull(self, modulus: int = _MAX_CELLS) -> tuple[int, int]:
        """An interval that holds the remainders of the cells."""
        low = self.start % modulus
        high = low + sum(stride % modulus * (count - 1) for stride, count in self.axes) + 1
        return (low, high) if high <= modulus else (0, modulus)

    def runs(self) -> Iterator[tuple[int, int]]:
        length, axes = 1, list(self.axes)
        while axes and axes[0][0] <= length:
            stride, count = axes.pop(0)
            length += stride * (count - 1)
        for offsets in product(*(range(0, stride * count, stride) for stride, count in axes)):
            yield self.start + sum(offsets), self.start + sum(offsets) + length

    def fills(self, low: int, high: int) -> bool:
        """Whether its first run holds all of an interval."""
        length = 1
        for stride, count in self.axes:
            length += stride * (count - 1) * (stride <= length)
        return self.start <= low and high <= self.start + length

    def as_array(self) -> np.ndarray:
        """An array at these addresses, which is never read."""
        strides, shape = zip(*self.axes or [(1, 1)])
        layout = {"data": (self.start + 1, True), "shape": shape, "strides": strides, "typestr": "|u1"}
        return np.asarray(SimpleNamespace(__array_interface__={"version": 3, **layout}))


def covering_shape(places: Sequence[Place], rank: int) -> tuple[int, ...]:
    """For a buffer that is not declared: a shape that holds every part, and more on each axis."""
    ends = [place.upper for place in places if isinstance(place, Box)]
    for place in (place for place in places if isinstance(place, Window)):
        reach = place.offset + sum(max(0, s * (n - 1)) for s, n in zip(place.strides, place.shape))
        ends.append((reach + 1,) * rank)
    return tuple(1 + max(column) for column in zip((0,) * rank, *ends))


def strided(place: Place, shape: tuple[int, ...]) -> Strided | None:
    """None for a place with no cells. Raises IndexError for one that is out of bounds."""
    if math.prod(shape) >= _MAX_CELLS:
        raise UndecidedError("a buffer is too large")
    if isinstance(place, str):
        place = Box(place, (0,) * len(shape), shape)
    if isinstance(place, Box):
        counts = tuple(high - low for low, high in zip(place.lower, place.upper))
        if all(counts) and any(low < 0 or high > n for low, high, n in zip(place.lower, place.upper, shape)):
            raise IndexError
        strides = tuple(math.prod(shape[k + 1 :]) for k in range(len(shape)))
        place = Window(place.buffer, sum(map(int.__mul__, place.lower, strides)), counts, strides)
    if not all(place.shape):
        return None
    axes = [(stride, count) for stride, count in zip(place.strides, place.shape) if stride and count > 1]
    start = place.offset + sum(min(0, stride * (count - 1)) for stride, count in axes)
    if start < 0 or start + sum(abs(stride) * (count - 1) for stride, count in axes) >= math.prod(shape):
        raise IndexError
    return Strided(start, tuple(sorted((abs(stride), count) for stride, count in axes)))


def overlaps(parts: Sequence[Strided], spend: Callable[[int], None]) -> Iterator[tuple[int, int]]:
    """The pairs of one buffer's parts that share a cell. Those of many strides are cut into clusters."""
    pending = [list(range(len(parts)))]
    while pending:
        if len(members := pending.pop()) < 2:
            continue
        own = [parts[k] for k in members]
        strides = {stride for part in own for stride, _ in part.axes if stride > 1}
        if len(strides) > 1 and len(own) > _FEW_PARTS:
            spend(2 * len(own))
            low, high = min(part.start for part in own), max(part.hull()[1] for part in own)
            if (whole := next((k for k in members if parts[k].fills(low, high)), None)) is not None:
                members.remove(whole)
                yield from ((whole, k) for k in members)
                pending.append(members)
                continue
            moved = [Strided(part.start - low, part.axes) for part in own]
            cuts = (_clusters([part.hull(m) for part in moved]) for m in (_MAX_CELLS, math.gcd(*strides)))
            if clusters := next((found for found in cuts if len(found) > 1), None):
                pending += [[members[k] for k in cluster] for cluster in clusters]
                continue
        yield from ((members[a], members[b]) for a, b in _swept(own, spend))


def _clusters(hulls: Sequence[tuple[int, int]]) -> list[list[int]]:
    """Cuts some intervals wherever none runs across."""
    clusters: list[list[int]] = []
    end = 0
    for k in sorted(range(len(hulls)), key=hulls.__getitem__):
        if hulls[k][0] >= end:
            clusters.append([])
        clusters[-1].append(k)
        end = max(end, hulls[k][1])
    return clusters


def _swept(parts: Sequence[Strided], spend: Callable[[int], None]) -> Iterator[tuple[int, int]]:
    """The pairs that share a cell, by a sweep of the projection that parts them best."""
    strides = Counter(stride for part in parts for stride, _ in part.axes if stride > 1)
    moduli = (_MAX_CELLS, *(stride for stride, _ in strides.most_common(4)))
    pairs, order, ends = min(_sweep([part.hull(modulus) for part in parts]) for modulus in moduli)
    spend(8 * pairs)
    hulls = [[part.hull(modulus) for modulus in moduli] for part in parts]
    for rank, (a, end) in enumerate(zip(order, ends)):
        for b in order[rank + 1 : end]:
            if not strides:  # each is an interval
                yield a, b
            elif all(p[0] < q[1] and q[0] < p[1] for p, q in zip(hulls[a], hulls[b])):
                spend(_EXACT_TEST)
                try:
                    if np.shares_memory(parts[a].as_array(), parts[b].as_array(), _MAX_WORK):
                        yield a, b
                except (np.exceptions.TooHardError, ValueError):  # or it has 2**63 elements, with repeats
                    raise UndecidedError("two windows are too hard to tell apart") from None


def _sweep(hulls: Sequence[tuple[int, int]]) -> tuple[int, list[int], list[int]]:
    """How many pairs meet; the intervals by their start; and for each, how many start before its end."""
    order = sorted(range(len(hulls)), key=hulls.__getitem__)
    starts = [hulls[k][0] for k in order]
    ends = [bisect_left(starts, hulls[k][1]) for k in order]
    return sum(end - rank - 1 for rank, end in enumerate(ends)), order, ends
