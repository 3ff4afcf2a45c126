"""The wait to show under each race of a verdict."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace

import islpy as isl

from ordain.algebra.rules import RuleOptions
from ordain.analyses.fix.draft import ProgramDraft
from ordain.analyses.fix.general import nonlinear_params
from ordain.analyses.fix.ordering import add_wait
from ordain.analyses.fix.races import RaceAnalysis
from ordain.model import isl_limits
from ordain.model.program import Program
from ordain.model.verdict import AddStatements, Finding, Verdict

_MAX_RACES = 5
_EFFORT = 2_000_000  # of isl's steps, for all suggestions together: about a second


def with_suggestions(program: Program, verdict: Verdict, options: RuleOptions) -> Verdict:
    """Suggestions for the first few races, each proved to remove its own race."""
    if program.origin is None or program.has_actors or not verdict.findings or nonlinear_params(program):
        return verdict
    draft = replace(ProgramDraft.of(program), budget=isl_limits.context(_EFFORT))
    analysis = RaceAnalysis(draft, options)
    ordering = {rule.name for rule in analysis.rules.rules if rule.unordered}
    found: dict[tuple[int, ...], AddStatements | None] = {}

    def suggested(finding: Finding) -> Finding:
        pair = tuple(instance.number for instance in finding.instances)
        if finding.rule not in ordering or len(pair) != 2:
            return finding
        if pair not in found and len(found) < _MAX_RACES:
            with suppress(isl.Error, RecursionError):
                if race := analysis.race(*pair):
                    apart = draft.unfolded([draft.program.statements[k] for k in pair])
                    fixed = add_wait(apart, race, options)
                    found[pair] = _added(fixed) if fixed else None
        return replace(finding, remedy=found.get(pair))

    return replace(verdict, findings=tuple(map(suggested, verdict.findings)))


def _added(draft: ProgramDraft) -> AddStatements:
    added = " ".join(row.text.strip() + "\n" * (not row.text.endswith(":")) for row in draft.rows if row.fix)
    lines = [text.strip() for text in added.splitlines()]
    return AddStatements(
        declarations=tuple(text for text in lines if " = event(" in text),
        records=tuple(text for text in lines if "record(" in text),
        waits=tuple(text for text in lines if "wait(" in text or "synchronize(" in text),
    )
