"""Rules as findings: one for each rule, kind and pair of statements, with its condition and least witness."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, NamedTuple

import islpy as isl

from ordain.algebra.rules import Rule
from ordain.engines.symbolic.evaluator import Evaluator
from ordain.engines.symbolic.notation import in_words
from ordain.engines.symbolic.witness import Witness, cells_between, least, values_at
from ordain.model.errors import UndecidedError
from ordain.model.facts import UNIT, Space
from ordain.model.verdict import Element, Finding, differing, word


class Claim(NamedTuple):
    """That one block of what a rule forbids is empty."""

    rule: Rule
    source: Space
    target: Space


@dataclass(frozen=True)
class Outcome:
    """What became of the claims that share one finding. With no finding and no doubt they hold."""

    claims: tuple[Claim, ...]
    finding: Finding | None = None
    broken: tuple[Claim, Witness] | None = None
    """The claim that the finding's witness breaks."""
    doubt: str | None = None
    """Why the claims are undecided or, beside a finding, why its condition is not exact."""


def claims_of(evaluator: Evaluator, rules: Sequence[Rule]) -> Iterator[Claim]:
    """One for each block that may be non-empty, unless the author allows it."""
    for rule in rules:
        for ends in evaluator.support.pairs(rule.forbidden()):
            if not any(evaluator.facts.allows(rule.name, end) for end in ends):
                yield Claim(rule, *ends)


def outcomes(evaluator: Evaluator, rules: Sequence[Rule]) -> Iterator[Outcome]:
    groups: dict[Any, list[Claim]] = {}
    for claim in claims_of(evaluator, rules):
        rule, source, target = claim
        sides = [space for space in (source, target) if space.sort == "instance"] or [source, target]
        key = (rule.name, rule.kind, *((space.label, space.line) for space in sides))
        groups.setdefault(key, []).append(claim)
    for claims in groups.values():
        yield decide(evaluator, tuple(claims))


def decide(evaluator: Evaluator, claims: tuple[Claim, ...]) -> Outcome:
    try:
        with evaluator.limited():
            return _outcome(evaluator, claims)
    except UndecidedError as error:
        return Outcome(claims, doubt=f"{subject_of(claims[0])}: {error}")


def subject_of(claim: Claim) -> str:
    """A claim in words, such as `race of load (line 13) and gemm (line 17)`."""
    sides = [space for space in claim[1:] if isinstance(space, Space) and space.sort == "instance"]
    names = [f"{s.label} (line {s.line})" if s.line else s.label for s in sides or [claim.target]]
    return f"{claim.rule.name} of {' and '.join(names)}"


def finding_at(evaluator: Evaluator, claim: Claim, witness: Witness, **condition: Any) -> Finding:
    facts, rule = evaluator.facts, claim.rule
    ends = [(claim.source, witness.first), (claim.target, witness.second)]
    steps = [end for end in ends if end[0].sort == "instance"]
    instances = tuple(facts.instance(*step) for step in steps)
    cells = [end for end in ends if end[0].sort == "cell"]
    if not cells:
        composed = cells_between(evaluator, rule.forbidden(), claim.source, claim.target, witness)
        cells = sorted(composed, key=lambda cell: (cell[0].label, cell[1]))
    element = Element(cells[0][0].label, cells[0][1]) if cells else None
    wanted = found = None
    if steps and cells and rule.names_values:
        read = values_at(evaluator, steps[-1], cells[0], witness.params, True)
        left = values_at(evaluator, steps[0], cells[0], witness.params, False) if steps[1:] else []
        wanted, found = differing(read, left)
    message = word(rule.message, rule.name, instances, element, wanted, found)
    params = dict(zip(facts.params, witness.params))
    return Finding(
        rule.name, instances, message, rule.kind, element, params, wanted=wanted, found=found, **condition
    )


def _outcome(evaluator: Evaluator, claims: tuple[Claim, ...]) -> Outcome:
    blocks = [
        (claim, evaluator.actual(claim.rule.forbidden(), claim.source, claim.target)) for claim in claims
    ]
    possible = [(claim, bounds) for claim, bounds in blocks if bounds]
    if not possible:
        return Outcome(claims)
    surely = reduce(isl.Set.union, (bounds.lower.params() for _, bounds in possible)).coalesce()
    maybe = reduce(isl.Set.union, (bounds.upper.params() for _, bounds in possible))
    doubt = None
    if not all(bounds.exact for _, bounds in possible) and not maybe.is_subset(surely):
        causes = evaluator.obstacles([end for claim, _ in possible for end in (claim.source, claim.target)])
        doubt = f"{subject_of(claims[0])} is undecided, as {' and '.join(causes[:4])}"
    if surely.is_empty():
        return Outcome(claims, doubt=doubt)
    witnesses = ((claim, least(bounds.lower)) for claim, bounds in possible if not bounds.lower.is_empty())
    claim, witness = min(witnesses, key=_rank)
    assumed = evaluator.existing(UNIT)
    assert assumed is not None
    when = in_words(surely, assumed.upper.params(), evaluator.facts.params)
    condition = {"when": when, "condition": None if doubt else str(surely)}
    return Outcome(claims, finding_at(evaluator, claim, witness, **condition), (claim, witness), doubt)


def _rank(broken: tuple[Claim, Witness]) -> tuple[Any, ...]:
    claim, witness = broken
    return (
        witness.size,
        [(abs(p), -p) for p in witness.params],
        witness.first,
        claim.target.label,
        witness.second,
    )
