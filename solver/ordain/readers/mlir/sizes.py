"""What is known of a function's sizes, and what it needs of its callers."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, field

import islpy as isl

from ordain.engines.symbolic.lowering import Lowering
from ordain.model import isl_limits, terms
from ordain.model.isl_terms import formula_of
from ordain.model.linear import tidy
from ordain.model.terms import Formula, Op, Var, conj, conjuncts, negate
from ordain.readers.execution.prover import Prover, bearing_on

_EFFORT = 2_000_000


@dataclass
class Sizes:
    params: list[str] = field(default_factory=list)
    facts: list[Formula] = field(default_factory=list)
    """What types say, and all of `needs`."""
    needs: list[Formula] = field(default_factory=list)
    settled: bool = False
    """Whether nothing more may be asked of callers, as in a second version."""
    prover: Prover = field(default_factory=Prover)

    def sure(self, known: Formula, claim: Formula) -> bool:
        if isinstance(claim, int):
            return bool(claim)
        relevant = bearing_on(conjuncts(known, *self.facts), terms.variables(claim))
        return self.prover.implies(conj(*relevant), claim)

    def require(self, known: Formula, claim: Formula) -> bool:
        """Whether a claim holds wherever `known` does, if need be by asking it of the sizes."""
        if self.sure(known, claim):
            return True
        if self.settled or not is_exact(claim):
            return False
        reached = conj(*self.facts, *filter(is_exact, conjuncts(known)))
        counters = tuple(
            map(Var, sorted((terms.variables(reached) | terms.variables(claim)) - set(self.params)))
        )
        lowering = Lowering(isl_limits.context(_EFFORT), self.params, self.params)
        try:
            runs, fails = (
                lowering.points(f, counters)[1].params() for f in (reached, conj(reached, negate(claim)))
            )
            if runs.is_subset(fails):
                return False
            need = _readable(formula_of(fails.gist(runs).complement().coalesce(), ()))
        except isl.Error:
            return False
        self.facts.append(need)
        self.needs.append(need)
        return True

    def asked(self) -> list[Formula]:
        """All of `needs`, in as few words as isl finds."""
        lowering = Lowering(isl_limits.context(_EFFORT), self.params, self.params)
        given = conj(*(fact for fact in self.facts if fact not in self.needs))
        whole = conj(*self.needs)
        with suppress(isl.Error):
            typed, fitting = (lowering.points(f, ())[1].params() for f in (given, conj(given, whole)))
            shorter = _readable(formula_of(fitting.coalesce().gist(typed), ()))
            whole = min(shorter, whole, key=lambda formula: len(terms.show(formula)))
        return [part for part in conjuncts(whole) if not self.prover.implies(True, part)]


def is_exact(term: terms.Term) -> bool:
    """Whether isl can hold it."""
    return not terms.is_opaque(term) and not any(terms.non_affine(term))


def _readable(formula: Formula) -> Formula:
    chosen = tidy(terms.choose(formula, 1, 0))
    return chosen.args[0] if isinstance(chosen, Op) else formula
