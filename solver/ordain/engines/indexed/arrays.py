"""Small NumPy idioms that the engine shares."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Ints = NDArray[np.signedinteger[Any]]
Mask = NDArray[np.bool_]

NONE: Ints = np.empty(0, np.int64)


def ints(values: ArrayLike) -> Ints:
    return np.asarray(values, np.int64)


def mask_at(positions: Ints, size: int) -> Mask:
    mask = np.zeros(size, np.bool_)
    mask[positions] = True
    return mask


def chosen(columns: Iterable[Ints], keep: Mask | Ints) -> list[Ints]:
    """The same rows of each column. Positions are quicker to follow than an irregular mask."""
    positions = np.flatnonzero(keep) if keep.dtype == np.bool_ else keep
    return [column.take(positions) for column in columns]


def spread(starts: Ints, stops: Ints) -> tuple[Ints, Ints]:
    """Every member of every range, after the position of the range that it is from."""
    counts = stops - starts
    owners = np.repeat(np.arange(len(counts)), counts)
    return owners, np.arange(len(owners)) + (stops - np.cumsum(counts))[owners]


def spread_in_chunks(starts: Ints, stops: Ints, size: int) -> Iterator[tuple[Ints, Ints]]:
    """`spread`, about `size` members at a time."""
    for part in runs(np.cumsum(stops - starts) // size):
        owners, members = spread(starts[part], stops[part])
        yield owners + part.start, members


def matches(needles: Ints, ordered: Ints) -> tuple[Ints, Ints]:
    """The range of a sorted array that equals each needle."""
    return np.searchsorted(ordered, needles), np.searchsorted(ordered, needles, "right")


def heads(values: Ints) -> Mask:
    """Where a run of equal values starts."""
    return np.concatenate((np.ones(min(1, len(values)), np.bool_), values[1:] != values[:-1]))


def runs(values: Ints) -> Iterator[slice]:
    bounds = [*np.flatnonzero(heads(values)).tolist(), len(values)]
    return map(slice, bounds, bounds[1:])


def stable_order(values: Ints) -> Ints:
    """For values that are not negative. NumPy sorts narrow integers by radix, in linear time."""
    return np.argsort(values.astype(np.min_scalar_type(values.max(initial=0))), kind="stable")


def distinct(values: Ints) -> Ints:
    ordered = np.sort(values)
    return ordered[heads(ordered)]


def covered(starts: Ints, stops: Ints, size: int) -> Mask:
    """Which positions lie in some range."""
    change = np.bincount(starts, minlength=size + 1) - np.bincount(stops, minlength=size + 1)
    return np.cumsum(change[:size]) > 0
