"""The paths that a closure was found through, as functions that another solver can check."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import islpy as isl

from ordain.algebra.expr import Expr
from ordain.engines.symbolic.bounds import Bounds, Operators
from ordain.model.facts import Space
from ordain.model.isl_terms import terms_of
from ordain.model.terms import Term, Var, xs, ys

_IN, _OUT = isl.dim_type.in_, isl.dim_type.out


@dataclass(frozen=True, eq=False)
class Path:
    """`reach` maps the first instance to those of `space` that `before`, then one `term`, arrive at."""

    space: Space
    reach: Bounds
    term: Expr
    hop: Bounds
    before: Path | None


class Hop(NamedTuple):
    """One term of a closure, leading to the element `point` of `space`.

    The point is over `xs`, the chain's first element, `ys`, the element that the *next* hop leads to,
    and the parameters. The last hop's point is None.
    """

    term: Expr
    space: Space
    point: tuple[Term, ...] | None


Chain = tuple[Hop, ...]


def chain_of(path: Path, pairs: Bounds, ops: Operators, params: Sequence[str]) -> Chain:
    """A chain that serves the given pairs, of those which the path joins."""
    hops = [Hop(path.term, path.space, None)]
    while before := path.before:
        key = (chain_of, before.reach, path.hop, pairs)
        if key not in ops.results:
            point, earlier = _middle(before.reach.upper, path.hop.upper, pairs.upper, params)
            ops.results[key] = point, Bounds(earlier, earlier)
        point, pairs = ops.results[key]
        hops.append(Hop(before.term, before.space, point))
        path = before
    return tuple(reversed(hops))


def _middle(reach: Any, hop: Any, pairs: Any, params: Sequence[str]) -> tuple[tuple[Term, ...], Any]:
    """A middle for each pair, and the pairs of a first and its middle.

    Any middle serves. The least takes time exponential in the depth of a nest, so it is the last resort.
    """
    first, last, rank = xs(reach.dim(_IN)), ys(hop.dim(_OUT)), reach.dim(_OUT)
    sizes, back = [Var(name) for name in params], hop.reverse()
    if (leading := _same_iteration(pairs, reach, back)) is not None:
        return last[:rank], pairs.apply_range(leading)
    if (leading := _same_iteration(pairs.reverse(), back, reach)) is not None:
        return first[:rank], leading
    if back.is_single_valued():
        return terms_of(back.as_pw_multi_aff().coalesce(), last, sizes), pairs.apply_range(back).coalesce()
    middles = reach.flat_domain_product(back)
    least, _ = middles.partial_lexmin(middles.domain())
    return terms_of(least.as_pw_multi_aff().coalesce(), first + last, sizes), reach


def _same_iteration(pairs: Any, from_first: Any, from_second: Any) -> Any:
    """From each pair's second to its own leading coordinates, where both sides lead to that middle."""
    rank, ends = from_second.dim(_OUT), pairs.range().coalesce()
    if rank > from_second.dim(_IN):
        return None
    leading = ends.identity().project_out(_OUT, rank, from_second.dim(_IN) - rank)
    serves = leading.is_subset(from_second) and pairs.apply_range(leading).is_subset(from_first)
    return leading if serves else None
