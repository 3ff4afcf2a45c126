"""The sizes at which a guess is not proved, and Z3's confirmation where there are none."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial
from typing import Any

from ordain.algebra.expr import base
from ordain.algebra.rules import RuleOptions, RuleSet, load_rules
from ordain.algebra.vocabulary import STEPS
from ordain.analyses.actors.expansion import expanded
from ordain.analyses.actors.facts import ActorFacts
from ordain.analyses.actors.last_writes import last_writes
from ordain.analyses.actors.ranking import ranks_for
from ordain.analyses.actors.relays import relays
from ordain.analyses.linearising import generalised, with_bounded_quotients
from ordain.analyses.racing_reads import watched_buffers
from ordain.engines.symbolic.evaluator import Evaluator
from ordain.engines.symbolic.findings import Claim, Outcome, subject_of
from ordain.model import terms
from ordain.model.files import PathLike
from ordain.model.isl_terms import formula_of
from ordain.model.program import Program, Statement
from ordain.model.terms import Formula, Var
from ordain.model.verdict import Verdict

_BASES = (
    *(
        base(name, "instance", "instance")
        for name in ("paired", "same_link", "rendezvous", "ranked_before", "relayed")
    ),
    *(base(name, "instance", "cell") for name in ("peers", "issuer")),
    base("may_block", None, "instance"),
    base("miscounted", None, "cell"),
)
_HOPS_WITHOUT_RELAYS = 5
_OF_STREAMS = ("unrecorded_wait", "use_after_free", "out_of_bounds")
_WORDS = {
    "cycle": "no ranking was found that rules out a deadlock between",
    "pairing": "the order of calls at",
    "sequence": "no formula was found for the order of",
}


class _Claims:
    """What some rules claim of some facts, and which of those claims are still open."""

    def __init__(self, facts: ActorFacts, rules: RuleSet) -> None:
        self.evaluator, self._rules = Evaluator(facts), rules
        self._all = [
            Claim(rule, *ends)
            for rule in rules.rules
            for ends in self.evaluator.support.pairs(rule.forbidden())
            if not any(facts.allows(rule.name, end) for end in ends)
        ]
        self.open = list(self._all)
        self._excused: list[Claim] = []

    def excuse(self, is_excused: Callable[[Claim], bool]) -> None:
        self._excused += filter(is_excused, self._all)
        self._all, self.open = ([c for c in each if not is_excused(c)] for each in (self._all, self.open))

    def doubts(self, hops: int) -> list[Any]:
        """For each claim that paths of so many hops do not prove, the isl set of those sizes."""
        evaluator = self.evaluator
        evaluator.follow(hops)
        with evaluator.limited():
            left = {
                claim: bounds.upper.params().coalesce()
                for claim in self.open
                if (bounds := evaluator.actual(claim.rule.forbidden(), *claim[1:]))
            }
        self.open = list(left)
        return list(left.values())

    def certified(self, smt2: PathLike | None) -> Verdict:
        from ordain.analyses.certify.review import Review  # Z3 loads only when it is needed

        review = Review(
            self.evaluator, self._rules, [Outcome((claim,)) for claim in self._all], self._excused
        )
        return replace(review.certified(smt2), subject=None)


class Proof:
    """It takes a program with its guesses. Bounds are not its concern. It may raise UndecidedError."""

    def __init__(
        self,
        program: Program,
        races: bool,
        values: Collection[str] = (),
        as_it_is: bool = False,
        facts: Callable[..., ActorFacts] = ActorFacts,
    ) -> None:
        """`values` names the rules of values.rules that are to hold too. `as_it_is` keeps the loops."""
        plain = with_bounded_quotients(program)
        general = plain if as_it_is else generalised(plain)
        self._is_excused: Callable[[Statement, Statement], bool] = lambda a, b: False
        self.has_the_same_sizes = general is plain
        self._races, self._values, self._relays_sought = races, values, False
        self._facts_of = facts
        self._pose(facts(expanded(general)))
        self.facts.ranks = ranks_for(self._evaluator, self._rules.builtin["needs"])

    def _pose(self, facts: ActorFacts) -> None:
        self.facts = facts = facts.watching(watched_buffers(facts.program, self._values))
        vocabulary = STEPS.naming(self.facts).with_phases().extended(*_BASES)
        self._rules: RuleSet = load_rules(
            ["matching.rules"], vocabulary, RuleOptions(allow=(*_OF_STREAMS, *["race"] * (not self._races)))
        )
        self._parts = [_Claims(facts, self._rules)]
        self._evaluator = self._parts[0].evaluator
        self.excuse(self._is_excused)

    def excuse(self, is_excused: Callable[[Statement, Statement], bool]) -> None:
        """Leaves the races between some statements to another proof."""
        self._is_excused = is_excused
        self._parts[0].excuse(
            lambda c: c.rule.name == "race" and is_excused(*map(self.facts.statement, c[1:]))
        )

    def open_races(self) -> list[tuple[Statement, Statement, Callable[[], Formula]]]:
        """Each with what gives the instances `xs` and `ys` that are not known to be in order."""

        def pairs(claim: Claim) -> Formula:
            with self._evaluator.limited():
                bounds = self._evaluator.actual(claim.rule.forbidden(), *claim[1:])
                dims = terms.xs(claim[1].rank) + terms.ys(claim[2].rank)
                return bounds is not None and formula_of(
                    bounds.upper, dims, list(map(Var, self.facts.params))
                )

        races = (claim for claim in self._parts[0].open if claim.rule.name == "race")
        return [(self.facts.statement(c[1]), self.facts.statement(c[2]), partial(pairs, c)) for c in races]

    @property
    def obstacle(self) -> str:
        """The first claim that is not proved, in words."""
        part = next(part for part in self._parts if part.open)
        subject, rule = subject_of(part.open[0]), part.open[0].rule.name
        causes = part.evaluator.obstacles(part.open[0][1:])
        why = f", as {causes[0]}" if causes else ""
        return (
            subject.replace(f"{rule} of", _WORDS[rule]) if rule in _WORDS else f"{subject} is undecided{why}"
        )

    def can_deepen(self) -> bool:
        """Whether longer paths might settle some claim."""
        return self._evaluator.gave_up

    def doubt(self, hops: int) -> Formula:
        """The sizes at which some claim is not proved with paths of so many hops."""
        if hops > _HOPS_WITHOUT_RELAYS and not self._relays_sought:
            self._relay()
        left = self._parts[0].doubts(hops)
        if self._values and (self.has_the_same_sizes or not left):
            self._parts[1:] = [_Claims(*last_writes(self.facts, self._evaluator, self._rules, self._values))]
            left += self._parts[1].doubts(hops)
        if left and not self.has_the_same_sizes:
            return True
        with self._evaluator.limited():
            return terms.disj(*(formula_of(sizes, (), list(map(Var, self.facts.params))) for sizes in left))

    def _relay(self) -> None:
        self._relays_sought, plain = True, self.facts
        if found := dict(relays(plain, self._evaluator, self._rules.builtin["link"])):
            self._pose(self._facts_of(plain.program, found))
            self.facts.ranks = {self.facts.spaces[space.number]: rank for space, rank in plain.ranks.items()}

    def certified(self, smt2: PathLike | None) -> Verdict:
        """Once nothing is in doubt."""
        for part in self._parts:
            if not (verdict := part.certified(smt2)).certified:
                break
        return verdict
