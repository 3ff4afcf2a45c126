"""values.rules for a program with actors, where only happens-before says which write is the last."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

from ordain.algebra.expr import apply, base, reordered
from ordain.algebra.rules import VALUE_RULES, RuleOptions, RuleSet, load_rules
from ordain.analyses.actors.facts import ActorFacts
from ordain.engines.symbolic.evaluator import Evaluator
from ordain.model.isl_terms import formula_of
from ordain.model.terms import Var, xs, ys

_RAN_BEFORE = base("ran_before", "instance", "instance")


def last_writes(
    facts: ActorFacts, evaluator: Evaluator, matching: RuleSet, names: Collection[str]
) -> tuple[ActorFacts, RuleSet]:
    """The facts with a guess of the order, from the paths that `evaluator` follows, and the rules to prove.

    Where the rules `sequence` hold, the guess is the order of every run on the steps that conflict.
    """
    vocabulary = matching.vocabulary.extended(_RAN_BEFORE, base("watched", None, "cell"))
    options = RuleOptions(deny=VALUE_RULES)
    rules = load_rules(["values.rules", "sequence.rules"], vocabulary, options)
    ordered = apply("intersection", rules.builtin["rivals"], rules.builtin["hb"])
    params = list(map(Var, facts.params))
    with evaluator.limited():
        guess = {
            (a, b): formula_of(bounds.lower.detect_equalities().coalesce(), xs(a.rank) + ys(b.rank), params)
            for a, b, bounds in evaluator.blocks(ordered)
        }
    own = [
        replace(rule, expr=reordered(rule.expr, _RAN_BEFORE)) for rule in rules.rules if rule.name in names
    ]
    checks = [rule for rule in rules.rules if rule.name == "sequence"]
    return facts.given("ran_before", guess), replace(rules, rules=(*checks, *own))
