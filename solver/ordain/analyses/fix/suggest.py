"""The wait to show under each race of a verdict."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace

import islpy as isl

from ordain.algebra.rules import RuleOptions
from ordain.analyses.fix.draft import Draft
from ordain.analyses.fix.general import troublesome
from ordain.analyses.fix.mend import narrowly
from ordain.analyses.fix.races import Survey, allowance
from ordain.model.program import Program
from ordain.model.verdict import Finding, Verdict

_MAX_RACES = 5
_EFFORT = 2_000_000  # of isl's steps, for all suggestions together: about a second


def with_suggestions(program: Program, verdict: Verdict, options: RuleOptions) -> Verdict:
    """Suggestions for the first few races, each proved to remove its own race."""
    if program.origin is None or not verdict.findings or troublesome(program):
        return verdict
    draft = replace(Draft.of(program), allowance=allowance(_EFFORT))
    survey = Survey(draft, options)
    ordering = {rule.name for rule in survey.rules.rules if rule.order_wanted()}
    found: dict[tuple[int, ...], str | None] = {}

    def suggested(finding: Finding) -> Finding:
        pair = tuple(instance.number for instance in finding.instances)
        if finding.rule not in ordering or len(pair) != 2:
            return finding
        if pair not in found and len(found) < _MAX_RACES:
            with suppress(isl.Error, RecursionError):
                if race := survey.race(*pair):
                    apart = draft.unfolded([draft.program.statements[k] for k in pair])
                    mended = narrowly(apart, race, options)
                    found[pair] = _in_words(mended, *(i.stage for i in finding.instances)) if mended else None
        return replace(finding, suggestion=found.get(pair))

    return replace(verdict, findings=tuple(map(suggested, verdict.findings)))


def _in_words(draft: Draft, first: str, second: str) -> str:
    added = " ".join(row.text.strip() + "\n" * (not row.text.endswith(":")) for row in draft.rows if row.mend)
    lines = [text.strip() for text in added.splitlines()]
    declared = [f"declare `{text}`" for text in lines if " = event(" in text]
    records = [f"add `{text}` after {first}" for text in lines if "record(" in text]
    waits = [f"add `{text}` before {second}" for text in lines if "wait(" in text or "synchronize(" in text]
    return ", ".join([*declared, *records, *waits])
