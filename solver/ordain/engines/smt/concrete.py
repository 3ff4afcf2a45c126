"""The truth of a formula, and its solutions, once the parameters are numbers."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence

from ordain.model import terms
from ordain.model.errors import UndecidedError
from ordain.model.linear import slope
from ordain.model.terms import Formula, Op, Term, Var, operands

_MAX_TRIES = 200_000


def holds(formula: Formula, values: Mapping[str, Term]) -> bool:
    """Whether a formula is true with each of its free variables given. Raises UndecidedError."""
    return _truth(terms.substitute(formula, values))


def _truth(formula: Formula) -> bool:
    if isinstance(formula, int):
        return bool(formula)
    match formula:
        case Op("not", (part,)):
            return not _truth(part)
        case Op("and" | "or" as op, parts):
            return (all if op == "and" else any)(map(_truth, parts))
        case Op("exists", (*bound, body)):
            return any(True for _ in solutions(body, [var for var in bound if isinstance(var, Var)]))
    raise UndecidedError(f"`{terms.show(formula)}` has no value")


def solutions(formula: Formula, variables: Sequence[Var]) -> Iterator[tuple[int, ...]]:
    """In order, the points that satisfy a formula whose bounds on each variable use only earlier ones."""
    tries = 0

    def extend(rest: Formula, point: tuple[int, ...]) -> Iterator[tuple[int, ...]]:
        nonlocal tries
        if len(point) == len(variables):
            if _truth(rest):
                yield point
            return
        var = variables[len(point)]
        for value in _candidates(rest, var):
            if (tries := tries + 1) > _MAX_TRIES:
                raise UndecidedError("there are too many points to list")
            if (narrowed := terms.substitute(rest, {var.name: value})) is not False:
                yield from extend(narrowed, (*point, value))

    return extend(formula, ())


def _line(term: Term, var: Var) -> tuple[int, int] | None:
    """The slope and the value at zero of a term that is linear in its one variable."""
    rate = slope(term, var)
    start = terms.substitute(term, {var.name: 0}) if rate else None
    return (rate, start) if rate and isinstance(start, int) else None


def _candidates(formula: Formula, var: Var) -> range:
    low, high = _interval(formula, var, True)
    if low > high:
        return range(0)
    if math.isinf(low) or math.isinf(high):
        raise UndecidedError("a variable has no plain bounds")
    for part in operands("and", formula):
        match part:
            case Op("==", (Op("%", (dividend, int(step))), 0)) if step and (line := _line(dividend, var)):
                if abs(line[0]) == 1:
                    return range(
                        int(low) + (-line[0] * line[1] - int(low)) % abs(step), int(high) + 1, abs(step)
                    )
    return range(int(low), int(high) + 1)


def _interval(formula: Formula, var: Var, true: bool) -> tuple[float, float]:
    """Bounds on a variable wherever the formula has the given truth."""
    if not isinstance(formula, Op):
        return (-math.inf, math.inf) if bool(formula) == true else (math.inf, -math.inf)
    op, args = formula
    if op == "not" or (op == "exists" and true):
        return _interval(args[-1], var, true != (op == "not"))
    if op in ("and", "or"):
        lows, highs = zip(*(_interval(arg, var, true) for arg in args))
        return (max(lows), min(highs)) if (op == "and") == true else (min(lows), max(highs))
    if (op == "<=" or (op == "==" and true)) and (line := _line(terms.sub(*args), var)):
        rate, start = line if true else (-line[0], 1 - line[1])  # now: rate * var + start <= 0, or == 0
        if op == "==":
            return -start // rate, -start // rate
        return (-math.inf, -start // rate) if rate > 0 else (-(-start // -rate), math.inf)
    return -math.inf, math.inf
