"""isl's functions of parameters, and conditions on them, as sympy expressions."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import islpy as isl
import sympy

_PARAM, _DIV = isl.dim_type.param, isl.dim_type.div

Symbols = Mapping[str, Any]
"""What stands for each isl parameter. One that is left out becomes the Parameter of its name."""


class Parameter(sympy.Symbol):
    """An integer symbol that `subs` finds by name: as "N", or as any sympy symbol called N."""

    def __new__(cls, name: str, **assumptions: bool) -> Parameter:
        return super().__new__(cls, name, **{**assumptions, "integer": True})

    def _eval_subs(self, old: Any, new: Any) -> Any:
        return new if type(old) is sympy.Symbol and old.name == self.name else None


def expression(aff: Any, symbols: Symbols) -> Any:
    """An affine function of the parameters, which may hold floors."""
    total = _rational(aff.get_constant_val())
    for k in range(aff.dim(_PARAM)):
        total += _rational(aff.get_coefficient_val(_PARAM, k)) * _symbol(aff, k, symbols)
    for k in range(aff.dim(_DIV)):
        if weight := _rational(aff.get_coefficient_val(_DIV, k)):
            total += weight * sympy.floor(expression(aff.get_div(k), symbols))
    return total


def polynomial(value: Any, symbols: Symbols) -> Any:
    """An isl quasi-polynomial in the parameters."""
    space, total = value.get_domain_space(), []
    for term in value.get_terms():
        factors = [_rational(term.get_coefficient_val())]
        factors += [_symbol(space, k, symbols) ** term.get_exp(_PARAM, k) for k in range(term.dim(_PARAM))]
        for k in range(term.dim(_DIV)):
            if power := term.get_exp(_DIV, k):
                factors.append(sympy.floor(expression(term.get_div(k), symbols)) ** power)
        total.append(sympy.Mul(*factors))
    return sympy.Add(*total)


def condition(where: Any, context: Any, symbols: Symbols) -> Any:
    """A set of parameter values, less what `context` says anyway."""
    if context.is_subset(where):
        return sympy.true
    cases = []
    for basic in where.intersect(context).coalesce().gist(context).compute_divs().get_basic_sets():
        constraints = [c for c in basic.get_constraints() if c.is_equality() or not c.is_div_constraint()]
        cases.append(sympy.And(*(_comparison(constraint, symbols) for constraint in constraints)))
    return sympy.Or(*cases)


def _comparison(constraint: Any, symbols: Symbols) -> Any:
    """With positive terms on both sides: `N >= M + 1`."""
    constant, rest = expression(constraint.get_aff(), symbols).as_coeff_Add()
    left = sympy.Add(*(term for term in sympy.Add.make_args(rest) if not term.could_extract_minus_sign()))
    if left == 0:
        return (sympy.Eq if constraint.is_equality() else sympy.Le)(-rest, constant)
    return (sympy.Eq if constraint.is_equality() else sympy.Ge)(left, left - rest - constant)


def _symbol(value: Any, k: int, symbols: Symbols) -> Any:
    name = value.get_dim_name(_PARAM, k)
    return symbols[name] if name in symbols else Parameter(name)


def _rational(value: Any) -> Any:
    return sympy.Rational(value.to_str())
