"""Operators on relations from steps to cells."""

from __future__ import annotations

import numpy as np

from ordain.engines.indexed import cells
from ordain.engines.indexed.arrays import Ints, distinct, matches
from ordain.engines.indexed.relations import NoPatternError, follow
from ordain.engines.indexed.steps import Steps, Touches


def without_repeats(steps: Steps, accesses: Touches) -> Touches:
    count = steps.location_count
    return Touches(*np.divmod(distinct(accesses.steps * count + accesses.locations), count))


def overlay(steps: Steps, op: str, left: Touches, right: Touches) -> Touches:
    """Exact where, within each step, the locations of the two sides are equal or apart."""
    count = steps.location_count
    starts, stops = matches(
        left.steps * count + left.locations, np.sort(right.steps * count + right.locations)
    )
    common = starts < stops
    rest = left.where(~common)
    mine, theirs = (side.steps * count + steps.arrays[side.locations] for side in (rest, right))
    pairs = set(
        zip(*(locations.tolist() for locations in follow(rest.locations, mine, theirs, right.locations)))
    )
    if any(steps.overlap(p, q) for p, q in pairs):
        raise NoPatternError
    return left.where(common) if op == "intersection" else rest


def require_flat(steps: Steps, accesses: Touches) -> None:
    """That each cell of these has a row-major position of its own."""
    buffers = distinct(steps.arrays[accesses.locations])
    if not all(map(steps.has_row_major_order, buffers[buffers < steps.first_event].tolist())):
        raise NoPatternError
    if steps.outside(accesses.locations).any():
        raise NoPatternError


def widened(steps: Steps, accesses: Touches, block: int) -> Touches:
    require_flat(steps, accesses)
    wider = np.arange(steps.location_count)
    locations = distinct(accesses.locations)
    for location in locations[(locations < steps.first_event) | (locations >= steps.first_part)].tolist():
        if shape := steps.shape(steps.array_of(location)):
            if (window := cells.widened(steps.part(location), shape, block)) is None:
                raise NoPatternError
            wider[location] = steps.location(window)
    return Touches(accesses.steps, wider[accesses.locations])


def self_joined(steps: Steps, sources: Touches, targets: Touches) -> Ints:
    """The steps that have a location in each of the two, and whose locations overlap."""
    count = steps.location_count
    mine, theirs = (side.steps * count + steps.arrays[side.locations] for side in (sources, targets))
    k, others = follow(np.arange(len(mine)), mine, theirs, targets.locations)
    own = sources.where(k)
    met = own.locations == others
    met[~met] = [steps.overlap(p, q) for p, q in zip(own.locations[~met].tolist(), others[~met].tolist())]
    return own.steps[met]
