"""From an isl object to its count: disjoint polytopes, their independent factors, then one tidy formula."""

from __future__ import annotations

from collections.abc import Iterator
from fractions import Fraction
from typing import Any

import islpy as isl
import sympy

from ordain.engines.counting import formulas
from ordain.engines.counting.cones import count_points
from ordain.engines.counting.polynomials import UNIT, Polynomial
from ordain.engines.counting.rows import Columns, Row, System, variables
from ordain.engines.counting.summation import Summation, TooManyCasesError, reduced
from ordain.model.errors import UndecidedError

MAX_CASES = 5000
MAX_PIECES = 500
_CASES_BEFORE_CONES = 60
_PIECES_WORTH_JOINING = 40


def count(value: Any, context: Any = None, symbols: formulas.Symbols | None = None) -> Any:
    """How many points an isl set has, or how many pairs a map, as a sympy expression in its parameters.

    The answer holds wherever `context`, an isl set of parameter values, does. Raises UndecidedError where
    the count is infinite for some of those values, or has too many cases.
    """
    if isinstance(value, isl.BasicMap | isl.Map | isl.UnionMap):
        value = value.wrap()
    points = value if isinstance(value, isl.UnionSet) else isl.UnionSet.from_set(_as_set(value))
    if context is not None:
        points = points.intersect_params(context.params())
    columns = Columns(points.get_space().params())
    known = isl.Set.universe(columns.space)
    if context is not None:
        known = known.intersect_params(context.params())
    sets: list[Any] = []
    points.foreach_set(sets.append)
    total = _piece(columns, System([], []), {})
    for whole in sets:
        for basic in whole.flatten().compute_divs().make_disjoint().get_basic_sets():
            if basic.is_empty():
                continue
            if not basic.is_bounded():
                raise UndecidedError("there are infinitely many points to count")
            total = _plus(total, _of_polytope(columns, columns.read(basic)))
    return _formula(total, known, symbols or {})


def _as_set(value: Any) -> Any:
    points = value.to_set() if isinstance(value, isl.BasicSet) else value
    return points.from_params() if points.is_params() else points


def _of_polytope(columns: Columns, system: System) -> Any:
    if (found := reduced(columns, system, UNIT)) is None:
        return _piece(columns, System([], []), {})
    rows, zero = found[0]
    fixed = [row for row in rows if not variables(row)]
    total = _piece(columns, System(fixed, zero), UNIT)
    for factor in _factors(rows):
        part = _piece(columns, System([], []), {})
        for where, weight in _cases(columns, factor, System(fixed, zero)):
            part = _plus(part, _piece(columns, where, weight))
        total = total.mul(part.coalesce())
    return total


def _factors(rows: list[Row]) -> Iterator[list[Row]]:
    """The rows in groups that share no variable, so that the groups' counts multiply."""
    left = [row for row in rows if variables(row)]
    while left:
        group = [left.pop()]
        for member in group:
            shared = set(variables(member))
            group += [row for row in left if shared & row.keys()]
            left = [row for row in left if not shared & row.keys()]
        yield group


def _cases(columns: Columns, rows: list[Row], known: System) -> list[tuple[System, Polynomial]]:
    if any(column < 0 for row in rows for column in row):
        return list(Summation(columns, MAX_CASES).cases(System([*rows, *known.rows], known.zero)))
    try:
        return list(Summation(columns, _CASES_BEFORE_CONES).cases(System(rows, [])))
    except TooManyCasesError:
        return [(System([], []), {(): Fraction(count_points(rows))})]


def _piece(columns: Columns, where: System, weight: Polynomial) -> Any:
    """The isl function that is `weight` at some parameter values, and zero at the others."""
    total = isl.QPolynomial.zero_on_domain(columns.space)
    for term, value in weight.items():
        product = isl.QPolynomial.val_on_domain(columns.space, isl.Val(str(value)))
        for column in term:
            product = product.mul(isl.QPolynomial.from_aff(columns.aff({column: 1})))
        total = total.add(product)
    return isl.PwQPolynomial.alloc(columns.where(where), total)


def _plus(a: Any, b: Any) -> Any:
    total = a.add(b)
    if total.n_piece() > _PIECES_WORTH_JOINING:
        total = total.coalesce()
    if total.n_piece() > MAX_PIECES:
        raise UndecidedError(f"the exact count has more than {MAX_PIECES} pieces")
    return total


def _formula(total: Any, context: Any, symbols: formulas.Symbols) -> Any:
    pieces = [(where, value) for where, value in total.coalesce().get_pieces() if not where.is_empty()]
    if len(pieces) <= _PIECES_WORTH_JOINING:
        pieces = _joined(pieces)
    cases = []
    for where, value in pieces:
        form = formulas.polynomial(value.gist(where), symbols)
        tidy = form if form.has(sympy.floor) else min(sympy.factor(form), form, key=sympy.count_ops)
        rest = context.subtract(where)
        if len(pieces) == 1 and (rest.is_empty() or _vanishes(value.gist(where), rest)):
            return tidy
        cases.append((tidy, formulas.condition(where, context, symbols)))
        context = rest
    return sympy.Piecewise(*cases, (0, True))


def _joined(pieces: list[tuple[Any, Any]]) -> list[tuple[Any, Any]]:
    """Fewer pieces: one takes over another on which its polynomial gives the same values."""
    kept: list[tuple[Any, Any]] = []
    for where, value in pieces:
        for k, (other, its) in reversed(list(enumerate(kept))):
            difference = value.sub(its)
            if _vanishes(difference, where):
                value = its
            elif not _vanishes(difference, other):
                continue
            where = where.union(kept.pop(k)[0]).coalesce()
        kept.append((where, value))
    return kept


def _vanishes(value: Any, where: Any) -> bool:
    return all(value.gist(basic.to_set()).is_zero() for basic in where.get_basic_sets())
