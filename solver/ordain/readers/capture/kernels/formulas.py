"""PyTorch's sympy expressions as Ordain's terms."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any

import sympy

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
