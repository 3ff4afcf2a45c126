"""Operators on relations from steps to cells."""

from __future__ import annotations

import numpy as np

from ordain.engines.indexed import cells
from ordain.engines.indexed.arrays import Ints, distinct, matches
from ordain.engines.indexed.relations import UnshapedError, follow
from ordain.engines.indexed.steps import Steps, Touches


def without_repeats(steps: Steps, accesses: Touches) -> Touches:
    count = steps.spot_count
    return Touches(*np.divmod(distinct(accesses.steps * count + accesses.spots), count))


def overlay(steps: Steps, op: str, left: Touches, right: Touches) -> Touches:
    """Exact where, within each step, the spots of the two sides are equal or apart."""
    count = steps.spot_count
    starts, stops = matches(left.steps * count + left.spots, np.sort(right.steps * count + right.spots))
    common = starts < stops
    rest = left.where(~common)
    mine, theirs = (side.steps * count + steps.arrays[side.spots] for side in (rest, right))
    pairs = set(zip(*(spots.tolist() for spots in follow(rest.spots, mine, theirs, right.spots))))
    if any(steps.overlap(p, q) for p, q in pairs):
        raise UnshapedError
    return left.where(common) if op == "intersection" else rest


def require_flat(steps: Steps, accesses: Touches) -> None:
    """That each cell of these has a row-major position of its own."""
    buffers = distinct(steps.arrays[accesses.spots])
    if not all(map(steps.has_row_major_order, buffers[buffers < steps.first_event].tolist())):
        raise UnshapedError
    if steps.outside(accesses.spots).any():
        raise UnshapedError


def widened(steps: Steps, accesses: Touches, block: int) -> Touches:
    require_flat(steps, accesses)
    wider = np.arange(steps.spot_count)
    spots = distinct(accesses.spots)
    for spot in spots[(spots < steps.first_event) | (spots >= steps.first_part)].tolist():
        if shape := steps.shape(steps.array_of(spot)):
            if (window := cells.widened(steps.part(spot), shape, block)) is None:
                raise UnshapedError
            wider[spot] = steps.spot(window)
    return Touches(accesses.steps, wider[accesses.spots])


def meeting_themselves(steps: Steps, sources: Touches, targets: Touches) -> Ints:
    """The steps that have a spot in each of the two, and whose spots overlap."""
    count = steps.spot_count
    mine, theirs = (side.steps * count + steps.arrays[side.spots] for side in (sources, targets))
    k, others = follow(np.arange(len(mine)), mine, theirs, targets.spots)
    own = sources.where(k)
    met = own.spots == others
    met[~met] = [steps.overlap(p, q) for p, q in zip(own.spots[~met].tolist(), others[~met].tolist())]
    return own.steps[met]
