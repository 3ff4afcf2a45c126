"""The value that a statement writes, as a small typed tree.

A type is `f16`, `bf16`, `f32` or `f64`; `i8`, `u32` and so on, with `u1` for a truth value; any other name
for a type whose arithmetic is not known; or empty in a language without types. No conversion is implicit.
"""

from __future__ import annotations

import math
import re
import struct
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

from ordain.model.terms import Term

TRUTH = "u1"
COMMUTATIVE = frozenset({"+", "*", "min", "max", "&", "|", "^", "==", "!="})


@dataclass(frozen=True)
class Literal:
    """A floating-point number. Make it with `literal`, so that equal numbers have equal text."""

    text: str
    type: str


@dataclass(frozen=True)
class Index:
    """An integer: a term of the parameters and loop variables, within the range of its type.

    With the type `u1`, it may be a formula.
    """

    term: Term
    type: str


@dataclass(frozen=True)
class Input:
    """A scalar from outside that the program never writes, and so has no array for."""

    name: str
    type: str


@dataclass(frozen=True)
class Read:
    """What the cell of this access, by position in the statement, holds before the statement runs."""

    access: int
    type: str


@dataclass(frozen=True)
class Apply:
    """An operator, with the type of its result.

    `+ - * / neg min max` and, on integers, `% & | ^ << >>` take arguments of that type. Integers wrap, and
    `/` and `%` are C's. `< <= == !=` give a truth value. `cast` converts as C does, and `select` takes a
    truth value and two choices. Any other name is a pure function, of which the C library's are known.
    """

    op: str
    args: tuple[Expression, ...]
    type: str


@dataclass(frozen=True)
class Unknown:
    """A value that the reader does not model. It is not even equal to itself."""

    what: str
    type: str = ""


Expression: TypeAlias = Literal | Index | Input | Read | Apply | Unknown


class Store(NamedTuple):
    """The value that a statement writes to the one cell of an access, given by position."""

    access: int
    value: Expression


def integer_range(type: str) -> range | None:
    """The values of an integer type."""
    if not (found := re.fullmatch(r"([iu])(\d+)", type)):
        return None
    size = 2 ** int(found[2])
    return range(size) if found[1] == "u" else range(-size // 2, size // 2)


def rounded(number: float, type: str) -> float:
    """The nearest number of a floating-point type."""
    if type == "bf16" and math.isfinite(number):
        step = 2.0 ** max(math.frexp(number)[1] - 8, -133)
        return rounded(math.copysign(round(number / step) * step, number), "f32")
    code = {"f16": "<e", "f32": "<f"}.get(type, "<d")
    try:
        return float(struct.unpack(code, struct.pack(code, number))[0])
    except OverflowError:
        return math.copysign(math.inf, number)


def literal(number: float, type: str) -> Literal:
    return Literal(repr(rounded(float(number), type)), type)


def cast(value: Expression, type: str) -> Expression:
    return value if value.type == type else Apply("cast", (value,), type)


def parts(value: Expression) -> Iterator[Expression]:
    stack = [value]
    while stack:
        yield (top := stack.pop())
        if isinstance(top, Apply):
            stack.extend(reversed(top.args))


def with_leaves(value: Expression, change: Callable[[Expression], Expression]) -> Expression:
    if isinstance(value, Apply):
        return replace(value, args=tuple(with_leaves(arg, change) for arg in value.args))
    return change(value)


def with_terms(value: Expression, change: Callable[[Term], Term]) -> Expression:
    return with_leaves(value, lambda v: Index(change(v.term), v.type) if isinstance(v, Index) else v)
