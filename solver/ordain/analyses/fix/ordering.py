"""Fixing a draft's races one at a time."""

from __future__ import annotations

import ast
from functools import reduce

import islpy as isl

from ordain.algebra.expr import apply
from ordain.algebra.rules import RuleOptions
from ordain.analyses.fix.draft import ProgramDraft
from ordain.analyses.fix.races import Race, RaceAnalysis
from ordain.analyses.fix.waits import Anchor, Edge
from ordain.engines.symbolic.notation import in_words
from ordain.model.errors import InputError, OrdainError
from ordain.model.facts import UNIT

# One wait covers one source stream, so a race with an array of streams takes several.
_WAITS_PER_RACE = 8


class UnfixableError(OrdainError):
    """No synchronisation can order a race."""


def fix_all(draft: ProgramDraft, options: RuleOptions) -> ProgramDraft:
    """The draft with no race left. Raises UnfixableError where there is no such draft."""
    while race := _first_race(draft, options):
        draft = draft.unfolded([draft.program.statements[k] for k in race[:2]])
        draft = add_wait(draft, race, options) or add_barrier(draft, race, options)
    return draft


def add_wait(draft: ProgramDraft, race: Race, options: RuleOptions) -> ProgramDraft | None:
    """The draft with one race proved gone, at no needless cost in overlap; None where that fails."""
    left: Race | None = race
    try:
        for _ in range(_WAITS_PER_RACE):
            if not left or not (fixed := Edge(draft, left, options).fixed()):
                break
            draft, left = fixed, _remaining(fixed, left, options)
    except (OrdainError, isl.Error):
        return None
    return None if left else draft


def add_barrier(draft: ProgramDraft, race: Race, options: RuleOptions) -> ProgramDraft:
    """The draft with the host waiting for everything before the later statement."""
    first, second = (draft.program.statements[k] for k in race[:2])
    barrier = Anchor.near(draft, second).insertion(False, "synchronize()")
    fixed = draft.inserting([barrier], max(draft.fixes, default=0) + 1)
    if not _remaining(fixed, race, options):
        return fixed
    names = (
        f"{first.name} (line {_line(draft, first.line)}) and {second.name} (line {_line(draft, second.line)})"
    )
    for loop in second.loops:
        if loop.parallel and loop in first.loops:
            where = f"the parallel loop over {loop.variable} (line {_line(draft, loop.line)})"
            raise UnfixableError(f"no synchronisation helps: {names} are in {where}; make it range(...)")
    if (whole := draft.copied_from(second)) and whole is draft.copied_from(first):
        raise UnfixableError(f"{names} are both in {_whole(draft, whole)}")
    raise UnfixableError(f"no synchronisation was found that is sure to order {names}")


def without_idle_waits(draft: ProgramDraft, options: RuleOptions) -> ProgramDraft:
    """Waits that come before any record order nothing: each is removed, or kept only where it binds."""
    for number in reversed(range(len(draft.program.statements))):
        if draft.program.statements[number].kind != "wait":
            continue
        analysis = RaceAnalysis(draft, options)
        expr = apply("range", analysis.rules.builtin["recorded"])
        bound, everywhere = (
            analysis.evaluator.block(expr, UNIT, analysis.facts.spaces[number]),
            analysis.instances(number),
        )
        if everywhere is None or (bound and everywhere.is_subset(bound.upper.range())):
            continue
        if whole := draft.copied_from(draft.program.statements[number]):
            raise UnfixableError(f"a wait comes before any record, in {_whole(draft, whole)}")
        draft = draft.unfolded([draft.program.statements[number]])
        wait = draft.program.statements[number]
        if bound:
            guard = in_words(bound.upper.range(), everywhere, draft.program.params, wait.variables)
            draft = draft.guarding(draft.path_to(wait)[-1], guard)
        else:
            draft = draft.removing(draft.path_to(wait))
    return draft


def without_spare_fixes(draft: ProgramDraft, options: RuleOptions) -> ProgramDraft:
    """Drops each added wait that later ones have made needless."""

    def dropping(kept: ProgramDraft, fix: int) -> ProgramDraft:
        try:
            return kept if _first_race(fewer := kept.without(fix), options) else fewer
        except InputError:  # another wait uses its event
            return _without_wait_of(kept, fix, options)

    return reduce(dropping, draft.fixes, draft)


def _without_wait_of(draft: ProgramDraft, fix: int, options: RuleOptions) -> ProgramDraft:
    wait = next(s for s in draft.added(fix) if s.kind != "record")
    fewer = draft.removing(draft.path_to(wait))
    return draft if _first_race(fewer, options) else fewer


def _first_race(draft: ProgramDraft, options: RuleOptions) -> Race | None:
    return next(RaceAnalysis(draft, options).races(), None)


def _remaining(fixed: ProgramDraft, race: Race, options: RuleOptions) -> Race | None:
    """What the latest fix leaves of a race, whose statements it may have moved."""
    added = fixed.added(fixed.fixes[-1])
    old = [k for k, statement in enumerate(fixed.program.statements) if statement not in added]
    return RaceAnalysis(fixed, options).race(old[race.first], old[race.second])


def _line(draft: ProgramDraft, line: int) -> int:
    return draft.rows[line - 1].number


def _whole(draft: ProgramDraft, node: ast.stmt) -> str:
    what = "the loop over a list" if isinstance(node, ast.For) else "the helper called"
    return f"{what} at line {_line(draft, node.lineno)}, which `fix` does not edit"
