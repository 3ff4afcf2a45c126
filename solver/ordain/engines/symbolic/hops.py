"""The paths that a closure was found through, as functions that another solver can check."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import islpy as isl

from ordain.algebra.expr import Expr
from ordain.engines.symbolic.bounds import Bounds, Operators
from ordain.model.facts import Space
from ordain.model.isl_terms import terms_of
from ordain.model.terms import Term, Var, xs, ys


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


def chain_of(path: Path, ops: Operators, params: Sequence[str]) -> Chain:
    hops = [Hop(path.term, path.space, None)]
    while before := path.before:
        key = (chain_of, before.reach, path.hop)
        if key not in ops.results:
            ops.results[key] = _least_middle(before.reach, path.hop, params)
        hops.append(Hop(before.term, before.space, ops.results[key]))
        path = before
    return tuple(reversed(hops))


def _least_middle(reach: Bounds, hop: Bounds, params: Sequence[str]) -> tuple[Term, ...]:
    middles = reach.upper.flat_domain_product(hop.upper.reverse())
    least, _ = middles.partial_lexmin(middles.domain())
    function = least.as_pw_multi_aff().coalesce()
    inputs = xs(reach.upper.dim(isl.dim_type.in_)) + ys(hop.upper.dim(isl.dim_type.out))
    return terms_of(function, inputs, [Var(name) for name in params])
