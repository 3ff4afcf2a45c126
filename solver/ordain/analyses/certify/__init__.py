"""Where the two engines meet: Z3 re-proves what isl found, and decides what isl can only bound."""

from __future__ import annotations

from collections.abc import Sequence

from ordain.engines.symbolic.findings import Outcome
from ordain.model.verdict import Verdict


def verdict_of(outcomes: Sequence[Outcome], doubts: Sequence[str] = ()) -> Verdict:
    """A doubt beside a finding concerns only its condition, so it is no part of the reason."""
    undecided = (outcome.doubt for outcome in outcomes if outcome.doubt and not outcome.finding)
    return Verdict.of((outcome.finding for outcome in outcomes if outcome.finding), [*doubts, *undecided])
