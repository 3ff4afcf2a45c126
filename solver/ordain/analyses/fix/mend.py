"""Mending a draft's races one at a time."""

from __future__ import annotations

from functools import reduce

import islpy as isl

from ordain.algebra.rules import RuleOptions
from ordain.analyses.fix.draft import Draft
from ordain.analyses.fix.races import Race, Survey
from ordain.analyses.fix.waits import Edge, Site
from ordain.engines.symbolic.notation import in_words
from ordain.model.errors import InputError, OrdainError
from ordain.model.facts import UNIT

# One wait covers one source stream, so a race with an array of streams takes several.
_WAITS_PER_RACE = 8


class Hopeless(OrdainError):
    """No synchronisation can order a race."""


def mend_all(draft: Draft, options: RuleOptions) -> Draft:
    """The draft with no race left. Raises Hopeless where there is no such draft."""
    while race := _first_race(draft, options):
        draft = draft.unfolded([draft.program.statements[k] for k in race[:2]])
        draft = narrowly(draft, race, options) or bluntly(draft, race, options)
    return draft


def narrowly(draft: Draft, race: Race, options: RuleOptions) -> Draft | None:
    """The draft with one race proved gone, at no needless cost in overlap; None where that fails."""
    left: Race | None = race
    try:
        for _ in range(_WAITS_PER_RACE):
            if not left or not (mended := Edge(draft, left, options).mended()):
                break
            draft, left = mended, _remaining(mended, left, options)
    except (OrdainError, isl.Error):
        return None
    return None if left else draft


def bluntly(draft: Draft, race: Race, options: RuleOptions) -> Draft:
    """The draft with the host waiting for everything before the later statement."""
    first, second = (draft.program.statements[k] for k in race[:2])
    barrier = Site.near(draft, second).insertion(False, "synchronize()")
    mended = draft.inserting([barrier], max(draft.mends, default=0) + 1)
    if not _remaining(mended, race, options):
        return mended
    names = (
        f"{first.name} (line {_line(draft, first.line)}) and {second.name} (line {_line(draft, second.line)})"
    )
    for loop in second.loops:
        if loop.parallel and loop in first.loops:
            where = f"the parallel loop over {loop.variable} (line {_line(draft, loop.line)})"
            raise Hopeless(f"no synchronisation helps: {names} are in {where}; make it range(...)")
    raise Hopeless(f"no synchronisation was found that is sure to order {names}")


def without_idle_waits(draft: Draft, options: RuleOptions) -> Draft:
    """Waits that come before any record order nothing: each is removed, or kept only where it binds."""
    for number in reversed(range(len(draft.program.statements))):
        if draft.program.statements[number].kind != "wait":
            continue
        survey = Survey(draft, options)
        expr = survey.rules.expression("range((records ; waits^-1) & issued_before)")
        bound, everywhere = (
            survey.evaluator.block(expr, UNIT, survey.facts.spaces[number]),
            survey.instances(number),
        )
        if everywhere is None or (bound and everywhere.is_subset(bound.upper.range())):
            continue
        draft = draft.unfolded([draft.program.statements[number]])
        wait = draft.program.statements[number]
        if bound:
            guard = in_words(bound.upper.range(), everywhere, draft.program.params, wait.variables)
            draft = draft.guarding(draft.path_to(wait)[-1], guard)
        else:
            draft = draft.removing(draft.path_to(wait))
    return draft


def without_spare_mends(draft: Draft, options: RuleOptions) -> Draft:
    """Drops each added wait that later ones have made needless."""

    def dropping(kept: Draft, mend: int) -> Draft:
        try:
            return kept if _first_race(fewer := kept.without(mend), options) else fewer
        except InputError:  # another wait uses its event
            return _without_wait_of(kept, mend, options)

    return reduce(dropping, draft.mends, draft)


def _without_wait_of(draft: Draft, mend: int, options: RuleOptions) -> Draft:
    wait = next(s for s in draft.added(mend) if s.kind != "record")
    fewer = draft.removing(draft.path_to(wait))
    return draft if _first_race(fewer, options) else fewer


def _first_race(draft: Draft, options: RuleOptions) -> Race | None:
    return next(Survey(draft, options).races(), None)


def _remaining(mended: Draft, race: Race, options: RuleOptions) -> Race | None:
    """What the latest mend leaves of a race, whose statements it may have moved."""
    added = mended.added(mended.mends[-1])
    old = [k for k, statement in enumerate(mended.program.statements) if statement not in added]
    return Survey(mended, options).race(old[race.first], old[race.second])


def _line(draft: Draft, line: int) -> int:
    return draft.rows[line - 1].number
