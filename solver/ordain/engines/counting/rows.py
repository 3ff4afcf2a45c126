"""Linear constraints as plain integers, and their way to isl and back.

A row maps columns to coefficients and stands for their sum. Column ONE is the constant, a positive
column is a variable to count over, and a negative one is a parameter or a floor of parameters.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from math import gcd
from typing import Any, NamedTuple

import islpy as isl

from ordain.model import isl_limits

Row = dict[int, int]
ONE = 0

_PARAM, _IN, _SET, _DIV = isl.dim_type.param, isl.dim_type.in_, isl.dim_type.set, isl.dim_type.div


class System(NamedTuple):
    """The points at which each of `zero` is zero and none of `rows` is negative."""

    rows: list[Row]
    zero: list[Row]


def combine(*parts: tuple[int, Row]) -> Row:
    """The weighted sum of some rows."""
    total: Row = {}
    for weight, row in parts:
        for column, value in row.items():
            total[column] = total.get(column, 0) + weight * value
    return {column: value for column, value in total.items() if value}


def without(row: Row, column: int) -> Row:
    return {other: value for other, value in row.items() if other != column}


def replaced(rows: Iterable[Row], column: int, value: Row) -> list[Row]:
    return [
        combine((1, without(row, column)), (row[column], value)) if column in row else row for row in rows
    ]


def variables(*rows: Row) -> list[int]:
    return sorted({column for row in rows for column in row if column > 0})


class Columns:
    """The parameters of one count, and the floors of them that have come up so far."""

    def __init__(self, params: Any) -> None:
        self.space = params
        self._params = params.dim(_PARAM)
        self._floors: dict[int, tuple[Row, int]] = {}
        self._known: dict[object, int] = {}

    def floor(self, row: Row, divisor: int) -> Row:
        """`row // divisor` for a row without variables. Equal floors mostly get the same column."""
        half = (divisor - 1) // 2
        whole = {c: (v + half * (c != ONE)) // divisor for c, v in row.items()}
        rest = combine((1, row), (-divisor, whole))
        leading = without(rest, ONE)
        if not leading:
            return combine((1, whole))
        if leading[max(leading)] < 0:  # -e // d  ==  -((e + d - 1) // d)
            return combine(
                (1, whole), (-1, self.floor(combine((-1, rest), (divisor - 1, {ONE: 1})), divisor))
            )
        common = gcd(divisor, *leading.values())
        rest, divisor = {c: v // common for c, v in rest.items() if v // common}, divisor // common
        key = (frozenset(rest.items()), divisor)
        column = self._known.setdefault(key, -self._params - len(self._known) - 1)
        self._floors[column] = (rest, divisor)
        return combine((1, whole), (1, {column: 1}))

    def tightened(self, row: Row) -> Row:
        """The same inequality, with no factor common to the coefficients of its variables."""
        common = gcd(*(value for column, value in row.items() if column > 0))
        if common <= 1:
            return row
        fixed = self.floor({c: v for c, v in row.items() if c <= 0}, common)
        return {**fixed, **{c: v // common for c, v in row.items() if c > 0}}

    def read(self, basic: Any) -> System:
        """A basic set whose local variables are all floors. Each becomes a variable, with one value."""
        rank, local = basic.dim(_SET), basic.dim(_DIV)
        slots = [(_PARAM, k, -k - 1) for k in range(self._params)]
        slots += [(_IN, k, k + 1) for k in range(rank)] + [(_DIV, k, rank + k + 1) for k in range(local)]
        system = _system(basic, slots)
        for k in range(local):
            quotient = basic.get_div(k)
            divisor = quotient.get_denominator_val()
            numerator = _row(quotient.scale_val(divisor), slots)
            system.rows.extend(_floor_rows(rank + k + 1, numerator, divisor.to_python()))
        return system

    def simplified(self, system: System) -> System | None:
        """The system without redundant rows and with its equalities spelled out; None if it has no point."""
        rows = [*system.rows, *self._definitions([*system.rows, *system.zero])]
        used = {column for row in (*rows, *system.zero) for column in row} - {ONE}
        order = sorted(used, key=lambda column: (column > 0, abs(column)))
        basic = polytope(System(rows, system.zero), order)
        if basic.is_empty():
            return None
        return _system(basic.remove_redundancies(), [(_IN, k, column) for k, column in enumerate(order)])

    def aff(self, row: Row) -> Any:
        """A row without variables, as an isl function of the parameters."""
        zero = total = isl.Aff.zero_on_domain(isl.LocalSpace.from_space(self.space))
        for column, value in row.items():
            if column == ONE:
                unit = zero.set_constant_val(1)
            elif column in self._floors:
                numerator, divisor = self._floors[column]
                unit = self.aff(numerator).scale_down_val(number(divisor, self.space.get_ctx())).floor()
            else:
                unit = zero.set_coefficient_val(_PARAM, -column - 1, 1)
            total = total.add(unit.scale_val(number(value, self.space.get_ctx())))
        return total

    def where(self, system: System) -> Any:
        """A system without variables, as an isl set of parameter values."""
        result, zero = isl.Set.universe(self.space), self.aff({})
        for row in system.rows:
            result = result.intersect(self.aff(row).ge_set(zero))
        for row in system.zero:
            result = result.intersect(self.aff(row).eq_set(zero))
        return result

    def _definitions(self, rows: Sequence[Row]) -> Iterator[Row]:
        used = {column for row in rows for column in row}
        for column, (numerator, divisor) in reversed(self._floors.items()):
            if column in used:
                used.update(numerator)
                yield from _floor_rows(column, numerator, divisor)


def number(value: int, library: Any = isl_limits.SHARED) -> Any:
    """An isl value; islpy converts only those integers itself that fit a machine word."""
    return isl.Val(value if abs(value) < 2**31 else str(value), context=library)


def polytope(system: System, order: Sequence[int]) -> Any:
    """A system as an isl basic set with an axis for each column of `order`."""
    local = isl.LocalSpace.from_space(isl.Space.set_alloc(isl_limits.SHARED, 0, len(order)))
    axis = {column: k for k, column in enumerate(order)}
    basic = isl.BasicSet.universe(local.get_space())
    for rows, start in (
        (system.rows, isl.Constraint.inequality_alloc),
        (system.zero, isl.Constraint.equality_alloc),
    ):
        for row in rows:
            constraint = start(local).set_constant_val(number(row.get(ONE, 0)))
            for column, value in without(row, ONE).items():
                constraint = constraint.set_coefficient_val(_SET, axis[column], number(value))
            basic = basic.add_constraint(constraint)
    return basic


def _floor_rows(column: int, numerator: Row, divisor: int) -> list[Row]:
    remainder = combine((1, numerator), (-divisor, {column: 1}))
    return [remainder, combine((-1, remainder), (divisor - 1, {ONE: 1}))]


def _system(basic: Any, slots: Sequence[tuple[Any, int, int]]) -> System:
    system = System([], [])
    slots = [(_SET if kind == _IN else kind, k, column) for kind, k, column in slots]
    for constraint in basic.get_constraints():
        (system.zero if constraint.is_equality() else system.rows).append(_row(constraint, slots))
    return system


def _row(linear: Any, slots: Sequence[tuple[Any, int, int]]) -> Row:
    values = {column: linear.get_coefficient_val(kind, k) for kind, k, column in slots}
    values[ONE] = linear.get_constant_val()
    return {column: value.to_python() for column, value in values.items() if not value.is_zero()}
