"""Verdicts as SARIF 2.1.0, for code scanning and editors."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any
from urllib.parse import quote_from_bytes

from ordain.model.verdict import Finding, Frame, Instance, Verdict, by_cause
from ordain.model.version import __version__
from ordain.reports.rule_help import HELP, OTHERWISE, UNDECIDED
from ordain.reports.text import notes_of, own_notes, summary_of

SCHEMA = "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
_FLOW_STEPS = 200

Json = dict[str, Any]


def sarif(verdict: Verdict) -> Json:
    """One run. A finding is an error; what was left undecided is a warning, so that it never looks clean."""
    parts = verdict.parts or (verdict,)
    results = [result for part in parts if not part.error for result in _results(part)]
    names = {name: k for k, name in enumerate(dict.fromkeys(result["ruleId"] for result in results))}
    notifications = [
        {"level": level, "message": _message(text), "locations": _in_file(part)}
        for part in parts
        for level, texts in (("error", filter(None, [part.error])), ("note", part.assumptions))
        for text in texts
    ]
    if verdict.parts:
        notifications += ({"level": "note", "message": _message(text)} for text in own_notes(verdict))
    rules = list(map(_rule, names))
    run = {
        "tool": {"driver": {"name": "Ordain", "version": __version__, "rules": rules}},
        "invocations": [
            {
                "executionSuccessful": not any(part.error for part in parts),
                "toolExecutionNotifications": notifications,
            }
        ],
        "results": [result | {"ruleIndex": names[result["ruleId"]]} for result in results],
        "properties": {
            "verdict": verdict.status,
            "certified": verdict.certified,
            "truncated": verdict.truncated,
        },
    }
    return {"$schema": SCHEMA, "version": "2.1.0", "runs": [run]}


def _rule(name: str) -> Json:
    title = "Not decided" if name == UNDECIDED else name.replace("_", " ").capitalize()
    meaning, remedy = HELP.get(name) or (f"The input breaks the rule {name}.", OTHERWISE)
    return {
        "id": name,
        "shortDescription": _message(title),
        "fullDescription": _message(meaning),
        "help": _message(remedy),
    }


def _results(verdict: Verdict) -> Iterator[Json]:
    seen: dict[str, int] = {}
    for finding, followers in by_cause(verdict.findings):
        # Lines move as a file is edited, so a finding is known by its rule and its statements' text.
        parties = [(instance.stage, instance.source.strip()) for instance in finding.instances]
        parties += [
            (each.library.function, each.library_source.strip()) for each in finding.instances if each.library
        ]
        digest = hashlib.sha256(
            ascii((verdict.name, finding.rule, finding.kind, parties)).encode()
        ).hexdigest()[:32]
        seen[digest] = seen.get(digest, 0) + 1
        yield _result(verdict, finding, followers) | {
            "partialFingerprints": {"statements/v1": f"{digest}:{seen[digest]}"}
        }
    if verdict.reason:
        text = summary_of(verdict) if verdict.status == "unknown" else verdict.reason
        yield {
            "ruleId": UNDECIDED,
            "level": "warning",
            "message": _message(f"Not decided: {text}"),
            "locations": _in_file(verdict),
        }


def _result(verdict: Verdict, finding: Finding, followers: list[Finding]) -> Json:
    sentences = [f"{finding.message}.", *[f"Happens when {finding.when}."] * bool(finding.when)]
    sentences += (f"{label.capitalize()}: {text}." for label, text in notes_of(finding, followers).items())
    places = [_location(verdict, instance) for instance in finding.instances]
    called = [instance for instance in finding.instances if instance.library]
    related = [*places[:-1], *(_frames(verdict, instance)[0] for instance in called)]
    related += (
        _location(verdict, f.instances[-1]) | {"message": _message(f"Same cause: {f.message}.")}
        for f in followers
    )
    data = finding.to_json()
    result = {
        "ruleId": finding.rule,
        "level": "error",
        "message": _message(" ".join(sentences)),
        "locations": places[-1:] or _in_file(verdict),
        "relatedLocations": [place | {"id": k} for k, place in enumerate(related, 1)],
        "properties": {key: data[key] for key in ("kind", "condition", "params", "instances", "element")},
    }
    if called:
        result["stacks"] = [
            {"message": _message(str(each)), "frames": [{"location": at} for at in _frames(verdict, each)]}
            for each in called
        ]
    if finding.interleaving and len(finding.interleaving) <= _FLOW_STEPS:
        streams: dict[str, list[Json]] = {}
        for order, step in enumerate(finding.interleaving):
            streams.setdefault(step.stream, []).append(
                {"location": _location(verdict, step), "executionOrder": order}
            )
        result["codeFlows"] = [
            {"threadFlows": [{"id": name, "locations": steps} for name, steps in streams.items()]}
        ]
    return result


def _location(verdict: Verdict, instance: Instance) -> Json:
    location: Json = {"message": _message(str(instance)), "logicalLocations": [{"name": instance.stage}]}
    if file := instance.file or verdict.file:
        snippet = {"snippet": {"text": instance.source}} if instance.source else {}
        region = {"region": {"startLine": instance.line, **snippet}} if instance.line > 0 else {}
        location["physicalLocation"] = {"artifactLocation": {"uri": _uri(file)}, **region}
    return location


def _frames(verdict: Verdict, instance: Instance) -> list[Json]:
    """The call stack from the library's line out to the user's."""
    library, calls = instance.library, [call for call in instance.calls if isinstance(call, Frame)]
    assert library
    lines = [
        Instance(library.function, library.line, file=library.file, source=instance.library_source),
        *(Instance(outer.function, call.line, file=call.file) for call, outer in pairwise(reversed(calls))),
    ]
    return [_location(verdict, each) for each in (*lines, instance)]


def _in_file(verdict: Verdict) -> list[Json]:
    """Code scanning wants a line, so the whole file is its first."""
    place = {"artifactLocation": {"uri": _uri(verdict.file)}, "region": {"startLine": 1}}
    return [{"physicalLocation": place}] if verdict.file else []


def _uri(file: str) -> str:
    """Relative for a file under the working directory, which is how code scanning finds it."""
    path = Path(os.path.abspath(file))
    if not path.is_relative_to(Path.cwd()):
        return path.as_uri()
    return quote_from_bytes(os.fsencode(path.relative_to(Path.cwd()).as_posix()))


def _message(text: str) -> Json:
    """In SARIF's plain text, braces make a placeholder and `[text](target)` a link."""
    return {"text": text.replace("{", "{{").replace("}", "}}").replace("](", "] (")}
