"""What cells a place holds: in plain integers where that is simple, and as an isl set always."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ordain.model.trace import Box, Window

UNBOUNDED = 2**80
"""The extent of each axis of a buffer that is not declared."""

Part = Box | Window
Shape = tuple[int, ...]
Solver = Callable[[Sequence[tuple[int, int, int]], int], Sequence[int] | None]
"""Gives values for terms `weight * x`, each as (weight, least x, greatest x), that make a sum; or None."""

# With more axes than this between them, isl can take minutes to find the least cell of some windows.
_FEW_AXES = 10


class Lattice(NamedTuple):
    """A window in normal form: its least cell, and (stride, count) by rising stride, each count above 1."""

    offset: int
    axes: tuple[tuple[int, int], ...]

    @property
    def end(self) -> int:
        return self.offset + sum(stride * (count - 1) for stride, count in self.axes) + 1

    def window(self, buffer: str) -> Window:
        return Window(buffer, self.offset, tuple(n for _, n in self.axes), tuple(s for s, _ in self.axes))


def row_major(shape: Shape) -> Shape:
    return tuple(math.prod(max(1, extent) for extent in shape[k + 1 :]) for k in range(len(shape)))


def is_empty(part: Part) -> bool:
    if isinstance(part, Window):
        return 0 in part.shape
    return any(map(int.__ge__, part.lower, part.upper))


def as_window(part: Part, strides: Shape) -> Window:
    """A box of digits with these weights, as flat cells."""
    if isinstance(part, Window):
        return part
    extents = tuple(high - low for low, high in zip(part.lower, part.upper))
    return Window(part.buffer, sum(map(int.__mul__, part.lower, strides)), extents, strides)


def lattice(part: Part, shape: Shape) -> Lattice:
    """The row-major positions of a part that is not empty."""
    window = part if isinstance(part, Window) else as_window(part, row_major(shape))
    offset = window.offset + sum(min(0, s * (n - 1)) for s, n in zip(window.strides, window.shape))
    axes: list[tuple[int, int]] = []
    for stride, count in sorted((abs(s), n) for s, n in zip(window.strides, window.shape) if s and n > 1):
        if axes and stride % axes[-1][0] == 0 and stride <= axes[-1][0] * axes[-1][1]:
            inner, run = axes.pop()  # copies of a run that touch or overlap make one longer run
            stride, count = inner, run + stride // inner * (count - 1)
        axes.append((stride, count))
    return Lattice(offset, tuple(axes))


def remainders(cells: Lattice, modulus: int) -> tuple[int, int]:
    """An interval that holds each cell, less some multiple of `modulus`. It starts below `modulus`."""
    low = cells.offset % modulus
    return low, low + sum(stride % modulus * (count - 1) for stride, count in cells.axes) + 1


def in_bounds(part: Part, shape: Shape) -> bool:
    if is_empty(part):
        return True
    if isinstance(part, Box):
        return min(part.lower, default=0) >= 0 and all(map(int.__le__, part.upper, shape))
    cells = lattice(part, shape)
    return cells.offset >= 0 and cells.end <= math.prod(shape)


def overlap(a: Part, b: Part, shape: Shape, solver: Solver | None = None) -> bool:
    """Whether two parts of one buffer, neither empty, share a cell."""
    if isinstance(a, Box) and isinstance(b, Box):
        return all(map(int.__lt__, a.lower, b.upper)) and all(map(int.__lt__, b.lower, a.upper))
    p, q = lattice(a, shape), lattice(b, shape)
    step = math.gcd(*(stride for stride, _ in p.axes + q.axes)) or 1
    if p.end <= q.offset or q.end <= p.offset or (p.offset - q.offset) % step:
        return False
    if solver and is_flat(a, shape) and is_flat(b, shape):
        return _common_cell(p, q, solver) is not None
    return not isl_set(a, shape).is_disjoint(isl_set(b, shape))


def shared(a: Part, b: Part, shape: Shape, solver: Solver | None = None) -> Any:
    """The cells of two parts that overlap, as an isl set; for windows of many axes, just one of them."""
    p, q = lattice(a, shape), lattice(b, shape)
    awkward = Window in (type(a), type(b)) and len(p.axes + q.axes) > _FEW_AXES
    if solver and awkward and is_flat(a, shape) and is_flat(b, shape):
        cell = p.offset if p.offset == q.offset else _common_cell(p, q, solver)
        assert cell is not None
        return isl_set(Window(a.buffer, cell, (), ()), shape)
    return isl_set(a, shape).intersect(isl_set(b, shape))


def out_of_bounds(part: Part, shape: Shape) -> Any:
    """The cells of a part that are out of bounds, as an isl set; for a window of many axes, just one."""
    if isinstance(part, Window) and len((cells := lattice(part, shape)).axes) > _FEW_AXES // 2:
        part = Window(part.buffer, cells.offset if cells.offset < 0 else cells.end - 1, (), ())
    return isl_set(part, shape).subtract(isl_set(Box("", (0,) * len(shape), shape), shape))


def is_flat(part: Part, shape: Shape) -> bool:
    """Whether its row-major positions tell its cells. Out of bounds, those of a box do not."""
    return isinstance(part, Window) or len(shape) < 2 or in_bounds(part, shape)


def _common_cell(p: Lattice, q: Lattice, solver: Solver) -> int | None:
    terms = [(sign * stride, 0, count - 1) for sign, side in ((1, p), (-1, q)) for stride, count in side.axes]
    if (values := solver(terms, q.offset - p.offset)) is None:
        return None
    return p.offset + sum(stride * value for (stride, _), value in zip(p.axes, values))


def widened(part: Part, shape: Shape, block: int) -> Window | None:
    """The aligned blocks that a part touches, where they make one window."""
    offset, axes = lattice(part, shape)
    inner = Lattice(offset, ())
    while axes and axes[0][0] < inner.end - offset + block:  # no gap is wide enough to hold a block
        inner, axes = Lattice(offset, (*inner.axes, axes[0])), axes[1:]
    if any(stride % block for stride, _ in axes):
        return None
    start = offset - offset % block
    return Lattice(start, ((1, inner.end + -inner.end % block - start), *axes)).window(part.buffer)


def coordinates(rank: int, letter: str = "x") -> list[str]:
    return [f"{letter}{k}" for k in range(rank)]


def flat_index(names: Sequence[str], shape: Shape) -> str:
    return " + ".join(f"{stride}*{name}" for name, stride in zip(names, row_major(shape))) or "0"


def isl_set(part: Part, shape: Shape) -> Any:
    """A window's cell past the end of a buffer is out of bounds on the first axis only."""
    import islpy as isl

    names = coordinates(len(shape))
    if is_empty(part):
        limits = ["false"]
    elif isinstance(part, Box):
        limits = [f"{x} >= {low}" for x, low in zip(names, part.lower)]
        limits += [f"{x} < {high}" for x, high in zip(names, part.upper) if high < UNBOUNDED]
    else:
        offset, axes = lattice(part, shape)
        limits = [f"0 <= {x} < {max(1, extent)}" for x, extent in zip(names[1:], shape[1:])]
        digits = coordinates(len(axes), "i")
        total = " + ".join([str(offset), *(f"{stride}*{i}" for i, (stride, _) in zip(digits, axes))])
        body = [
            f"{flat_index(names, shape)} = {total}",
            *(f"0 <= {i} < {n}" for i, (_, n) in zip(digits, axes)),
        ]
        limits.append(f"exists ({', '.join(digits)} : {' and '.join(body)})" if axes else body[0])
    return isl.Set(f"{{ [{', '.join(names)}] : {' and '.join(limits) or 'true'} }}")
