"""The rules that `patterns.is_sparse` accepts, evaluated in linear time and space.

A bit set takes room for every node before its last member, so one for each node is quadratic.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import cache

from ordain.algebra.expr import Expr
from ordain.algebra.rules import Rule
from ordain.engines.finite import bits
from ordain.engines.partition.relations import SAME_GROUP, Labels, Nodes
from ordain.model.digraph import adjacency, classes

Row = frozenset[int]


def rows_of(nodes: Nodes, expr: Expr, labels: Labels) -> Mapping[int, Row]:
    """Each node's successors. The members of a group share one row where they can."""
    if expr is SAME_GROUP:
        groups = {label: frozenset(members) for label, members in classes(labels).items()}
        return {node: groups[label] for node, label in enumerate(labels)}
    first, last = expr.args
    if expr.op == "intersection":
        edges = nodes.edges[last if first is SAME_GROUP else first]
        inner = adjacency(len(nodes), ((a, b) for a, b in edges if labels[a] == labels[b]))
        return {a: frozenset(row) for a, row in enumerate(inner) if row}
    diagonal, rest = (first, last) if first.op == "diagonal" else (last, first)
    chosen = frozenset(bits(nodes.bounds[1].row(diagonal.args[0], 0)))
    rows, narrowed = rows_of(nodes, rest, labels) if chosen else {}, cache(chosen.intersection)
    if diagonal is first:
        return {a: row for a, row in rows.items() if a in chosen}
    return {a: narrowed(row) for a, row in rows.items()}


def over_limit(nodes: Nodes, rule: Rule, labels: Labels) -> dict[Row, list[int]]:
    """Each row that breaks the rule, with the nodes that have it."""
    sources: dict[Row, list[int]] = {}
    for source, row in rows_of(nodes, rule.expr, labels).items():
        if len(row) > rule.limit:
            sources.setdefault(row, []).append(source)
    return sources


def witnesses(nodes: Nodes, rule: Rule, labels: Labels) -> Iterator[tuple[int, ...]]:
    """As `FiniteEvaluator.witnesses` gives them."""
    found = over_limit(nodes, rule, labels).items()
    rows = {source: targets for row, sources in found for targets in [sorted(row)] for source in sources}
    for source in sorted(rows):
        if rule.form == "at_most":
            yield (source, *rows[source][: rule.limit + 1])
        else:
            yield from ((source, target) for target in rows[source])
