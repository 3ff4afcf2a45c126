"""What an expression of the program language can stand for, besides an integer term."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from ordain.model import terms
from ordain.model.program import Access, Array, Mode
from ordain.model.terms import Formula, Term, Var


@dataclass(frozen=True)
class Truth:
    formula: Formula


@dataclass(frozen=True)
class Data:
    """A value that Ordain does not follow. It is `loaded` where it comes from memory."""

    loaded: bool


@dataclass(frozen=True)
class Unusable:
    """A name whose value is not defined here, and why."""

    why: str


@dataclass(frozen=True)
class Items:
    values: tuple[object, ...]


class Range(NamedTuple):
    """The integers of Python's `range`, with `rising` saying whether the step is positive."""

    start: Term
    stop: Term
    step: Term = 1
    rising: Formula = True

    def contains(self, value: Term) -> Formula:
        up = terms.conj(self.rising, terms.le(self.start, value), terms.lt(value, self.stop))
        down = terms.conj(terms.negate(self.rising), terms.lt(self.stop, value), terms.le(value, self.start))
        on_step = terms.eq(terms.mod(terms.sub(value, self.start), self.step), 0)
        return terms.conj(on_step, terms.disj(up, down))  # a zero step shows even in an empty range


@dataclass(frozen=True)
class Window:
    """Where a view lies in its base."""

    base: str
    strides: tuple[Term, ...]
    offset: Term


@dataclass(frozen=True)
class Part:
    """An array with its leading subscripts."""

    array: Array
    index: tuple[Term | Range, ...] = ()
    window: Window | None = None

    def accesses(self, mode: Mode) -> list[Access]:
        rest = (Range(0, n) for n in self.array.shape[len(self.index) :] if n is not None)
        index = (*self.index, *rest)
        points = tuple(axis for axis in index if not isinstance(axis, Range))
        cells = terms.conj(*(_on_axis(axis, y) for axis, y in zip(index, terms.ys(len(index)))))
        own = Access(mode, self.array.name, cells, points if len(points) == len(index) else None)
        if self.window is None:
            return [own]
        free = {k: Var(f"view.{k}") for k, axis in enumerate(index) if isinstance(axis, Range)}
        coordinates = [free[k] if isinstance(axis, Range) else axis for k, axis in enumerate(index)]
        address = terms.dot(self.window.strides, coordinates, self.window.offset)
        within = (_on_axis(index[k], variable) for k, variable in free.items())
        in_base = terms.exists(*free.values(), terms.conj(*within, terms.eq(terms.ys(1)[0], address)))
        return [
            Access(mode, self.window.base, in_base, None if free else (address,)),
            Access("index", own.array, own.cells, own.index),
        ]


def _on_axis(axis: Term | Range, value: Term) -> Formula:
    return axis.contains(value) if isinstance(axis, Range) else terms.eq(value, axis)


@dataclass(frozen=True)
class Temporary:
    """A variable that holds loaded data: one private cell for each iteration of the loops around it."""

    cell: Part
