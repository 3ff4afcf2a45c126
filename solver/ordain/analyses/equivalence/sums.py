"""Sums, products, minima and maxima as collections of terms, for where they may be regrouped.

An operator's terms are found by following its arguments through further uses of it. Two are equal if their
terms pair one to one with equal values. The pairing is guessed, and the walk then proves each pair.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from functools import reduce
from typing import Any

import islpy as isl

from ordain.analyses.equivalence.dataflow import Edge, Graph, Initial, Node, number_of
from ordain.model import terms
from ordain.model.terms import Var, xs, ys
from ordain.model.values import COMMUTATIVE, Apply, Index, Literal

_IN, _OUT = isl.dim_type.in_, isl.dim_type.out
_NEUTRAL = {
    "+": 0,
    "*": 1,
    "min": float("inf"),
    "max": -float("inf"),
    "fmin": float("inf"),
    "fmax": -float("inf"),
}
_DEPTH = 6


class Sums:
    def __init__(self, old: Graph, new: Graph) -> None:
        self.old, self.new = old, new
        self._terms: dict[tuple[Node, str], list[Edge] | None] = {}
        self._negations: dict[Node, Node] = {}

    def operator(self, a: Node, b: Node) -> str:
        """The associative operator that two nodes are to be compared as, if any."""
        found = {_operator(a), _operator(b)} & _NEUTRAL.keys()
        types = {node.value.type for node in (a, b) if _operator(node) in found}
        return "" if a.moves or b.moves or len(types) != 1 else "+" if "+" in found else min(found)

    def paired(self, a: Node, b: Node, relation: Any) -> list[tuple[Node, Node, Any]] | None:
        """Pairs of terms, with the instances that must be equal for the related ones of a and b to be."""
        op = self.operator(a, b)
        olds, news = self._flattened(self.old, a, op), self._flattened(self.new, b, op)
        if olds is None or news is None:
            return None
        both = relation.wrap()
        # For each pair of related instances, the instances of a term that it has.
        left = [relation.domain_map().apply_range(edge.relation).intersect_domain(both) for edge in olds]
        right = [relation.range_map().apply_range(edge.relation).intersect_domain(both) for edge in news]
        found = []
        for i, j in ((i, j) for i in range(len(olds)) for j in range(len(news))):
            first, second = olds[i].target, news[j].target
            if left[i].is_empty() or right[j].is_empty() or {(first, second)} == {(a, b)}:
                continue
            match = left[i].range_product(right[j]).intersect_range(self._alike(first, second, _DEPTH).wrap())
            if match.is_empty():
                continue
            if not (
                match.uncurry().is_single_valued() and match.range_reverse().uncurry().is_single_valued()
            ):
                return None
            left[i] = left[i].subtract(match.range_factor_domain())
            right[j] = right[j].subtract(match.range_factor_range())
            found.append((first, second, match.range().unwrap()))
        return found if all(rest.is_empty() for rest in left + right) else None

    def _flattened(self, graph: Graph, root: Node, op: str) -> list[Edge] | None:
        if (root, op) not in self._terms:
            self._terms[root, op] = self._gathered(graph, root, op)
        return self._terms[root, op]

    def _gathered(self, graph: Graph, root: Node, op: str) -> list[Edge] | None:
        """A node's terms, with their instances. One that is met twice is listed twice, or it gives None."""
        type = getattr(root.value, "type", None)
        inner: dict[Node, int] = {}
        steps: list[tuple[Node, Edge]] = []

        def is_inner(node: Node) -> bool:
            return node.moves or (_operator(node) == op and node.value.type == type)

        def visit(node: Node) -> None:
            inner[node] = len(inner)
            same = graph.mapping(node.scope, tuple(map(Var, node.scope.variables)))
            for edge in (
                graph.edges(node) if node.moves else [Edge(arg, same) for arg in self._operands(node)]
            ):
                steps.append((node, edge))
                if is_inner(edge.target) and edge.target not in inner:
                    visit(edge.target)

        start = graph.mapping(root.scope, tuple(map(Var, root.scope.variables)))
        if not is_inner(root):
            return [] if _is_neutral(root, op) else [Edge(root, start)]
        visit(root)
        reached = _reached(root, start, [(n, e) for n, e in steps if e.target in inner])
        if reached is None:
            return None
        ways: dict[Node, list[Any]] = defaultdict(list, {root: [start]})
        for node, edge in steps:
            if node in reached and not _is_neutral(edge.target, op):
                # Two instances of this node, under one root, must not lead to the same instance.
                pairs = reached[node].range_map().apply_range(edge.relation)
                onward = reached[node].domain_map().range_product(pairs)
                if not onward.is_injective():
                    return None
                ways[edge.target].append(reached[node].apply_range(edge.relation).coalesce())
        for node in inner:
            if any(not p.is_disjoint(q) for k, p in enumerate(ways[node]) for q in ways[node][:k]):
                return None
        return [
            Edge(node, way) for node in ways if node not in inner for way in ways[node] if not way.is_empty()
        ]

    def _operands(self, node: Node) -> tuple[Node, ...]:
        if node.value.op != "-":
            return node.args
        first, second = node.args
        if second not in self._negations:
            self._negations[second] = Node(
                node.scope, Apply("neg", (second.value,), node.value.type), (second,)
            )
        return first, self._negations[second]

    def _alike(self, a: Node, b: Node, depth: int) -> Any:
        """The instances that look equal to some depth, or that write the same cell."""
        relations, ranks = self.old.relations, (a.scope.rank, b.scope.rank)
        x, y = xs(ranks[0]), ys(ranks[1])
        if a.moves or b.moves:
            options = self._through(a, b, depth - 1) if depth else ()
            return reduce(isl.Map.union, options, relations.bounds(not depth, *ranks)[0]).coalesce()
        if a.definition and b.definition and a.definition.array == b.definition.array and depth < _DEPTH:
            cells = [
                [n.scope.at(i, at) for i in d.cells.index]
                for n, d, at in ((a, a.definition, x), (b, b.definition, y))
            ]
            if a.args and b.args and len(cells[0]) == len(cells[1]):
                return relations.bounds(terms.all_equal(*cells), *ranks)[0]
        match a.value, b.value:
            case Apply(op), Apply(other) if op == other and len(a.args) == len(b.args) > 0:
                orders = (b.args, b.args[::-1]) if op in COMMUTATIVE else (b.args,)
                depth -= depth == _DEPTH
                for others in orders:
                    found = reduce(
                        isl.Map.intersect, (self._alike(p, q, depth) for p, q in zip(a.args, others))
                    )
                    if not found.is_empty():
                        break
                return found
            case Index(p), Index(q):
                formula = terms.eq(a.scope.at(number_of(p), x), b.scope.at(number_of(q), y))
            case Initial(), Initial() if a.value == b.value and len(x) == len(y):
                formula = terms.all_equal(x, y)
            case _:
                formula = a.value == b.value
        return relations.bounds(formula, *ranks)[0]

    def _through(self, a: Node, b: Node, depth: int) -> Iterator[Any]:
        if a.moves:
            for edge in self.old.edges(a):
                yield edge.relation.apply_range(self._alike(edge.target, b, depth))
        else:
            for edge in self.new.edges(b):
                yield self._alike(a, edge.target, depth).apply_range(edge.relation.reverse())


def _operator(node: Node) -> str:
    return {"-": "+"}.get(node.value.op, node.value.op) if isinstance(node.value, Apply) else ""


def _is_neutral(node: Node, op: str) -> bool:
    match node.value:
        case Literal(text):
            return float(text) == _NEUTRAL[op]
        case Index(int(number)):
            return number == _NEUTRAL[op]
    return False


def _reached(root: Node, start: Any, steps: list[tuple[Node, Edge]]) -> dict[Node, Any] | None:
    """For each node, the instances that each instance of the root leads to; None where isl is not sure."""
    nodes = list(dict.fromkeys([root, *(n for node, edge in steps for n in (node, edge.target))]))
    paths: dict[tuple[Node | None, Node], Any] = {(None, root): start}

    def add(key: tuple[Node | None, Node], relation: Any) -> None:
        if not relation.is_empty():
            paths[key] = (paths[key].union(relation) if key in paths else relation).coalesce()

    for node, edge in steps:
        add((node, edge.target), edge.relation)
    # Floyd and Warshall's algorithm. The statements' own values come last, so they alone have loops to close.
    for middle in sorted(nodes, key=lambda node: (node.definition is not None, node is root)):
        if (middle, middle) in paths:
            loop, exact = paths[middle, middle].transitive_closure()
            if not exact:
                return None
            for key in [key for key in paths if key[1] is middle]:
                add(key, paths[key].apply_range(loop))
        into = [(source, paths[source, target]) for source, target in paths if target is middle]
        onward = [(target, paths[source, target]) for source, target in paths if source is middle]
        for source, first in into:
            for target, second in onward:
                if source is not middle and target is not middle:
                    add((source, target), first.apply_range(second))
        for target, _ in onward:
            if target is not middle and (middle, middle) in paths:
                add((middle, target), paths[middle, middle].apply_range(paths[middle, target]))
    return {target: relation for (source, target), relation in paths.items() if source is None}
