"""Inputs on which two expressions have different values, and the expressions as text."""

from __future__ import annotations

import decimal
import math
import random
import zlib
from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import Any

from ordain.analyses.equivalence.arithmetic import APPROXIMATE, REALS, operation
from ordain.analyses.equivalence.definitions import ACCUMULATE, KERNEL
from ordain.analyses.equivalence.runs import INPUT, NUMBER, SLICE, UNKNOWN, UNSET, Pool, Value
from ordain.model.values import integer_range, rounded
from ordain.model.verdict import Element

TRIALS = ("positive", "signed", "dominant", "few", "constants", "large", "few", "wide")
"""Kinds of input. A heavy diagonal suits factorisations, and few values or the program's own suit tests."""
_SLACK = {"f16": 0.1, "bf16": 0.3, "f32": 1e-3}
_BINDING = {
    "+": 1,
    "-": 1,
    "*": 2,
    "/": 2,
    "%": 2,
    **dict.fromkeys(["<", "<=", "==", "!=", "&", "|", "^", "<<", ">>"], 0),
}
_WIDTH = 56


class Sample:
    """The number that each value has on one set of inputs; None where that is not known or not defined.

    `exact` computes with so many digits that the grouping of a sum does not show.
    """

    def __init__(self, pool: Pool, needed: Sequence[int], trial: int, exact: bool) -> None:
        self._kind, self._random, self._exact = (
            TRIALS[trial % len(TRIALS)],
            random.Random(f"{trial} {len(needed)}"),
            exact,
        )
        values = [pool.values[number] for number in needed]
        self._constants = [float(v.detail) for v in values if v.op == NUMBER and abs(float(v.detail)) < 1e30]
        self._inputs: dict[Any, Any] = {}
        self.numbers: dict[int, Any] = {}
        self._undefined: set[int] = set()
        self.trapped: set[int] = set()
        """The values for which an integer is divided by zero."""
        rough = [_SLACK.get(value.type, 1e-9) for value in values if value.op in APPROXIMATE]
        rough += [_SLACK[value.type] for value in values if exact and _accumulates_by_casts(pool, value)]
        self._slack = max(rough, default=1e-25 * exact)
        with decimal.localcontext(prec=60):
            for number, value in zip(needed, values):
                try:
                    self.numbers[number] = self._of(value)
                except (ArithmeticError, TypeError, ValueError):
                    self.numbers[number] = None
                if value.op == UNSET or not self._undefined.isdisjoint(self._used(value)):
                    self._undefined.add(number)
                by_zero = may_trap(value) and self.numbers[value.args[1]] == 0
                if by_zero or (self.trapped and not self.trapped.isdisjoint(self._used(value))):
                    self.trapped.add(number)

    def differ(self, first: int, second: int) -> bool:
        """Zeros are equal, as are NaNs. Any value will do for a first that rests on unset memory."""
        a, b = self.numbers[first], self.numbers[second]
        if first in self._undefined or a is None or b is None or a == b or (a != a and b != b):
            return False
        if not self._slack or (isinstance(a, int) and isinstance(b, int)):
            return True
        return (
            math.isfinite(a) and math.isfinite(b) and abs(a - b) > self._slack * float(max(1, abs(a), abs(b)))
        )

    def _used(self, value: Value) -> tuple[int, ...]:
        if value.op != "select":
            return value.args
        return value.args[0], value.args[1 if self.numbers[value.args[0]] else 2]

    def _of(self, value: Value) -> Any:
        op, type, args, detail = value
        if op == NUMBER:
            return detail if isinstance(detail, int) else self._real(float(detail)) if type in REALS else None
        if op in (INPUT, UNSET):
            if (op, detail) not in self._inputs:
                self._inputs[op, detail] = self._input(type, detail[1])
            return self._inputs[op, detail]
        given = [self.numbers[arg] for arg in args]
        if op == "select":
            return None if given[0] is None else given[1 if given[0] else 2]
        if op == UNKNOWN or any(number is None for number in given):
            return None
        if op == ACCUMULATE:
            return self._real(float(int(given[0] * 2**20) + int(given[1] * 2**20)) / 2**20)
        if op in (SLICE, "place") or op.startswith(KERNEL):  # any function will do for a kernel
            digest = zlib.crc32(repr((op, detail, [float(number) + 0.0 for number in given])).encode())
            return self._real(digest / 2**20)
        function = operation(op, type, self._exact)
        if type in REALS and op != "cast":
            given = [self._real(float(number)) if isinstance(number, int) else number for number in given]
        return function(*given) if function else None

    def _real(self, number: float) -> Any:
        return Decimal(number) if self._exact else number

    def _input(self, type: str, index: Sequence[int]) -> Any:
        draw, kind = self._random, self._kind
        number = draw.uniform(0.5, 2) * (draw.choice((1, -1)) if kind in ("signed", "large", "wide") else 1)
        if kind == "dominant":
            number = number * 50 if len(index) > 1 and len(set(index)) == 1 else number / 2
        elif kind == "large":
            number *= 10
        elif kind == "few":
            number = draw.choice((-1, 0, 0, 1, 2))
        elif kind == "constants":
            number = draw.choice(self._constants or [0]) + draw.choice((-1, 0, 0, 1))
        elif kind == "wide":
            number *= 10 ** (draw.randint(0, 8) if integer_range(type) else draw.randint(-4, 4))
        if values := integer_range(type):
            whole = int(number if kind in ("few", "constants", "wide") else number * 9)
            return (whole - values.start) % (values.stop - values.start) + values.start
        return self._real(rounded(float(number), type)) if type in REALS else None


def may_trap(value: Value) -> bool:
    return value.op in ("/", "%") and integer_range(value.type) is not None


def _accumulates_by_casts(pool: Pool, value: Value) -> bool:
    """As `s += x` does twice, for a narrow `s` and a wide `x`. Its rounding depends on the order."""

    def operands(of: Value) -> list[Value]:
        return [pool.values[arg] for arg in of.args]

    def updated(cast: Value) -> list[Value]:
        """What was widened, to be combined and then narrowed by this."""
        steps = operands(cast) if cast.op == "cast" and cast.type == value.type else []
        widened = [arg for step in steps if step.op in ("+", "-", "*") for arg in operands(step)]
        return [source for arg in widened if arg.op == "cast" for source in operands(arg)]

    def is_narrowed(cast: Value) -> bool:
        return cast.op == "cast" and cast.type == value.type and operands(cast)[0].op in ("+", "-", "*")

    return value.type in _SLACK and any(map(is_narrowed, updated(value)))


def reachable(pool: Pool, roots: Iterable[int]) -> list[int]:
    """The values that these are computed from, each after its arguments."""
    seen, stack = set(), list(roots)
    while stack:
        if (number := stack.pop()) not in seen:
            seen.add(number)
            stack += pool.values[number].args
    return sorted(seen)


def contrasted(pool: Pool, first: int, second: int) -> tuple[str, str, bool]:
    """Two values as short texts. Long ones give way to the parts that differ, and then the flag is set."""
    whole = first, second
    while True:
        a, b = pool.values[first], pool.values[second]
        texts = _shortened(pool, first), _shortened(pool, second)
        if "..." not in "".join(texts) or (a[:2], len(a.args)) != (b[:2], len(b.args)):
            break
        unlike = [pair for pair in zip(a.args, b.args) if pair[0] != pair[1]]
        if not unlike or (len(unlike) > 1 and texts[0] != texts[1]) or a.op == SLICE:
            break
        first, second = unlike[0]
    if texts[0] == texts[1]:
        texts = tuple(f"{text} in {v.type}" if v.type else text for text, v in zip(texts, (a, b)))  # type: ignore[assignment]
    return *texts, (first, second) != whole


def _shortened(pool: Pool, number: int) -> str:
    text = _shown(pool, number, 1)
    for depth in range(2, 9):
        if len(longer := _shown(pool, number, depth)) > _WIDTH:
            break
        text = longer
    return text


def _shown(pool: Pool, number: int, depth: int, within: int = 0) -> str:
    op, type, args, detail = pool.values[number]
    if op == NUMBER:
        return f"{detail}{'f' * (type == 'f32')}"
    if op in (INPUT, UNSET):
        return f"{'unset ' * (op == UNSET)}{Element(*detail)}"
    if op == "cast" and type in REALS and pool.values[args[0]][:2] == (NUMBER, ""):
        return _shown(pool, args[0], depth)
    if op == UNKNOWN or not depth:
        return "..."
    if op in _BINDING and len(args) == 2:
        level = _BINDING[op]
        text = f" {op} ".join(_shown(pool, arg, depth - 1, max(1, level + k)) for k, arg in enumerate(args))
        return f"({text})" if level < within else text
    if op == "select":
        text = "{} ? {} : {}".format(*(_shown(pool, arg, depth - 1, k and 1) for k, arg in enumerate(args)))
        return f"({text})" if within else text
    if op == "neg":
        return f"-{_shown(pool, args[0], depth - 1, 3)}"
    if op == SLICE and not args:
        return f"call {detail[1]}" if detail else "nothing"
    shown = args[1:] if op.startswith(KERNEL) else args
    inner = [_shown(pool, arg, depth - (op != SLICE)) for arg in shown[:3]] + ["..."] * (len(shown) > 3)
    if op == SLICE:
        return inner[0] if len(inner) == 1 else f"[{', '.join(inner)}]"
    return f"{type if op == 'cast' else op.removeprefix(KERNEL)}({', '.join(inner)})"
