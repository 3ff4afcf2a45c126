"""The base relations of a loop program."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import cache, cached_property
from typing import Any, cast

from ordain.model import named_values, terms
from ordain.model.facts import UNIT, Facts, Leaf, Space
from ordain.model.program import Access, Array, Place, Program, Statement
from ordain.model.terms import Formula, Term, Var, conj, disj, xs, ys
from ordain.model.verdict import Instance

_MODES = {"reads": "read", "writes": "write", "atomics": "atomic"}
_KINDS = {"allocs": "alloc", "frees": "free", "records": "record", "waits": "wait"}
_POOLING = {
    "acquires": (("acquire",), "buffer"),
    "releases": (("release",), "buffer"),
    "pools": (("acquire", "release"), "stream"),
}


class ProgramFacts(Facts):
    """Space k is statement k of the program; the arrays follow."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self.params, self.context = program.params, program.context
        names, count = program.tuple_names, len(program.statements)
        self._steps = [
            Space(k, names[k], s.name, "instance", s.variables, _domain(s), s.line)
            for k, s in enumerate(program.statements)
        ]
        self._cells = {
            a.name: Space(
                k, names[k], a.name, "cell", tuple(f"o{n}" for n in range(len(a.shape))), True, a.line
            )
            for k, a in enumerate(program.arrays, count)
        }
        self.spaces = [*self._steps, *self._cells.values()]
        self.has_actors = program.has_actors
        self.queues = (1 + _count(program, "stream")) * (1 + _count(program, "actor"))
        self._from_start: dict[int | None, Sequence[Space]] = {}
        self._accessed: dict[tuple[Leaf, Space], list[Access]] = {}
        self._lex_less = cache(terms.lex_less)
        self._on_stream: dict[Hashable, list[Space]] = {}
        for space, statement in zip(self._steps, program.statements):
            self._on_stream.setdefault(_queue(statement), []).append(space)

    @cached_property
    def _first(self) -> list[Statement]:
        return [_renamed(s, xs(len(s.loops))) for s in self.program.statements]

    @cached_property
    def _second(self) -> list[Statement]:
        return [_renamed(s, ys(len(s.loops))) for s in self.program.statements]

    def statement(self, space: Space) -> Statement:
        return self.program.statements[space.number]

    def instance(self, space: Space, index: Sequence[int]) -> Instance:
        statement = self.statement(space)
        values = dict(zip(statement.variables, index))
        lanes = (place.spelled(values) for place in (statement.actor, statement.stream) if place)
        stream = ".".join(lanes) or "host"
        source = "".join(self._lines[space.line - 1 : space.line])
        return replace(
            super().instance(space, index),
            stream=stream,
            file=self.program.file,
            source=source,
            calls=statement.calls,
        )

    def value_cases(self, source: Space, target: Space) -> Sequence[tuple[int, int]]:
        return named_values.value_cases(self.statement(source), self.statement(target))

    def named(self, space: Space, index: Sequence[int], reading: bool) -> Sequence[tuple[Leaf, Place | None]]:
        statement = self.statement(space)
        instance = statement.substitute(dict(zip(statement.variables, index)))
        side = named_values.reads if reading else named_values.changes
        return [(Leaf("access", (k,)), access.value) for k, access in side(instance)]

    def allows(self, rule: str, space: Space) -> bool:
        return space.sort == "instance" and rule in self.statement(space).allows

    @cached_property
    def _lines(self) -> list[str]:
        return self.program.source.split("\n")

    def follows_listing(self, leaf: Leaf, source: Space) -> frozenset[Space]:
        if self.has_actors or self.pair_by_pair or source.sort != "instance":
            return frozenset()
        statement = self.statement(source)
        if leaf.name == "sequenced_before" and not any(loop.parallel for loop in statement.loops):
            return self._every_step
        return (
            self._on_fixed_stream.get(statement.stream, frozenset())
            if leaf.name == "same_stream"
            else frozenset()
        )

    @cached_property
    def _every_step(self) -> frozenset[Space]:
        return frozenset(self._steps)

    @cached_property
    def _on_fixed_stream(self) -> dict[Place | None, frozenset[Space]]:
        found: dict[Place | None, list[Space]] = {}
        for space, statement in zip(self._steps, self.program.statements):
            if not statement.stream or all(isinstance(index, int) for index in statement.stream.index):
                found.setdefault(statement.stream, []).append(space)
        return {stream: frozenset(spaces) for stream, spaces in found.items()}

    def own_targets(self, leaf: Leaf, source: Space) -> Sequence[Space]:
        match leaf.name:
            case "declared":
                return list(self._cells.values())
            case "scratch":
                return [self._cells[array.name] for array in self.program.arrays if array.local]
            case "other_value":
                return [s for s in self._steps if leaf.args in self.value_cases(source, s)]
            case "same_block":
                return [source]
            case "listed_before" | "sequenced_before":
                return self._later(source)
            case "same_actor":
                return [s for s in self._steps if _actor(self.statement(s)) == _actor(self.statement(source))]
            case "same_stream":
                return self._on_stream[_queue(self.statement(source))]
            case "on_host" | "on_default" | "on_blocking":
                return [s for s in self._steps if f"on_{self._role(s)}" == leaf.name]
            case "device_syncs":
                return [s for s in self._steps if self.statement(s).kind == "barrier"]
            case "marked":
                return [self._steps[source.number + 1]] if self.statement(source).kind == "mark" else []
            case "defers" if self.statement(source).kind == "hold":
                return [next(s for s in self._steps[source.number :] if self.statement(s).kind == "release")]
            case "defers":
                return []
            case "matched":
                return [s for s in self._steps if (source.number, s.number) in self.program.matching]
            case "controls":
                return [s for s in self._steps if source.number in self.statement(s).tests]
        return sorted({self._cells[access.array] for access in self._accesses(leaf, source)})

    def own_block(self, leaf: Leaf, source: Space, target: Space) -> Formula:
        if leaf.name == "declared":
            return _in_bounds(self.program.array(target.label), ys(target.rank))
        if leaf.name == "same_block":
            return _same_block(self.program.array(target.label), leaf.args[0])
        if target.sort == "cell" and source is not UNIT:
            return disj(*(a.cells for a in self._accesses(leaf, source) if a.array == target.label))
        if source is UNIT:
            return True
        a, b = self._first[source.number], self._second[target.number]
        match leaf.name:
            case "listed_before":
                return self._lex_less(a.time, b.time)
            case "sequenced_before" if not any(loop.parallel for loop in a.loops):
                return conj(_same(a.actor, b.actor), self._lex_less(a.time, b.time))
            case "sequenced_before":
                return conj(_same(a.actor, b.actor), _runs_before(a, b))
            case "same_actor":
                return _same(a.actor, b.actor)
            case "same_stream":
                return conj(_same(a.actor, b.actor), _same(a.stream, b.stream))
            case "marked" | "controls" | "defers":
                return terms.all_equal(xs(source.rank), ys(source.rank))
            case "matched":
                return self.program.matching[source.number, target.number]
            case "other_value":
                return named_values.other_value(
                    *(s.accesses[cast(int, k)] for s, k in zip((a, b), leaf.args))
                )
        raise KeyError(leaf.name)

    def _accesses(self, leaf: Leaf, source: Space) -> list[Access]:
        if (leaf, source) not in self._accessed:
            self._accessed[leaf, source] = self._accesses_of(leaf, source)
        return self._accessed[leaf, source]

    def _accesses_of(self, leaf: Leaf, source: Space) -> list[Access]:
        relation, statement = leaf.name, self._first[source.number]
        if relation in named_values.RELATIONS:
            return named_values.accesses(leaf, statement)
        if relation == "indexes":
            return [*statement.accesses, *_indexing(statement.actor, statement.stream, statement.event)]
        if relation in _MODES:
            return [access for access in statement.accesses if access.mode == _MODES[relation]]
        if relation in _POOLING:
            kinds, sort = _POOLING[relation]
            named = statement.accesses if statement.kind in kinds else ()
            return [access for access in named if self.program.array(access.array).kind == sort]
        if statement.kind != _KINDS[relation]:
            return []
        return _indexing(statement.event) or [
            access for access in statement.accesses if access.mode == "write"
        ]

    def _role(self, space: Space) -> str:
        stream = self.statement(space).stream
        return self.program.array(stream.array).role if stream else "host"

    def _later(self, source: Space) -> Sequence[Space]:
        """The statements that the outermost constants of the times do not already put earlier."""
        start = self._starts[source.number]
        if start not in self._from_start:
            others = zip(self._steps, self._starts)
            self._from_start[start] = tuple(
                s for s, other in others if None in (start, other) or start <= other
            )
        return self._from_start[start]

    @cached_property
    def _starts(self) -> list[Any]:
        return [s.time[0] if s.time and isinstance(s.time[0], int) else None for s in self.program.statements]


def _count(program: Program, kind: str) -> int:
    """How many streams or actors there are, with a symbolic extent counted as 1."""
    shapes = (array.shape for array in program.arrays if array.kind == kind)
    return sum(math.prod(n if isinstance(n, int) else 1 for n in shape) for shape in shapes)


def _indexing(*places: Place | None) -> list[Access]:
    return [Access.at("index", place.array, place.index) for place in places if place]


def _domain(statement: Statement) -> Formula:
    return terms.substitute(statement.domain, dict(zip(statement.variables, ys(len(statement.loops)))))


def _renamed(statement: Statement, coordinates: tuple[Var, ...]) -> Statement:
    return statement.substitute(dict(zip(statement.variables, coordinates)))


def _actor(statement: Statement) -> str | None:
    return statement.actor.array if statement.actor else None


def _queue(statement: Statement) -> Hashable:
    return _actor(statement), statement.stream and statement.stream.array


def _same(a: Place | None, b: Place | None) -> Formula:
    return a.array == b.array and terms.all_equal(a.index, b.index) if a and b else a is b


def _runs_before(a: Statement, b: Statement) -> Formula:
    """Issue order, less the pairs that different iterations of a parallel loop leave unordered."""
    parallel = {loop.level: loop for loop in a.loops if loop.parallel}
    cases = []
    for level, case in terms.first_differences(a.time, b.time):
        if level not in parallel:
            cases.append(case)
        elif case is not False and (window := parallel[level].window):
            cases.append(conj(case, terms.le(terms.add(a.time[level], window), b.time[level])))
    return disj(*cases)


def _in_bounds(array: Array, index: Sequence[Term]) -> Formula:
    return conj(*(conj(terms.le(0, i), terms.lt(i, n)) for i, n in zip(index, array.shape) if n is not None))


def _same_block(array: Array, size: Any) -> Formula:
    def block(index: Sequence[Term]) -> Term:
        flat: Term = 0
        for i, extent in zip(index, array.shape):
            stride = terms.Opaque(f"the shape of {array.name}", array.line) if extent is None else extent
            flat = terms.add(terms.mul(flat, stride), i)
        return terms.div(flat, size)

    return terms.eq(block(xs(len(array.shape))), block(ys(len(array.shape))))
