"""One program, loaded once, under any number of candidate schedules."""

from __future__ import annotations

import uuid
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, lru_cache, partial, reduce
from itertools import accumulate
from typing import Any, NamedTuple

from ordain.algebra.rules import RuleSet
from ordain.analyses.legal.code import loops_text, schedule_map
from ordain.analyses.legal.nest import Nest
from ordain.analyses.legal.private import private_note
from ordain.analyses.legal.quick import QuickJudge
from ordain.analyses.legal.repair import repaired
from ordain.analyses.legal.steps import applied
from ordain.analyses.legal.times import completed
from ordain.analyses.legal.verdicts import LoopVerdict, as_loop_verdict, framed, judge_schedule
from ordain.analyses.problem import Posed, Problem, answer
from ordain.model import progress
from ordain.model.errors import Position, UndecidedError
from ordain.model.files import PathLike
from ordain.model.program import Program
from ordain.model.schedule import NewSchedule, precedes
from ordain.model.verdict import ApplySteps, Decided, Finding, Verdict
from ordain.readers.schedule import read_schedule
from ordain.readers.steps import Step, written


class Notation(NamedTuple):
    """A schedule in isl notation, and the file that it came from."""

    text: str
    file: str = "<schedule>"


Candidate = Notation | list[Step]


class LegalityChecker:
    """It pickles without its dependences. A process that receives it several times works them out once."""

    def __init__(self, program: Program, rules: RuleSet, reductions: bool) -> None:
        self.program, self.rules, self.reductions = program, rules, reductions
        self._token = uuid.uuid4().hex
        self._notes = private_note(program)

    def __reduce__(self) -> tuple[Any, ...]:
        return _received, (self._token, self.program, self.rules, self.reductions)

    @cached_property
    def _start(self) -> Nest:
        return Nest.of(self.program)

    @cached_property
    def _strict(self) -> QuickJudge:
        return QuickJudge(self.program, self.rules, reductions=False)

    @cached_property
    def _quick(self) -> QuickJudge:
        return QuickJudge(self.program, self.rules, reductions=True) if self.reductions else self._strict

    def outline(self, candidate: Candidate) -> Verdict:
        """The verdict with no certificate, and without its findings where they were not needed for it."""
        schedule = self.schedule(candidate)
        kept = self._quick.keeps(schedule)
        strictly = self._strict.keeps(schedule) if kept and self.reductions else kept
        if strictly is None:
            return self.verdict(candidate)
        return framed(self.program, schedule, Verdict("proved" if kept else "violated"), kept != strictly)

    def verdict(self, candidate: Candidate, *, certify: bool = False) -> Verdict:
        return answer(self.pose(candidate, certify), judge_schedule)

    def pose(
        self, candidate: Candidate, certify: bool, smt2: PathLike | None = None, loops: bool = False
    ) -> Posed:
        schedule = self.schedule(candidate)
        problem = Problem(self.program, self.rules, certify, smt2, schedule, self.reductions)
        return Posed(problem, finish=partial(self._explained, candidate, schedule, loops))

    def _explained(
        self, candidate: Candidate, schedule: NewSchedule, loops: bool, plain: Verdict
    ) -> LoopVerdict:
        steps = [] if isinstance(candidate, Notation) else candidate
        nests = (
            [] if isinstance(candidate, Notation) else list(accumulate(steps, applied, initial=self._start))
        )
        verdict = as_loop_verdict(plain)
        progress.publish(Decided(verdict))
        if steps and verdict.findings:
            better = repaired(self._start, steps, lambda nest: self._quick.keeps(nest.schedule) is True)
            repair = better and written(better)
            remedy = ApplySteps(repair) if repair else None
            findings = (replace(f, step=_culprit(f, steps, nests), remedy=remedy) for f in plain.findings)
            verdict = replace(verdict, findings=tuple(findings), repair=repair or None)
        if loops:
            with suppress(UndecidedError):  # loops that isl cannot print have a verdict all the same
                text = loops_text(self.program, schedule, nests[-1] if nests else None)
                verdict = replace(
                    verdict, loops=text, schedule=str(schedule_map(self.program, schedule, True))
                )
        return verdict

    def schedule(self, candidate: Candidate) -> NewSchedule:
        if isinstance(candidate, Notation):
            given = read_schedule(candidate.text, self.program, Position(candidate.file))
            schedule = completed(self.program, given)
        else:
            schedule = reduce(applied, candidate, self._start).schedule
        return replace(schedule, assumptions=schedule.assumptions + self._notes)


@lru_cache(maxsize=8)
def _received_as(token: str) -> list[LegalityChecker]:
    return []


def _received(token: str, program: Program, rules: RuleSet, reductions: bool) -> LegalityChecker:
    if not (known := _received_as(token)):
        known.append(LegalityChecker(program, rules, reductions))
    return known[0]


def _culprit(finding: Finding, steps: Sequence[Step], nests: Sequence[Nest]) -> str | None:
    """The step after which the witness's two instances were never in order again."""
    if len(finding.instances) != 2:
        return None
    for done in reversed(range(len(nests))):
        runs = nests[done].schedule.runs
        pair = [
            run.substitute({**finding.params, **dict(zip(instance.variables, instance.index))})
            for instance in finding.instances
            for run in runs[instance.number]
        ]
        if len(pair) == 2 and precedes(*pair) is True:
            return str(steps[done]) if done < len(steps) else None
    return None
