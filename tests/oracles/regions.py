"""Regions and views as NumPy masks and Python sets."""

import itertools

import numpy as np


def painted(shape, boxes):
    """An array of flags: 4 where some `(lower, upper, access)` has the cell, plus the accesses' values."""
    flags = np.zeros(shape, int)
    for lower, upper, access in boxes:
        flags[tuple(map(slice, lower, upper))] |= 4 | access
    return flags


def cells(boxes):
    """Every cell of every `(lower, upper)`, with repeats."""
    return [cell for lower, upper in boxes for cell in itertools.product(*map(range, lower, upper))]


def addresses(shape, strides, offset, itemsize):
    """The addresses that each index of a strided view covers."""
    starts = {
        index: offset + sum(i * stride for i, stride in zip(index, strides))
        for index in itertools.product(*map(range, shape))
    }
    return {index: set(range(start, start + itemsize)) for index, start in starts.items()}
