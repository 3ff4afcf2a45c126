"""A proof in two parts, for a persistent kernel: one ring turns with each step, and another with each tile.

No one counter makes both affine. So each is proved in a projection that leaves out the other's barriers.
Every run of the whole is also a run of each projection, so what is ordered in either is ordered. In a
deadlock some actors wait for each other in a circle. If no circle has barriers of both kinds, one of the
projections would hang too.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import partial
from itertools import combinations_with_replacement, pairwise, permutations

from ordain.analyses.actors.judge import HOPS
from ordain.analyses.actors.proof import Proof
from ordain.analyses.rings.nests import guessed, products_of
from ordain.model import terms
from ordain.model.errors import UndecidedError
from ordain.model.program import Program, Statement
from ordain.model.sync import CONTRIBUTIONS, Sync
from ordain.model.terms import Var
from ordain.model.verdict import Verdict

_MOST_ACTORS = 6
_Pair = frozenset[int]


def _barrier(statement: Statement) -> str | None:
    return statement.sync.target.array if statement.sync and statement.sync.target else None


def proved_in_projections(program: Program, certify: bool) -> list[Verdict]:
    """The verdict of each part; none where this proves nothing. Raises UndecidedError."""
    program = guessed(program)
    statements = [replace(s, column=k) for k, s in enumerate(program.statements)]
    special = {name for s in statements if (name := _barrier(s)) and products_of(s, False)}
    nests = {s.loops[0] for s in statements if s.loops and products_of(s)}
    plain = {name for s in statements if (name := _barrier(s)) and nests & set(s.loops)} - special
    if special and plain and _may_hang_together(statements, special, plain):
        return []
    inner = {
        s.loops[-1]
        for s in statements
        if s.sync and s.loops and any(p.op == "*" for p in products_of(s, False))
    }
    flattened = {s.loops[0] for s in statements if inner & set(s.loops)}
    fits = [s for s in statements if not flattened & set(s.loops) or inner & set(s.loops)]
    if any(_barrier(s) not in (None, *plain) and s not in fits for s in statements):
        return []
    affine = [s for s in statements if not (s.sync and not _barrier(s) and products_of(s, False))]
    sides = [list(_without(affine, special)), list(_without(fits, plain))]
    proofs = [
        Proof(replace(program, statements=tuple(side)), races=True, as_it_is=not k)
        for k, side in enumerate(sides)
    ]
    return _settled(statements, sides, proofs, certify)


def _without(statements: list[Statement], barriers: Collection[str]) -> Iterator[Statement]:
    for statement in statements:
        if _barrier(statement) not in barriers:
            yield statement
        elif statement.sync and statement.sync.group and not any(terms.non_affine(statement.domain)):
            yield replace(statement, sync=Sync("", group=statement.sync.group))


def _may_hang_together(statements: list[Statement], first: set[str], second: set[str]) -> bool:
    """One fork and its join add no circle: they hold up all workers at once, or wait for all."""
    forks = [s for s in statements if s.name in ("fork", "join")]
    if len({_barrier(s) for s in forks}) > 2 or any(s.loops for s in forks):
        return True
    uses = {
        (s.actor, _barrier(s), s.sync.action in CONTRIBUTIONS)
        for s in statements
        if s.sync and s not in forks
    }
    actors = {actor for actor, _, _ in uses}

    def waits(a: object, b: object) -> set[str]:
        return {
            name
            for actor, name, gives in uses
            if name and actor == a and not gives and (b, name, True) in uses
        }

    circles = (circle for n in range(2, len(actors) + 1) for circle in permutations(actors, n))
    for circle in circles if len(actors) <= _MOST_ACTORS else ():
        edges = [waits(a, b) for a, b in pairwise((*circle, circle[0]))]
        if all(edges) and any(a & first and b & second for a, b in permutations(edges, 2)):
            return True
    return len(actors) > _MOST_ACTORS


def _settled(
    statements: list[Statement], sides: list[list[Statement]], proofs: list[Proof], certify: bool
) -> list[Verdict]:
    """Each pair of statements that may conflict has to be ordered in one of the projections."""
    left = {
        frozenset((a.column, b.column))
        for a, b in combinations_with_replacement(statements, 2)
        if any(x.array == y.array and "write" in (x.mode, y.mode) for x in a.accesses for y in b.accesses)
    }
    kept = [{s.column for s in side} for side in sides]
    owners: dict[_Pair, Proof] = {}
    notes: list[Verdict] = []

    def is_left_to_another(proof: Proof, otherwise: Proof | None, a: Statement, b: Statement) -> bool:
        return owners.get(_pair(a, b), otherwise) is not proof

    for hops in HOPS:
        for proof, own in zip(proofs, kept):
            proof.excuse(partial(is_left_to_another, proof, proof))
            proof.doubt(hops)
            racing = {_pair(a, b) for a, b, _ in proof.open_races()}
            owners.update({pair: proof for pair in left if pair <= own and pair not in racing})
            left -= owners.keys()
        if left and (cleared := {pair for pair in left if pair <= kept[0] and _is_apart(proofs[0], pair)}):
            notes, left = (
                [Verdict("proved", uncertified="Z3 was needed to tell some slots apart")],
                left - cleared,
            )
        if not left:
            for proof in proofs:
                proof.excuse(partial(is_left_to_another, proof, None))
            if all(proof.doubt(hops) is False for proof in proofs):
                uncertified = Verdict("proved")
                return [*notes, *(proof.certified(None) if certify else uncertified for proof in proofs)]
        if not any(proof.can_deepen() for proof in proofs):
            break
    return []


def _pair(a: Statement, b: Statement) -> _Pair:
    return frozenset((a.column, b.column))


def _is_apart(proof: Proof, pair: _Pair) -> bool:
    """Whether the instances that nothing orders use different cells, by terms that isl cannot hold."""
    from ordain.engines.smt.solver import Solver  # Z3 loads only when it is needed

    for a, b, unordered in proof.open_races():
        if _pair(a, b) == pair:
            first, second = (
                s.substitute(dict(zip(s.variables, _point(s, side))))
                for s, side in ((a, "first"), (b, "second"))
            )
            points = zip(
                (*terms.xs(len(a.loops)), *terms.ys(len(b.loops))),
                (*_point(a, "first"), *_point(b, "second")),
            )
            shared = (
                terms.conj(x.cells, y.cells)
                for x in first.accesses
                for y in second.accesses
                if x.array == y.array and "write" in (x.mode, y.mode)
            )
            pairs = terms.substitute(unordered(), {old.name: new for old, new in points})
            race = terms.conj(proof.facts.context, pairs, first.domain, second.domain, terms.disj(*shared))
            try:
                if not any(terms.non_affine(race)) or Solver().example(race, quick=True) is not None:
                    return False
            except UndecidedError:
                return False
    return True


def _point(statement: Statement, side: str) -> list[Var]:
    return [Var(f"{side}.{k}") for k in range(len(statement.loops))]
