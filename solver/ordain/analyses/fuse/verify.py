"""Evaluating the rules on a given partition. Nothing here is shared with the search's clauses or cuts."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cache
from itertools import chain, islice

from ordain.algebra.rules import Rule
from ordain.analyses.fuse.rules import finding, instance
from ordain.engines.partition import sparse
from ordain.engines.partition.patterns import connects_groups, is_sparse, orders_groups
from ordain.engines.partition.relations import Labels, Nodes
from ordain.model.digraph import adjacency, components, cycles
from ordain.model.graph import GraphData
from ordain.model.verdict import MAX_FINDINGS, Finding, Verdict

Groups = Sequence[Sequence[int]]

_AS_SETS = "each group is a set: the order of the groups and of their operators is not checked"


def verify(
    graph: GraphData,
    supported: Collection[int],
    groups: Groups,
    rules: Sequence[Rule],
    in_order: bool = False,
) -> Verdict:
    """With `in_order`, the groups and their operators must also be able to run as they are listed."""
    # The rules see the groups as given, unsupported members and all, so that each fault is shown at once.
    seen: set[int] = set()
    disjoint = []
    for group in groups:
        disjoint.append([i for i in group if i not in seen and not graph.operators[i].constant])
        seen.update(group)
    nodes = Nodes(graph, supported)
    found = chain(_misplaced(graph, set(supported), groups), broken(nodes, rules, nodes.labels(disjoint)))
    return Verdict.of(
        islice(chain(found, _out_of_order(graph, disjoint) if in_order else ()), MAX_FINDINGS + 1),
        assumptions=() if in_order else (_AS_SETS,),
        file=graph.file,
        name=graph.name,
        uncertified="a partition is checked directly, with no solver",
    )


def _misplaced(graph: GraphData, supported: set[int], groups: Groups) -> Iterator[Finding]:
    listed = Counter(index for group in groups for index in group)
    for index, operator in enumerate(graph.operators):
        times = listed[index]
        if times and operator.constant:
            rule, fault = "constant_operator", "computes nothing from the inputs, so it belongs in no group"
        elif times and index not in supported:
            rule, fault = "unsupported_operator", f"is in a group, but {operator.op_type} is not supported"
        elif times > 1:
            rule, fault = "repeated_operator", f"is listed {times} times"
        elif not times and index in supported and not operator.constant:
            rule, fault = "missing_operator", "is supported, but in no group"
        else:
            continue
        yield Finding(rule, (instance(graph, index),), f"{operator.name} {fault}")


def _out_of_order(graph: GraphData, groups: Groups) -> Iterator[Finding]:
    """An operator in no group may run at any time, so it only passes on what it has to follow."""
    listed = list(dict.fromkeys(index for group in groups for index in group))
    place = {index: position for position, index in enumerate(listed)}
    sources = adjacency(len(graph.operators), ((b, a) for a, b in (*graph.feeds, *graph.ordered)))
    passes = [-1] * len(graph.operators)
    for index in graph.order:
        latest = max((passes[source] for source in sources[index]), default=-1)
        passes[index] = place.get(index, latest)
        if latest > passes[index]:
            pair = instance(graph, listed[latest]), instance(graph, index)
            message = f"{pair[1].stage} is listed before {pair[0].stage}, but has to run after it"
            yield Finding("listed_order", pair, message)


def broken(nodes: Nodes, rules: Iterable[Rule], labels: Labels) -> Iterator[Finding]:
    """Three patterns are checked in linear time, as their relations hold every pair of a large group."""
    evaluator = cache(lambda: nodes.evaluator(labels))
    for rule in rules:
        witnesses: Iterable[Sequence[int]]
        if orders_groups(rule):
            witnesses = _group_cycles(nodes, labels)
        elif connects_groups(rule):
            piece = components(len(nodes), ((u, v) for u, v in nodes.feeds if labels[u] == labels[v]))
            witnesses = [(labels[node], node) for node in sorted(set(piece)) if labels[node] != node]
        elif is_sparse(rule):
            witnesses = sparse.witnesses(nodes, rule, labels)
        else:
            witnesses = evaluator().witnesses(rule)
        if rule.form == "at_most":  # The members of a group that is too full share one witness.
            witnesses = sorted({tuple(w[1:]): w for w in reversed(list(witnesses))}.values(), key=tuple)
        yield from (finding(nodes, rule, witness) for witness in witnesses)


def _group_cycles(nodes: Nodes, labels: Labels) -> Iterator[list[int]]:
    edges = (*nodes.feeds, *nodes.ordered)
    between = {(labels[u], labels[v]): (u, v) for u, v in edges if labels[u] != labels[v]}
    for cycle in cycles(adjacency(len(nodes), between)):
        yield list(dict.fromkeys(n for pair in zip(cycle, cycle[1:] + cycle[:1]) for n in between[pair]))
