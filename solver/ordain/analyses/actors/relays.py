"""Chains from actor to actor whose length grows with the sizes, so that no number of hops covers them."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from functools import reduce

import islpy as isl

from ordain.algebra.expr import Expr
from ordain.engines.symbolic.evaluator import Evaluator
from ordain.model.errors import UndecidedError
from ordain.model.isl_terms import formula_of
from ordain.model.program_facts import ProgramFacts
from ordain.model.sync import BARRIER_WAITS
from ordain.model.terms import Formula, Var, xs, ys

_EFFORT = 1_000_000


def relays(facts: ProgramFacts, evaluator: Evaluator, link: Expr) -> Iterator[tuple[int, Formula]]:
    """For each wait, the closures that isl has exactly of the convex pieces of `link` to itself."""
    for space, statement in zip(facts.spaces, facts.program.statements):
        waits = statement.sync and statement.sync.action in (*BARRIER_WAITS, "recv", "pending")
        if not (waits and statement.actor and statement.actor.index):
            continue
        chains = []
        with suppress(UndecidedError), evaluator.limited(_EFFORT):
            links = evaluator.actual(link, space, space)
            for piece in map(
                isl.Map.from_basic_map, links.lower.coalesce().get_basic_maps() if links else ()
            ):
                closed, exact = piece.transitive_closure()
                chains += [closed] if exact and not closed.is_subset(piece) else []
            if chains:
                pairs, axes = reduce(isl.Map.union, chains).coalesce(), xs(space.rank) + ys(space.rank)
                yield space.number, formula_of(pairs, axes, list(map(Var, facts.params)))
