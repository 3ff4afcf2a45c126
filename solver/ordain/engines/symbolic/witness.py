"""The least member of a block, and the cell through which a pair was composed."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import islpy as isl

from ordain.algebra.expr import Expr, base
from ordain.engines.symbolic.bounds import Bounds
from ordain.engines.symbolic.evaluator import Evaluator
from ordain.model.errors import UndecidedError
from ordain.model.facts import Space

_SET, _PARAM = isl.dim_type.set, isl.dim_type.param
Point = tuple[int, ...]


class Witness(NamedTuple):
    """Values of the parameters, and a pair at those values. Tuples compare least first."""

    size: int
    params: Point
    first: Point
    second: Point


def least(relation: Any) -> Witness:
    """The pair of a non-empty map with the least sum of absolute parameter values, then the least indices."""
    count = relation.dim(_PARAM)
    params = smallest(isl.Set.from_params(relation.params()).move_dims(_SET, 0, _PARAM, 0, count))
    pair = _first(_fixed(relation, _PARAM, params).wrap().flatten())
    rank = relation.dim(isl.dim_type.in_)
    return Witness(sum(map(abs, params)), params, pair[:rank], pair[rank:])


def smallest(points: Any) -> Point:
    """The point nearest the origin of a non-empty set without parameters; a positive value wins a tie."""
    axes = range(points.dim(_SET))
    if not axes:
        return ()
    values = ", ".join(f"v{k}" for k in axes)
    ranking = ", ".join(f"size{k}, -v{k}" for k in axes)
    total = " + ".join(f"size{k}" for k in axes)
    absolute = " and ".join(f"-size{k} <= v{k} <= size{k}" for k in axes)
    text = f"{{ [{values}] -> [total, {ranking}] : total = {total} and {absolute} }}"
    best = _lexmin(points.apply(isl.Map.read_from_str(points.get_ctx(), text)))
    return tuple(-value for value in best[2::2])


def cells_between(
    evaluator: Evaluator, expr: Expr, source: Space, target: Space, witness: Witness
) -> Iterator[tuple[Space, Point]]:
    """For each way in which the witness is composed through an array, the least such cell."""

    def at(part: Expr, a: Space, b: Space, first: Sequence[int] = (), second: Sequence[int] = ()) -> Any:
        return _slice(evaluator.block(part, a, b), witness.params, first, second)

    if expr.op == "base" or at(expr, source, target, witness.first, witness.second) is None:
        return
    left, right = expr.args[0], expr.args[-1]
    match expr.op:
        case "union" | "intersection" | "difference" | "latest":
            for part in expr.args if expr.op in ("union", "intersection") else (left,):
                yield from cells_between(evaluator, part, source, target, witness) if _has_cells(part) else ()
        case "inverse":
            turned = witness._replace(first=witness.second, second=witness.first)
            yield from cells_between(evaluator, left, target, source, turned)
        case "flow" | "stale_flow":
            for cell in sorted(evaluator.support.targets(left, source)):
                found = _slice(evaluator.through(expr, source, target, cell), *witness[1:])
                if found is not None:
                    yield cell, _first(found.range().unwrap().range())
        case "compose":
            for middle in evaluator.support.middles(left, right, source, target):
                reached = at(left, source, middle, first=witness.first)
                reaching = at(right, middle, target, second=witness.second)
                if (
                    reached is None
                    or reaching is None
                    or (both := reached.range() & reaching.domain()).is_empty()
                ):
                    continue
                point = _first(both)
                if middle.sort == "cell":
                    yield middle, point
                yield from cells_between(evaluator, left, source, middle, witness._replace(second=point))
                yield from cells_between(evaluator, right, middle, target, witness._replace(first=point))


def values_at(
    evaluator: Evaluator, step: tuple[Space, Point], cell: tuple[Space, Point], params: Point, reading: bool
) -> list[str | None]:
    """What an instance reads a cell as, or else what it leaves there."""
    facts, (space, index) = evaluator.facts, step
    return [
        value.spelled(dict(zip(facts.params, params))) if value else None
        for leaf, value in facts.named(space, index, reading)
        if _slice(
            evaluator.block(base(leaf.name, "instance", "cell", *leaf.args), space, cell[0]),
            params,
            index,
            cell[1],
        )
        is not None
    ]


def _has_cells(expr: Expr) -> bool:
    return expr.op != "closure" and ("cell" in (expr.source, expr.target) or any(map(_has_cells, expr.args)))


def _slice(bounds: Bounds | None, params: Point, first: Sequence[int], second: Sequence[int]) -> Any:
    """A lower bound with the parameters and some leading coordinates fixed; None where that is empty."""
    if bounds is None:
        return None
    found = _fixed(
        _fixed(_fixed(bounds.lower, _PARAM, params), isl.dim_type.in_, first), isl.dim_type.out, second
    )
    return None if found.is_empty() else found


def _fixed(value: Any, kind: Any, values: Sequence[int]) -> Any:
    for k, number in enumerate(values):
        value = value.fix_val(kind, k, isl.Val.read_from_str(value.get_ctx(), str(number)))
    return value


def _first(points: Any) -> Point:
    """The lexicographic minimum at fixed parameters, or the point nearest the origin where there is none."""
    points = points.project_out(_PARAM, 0, points.dim(_PARAM))
    return _lexmin(points) if points.is_bounded() else smallest(points)


def _lexmin(points: Any) -> Point:
    """By pieces and by axes: isl's `lexmin` fails on some strides, and its minima on an empty piece."""
    pieces = (isl.Set.from_basic_set(piece) for piece in points.get_basic_sets())
    return min(_convex_lexmin(piece) for piece in pieces if not piece.is_empty())


def _convex_lexmin(points: Any) -> Point:
    values = []
    for k in range(points.dim(_SET)):
        values.append(value := points.dim_min_val(k))
        points = points.fix_val(_SET, k, value)
    if points.is_empty():
        raise UndecidedError("isl gave a witness that is not in its own set")
    return tuple(value.to_python() for value in values)
