"""The three answers, and the findings that come with `violated`."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import Any, Literal, NamedTuple

from ordain.model.display import Displayed
from ordain.model.errors import UndecidedError, ViolationError

Status = Literal["proved", "violated", "unknown"]

JSON_VERSION = 1
MAX_FINDINGS = 1000


class Frame(NamedTuple):
    """A function, and a line in it or a line that calls it."""

    function: str
    line: int
    file: str


@dataclass(frozen=True)
class Instance:
    """One run of a statement: `index` holds the values of the loop `variables`, outermost first."""

    stage: str
    line: int
    index: tuple[int, ...] = ()
    variables: tuple[str, ...] = ()
    stream: str = ""
    file: str = ""
    source: str = ""
    """The text of its line."""
    number: int = field(default=-1, repr=False)
    """The position of its statement in the program, or of its step in the trace."""
    calls: tuple[tuple[str, int] | Frame, ...] = field(default=(), kw_only=True)
    """The function and the line of each call that leads to it, outermost first; in a trace, also the file."""
    library: Frame | None = field(default=None, kw_only=True)
    """The line of a library that issued it, to which `calls` leads from the user's `line`."""
    library_source: str = field(default="", kw_only=True)

    @property
    def issuer(self) -> tuple[str, int]:
        """The file and line at which a change for it belongs."""
        return (self.library.file, self.library.line) if self.library else (self.file, self.line)

    def place(self, other: Instance) -> str:
        """Words for its `issuer`, in a sentence that leads up to the other's."""
        file, line = self.issuer
        return (
            f"{os.path.basename(file)}:{line}" if self.library or file != other.issuer[0] else f"line {line}"
        )

    def __str__(self) -> str:
        values = ", ".join(f"{name}={value}" for name, value in zip(self.variables, self.index))
        return f"{self.stage} ({values})" if values else self.stage

    def to_json(self, home: str | None = None) -> dict[str, Any]:
        """With its file, where that is not the verdict's own, `home`."""
        place = {"file": self.file} if home is not None and self.file not in ("", home) else {}
        calls = {"calls": [dict(zip(Frame._fields, call)) for call in self.calls]} if self.calls else {}
        library = {"library": self.library._asdict()} if self.library else {}
        return {
            "stage": self.stage,
            "line": self.line,
            "index": list(self.index),
            **place,
            **calls,
            **library,
        }


@dataclass(frozen=True)
class Element:
    """One cell of a buffer, or one member of an array of events or streams."""

    buffer: str
    index: tuple[int, ...] = ()

    def __str__(self) -> str:
        return f"{self.buffer}[{', '.join(map(str, self.index))}]" if self.index else self.buffer

    def to_json(self) -> dict[str, Any]:
        return {"buffer": self.buffer, "index": list(self.index)}


@dataclass(frozen=True)
class AddStatements:
    """Code for a program: records go after a race's first statement, and waits before its second."""

    declarations: tuple[str, ...]
    records: tuple[str, ...]
    waits: tuple[str, ...]

    def worded(self, first: Instance, second: Instance) -> str:
        return ", ".join(
            [f"declare `{code}`" for code in self.declarations]
            + [f"add `{code}` after {first.stage}" for code in self.records]
            + [f"add `{code}` before {second.stage}" for code in self.waits]
        )


@dataclass(frozen=True)
class AddEvent:
    """An event for a trace, from a race's first step to its second."""

    def worded(self, first: Instance, second: Instance) -> str:
        after, before = (each.place(each) for each in (first, second))
        record = f"record an event on stream {first.stream} after {after}"
        wait = "synchronize with it" if second.stream == "host" else f"wait for it on stream {second.stream}"
        return f"{record}, and {wait} before {before}"


@dataclass(frozen=True)
class ApplySteps:
    """A legal transformation, in place of the one that was asked about."""

    steps: str

    def worded(self, *instances: Instance) -> str:
        return f"this is legal: {self.steps}"


Remedy = AddStatements | AddEvent | ApplySteps
"""What would remove a finding. It holds no position, so it stays true when the statements move."""


@dataclass(frozen=True)
class Finding:
    """One broken rule, for one pair of statements and one kind, at its least witness."""

    rule: str
    instances: tuple[Instance, ...]
    message: str
    kind: str | None = None
    element: Element | None = None
    params: Mapping[str, int] = field(default_factory=dict)
    condition: str | None = None
    """Exactly the parameter values at which it happens, in isl notation; None where isl cannot say."""
    when: str = ""
    """The condition in words, less what the program assumes anyway; empty where it always happens."""
    interleaving: tuple[Instance, ...] | None = None
    """Steps in an order that every stream and event allows, and that runs the two the wrong way round."""
    suggestion: str | None = None
    """What to do. Where there is a `remedy`, this is its wording for `instances`."""
    step: str | None = None
    """The step of a transformation that broke it."""
    count: int | None = None
    """How many repeats in a trace this stands for."""
    remedy: Remedy | None = field(default=None, kw_only=True, repr=False, compare=False)
    cause: int | None = field(default=None, kw_only=True)
    """The position, among the verdict's findings, of another whose suggestion removes this one too."""
    actors: tuple[str, ...] = field(default=(), kw_only=True)
    """The ranks of a captured job on which a race happens."""
    wanted: str | None = field(default=None, kw_only=True)
    """The value that a read names at `element`, or that an old version leaves there."""
    found: str | None = field(default=None, kw_only=True)
    """The value that the first instance leaves there instead, if it names one."""

    def __post_init__(self) -> None:
        if self.remedy:
            object.__setattr__(self, "suggestion", self.remedy.worded(*self.instances))

    def moved(self, places: int) -> Finding:
        """As it is once that many findings are put ahead of its verdict's."""
        if self.cause is None:
            return self
        return replace(self, cause=self.cause + places if self.cause + places < MAX_FINDINGS else None)

    def to_json(self, home: str | None = None) -> dict[str, Any]:
        extras = {
            "interleaving": self.interleaving
            and [{**step.to_json(), "stream": step.stream} for step in self.interleaving],
            "suggestion": self.suggestion,
            "step": self.step,
            "count": self.count,
            "cause": self.cause,
            "actors": list(self.actors) or None,
            "wanted": self.wanted,
            "found": self.found,
        }
        return {
            "rule": self.rule,
            "kind": self.kind,
            "condition": self.condition,
            "params": dict(self.params),
            "instances": [instance.to_json(home) for instance in self.instances],
            "element": self.element and self.element.to_json(),
            "message": self.message,
            **{key: value for key, value in extras.items() if value is not None},
        }


@dataclass(frozen=True)
class Verdict(Displayed):
    """The answer to `check` or `legal`. It is true only when it is `proved`."""

    status: Status
    findings: tuple[Finding, ...] = ()
    reason: str | None = None
    """What could not be decided. A `violated` verdict has one too where more findings may exist."""
    certified: bool = False
    truncated: bool = False
    assumptions: tuple[str, ...] = ()
    """What the answer relies on, beyond the input itself."""
    file: str = ""
    name: str = ""
    parts: tuple[Verdict, ...] = ()
    """Where several programs or files were checked at once, the verdict of each."""
    error: str | None = None
    """Why one of several inputs could not be read. Its verdict is then `unknown`."""
    subject: Any = field(default=None, repr=False, compare=False)
    """The model that was judged, for drawing it. Not part of the public interface."""
    uncertified: str | None = field(default=None, kw_only=True, compare=False)
    """Why a proof has no certificate; None for every other verdict."""

    def __post_init__(self) -> None:
        lacking = self.status == "proved" and not self.certified
        why = (self.uncertified or "no certificate was asked for") if lacking else None
        object.__setattr__(self, "uncertified", why)

    @staticmethod
    def of(findings: Iterable[Finding], doubts: Iterable[str] = (), **rest: Any) -> Verdict:
        """The verdict that follows from the sure findings and the things left open."""
        found, reason = tuple(findings), "; ".join(dict.fromkeys(doubts)) or None
        rest["truncated"] = rest.get("truncated", False) or len(found) > MAX_FINDINGS
        status: Status = "violated" if found else "unknown" if reason else "proved"
        return Verdict(status, found[:MAX_FINDINGS], reason, **rest)

    @staticmethod
    def joining(parts: Iterable[Verdict]) -> Verdict:
        """The verdict on several inputs together; on one input, its own."""
        each = tuple(leaf for part in parts for leaf in part.parts or (part,))
        if len(each) == 1:
            return each[0]
        starts = accumulate((len(part.findings) for part in each), initial=0)
        return Verdict.of(
            (finding.moved(start) for part, start in zip(each, starts) for finding in part.findings),
            (f"{part.title}: {part.reason}" for part in each if part.reason),
            certified=all(part.certified for part in each),
            truncated=any(part.truncated for part in each),
            assumptions=tuple(dict.fromkeys(text for part in each for text in part.assumptions)),
            parts=each,
            uncertified="; ".join(f"{part.title}: {part.uncertified}" for part in each if part.uncertified),
        )

    def doubted(self, doubts: Iterable[str]) -> Verdict:
        """This verdict, where some things forbid `proved`."""
        if not (reasons := tuple(doubts)):
            return self
        reason = "; ".join(filter(None, (*reasons, self.reason)))
        if self.status == "violated":
            return replace(self, reason=reason)
        return replace(self, status="unknown", reason=reason, certified=False)

    @property
    def title(self) -> str:
        return "::".join(filter(None, (self.file, self.name)))

    def __bool__(self) -> bool:
        return self.status == "proved"

    def to_sarif(self) -> dict[str, Any]:
        """The findings as SARIF 2.1.0."""
        return self._hooks.sarif(self)

    def to_chrome(self) -> dict[str, Any]:
        """What was checked, in Chrome's trace event format."""
        return self._hooks.chrome(self)

    def raise_for_status(self) -> None:
        """Raises ViolationError where a rule is broken, and UndecidedError where that is unknown."""
        if self.status == "violated":
            raise ViolationError("\n".join(_summary(finding) for finding, _ in by_cause(self.findings)))
        if self.status == "unknown":
            raise UndecidedError(self.reason or "unknown")

    def to_json(self) -> dict[str, Any]:
        extras = {
            "reason": self.reason,
            "uncertified": self.uncertified,
            "truncated": self.truncated,
            "assumptions": list(self.assumptions),
            "file": self.file,
            "name": self.name,
            "error": self.error,
            "parts": [part.to_json() for part in self.parts],
        }
        return {
            "version": JSON_VERSION,
            "verdict": self.status,
            "certified": self.certified,
            "findings": [finding.to_json(self.file) for finding in self.findings],
            **{key: value for key, value in extras.items() if value},
        }


class Decided(NamedTuple):
    """A whole verdict. It stands at the time limit, as only its certificate and advice are to come."""

    verdict: Verdict


def by_cause(findings: Sequence[Finding]) -> list[tuple[Finding, list[Finding]]]:
    """Each of a verdict's findings that has no `cause`, with those that have it as theirs."""
    groups = {k: (f, list[Finding]()) for k, f in enumerate(findings) if f.cause is None}
    for finding in findings:
        if finding.cause is not None:
            groups[finding.cause][1].append(finding)
    return list(groups.values())


def differing(read: Sequence[str | None], left: Sequence[str | None]) -> tuple[str | None, str | None]:
    """A finding's `wanted` and `found`, from what one step reads a cell as and what another leaves there."""
    wanted = [value for value in read if value is not None]
    return next(((a, b) for a in wanted for b in left if a != b), (next(iter(wanted), None), None))


def word(
    template: str | None,
    rule: str,
    instances: tuple[Instance, ...],
    element: Element | None,
    wanted: str | None = None,
    found: str | None = None,
) -> str:
    """A rule's message, with its fields filled in."""
    parties = [str(instance) for instance in instances] or [str(element)]
    if template is None:
        where = f" at {element}" if element and instances else ""
        return f"{' and '.join(parties)} break{'s' * (len(parties) == 1)} {rule}{where}"
    values = {"first": parties[0], "second": parties[-1], "element": str(element or "a cell")}
    values |= {"wanted": wanted or "any value", "found": found or "no named value"}
    return re.sub(r"\{(first|second|element|wanted|found)\}", lambda match: values[match[1]], template)


def _summary(finding: Finding) -> str:
    places = " and ".join(f"{i.file}:{i.line}" if i.file else f"line {i.line}" for i in finding.instances)
    when = f" Happens when {finding.when}." if finding.when else ""
    return f"{finding.rule} at {places}: {finding.message}.{when}"
