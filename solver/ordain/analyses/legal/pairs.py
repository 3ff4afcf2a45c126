"""Two polyhedral files, of which the second should differ from the first in its schedule alone."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import reduce
from typing import Any, NamedTuple

import islpy as isl

from ordain.analyses.check import about
from ordain.analyses.problem import Posed, Problem
from ordain.model.program import Program
from ordain.model.schedule import NewSchedule
from ordain.model.terms import Var
from ordain.model.verdict import Verdict
from ordain.readers.schedule import run_of
from ordain.readers.scop import Scop, ScopStatement


class _Rescheduling(NamedTuple):
    schedule: NewSchedule | None
    """None where the files differ so much that their instances do not correspond."""
    differences: tuple[str, ...]
    """What changes besides the order. With any, the pair is not proved."""


def pose_pair(before: Scop, after: Scop, asked: Problem) -> Posed | Verdict:
    """The model that is `asked` about is the first file's, perhaps with some parameters fixed."""
    assert isinstance(asked.model, Program)
    schedule, differences = _rescheduling(before, after, asked.model)
    doubts = [f"more than the order changes: {'; '.join(differences)}"] * bool(differences)
    if schedule is None:
        return about(asked.model, Verdict.of((), doubts))
    problem = replace(asked, schedule=schedule, smt2=None if doubts else asked.smt2)
    return Posed(problem, finish=lambda verdict: verdict.doubted([*doubts, *after.gaps]))


def _rescheduling(before: Scop, after: Scop, program: Program) -> _Rescheduling:
    """The second file as a new schedule for `program`, which is the first."""
    if set(before.params) != set(after.params):
        return _Rescheduling(None, (f"the parameters differ: {_listed(before.params, after.params)}",))
    names = [[statement.name for statement in scop.statements] for scop in (before, after)]
    if set(names[0]) != set(names[1]):
        return _Rescheduling(None, (f"the statements differ: {_listed(*names)}",))
    twins = {statement.name: statement for statement in after.statements}
    pairs = [(statement, twins[statement.name]) for statement in before.statements]
    shared = before.context.intersect(after.context)
    if changes := tuple(change for old, new in pairs for change in _changes(old, new, shared)):
        return _Rescheduling(None, changes)
    differences = []
    if not before.context.is_equal(after.context):
        differences.append(f"the contexts differ: {before.context} and {after.context}")
    for name, layout in before.layouts.items():
        if after.layouts.get(name, layout) != layout:
            differences.append(f"the shape or type of {name} differs")
    runs = []
    for (old, new), statement in zip(pairs, program.statements):
        domain, times = old.domain.intersect_params(before.context), new.schedule
        if not domain.is_equal(new.domain.intersect_params(before.context)):
            differences.append(f"the domains of {old.name} differ")
            times = times.intersect_domain(new.domain)
        run = run_of(
            times.align_params(domain.get_space()),
            list(map(Var, statement.variables)),
            None,
            new.marks,
            domain,
        )
        runs.append((run.substitute(dict(program.fixed)),))
    return _Rescheduling(NewSchedule(tuple(runs)), tuple(differences))


def _listed(before: Any, after: Any) -> str:
    sides = (("first", before, after), ("second", after, before))
    return ", and ".join(
        f"only the {which} has {', '.join(only)}"
        for which, own, other in sides
        if (only := [name for name in own if name not in other])
    )


def _changes(old: ScopStatement, new: ScopStatement, context: Any) -> Iterator[str]:
    if len(old.variables) != len(new.variables):
        yield f"the domains of {old.name} differ in their number of iterators"
        return
    instances = old.domain.intersect(new.domain).intersect_params(context)
    first, second = _footprint(old, instances), _footprint(new, instances)
    arrays = sorted(
        {key[0] for key in first.keys() ^ second.keys()}
        | {key[0] for key in first.keys() & second.keys() if not first[key].is_equal(second[key])}
    )
    if arrays:
        yield f"the accesses of {old.name} to {', '.join(arrays)} differ"
    elif not _in_step(old, new, instances):
        yield f"the accesses of {old.name} differ in their number or order"
    elif old.text and new.text and _tokens(old) != _tokens(new):
        yield f"the bodies of {old.name} differ"


def _footprint(statement: ScopStatement, instances: Any) -> dict[tuple[Any, ...], Any]:
    """The cells that the instances touch, for each array and way of touching it."""
    groups: dict[tuple[Any, ...], list[Any]] = {}
    for touch in statement.touches:
        if not (cells := touch.cells.intersect_domain(instances)).is_empty():
            groups.setdefault(
                (touch.array, touch.mode, touch.certain, cells.dim(isl.dim_type.out)), []
            ).append(cells)
    return {key: reduce(isl.Map.union, parts) for key, parts in groups.items()}


def _in_step(old: ScopStatement, new: ScopStatement, instances: Any) -> bool:
    """With no body to go by, accesses are told by their place: exchanging two changes what is computed."""
    if old.text and new.text:
        return True
    return len(old.touches) == len(new.touches) and all(
        (a.mode, a.array) == (b.mode, b.array)
        and a.cells.intersect_domain(instances).is_equal(b.cells.intersect_domain(instances))
        for a, b in zip(old.touches, new.touches)
    )


def _tokens(statement: ScopStatement) -> list[str | int]:
    """Its body, with each iterator as its position."""
    words = re.findall(r"\w+|\S", statement.text)
    return [statement.variables.index(word) if word in statement.variables else word for word in words]
