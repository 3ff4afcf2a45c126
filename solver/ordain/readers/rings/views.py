"""A memory descriptor as a box within a buffer."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass, replace
from typing import NamedTuple

from ordain.model import terms
from ordain.model.errors import UndecidedError
from ordain.model.terms import Formula, Term
from ordain.readers.kernels.ir import place
from ordain.readers.mlir.syntax.tree import Operation, Value

_MEMDESC = re.compile(r"!ttg\.memdesc<((?:\d{1,9}x)*)(?:[a-z]+(\d+))?")


class NotModelledError(UndecidedError):
    def __init__(self, op: Operation, why: str = "is not modelled") -> None:
        super().__init__(f"{line_of(op)}: {op.name} {why}")


def line_of(op: Operation) -> str:
    return f"line {place(op).line}"


def is_memdesc(value: Value) -> bool:
    return str(value.type).startswith("!ttg.memdesc<")


def shape_of(value: Value, op: Operation) -> tuple[int, ...]:
    found = _MEMDESC.match(str(value.type))
    op.expect(found, f"a memory descriptor, which {value.name} is not")
    assert found
    return tuple(map(int, found[1].split("x")[:-1]))


def bytes_of(value: Value, op: Operation) -> int:
    cells, found = math.prod(shape_of(value, op)), _MEMDESC.match(str(value.type))
    if not (found and found[2]) or int(found[2]) % 8:
        raise NotModelledError(op, "on elements of this type is not modelled")
    return cells * int(found[2]) // 8


class Buffer(NamedTuple):
    name: str
    shape: tuple[int, ...]


@dataclass(frozen=True)
class View:
    buffer: Term
    """Its number. A loop or a branch may choose among buffers of one shape."""
    whole: tuple[int, ...]
    """The buffer's shape."""
    starts: tuple[Term, ...]
    extents: tuple[int, ...]
    axes: tuple[int | None, ...]
    """For each axis of the descriptor, that of the buffer. None where a reshape has mixed several."""

    @staticmethod
    def of(number: int, shape: tuple[int, ...]) -> View:
        return View(number, shape, (0,) * len(shape), shape, tuple(range(len(shape))))

    @property
    def numbers(self) -> tuple[Term, ...]:
        return self.buffer, *self.starts

    def at(self, numbers: list[Term]) -> View:
        return replace(self, buffer=numbers[0], starts=tuple(numbers[1:]))

    def is_like(self, other: object) -> bool:
        """Whether the two differ only in their `numbers`."""
        return isinstance(other, View) and self.at([0]) == other.at([0])

    def sliced(self, axis: int, start: Term, extent: int, op: Operation) -> View:
        if (own := self.axes[axis]) is None:
            raise NotModelledError(op, "of a reshaped descriptor is not modelled")
        starts, extents = list(self.starts), list(self.extents)
        starts[own], extents[own] = terms.add(starts[own], start), extent
        return replace(self, starts=tuple(starts), extents=tuple(extents))

    def reshaped(self, old: tuple[int, ...], new: tuple[int, ...]) -> View:
        """Leading axes that keep their extents keep their meaning."""
        kept = next((k for k, (a, b) in enumerate(zip(old, new)) if a != b), min(len(old), len(new)))
        return replace(self, axes=(*self.axes[:kept], *[None] * (len(new) - kept)))

    @property
    def is_inside(self) -> Formula:
        ends = zip(self.starts, self.extents, self.whole)
        return terms.conj(*(terms.conj(terms.le(0, at), terms.le(at, n - size)) for at, size, n in ends))
