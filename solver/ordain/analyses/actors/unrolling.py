"""A program with actors at fixed sizes, as a trace."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import islice, product
from typing import Any

import islpy as isl

from ordain.engines.smt.concrete import solutions
from ordain.engines.symbolic.lowering import Lowering
from ordain.model import isl_limits, terms
from ordain.model.actor_builder import ActorBuilder
from ordain.model.errors import InputError, Position, UndecidedError
from ordain.model.program import Access, Place, Program, Statement
from ordain.model.program_facts import ProgramFacts
from ordain.model.sync import EVERY_MEMBER, Sync
from ordain.model.terms import Formula, Var
from ordain.model.trace import HOST, Box, Named, Site, TraceData
from ordain.model.verdict import Instance

STRAYS = "an index of a barrier, a group or an actor is out of bounds"
MAX_STEPS = 100_000
_MAX_CELLS = 10_000


class Unroller:
    def __init__(self, program: Program) -> None:
        self._program, self._facts = program, ProgramFacts(program)
        self._lowering = Lowering(isl_limits.context(), (), ())
        self._boxes: dict[tuple[Formula, int], list[Any]] = {}
        self.exact = not any(
            terms.is_opaque(part)
            for s in program.statements
            for part in (s.domain, *(a.cells for a in s.accesses))
        )
        """Whether the traces have all that happens. They leave out what depends on data."""
        self.unsure = {
            a.array
            for s in program.statements
            for a in s.accesses
            if a.mode == "write" and (terms.is_opaque(s.domain) or terms.is_opaque(a.cells))
        }
        """The buffers of which they leave out some write."""

    def trace(self, sizes: Mapping[str, int]) -> TraceData:
        """Its `instances` say which instance each step is. Raises UndecidedError where it is too long."""
        program = self._program.specialise(sizes)
        steps = list(islice(self._instances(program), MAX_STEPS + 1))
        if len(steps) > MAX_STEPS:
            raise UndecidedError(f"a run has over {MAX_STEPS:,} steps")
        steps.sort(key=lambda step: step[0].time)
        builder, instances = ActorBuilder(name=program.name), list[Instance]()
        for array in program.arrays:
            if None not in array.shape:
                builder.buffer(
                    array.name, [max(0, _number(extent)) for extent in array.shape], scratch=array.local
                )
        for step, number, index in steps:
            instances.append(self._facts.instance(self._facts.spaces[number], index))
            try:
                self._issue(builder, program, step)
            except InputError as error:
                at = "".join(f", {name}={value}" for name, value in sizes.items())
                raise InputError(
                    f"{error.message}: {instances[-1]}{at}", Position(program.file, step.line)
                ) from None
        return replace(builder.build(), file=program.file, instances=instances)

    def _instances(self, program: Program) -> Iterator[tuple[Statement, int, tuple[int, ...]]]:
        for number, statement in enumerate(program.statements):
            if not terms.is_opaque(statement.domain):
                bare = replace(statement, domain=True, caveats=())
                for index in solutions(statement.domain, list(map(Var, statement.variables))):
                    yield bare.substitute(dict(zip(statement.variables, index))), number, index

    def _issue(self, builder: ActorBuilder, program: Program, step: Statement) -> None:
        assert step.actor
        builder.actor, site = _name(step.actor), Site(program.file, step.line)
        places: dict[str, list[Any]] = {"read": [], "write": [], "atomic": []}
        for access in step.accesses:
            if access.mode != "index":
                found = self._places(program, access)
                places[access.mode] += (
                    [Named(p, _name(access.value)) for p in found] if access.value else found
                )
        strays = [
            *(a for a in step.accesses if a.mode == "index"),
            Access.at("index", step.actor.array, step.actor.index),
        ]
        outside = [box for a in strays for box in self._places(program, a) if not _is_inside(box, program)]
        reads, writes, atomics = places["read"] + outside, places["write"], places["atomic"]
        if not step.sync or outside:
            if step.sync:
                builder.gap(STRAYS)
            builder.op(step.name, HOST, reads, writes, atomics, site=site)
            return
        action, target, given, in_group, _ = step.sync
        values: Any = [value if isinstance(value, str) else _number(value) for value in given]
        group, name = _name(in_group) if in_group else None, target and _name(target)
        if group and in_group and group not in builder.groups:
            builder.group(group, program.array(in_group.array).role == "ordered")
        if action in ("arrive", "signal", "parity", "phase") and name not in builder.barriers:
            builder.barrier(name, _number(program.array(target.array).count))
        match action:
            case "" | "signal":
                nbytes = -values[1] if values else 1
                builder.check_asynchronous(HOST, group, name, nbytes)
                builder.op(step.name, HOST, reads, writes, atomics, site=site)
                builder.runs_in(group, name, nbytes)
            case "arrive" if group:
                builder.op(step.name, HOST, reads, writes, atomics, site=site)
                builder.syncs[builder.count - 1] = Sync(action, name, tuple(values), group)
            case "arrive":
                builder.arrive(HOST, name, *values, site=site)
            case "parity" | "phase":
                builder.wait_for_phase(HOST, name, **{action: values[0]}, site=site)
            case "commit" if group:
                builder.commit(group, site=site)
            case "pending" if group:
                builder.wait_for_group(group, None if values[0] == EVERY_MEMBER else values[0], site=site)
            case "collective":
                builder.collective(values[0], HOST, _team(target), reads, writes, values[1], group, site=site)
            case _:
                builder.message(action, values[0], HOST, name, reads + writes, values[1], group, site=site)
        if action in ("send", "recv", "collective"):  # the cells that depend on data count too
            builder.syncs[builder.count - 1] = builder.syncs[builder.count - 1]._replace(values=tuple(values))

    def _places(self, program: Program, access: Access) -> list[Any]:
        shape = program.array(access.array).shape
        if (
            access.index is not None
            and all(isinstance(at, int) for at in access.index)
            and access.cells is not False
        ):
            index = tuple(map(_number, access.index))
            if None in shape:  # a variable's private copy
                return [f"{access.array}{list(index)}"]
            return [Box(access.array, index, tuple(at + 1 for at in index))]
        if (key := (access.cells, len(shape))) not in self._boxes:
            self._boxes[key] = _boxes(self._lowering.points(access.cells, terms.ys(len(shape)))[0])
        return [Box(access.array, lower, upper) for lower, upper in self._boxes[key]]


def _boxes(cells: Any) -> list[tuple[tuple[int, ...], tuple[int, ...]]]:
    if cells.is_empty():
        return []
    axes = range(cells.dim(isl.dim_type.set))
    pieces = [
        isl.Set.from_basic_set(piece) for piece in cells.coalesce().get_basic_sets() if not piece.is_empty()
    ]
    if len(pieces) == 1 and pieces[0].is_box() and not pieces[0].get_basic_sets()[0].dim(isl.dim_type.div):
        lower = tuple(pieces[0].dim_min_val(k).to_python() for k in axes)
        return [(lower, tuple(pieces[0].dim_max_val(k).to_python() + 1 for k in axes))]
    points: list[tuple[int, ...]] = []

    def note(point: Any) -> None:
        if len(points) == _MAX_CELLS:
            raise UndecidedError(f"a strided access has over {_MAX_CELLS:,} cells")
        points.append(tuple(point.get_coordinate_val(isl.dim_type.set, k).to_python() for k in axes))

    cells.foreach_point(note)
    return [(point, tuple(at + 1 for at in point)) for point in points]


def _is_inside(box: Box, program: Program) -> bool:
    shape = program.array(box.buffer).shape
    return all(low >= 0 and high <= _number(n) for low, high, n in zip(box.lower, box.upper, shape))


def _number(term: Any) -> int:
    if not isinstance(term, int):
        raise UndecidedError(f"`{terms.show(term)}` has no value")
    return int(term)


def _name(place: Place) -> str:
    return f"{place.array}{list(map(_number, place.index))}" if place.index else place.array


def _team(team: Place) -> list[str]:
    index = list(map(_number, team.index))
    axes = (range(first, last + 1, step) for first, last, step in zip(index[::3], index[1::3], index[2::3]))
    return [_name(Place(team.array, member)) for member in product(*axes)]
