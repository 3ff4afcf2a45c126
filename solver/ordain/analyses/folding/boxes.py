"""The strided windows of a trace, as slices of the program language."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

Shape = tuple[int, ...]


def boxes_of(shape: Shape, windows: Sequence[tuple[Any, ...] | None]) -> tuple[Shape, list[Shape]]:
    """A shape for the buffer, and in it a start and a stop on each axis for each window. None is all of it.

    Where no shape makes boxes of them all, each is widened to a range of the flat buffer.
    """
    parts = [window for window in windows if window]
    if not parts:
        return (), [() for _ in windows]
    cells = math.prod(shape)
    strides = sorted({stride for _, _, each in parts for stride in each if stride > 1})
    shapes = (shape, (cells,), *((-(-cells // stride), stride) for stride in strides))
    chosen = next((each for each in shapes if all(_is_box(part, each) for part in parts)), (cells,))
    return chosen, [sum(_corners(window, chosen), ()) if window else () for window in windows]


def _strides(shape: Shape) -> list[int]:
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


def _corners(window: tuple[Any, ...], shape: Shape) -> list[tuple[int, int]]:
    first, extents, strides = window
    last = first + sum((extent - 1) * stride for extent, stride in zip(extents, strides))
    return [(first // step % n, last // step % n + 1) for n, step in zip(shape, _strides(shape))]


def _is_box(window: tuple[Any, ...], shape: Shape) -> bool:
    extents = [stop - start for start, stop in _corners(window, shape)]
    return min(extents) > 0 and _merged(extents, _strides(shape)) == _merged(*window[1:])


def _merged(extents: Sequence[int], strides: Sequence[int]) -> list[tuple[int, int]]:
    axes: list[tuple[int, int]] = []
    for stride, extent in sorted(axis for axis in zip(strides, extents) if axis[1] > 1):
        if axes and stride == math.prod(axes[-1]):
            axes[-1] = (axes[-1][0], axes[-1][1] * extent)
        else:
            axes.append((stride, extent))
    return axes
