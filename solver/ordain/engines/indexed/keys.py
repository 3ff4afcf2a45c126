"""The interval index: it turns overlap of places into equality of keys.

Each place gets keys to post under and keys to ask for, such that one place's posts meet another's
asks exactly when their boxes overlap. On one axis these are nodes of a segment tree: two intervals
overlap exactly when a node that tiles one is, or lies under, a node that tiles the other.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ordain.engines.indexed.arrays import Ints, Mask, chosen, ints, mask_at, spread
from ordain.engines.indexed.cells import Part, Shape
from ordain.engines.indexed.layout import lay_out
from ordain.engines.indexed.separation import separated

# Keys multiply over axes. An axis that would take a box past this many, on average, is left out.
_MAX_KEYS = 64
_SMALL_TABLE = 50_000


class Holdings(NamedTuple):
    """Who holds which key, by holder."""

    holders: Ints
    keys: Ints

    def where(self, keep: Mask | Ints) -> Holdings:
        return Holdings(*chosen(self, keep))

    @staticmethod
    def join(parts: Sequence[Holdings]) -> Holdings:
        joined = Holdings(*(np.concatenate(column, dtype=np.int32) for column in zip(*parts)))
        return joined.where(np.argsort(joined.holders, kind="stable"))

    def spans(self, holders: Ints) -> tuple[Ints, Ints]:
        """Where the keys of each of some holders start and stop."""
        counts = np.bincount(self.holders, minlength=holders.max(initial=0) + 1)
        stops = np.cumsum(counts)[holders]
        return stops - counts[holders], stops


class Keys(NamedTuple):
    """Each side is held by the positions of parts."""

    posts: Holdings
    asks: Holdings
    total: int
    loose: list[bool]
    """The parts whose keys may meet those of a part that they do not overlap."""


def keys_of(parts: Sequence[Part], shape: Shape) -> Keys:
    if len(sets := separated(parts, shape)) == 1:
        return _in_one_layout(parts, shape)
    posts, asks, total, loose = [], [], 0, np.zeros(len(parts), np.bool_)
    for members in sets:
        keys, positions = _in_one_layout([parts[k] for k in members], shape), np.array(members, np.int32)
        posts.append(Holdings(positions[keys.posts.holders], (total + keys.posts.keys).astype(np.int32)))
        asks.append(Holdings(positions[keys.asks.holders], (total + keys.asks.keys).astype(np.int32)))
        loose[positions] |= keys.loose
        total += keys.total
    return Keys(Holdings.join(posts), Holdings.join(asks), total, loose.tolist())


def _in_one_layout(parts: Sequence[Part], shape: Shape) -> Keys:
    layout = lay_out(parts, shape)
    owners = np.repeat(np.arange(len(parts)), [len(cover) for cover in layout.boxes])
    axes = [_ranked(column) for column in zip(*(box for cover in layout.boxes for box in cover))]
    count, loose = len(owners), layout.loose
    sides, total = [Holdings(np.arange(count), np.zeros(count, np.int64))] * 2, 1
    for lows, highs in sorted(axes, key=lambda ends: -ends[1].max()):
        if lows.max() < highs.min():
            continue  # all of them share a point
        more, width = _axis_keys(lows, highs)
        if total == 1:
            sides, total = more, width
            continue
        spans = [new.spans(old.holders) for old, new in zip(sides, more)]
        if max((stops - starts).sum() for starts, stops in spans) > _MAX_KEYS * count + _SMALL_TABLE:
            loose = [True] * len(parts)
            continue
        pairs = [spread(*span) for span in spans]
        codes = [ints(old.keys[a]) * width + new.keys[b] for old, new, (a, b) in zip(sides, more, pairs)]
        known, numbers = np.unique(np.concatenate(codes), return_inverse=True)
        halves, total = np.split(numbers, [len(codes[0])]), len(known) + 1
        sides = [Holdings(old.holders[a], keys) for old, (a, _), keys in zip(sides, pairs, halves)]
    posts, asks = (Holdings(owners.astype(np.int32)[side.holders], side.keys) for side in sides)
    return Keys(posts, asks, total, loose)


def _ranked(intervals: Sequence[tuple[int, int]]) -> tuple[Ints, Ints]:
    """The starts and stops, each as its rank among them all."""
    ends = [end for interval in intervals for end in interval]
    rank = {cut: k for k, cut in enumerate(sorted(set(ends)))}
    ranks = ints([rank[end] for end in ends])
    return ranks[::2], ranks[1::2]


def _axis_keys(lows: Ints, highs: Ints) -> tuple[list[Holdings], int]:
    """The posts, the asks, and a bound on keys. The key 2n is all of the node n, and 2n + 1 is some of it."""
    last = int(highs.max())
    height = (last - 1).bit_length()
    leaves = 1 << height
    # An interval that runs to the last cut may as well run to the tree's end, in fewer nodes.
    lows, highs = lows + leaves, np.where(highs == last, leaves, highs) + leaves
    everyone = np.arange(len(lows))
    tiles, overs = [], []
    for level in range(height + 1):
        start, stop = -(-lows >> level), highs >> level  # the nodes of this level that lie within
        tiles.append(Holdings(everyone, start).where((start < stop) & (start & 1 == 1)))
        tiles.append(Holdings(everyone, stop - 1).where((start < stop) & (stop & 1 == 1)))
        left, right = lows >> level, (highs - 1) >> level  # those that it may cover in part
        overs.append(Holdings(everyone, left).where((left < start) | (left >= stop)))
        overs.append(Holdings(everyone, right).where((right >= stop) & (right != left)))
    tile, over = Holdings.join(tiles), Holdings.join(overs)
    del tiles, overs
    over = over.where(mask_at(tile.keys, 2 * leaves)[over.keys])
    inner = tile.where(mask_at(over.keys, 2 * leaves)[tile.keys])

    def keyed(nodes: Holdings, some: int) -> Holdings:
        return Holdings(nodes.holders, 2 * nodes.keys + some)

    posts = Holdings.join([keyed(tile, 0), keyed(over, 1)])
    return [posts, Holdings.join([keyed(tile, 0), keyed(over, 0), keyed(inner, 1)])], 4 * leaves
