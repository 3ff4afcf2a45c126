"""From a model's facts and a set of rules to a verdict."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from ordain.algebra.rules import RuleSet
from ordain.analyses.certify import verdict_of
from ordain.engines.symbolic.evaluator import Evaluator
from ordain.engines.symbolic.findings import Outcome, outcomes
from ordain.model import progress, terms
from ordain.model.errors import InputError
from ordain.model.facts import UNIT, Facts
from ordain.model.files import PathLike
from ordain.model.verdict import Verdict


def judge(
    facts: Facts,
    rules: RuleSet,
    *,
    certify: bool = False,
    smt2: PathLike | None = None,
    decided: Callable[[Verdict], None] = progress.publish,
) -> Verdict:
    """isl's verdict, with Z3's help where a term is not affine, and Z3's confirmation if it is asked for.

    `smt2` is a folder for the obligations behind a `proved`; it implies `certify`. `decided` is given
    the whole verdict before it is certified.
    """
    facts.pair_by_pair = smt2 is not None
    evaluator = Evaluator(facts)
    if evaluator.existing(UNIT) is None:
        raise InputError(f"no values of the parameters satisfy {terms.show(facts.context)}")
    results: list[Outcome] = []
    for outcome in outcomes(evaluator, rules.rules):
        results.append(outcome)
        if outcome.finding:
            progress.publish(verdict_of(results))
    certify = certify or smt2 is not None
    if not certify and not evaluator.inexact:
        return verdict_of(results)

    from ordain.analyses.certify.review import Review  # Z3 loads only when it is needed

    review = Review(evaluator, rules, results)
    review.settle()
    if not certify:
        return review.verdict()
    decided(replace(review.verdict(), uncertified="the time limit ran out before Z3 had confirmed it"))
    return review.certified(smt2)
