"""The base relations of a loop program."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from ordain.model import terms
from ordain.model.facts import Facts, Leaf, Space
from ordain.model.program import Access, Array, Program, Statement
from ordain.model.terms import Formula, Term, Var, conj, disj, xs, ys
from ordain.model.verdict import Instance

_MODES = {"reads": "read", "writes": "write", "atomics": "atomic"}
_KINDS = {"allocs": "alloc", "frees": "free", "records": "record", "waits": "wait"}


class ProgramFacts(Facts):
    """Space k is statement k of the program; the arrays follow."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self.params, self.context = program.params, program.context
        self._first = [_renamed(s, xs(len(s.loops))) for s in program.statements]
        self._second = [_renamed(s, ys(len(s.loops))) for s in program.statements]
        names, count = program.tuple_names, len(program.statements)
        self._steps = [
            Space(k, names[k], s.name, "instance", s.variables, s.domain, s.line)
            for k, s in enumerate(self._second)
        ]
        self._cells = {
            a.name: Space(
                k, names[k], a.name, "cell", tuple(f"o{n}" for n in range(len(a.shape))), True, a.line
            )
            for k, a in enumerate(program.arrays, count)
        }
        self.spaces = [*self._steps, *self._cells.values()]
        streams = [array.shape for array in program.arrays if array.kind == "stream"]
        self.queues = 1 + sum(math.prod(n if isinstance(n, int) else 1 for n in shape) for shape in streams)
        self._on_stream: dict[str | None, list[Space]] = {}
        for space, statement in zip(self._steps, program.statements):
            self._on_stream.setdefault(_queue(statement), []).append(space)

    def statement(self, space: Space) -> Statement:
        return self.program.statements[space.number]

    def instance(self, space: Space, index: Sequence[int]) -> Instance:
        statement, stream = self.statement(space), "host"
        if statement.stream:
            values = dict(zip(statement.variables, index))
            member = ", ".join(terms.show(terms.substitute(i, values)) for i in statement.stream.index)
            stream = f"{statement.stream.array}[{member}]" if member else statement.stream.array
        source = "".join(self._lines[space.line - 1 : space.line])
        return replace(super().instance(space, index), stream=stream, file=self.program.file, source=source)

    @cached_property
    def _lines(self) -> list[str]:
        return self.program.source.split("\n")

    def own_targets(self, leaf: Leaf, source: Space) -> Sequence[Space]:
        match leaf.name:
            case "declared":
                return list(self._cells.values())
            case "same_block":
                return [source]
            case "issued_before":
                return self._later(source, self._steps)
            case "same_stream":
                return self._on_stream[_queue(self.statement(source))]
            case "stream_order":
                return self._later(source, self._on_stream[_queue(self.statement(source))])
            case "host_order":
                return [] if self.statement(source).stream else self._later(source, self._steps)
            case "legacy_order":
                other = {"default": "blocking", "blocking": "default"}.get(self._role(source))
                return (
                    self._later(source, [s for s in self._steps if self._role(s) == other]) if other else []
                )
            case "joins":
                barriers = [s for s in self._steps if self.statement(s).kind == "barrier"]
                marked = self.statement(source).kind == "mark"
                return self._steps[source.number + 1 : source.number + 1 + marked] + self._later(
                    source, barriers
                )
            case "controls":
                return [s for s in self._steps if source.number in self.statement(s).tests]
        return sorted({self._cells[access.array] for access in self._accesses(leaf.name, source)})

    def own_block(self, leaf: Leaf, source: Space, target: Space) -> Formula:
        if leaf.name == "declared":
            return _in_bounds(self.program.array(target.label), ys(target.rank))
        if leaf.name == "same_block":
            return _same_block(self.program.array(target.label), leaf.args[0])
        if target.sort == "cell":
            return disj(*(a.cells for a in self._accesses(leaf.name, source) if a.array == target.label))
        a, b = self._first[source.number], self._second[target.number]
        match leaf.name:
            case "same_stream":
                return _same_stream(a, b)
            case "stream_order":
                return conj(_same_stream(a, b), _runs_before(a, b))
            case "host_order":
                return _runs_before(a, b)
            case "joins" if b.kind == "join":
                return terms.all_equal(xs(source.rank), ys(target.rank))
            case "controls":
                return terms.all_equal(xs(source.rank), ys(source.rank))
            case "issued_before" | "legacy_order" | "joins":
                return terms.lex_less(a.time, b.time)
        raise KeyError(leaf.name)

    def _accesses(self, relation: str, source: Space) -> list[Access]:
        statement = self._first[source.number]
        stream, event = (
            [Access.at("index", place.array, place.index)] if place else []
            for place in (statement.stream, statement.event)
        )
        if relation == "indexes":
            return [*statement.accesses, *stream, *event]
        if relation in _MODES:
            return [access for access in statement.accesses if access.mode == _MODES[relation]]
        if statement.kind != _KINDS[relation]:
            return []
        return event or [access for access in statement.accesses if access.mode == "write"]

    def _role(self, space: Space) -> str:
        stream = self.statement(space).stream
        return self.program.array(stream.array).role if stream else ""

    def _later(self, source: Space, candidates: list[Space]) -> list[Space]:
        """Those that the outermost constants of the times do not already put earlier."""
        start = self.statement(source).time[:1]
        return [
            s
            for s in candidates
            if terms.lex_less(self.statement(s).time[:1], start) is not True or not start
        ]


def _renamed(statement: Statement, coordinates: tuple[Var, ...]) -> Statement:
    return statement.substitute(dict(zip(statement.variables, coordinates)))


def _queue(statement: Statement) -> str | None:
    return statement.stream.array if statement.stream else None


def _same_stream(a: Statement, b: Statement) -> Formula:
    return terms.all_equal(a.stream.index, b.stream.index) if a.stream and b.stream else True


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
