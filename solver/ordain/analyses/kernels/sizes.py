"""Questions about all the sizes at which a launcher makes one launch."""

from __future__ import annotations

from collections.abc import Sequence

from ordain.engines.smt.linearisation import Linearisation
from ordain.engines.smt.solver import Point, new_context
from ordain.model import terms
from ordain.model.errors import UndecidedError
from ordain.model.grid import PROGRAM
from ordain.model.launch import Launch
from ordain.model.terms import Formula, Term, Var, conj, le

_MAX_GRID = (2**31 - 1, 65535, 65535)
"""CUDA refuses a larger launch."""
_LARGE = 65535
_PATIENCE = 4
"""After this many searches that settle nothing, only proofs are tried."""


class Sizes:
    def __init__(self, launch: Launch) -> None:
        self.names = tuple(launch.sizes)
        positive = (le(1, Var(name)) for name in self.names)
        self.facts = conj(*positive, *launch.conditions, *map(le, launch.grid, _MAX_GRID))
        # The limits of integer types seldom help a proof, and their large numbers slow it down.
        self._modest = conj(*(fact for fact in terms.conjuncts(self.facts) if not _is_large(fact)))
        self._context = new_context()
        self._refuted: dict[Formula, bool] = {}
        self._failures = 0

    def problem(self, formula: Formula, hints: Sequence[Term] = ()) -> Linearisation:
        return Linearisation(self._context, formula, self.names, hints)

    def never(self, formula: Formula) -> bool:
        if formula not in self._refuted:
            self._refuted[formula] = formula is False or self.problem(conj(self._modest, formula)).refuted()
        return self._refuted[formula]

    def implies(self, given: Formula, claim: Formula) -> bool:
        return self.never(conj(given, terms.negate(claim)))

    def least(self, formula: Formula) -> Point | None:
        """The least sizes, programs, turns and lanes at which a formula holds. Raises UndecidedError."""
        if self._failures >= _PATIENCE:
            raise UndecidedError("Z3 could not decide it within its limit")
        whole = conj(self.facts, formula)
        others = sorted(terms.variables(whole).difference(self.names))
        programs = [name for name in others if name.startswith(tuple(at.name for at in PROGRAM))]
        try:
            return self.problem(whole).least([self.names, programs, [n for n in others if n not in programs]])
        except UndecidedError:
            self._failures += 1
            raise

    def of(self, point: Point) -> dict[str, int]:
        return {name: point[name] for name in self.names}


def _is_large(formula: Formula) -> bool:
    return any(isinstance(part, int) and abs(part) >= _LARGE for part in terms.subterms(formula))
