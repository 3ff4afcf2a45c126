"""Polynomials with integer weights, over the symbols of a solver."""

from __future__ import annotations

from ordain.model.errors import UndecidedError

Monomial = tuple[str, ...]
Polynomial = dict[Monomial, int]

_MAX_MONOMIALS = 2000


def plus(left: Polynomial, right: Polynomial, sign: int) -> Polynomial:
    total = dict(left)
    for monomial, weight in right.items():
        total[monomial] = total.get(monomial, 0) + sign * weight
    return {monomial: weight for monomial, weight in total.items() if weight}


def times(left: Polynomial, right: Polynomial) -> Polynomial:
    if len(left) * len(right) > _MAX_MONOMIALS:
        raise UndecidedError(f"a product multiplies out to over {_MAX_MONOMIALS} terms")
    total: Polynomial = {}
    for a, weight in left.items():
        total = plus(total, {tuple(sorted(a + b)): other for b, other in right.items()}, weight)
    return total


def multiples(dividend: Polynomial, divisor: Polynomial) -> Polynomial:
    """A plain part of the quotient. Taking it out lets `i // D` and `(i - 2 * D) // D` share the rest."""
    leading = max(divisor, key=lambda monomial: (len(monomial), monomial), default=None)
    if leading is None:
        return {}
    return {
        without(monomial, leading): weight // divisor[leading]
        for monomial, weight in dividend.items()
        if weight % divisor[leading] == 0 and len(without(monomial, leading)) + len(leading) == len(monomial)
    }


def without(product: Monomial, factors: Monomial) -> Monomial:
    rest = list(product)
    for factor in factors:
        if factor in rest:
            rest.remove(factor)
    return tuple(rest)


def numeral(value: int) -> str:
    return str(value) if value >= 0 else f"(- {-value})"
