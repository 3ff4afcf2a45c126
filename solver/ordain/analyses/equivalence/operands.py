"""Guesses at how the arguments of two commutative operators pair, from their look at one instance."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable
from functools import cache
from typing import Any

import islpy as isl

from ordain.analyses.equivalence.dataflow import Graph, Initial, Node, number_of
from ordain.analyses.equivalence.definitions import Load
from ordain.analyses.equivalence.probes import Point, Sources
from ordain.model import terms
from ordain.model.values import COMMUTATIVE, Apply, Index

_DEPTH, _COPIES = 5, 12


def same_operator(a: Node, b: Node) -> bool:
    if not (isinstance(a.value, Apply) and isinstance(b.value, Apply)) or a.moves or b.moves:
        return False
    return (a.value.op, a.value.type, len(a.args)) == (b.value.op, b.value.type, len(b.args))


class Guesser:
    """A `careful` one also unfolds the arguments' values a few operators deep."""

    def __init__(
        self, old: Graph, new: Graph, may_agree: Callable[[Node, Node], bool], careful: bool
    ) -> None:
        self._graphs, self._may_agree, self._careful = (old, new), may_agree, careful
        self._sources = {graph: Sources(graph) for graph in (old, new)}
        self._unfolded = cache(self._unfold)

    def order(self, a: Node, b: Node, relation: Any) -> tuple[bool, float]:
        """Whether they pair crosswise, and how much better that looks."""
        point, count = relation.wrap().flatten().sample_point(), len(self._graphs[0].params)
        sizes = tuple(point.get_coordinate_val(isl.dim_type.param, k).to_python() for k in range(count))
        both = [
            point.get_coordinate_val(isl.dim_type.set, k).to_python()
            for k in range(a.scope.rank + b.scope.rank)
        ]
        points = (*sizes, *both[: a.scope.rank]), (*sizes, *both[a.scope.rank :])

        @cache
        def likeness(p: Node, q: Node) -> float:
            if p.moves or q.moves:
                return self._kinship(p, q, points)
            if same_operator(p, q):
                return 1 + max(ways(p, q))
            return 1 if self._may_agree(p, q) else -math.inf

        def ways(p: Node, q: Node) -> list[float]:
            orders = (q.args, q.args[::-1]) if p.value.op in COMMUTATIVE and len(q.args) == 2 else (q.args,)
            return [sum(map(likeness, p.args, others)) for others in orders]

        straight, crossed = ways(a, b)
        return crossed > straight, math.inf if -math.inf in (straight, crossed) else abs(straight - crossed)

    def _kinship(self, p: Node, q: Node, points: tuple[Point, Point]) -> float:
        sides = list(zip(self._graphs, (p, q), points))
        first, second = (graph.origins(node) for graph, node, _ in sides)
        score = 4 * len(first & second) / max(1, len(first | second))
        if isinstance(p.value, Load) and isinstance(q.value, Load):
            cells = {tuple(_at(*side, i) for i in side[1].value.index) for side in sides}
            score += 2 * (p.value.array == q.value.array) + (len(cells) == 1)
        return score + 16 * (self._careful and len({self._unfolded(*side, _DEPTH) for side in sides}) == 1)

    def _unfold(self, graph: Graph, node: Node, point: Point, depth: int) -> Hashable:
        for _ in range(_COPIES):
            node, point = self._sources[graph].of(node, point) if node.moves else (node, point)
        match node.value:
            case Apply(op):
                args = [self._unfolded(graph, arg, point, depth - 1) for arg in node.args] if depth else []
                return op, frozenset(args) if op in COMMUTATIVE else tuple(args)
            case Index(term):
                return _at(graph, node, point, number_of(term))
            case Initial():
                return node.value, point
        return node.value


def _at(graph: Graph, node: Node, point: Point, term: terms.Term) -> terms.Term:
    return terms.substitute(term, dict(zip((*graph.params, *node.scope.variables), point)))
