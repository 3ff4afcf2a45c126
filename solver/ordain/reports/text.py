"""Verdicts for a terminal: the source lines, what went wrong, when, and what to do."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from rich.text import Text

from ordain.model.program import Program
from ordain.model.repair import Repair
from ordain.model.verdict import Finding, Frame, Instance, Verdict, by_cause
from ordain.reports.terminal import line

_STYLES = {"proved": "bold green", "violated": "bold red", "unknown": "bold yellow"}
_MARGIN = "blue"
_STEPS_SHOWN = 8
_NAMED = 4
_WIDEST_SOURCE = 160


def verdict_lines(verdict: Verdict) -> Iterator[Text]:
    if verdict.parts:
        for part in verdict.parts:
            yield from () if part.error else verdict_lines(part)
        counts = Counter("unreadable" if part.error else part.status for part in verdict.parts)
        tally = ", ".join(f"{count} {status}" for status, count in sorted(counts.items()))
        yield line((verdict.status, _STYLES[verdict.status]), f": {len(verdict.parts)} checked; {tally}")
        yield from map(_note, own_notes(verdict))
        return
    for finding, followers in by_cause(verdict.findings):
        yield from _finding_lines(finding, followers)
        yield line()
    yield line((verdict.status, _STYLES[verdict.status]), ": ", summary_of(verdict))
    if verdict.reason and verdict.status == "violated":
        yield line(("  not decided: ", "yellow"), verdict.reason)
    if verdict.uncertified:
        yield line(("  not certified: ", "bold"), verdict.uncertified)
    yield from map(_note, verdict.assumptions)


def own_notes(verdict: Verdict) -> list[str]:
    """The assumptions of a verdict on several inputs that belong to none of them."""
    said = {text for part in verdict.parts for text in part.assumptions}
    return [text for text in verdict.assumptions if text not in said]


def _note(text: str) -> Text:
    return line(("  note: ", "bold"), text)


def repair_lines(repair: Repair) -> Iterator[Text]:
    """What follows the diff."""
    if repair.text != repair.original:
        yield line("With these changes:")
    yield from verdict_lines(repair.verdict)
    if repair.reason:
        yield line(("not mended: ", "bold red"), repair.reason)
    elif repair and repair.text == repair.original:
        yield line("There is nothing to change.")


def summary_of(verdict: Verdict) -> str:
    title = verdict.title or "the schedule"
    replayed = any(
        hasattr(part.subject, "kinds")
        and (part.subject.run or not any(f.interleaving for f in part.findings))
        for part in verdict.parts or (verdict,)
    )
    confirmed = (", confirmed independently" if replayed else ", confirmed by Z3") * verdict.certified
    if verdict.certified and any(finding.rule == "different_result" for finding in verdict.findings):
        confirmed = ", confirmed by running both versions"
    if verdict.status == "unknown":
        return f"{title}: {verdict.reason}"
    if verdict.status == "violated":
        count = sum(finding.cause is None for finding in verdict.findings)
        more = f" (and {rest} more with the same cause)" if (rest := len(verdict.findings) - count) else ""
        return f"{title} has {'over ' * verdict.truncated}{count} finding{'s' * (count > 1)}{more}{confirmed}"
    sizes = ""
    if isinstance(program := getattr(verdict.subject, "program", verdict.subject), Program):
        fixed = dict(program.fixed)
        free = [name for name in program.params if name not in fixed]
        sizes = f" for all {', '.join(free)}" * bool(free) + f" at {_values(fixed)}" * bool(fixed)
    return f"{title} breaks no rule{sizes}{confirmed}"


def _finding_lines(finding: Finding, followers: Sequence[Finding]) -> Iterator[Text]:
    heading = f"{finding.rule} ({finding.kind})" if finding.kind else finding.rule
    when = f" Happens when {finding.when}." if finding.when else ""
    yield line((heading, "bold red"), (f": {finding.message}.{when}", "bold"))
    width = max((len(str(instance.issuer[1])) for instance in finding.instances), default=1)
    gutter, shown = " " * width, None
    for instance in finding.instances:
        file, row = instance.issuer
        if file != shown and file:
            yield line((f"{gutter}--> ", _MARGIN), f"{file}:{row}" if row else file)
        shown = file
        if source := (instance.library_source if instance.library else instance.source).strip():
            yield line((f"{row:>{width}} | ", _MARGIN), source[:_WIDEST_SOURCE])
            yield line((f"{gutter} | ", _MARGIN), (f"{'^' * min(len(source), 4)} {_placed(instance)}", "red"))
        else:
            yield line((f"{row or '':>{width}} | ", _MARGIN), (_placed(instance), "red"))
        yield from (line((f"{gutter} | ", _MARGIN), f"     {text}") for text in call_path(instance))
    for label, text in notes_of(finding, followers).items():
        yield line((f"{gutter} = ", _MARGIN), (f"{label}: ", "bold"), text)


def call_path(instance: Instance) -> list[str]:
    """How it was reached, innermost call first. From a library, that ends at the user's line."""
    if not instance.library:
        return [f"in {function}, called at line {row}" for function, row, *_ in reversed(instance.calls)]
    calls = [call for call in instance.calls if isinstance(call, Frame)] or [instance.library]
    source = instance.source.strip()[:_WIDEST_SOURCE]
    return [
        *(f"in {name}, called at {os.path.basename(file)}:{row}" for name, row, file in calls[:0:-1]),
        f"in {calls[0].function}, reached from {instance.file}:{instance.line}"
        + f": {source}" * bool(source),
    ]


def notes_of(finding: Finding, followers: Sequence[Finding] = ()) -> dict[str, str]:
    notes = {
        "smallest case": _values(finding.params),
        "broken by": finding.step,
        "repeats": finding.count and finding.count > 1 and f"{finding.count} times",
        "ranks": _actors(finding.actors),
        "possible order": _order(finding),
        "help": finding.suggestion,
        "same cause": followers and _followers(followers),
    }
    return {label: str(text) for label, text in notes.items() if text}


def _actors(names: Sequence[str]) -> str:
    listed = ", ".join([*names[:_NAMED], *["..."] * (len(names) > _NAMED)])
    return f"{len(names)} ({listed})" if names else ""


def _followers(findings: Sequence[Finding]) -> str:
    lines = [
        f"{os.path.basename(file)}:{row}"
        for file, row in dict.fromkeys(f.instances[-1].issuer for f in findings)
    ]
    listed = ", ".join(lines[:_NAMED]) + f" and {len(lines) - _NAMED} more" * (len(lines) > _NAMED)
    counts = Counter(finding.rule for finding in findings).items()
    plurals = {"mismatch": "mismatches"}
    what = (
        f"{n} more {plurals.get(rule, rule + 's') if n > 1 else rule}"
        for rule, n in counts
        if rule != "deadlock"
    )
    hang = ["the deadlock"] * any(finding.rule == "deadlock" for finding in findings)
    return f"that change also removes {' and '.join([*hang, *what])}, at {listed}"


def _placed(instance: Instance) -> str:
    return f"{instance} on {instance.stream}" if instance.stream not in ("", "host") else str(instance)


def _values(params: Mapping[str, int]) -> str:
    return ", ".join(f"{name}={value}" for name, value in params.items())


def _order(finding: Finding) -> str:
    """The end of the interleaving, without the steps that only order others."""
    parties = {(instance.number, instance.index) for instance in finding.instances}
    steps = list(finding.interleaving or ())
    if finding.actors:
        rank = finding.instances[0].stream.partition(".")[0]
        steps = [step for step in steps if step.stream.partition(".")[0] == rank]
    while steps and (steps[-1].number, steps[-1].index) not in parties:
        steps.pop()
    ordering = ("record", "wait", "synchronize")
    names = [str(s) for s in steps if s.stage not in ordering or (s.number, s.index) in parties]
    return ", ".join(names if len(names) <= _STEPS_SHOWN else ["...", *names[-_STEPS_SHOWN:]])
