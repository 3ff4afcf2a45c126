"""The boxes in and around an isl set."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import islpy as isl

from ordain.model.errors import UndecidedError
from ordain.regions.frame import AXIS, Frame, number, scalar
from ordain.regions.slabs import Corners


def not_a_box(cells: Any) -> Any:
    """The parameter values at which a set is neither empty nor a box."""
    cells = _bounded(cells)
    hull = isl.Set.universe(cells.get_space()).intersect_params(cells.params())
    if cells.dim(AXIS):
        hull = hull.lower_bound_multi_pw_aff(cells.min_multi_pw_aff())
        hull = hull.upper_bound_multi_pw_aff(cells.max_multi_pw_aff())
    return hull.subtract(cells).params()


def bounds_differ(a: Any, b: Any, axis: int) -> Any:
    """The parameter values at which two sets have cells, and start or end apart on an axis."""
    a, b = _bounded(a), _bounded(b)
    return a.dim_min(axis).ne_set(b.dim_min(axis)).union(a.dim_max(axis).ne_set(b.dim_max(axis)))


def corners(cells: Any, symbols: Mapping[str, Any]) -> Corners:
    """The least box around a set. At parameter values where the set is empty, so is the box."""
    cells, axes = _bounded(cells), range(cells.dim(AXIS))
    if cells.is_empty():
        return ((0,) * len(axes),) * 2
    if not symbols:
        return tuple(_least(cells, k) for k in axes), tuple(1 - _least(cells.neg(), k) for k in axes)
    import sympy

    from ordain.engines.counting.formulas import condition

    frame, where = Frame(len(axes), symbols), cells.params()
    lower = [_formula(cells.dim_min(k), symbols) for k in axes]
    upper = [_formula(cells.dim_max(k).add_constant_val(1), symbols) for k in axes]
    spanned = frame.box(lower, upper).params().intersect(frame.context())
    if upper and not spanned.is_subset(where):
        upper[0] = sympy.Piecewise((upper[0], condition(where, spanned, symbols)), (lower[0], True))
    return tuple(lower), tuple(upper)


def symbolic_boxes(cells: Any, symbols: Mapping[str, Any]) -> Iterator[Corners]:
    """Boxes that are disjoint at every parameter value, though at some a box may be empty."""
    if cells.is_empty():
        return iter(())
    if not_a_box(cells).is_empty():
        return iter([corners(cells, symbols)])
    for whole in (cells.coalesce(), cells):  # coalescing can make one slanted piece of two boxes
        parts = [basic.to_set() for basic in whole.make_disjoint().get_basic_sets() if not basic.is_empty()]
        if all(not_a_box(part).is_empty() for part in parts):
            return iter(sorted((corners(part, symbols) for part in parts), key=str))
    raise UndecidedError(f"found no list of boxes that makes up {cells} at all sizes; give sizes with subs()")


def swept_boxes(cells: Any) -> Iterator[Corners]:
    """Disjoint boxes in order, for a set without parameters. isl finds where each section ends."""
    if not cells.dim(AXIS):
        yield from [] if cells.is_empty() else [((), ())]
        return
    rest = _bounded(cells).compute_divs()
    while not rest.is_empty():
        start = _least(rest, 0)
        section = rest.fix_val(AXIS, 0, number(start)).project_out(AXIS, 0, 1)
        column = section.insert_dims(AXIS, 0, 1).lower_bound_val(AXIS, 0, number(start))
        stop = _least(column.subtract(rest).union(rest.subtract(column)), 0)
        for lower, upper in swept_boxes(section):
            yield (start, *lower), (stop, *upper)
        rest = rest.lower_bound_val(AXIS, 0, number(stop))


def _bounded(cells: Any) -> Any:
    for basic in cells.get_basic_sets():
        if not (basic.is_bounded() or basic.is_empty()):
            raise UndecidedError(f"the region {cells} has no bounds")
    return cells


def _least(cells: Any, axis: int) -> int:
    parts = (basic.to_set() for basic in cells.get_basic_sets() if not basic.is_empty())
    return min(part.dim_min_val(axis).to_python() for part in parts)


def _formula(function: Any, symbols: Mapping[str, Any]) -> Any:
    """A piecewise function of the parameters; as one piece, or their Min or Max, where that is equal."""
    import sympy

    from ordain.engines.counting.formulas import condition, expression

    function, domain = function.coalesce(), function.domain()
    pieces = [(expression(aff, symbols), where) for where, aff in function.get_pieces()]
    values = [value for value, _ in pieces]
    if not all(value.as_numer_denom()[1] == 1 for value in values):  # an integer only within its piece
        pieces = [(sympy.floor(value), where) for value, where in pieces]
        values = [value for value, _ in pieces]
    frame, wanted = Frame(0, symbols), function.insert_domain(Frame(0).universe.get_space())
    for candidate in (*values, sympy.Max(*values), sympy.Min(*values)):
        if frame.value(scalar(candidate, "a bound")).ne_set(wanted).is_empty():
            return scalar(candidate, "a bound")
    cases = [(value, condition(where, domain, symbols)) for value, where in pieces[:-1]]
    return sympy.Piecewise(*cases, (values[-1], True))
