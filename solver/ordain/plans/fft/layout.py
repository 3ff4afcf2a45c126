"""Where a transform's input and output lie in memory, and which layouts are refused."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from ordain.model.errors import InputError

Index = tuple[int, ...]


class Witness(NamedTuple):
    """Two elements, each as (batch, *axes), and their offsets in real numbers where one side is real.

    For an overlap they share an offset. For a broken in-place rule, the first is an element of the
    input and the second that of the output which should lie on it.
    """

    first: Index
    second: Index
    offsets: tuple[int, int]


class LayoutError(InputError):
    """A layout cannot be used. `witness` shows why, unless it is the array types that do not go together."""

    def __init__(self, message: str, witness: Witness | None = None) -> None:
        super().__init__(message)
        self.witness = witness


@dataclass(frozen=True)
class Layout:
    """One side of a transform, with the batch as its first axis. Strides count its own elements."""

    array_type: str
    shape: Index
    strides: Index
    offset: int

    def at(self, index: Index) -> int:
        return self.offset + sum(i * stride for i, stride in zip(index, self.strides))

    @property
    def size(self) -> int:
        """How many elements a buffer needs to hold it."""
        return self.at(tuple(n - 1 for n in self.shape)) + 1

    @property
    def is_packed(self) -> bool:
        wanted = packed(self.shape)
        return not self.offset and all(n == 1 or a == b for n, a, b in zip(self.shape, self.strides, wanted))


def packed(shape: Index) -> Index:
    """Row-major strides."""
    strides = [1]
    for extent in reversed(shape[1:]):
        strides.insert(0, strides[0] * extent)
    return tuple(strides)


def refuse_overlap(layout: Layout, side: str) -> None:
    from ordain.regions import View

    if pair := View(layout.shape, layout.strides, layout.offset).self_overlap_witness():
        first, second = pair
        offset = layout.at(first)
        raise LayoutError(
            f"the {side} overlaps itself: {_element(first)} and {_element(second)} share offset {offset}",
            Witness(first, second, (offset, offset)),
        )


def refuse_in_place(source: Layout, target: Layout) -> None:
    """Holds an in-place transform to rocFFT's rules, which all say that the two sides line up."""
    types = {source.array_type, target.array_type}
    real = "real" in types
    if types != {"real", "hermitian_interleaved"} if real else len(types) > 1:
        rule = "the Hermitian side must be interleaved" if real else "the array types must be the same"
        raise LayoutError(f"in place, {rule}, but this goes from {source.array_type} to {target.array_type}")
    widths = [2 if real and side.array_type != "real" else 1 for side in (source, target)]
    rank = len(source.shape)

    def offsets(first: Index, second: Index) -> tuple[int, int]:
        return widths[0] * source.at(first), widths[1] * target.at(second)

    def refuse(rule: str, first: Index, second: Index) -> None:
        here, there = offsets(first, second)
        raise LayoutError(
            f"in place, {rule}, but {_element(first)} of the input is at offset {here} and "
            f"{_element(second)} of the output at {there}{', in real numbers' * real}",
            Witness(first, second, (here, there)),
        )

    def unit(axis: int) -> Index:
        return tuple(int(k == axis) for k in range(rank))

    for axis in range(-1, rank - real):  # -1 is the origin
        here, there = offsets(unit(axis), unit(axis))
        if here != there and (axis < 0 or source.shape[axis] > 1):
            what = {-1: "offset", 0: "distance"}.get(axis, f"stride on axis {axis - 1}")
            rule = f"the real {what} must be twice the Hermitian" if real else f"both sides need one {what}"
            refuse(rule, unit(axis), unit(axis))
    if real and any(side.shape[-1] > 1 and side.strides[-1] != 1 for side in (source, target)):
        step = unit(rank - 1)
        refuse("a real transform needs a stride of 1 on the last axis of both sides", step, step)
    refuse_overlap(source, "input of an in-place transform")


def _element(index: Index) -> str:
    return f"element {list(index[1:])} in batch {index[0]}"
