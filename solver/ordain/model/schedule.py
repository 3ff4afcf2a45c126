"""A new schedule for a program: when each instance of each statement runs."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from ordain.model import terms
from ordain.model.program import Program
from ordain.model.terms import Formula, Term, Var, conj, disj


class Mark(NamedTuple):
    """Times that first differ at `level` are unordered, unless they lie `window` or more apart there."""

    level: int
    window: int | None = None


@dataclass(frozen=True)
class Run:
    """An instance runs at `time` for each value of the `hidden` variables that satisfies `when`.

    Terms are over the program's parameters, the statement's loop variables and `hidden`, whose
    names hold a dot. With no `when` and no `hidden`, this is a plain function from instances to times.
    """

    time: tuple[Term, ...]
    when: Formula = True
    hidden: tuple[str, ...] = ()
    marks: tuple[Mark, ...] = ()

    def substitute(self, values: Mapping[str, Term]) -> Run:
        time = tuple(terms.substitute(part, values) for part in self.time)
        return replace(self, time=time, when=terms.substitute(self.when, values))

    def apart(self, suffix: str) -> Run:
        """The same run with its hidden variables renamed, to stand in one formula with another."""
        names = {name: Var(name + suffix) for name in self.hidden}
        return replace(self.substitute(names), hidden=tuple(var.name for var in names.values()))


@dataclass(frozen=True)
class NewSchedule:
    """Times are compared lexicographically, the shorter padded with zeros; equal ones run in parallel."""

    runs: tuple[tuple[Run, ...], ...]
    """For each statement of the program, every way in which its instances run. None at all loses them."""
    unscheduled_guards: frozenset[int] = frozenset()
    """Tests that were given no time of their own. Each has that of the first statement which it
    controls and runs just ahead of it; where it controls nothing it is not missed."""
    assumptions: tuple[str, ...] = ()


class Rescheduled(NamedTuple):
    """What a verdict of `legal` is about."""

    program: Program
    schedule: NewSchedule


def levels(a: Run, b: Run) -> Iterator[tuple[Term, Term, int | None]]:
    """The two times level by level, with how far ahead `b` must be there to be ordered; None for never."""
    for level in range(max(len(a.time), len(b.time))):
        first, second = (run.time[level] if level < len(run.time) else 0 for run in (a, b))
        windows = [mark.window for mark in a.marks + b.marks if mark.level == level]
        yield first, second, None if None in windows else max(filter(None, windows), default=1)


def precedes(a: Run, b: Run) -> Formula:
    """That the time of `a` is sure to be over before that of `b` starts."""
    agree: Formula = True
    cases = []
    for first, second, lead in levels(a, b):
        if lead is not None:
            cases.append(conj(agree, terms.le(terms.add(first, lead), second)))
        if (agree := conj(agree, terms.eq(first, second))) is False:
            break
    return disj(*cases)


def coincide(a: Run, b: Run) -> Formula:
    return conj(*(terms.eq(first, second) for first, second, _ in levels(a, b)))


def both_run(a: Run, b: Run, condition: Formula) -> Formula:
    """That two runs, whose hidden variables are apart, take place and satisfy a condition."""
    return terms.exists(*map(Var, a.hidden + b.hidden), conj(a.when, b.when, condition))
