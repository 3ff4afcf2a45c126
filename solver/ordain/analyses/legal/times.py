"""Runs as isl maps, and what must be added to a schedule that a user gave in isl notation."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

import islpy as isl

from ordain.engines.symbolic.lowering import Lowering
from ordain.model import isl_limits, terms
from ordain.model.errors import UndecidedError
from ordain.model.names import isl_names
from ordain.model.program import Program, Statement
from ordain.model.schedule import NewSchedule, Run
from ordain.model.terms import Formula, Var
from ordain.readers.schedule import run_of

_IN, _OUT, _SET = isl.dim_type.in_, isl.dim_type.out, isl.dim_type.set


class Times:
    """One program's instances and times, in isl. Whatever may run counts."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self._lowering = Lowering(isl_limits.SHARED, program.params, isl_names(program.params))

    def points(self, formula: Formula, variables: Sequence[str]) -> Any:
        return self._lowering.points(formula, tuple(map(Var, variables)))[1]

    def domain(self, statement: Statement) -> Any:
        return self.points(terms.conj(self.program.context, statement.domain), statement.variables)

    def of(self, statement: Statement, runs: Sequence[Run], length: int) -> Any:
        """The map from a statement's instances to their times, padded to one length."""
        time = [f"time.{level}" for level in range(length)]
        rank, cases = len(statement.loops), []
        for run in runs:
            given = terms.all_equal(list(map(Var, time)), run.time + (0,) * (length - len(run.time)))
            cases.append(terms.exists(*map(Var, run.hidden), terms.conj(run.when, given)))
        points = self.points(terms.disj(*cases), (*statement.variables, *time))
        relation = isl.Map.from_range(points).move_dims(_IN, 0, _OUT, 0, rank)
        return relation.intersect_domain(self.domain(statement))

    def covers(self, statement: Statement, run: Run) -> bool:
        return not run.hidden and self.domain(statement).is_subset(self.points(run.when, statement.variables))


def longest(schedule: NewSchedule) -> int:
    return max((len(run.time) for runs in schedule.runs for run in runs), default=0)


def completed(program: Program, schedule: NewSchedule) -> NewSchedule:
    """Without conditions that the domains imply, and with a time for each test that was given none."""
    tests = [k for k, s in enumerate(program.statements) if s.kind == "test" and not schedule.runs[k]]
    if not tests and all(run.when is True for runs in schedule.runs for run in runs):
        return schedule
    times = Times(program)
    runs = [
        tuple(replace(run, when=True) if times.covers(statement, run) else run for run in given)
        for statement, given in zip(program.statements, schedule.runs)
    ]
    for test in tests:
        runs[test] = _first_controlled(times, schedule, test)
    return replace(schedule, runs=tuple(runs), unscheduled_guards=frozenset(tests))


def _first_controlled(times: Times, schedule: NewSchedule, number: int) -> tuple[Run, ...]:
    program = times.program
    test = program.statements[number]
    rank = len(test.loops)
    controlled = [
        times.of(statement, runs, longest(schedule)).project_out(_IN, rank, len(statement.loops) - rank)
        for statement, runs in zip(program.statements, schedule.runs)
        if number in statement.tests and statement.computes and runs
    ]
    if not controlled:
        return ()
    try:
        first = reduce(isl.Map.union, controlled).lexmin()
    except isl.Error:
        message = f"nothing under {program.tuple_names[number]} (line {test.line}) is first; give it a time"
        raise UndecidedError(message) from None
    variables, params = list(map(Var, test.variables)), list(map(Var, program.params))
    return (run_of(first, variables, params, domain=times.domain(test)),)
