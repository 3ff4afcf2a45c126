"""Dynamic programming over the cuts of a narrow block, in time linear in its length.

Nodes are taken in their order, and each unites some of the groups that feed it. All that the rest of the
block can see of these choices is a `State`, so the cheapest way to each state is enough.
"""

from __future__ import annotations

import heapq
from collections.abc import Iterator, Sequence
from functools import cache
from operator import add, le
from typing import NamedTuple

from ordain.engines.finite import bits
from ordain.engines.partition.problem import CUT, JOIN, ORDER, Best, Limit, Problem
from ordain.model.digraph import adjacency, components
from ordain.model.graph import Edge

_MAX_JOINS = 8  # groups that one node can unite
_MAX_LIMITS = 32
_MAX_STATES = 400  # at any cut
_SPARE_STATES = 0.1  # times that, for each node: what a long block may spend on its few wider cuts
_WIDEST = 20  # times that, at one of those
_TURN = 5000  # states extended

Load = tuple[int, ...]
"""For each limit, whether a group holds it and how many it counts, up to one too many."""
Group = tuple[int, int, int, Load]
"""One that can still grow: the nodes that may join it, its nets that have not crossed, the nodes that must
run after it, and its load. Whatever may join or must follow a later group must follow this one, so that
any choice among the groups that a node may join keeps the groups in some order."""
State = tuple[tuple[Group, ...], int]
"""The groups, sorted, and the nets across the cut that have crossed."""
Table = tuple[tuple[State, int], ...]
"""The states worth keeping, with what each costs more than the cheapest."""
Way = tuple[int, int, list[Group], int]
"""How a state came about: its cost, the row before it, what became of each group there with the node's
own last, and which of them the node joined."""
Row = tuple[int, State, Way]

_UNITED: Group = (0, 0, 0, ())  # what is left of a group that the node joined


class _Step(NamedTuple):
    """A node. Bits stand for the nodes and nets across the cut, and are reused, so equal stretches recur."""

    bit: int
    supported: bool
    joins: int
    cuts: int
    load: Load
    makes: int
    nets: tuple[tuple[int, int, int], ...]
    """Each net's bit, its consumers from this node on, and its weight."""


def minimise(best: Best) -> Iterator[None]:
    """Settles a joined block with no judge, or leaves it as it was where some cut is too wide."""
    problem = best.problem
    limits = [limit for limit in problem.limits if not _is_moot(problem, limit)]
    if not problem.acyclic or len(limits) > _MAX_LIMITS or ORDER in problem.kinds.values():
        return
    search = _Search([limit.cap for limit in limits], problem.nets is not None)
    tables: list[Table] = [((((), 0), 0),)]
    numbers = {tables[0]: 0}
    # Where the graph repeats so do the tables, and a node then takes one look-up.
    known: dict[tuple[int, _Step], tuple[int, list[Way]]] = {}
    history = []
    number, work, spare = 0, 0, _SPARE_STATES * _MAX_STATES * len(problem)
    for step in _steps(problem, limits):
        if (number, step) not in known:
            if not (found := search.extended(tables[number], step)):
                return
            table, ways = found
            if len(table) > _MAX_STATES:
                spare -= len(table)
                if len(table) > min(spare, _WIDEST * _MAX_STATES):
                    return
            if (following := numbers.setdefault(table, len(tables))) == len(tables):
                tables.append(table)
            known[number, step] = following, ways
            if (work := work + len(table)) > _TURN:
                work = 0
                yield
        number, ways = known[number, step]
        history.append(ways)
    best.offer(components(len(problem), _links(history)))
    total = sum(ways[0][0] for ways in history)
    best.bound(total if problem.nets is None else total // _scale(problem))


def _is_moot(problem: Problem, limit: Limit) -> bool:
    """Whether CUT edges already part each holder from all that it counts."""
    pairs = ((min(a, b), max(a, b)) for a in bits(limit.holders) for b in bits(limit.counted))
    return all(problem.kinds.get(pair) == CUT for pair in pairs)


def _scale(problem: Problem) -> int:
    """A byte outweighs any number of groups, which only break ties."""
    return len(problem) + 1


class _Bits(dict[int, int]):
    """Gives each key the lowest bit that is free."""

    def __init__(self) -> None:
        self._free: list[int] = []

    def __missing__(self, key: int) -> int:
        bit = self[key] = heapq.heappop(self._free) if self._free else 1 << len(self)
        return bit

    def release(self, key: int) -> None:
        heapq.heappush(self._free, self.pop(key))


def _steps(problem: Problem, limits: Sequence[Limit]) -> Iterator[_Step]:
    nets, scale = problem.nets or (), _scale(problem)
    made = adjacency(len(problem), {(u, k): None for k, net in enumerate(nets) for u, _ in net.edges})
    columns = [set(bits(mask)) for limit in limits for mask in (limit.holders, limit.counted)]
    node_bit, net_bit = _Bits(), _Bits()
    consumers: dict[int, int] = {}
    for v, targets in enumerate(problem.successors):
        bit, joins, cuts = node_bit[v], 0, 0
        for target in targets:
            if problem.kinds[v, target] == JOIN:
                joins |= node_bit[target]
            else:
                cuts |= node_bit[target]
        for k in made[v]:
            consumers[k] = sum({node_bit[target] for _, target in nets[k].edges})
        makes, load = sum([net_bit[k] for k in made[v]]), tuple([int(v in column) for column in columns])
        across = sorted([(net_bit[k], mask, nets[k].weight * scale) for k, mask in consumers.items()])
        yield _Step(bit, problem.supported[v], joins, cuts, load, makes, tuple(across))
        node_bit.release(v)
        for k in list(consumers):
            consumers[k] &= ~bit
            if not consumers[k]:
                del consumers[k]
                net_bit.release(k)


class _Search:
    def __init__(self, caps: list[int], by_bytes: bool) -> None:
        self._by_bytes = by_bytes

        @cache
        def united(first: Load, second: Load) -> Load | None:
            totals, load = list(map(add, first, second)), list[int]()
            for held, counted, cap in zip(totals[::2], totals[1::2], caps):
                if held and counted > cap:
                    return None
                load += (min(held, 1), min(counted, cap + 1))
            return tuple(load)

        self._united = united

    def extended(self, table: Table, step: _Step) -> tuple[Table, list[Way]] | None:
        """The table after a node, and the way to each of its rows. None where it has too many choices."""
        bit, ways = step.bit, dict[State, Way]()
        for row, ((groups, paid), so_far) in enumerate(table):
            own = (step.joins, step.makes & ~paid, step.cuts, step.load)
            choices = [(own, 0, so_far + step.supported)]
            touched = [(position, g) for position, g in enumerate(groups) if (g[0] | g[2]) & bit]
            for position, (joins, nets, follow, load) in touched:
                if joins & bit:
                    choices += [
                        ((a | joins, b | nets, c | follow, total), chosen | 1 << position, cost - 1)
                        for (a, b, c, d), chosen, cost in choices
                        if (total := self._united(d, load)) is not None
                    ]
                    if len(choices) > 1 << _MAX_JOINS:
                        return None
            for (joins, nets, follow, load), chosen, cost in choices:
                later = (joins | follow) & ~bit
                after = list(groups)
                for position, (a, b, c, d) in touched:
                    earlier = (a & ~later & ~bit, b, (c | later) & ~bit, d)
                    after[position] = _UNITED if chosen >> position & 1 else earlier
                after.append((later & ~follow, nets, follow, load))
                crossed = 0
                if step.nets:
                    after, crossed, price = _charged(after, step, paid)
                    cost += price
                growing = [group for group in after if group[0]]
                growing.sort()
                state, way = (tuple(growing), crossed), (cost, row, after, chosen)
                if cost < ways.setdefault(state, way)[0]:
                    ways[state] = way
        rows = sorted([(way[0], state, way) for state, way in ways.items()])
        rows = _undominated(_below_ceiling(rows, step) if self._by_bytes else rows)
        return tuple([(state, cost - rows[0][0]) for cost, state, _ in rows]), [way for _, _, way in rows]


def _charged(groups: list[Group], step: _Step, paid: int) -> tuple[list[Group], int, int]:
    """Pays for each net with a consumer that cannot be in its group. The last group is the node's own."""
    own, price, across = groups[-1], 0, 0
    for net, consumers, weight in step.nets:
        for group in groups:
            if group[1] & net and consumers & ~(group[0] | step.bit * (group is own)):
                paid, price = paid | net, price + weight
                break
        across |= net * (consumers != step.bit)
    kept = across & ~paid
    return [(a, nets & kept, c, d) for a, nets, c, d in groups], paid & across, price


def _below_ceiling(rows: list[Row], step: _Step) -> list[Row]:
    """Ending every group at this cut leaves the rest free, so a state that costs as much is no better."""
    across = [(net, weight) for net, consumers, weight in step.nets if consumers != step.bit]
    ended = [cost + sum([weight for net, weight in across if not paid & net]) for cost, (_, paid), _ in rows]
    fallback = rows[ended.index(ceiling := min(ended))]
    return [row for row in rows if row[0] < ceiling or row is fallback]


def _undominated(rows: list[Row]) -> list[Row]:
    """Leaves out a state where a cheaper one has the same groups, with no more after them and no fuller."""
    seen: dict[object, list[tuple[Group, ...]]] = {}
    kept = []
    for row in rows:
        groups, paid = row[1]
        rivals = seen.setdefault((paid, *[group[:2] for group in groups]), [])
        for rival in rivals:
            for a, b in zip(rival, groups):
                if a[2] & ~b[2] or (a[3] and not all(map(le, a[3], b[3]))):
                    break
            else:
                break
        else:
            rivals.append(groups)
            kept.append(row)
    return kept


def _links(history: list[list[Way]]) -> Iterator[Edge]:
    """Pairs that join the groups of the cheapest way, followed back from the end."""
    row, members = 0, list[int | None]()  # for each group of the row's state, a later member if it has one
    for node, ways in reversed(list(enumerate(history))):
        _, row, after, chosen = ways[row]
        growing = sorted((g, p) for p, g in enumerate(after) if g[0])
        member = {position: later for (_, position), later in zip(growing, members)}
        if (later := member.get(len(after) - 1)) is not None:
            yield node, later
        members = [node if chosen >> p & 1 else member.get(p) for p in range(len(after) - 1)]
