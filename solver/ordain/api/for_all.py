"""A verdict for all values of some parameters, from captures at a few."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from math import prod
from typing import Any, NamedTuple

from ordain.analyses.folding.cases import FIRST_FIT, Case, NoPeriodError, Values, cover, spelled
from ordain.analyses.folding.printing import conditions_of, source_of
from ordain.analyses.folding.runs import CALLS, Line, Run, run_of
from ordain.api.check import check
from ordain.api.inputs import several_of
from ordain.api.trace import Trace
from ordain.model import progress
from ordain.model.errors import UndecidedError
from ordain.model.files import PathLike, write_text
from ordain.model.verdict import Verdict
from ordain.readers.python.modules import Module

_CONFIRMED = 4096  # the greatest product of values at which a program's finding is captured
_LONG = 13  # a value at which loops are past their first turns
_UNRECORDED = "unrecorded_wait"
_NO_RUN = ("the code stopped early", "the code issued no CUDA work")
_ONE_RUN = "a captured trace covers"


class Capture(NamedTuple):
    verdict: Verdict
    lines: Sequence[Line]
    lenient: Verdict | None = None
    """Where it waits on events that have no record, the verdict with that allowed."""

    @staticmethod
    def of(trace: Trace, options: Mapping[str, Any]) -> Capture:
        def checked(**more: Any) -> Verdict:
            verdict = check(trace, **{**options, **more})
            return replace(verdict, subject=None) if verdict else verdict

        capture = Capture(checked(), list(trace))
        if not capture.unrecorded or _UNRECORDED in several_of(options.get("deny")):
            return capture
        return capture._replace(lenient=checked(allow=[*several_of(options.get("allow")), _UNRECORDED]))

    @property
    def unrecorded(self) -> set[tuple[str | None, int | None]]:
        """The lines that wait on an event with no record."""
        findings = (finding for finding in self.verdict.findings if finding.rule == _UNRECORDED)
        return {(each.file, each.line) for finding in findings for each in finding.instances[:1]}

    @property
    def waits(self) -> set[tuple[str | None, int | None]]:
        """The lines that wait on an event."""
        waits = (line for line in self.lines if line["kind"] in ("wait", "synchronize") and "event" in line)
        return {(source["file"], source["line"]) for line in waits if (source := line.get("source"))}

    @property
    def has_run(self) -> bool:
        return not any(text in gap for gap in self.gaps for text in _NO_RUN)

    @property
    def gaps(self) -> list[str]:
        return [line["text"] for line in self.lines if line["kind"] == "gap"]


class _DecidedError(Exception):
    def __init__(self, values: Values) -> None:
        self.values = values


class Family:
    """A script's runs at all values of some parameters."""

    def __init__(
        self,
        capture: Callable[[Values], Capture],
        names: Sequence[str],
        command: Sequence[str],
        program: PathLike | None = None,
        **options: Any,
    ) -> None:
        """`capture` runs the script. `command` is its file and arguments, and `options` those of `check`."""
        self._run, self._names, self._command, self._program = capture, names, command, program
        self._options = options
        self._captures: dict[tuple[int, ...], Capture] = {}
        self._least = dict.fromkeys(names, 1)
        self._reduced = cache(self._runs_at)

    def verdict(self) -> Verdict:
        try:
            with progress.watching(
                on_partial=None
            ):  # what is known of a program is not yet known of the script
                verdict = self._proof()
        except _DecidedError as error:
            verdict = self._of_capture(error.values)
        except UndecidedError as error:
            verdict = Verdict("unknown", reason=str(error), assumptions=(self._checked(),))
        return replace(verdict, file=self._command[0], name="", parts=())

    def _capture(self, values: Values) -> Capture:
        point = tuple(values[name] for name in self._names)
        if point not in self._captures:
            capture = self._captures[point] = self._run(dict(zip(self._names, point)))
            if capture.lenient is not None and self._are_first_turns(capture, values):
                self._captures[point] = capture._replace(verdict=capture.lenient)
        return self._captures[point]

    def _are_first_turns(self, capture: Capture, values: Values) -> bool:
        """A short run may end before the lines that wait in vain come to wait for a recorded event."""
        longer = self._capture({name: max(values[name], _LONG) for name in self._names})
        return capture.unrecorded <= longer.waits - longer.unrecorded

    def _runs(self, whole: bool, is_strict: bool, values: Values) -> Mapping[str | None, Run]:
        capture = self._capture(values)
        if capture.gaps or not capture.lines or (is_strict and not capture.verdict):
            raise _DecidedError(values)
        return self._reduced(tuple(values[name] for name in self._names), whole)

    def _runs_at(self, point: tuple[int, ...], whole: bool) -> Mapping[str | None, Run]:
        lines = self._captures[point].lines
        actors = dict.fromkeys(line.get("actor") for line in lines if "stream" in line)
        return {actor: run_of(lines, actor, whole) for actor in sorted(actors, key=str)}

    def _sweep(self) -> None:
        """Captures the small values of each parameter, and learns from which the script runs at all."""
        for name in self._names:
            for value in range(1, FIRST_FIT + 1):
                capture = self._capture(values := {**dict.fromkeys(self._names, FIRST_FIT), name: value})
                if not capture.has_run and not capture.verdict.findings and value < FIRST_FIT:
                    self._least[name] = value + 1
                elif not capture.verdict:
                    raise _DecidedError(values)

    def _proof(self) -> Verdict:
        """Slices mostly do not matter, and fold less readily, so whole buffers are tried first."""
        self._sweep()
        with suppress(NoPeriodError):
            cases, verdict = self._folded(whole=True)
            if verdict or not self._has_slices():
                return self._concluded(cases, verdict)
        return self._concluded(*self._folded(whole=False))

    def _has_slices(self) -> bool:
        lines = (line for capture in self._captures.values() for line in capture.lines)
        places = (place for line in lines for key in ("reads", "writes") for place in line.get(key, ()))
        return not all(isinstance(place, str) for place in places)

    def _folded(self, whole: bool) -> tuple[list[Case], Verdict]:
        cases = list(cover(partial(self._runs, whole, True), self._least, {}))
        text = source_of(cases, self._command[0], self._command[1:])
        allowed = [rule for rule in several_of(self._options.get("allow")) if rule == "race"]
        programs = Module(text, str(self._program or "the folded program")).programs()
        return cases, check(programs, allow=allowed, certify=self._options.get("certify", True))

    def _save(self, cases: Sequence[Case]) -> None:
        if self._program is not None:
            write_text(self._program, source_of(cases, self._command[0], self._command[1:]))

    def _concluded(self, cases: Sequence[Case], verdict: Verdict) -> Verdict:
        self._save(cases)
        if verdict.findings:
            return self._unconfirmed(cases, verdict)
        doubts = ["rules that you add are checked at the captured values only"] * any(
            several_of(self._options.get(key)) for key in ("rules", "deny")
        )
        verdict = Verdict(
            verdict.status,
            reason=verdict.reason and f"the folded program is not decided: {verdict.reason}",
            certified=verdict.certified
            and all(c.verdict.certified for c in self._captures.values() if c.verdict),
            assumptions=tuple(dict.fromkeys(self._assumptions(cases))),
            subject=(verdict.parts or (verdict,))[0].subject,
            uncertified=verdict.uncertified or "a capture has no certificate",
        )
        return verdict.doubted(doubts)

    def _unconfirmed(self, cases: Sequence[Case], verdict: Verdict) -> Verdict:
        """A finding stands only where a capture at its values has it."""
        owners = [case for case in cases for _ in set(case.programs.values())]
        found = [
            ({**case.fixed, **finding.params}, finding)
            for case, part in zip(owners, verdict.parts or (verdict,), strict=True)
            for finding in part.findings
        ]
        values, finding = min(found, key=lambda each: prod(each[0].values()))
        if prod(values.values()) > _CONFIRMED:
            outcome = "which is too large to capture"
        elif not self._capture(values).verdict:
            return self._of_capture(values, is_least=True)
        else:
            outcome = "and the capture there has none, so the program does not describe it"
        sites = [each.source.rpartition("# ")[2] for each in finding.instances if "# " in each.source]
        what = f"{finding.rule} finding" + f" ({'; '.join(sites)})" * bool(sites)
        reason = f"the folded program has a {what} at {spelled(values)}, {outcome}"
        return Verdict("unknown", reason=reason, assumptions=(self._checked(),))

    def _of_capture(self, values: Values, is_least: bool = False) -> Verdict:
        """The verdict of a capture that is not proved. A finding is sought at smaller values first."""
        values = {name: values[name] for name in self._names}
        if not self._capture(values).verdict.findings:
            verdict = self._capture(values).verdict
            return replace(verdict, reason=f"at {spelled(values)}: {verdict.reason}")
        if not is_least:
            for name in self._names:
                smaller = ({**values, name: value} for value in range(1, values[name] + 1))
                values = next(each for each in smaller if self._capture(each).verdict.findings)
        verdict = self._capture(values).verdict
        findings = tuple(replace(finding, params=values) for finding in verdict.findings)
        notes = () if is_least or self._program is None else self._saved_with_faults()
        return replace(verdict, findings=findings, assumptions=(*verdict.assumptions, *notes))

    def _saved_with_faults(self) -> tuple[str, ...]:
        try:
            self._save(list(cover(partial(self._runs, False, False), self._least, {})))
        except (UndecidedError, _DecidedError):
            return (f"{self._program} is not written, as the captures do not fold",)
        return ()

    def _checked(self) -> str:
        points = sorted(point for point, capture in self._captures.items() if capture.verdict)
        if len(self._names) == 1:
            return f"captured and proved at {self._names[0]} = {', '.join(str(v) for (v,) in points)}"
        return f"captured and proved at ({', '.join(self._names)}) = {' '.join(map(str, points))}"

    def _assumptions(self, cases: Sequence[Case]) -> Iterator[str]:
        for case in cases:
            fixed = [f"{name} = {value}" for name, value in case.fixed.items()]
            span = " and ".join([*fixed, *conditions_of(case)])
            yield f"the period that the captures show is assumed to hold for all {span}"
        yield self._checked()
        for name, least in self._least.items():
            if least > 1:
                yield f"only {name} >= {least} is covered, as the script does not run at {name}={least - 1}"
        proved = [capture for capture in self._captures.values() if capture.verdict]
        if any(line["kind"] in CALLS for capture in proved for line in capture.lines):
            if all(_in_step(capture.lines) for capture in proved):
                yield (
                    "the ranks make the same collectives in the same order in each capture; that is assumed"
                    " to go on, and rules out deadlock and mismatch"
                )
            else:
                yield "deadlock and mismatch are checked at the captured values only"
        yield from (text for c in proved for text in c.verdict.assumptions if not text.startswith(_ONE_RUN))


def _in_step(lines: Sequence[Line]) -> bool:
    """Whether each rank's k-th call is a collective that is the k-th call of all its members.

    All that such a call follows is earlier on some member, so by induction on k each call ends.
    """
    calls: dict[str, list[tuple[Any, ...]]] = {}
    for line in lines:
        if line["kind"] in CALLS:
            call = (line.get("among"), line["name"], line.get("tag"), line.get("communicator"))
            calls.setdefault(line.get("actor", ""), []).append(call)
    return all(
        call[0] and all(calls.get(member, [])[k : k + 1] == [call] for member in call[0])
        for own in calls.values()
        for k, call in enumerate(own)
    )
