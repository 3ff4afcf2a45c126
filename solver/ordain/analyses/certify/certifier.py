"""Z3's own word on each outcome of the symbolic engine."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from functools import cache

from ordain.algebra.patterns import unordered
from ordain.algebra.rules import Rule
from ordain.analyses.certify.hints import Hints
from ordain.engines.smt.incidence import Incidence
from ordain.engines.smt.prover import Block, Counterexample, Proof, Prover
from ordain.engines.smt.witness import Examiner
from ordain.engines.symbolic.evaluator import Evaluator
from ordain.engines.symbolic.findings import Claim, Outcome, subject_of
from ordain.model.errors import UndecidedError
from ordain.model.verdict import Finding

GIVING_UP = (UndecidedError, RecursionError)
"""What ends an attempt and leaves the verdict as it was. isl's hints can nest deeper than Python recurses."""


class DisagreementError(Exception):
    """One of the engines is wrong, so neither is believed."""

    def __init__(self, claim: Claim, counterexample: Counterexample, isl_says: str, z3_says: str) -> None:
        sizes = "".join(f", {name}={value}" for name, value in counterexample.params.items())
        pair = " and ".join(
            str(list(index))
            for index in (counterexample.first, counterexample.second)[not claim.source.sort :]
        )
        super().__init__(
            f"THE ENGINES DISAGREE on {subject_of(claim)} at {pair}{sizes}: isl {isl_says} and Z3 {z3_says}. "
            "This is a fault in Ordain; please report it with this input"
        )


def block_of(claim: Claim) -> Block:
    return claim.rule.forbidden(), claim.source, claim.target


class Certifier:
    """Holds the proofs found so far. With `learn`, Z3 may go beyond the hints that isl can give."""

    def __init__(self, evaluator: Evaluator, learn: bool) -> None:
        self.facts = evaluator.facts
        hints = Hints(evaluator)
        self.prover = Prover(Incidence(self.facts), hints.chains, hints.answers, learn)
        self.proofs: dict[Claim, Proof] = {}
        self._instance = cache(self.facts.instance)
        self._examiner = Examiner(self.prover, hints.chains)

    def claims(self, rules: Iterable[Rule]) -> list[Claim]:
        """All that must hold, as Z3's side lists it."""
        pairs = self.prover.incidence.pairs
        claims = (Claim(rule, *ends) for rule in rules for ends in pairs(rule.forbidden()))
        return [
            claim for claim in claims if not any(self.facts.allows(claim.rule.name, end) for end in claim[1:])
        ]

    def attempt(self, claim: Claim) -> Counterexample | None:
        """None once the claim is proved. Raises UndecidedError."""
        if claim not in self.proofs:
            answer = self.prover.prove(block_of(claim))
            if isinstance(answer, Counterexample):
                return answer
            self.proofs[claim] = answer
        return None

    def obstacle(self, claim: Claim) -> str | None:
        """Why Z3 cannot confirm a claim, or None. Raises DisagreementError where it finds it broken."""
        try:
            counterexample = self.attempt(claim)
            if counterexample and self._examiner.breaks(block_of(claim), counterexample):
                raise DisagreementError(claim, counterexample, "finds no fault", "finds one")
            why = "Z3 found no path of ordering steps that serves at every size" if counterexample else None
        except GIVING_UP as error:
            why = str(error) if isinstance(error, UndecidedError) else "its formula nests too deep"
        return why and f"that there is no {subject_of(claim)} was not confirmed: {why}"

    def confirmed(self, outcome: Outcome) -> Finding | None:
        """The outcome's finding, with an interleaving for a race, or None where Z3 cannot tell."""
        assert outcome.finding and outcome.broken
        claim, witness = outcome.broken
        counterexample = Counterexample(
            dict(zip(self.facts.params, witness.params)), witness.first, witness.second
        )
        block = block_of(claim)
        pattern = unordered(block[0])
        try:
            if not (pattern and (pattern.order.forward or self.facts.has_actors)):
                if self._examiner.breaks(block, counterexample):
                    return outcome.finding
            elif (steps := self._examiner.interleaving(block, counterexample)) is not None:
                return replace(outcome.finding, interleaving=tuple(self._instance(*step) for step in steps))
        except GIVING_UP:
            return None
        raise DisagreementError(claim, counterexample, "finds a fault", "finds none")
