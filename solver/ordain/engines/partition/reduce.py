"""Steps that make a problem smaller and keep its optimum."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import reduce
from operator import or_

from ordain.engines.finite import bits, mask_of
from ordain.engines.partition.problem import CUT, JOIN, ORDER, Net, Problem
from ordain.model.digraph import adjacency, strong_components
from ordain.model.graph import Edge

Neighbours = list[dict[int, int]]
"""For each node, the kind of its edge with each neighbour on one side."""

_WORTH_REPEATING = 0.9  # of the nodes, left by a round
_WINDOW = 1024  # places, beyond which no longer path is looked for
_NEAR = (1 << _WINDOW) - 1


def prune(problem: Problem) -> Problem:
    """Marks as CUT the edges that no legal partition keeps inside a group."""
    if problem.limits:
        problem = _cut_over_limit(problem)
    return _cut_bypassed(problem) if problem.acyclic else problem


def _cut_over_limit(problem: Problem) -> Problem:
    # Where groups have an order, a group holds every path between two of its nodes.
    hulls = _hulls(problem) if problem.acyclic else {(u, v): 1 | 1 << v - u for u, v in problem.kinds}
    edges = []
    for u, v, kind in problem.edges:
        held = {k for step in bits(hulls[u, v]) for k in problem.held[u + step]} if kind != CUT else ()
        edges.append((u, v, CUT if problem.exceeds(held, hulls[u, v], u) else kind))
    return replace(problem, edges=tuple(edges))


def _hulls(problem: Problem) -> dict[Edge, int]:
    """For each edge, the nodes on the paths between its ends, as a bit set that starts at its source."""
    span = max((v - u for u, v in problem.kinds), default=0)
    successors, sources = problem.successors, adjacency(len(problem), ((v, u) for u, v in problem.kinds))
    hulls: dict[Edge, int] = {}
    near = [0] * len(problem)  # what lies up to `span` places below a node, while an edge still needs it
    for u in reversed(range(len(problem))):
        near[u] = reduce(or_, (near[v] << v - u for v in successors[u]), 1) & (2 << span) - 1
        for v in successors[u]:
            hulls[u, v] = near[u] & (2 << v - u) - 1
            near[v] *= sources[v][0] != u
    for v, entering in enumerate(sources):  # the same above it, with the node itself at bit `span`
        near[v] = reduce(or_, (near[u] >> v - u for u in entering), 1 << span)
        for u in entering:
            hulls[u, v] &= near[v] >> span - (v - u)
            near[u] *= successors[u][-1] != v
    return hulls


def _cut_bypassed(problem: Problem) -> Problem:
    # An edge beside a path through a CUT edge would close a cycle. Bit k of a node's sets stands for the
    # node k places before it, and only as many are kept as the longest edge spans.
    window = (2 << max((v - u for u, v, _ in problem.edges), default=0)) - 1
    above, severed = [1] * len(problem), [0] * len(problem)
    cut: set[tuple[int, int]] = set()
    sources = adjacency(len(problem), ((v, u) for u, v, _ in problem.edges))
    kinds, successors = problem.kinds, problem.successors
    for v, entering in enumerate(sources):
        for u in entering:
            above[v] |= above[u] << (v - u) & window
            severed[v] |= (above if kinds[u, v] == CUT else severed)[u] << (v - u) & window
            if successors[u][-1] == v:
                above[u] = severed[u] = 0
        cut.update((u, v) for u in entering if severed[v] >> (v - u) & 1)
    return replace(
        problem, edges=tuple((u, v, CUT if (u, v) in cut else kind) for u, v, kind in problem.edges)
    )


def open_nets(problem: Problem) -> list[Net]:
    """The tensors that some partition may keep inside a group."""
    return [net for net in problem.nets or () if all(problem.kinds[edge] != CUT for edge in net.edges)]


def blocks(problem: Problem) -> Iterator[tuple[list[int], Problem]]:
    """The parts of a joined problem with no judge that can be solved apart, with their nodes, if several.

    With JOIN edges taken both ways, every group and every cycle of groups lies in one strong component.
    """
    forward = list(problem.kinds) if problem.acyclic else problem.joins
    graph = adjacency(len(problem), [*forward, *((v, u) for u, v in problem.joins)])
    nets_at: dict[int, list[Net]] = {}
    for net in open_nets(problem):
        nets_at.setdefault(net.nodes[0], []).append(net)
    for members in strong_components(graph):
        if len(members) > 1:
            yield members, _restricted(problem, members, [n for u in members for n in nets_at.get(u, ())])


def _restricted(problem: Problem, members: Sequence[int], nets: Sequence[Net]) -> Problem:
    local = {node: number for number, node in enumerate(members)}
    edges = (
        (local[u], local[v], problem.kinds[u, v])
        for u in members
        for v in problem.successors[u]
        if v in local
    )
    limits = []
    if problem.limits:
        inside = mask_of(members)
        for k in dict.fromkeys(k for node in members for k in problem.held[node]):
            limit = problem.limits[k]
            holders, counted = (mask_of(local[n] for n in bits(m & inside)) for m in limit[1:3])
            if counted.bit_count() > limit.cap:
                limits.append(limit._replace(holders=holders, counted=counted))
    renamed = (
        Net(weight, tuple(local[node] for node in nodes), tuple((local[u], local[v]) for u, v in pairs))
        for weight, nodes, pairs in nets
    )
    return replace(
        problem,
        supported=tuple(problem.supported[node] for node in members),
        edges=tuple(edges),
        limits=tuple(limits),
        nets=None if problem.nets is None else tuple(renamed),
    )


def contract(problem: Problem) -> tuple[list[int], Problem]:
    """Merges chains, where only order and connection constrain the fewest groups. Gives each node's image.

    Let a node's one predecessor join it, and at most one successor. It is a leaf of any group that lacks
    that predecessor, so it can move over at no cost. The same holds with the arrows reversed.
    """
    count = len(problem)
    if problem.limits or problem.nets is not None:
        return list(range(count)), prune(problem)
    transitive = problem.acyclic and all(kind != ORDER for _, _, kind in problem.edges)
    after: Neighbours = [{} for _ in range(count)]
    before: Neighbours = [{} for _ in range(count)]
    for u, v, kind in (problem if transitive else prune(problem)).edges:
        after[u][v] = before[v][u] = kind
    absorbed: dict[int, int] = {}
    kept, size = list(range(count)), 2 * count
    while len(kept) < _WORTH_REPEATING * size:
        size = len(kept)
        _absorb(kept.copy(), before, after, absorbed)
        kept = [node for node in kept if node not in absorbed]
        if transitive:
            _drop_implied(kept, before, after)
    image = {node: number for number, node in enumerate(kept)}
    for node, host in reversed(absorbed.items()):
        image[node] = image[host]
    edges = sorted((image[u], image[v], kind) for u in kept for v, kind in after[u].items())
    smaller = replace(problem, supported=tuple(problem.supported[node] for node in kept), edges=tuple(edges))
    return [image[node] for node in range(count)], smaller if transitive else prune(smaller)


def _drop_implied(nodes: list[int], before: Neighbours, after: Neighbours) -> None:
    """Drops each edge beside a longer path. A group with both its ends has that path, which joins them.

    A CUT edge stays unless the path has one too. Bit k of a node's sets is for the node k places before it.
    """
    above, severed = [1] * len(before), [0] * len(before)
    for v in nodes:
        reached = blocked = 0
        for u in sorted(before[v], reverse=True):
            gap, cut = v - u, before[v][u] == CUT
            if (blocked if cut else reached) >> gap & 1:
                del before[v][u], after[u][v]
            elif gap < _WINDOW:
                reached |= above[u] << gap
                blocked |= (above[u] if cut else severed[u]) << gap
        above[v], severed[v] = (reached | 1) & _NEAR, blocked & _NEAR


def _absorb(waiting: list[int], before: Neighbours, after: Neighbours, absorbed: dict[int, int]) -> None:
    while waiting:
        if (node := waiting.pop()) in absorbed:
            continue
        for near, far in ((before, after), (after, before)):
            if len(near[node]) != 1 or JOIN not in near[node].values():
                continue
            onward = iter(far[node].values())
            if JOIN in onward and JOIN in onward:  # the second search goes on from where the first ended
                continue
            (host,) = near[node]
            absorbed[node] = host
            del far[host][node]
            for other, kind in far[node].items():
                del near[other][node]
                far[host][other] = near[other][host] = max(kind, far[host].get(other, kind))
            waiting += [host, *far[node]]
            break
