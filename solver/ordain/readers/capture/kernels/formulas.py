"""PyTorch's sympy expressions as Ordain's terms."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from functools import reduce
from typing import Any

import sympy
from torch.utils._sympy.numbers import int_oo
from torch.utils._sympy.value_ranges import ValueRanges, bound_sympy

from ordain.model import terms
from ordain.model.terms import Term, Var

_FOLDS: dict[str, Callable[..., Term]] = {
    "Mul": terms.mul,
    **dict.fromkeys(("FloorDiv", "CleanDiv"), terms.div),
    **dict.fromkeys(("Mod", "PythonMod"), terms.mod),
    "Min": terms.minimum,
    "Max": terms.maximum,
    "And": terms.conj,
    "Or": terms.disj,
    "Equality": terms.eq,
    "Unequality": lambda a, b: terms.negate(terms.eq(a, b)),
    "LessThan": terms.le,
    "StrictLessThan": lambda a, b: terms.le(a, b - 1) if isinstance(b, int) else terms.lt(a, b),
    "GreaterThan": lambda a, b: terms.le(b, a),
    "StrictGreaterThan": lambda a, b: terms.le(b + 1, a) if isinstance(b, int) else terms.lt(b, a),
}


class NoTermError(ValueError):
    """The expression has an operation that terms lack."""


def term(expr: Any, names: Mapping[Any, str] | None = None) -> Term:
    if expr.is_Symbol:
        return Var(names[expr] if names else expr.name)
    if expr in (sympy.true, sympy.false):
        return bool(expr)
    if expr.is_Integer:
        return int(expr)
    if expr.is_Add:
        total: Term = 0
        for part in sorted(expr.args, key=lambda part: (part.could_extract_minus_sign(), part.is_Integer)):
            minus = part.could_extract_minus_sign()
            total = terms.sub(total, term(-part, names)) if minus else terms.add(total, term(part, names))
        return total
    if expr.is_Pow and expr.exp.is_Integer and expr.exp > 0:
        return reduce(terms.mul, [term(expr.base, names)] * int(expr.exp))
    if expr.func is sympy.Not:
        return terms.negate(term(expr.args[0], names))
    if fold := _FOLDS.get(expr.func.__name__):
        return reduce(fold, (term(part, names) for part in expr.args))
    raise NoTermError(str(expr))


def symbols(exprs: Iterable[Any]) -> list[Any]:
    """Oldest first."""
    return sorted(
        set().union(*(expr.free_symbols for expr in exprs)), key=lambda symbol: int(symbol.name[1:])
    )


def simplified(condition: Any) -> Any:
    """True if it holds for all sizes from 1 up, by intervals. Otherwise with its constant on one side."""
    if not condition.is_Relational:
        return condition
    difference = condition.lhs - condition.rhs
    ranges = dict.fromkeys(condition.free_symbols, ValueRanges(1, int_oo))
    for form in (condition, condition.func(sympy.factor_terms(difference), 0)):
        if bound_sympy(form, ranges).lower is sympy.true:
            return sympy.true
    constant, rest = difference.as_coeff_Add()
    if rest.is_Add and any(part.could_extract_minus_sign() for part in rest.args):
        return condition
    return (
        condition.reversed.func(-rest, constant)
        if rest.could_extract_minus_sign()
        else condition.func(rest, -constant)
    )
