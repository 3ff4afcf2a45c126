"""Questions about all the sizes at which a launcher makes one launch."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from itertools import combinations_with_replacement, islice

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
_SMALL, _SMALL_POINTS = 8, 40
_UNDECIDED = "Z3 could not decide it within its limit"

_Values = dict[str, int]


class Sizes:
    def __init__(self, launch: Launch) -> None:
        self.names, self._run = tuple(launch.sizes), launch.sizes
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
            raise UndecidedError(_UNDECIDED)
        whole = conj(self.facts, formula)
        others = sorted(terms.variables(whole).difference(self.names))
        programs = [name for name in others if name.startswith(tuple(at.name for at in PROGRAM))]
        groups = [self.names, programs, [name for name in others if name not in programs]]
        problem, point = self.problem(whole), None
        with suppress(UndecidedError):
            point = problem.least(groups)
            if not problem.exhausted:
                return point
        if (point := self._tried(whole, groups, point)) is None:
            self._failures += 1
            raise UndecidedError(_UNDECIDED)
        return dict.fromkeys(others, 0) | point

    def _tried(
        self, formula: Formula, groups: Sequence[Sequence[str]], best: _Values | None
    ) -> _Values | None:
        """Fixed sizes leave few products. Tries the smallest, and then lowers one size at a time."""

        def at(fixed: _Values) -> _Values | None:
            with suppress(UndecidedError):
                if (rest := terms.substitute(formula, fixed)) is not False:
                    found = self.problem(rest).least(groups)
                    return None if found is None else fixed | found
            return None

        extras = (
            extra for count in range(_SMALL) for extra in combinations_with_replacement(self.names, count)
        )
        for extra in islice(extras, _SMALL_POINTS):
            if found := at({name: 1 + extra.count(name) for name in self.names}):
                return found
        for name in self.names * 2:
            best = at({other: (best or self._run)[other] for other in self.names if other != name}) or best
        return best

    def of(self, point: Point) -> dict[str, int]:
        return {name: point[name] for name in self.names}


def _is_large(formula: Formula) -> bool:
    return any(isinstance(part, int) and abs(part) >= _LARGE for part in terms.subterms(formula))
