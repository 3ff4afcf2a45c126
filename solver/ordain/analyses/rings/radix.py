"""A proof for a ring whose counter `tile * S + step` is also used between the two loops.

The uses of a ring of D barriers are numbered `D * phase + slot`. That number is not affine, but its two
digits to the base S are. The same barrier's next phase is D further on, with at most one carry if S is at
least D. So the digits name each phase. A buffer's slot is affine for each remainder of S by D.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from ordain.analyses.actors.facts import ActorFacts
from ordain.analyses.actors.judge import HOPS
from ordain.analyses.actors.proof import Proof
from ordain.analyses.rings.nests import guessed, products_of
from ordain.model import terms
from ordain.model.errors import UndecidedError
from ordain.model.linear import simplified, summands
from ordain.model.program import Place, Program, Statement
from ordain.model.sync import Sync
from ordain.model.terms import Formula, Op, Term, Var, choose, conj, le, lt
from ordain.readers.rings.periods import Simplifier

_Rings = Mapping[str, tuple[int, Term]]
"""For a barrier, D and S."""


class _Facts(ActorFacts):
    """A ring's index is the high digit, and its phase the low one. Its parities have been checked."""

    def __init__(self, rings: _Rings, program: Program, relays: Mapping[int, Formula] | None = None) -> None:
        self._rings = rings
        super().__init__(program, relays)

    def _phase(self, sync: Sync[Place], offset: int = 0) -> tuple[Term, ...]:
        if sync.target.array not in self._rings or not offset:
            return super()._phase(sync, offset)
        (depth, base), (high,) = self._rings[sync.target.array], sync.target.index
        low = terms.add(sync.values[-1], offset * depth)
        carries = le(base, low) if offset > 0 else lt(low, 0)
        return terms.add(high, choose(carries, offset, 0)), terms.sub(
            low, choose(carries, terms.mul(offset, base), 0)
        )

    def _has_reached(self, sync: Sync[Place], phase: int) -> Formula:
        if sync.target.array not in self._rings:
            return super()._has_reached(sync, phase)
        return le(0, self._phase(sync, -phase)[0])

    def _has_parity(self, sync: Sync[Place]) -> Formula:
        return sync.target.array in self._rings or super()._has_parity(sync)


def shortest(program: Program) -> int:
    """The least length of the inner loop for which this proof is tried."""
    return max(
        map(
            partial(_depth, program),
            {s.sync.target.array for s in program.statements if s.sync and s.sync.target},
        ),
        default=1,
    )


def proof_by_digits(program: Program, steps: Var) -> Proof | None:
    """`steps` is the parameter that S is made of. Raises UndecidedError."""
    simplifier = Simplifier()
    program = guessed(
        replace(
            program, statements=tuple(_decided(s, program.context, simplifier) for s in program.statements)
        )
    )
    rings = {}
    for s in program.statements:
        if (
            s.sync
            and s.sync.target
            and s.loops
            and products_of(s, False)
            and s.sync.target.array not in rings
        ):
            depth = _depth(program, s.sync.target.array)
            number, tile = _number(s.sync, depth), s.variables[0]
            rings[s.sync.target.array] = (
                depth,
                simplified(
                    terms.sub(terms.substitute(number, {tile: 1}), terms.substitute(number, {tile: 0}))
                ),
            )
    if not all(
        terms.variables(base) == {steps.name} and simplifier.implies(program.context, le(depth, base))
        for depth, base in rings.values()
    ):
        return None
    statements = tuple(_in_digits(s, rings, steps, program.context, simplifier) for s in program.statements)
    arrays = tuple(replace(a, shape=(None,)) if a.name in rings else a for a in program.arrays)
    proof = Proof(
        replace(program, arrays=arrays, statements=statements),
        True,
        as_it_is=True,
        facts=partial(_Facts, rings),
    )
    for hops in HOPS:
        if proof.doubt(hops) is False:
            return proof
        if not proof.can_deepen():
            break
    return None


def _decided(statement: Statement, context: Formula, simplifier: Simplifier) -> Statement:
    def change(term: Term) -> Term:
        cases = (p for p in terms.subterms(term) if isinstance(p, Op) and p.op in ("min", "max", "if"))
        plain = terms.replaced(term, {part: simplifier.decided(context, part) for part in cases})
        return term if plain == term else simplified(plain)

    return statement.mapped(change)


def _depth(program: Program, barrier: str) -> int:
    slots = (
        slot
        for s in program.statements
        if s.sync and s.sync.target and s.sync.target.array == barrier
        for slot in s.sync.target.index
    )
    moduli = (slot.args[1] for slot in slots if isinstance(slot, Op) and slot.op == "%")
    return max((modulus for modulus in moduli if isinstance(modulus, int)), default=1)


def _number(sync: Sync[Place], depth: int) -> Term:
    """A guess at `D * phase + slot` with no division in it."""
    if len(sync.target.index) > 1:
        raise UndecidedError(f"{sync.target.array} is made anew in a loop")
    exact = simplified(
        terms.dot([depth, *[1] * len(sync.target.index)], [sync.values[-1], *sync.target.index])
    )
    slot = sync.target.index[0] if sync.target.index else 0
    if not (isinstance(slot, Op) and slot.op == "%"):
        return exact
    apart = terms.sub(exact, slot.args[0])
    rest = terms.substitute(apart, dict.fromkeys(terms.variables(apart), 0))
    return simplified(terms.add(slot.args[0], rest))


def _in_digits(
    statement: Statement, rings: _Rings, steps: Var, context: Formula, simplifier: Simplifier
) -> Statement:
    accesses = tuple(replace(a, cells=_by_remainders(a.cells, steps), index=None) for a in statement.accesses)
    statement, sync = replace(statement, accesses=accesses), statement.sync
    if not (sync and sync.target and sync.target.array in rings):
        return statement
    (depth, base), known = rings[sync.target.array], conj(context, statement.domain)
    number, phase, slot = _number(sync, depth), sync.values[-1], (*sync.target.index, 0)[0]
    claims = [(slot, terms.mod(number, depth)), (phase, terms.div(number, depth))]
    claims += [(sync.values[0], terms.mod(phase, 2))] * (sync.action == "parity")
    if not all(simplifier.are_equal(known, *sides) for sides in claims):
        raise UndecidedError(f"the phases of {statement.name} (line {statement.line}) follow no one counter")
    factors = (factor for part in terms.non_affine(number) for factor in part.args)
    tile = next((factor for factor in factors if factor != steps), 0)
    step = simplified(terms.sub(number, terms.mul(tile, base)))
    high, low = terms.add(tile, terms.div(step, base)), terms.mod(step, base)
    return replace(
        statement,
        sync=sync._replace(target=Place(sync.target.array, (high,)), values=(*sync.values[:-1], low)),
    )


def _by_remainders(term: Term, steps: Var) -> Term:
    if not isinstance(term, Op) or not any(terms.non_affine(term)):
        return term
    if term.op != "%" or not isinstance(modulus := term.args[1], int):
        return terms.BUILD[term.op](*(_by_remainders(arg, steps) for arg in term.args))
    if not all(
        part == steps or steps.name not in terms.variables(part) or _is_multiple(part, steps)
        for part in summands(term.args[0])
    ):
        return term
    result = simplified(terms.substitute(term, {steps.name: 0}))
    for rest in range(1, modulus):
        case = simplified(terms.substitute(term, {steps.name: rest}))
        result = choose(terms.eq(terms.mod(steps, modulus), rest), case, result)
    return result


def _is_multiple(part: Term, steps: Var) -> bool:
    return isinstance(part, Op) and part.op == "*" and all(isinstance(arg, Var) for arg in part.args)
