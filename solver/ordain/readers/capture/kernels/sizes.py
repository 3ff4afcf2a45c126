"""Integers that carry a formula through a launcher's Python, and the guards under which the formula holds.

This is concolic execution. A `Size` is no subclass of `int`, since `range` and its kin read those without
asking: every way from a size to a plain value passes through a method here, which records a guard.
"""

from __future__ import annotations

import math
import numbers
import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import sympy
import torch
from torch.fx.experimental.sym_node import SymNode
from torch.utils._sympy.functions import FloorDiv, Max, Min, PythonMod

from ordain.readers.capture.faults import forward
from ordain.readers.capture.sites import Sites

Expr = Any
Symbols = frozenset[sympy.Symbol]
_PLAIN = "uses it as a plain number"


class Guard(NamedTuple):
    condition: Expr
    why: str = ""
    """For one that holds a size to its value."""


@dataclass
class Origin:
    """Where a symbol comes from."""

    value: int
    name: str = ""
    """The script's variable, if the symbol stands for a literal."""
    shape: tuple[Expr, ...] = ()
    """That of the first tensor made with it outside a launcher. A symbol with none is no size of an input."""


class Sizes:
    """The symbols of a run, and its guards so far."""

    def __init__(self, sites: Sites) -> None:
        self._sites = sites
        self.origins: dict[sympy.Symbol, Origin] = {}
        self._lasting: dict[Expr, Guard] = {}
        self._scopes: list[dict[Expr, Guard]] = []

    def symbol(self, value: int, name: str = "") -> sympy.Symbol:
        symbol = sympy.Symbol(f"s{len(self.origins)}", integer=True, positive=True)
        self.origins[symbol] = Origin(value, name)
        return symbol

    def number(self, expr: Expr, value: int, read: Symbols | None = None) -> Any:
        """What the code is given for a formula."""
        if not expr.free_symbols:
            return value
        return Size(self, expr, value, frozenset(expr.free_symbols) if read is None else read)

    def value(self, expr: Expr) -> int:
        return int(expr.xreplace({s: sympy.Integer(self.origins[s].value) for s in expr.free_symbols}))

    def guard(self, condition: Expr, why: str = "", lasting: bool = False) -> None:
        if condition is not sympy.true:
            kept = self._scopes[-1] if self._scopes and not lasting else self._lasting
            kept.setdefault(condition, Guard(condition, why))

    def fix(self, expr: Expr, what: str = _PLAIN, place: str = "", lasting: bool = False) -> None:
        if expr.free_symbols:
            self.guard(sympy.Eq(expr, self.value(expr)), f"{place or self.place()} {what}", lasting)

    def place(self) -> str:
        file, line = self._sites.here().issuer
        return f"{file}:{line}" if file else "the code"

    @contextmanager
    def scope(self) -> Iterator[None]:
        """The guards recorded within it hold only within it, as for one configuration of a kernel."""
        self._scopes.append({})
        try:
            yield
        finally:
            self._scopes.pop()

    def guards(self) -> list[Guard]:
        return [guard for kept in (self._lasting, *self._scopes) for guard in kept.values()]


def formula(number: Any) -> Expr:
    return number.expr if type(number) is Size else sympy.Integer(int(number))


def plain(number: Any) -> Any:
    """Its value in this run, with no guard."""
    return number.value if type(number) in (Size, Real) else number


def sources(number: Any) -> list[Size]:
    """The sizes that a number comes from."""
    return number.inputs if type(number) is Real else [number] if type(number) is Size else []


def read_from(*given: Any) -> Symbols:
    return frozenset().union(*(number.read for number in given if type(number) is Size))


def mapped(function: Callable[[Any], Any], value: Any) -> Any:
    """Applies a function to the leaves of arguments. A container in which nothing changes is kept."""
    kind: Any = type(value)
    if kind is slice:
        return slice(*(function(part) for part in (value.start, value.stop, value.step)))
    if kind is not dict and kind is not list and not issubclass(kind, tuple):
        return function(value)
    old = list(value.values() if kind is dict else value)
    new = [mapped(function, part) for part in old]
    if all(map(operator.is_, old, new)):
        return value
    return dict(zip(value, new)) if kind is dict else kind(*new) if hasattr(kind, "_fields") else kind(new)


def leaves(value: Any) -> list[Any]:
    found: list[Any] = []

    def note(leaf: Any) -> Any:
        found.append(leaf)
        return leaf

    mapped(note, value)
    return found


def extreme(function: Callable[..., Any], given: list[Any]) -> Any:
    """`min` or `max` of integers of which one is a size, with no guard on which of them it is."""
    sizes = next(number.sizes for number in given if type(number) is Size)
    expr = (Min if function is min else Max)(*map(formula, given))
    return sizes.number(expr, function(map(plain, given)), read_from(*given))


class _Carrier:
    """What sizes and the floats computed from them share."""

    sizes: Sizes
    value: Any

    def fixed(self) -> Any:
        raise NotImplementedError

    def __getattr__(self, name: str) -> Any:
        if not hasattr(self.value, name):
            raise AttributeError(f"{type(self.value).__name__!r} object has no attribute {name!r}")
        return getattr(self.fixed(), name)

    @property
    def node(self) -> SymNode:
        """What PyTorch's C++ asks for, where no function mode has come first."""
        value = self.fixed()
        return SymNode(sympy.sympify(value), None, type(value), value, constant=value)

    def __float__(self) -> float:
        return float(self.fixed())

    def __hash__(self) -> int:
        return hash(self.fixed())

    def __reduce_ex__(self, _: Any) -> Any:
        return type(self.value), (self.fixed(),)

    def __copy__(self, _: Any = None) -> Any:
        return self

    __deepcopy__ = __pos__ = __copy__

    def __repr__(self) -> str:
        return repr(self.value)

    def __format__(self, spec: str) -> str:
        return format(self.value, spec)

    def as_integer_ratio(self) -> tuple[int, int]:
        return self.fixed().as_integer_ratio()


class Size(_Carrier, torch.SymInt):
    """PyTorch takes it wherever it takes an integer, and `isinstance` calls it an `int`."""

    __class__ = int  # type: ignore[assignment]

    def __init__(self, sizes: Sizes, expr: Expr, value: int, read: Symbols) -> None:
        self.sizes, self.expr, self.value = sizes, expr, value
        self.read = read
        """The symbols that it has from sizes, and not only from strides."""

    def fixed(self) -> int:
        self.sizes.fix(self.expr)
        return self.value

    __index__ = __int__ = fixed

    def __bool__(self) -> bool:
        return self != 0

    def __neg__(self) -> Any:
        return 0 - self

    def __invert__(self) -> Any:
        return -1 - self

    def __abs__(self) -> Any:
        return self if self >= 0 else -self

    def __round__(self, digits: int | None = None) -> Any:
        return self if digits is None else round(self.fixed(), digits)

    __ceil__ = __floor__ = __trunc__ = __round__

    def __divmod__(self, other: Any) -> Any:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> Any:
        return other // self, other % self

    def bit_length(self) -> int:
        """Plain, for all the values of that length."""
        if self.value <= 0:
            return self.fixed().bit_length()
        length = self.value.bit_length()
        self.sizes.guard(sympy.Ge(self.expr, 1 << length - 1))
        self.sizes.guard(sympy.Lt(self.expr, 1 << length))
        return length


class Real(_Carrier, torch.SymFloat):
    """A float computed from sizes. As a kernel's argument or a factor of a tensor, it leaves them free."""

    __class__ = float  # type: ignore[assignment]

    def __init__(self, value: float, inputs: list[Size], ratio: tuple[Any, Any] | None = None) -> None:
        self.sizes, self.value, self.inputs = inputs[0].sizes, value, inputs
        self.ratio = ratio
        """The two integers whose quotient it is."""

    def fixed(self) -> float:
        for size in self.inputs:
            size.fixed()
        return self.value

    def __bool__(self) -> bool:
        return bool(self.fixed())

    def __neg__(self) -> Real:
        return Real(-self.value, self.inputs)

    def __abs__(self) -> Real:
        return Real(abs(self.value), self.inputs)

    def __floor__(self) -> Any:
        return self.ratio[0] // self.ratio[1] if self.ratio else math.floor(self.fixed())

    def __ceil__(self) -> Any:
        if self.ratio and self.ratio[1] > 0:
            return (self.ratio[0] + self.ratio[1] - 1) // self.ratio[1]
        return math.ceil(self.fixed())

    def __int__(self) -> int:
        return int(self.fixed())

    __trunc__ = __int__

    def __round__(self, digits: int | None = None) -> Any:
        return round(self.fixed(), digits)


def _shift(build: Callable[[Expr, Expr], Expr]) -> Callable[[Expr, Expr], Expr]:
    return lambda a, b: build(a, 2**b) if b.is_Integer else None


def _low_bits(a: Expr, b: Expr) -> Expr:
    """A mask that keeps the low bits, or clears them as in `(n + 7) & ~7`."""
    if not b.is_Integer or (low := max(int(b), ~int(b))) & (low + 1):
        return None
    return PythonMod(a, low + 1) if b >= 0 else (low + 1) * FloorDiv(a, sympy.Integer(low + 1))


# Each gives the formula of its result, or None where there is none.
_ARITHMETIC: dict[str, Callable[[Expr, Expr], Expr]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "floordiv": FloorDiv,
    "mod": PythonMod,
    "pow": lambda a, b: a**b if b.is_Integer and 0 <= b <= 4 else None,
    "lshift": _shift(operator.mul),
    "rshift": _shift(FloorDiv),
    "and": _low_bits,
    **dict.fromkeys(("or", "xor", "truediv"), lambda a, b: None),
}
_COMPARISONS = {
    "eq": sympy.Eq,
    "ne": sympy.Ne,
    "lt": sympy.Lt,
    "le": sympy.Le,
    "gt": sympy.Gt,
    "ge": sympy.Ge,
}


def _fixed(number: Any) -> Any:
    return number.fixed() if isinstance(number, _Carrier) else number


def _computed(name: str, a: Any, b: Any) -> Any:
    if not isinstance(a, numbers.Real) or not isinstance(b, numbers.Real):
        return NotImplemented
    value = forward(getattr(operator, f"__{name}__"), plain(a), plain(b))
    inputs = [*sources(a), *sources(b)]
    whole = isinstance(a, numbers.Integral) and isinstance(b, numbers.Integral)
    if isinstance(value, float):
        return Real(value, inputs, (a, b) if whole and name == "truediv" else None)
    sizes = inputs[0].sizes
    if whole and name in _COMPARISONS:
        condition = _COMPARISONS[name](formula(a), formula(b))
        sizes.guard(condition if value else ~condition, f"{sizes.place()} tests for that")
    elif whole and (expr := _ARITHMETIC[name](formula(a), formula(b))) is not None:
        if name in ("floordiv", "mod"):
            sizes.guard(sympy.Ne(formula(b), 0))
        return sizes.number(expr, int(value), read_from(a, b))
    else:
        _fixed(a), _fixed(b)
    return value


def _define(name: str) -> None:
    for kind in (Size, Real):
        setattr(kind, f"__{name}__", lambda self, other: _computed(name, self, other))
        if name in _ARITHMETIC:
            setattr(kind, f"__r{name}__", lambda self, other: _computed(name, other, self))


for _name in (*_ARITHMETIC, *_COMPARISONS):
    _define(_name)
