"""The interval index: it turns overlap of places into equality of keys.

Each place gets keys to post under and keys to ask for, such that one place's posts meet another's
asks exactly when their boxes overlap. On one axis these are nodes of a segment tree: two intervals
overlap exactly when a node that tiles one is, or lies under, a node that tiles the other.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import product
from typing import NamedTuple

from ordain.engines.indexed.arrays import Ints, ints
from ordain.engines.indexed.cells import Part, Shape
from ordain.engines.indexed.layout import lay_out

Interval = tuple[int, int]
_AxisKeys = dict[Interval, tuple[list[int], list[int]]]

# Keys multiply over axes. An axis that would take a box past this many, on average, is left out.
_MAX_KEYS = 64
_SMALL_TABLE = 50_000


class Keys(NamedTuple):
    """`posts` and `asks` list a part's position and then one of its keys, over and over."""

    posts: Ints
    asks: Ints
    total: int
    loose: list[bool]
    """The parts whose keys may meet those of a part that they do not overlap."""


def keys_of(parts: Sequence[Part], shape: Shape) -> Keys:
    layout = lay_out(parts, shape)
    boxes = [box for cover in layout.boxes for box in cover]
    owners = [k for k, cover in enumerate(layout.boxes) for _ in cover]
    axes = [(axis, set(column)) for axis, column in enumerate(zip(*boxes))]
    loose = layout.loose
    tables: list[tuple[int, _AxisKeys]] = []
    sizes = [1] * len(boxes)
    for axis, intervals in sorted(axes, key=lambda pair: -len(pair[1])):
        if max(low for low, _ in intervals) < min(high for _, high in intervals):
            continue  # all of them share a point
        table = _axis_keys(intervals)
        grown = [size * max(map(len, table[box[axis]])) for size, box in zip(sizes, boxes)]
        if tables and sum(grown) > _MAX_KEYS * len(boxes) + _SMALL_TABLE:
            loose = [True] * len(parts)
        else:
            tables.append((axis, table))
            sizes = grown
    numbers: dict[tuple[int, ...], int] = {}

    def listed(side: int) -> Ints:
        pairs: list[int] = []
        for owner, box in zip(owners, boxes):
            for key in product(*[table[box[axis]][side] for axis, table in tables]):
                pairs += owner, numbers.setdefault(key, len(numbers))
        return ints(pairs)

    return Keys(listed(0), listed(1), len(numbers), loose)


def _axis_keys(intervals: Iterable[Interval]) -> _AxisKeys:
    """The key 2n stands for all of the node n, and 2n + 1 for something under it."""
    cuts = sorted({end for interval in intervals for end in interval})
    leaves = 1 << (len(cuts) - 2).bit_length()
    leaf = {cut: leaves + k for k, cut in enumerate(cuts)}
    # An interval that runs to the last cut may as well run to the tree's end, in fewer nodes.
    leaf[cuts[-1]] = 2 * leaves
    tilings = {interval: _tiling(leaf[interval[0]], leaf[interval[1]]) for interval in intervals}
    used = {node for nodes in tilings.values() for node in nodes}
    above: dict[int, tuple[int, ...]] = {1: ()}
    for node in range(2, 2 * leaves):
        parent = node >> 1
        above[node] = (*above[parent], parent) if parent in used else above[parent]
    inner = {node for tile in used for node in above[tile]}
    table = {}
    for interval, nodes in tilings.items():
        over = {node for tile in nodes for node in above[tile]}
        whole = [2 * node for node in nodes]
        table[interval] = (
            whole + [2 * node + 1 for node in over],
            whole + [2 * node for node in over] + [2 * node + 1 for node in nodes if node in inner],
        )
    return table


def _tiling(low: int, high: int) -> list[int]:
    nodes = []
    while low < high:
        if low & 1:
            nodes.append(low)
        if high & 1:
            nodes.append(high - 1)
        low, high = (low + 1) >> 1, high >> 1
    return nodes
