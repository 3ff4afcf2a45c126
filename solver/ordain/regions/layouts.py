"""Where the cells of a tensor go when it is transposed, flipped, sliced, broadcast or reshaped."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import accumulate
from math import prod
from operator import mul
from typing import Any, NamedTuple

from ordain.model.errors import InputError, UndecidedError
from ordain.regions import cells, slabs
from ordain.regions.cells import Cells, General, Plain
from ordain.regions.frame import Frame, concrete, is_zero, number, scalar, scalars
from ordain.regions.slabs import Corners


class Source(NamedTuple):
    """An old coordinate as `start + step * new[axis]`, or as `start` alone where `axis` is None."""

    axis: int | None
    start: Any = 0
    step: int = 1


class Layout(NamedTuple):
    """A source for each old axis, and the extent of each new one; None leaves a new axis unclipped."""

    sources: Sequence[Source]
    shape: Sequence[Any]

    def apply(self, old: Cells) -> Cells:
        extents = [n for n in self.shape if n is not None]
        if isinstance(old, Plain) and concrete(*extents, *(source.start for source in self.sources)):
            moved = [self._box(*corners) for corners in old.boxes()]
            return cells.of_boxes(len(self.shape), [corners for corners in moved if corners])
        general = old.general()
        frame = Frame(len(self.shape), general.symbols)
        coordinates = [
            frame.value(start)
            if axis is None
            else frame.axis(axis).scale_val(number(step)).add(frame.value(start))
            for axis, start, step in self.sources
        ]
        window = frame.box([0] * len(extents), extents)
        return General(frame.preimage(general.set, coordinates).intersect(window), frame.symbols)

    def _box(self, old_lower: Sequence[int], old_upper: Sequence[int]) -> Corners | None:
        lower, upper = [0] * len(self.shape), list(self.shape)
        for (axis, start, step), low, high in zip(self.sources, old_lower, old_upper):
            if axis is None:
                if not low <= start < high:
                    return None
                continue
            first, last = (low, high - 1) if step > 0 else (high - 1, low)
            lower[axis], upper[axis] = -((start - first) // step), (last - start) // step + 1
            if self.shape[axis] is not None:
                lower[axis], upper[axis] = max(lower[axis], 0), min(upper[axis], self.shape[axis])
        return tuple(lower), tuple(upper)


def shape_of(shape: Iterable[Any], rank: int | None = None) -> tuple[Any, ...]:
    extents = scalars(shape, "a shape")
    if any(n < 0 if concrete(n) else n.is_negative for n in extents):
        raise InputError(f"the shape {extents} has a negative extent")
    if rank is not None and len(extents) != rank:
        raise InputError(f"the shape {extents} has rank {len(extents)}, and the region has rank {rank}")
    return extents


def axis_of(axis: Any, rank: int) -> int:
    """An axis that may count from the end, as one that does not."""
    k = scalar(axis, "an axis")
    if not (concrete(k) and -rank <= k < rank):
        raise InputError(f"there is no axis {axis} in rank {rank}")
    return k % rank


def transposed(perm: Iterable[int], rank: int) -> Layout:
    given = scalars(perm, "a permutation")
    order = [k + rank if k < 0 else k for k in given if concrete(k)]
    if sorted(order) != list(range(rank)) or len(given) != rank:
        raise InputError(f"{given} is not a permutation of the axes of rank {rank}")
    return Layout([Source(order.index(k)) for k in range(rank)], [None] * rank)


def flipped(shape: Sequence[Any], axes: Iterable[int]) -> Layout:
    given = [axis_of(axis, len(shape)) for axis in axes]
    if len(set(given)) < len(given):
        raise InputError(f"an axis is repeated in {given}")
    return Layout(
        [Source(k, n - 1, -1) if k in given else Source(k) for k, n in enumerate(shape)], [None] * len(shape)
    )


def broadcast(old: Sequence[Any], new: Sequence[Any]) -> Layout:
    added = len(new) - len(old)
    if added < 0 or any(n != 1 and not is_zero(n - m) for n, m in zip(old, new[added:])):
        raise InputError(f"the shape {old} does not broadcast to {new}")
    return Layout([Source(None if n == 1 else k) for k, n in enumerate(old, added)], new)


def sliced(shape: Sequence[Any], key: Any) -> Layout:
    parts = list(key) if isinstance(key, tuple | list) else [key]
    dots = [k for k, part in enumerate(parts) if part is Ellipsis]
    missing = len(shape) - sum(part is not None for part in parts) + len(dots)
    if missing < 0 or len(dots) > 1:
        raise InputError(f"{key!r} is not a subscript for the shape {shape}")
    at = dots[0] if dots else len(parts)
    parts[at : at + 1] = [slice(None)] * missing
    sources: list[Source] = []
    extents: list[Any] = []
    for part in parts:
        if part is None:
            extents.append(1)
        elif isinstance(part, slice):
            start, stop, step = _range(part, shape[len(sources)])
            sources.append(Source(len(extents), start, step))
            extents.append(scalar(-((start - stop) // step), "a slice"))
        else:
            n, index = shape[len(sources)], scalar(part, "a subscript")
            if concrete(n, index) and not -n <= index < n:
                raise InputError(f"the index {index} is outside an axis of extent {n}")
            sources.append(Source(None, _from_end(index, n)))
    return Layout(sources, extents)


def _from_end(index: Any, extent: Any) -> Any:
    return index + extent if (index < 0 if concrete(index) else index.is_negative) else index


def _range(part: slice, extent: Any) -> tuple[Any, Any, int]:
    """What `slice.indices` gives, for symbolic values too."""
    start, stop, step = (
        None if x is None else scalar(x, "a slice") for x in (part.start, part.stop, part.step)
    )
    step = 1 if step is None else step
    if not concrete(step) or step == 0:
        raise InputError(f"the step of a slice is an integer other than 0, not {step}")
    if concrete(extent, start or 0, stop or 0):
        return slice(start, stop, step).indices(extent)
    import sympy

    low, high = (0, extent) if step > 0 else (-1, extent - 1)
    ends = [
        default if end is None else sympy.Max(low, sympy.Min(high, _from_end(end, extent)))
        for end, default in zip((start, stop), (low, high) if step > 0 else (high, low))
    ]
    return scalar(ends[0], "a slice"), scalar(ends[1], "a slice"), step


def reshaped(old: Cells, source: Corners, target: Corners) -> Cells:
    before, after = ([scalar(b - a, "a shape") for a, b in zip(*corners)] for corners in (source, target))
    if not is_zero(prod(before) - prod(after)):
        raise InputError(
            f"cannot reshape {tuple(before)} to {tuple(after)}: {prod(before)} elements are not {prod(after)}"
        )
    whole = cells.box(*source)
    inside = cells.combine(old, whole, slabs.INTERSECTION)
    symbolic = isinstance(inside, General) and inside.symbols
    if not symbolic and not cells.combine(old, whole, slabs.DIFFERENCE).is_empty():
        raise InputError(f"the region has cells outside the tensor from {source[0]} to {source[1]}")
    if _is_all(old, whole):
        return cells.box(*target)
    general = inside.general()
    frame = Frame(len(after), general.symbols)
    coordinates = [frame.value(start) for start in source[0]]
    for old_axes, new_axes in _groups(before, after):
        old_strides, new_strides = _strides(before, old_axes), _strides(after, new_axes)
        if not concrete(*old_strides, *new_strides):
            raise UndecidedError(
                f"reshaping {tuple(before)} to {tuple(after)} multiplies an index by a symbol"
            )
        flat = frame.value(0)
        for k, stride in zip(new_axes, new_strides):
            flat = flat.add(frame.axis(k).sub(frame.value(target[0][k])).scale_val(number(stride)))
        above = None
        for k, stride in zip(old_axes, old_strides):
            quotient = flat.scale_down_val(number(stride)).floor()
            digit = quotient if above is None else quotient.sub(above.scale_val(number(before[k])))
            coordinates[k], above = coordinates[k].add(digit), quotient
    moved = frame.preimage(general.set, coordinates).intersect(frame.box(*target))
    return General(moved, frame.symbols, like=inside if symbolic else old)


def _strides(shape: Sequence[Any], axes: Sequence[int]) -> list[Any]:
    return [prod(shape[k] for k in axes[n + 1 :]) for n in range(len(axes))]


def _is_all(old: Cells, whole: Cells) -> bool:
    rest = cells.combine(whole, old, slabs.DIFFERENCE)
    return bool(rest.is_empty() if isinstance(rest, Plain) else rest.possible().is_empty())


def _groups(before: Sequence[Any], after: Sequence[Any]) -> Iterable[tuple[list[int], list[int]]]:
    """The shortest runs of old and new axes that hold the same cells, less the axes of extent 1."""
    old, new = ([k for k, n in enumerate(shape) if n != 1] for shape in (before, after))
    ends = list(accumulate((after[k] for k in new), mul))
    i = j = 0
    for stop, size in enumerate(accumulate((before[k] for k in old), mul), 1):
        if end := next((n + 1 for n in range(j, len(new)) if is_zero(size - ends[n])), None):
            yield old[i:stop], new[j:end]
            i, j = stop, end
