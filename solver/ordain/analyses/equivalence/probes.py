"""The last value of one cell at fixed sizes, by following the dataflow back, for programs too long to run."""

from __future__ import annotations

import random
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

import islpy as isl

from ordain.analyses.equivalence.dataflow import Graph, Initial, Node
from ordain.analyses.equivalence.instances import Budget, Evaluator, compiled, each
from ordain.analyses.equivalence.runs import NUMBER, Cell, Pool, Starts, Write
from ordain.engines.symbolic.witness import smallest
from ordain.model.isl_terms import formula_of, terms_of
from ordain.model.terms import Var
from ordain.model.values import Apply, Index, Literal

Point = tuple[int, ...]
"""The sizes, and then an instance."""
_SET, _PARAM = isl.dim_type.set, isl.dim_type.param
_RANDOM = 24


class Sources:
    """Where an instance of a node that moves gets its value."""

    def __init__(self, graph: Graph) -> None:
        self._graph, self._params, self._ways = graph, graph.params, cache(self._compiled_edges)

    def of(self, node: Node, point: Point) -> tuple[Node, Point]:
        target, moved = next((target, moved) for test, target, moved in self._ways(node) if test(point))
        return target, (*point[: len(self._params)], *moved(point))

    def _compiled_edges(self, node: Node) -> list[tuple[Evaluator, Node, Evaluator]]:
        names = (*self._params, *node.scope.variables)
        sizes, own = (list(map(Var, some)) for some in (self._params, node.scope.variables))
        return [
            (
                compiled(formula_of(relation.domain(), own, sizes), names),
                target,
                each(terms_of(isl.PwMultiAff.from_map(relation), own, sizes), names),
            )
            for target, relation in self._graph.edges(node)
        ]


class Probe:
    def __init__(self, graph: Graph, starts: Starts) -> None:
        self._graph, self._params, self._starts = graph, graph.params, starts
        self._source, self._terms = Sources(graph).of, cache(self._compiled_term)

    def last(
        self, result: Node, sizes: Point, cell: Cell, pool: Pool, budget: Budget
    ) -> tuple[int, Write | None]:
        """The value of a cell of a result, and the write that leaves it."""
        start = result, (*sizes, *cell[1])
        node, point = self._source(*start) if result.moves else start
        known: dict[tuple[Node, Point], int] = {}
        stack = [start]
        while stack:
            budget.spend(2)
            top = stack[-1]
            needs = [self._source(*top)] if top[0].moves else [(arg, top[1]) for arg in _operands(top[0])]
            if missing := [need for need in needs if need not in known]:
                stack += missing
            else:
                args = tuple(known[need] for need in needs)
                known[stack.pop()] = args[0] if top[0].moves else self._made(*top, args, pool)
        value, writer = known[start], node.definition
        if writer is None:
            return value, None
        return value, Write(value, writer.number, point[len(sizes) :][: len(writer.statement.loops)])

    def cells(self, name: str, sizes: Point) -> Iterator[Cell]:
        """Some of those that it writes: the corners of each statement's, and others at random."""
        draw, graph = random.Random(0), self._graph
        for definition in graph.definitions.writers.get(name, ()):
            written = graph.mapping(graph.root(definition).scope, definition.cells.index).range()
            for axis, size in enumerate(sizes):
                written = written.fix_val(_PARAM, axis, size)
            written = written.project_out(_PARAM, 0, len(sizes))
            if not written.is_empty() and written.is_bounded():
                first, last = smallest(written.lexmin()), smallest(written.lexmax())
                yield from ((name, index) for index in (first, last))
                for _ in range(_RANDOM):
                    yield name, tuple(draw.randint(*sorted(ends)) for ends in zip(first, last))

    def _compiled_term(self, node: Node) -> Evaluator:
        return compiled(node.value.term, (*self._params, *node.scope.variables))

    def _made(self, node: Node, point: Point, args: tuple[int, ...], pool: Pool) -> int:
        count = len(self._params)
        match node.value:
            case Apply(op, _, type):
                return pool.make(op, type, args)
            case Literal(text, type):
                return pool.make(NUMBER, type, detail=text)
            case Index():
                return pool.make(NUMBER, "", detail=int(self._terms(node)(point)))
            case Initial(array, start):
                return self._starts.of((array, point[count:]), start, point[:count], pool)
        return pool.unknown()


def _operands(node: Node) -> Sequence[Any]:
    return node.args if isinstance(node.value, Apply) else ()
