"""Keeps a finding from resting on a program that has failed an assertion, or that breaks a `tl.assume`.

The rest of an assertion's own block knows that it held. This is for all else: what follows the branch, loop
or call around it, and a loop's later turns. It rules out witnesses, and adds nothing to a proof.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from ordain.model import terms
from ordain.model.grid import Access
from ordain.model.terms import Formula, Opaque, Var, conj, disj, negate


class Assertion(NamedTuple):
    """One that may fail."""

    line: int
    test: Formula
    domain: Formula
    turns: tuple[Var, ...]
    position: int | None
    """The number of accesses before it in the text. None for an assumption, which binds those too."""


def restricted(accesses: Sequence[Access], assertions: Sequence[Assertion]) -> list[Access]:
    """The accesses, each in doubt wherever an assertion may have failed first."""

    def condition(number: int, access: Access) -> Formula:
        doubts = (
            disj(_passed(each, number, access), Opaque("an assertion", each.line)) for each in assertions
        )
        return conj(access.condition, *doubts)

    return [replace(access, condition=condition(number, access)) for number, access in enumerate(accesses)]


def _passed(assertion: Assertion, number: int, access: Access) -> Formula:
    always = _holds(assertion, (), access)
    if assertion.position is None:
        return always
    shared = [turn for turn in assertion.turns if turn in access.turns]
    now = number < assertion.position or _holds(assertion, shared, access)
    return disj(always, conj(now, *(terms.eq(turn, 0) for turn in shared)))


def _holds(assertion: Assertion, fixed: Sequence[Var], access: Access) -> Formula:
    """Enough for it to hold or not be reached, at the `fixed` turns and at any turn of other loops."""
    free = {turn.name for turn in assertion.turns if turn not in fixed}

    def steady(formula: Formula) -> list[Formula]:
        return [part for part in terms.conjuncts(formula) if free.isdisjoint(terms.variables(part))]

    known = steady(access.condition)
    unreached = negate(conj(*(part for part in steady(assertion.domain) if part not in known)))
    if not free.isdisjoint(terms.variables(assertion.test)):
        return unreached
    return disj(unreached, conj(*(part for part in terms.conjuncts(assertion.test) if part not in known)))
