"""What the operators do to numbers."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal
from fractions import Fraction
from functools import cache
from typing import Any

from ordain.model.values import TRUTH, Apply, Index, Literal, integer_range, literal, rounded

REALS = frozenset({"", "f16", "bf16", "f32", "f64"})
"""The floating-point types whose arithmetic is known. A language without types computes in doubles."""

_Table = Mapping[str, Callable[..., Any]]
_COMPARISONS: _Table = {"<": operator.lt, "<=": operator.le, "==": operator.eq, "!=": operator.ne}
_RING: _Table = {"+": operator.add, "-": operator.sub, "*": operator.mul, "neg": operator.neg, "abs": abs}


def _quotient(a: int, b: int) -> int:
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


def _shift(direction: Callable[[int, int], int]) -> Callable[[int, int], int]:
    return lambda a, b: direction(a, b if b < 31 else -1)  # Python refuses a negative count, too


def _extreme(pick: Callable[..., Any], quiet: bool) -> Callable[[Any, Any], Any]:
    """`min` or `max`. A quiet one passes over a NaN."""
    return lambda a, b: pick(a, b) if a == a and b == b else (b if (a != a) == quiet else a)


_ON_INTEGERS: _Table = {
    **_RING, "/": _quotient, "%": lambda a, b: a - b * _quotient(a, b), "min": min, "max": max,
    "&": operator.and_, "|": operator.or_, "^": operator.xor,
    "<<": _shift(operator.lshift), ">>": _shift(operator.rshift),
}  # fmt: skip
_EXACT: _Table = {
    **_RING, "/": operator.truediv, "fabs": abs,
    "min": _extreme(min, False), "max": _extreme(max, False),
    "fmin": _extreme(min, True), "fmax": _extreme(max, True),
}  # fmt: skip
_ROUNDED: _Table = {
    "sqrt": math.sqrt, "floor": math.floor, "ceil": math.ceil, "trunc": math.trunc, "fmod": math.fmod,
    "copysign": math.copysign, "fma": lambda a, b, c: Fraction(a) * Fraction(b) + Fraction(c),
}  # fmt: skip
_LIBRARY = (
    "acos acosh asin asinh atan atan2 atanh cbrt cos cosh erf erfc exp exp2 expm1 hypot log log10 log1p"
)
APPROXIMATE: _Table = {
    **{name: getattr(math, name) for name in f"{_LIBRARY} log2 pow sin sinh tan tanh".split()},
    "rsqrt": lambda a: 1 / math.sqrt(a),
}
"""The last digits of these depend on the C library."""


@cache
def operation(op: str, type: str, wide: bool = False) -> Callable[..., Any] | None:
    """The function for an operator with this result, if it is known. That raises ArithmeticError, TypeError
    or ValueError where the result is not defined. `wide` reals are Decimals, and only a cast rounds them.
    """
    if op in _COMPARISONS:
        return _COMPARISONS[op]
    if type == TRUTH and op == "cast":
        return lambda a: a != 0
    if values := integer_range(type):
        return _on_integers(op, values)
    if type not in REALS:
        return None
    if op in _EXACT and (wide or type in ("", "f64")):
        return _EXACT[op]
    function = float if op == "cast" else {**_EXACT, **_ROUNDED, **APPROXIMATE}.get(op)
    if function is None:
        return None
    if wide:
        return lambda *args: Decimal(rounded(float(function(*map(float, args))), type))
    return lambda *args: rounded(float(function(*args)), type)


def _on_integers(op: str, values: range) -> Callable[..., int] | None:
    function, least, size = (
        int if op == "cast" else _ON_INTEGERS.get(op),
        values.start,
        values.stop - values.start,
    )
    if function is None:
        return None

    def wrapped(*args: Any) -> int:
        result = function(*args)
        if least <= result < values.stop:
            return result
        if not isinstance(args[0], int) or (least and op != "cast" and size >= 2**32):
            raise OverflowError  # C does not define it
        return (result - least) % size + least

    return wrapped


def folded(value: Any) -> Any:
    """An expression with its arithmetic on constants done, and without casts that change no integer."""
    if not isinstance(value, Apply):
        return value
    args = tuple(map(folded, value.args))
    numbers = _constants(args)
    function = operation(value.op, value.type) if value.op in (*_RING, "/", "cast", "sqrt") else None
    if function and args and numbers is not None:
        with suppress(ArithmeticError, TypeError, ValueError):
            real = value.type in REALS and value.op != "cast"  # so that `-0.0` keeps its sign
            result = function(*(map(float, numbers) if real else numbers))
            if value.type not in REALS:
                return Index(int(result), value.type)
            if not math.isnan(result) and all(abs(n) < 2**53 for n in numbers if isinstance(n, int)):
                return literal(result, value.type)
    match value.op, args:
        case "cast", (Index() as inner,) if _holds(value.type, inner.type):
            return replace(inner, type=value.type)
        case "cast", (Apply("cast", (source,), middle),) if _holds(middle, source.type):
            return source if source.type == value.type else folded(replace(value, args=(source,)))
        case "cast", (inner,) if value.type == TRUTH and not isinstance(inner, Index):
            if integer_range(inner.type):
                return Apply("!=", (inner, Index(0, inner.type)), TRUTH)
            if inner.type in REALS:
                return Apply("!=", (inner, literal(0, inner.type) if inner.type else Index(0, "")), TRUTH)
        case "select", (Apply("!=", sides), Index(0), Index(1)) if value.type == TRUTH:
            return Apply("==", sides, TRUTH)
    return replace(value, args=args)


def _holds(wide: str, narrow: str) -> bool:
    """Whether one type has every value of another."""
    outer, inner = integer_range(wide), integer_range(narrow)
    if outer and inner:
        return outer.start <= inner.start and inner.stop <= outer.stop
    return (wide, narrow) in (
        ("f64", "f32"),
        ("f64", "f16"),
        ("f64", "bf16"),
        ("f32", "f16"),
        ("f32", "bf16"),
    )


def _constants(args: Sequence[Any]) -> list[float] | None:
    numbers = [
        float(arg.text) if isinstance(arg, Literal) else arg.term
        for arg in args
        if (isinstance(arg, Literal) and arg.type in REALS)
        or (isinstance(arg, Index) and isinstance(arg.term, int))
    ]
    return numbers if len(numbers) == len(args) else None  # type: ignore[return-value]
