"""The sizes at which a guess is not proved, and Z3's confirmation where there are none."""

from __future__ import annotations

from dataclasses import replace

from ordain.algebra.expr import base
from ordain.algebra.rules import RuleOptions, RuleSet, load_rules
from ordain.algebra.vocabulary import STEPS
from ordain.analyses.actors.expansion import expanded
from ordain.analyses.actors.facts import ActorFacts
from ordain.analyses.actors.ranking import ranks_for
from ordain.analyses.actors.relays import relays
from ordain.analyses.linearising import generalised, with_bounded_quotients
from ordain.engines.symbolic.evaluator import Evaluator
from ordain.engines.symbolic.findings import Claim, Outcome, subject_of
from ordain.model import terms
from ordain.model.files import PathLike
from ordain.model.isl_terms import formula_of
from ordain.model.program import Program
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
}


class Proof:
    """It takes a program with its guesses. Bounds are not its concern. It may raise UndecidedError."""

    def __init__(self, program: Program, races: bool) -> None:
        plain = with_bounded_quotients(program)
        general = generalised(plain)
        self.has_the_same_sizes = general is plain
        self._races, self._relays_sought = races, False
        self._pose(ActorFacts(expanded(general)))
        self.facts.ranks = ranks_for(self._evaluator, self._rules.builtin["needs"])

    def _pose(self, facts: ActorFacts) -> None:
        self.facts = facts
        self._evaluator = Evaluator(self.facts)
        vocabulary = STEPS.naming(self.facts).with_phases().extended(*_BASES)
        self._rules: RuleSet = load_rules(
            ["matching.rules"], vocabulary, RuleOptions(allow=(*_OF_STREAMS, *["race"] * (not self._races)))
        )
        self._claims = [
            Claim(rule, *ends)
            for rule in self._rules.rules
            for ends in self._evaluator.support.pairs(rule.forbidden())
            if not any(self.facts.allows(rule.name, end) for end in ends)
        ]
        self._open = list(self._claims)

    @property
    def obstacle(self) -> str:
        """The first claim that is not proved, in words."""
        subject, rule = subject_of(self._open[0]), self._open[0].rule.name
        causes = self._evaluator.obstacles(self._open[0][1:])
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
        evaluator, params = self._evaluator, list(map(Var, self.facts.params))
        evaluator.follow(hops)
        with evaluator.limited():
            left = {
                claim: bounds
                for claim in self._open
                if (bounds := evaluator.actual(claim.rule.forbidden(), *claim[1:]))
            }
            self._open = list(left)
            if left and not self.has_the_same_sizes:
                return True
            return terms.disj(
                *(formula_of(bounds.upper.params().coalesce(), (), params) for bounds in left.values())
            )

    def _relay(self) -> None:
        self._relays_sought, plain = True, self.facts
        if found := dict(relays(plain, self._evaluator, self._rules.builtin["link"])):
            self._pose(ActorFacts(plain.program, found))
            self.facts.ranks = {self.facts.spaces[space.number]: rank for space, rank in plain.ranks.items()}

    def certified(self, smt2: PathLike | None) -> Verdict:
        """Once nothing is in doubt."""
        from ordain.analyses.certify.review import Review  # Z3 loads only when it is needed

        review = Review(self._evaluator, self._rules, [Outcome((claim,)) for claim in self._claims])
        return replace(review.certified(smt2), subject=None)
