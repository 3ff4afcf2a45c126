"""From a graph and its rules to a Problem."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ordain.algebra.rules import Rule
from ordain.engines.finite import mask_of, sources_by_row
from ordain.engines.partition import patterns, sparse
from ordain.engines.partition.problem import CUT, JOIN, ORDER, Limit, Net, Problem
from ordain.engines.partition.reasons import Judge
from ordain.engines.partition.relations import Nodes


def pose(nodes: Nodes, rules: Sequence[Rule], by_bytes: bool, assume_joined: bool = True) -> Problem:
    """Without `assume_joined`, a rule that connects groups is judged like any other, so it can be cited."""
    acyclic = next(filter(patterns.orders_groups, rules), None)
    connected = assume_joined and any(map(patterns.connects_groups, rules))
    rest = [
        r for r in rules if not patterns.orders_groups(r) and not (connected and patterns.connects_groups(r))
    ]
    general = [rule for rule in rest if not patterns.is_local(rule)]
    # Splitting a group where no edge joins it moves no tensor, makes no cycle and breaks no monotone rule.
    splits = by_bytes and not connected and all(map(patterns.is_monotone, general))
    kinds = dict.fromkeys(nodes.ordered, JOIN if splits else ORDER) | dict.fromkeys(nodes.feeds, JOIN)
    free = nodes.supported
    return Problem(
        supported=free,
        edges=tuple(sorted((u, v, kind if free[u] and free[v] else CUT) for (u, v), kind in kinds.items())),
        acyclic=acyclic,
        joined=connected or splits,
        limits=tuple(limit for rule in rest if rule not in general for limit in _limits(nodes, rule)),
        nets=tuple(nets(nodes).values()) if by_bytes else None,
        judge=Judge(nodes, general) if general else None,
    )


def nets(nodes: Nodes) -> dict[str, Net]:
    """The tensors that pass from node to node. The caller answers for those of unknown size."""
    graph, number = nodes.graph, nodes.number
    found = {}
    for name, producers in graph.producers.items():
        sources = [number[index] for index in producers if index in number]
        targets = [number[index] for index in graph.consumers.get(name, ()) if index in number]
        if sources and targets:
            edges = tuple((source, target) for source in sources for target in targets)
            found[name] = Net(graph.tensor[name].bytes or 0, (*sources, *targets), edges)
    return found


def _limits(nodes: Nodes, rule: Rule) -> Iterator[Limit]:
    if patterns.is_sparse(rule):
        for targets, holding in sparse.over_limit(nodes, rule, nodes.coarsest).items():
            yield Limit(rule.limit, mask_of(holding), mask_of(targets), rule)
        return
    rows = nodes.bounds[1].value(rule.expr)
    # A node is always in its own group. Counting it too makes the rows of `same_group \ id` equal.
    plain = [(rule.limit, sources, row) for row, sources in sources_by_row(rows).items()]
    reflexive = [
        (rule.limit + extra, sources, row)
        for extra in (0, 1)
        for row, sources in sources_by_row(
            {node: row | 1 << node for node, row in rows.items() if (row >> node & 1) != extra}
        ).items()
    ]
    for cap, holders, counted in min(plain, reflexive, key=len):
        if counted.bit_count() > cap:
            yield Limit(cap, holders, counted, rule)
