"""A rank for each step that is above the ranks of all that it needs. isl finds it, and a rule checks it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import islpy as isl

from ordain.algebra.expr import Expr
from ordain.engines.symbolic.evaluator import Evaluator
from ordain.model import terms
from ordain.model.errors import UndecidedError
from ordain.model.facts import Space
from ordain.model.isl_terms import formula_of, terms_of
from ordain.model.terms import Term, Var, xs

Ranks = dict[Space, Sequence[Term]]
_EFFORT = 4_000_000
_LONGEST_WALK = 24


def ranks_for(evaluator: Evaluator, needs: Expr) -> Ranks:
    """Empty where none are found."""
    with evaluator.limited():
        blocks = [(a, b, _named(bounds.upper, a, b)) for a, b, bounds in evaluator.blocks(needs)]
    if not blocks:
        return {}
    edges = isl.UnionMap.from_map(blocks[0][2])
    for _, _, block in blocks[1:]:
        edges = edges.add_map(block)
    spaces = {end.name: end for a, b, _ in blocks for end in (a, b)}
    params = list(map(Var, evaluator.facts.params))
    for method in (_scheduled, _by_depth):
        with suppress(UndecidedError), evaluator.limited(_EFFORT):
            if ranks := dict(method(edges, spaces, params)):
                return ranks
    return {}


def _named(relation: Any, source: Space, target: Space) -> Any:
    return relation.set_tuple_name(isl.dim_type.in_, source.name).set_tuple_name(
        isl.dim_type.out, target.name
    )


def _scheduled(
    edges: Any, spaces: dict[str, Space], params: list[Var]
) -> Iterator[tuple[Space, Sequence[Term]]]:
    """Feautrier's multidimensional schedule."""
    edges.get_ctx().set_schedule_algorithm(isl.schedule_algorithm.FEAUTRIER)
    steps = edges.domain().union(edges.range()).coalesce()
    times = isl.ScheduleConstraints.on_domain(steps).set_validity(edges).compute_schedule().get_map()
    parts: list[Any] = []
    times.foreach_map(parts.append)
    for part in parts:
        space = spaces[part.get_tuple_name(isl.dim_type.in_)]
        yield space, terms_of(part.align_params(edges.get_space()).as_pw_multi_aff(), xs(space.rank), params)


def _by_depth(
    edges: Any, spaces: dict[str, Space], params: list[Var]
) -> Iterator[tuple[Space, Sequence[Term]]]:
    """The length of the longest walk to a step, where the walks die out whatever the sizes."""
    depths: dict[Space, Term] = dict.fromkeys(spaces.values(), 0)
    reached = edges.range().coalesce()
    for depth in range(1, _LONGEST_WALK):
        if reached.is_empty():
            yield from ((space, [term]) for space, term in depths.items())
            return
        parts: list[Any] = []
        reached.foreach_set(parts.append)
        for part in parts:
            space = spaces[part.get_tuple_name()]
            within = formula_of(part.align_params(edges.get_space()), xs(space.rank), params)
            depths[space] = terms.choose(within, depth, depths[space])
        reached = reached.apply(edges).coalesce()
