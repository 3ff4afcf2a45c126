"""The places of one buffer as boxes in common coordinates, so that intervals can index them.

Strided windows are mostly boxes of some reshaped buffer: with the strides as the weights of digits,
a column or every second cell is a box. A window that is none is stood for by a box around it.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

from ordain.engines.indexed.cells import Lattice, Part, Shape, as_window, is_flat, lattice, remainders
from ordain.model.trace import Box

Bounds = tuple[tuple[int, int], ...]
"""The start and the stop on each axis."""

_MAX_DIGITS = 6


class Embedding(NamedTuple):
    boxes: list[list[Bounds]]
    """For each part, disjoint boxes that cover it."""
    loose: list[bool]
    """For each part, whether its boxes hold more than it does."""
    weights: Shape | None
    """The flat stride of each axis; None where the axes are the buffer's own."""

    def part(self, buffer: str, bounds: Bounds) -> Part:
        box = Box(buffer, tuple(low for low, _ in bounds), tuple(high for _, high in bounds))
        return box if self.weights is None else as_window(box, self.weights)


def lay_out(parts: Sequence[Part], shape: Shape) -> Embedding:
    """None of the parts is empty."""
    boxes: list[list[Bounds]] = [[tuple(zip(p.lower, p.upper))] for p in parts if isinstance(p, Box)]
    if len(boxes) == len(parts):
        return Embedding(boxes, [False] * len(parts), None)
    lattices = [lattice(part, shape) for part in parts]
    weights = _weights(lattices)
    boxes, loose = [], []
    for part, cells in zip(parts, lattices):
        exact = _boxes(cells, weights) if is_flat(part, shape) else None
        boxes.append(exact or [_around(cells, weights)])
        loose.append(exact is None)
    return Embedding(boxes, loose, weights)


def _weights(lattices: Sequence[Lattice]) -> Shape:
    """The commonest strides that divide one another, falling to 1."""
    chosen = {1}
    for stride, _ in Counter(stride for cells in lattices for stride, _ in cells.axes).most_common():
        if len(chosen) < _MAX_DIGITS and all(stride % other == 0 or other % stride == 0 for other in chosen):
            chosen.add(stride)
    return tuple(sorted(chosen, reverse=True))


def _around(cells: Lattice, weights: Shape) -> Bounds:
    """The range of each digit."""
    hulls = [(cells.offset, cells.end)]
    for modulus in weights[:-1]:
        low, high = remainders(cells, modulus)
        hulls.append((low, high) if high <= modulus else (0, modulus))
    return tuple((low // weight, -(-high // weight)) for (low, high), weight in zip(hulls, weights))


def _boxes(cells: Lattice, weights: Shape) -> list[Bounds] | None:
    """A window whose rows run over the end of a row of the grid is cut in two there."""
    if len(cells.axes) > 1 and cells.axes[0][0] == 1:
        (_, width), (pitch, _), *_ = cells.axes
        if (room := pitch - cells.offset % pitch) < width:
            left = _digits(Lattice(cells.offset, ((1, room), *cells.axes[1:])), weights)
            right = _digits(Lattice(cells.offset + room, ((1, width - room), *cells.axes[1:])), weights)
            return left and right and left + right
    return _digits(cells, weights)


def _digits(cells: Lattice, weights: Shape) -> list[Bounds] | None:
    """Exact where each axis counts in its own digits, and never carries into those of the next."""
    counts = dict(cells.axes)
    if len(counts) < len(cells.axes) or not counts.keys() <= set(weights):
        return None
    fields, rest, top = [], cells.offset, 0
    for k, weight in enumerate(weights):
        if weight in counts or weight == 1:
            start, rest = divmod(rest, weight)
            stop = start + counts.get(weight, 1)
            if top and stop * weight > weights[top - 1]:
                return None
            fields.append(_run(start, stop, tuple(w // weight for w in weights[top : k + 1])))
            top = k + 1
    return [sum(choice, ()) for choice in product(*fields)]


def _run(start: int, stop: int, weights: Shape) -> list[Bounds]:
    """The numbers from `start` up to `stop`, as boxes of their digits."""
    if len(weights) == 1:
        return [((start, stop),)]
    weight, rest = weights[0], weights[1:]

    def within(first: int, last: int, low: int, high: int) -> list[Bounds]:
        return [((first, last), *box) for box in _run(low, high, rest)] if first < last and low < high else []

    (first, low), (last, high) = divmod(start, weight), divmod(stop, weight)
    if first == last:
        return within(first, first + 1, low, high)
    head = within(first, first + 1, low, weight) if low else []
    return head + within(first + bool(low), last, 0, weight) + within(last, last + 1, 0, high)
