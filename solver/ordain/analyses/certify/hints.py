"""What isl tells Z3 about where to look. Z3 takes none of it on trust."""

from __future__ import annotations

from functools import cache

import islpy as isl

from ordain.algebra.expr import Expr
from ordain.engines.smt.quantifiers import Question
from ordain.engines.symbolic.evaluator import Evaluator
from ordain.engines.symbolic.hops import Chain
from ordain.model import terms
from ordain.model.errors import UndecidedError
from ordain.model.facts import Space
from ordain.model.isl_terms import terms_of
from ordain.model.terms import Term, Var

_EFFORT = 3_000_000


class Hints:
    def __init__(self, evaluator: Evaluator) -> None:
        self._evaluator = evaluator
        self.chains = cache(self._chains)

    def _chains(self, closure: Expr, source: Space, target: Space) -> list[Chain]:
        with self._evaluator.limited(10 * _EFFORT):
            return self._evaluator.chains(closure, source, target)

    def answers(self, question: Question) -> list[tuple[Term, ...]]:
        """The greatest solution as a function of what is known or, where they have no greatest, the least."""
        if any(terms.non_affine(question.body)):
            return []
        evaluator, known = self._evaluator, question.known
        for extreme in (isl.Map.lexmax_pw_multi_aff, isl.Map.lexmin_pw_multi_aff):
            try:
                with evaluator.limited(_EFFORT):
                    points, _ = evaluator.lowering.points(question.body, known + question.unknown)
                    solutions = isl.Map.from_range(points).move_dims(
                        isl.dim_type.in_, 0, isl.dim_type.out, 0, len(known)
                    )
                    params = [Var(name) for name in evaluator.facts.params]
                    return [terms_of(extreme(solutions).coalesce(), known, params)]
            except UndecidedError:
                continue
        return []
