"""A question as a value."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from ordain.algebra.rules import RuleSet
from ordain.model import progress
from ordain.model.files import PathLike
from ordain.model.program import Program
from ordain.model.schedule import NewSchedule
from ordain.model.verdict import Verdict

if TYPE_CHECKING:
    from ordain.model.trace import TraceData


@dataclass(frozen=True)
class Problem:
    """Does the model break a rule? With a `schedule`, does that order of its work?"""

    model: Program | TraceData
    rules: RuleSet
    certify: bool = False
    smt2: PathLike | None = None
    schedule: NewSchedule | None = None
    reductions: bool = False


class Posed(NamedTuple):
    """A problem, and the way from its verdict to the answer to what was asked."""

    problem: Problem
    review: Callable[[Verdict], Verdict] = lambda verdict: verdict
    """It is given each partial verdict too."""
    finish: Callable[[Verdict], Verdict] = lambda verdict: verdict


def answer(posed: Posed | Verdict, solver: Callable[[Problem], Verdict]) -> Verdict:
    """A verdict stands for a question that needed no solver."""
    if isinstance(posed, Verdict):
        return posed
    with progress.adapting(posed.review):
        verdict = solver(posed.problem)
    return posed.finish(posed.review(verdict))
