"""Z3's two passes over isl's outcomes: first those in doubt, then a certificate for the whole."""

from __future__ import annotations

import math
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice

from ordain.algebra.rules import RuleSet
from ordain.analyses.certify import verdict_of
from ordain.analyses.certify.certifier import Certifier, DisagreementError
from ordain.analyses.certify.files import write_proofs
from ordain.analyses.certify.nonlinear import Nonlinear
from ordain.analyses.certify.products import products_in
from ordain.engines.symbolic.evaluator import Evaluator
from ordain.engines.symbolic.findings import Claim, Outcome
from ordain.model import progress, terms
from ordain.model.errors import InputError, UndecidedError
from ordain.model.files import PathLike
from ordain.model.verdict import Verdict

_PATIENCE = 5
"""One failure loses the certificate. Z3 goes on for a while, as it may still find that isl is wrong."""
_SECONDS = 30
"""For a whole certificate, unless its files are asked for."""


class Review:
    def __init__(
        self, evaluator: Evaluator, rules: RuleSet, outcomes: Sequence[Outcome], excused: Sequence[Claim] = ()
    ) -> None:
        """Another certificate has the claims that are `excused`."""
        self._rules, self._outcomes, self._excused = rules, list(outcomes), excused
        self._doubts: list[str] = []
        exprs = [rule.forbidden() for rule in rules.rules]
        self._products = products_in(evaluator.support, exprs) if evaluator.inexact else []
        self._certifier = Certifier(evaluator, learn=bool(self._products))

    def verdict(self) -> Verdict:
        return verdict_of(self._outcomes, self._doubts)

    def settle(self) -> None:
        """Takes up the outcomes that are in doubt, where the model has terms that are not affine."""
        if not self._products:
            return
        context = self._certifier.facts.context
        with suppress(UndecidedError):
            if self._certifier.prover.solver.example(context) is None:
                raise InputError(f"no values of the parameters satisfy {terms.show(context)}")
        nonlinear = Nonlinear(self._certifier, self._products)
        self._doubts += nonlinear.doubts()
        for k, outcome in enumerate(self._outcomes):
            if outcome.doubt:
                progress.publish(self.verdict())
                self._outcomes[k] = settled = nonlinear.settle(outcome)
                if settled.finding and settled.doubt:
                    self._doubts.append(settled.doubt)

    def certified(self, smt2: PathLike | None) -> Verdict:
        """The verdict, certified if Z3 confirms every finding and proves every claim that holds."""
        verdict, certifier = self.verdict(), self._certifier
        if verdict.status == "unknown":
            return verdict
        failures: list[str] = []
        seconds = min(progress.remaining(), math.inf if smt2 else _SECONDS)
        try:
            with progress.watching(deadline=time.monotonic() + seconds):
                for k, outcome in enumerate(self._outcomes):
                    if outcome.finding:
                        finding = certifier.confirmed(outcome)
                        self._outcomes[k] = replace(outcome, finding=finding or outcome.finding)
                        failures += ["a finding was not confirmed"] * (finding is None)
                    elif len(failures) < _PATIENCE and not outcome.doubt:
                        failures += islice(filter(None, map(certifier.obstacle, outcome.claims)), 1)
                listed = {claim for outcome in self._outcomes for claim in outcome.claims} | {*self._excused}
                overlooked = (claim for claim in certifier.claims(self._rules.rules) if claim not in listed)
                failures += islice(filter(None, map(certifier.obstacle, overlooked)), _PATIENCE)
        except DisagreementError as error:
            return Verdict("unknown", reason=str(error))
        if smt2 is not None and not failures and verdict.status == "proved":
            write_proofs(smt2, certifier.proofs, self._rules)
        return replace(self.verdict(), certified=not failures, uncertified=next(iter(failures), None))
