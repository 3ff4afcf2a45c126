"""What an expression of the program language can stand for, besides an integer term."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from ordain.model import terms
from ordain.model.program import Access, Array, Caveat, Mode, Place
from ordain.model.terms import Formula, Op, Opaque, Term, Var

MAX_ITEMS = 5000


@dataclass(frozen=True)
class Truth:
    formula: Formula


@dataclass(frozen=True)
class Data:
    """A value that Ordain does not follow. It is `loaded` where it comes from memory."""

    loaded: bool
    form: tuple[ast.expr, tuple[Term, ...]] | None = field(default=None, compare=False)
    """For a name, what it was set to and the integers in that: two versions of a program may differ there."""


@dataclass(frozen=True)
class Unusable:
    """A name whose value is not defined here, and why."""

    why: str


@dataclass(frozen=True)
class Helper:
    """A function of the file."""

    function: ast.FunctionDef
    issues: bool
    """Whether it uses words of the language, itself or through others."""
    defined_with: Mapping[str, object] | None = field(default=None, compare=False)
    """For one inside the program: the names as they were at its definition."""
    hidden: frozenset[str] = frozenset()
    """The names that functions around the program set, and not around the helper."""
    value: Data = field(default_factory=lambda: Data(False), compare=False)
    """For one outside the program: the very object that its name stands for."""


@dataclass(frozen=True)
class Items:
    values: tuple[object, ...]
    depth: int = 1
    mutable: bool = field(default=False, compare=False)


class Range(NamedTuple):
    """The integers of Python's `range`, with `rising` saying whether the step is positive."""

    start: Term
    stop: Term
    step: Term = 1
    rising: Formula = True
    caveats: tuple[Caveat, ...] = ()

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
    listed: int = 0
    """How many of the first axes were written as lists, where a negative index counts from the end."""
    value: Place | None = None
    """What `.value(...)` says that its cells are read or written as."""

    @property
    def axes(self) -> tuple[Term | Range, ...]:
        return *self.index, *(Range(0, n) for n in self.array.shape[len(self.index) :] if n is not None)

    def accesses(self, mode: Mode) -> list[Access]:
        index = self.axes
        points = tuple(axis for axis in index if not isinstance(axis, Range))
        cells = terms.conj(*(_on_axis(axis, y) for axis, y in zip(index, terms.ys(len(index)))))
        own = Access(mode, self.array.name, cells, points if len(points) == len(index) else None, self.value)
        if self.window is None:
            return [own]
        free = {k: Var(f"view.{k}") for k, axis in enumerate(index) if isinstance(axis, Range)}
        coordinates = [free[k] if isinstance(axis, Range) else axis for k, axis in enumerate(index)]
        address = terms.dot(self.window.strides, coordinates, self.window.offset)
        within = (_on_axis(index[k], variable) for k, variable in free.items())
        in_base = terms.exists(*free.values(), terms.conj(*within, terms.eq(terms.ys(1)[0], address)))
        return [
            Access(mode, self.window.base, in_base, None if free else (address,), self.value),
            Access("index", own.array, own.cells, own.index),
        ]


def _on_axis(axis: Term | Range, value: Term) -> Formula:
    return axis.contains(value) if isinstance(axis, Range) else terms.eq(value, axis)


@dataclass(frozen=True)
class Temporary:
    """A variable that holds loaded data: one private cell for each iteration of the loops around it."""

    cell: Part
    value: object
    """As much as is known of it, so that an index stays within what it was clamped to."""
    copies: bool = False
    """Whether it was set to one cell, which its author may have meant to name."""


@dataclass(frozen=True)
class Choice:
    """One of several values that are not all integers, each under its condition. Exactly one holds."""

    cases: tuple[tuple[Formula, object], ...]

    @staticmethod
    def of(cases: Iterable[tuple[Formula, object]]) -> object:
        flat = [(terms.conj(a, b), value) for a, case in cases for b, value in cases_of(case)]
        possible = tuple(case for case in flat if case[0] is not False)
        return Choice(possible) if len(possible) > 1 else possible[0][1]

    @staticmethod
    def between(test: Formula, then: object, otherwise: object) -> object:
        return Choice.of([(test, then), (terms.negate(test), otherwise)])


def cases_of(value: object) -> tuple[tuple[Formula, Any], ...]:
    return value.cases if isinstance(value, Choice) else ((True, value),)


def as_list(value: object) -> object:
    """A declared list of constant length, item by item. Any other value stays as it is."""
    if isinstance(value, Part) and len(value.index) < value.listed and all(map(is_term, value.index)):
        length = value.array.shape[len(value.index)]
        if isinstance(length, int) and length <= MAX_ITEMS:
            return Items(tuple(replace(value, index=(*value.index, k)) for k in range(length)), 1, True)
    return value


def names_cells(value: object) -> bool:
    return any(isinstance(case, Part) for _, case in cases_of(value))


def is_term(value: object) -> bool:
    return isinstance(value, int | Var | Op | Opaque)


def is_loaded(value: Any) -> bool:
    """Whether a value to compute with depends on memory."""
    if isinstance(value, Data):
        return value.loaded
    return terms.is_opaque(value.formula if isinstance(value, Truth) else value)


def unfollowed(operands: list[Any]) -> Data:
    """The result of an operation that Ordain does not follow."""
    return Data(any(map(is_loaded, operands)))
