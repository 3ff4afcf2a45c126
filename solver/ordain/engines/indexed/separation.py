"""Sorts the places of one buffer into sets that each need few strides, and can be indexed apart.

Windows with different pitches have no coordinates in common. But they mostly lie in different regions or
different columns, and windows whose images under some projection are disjoint share no cell.
"""

from __future__ import annotations

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import accumulate, chain

import numpy as np

from ordain.engines.indexed.arrays import ints, mask_at, spread
from ordain.engines.indexed.cells import Lattice, Part, Shape, lattice, remainders
from ordain.model.trace import Box

_FEW_PARTS = 64
_MAX_SETS = 64
_MAX_DEPTH = 32
_MAX_RUNS = 4_000_000
_BEYOND = 2**128
"""Remainders by this are as good as the cells themselves."""

Group = list[int]


def separated(parts: Sequence[Part], shape: Shape) -> list[Sequence[int]]:
    """Sets of positions in `parts`, such that any two parts that overlap are together in some set."""
    if len(parts) <= _FEW_PARTS or all(isinstance(part, Box) for part in parts):
        return [range(len(parts))]
    lattices = [lattice(part, shape) for part in parts]
    pitches = [tuple(stride for stride, _ in cells.axes if stride > 1) for cells in lattices]
    alike: dict[frozenset[int], Group] = defaultdict(list)
    for group in _groups([k for k, own in enumerate(pitches) if own], lattices, pitches):
        alike[frozenset(pitch for k in group for pitch in pitches[k])] += group
    if len(alike) < 2:
        return [range(len(parts))]
    sets = sorted(alike.values(), key=len, reverse=True)
    sets[_MAX_SETS - 1 :] = [list(chain(*sets[_MAX_SETS - 1 :]))]
    # An interval suits any coordinates. It joins each set that it may meet, and so ties no sets together.
    intervals = {k: (lattices[k].offset, lattices[k].end) for k, own in enumerate(pitches) if not own}
    for members in sets:
        members.sort(key=lambda k: lattices[k].offset)
        starts = [lattices[k].offset for k in members]
        reach = [-math.inf, *accumulate((lattices[k].end for k in members), max)]
        members += [k for k, (low, high) in intervals.items() if reach[bisect_left(starts, high)] > low]
    return [members for members in (*sets, list(intervals)) if members]


def _groups(members: Group, lattices: Sequence[Lattice], pitches: Sequence[Shape]) -> Iterator[Group]:
    """No two groups share a cell. Each is split until its members have the same strides, where it can be."""
    pending = [(members, 0)]
    while pending:
        group, depth = pending.pop()
        kinds = {pitches[k] for k in group}
        if len(kinds) < 2:
            yield group
            continue
        moduli = dict.fromkeys((_BEYOND, math.gcd(*(own[-1] for own in kinds)), math.gcd(*chain(*kinds))))
        splits = (_by_remainders(group, lattices, modulus) for modulus in moduli if depth < _MAX_DEPTH)
        if pieces := next((pieces for pieces in splits if len(pieces) > 1), None):
            pending += [(piece, depth + 1) for piece in pieces]
        else:
            yield from _by_runs(group, lattices)


def _by_remainders(group: Group, lattices: Sequence[Lattice], modulus: int) -> list[Group]:
    """The connected components of the members' arcs on a circle."""
    arcs = sorted((*remainders(lattices[k], modulus), k) for k in group)
    wrapped = reach = max(high for _, high, _ in arcs) - modulus
    pieces: list[Group] = [[]]
    for low, high, k in arcs:
        if low >= reach:
            pieces.append([])
        pieces[-1].append(k)
        reach = max(reach, high)
    if wrapped > 0 and len(pieces) > 1:
        pieces[0] += pieces.pop()
    return [piece for piece in pieces if piece]


def _by_runs(group: Group, lattices: Sequence[Lattice]) -> list[Group]:
    """Each member that no other's rows meet, and then the rest. A row is all that lies under the top axis."""
    own = [lattices[k] for k in group]
    counts = [cells.axes[-1][1] for cells in own]
    if sum(counts) > _MAX_RUNS or any(max(-c.offset, c.end) >> 62 for c in own):
        return [group]
    owners, lows = spread(np.zeros(len(own), np.int64), ints(counts))
    lows *= ints([cells.axes[-1][0] for cells in own])[owners]
    lows += ints([cells.offset for cells in own])[owners]
    owners = owners[np.argsort(lows)]
    lows.sort()
    highs = lows + ints([Lattice(0, cells.axes[:-1]).end for cells in own])[owners]
    met = mask_at(owners[:-1][highs[:-1] > lows[1:]], len(own))
    met[owners[1:][np.maximum.accumulate(highs, out=highs)[:-1] > lows[1:]]] = True
    return [*([k] for k in ints(group)[~met].tolist()), ints(group)[met].tolist()]
