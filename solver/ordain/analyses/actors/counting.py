"""What the contributions to each phase of a barrier add up to."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import Any, NamedTuple

import islpy as isl

from ordain.engines.symbolic.lowering import Lowering
from ordain.model import terms
from ordain.model.errors import UndecidedError
from ordain.model.isl_terms import formula_of, terms_of
from ordain.model.program import Array, Program, Statement
from ordain.model.sync import CONTRIBUTIONS
from ordain.model.terms import Formula, Term, Var, all_equal, conj, disj, negate, xs, ys

_MAX_SHARES = 32


class _Share(NamedTuple):
    """Some instances `ys` of one statement in the phase `xs`, and what they bring. It is a hint from isl."""

    members: Formula
    arrivals: Term
    nbytes: Term


class Tally:
    """A phase is the barrier's index and then its number."""

    def __init__(self, program: Program, barrier: Array, lowering: Lowering) -> None:
        self._barrier, self._program, self._lowering = barrier, program, lowering
        self._phase = xs(len(barrier.shape) + 1)
        self._shares: list[tuple[Statement, Formula, list[_Share]]] = []
        for statement in program.statements:
            if (
                (sync := statement.sync)
                and sync.action in CONTRIBUTIONS
                and sync.target.array == barrier.name
            ):
                at = statement.substitute(dict(zip(statement.variables, ys(len(statement.loops)))))
                assert at.sync
                members = conj(at.domain, all_equal((*at.sync.target.index, at.sync.values[-1]), self._phase))
                self._shares.append((statement, members, list(self._divided(at, members))))

    def totals(self, phase: Sequence[Term]) -> tuple[Term, Term]:
        """The arrivals of a phase, and the bytes that it expects less those delivered."""
        shares = [share for _, _, each in self._shares for share in each]
        at = {x.name: value for x, value in zip(self._phase, phase)}
        arrivals, nbytes = (terms.dot([1] * len(shares), [share[k] for share in shares]) for k in (1, 2))
        return terms.substitute(arrivals, at), terms.substitute(nbytes, at)

    def ends(self, phase: Sequence[Term]) -> Formula:
        arrivals, nbytes = self.totals(phase)
        return conj(terms.eq(arrivals, self._barrier.count), terms.eq(nbytes, 0))

    def miscounted(self) -> Formula:
        """That some contribution to the barrier `ys` is not in just one share, or a share is too large."""
        faults = []
        for statement, members, shares in self._shares:
            counted = disj(*(share.members for share in shares))
            twice = (conj(a.members, b.members) for a, b in combinations(shares, 2))
            wrong = disj(conj(members, negate(counted)), conj(counted, negate(members)), *twice)
            bound = [Var(f"member.{k}") for k in range(len(statement.loops) + 1)]
            names = zip(
                (*ys(len(statement.loops)), *self._phase), (*bound[1:], *ys(len(self._phase) - 1), bound[0])
            )
            faults.append(
                terms.exists(*bound, terms.substitute(wrong, {old.name: new for old, new in names}))
            )
        return disj(*faults)

    def _divided(self, statement: Statement, members: Formula) -> Iterator[_Share]:
        """Each share is one instance, or else a run of instances along one loop."""
        assert statement.sync
        point, weights = ys(len(statement.loops)), statement.sync.values[:2]
        rest = self._relation(members, statement)
        for _ in range(_MAX_SHARES):
            if rest.is_empty():
                return
            least = rest.lexmin()
            there, first = (
                formula_of(least.domain().coalesce(), self._phase, self._params),
                self._terms(least),
            )
            if not rest.is_single_valued() and all(isinstance(weight, int) for weight in weights):
                last = self._terms(rest.lexmax())
                for axis in range(len(point)):
                    others = (
                        terms.eq(y, value) for k, (y, value) in enumerate(zip(point, first)) if k != axis
                    )
                    run = conj(
                        there, *others, terms.le(first[axis], point[axis]), terms.le(point[axis], last[axis])
                    )
                    if self._relation(run, statement).is_equal(rest):
                        count = terms.choose(there, terms.add(terms.sub(last[axis], first[axis]), 1), 0)
                        yield _Share(run, *(terms.mul(weight, count) for weight in weights))
                        return
            values = {y.name: value for y, value in zip(point, first)}
            brought = (w if w == 0 else terms.choose(there, terms.substitute(w, values), 0) for w in weights)
            yield _Share(conj(there, all_equal(point, first)), *brought)
            rest = rest.subtract(least).coalesce()
        raise UndecidedError(f"{statement.name} (line {statement.line}) contributes too often to one phase")

    @property
    def _params(self) -> list[Var]:
        return list(map(Var, self._program.params))

    def _terms(self, function: Any) -> tuple[Term, ...]:
        return terms_of(isl.PwMultiAff.from_map(function).coalesce(), self._phase, self._params)

    def _relation(self, formula: Formula, statement: Statement) -> Any:
        lower, upper = self._lowering.relation(
            conj(self._program.context, formula), len(self._phase), len(statement.loops)
        )
        if lower is not upper:
            part = next(terms.non_affine(conj(self._program.context, formula)), None)
            names = {y.name: Var(name) for y, name in zip(ys(len(statement.loops)), statement.variables)}
            what = f"`{terms.show(terms.substitute(part, names))}`" if part else "its phase"
            raise UndecidedError(f"in {statement.name} (line {statement.line}), {what} is not affine")
        return upper.coalesce()
