"""From a program with barriers, groups or messages to a verdict.

A proof leaves some sizes in doubt, and the least of them is run. That is a witness, or else it is clean and
may correct the guess. So a witness is the least, and a size is cleared only by a proof or by its own run.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from itertools import islice

from ordain.algebra.rules import STALE, UNINITIALISED, RuleOptions, RuleSet, load_rules
from ordain.algebra.vocabulary import STEPS
from ordain.analyses.actors.facts import ActorFacts
from ordain.analyses.actors.proof import Proof
from ordain.analyses.actors.search import MAX_RUNS, Runs, Sizes, spelled
from ordain.analyses.judge import judge
from ordain.analyses.linearising import with_bounded_quotients
from ordain.analyses.racing_reads import value_rules
from ordain.model import progress, terms
from ordain.model.errors import InputError, UndecidedError
from ordain.model.files import PathLike
from ordain.model.program import Program
from ordain.model.program_facts import ProgramFacts
from ordain.model.terms import Formula, Var
from ordain.model.verdict import Verdict

_FIRST_RUNS = 3
_GUESSES = 5
HOPS = (5, 8, 14, 24)
_RUNS_BETWEEN = 3


def judge_actors(
    program: Program,
    rules: RuleSet,
    *,
    certify: bool = False,
    smt2: PathLike | None = None,
    decided: Callable[[Verdict], None] = progress.publish,
    most_runs: int = MAX_RUNS,
) -> Verdict:
    inquiry = Inquiry(program, rules, most_runs)
    with progress.watching(on_partial=None):
        verdict = inquiry.verdict()
    if verdict.status == "unknown" or not (certify or smt2):
        return verdict
    decided(replace(verdict, uncertified="the time limit ran out before Z3 had confirmed it"))
    with progress.watching(on_partial=None):
        return inquiry.certified(verdict, smt2)


def matched_facts(program: Program) -> ActorFacts:
    """The base relations of a program whose only faults are races or indices. Raises UndecidedError."""
    options = RuleOptions(allow=("race", "out_of_bounds"))
    rules = load_rules(["actors.rules"], STEPS.naming(ProgramFacts(program)).with_phases(), options)
    inquiry = Inquiry(program, rules)
    if not (verdict := inquiry.verdict()):
        raise UndecidedError(verdict.reason or f"{verdict.findings[0].rule}: {verdict.findings[0].message}")
    return inquiry.facts()


class Inquiry:
    def __init__(self, program: Program, rules: RuleSet, most_runs: int = MAX_RUNS) -> None:
        self._program, self._rules = program, rules
        self._on = {rule.name for rule in rules.rules if rule.builtin}
        off = {"race", "out_of_bounds", "overrun", "deadlock", "mismatch", STALE} - self._on
        self._runs = Runs(program, tuple(off), most_runs, deny=tuple(self._on & {UNINITIALISED}))
        self._proof: Proof | None = None
        self._witness: Sizes | None = None
        """The least that is known, once a run has found one."""
        self._cleared: list[Sizes] = []
        """The sizes that their own runs clear, and no proof does."""
        self._obstacle = ""
        self._indices = Verdict("proved")
        """What is known of the indices, which needs no run."""

    def verdict(self) -> Verdict:
        try:
            if not self._settled() or (self._witness is None and self._indices.findings):
                raise UndecidedError("")
        except UndecidedError as error:
            reason = "; ".join(filter(None, (self._obstacle, error.message)))
            found = self._indices if self._witness is None else self._runs.verdict(self._witness)
            if not found.findings:
                return Verdict("unknown", reason=reason)
            return found.doubted([f"smaller sizes may fail too: {reason}"])
        return self._own_rules(False) if self._witness is None else self._runs.verdict(self._witness)

    def facts(self) -> ActorFacts:
        """The base relations with the proved matching. Raises UndecidedError."""
        proof = Proof(self._runs.guesser.guessed(), races=False)
        if proof.has_the_same_sizes and any(proof.doubt(hops) is False for hops in HOPS):
            return proof.facts
        raise UndecidedError("no formula in the program's own loops says which signal each wait meets")

    def certified(self, verdict: Verdict, smt2: PathLike | None) -> Verdict:
        if self._witness is not None or self._indices.findings:
            found = self._bounds(True) if self._witness is None else self._runs.certified(self._witness)
            return replace(found, reason=verdict.reason) if found.findings else found
        parts = [
            self._own_rules(True, smt2),
            self._bounds(True, smt2) if self._proof else Verdict("proved", certified=True),
        ]
        parts += map(self._runs.certified, self._cleared)
        if self._proof and self._cleared:
            params = list(map(Var, self._program.params))
            others = (terms.negate(terms.all_equal(params, sizes)) for sizes in self._cleared)
            program, self._proof = self._runs.guesser.guessed(), None
            with suppress(UndecidedError):
                proof = Proof(
                    replace(program, context=terms.conj(program.context, *others)),
                    "race" in self._on,
                    value_rules(self._rules),
                )
                self._proof = proof if any(proof.doubt(hops) is False for hops in HOPS) else None
            parts += (
                [] if self._proof else [Verdict("proved", uncertified="the proof needed runs of some sizes")]
            )
        parts += [self._proof.certified(smt2)] if self._proof else []
        if failed := [part for part in parts if part.status == "unknown"]:
            return failed[0]
        return replace(
            verdict if verdict else parts[0],
            certified=all(part.certified for part in parts),
            uncertified=next((part.uncertified for part in parts if part.uncertified), None),
        )

    def _settled(self) -> bool:
        """Whether every size is cleared, or else the least witness is known."""
        runs = self._runs
        if next(runs.rising(True), None) is None:
            raise InputError(f"no values of the parameters satisfy {terms.show(self._program.context)}")
        with suppress(UndecidedError):
            if self._exhausts(True, _FIRST_RUNS):
                return True
            for sizes in runs.generic():
                if runs.verdict(sizes).findings and self._witness is None:
                    self._witness = sizes
                    return self._exhausts(True)
        self._indices = bounds = self._bounds(False)
        outside = bool(bounds.reason or bounds.truncated) or terms.disj(
            *(terms.all_equal(list(map(Var, f.params)), list(f.params.values())) for f in bounds.findings)
        )
        doubt: Formula = True
        for _ in range(_GUESSES):
            try:
                runs.surprised = False
                self._proof = proof = Proof(
                    runs.guesser.guessed(), "race" in self._on, value_rules(self._rules)
                )
                for hops in HOPS:
                    found = proof.doubt(hops)
                    doubt = terms.disj(found, outside)
                    self._obstacle = proof.obstacle if found is not False else bounds.reason or ""
                    if self._exhausts(doubt, _RUNS_BETWEEN):
                        return True
                    if runs.surprised or not proof.can_deepen():
                        break
            except UndecidedError as error:
                self._proof, doubt, self._obstacle = None, True, error.message
            if self._exhausts(doubt, until_surprised=True):
                return True
            if not runs.surprised:
                return False
        return False

    def _exhausts(self, doubt: Formula, most: int | None = None, until_surprised: bool = False) -> bool:
        """Runs the least sizes in doubt. Says whether that has settled them all, or found a witness."""
        self._cleared, whole = [], True
        for count, sizes in enumerate(islice(self._runs.rising(doubt), most and most + 1)):
            if count == most or (until_surprised and self._runs.surprised and self._witness is None):
                return False
            verdict = self._runs.verdict(sizes)
            if verdict.findings:
                self._witness = sizes
                return True
            self._cleared.append(sizes)
            if not verdict:
                whole, self._obstacle = (
                    False,
                    self._obstacle or f"at {spelled(self._runs.named(sizes))}, {verdict.reason}",
                )
        return whole

    def _bounds(self, certify: bool, smt2: PathLike | None = None) -> Verdict:
        only = tuple(rule for rule in self._rules.rules if rule.builtin and rule.name == "out_of_bounds")
        facts = ProgramFacts(with_bounded_quotients(self._program))
        return judge(facts, replace(self._rules, rules=only), certify=certify, smt2=smt2)

    def _own_rules(self, certify: bool, smt2: PathLike | None = None) -> Verdict:
        """A user's rules are judged on the matching, once that is proved."""
        if not (own := tuple(rule for rule in self._rules.rules if not rule.builtin)):
            return Verdict("proved", certified=certify)
        try:
            return judge(self.facts(), replace(self._rules, rules=own), certify=certify, smt2=smt2)
        except UndecidedError as error:
            return Verdict("unknown", reason=f"{own[0].name} is undecided, as {error.message}")
