"""Polynomials in the columns of rows. sympy's rings fix their generators, and ours grow during a count."""

from __future__ import annotations

from collections.abc import Iterable
from fractions import Fraction
from functools import cache
from math import comb

from ordain.engines.counting.rows import ONE, Row, combine

Polynomial = dict[tuple[int, ...], Fraction]
"""The coefficient of each product of columns, which are sorted and may repeat."""

UNIT: Polynomial = {(): Fraction(1)}


def substituted(weight: Polynomial, column: int, value: Row) -> Polynomial:
    return _horner(_by_power(weight, column), value)


def summed(weight: Polynomial, column: int, first: Row, last: Row) -> Polynomial:
    """The sum of `weight` as `column` goes from `first` to `last`, which must not be less."""
    powers = _by_power(weight, column)
    below = [
        _total(
            (term, value * _power_sum(p)[k])
            for p, factor in enumerate(powers)
            if k <= p + 1
            for term, value in factor.items()
        )
        for k in range(len(powers) + 1)
    ]
    end, start = _horner(below, combine((1, last), (1, {ONE: 1}))), _horner(below, first)
    return _total([*end.items(), *((term, -value) for term, value in start.items())])


@cache
def bernoulli(n: int) -> Fraction:
    """The Bernoulli numbers: `t / (exp(t) - 1)` is the sum of `bernoulli(n) * t**n / n!`."""
    return Fraction(1) if n == 0 else -Fraction(sum(comb(n + 1, k) * bernoulli(k) for k in range(n)), n + 1)


@cache
def _power_sum(p: int) -> list[Fraction]:
    """Faulhaber's formula: the coefficients, in n, of the sum of `x**p` over `range(n)`."""
    return [Fraction(0), *(comb(p + 1, k) * bernoulli(p + 1 - k) / (p + 1) for k in range(1, p + 2))]


def _by_power(weight: Polynomial, column: int) -> list[Polynomial]:
    powers: list[Polynomial] = [{} for _ in range(1 + max((t.count(column) for t in weight), default=0))]
    for term, value in weight.items():
        powers[term.count(column)][tuple(other for other in term if other != column)] = value
    return powers


def _horner(coefficients: list[Polynomial], at: Row) -> Polynomial:
    result: Polynomial = {}
    for coefficient in reversed(coefficients):
        product = [
            (term if column == ONE else tuple(sorted((*term, column))), value * factor)
            for term, value in result.items()
            for column, factor in at.items()
        ]
        result = _total([*product, *coefficient.items()])
    return result


def _total(terms: Iterable[tuple[tuple[int, ...], Fraction]]) -> Polynomial:
    total: Polynomial = {}
    for term, value in terms:
        total[term] = total[term] + value if term in total else value
    return {term: value for term, value in total.items() if value}
