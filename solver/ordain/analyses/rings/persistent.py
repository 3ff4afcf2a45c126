"""Proofs for kernels whose rings go on from tile to tile. Faults are left to the actors' own search."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

from ordain.algebra.rules import RuleSet
from ordain.analyses.actors.judge import judge_actors
from ordain.analyses.rings.nests import inner_lengths, products_of
from ordain.analyses.rings.projections import proved_in_projections
from ordain.analyses.rings.radix import proof_by_digits, shortest
from ordain.model import terms
from ordain.model.errors import UndecidedError
from ordain.model.program import Program
from ordain.model.verdict import Verdict
from ordain.readers.execution.prover import Prover
from ordain.readers.rings.assembly import FAULTS

_MOST_RUNS = 60


def proved_as_persistent(program: Program, rules: RuleSet, certify: bool) -> Verdict | None:
    """None where it is not of this kind, or is not proved. Short inner loops are proved one by one."""
    lengths, implies = inner_lengths(program), Prover().implies
    if not any(map(products_of, program.statements)) or any(a.name == FAULTS for a in program.arrays):
        return None
    if len(lengths) > 1 or not all(implies(program.context, terms.le(0, steps)) for steps in lengths):
        return None

    def from_on(least: int) -> Program:
        context = terms.conj(program.context, *(terms.le(least, steps) for steps in lengths))
        if implies(context, False):
            raise UndecidedError("the inner loop is never that long")
        return replace(program, context=context)

    least, parts = 1, []
    with suppress(UndecidedError):
        parts = proved_in_projections(from_on(least), certify)
    with suppress(UndecidedError):
        if (
            not parts
            and lengths
            and (proof := proof_by_digits(from_on(least := shortest(program)), lengths[0]))
        ):
            parts = [proof.certified(None) if certify else Verdict("proved")]
    for steps, length in ((steps, length) for steps in lengths for length in range(least)):
        if parts and all(parts) and not implies(program.context, terms.negate(terms.eq(steps, length))):
            short = program.specialise({steps.name: length})
            parts.append(
                judge_actors(short, rules, certify=certify, decided=lambda _: None, most_runs=_MOST_RUNS)
            )
    return all_proved(parts)


def all_proved(parts: Iterable[Verdict | None]) -> Verdict | None:
    """The verdict on a whole, if it has parts and each is proved."""
    proved = []
    for part in parts:
        if not part:
            return None
        proved.append(part)
    why = next((part.uncertified for part in proved if not part.certified), None)
    return Verdict("proved", certified=not why, uncertified=why) if proved else None
