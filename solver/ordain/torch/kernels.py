"""`ordain capture --kernels`: the verdict on every kernel that a script launches."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from ordain.algebra.rules import RuleOptions
from ordain.analyses.actors.search import spelled
from ordain.analyses.kernels.grid import check_grid
from ordain.analyses.rings.judge import check_rings
from ordain.model import progress
from ordain.model.errors import InputError, nearest
from ordain.model.launch import Integer, Launch
from ordain.model.terms import show
from ordain.model.verdict import Finding, Verdict
from ordain.readers.capture.kernels.wording import specialised

if TYPE_CHECKING:
    from ordain.readers.capture.kernels.sighting import Reading, Sighting
    from ordain.torch.sightings import Sighted

RULES = ("race", "out_of_bounds", "overflow", "deadlock", "overrun", "use_after_free", "uninitialised")
_THIS_RUN = "only the launches of this run are checked, each by itself; without --kernels, their streams are"
_NO_LAUNCH = "the script launched no Triton kernel, so there was nothing to check"
_NO_CERTIFICATE = "a kernel's grid is decided by Z3 alone"


class Judge:
    def __init__(self, options: RuleOptions, certify: bool) -> None:
        if options.files:
            raise InputError("--kernels checks the built-in rules only, and takes no --rules")
        for name in (*options.allow, *options.deny):
            if name not in RULES:
                raise InputError(f"kernels have no rule {name!r}{nearest(name, RULES)}")
        if both := sorted({*options.allow} & {*options.deny}):
            raise InputError(f"the rule {both[0]!r} is both allowed and denied")
        self._options, self._certify = options, certify
        self._known: dict[Any, Verdict] = {}
        """Configurations often differ only in what one of the two checks does not see."""

    def verdict(self, sighted: Sighted, file: str) -> Verdict:
        """With a part for each kernel and family of sizes, which holds all its configurations."""
        groups: dict[Any, dict[Any, tuple[Launch, Verdict]]] = {}
        parts: dict[Any, Verdict] = {}
        for done, sighting in enumerate(sighted.launches):
            progress.advance("checking kernels", done, len(sighted.launches))
            launch, verdict = self._settled(sighting)
            key = launch.file, launch.line, sighting.place, launch.assumptions, launch.specialisation
            groups.setdefault(key, {})[
                launch.ttgir, launch.grid, verdict.status, *launch.constants.items()
            ] = launch, verdict
            parts[key] = _joined(sighting.place, list(groups[key].values()))
            progress.publish(Verdict.of(_distinct(f for part in parts.values() for f in part.findings)))
        doubts = sighted.doubts or [_NO_LAUNCH] * (not parts)
        whole = Verdict.joining([*parts.values(), *[Verdict.of((), doubts, file=file)] * bool(doubts)])
        notes = (*whole.assumptions, *sighted.assumptions, *[_THIS_RUN] * bool(parts))
        return replace(whole, assumptions=tuple(dict.fromkeys(notes)), uncertified=_NO_CERTIFICATE)

    def _settled(self, sighting: Sighting) -> tuple[Launch, Verdict]:
        """A finding must not rest on a guess at how sizes are related, so each guess is tested."""
        doubtful: list[Finding] = []

        def tried(**choices: Any) -> tuple[Reading, Verdict]:
            reading = sighting.reading(**choices)
            verdict = self._checked(reading.launch)
            doubtful.extend(verdict.findings)
            return reading, verdict

        reading, verdict = tried()
        if verdict.findings:
            reading, verdict = tried(wary=True)
        elif reading.ambiguous:  # sizes that were taken to stay equal may hide a fault in the other tensors
            other = sighting.reading(wary=True, apart=True)
            answer, guessed = self._checked(other.launch), other.tied | other.unrelated
            if own := [finding for finding in answer.findings if not _tensors([finding]) & guessed]:
                return other.launch, replace(answer, findings=tuple(own))
        if untied := _tensors(verdict.findings) & reading.tied:
            other, answer = tried(wary=True, untied=untied)
            if not _tensors(answer.findings) & untied:
                reading, verdict = other, answer
        outside = [finding for finding in verdict.findings if finding.rule == "out_of_bounds"]
        suspects = [finding for finding in outside if _tensors([finding]) & reading.unrelated]
        if sure := [finding for finding in verdict.findings if finding not in suspects]:
            return reading.launch, replace(verdict, findings=tuple(sure))
        for short in (
            (*({name} for name in sorted(_tensors(suspects))), _tensors(suspects)) if suspects else ()
        ):
            reading, verdict = tried(wary=True, short=short)
            if own := [finding for finding in verdict.findings if _tensors([finding]) & short]:
                return reading.launch, replace(verdict, findings=tuple(own))
        if doubtful and not verdict.findings:
            first = doubtful[0]
            where = f"line {first.instances[0].line} has {first.rule} at {spelled(first.params)}"
            verdict = replace(verdict, assumptions=(f"with fewer sizes fixed, {where}", *verdict.assumptions))
        return reading.launch, verdict

    def _checked(self, launch: Launch) -> Verdict:
        allowed, known = self._options.allow, self._known
        integers = tuple(each for each in launch.arguments if isinstance(each, Integer))
        across = launch.ttir or launch.ttgir, launch.arguments, launch.grid, launch.conditions
        within = launch.ttgir, integers, launch.grid, launch.conditions, launch.specialisation
        if across not in known:
            known[across] = check_grid(launch, "overflow" in self._options.deny, allowed)
        if within not in known:
            options = RuleOptions(allow=tuple(name for name in allowed if name != "overflow"))
            known[within] = check_rings(launch, options, self._certify)
        both = known[across], known[within]
        return Verdict.of(
            (finding for verdict in both for finding in verdict.findings),
            (verdict.reason for verdict in both if verdict.reason),
            assumptions=tuple(text for verdict in both for text in verdict.assumptions),
        )


def _tensors(findings: Iterable[Finding]) -> set[str]:
    return {finding.element.buffer for finding in findings if finding.element}


def _distinct(findings: Iterable[Finding]) -> Iterator[Finding]:
    seen = set()
    for finding in findings:
        key = finding.rule, finding.kind, *_tensors([finding]), *((i.file, i.line) for i in finding.instances)
        if key not in seen:
            seen.add(key)
            yield finding


def _joined(place: str, checked: list[tuple[Launch, Verdict]]) -> Verdict:
    """What does not hold of every configuration names the first of which it does."""
    first = checked[0][0]
    values = {
        name: dict.fromkeys(each.constants.get(name) for each, _ in checked) for name in first.constants
    }

    def which(launch: Launch) -> str:
        varying = [
            f"{name}={value}" for name, value in launch.constants.items() if len(values.get(name, ())) != 1
        ]
        return f" (with {', '.join(varying)})" * bool(varying)

    def texts(of: Iterable[Iterable[str]]) -> list[str]:
        found: dict[str, list[Launch]] = {}
        for (launch, _), own in zip(checked, of):
            for text in dict.fromkeys(own):
                found.setdefault(text, []).append(launch)
        return [text + which(some[0]) * (len(some) < len(checked)) for text, some in found.items()]

    constants = ", ".join(f"{name}={'|'.join(map(str, each))}" for name, each in values.items())
    grids = {
        ", ".join(map(show, launch.grid)).removesuffix(", 1").removesuffix(", 1") for launch, _ in checked
    }
    how = f" in {len(checked)} configurations" * (len(checked) > 1) + f" on the grid ({min(grids)})" * (
        len(grids) == 1
    )
    findings = (
        replace(f, message=f.message + which(launch)) for launch, each in checked for f in each.findings
    )
    return Verdict.of(
        _distinct(findings),
        texts([each.reason] if each.reason else [] for _, each in checked),
        assumptions=(
            f"launched at {place} for sm_{first.arch}{how}, with {constants}",
            *first.assumptions,
            *specialised(first),
            *texts(each.assumptions for _, each in checked),
        ),
        file=first.file,
        name=first.kernel,
        uncertified=_NO_CERTIFICATE,
    )
