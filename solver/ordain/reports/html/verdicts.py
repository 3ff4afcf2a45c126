"""A verdict: each finding in words, with its source, its pictures and what to do."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from ordain.analyses.pictures.scenes import Iterations, Timeline
from ordain.analyses.pictures.verdicts import Pictures
from ordain.model.errors import UndecidedError
from ordain.model.verdict import Finding, Verdict, by_cause
from ordain.reports.html.grids import cells_figure, iterations_figure
from ordain.reports.html.lanes import lanes_figure, place_of
from ordain.reports.html.markup import Markup, clipped, tag
from ordain.reports.text import call_path, notes_of, own_notes, summary_of

MAX_PICTURES = 12


def banner(status: str, text: str, kind: str = "") -> Markup:
    return tag("h2", tag("span", status, kind=f"status {kind or status}"), " ", text)


def coded(text: str) -> Iterator[Any]:
    """What stands between backticks, as code."""
    return (tag("code", part) if k % 2 else part for k, part in enumerate(text.split("`")))


def verdict_html(verdict: Verdict, pictures: int = MAX_PICTURES) -> Iterator[Markup]:
    """Up to `pictures` findings are drawn. Among several inputs, those with findings come first."""
    if verdict.parts:
        yield banner(verdict.status, f"{len(verdict.parts)} checked")
        yield from (tag("p", tag("b", "Note: "), coded(text)) for text in own_notes(verdict))
        for part in sorted(verdict.parts, key=lambda part: (not part.findings, bool(part))):
            yield tag("section", verdict_html(part, pictures * bool(part.findings)))
            pictures = max(0, pictures - len(part.findings))
        return
    source = Pictures(verdict)
    yield banner(verdict.status, verdict.error or summary_of(verdict))
    if verdict.reason and verdict.status == "violated":
        yield tag("p", tag("b", "Not decided: "), coded(verdict.reason))
    if verdict.uncertified:
        yield tag("p", tag("b", "Not certified: "), coded(verdict.uncertified))
    yield from (tag("p", tag("b", "Note: "), coded(text)) for text in verdict.assumptions)
    for k, (finding, followers) in enumerate(by_cause(verdict.findings)):
        rest = followers and tag("details", tag("summary", "With the same cause"), map(_words, followers))
        figures = _figures(source, finding) if k < pictures else None
        yield tag("article", _words(finding, followers), figures, rest or None)
    if pictures and not verdict.findings:
        yield from _figures(source, None)
    if loops := getattr(verdict, "loops", None):
        yield tag("figure", tag("figcaption", "The new loops"), tag("pre", loops))


def _words(finding: Finding, followers: Sequence[Finding] = ()) -> Iterator[Markup]:
    heading = f"{finding.rule} ({finding.kind})" if finding.kind else finding.rule
    when = f" Happens when {finding.when}." if finding.when else ""
    yield tag("h3", tag("span", heading, kind="rule"), f" {finding.message}.{when}")
    for k, instance in enumerate(finding.instances, 1):
        source = instance.library_source if instance.library else instance.source
        place = "{}:{}".format(*instance.issuer) if instance.library else place_of(instance)
        yield tag(
            "div",
            tag("span", tag("b", instance), f"  {place}"),
            tag("code", clipped(source.strip(), 400)) if source else None,
            (tag("span", text) for text in call_path(instance)),
            kind="party second" if k == len(finding.instances) else "party first",
        )
    for label, text in notes_of(finding, followers).items():
        yield tag(
            "p", tag("b", f"{label.capitalize()}: "), coded(text), kind="help" if label == "help" else "note"
        )


def _figures(source: Pictures, finding: Finding | None) -> Iterator[Markup]:
    try:
        match source.order(finding):
            case Timeline() as timeline if timeline.steps:
                yield lanes_figure(
                    timeline, bool(finding and finding.suggestion) and len(timeline.marked) == 2
                )
            case Iterations() as iterations:
                yield iterations_figure(iterations)
        if finding and (cells := source.cells(finding)):
            colours = ("first", "second", "both") if len(cells.layers) > 1 else ("second",)
            yield cells_figure(cells, colours, finding.params)
    except UndecidedError as error:
        yield tag("p", f"Not drawn: {error}.", kind="note")
