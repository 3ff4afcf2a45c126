"""From an isl object to its count: disjoint polytopes, their independent factors, then a tidy formula."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from fractions import Fraction
from typing import Any

import islpy as isl
import sympy

from ordain.engines.counting import formulas
from ordain.engines.counting.cones import count_points
from ordain.engines.counting.polynomials import UNIT, Polynomial
from ordain.engines.counting.rows import Columns, Row, System, variables
from ordain.engines.counting.summation import Summation, TooManyCasesError, reduced
from ordain.model import isl_limits
from ordain.model.errors import UndecidedError
from ordain.model.names import isl_names

_SET, _PARAM = isl.dim_type.set, isl.dim_type.param
MAX_CASES = 5000
MAX_TERMS = 200
_EFFORT = isl_limits.EFFORT
_CASES_BEFORE_CONES = 60
_POLYHEDRA_IN_A_TERM = 12


def count(value: Any, context: Any = None, symbols: formulas.Symbols | None = None) -> Any:
    """How many points an isl set has, or how many pairs a map, as a sympy expression in its parameters.

    The answer holds wherever `context`, an isl set of parameter values, does. Raises UndecidedError where
    the count is infinite for some of those values, or takes too many cases or steps.
    """
    if isinstance(value, isl.BasicMap | isl.Map | isl.UnionMap):
        value = value.wrap()
    points = value if isinstance(value, isl.UnionSet) else isl.UnionSet.from_set(_as_set(value))
    known = isl.Set.universe(points.get_space().params())
    if context is not None:
        known = known.intersect_params(context.params())
    # In a context of its own, as a limit on the shared one would stop other threads' work too.
    library = isl_limits.context()
    with isl_limits.limited(library, _EFFORT):
        points, known = isl.UnionSet(str(points), context=library), isl.Set(str(known), context=library)
        return _count(points.intersect_params(known), known, symbols or {})


def _count(points: Any, context: Any, symbols: formulas.Symbols) -> Any:
    columns = Columns(points.get_space().params())
    known = isl.Set.universe(columns.space).intersect_params(context)
    sets: list[Any] = []
    points.foreach_set(sets.append)
    terms: list[Any] = []
    for whole in sets:
        for basic in whole.flatten().compute_divs().make_disjoint().get_basic_sets():
            if basic.is_empty():
                continue
            if not basic.is_bounded():
                raise UndecidedError("there are infinitely many points to count")
            terms += _of_polytope(columns, columns.read(basic))
    return sympy.Add(*(_formula(term, known, symbols) for term in _gathered(terms)))


def count_each(relation: Any, sources: Any) -> dict[str, Any]:
    """For each tuple of a union set: how many points a union map gives for a member, by its coordinates."""
    sets: list[Any] = []
    sources.foreach_set(sets.append)
    counts = {}
    for points in sorted(sets, key=isl.Set.get_tuple_name):
        known, rank = list(points.get_var_dict(_PARAM)), points.dim(_SET)
        own = (points.get_dim_name(_SET, k) or f"i{k}" for k in range(rank))
        names = isl_names([*known, *own])[len(known) :]
        source = f"{points.get_tuple_name()}[{', '.join(names)}]"
        chosen = isl.Set(f"[{', '.join(names)}] -> {{ {source} }}").intersect(points)
        counts[source] = count(isl.UnionSet.from_set(chosen).apply(relation), chosen.params())
    return counts


def _as_set(value: Any) -> Any:
    points = value.to_set() if isinstance(value, isl.BasicSet) else value
    return points.from_params() if points.is_params() else points


def _of_polytope(columns: Columns, system: System) -> list[Any]:
    """Piecewise functions of the parameters that add up to the count."""
    if (found := reduced(columns, system, UNIT)) is None:
        return []
    rows, zero = found[0]
    fixed = System([row for row in rows if not variables(row)], zero)
    terms = [_piece(columns, fixed, UNIT)]
    for factor in _factors(rows):
        parts = _gathered(_piece(columns, *case) for case in _cases(columns, factor, fixed))
        terms = _gathered(term.mul(part) for term in terms for part in parts)
    return terms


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
        product = isl.QPolynomial.val_on_domain(
            columns.space, isl.Val(str(value), context=columns.space.get_ctx())
        )
        for column in term:
            product = product.mul(isl.QPolynomial.from_aff(columns.aff({column: 1})))
        total = total.add(product)
    return isl.PwQPolynomial.alloc(columns.where(where), total)


def _gathered(terms: Iterable[Any]) -> list[Any]:
    """The same sum in fewer terms. Adding two crosses their conditions, so it stops while those are few."""
    gathered: list[Any] = []
    for term in terms:
        if gathered and _polyhedra(total := gathered[-1].add(term).coalesce()) <= _POLYHEDRA_IN_A_TERM:
            gathered[-1] = total
        elif not term.is_zero():
            gathered.append(term)
        if len(gathered) > MAX_TERMS:
            raise UndecidedError(f"the exact count has more than {MAX_TERMS} terms")
    return gathered


def _polyhedra(term: Any) -> int:
    return sum(where.n_basic_set() for where, _ in term.get_pieces())


def _formula(total: Any, context: Any, symbols: formulas.Symbols) -> Any:
    pieces = [(where, value) for where, value in total.coalesce().get_pieces() if not where.is_empty()]
    if _polyhedra(total) <= _POLYHEDRA_IN_A_TERM:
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
