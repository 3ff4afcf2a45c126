"""The base relations of a graph of operators."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from functools import cached_property, partial

from ordain.algebra.expr import Expr, base
from ordain.algebra.vocabulary import Vocabulary, by_name
from ordain.engines.finite import FiniteEvaluator, Rows, mask_of, relation_of, set_of
from ordain.model.digraph import classes
from ordain.model.graph import Edge, GraphData

FEEDS = base("feeds", "instance", "instance")
ORDERED = base("ordered", "instance", "instance")
SAME_GROUP = base("same_group", "instance", "instance")
REINDEXES = base("reindexes", "instance", "instance")
EDGES = (FEEDS, ORDERED, REINDEXES)

Labels = Sequence[int]
"""A partition: for each node, the least node of its group. An unsupported node is alone in its own."""


def only(node: int) -> Expr:
    """The set of one node. Names may repeat, so `stage` cannot say this."""
    return base("node", None, "instance", node)


def vocabulary(graph: GraphData) -> Vocabulary:
    tensors = (base("reads", "instance", "cell"), base("writes", "instance", "cell"))
    sets = (base(name, None, "instance") for name in ("supported", "along_rows"))
    return Vocabulary(
        relations=by_name((*EDGES, SAME_GROUP, *sets, *tensors)),
        functions=frozenset({"stage", "op_type"}),
        stages={operator.name for operator in graph.operators},
    )


class Nodes:
    """What the rules see: the operators that are not constant, numbered in a runnable order."""

    def __init__(self, graph: GraphData, supported: Collection[int]) -> None:
        self.graph = graph
        self.index = graph.active
        """Each node's index in the graph."""
        self.number = {index: node for node, index in enumerate(self.index)}
        chosen = set(supported)
        self.supported = tuple(index in chosen for index in self.index)
        self.feeds = self._renumbered(graph.feeds)
        self.ordered = self._renumbered(graph.ordered)
        reindexes = (
            (producer, index)
            for index in self.index
            for name in graph.operators[index].reindexed
            for producer in graph.producers.get(name, ())
        )
        self.edges = {FEEDS: self.feeds, ORDERED: self.ordered, REINDEXES: self._renumbered(reindexes)}
        self._static: dict[Expr, Rows] = {}

    def __len__(self) -> int:
        return len(self.index)

    def labels(self, groups: Iterable[Iterable[int]]) -> Labels:
        labels = list(range(len(self)))
        for group in groups:
            members = sorted(self.number[index] for index in group)
            for node in members:
                labels[node] = members[0]
        return labels

    def evaluator(self, labels: Labels) -> FiniteEvaluator:
        counts = {"instance": len(self), "cell": len(self.graph.tensors)}
        return FiniteEvaluator(counts, partial(self._base, labels))  # type: ignore[arg-type]

    @property
    def coarsest(self) -> Labels:
        """All the supported nodes in one group."""
        return [-1 if free else node for node, free in enumerate(self.supported)]

    @cached_property
    def bounds(self) -> tuple[FiniteEvaluator, FiniteEvaluator]:
        """What an expression holds in every partition, and what it may hold in some."""
        lower = self.evaluator(range(len(self)))
        upper = self.evaluator(self.coarsest)
        lower.negated, upper.negated = upper, lower
        return lower, upper

    def _renumbered(self, edges: Iterable[Edge]) -> list[Edge]:
        number = self.number
        return [(number[a], number[b]) for a, b in edges if a in number and b in number]

    def _base(self, labels: Labels, expr: Expr) -> Rows:
        if expr is SAME_GROUP:
            masks = {label: mask_of(members) for label, members in classes(labels).items()}
            return {node: masks[label] for node, label in enumerate(labels)}
        if expr not in self._static:
            self._static[expr] = self._read(expr)
        return self._static[expr]

    def _read(self, expr: Expr) -> Rows:
        if expr in self.edges:
            return relation_of(self.edges[expr])
        name, wanted = expr.leaf.name, set(expr.leaf.args)
        operators = enumerate(self.graph.operators[index] for index in self.index)
        match name:
            case "reads" | "writes":
                cell = {tensor.name: number for number, tensor in enumerate(self.graph.tensors)}
                touched = ((node, op.inputs if name == "reads" else op.outputs) for node, op in operators)
                return relation_of((node, cell[tensor]) for node, tensors in touched for tensor in tensors)
            case "supported":
                return set_of(node for node, free in enumerate(self.supported) if free)
            case "along_rows":
                return set_of(node for node, op in operators if op.along_rows)
            case "node":
                return set_of(node for node in range(len(self)) if node in wanted)
            case "stage":
                return set_of(node for node, op in operators if op.name in wanted)
            case "op_type":
                return set_of(node for node, op in operators if not wanted.isdisjoint(op.types))
        return {}  # `{ }`, the one literal that names no tuple
