"""Counts the points of a parametric polytope by summing over one variable at a time.

Each step is exact: it changes variables one to one, or splits the points into disjoint cases. A
variable is summed only in a case that fixes its greatest lower and least upper bound, both integers
and in order, so no sum ever runs over an empty range.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import product
from math import gcd, lcm, prod

from ordain.engines.counting.polynomials import UNIT, Polynomial, substituted, summed
from ordain.engines.counting.rows import ONE, Columns, Row, System, combine, replaced, variables, without
from ordain.model.errors import UndecidedError


class TooManyCasesError(UndecidedError):
    """The summation went over its budget."""


class Summation:
    def __init__(self, columns: Columns, budget: int) -> None:
        self._columns, self._budget, self._spent = columns, budget, 0

    def cases(self, system: System, weight: Polynomial = UNIT) -> Iterator[tuple[System, Polynomial]]:
        """Conditions on the parameters, each with what it adds to the sum of `weight` over the system."""
        self._spend(1)
        if (found := reduced(self._columns, system, weight)) is None:
            return
        system, weight = found
        if not (free := variables(*system.rows)):
            yield system, weight
            return
        column = min(free, key=lambda column: _cost(system.rows, column))
        moduli = _moduli(system.rows, column)
        self._spend(prod(moduli.values()) - 1)
        for residues in product(*map(range, moduli.values())):
            rows, part = system.rows, weight
            for (other, modulus), residue in zip(moduli.items(), residues):
                value = {other: modulus, ONE: residue}
                rows, part = replaced(rows, other, value), substituted(part, other, value)
            for case, first, last in _ranges([self._columns.tightened(row) for row in rows], column):
                yield from self.cases(System(case, system.zero), summed(part, column, first, last))

    def _spend(self, cases: int) -> None:
        self._spent += cases
        if self._spent > self._budget:
            raise TooManyCasesError(f"an exact count would take more than {self._budget:,} cases")


def reduced(columns: Columns, system: System, weight: Polynomial) -> tuple[System, Polynomial] | None:
    """The system less the variables that the others determine; None if it has no point."""
    while (simple := columns.simplified(system)) is not None:
        rows, zero = simple
        if equation := next((row for row in zero if variables(row)), None):
            for column, value in _solution(columns, equation):
                rows, zero = replaced(rows, column, value), replaced(zero, column, value)
                weight = substituted(weight, column, value)
        else:
            rows = [columns.tightened(row) for row in rows]
            if weight != UNIT or (untiled := _untiled(rows)) is None:
                return System(rows, zero), weight
            rows = untiled
        system = System(rows, zero)
    return None


def _solution(columns: Columns, equation: Row) -> Iterator[tuple[int, Row]]:
    """Substitutions that leave one variable in an equation, by Euclid's algorithm, and then remove it."""
    while True:
        pivot = min(reversed(variables(equation)), key=lambda column: abs(equation[column]))
        factor = equation[pivot]
        others = {column: -(equation[column] // factor) for column in variables(equation) if column != pivot}
        if not others:
            yield (
                pivot,
                columns.floor(combine((-1 if factor > 0 else 1, without(equation, pivot))), abs(factor)),
            )
            return
        yield pivot, {pivot: 1, **others}
        [equation] = replaced([equation], pivot, {pivot: 1, **others})


def _untiled(rows: list[Row]) -> list[Row] | None:
    """The rows less one tile number, if they have one: `t` in `c*t <= i < c*t + c`, or in `c*t + i`."""
    for tile in variables(*rows):
        shears = {
            (column, -row[tile] * row[column])
            for row in rows
            if abs(row.get(tile, 0)) > 1
            for column in variables(row)
            if abs(row[column]) == 1
        }
        sheared = (replaced(rows, column, {column: 1, tile: by}) for column, by in sorted(shears))
        for candidate in (rows, *sheared):
            if (rest := _without_floor(candidate, tile)) is not None:
                return rest
    return None


def _without_floor(rows: list[Row], tile: int) -> list[Row] | None:
    """Where `t` is `e // c`, the bound `t >= f` is `e >= c*f`, and `t <= f` is `e < c*f + c`."""
    wide = sorted((row for row in rows if abs(row.get(tile, 0)) > 1), key=lambda row: row[tile])
    if len(wide) != 2:
        return None
    upper, lower = wide
    size = lower[tile]
    if combine((1, upper), (1, lower)) != {ONE: size - 1}:
        return None
    return [
        combine((size, row), (1, upper if row[tile] > 0 else lower)) if tile in row else row
        for row in rows
        if row not in wide
    ]


def _moduli(rows: list[Row], column: int) -> dict[int, int]:
    """For each other variable, the residues to tell apart so that the bounds of `column` need no floor."""
    moduli: dict[int, int] = {}
    for row in rows:
        size = abs(row.get(column, 1))
        for other in variables(row):
            if row[other] % size:
                moduli[other] = lcm(moduli.get(other, 1), size // gcd(size, row[other]))
    return moduli


def _cost(rows: list[Row], column: int) -> tuple[int, int]:
    signs = [row[column] > 0 for row in rows if column in row]
    return prod(_moduli(rows, column).values()) * signs.count(True) * signs.count(False), -column


def _ranges(rows: list[Row], column: int) -> Iterator[tuple[list[Row], Row, Row]]:
    """Disjoint cases, each with the first and last value of a column whose coefficients are 1 or -1."""
    lowers = [combine((-1, without(row, column))) for row in rows if row.get(column) == 1]
    uppers = [without(row, column) for row in rows if row.get(column) == -1]
    for (i, first), (j, last) in product(enumerate(lowers), enumerate(uppers)):
        case = [row for row in rows if column not in row]
        case += [combine((1, first), (-1, other), (-(k < i), {ONE: 1})) for k, other in enumerate(lowers)]
        case += [combine((1, other), (-1, last), (-(k < j), {ONE: 1})) for k, other in enumerate(uppers)]
        yield [*case, combine((1, last), (-1, first))], first, last
