"""The loops that several runs have in common. Nothing here is trusted: the result is unrolled and compared.

Repeats that stand side by side become loops, the shortest first, and the runs must come out alike but for
their counts. A loop then takes in its irregular first and last turns, by aligning them with its body.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice, pairwise, product
from typing import Any

import numpy as np

from ordain.analyses.folding.runs import Item, Key, Run

Where = tuple[int, ...]
"""The number of a run, and then the turn of each enclosing loop."""
_Parse = list[tuple[int, Any]]
"""For each part, the number of its form and either an item or the turns of a loop."""

_GUARD = 0.25  # what it costs, in statements, to leave one out of a turn
_STRAY = 0.5  # what it costs to take a statement into a loop that has none like it
_NESTED = 24  # what it costs to copy a loop, whose copies may take in each other's turns
_IRREGULAR = 4  # the turns that a loop may take in at each end


@dataclass(frozen=True, eq=False)
class Leaf:
    key: Key
    at: dict[Where, Item]
    size = 1


@dataclass(frozen=True, eq=False)
class Loop:
    body: list[Leaf | Loop]
    at: dict[Where, int]
    """Its number of turns, each time that it is reached."""

    @cached_property
    def size(self) -> int:
        return size_of(self.body)

    @cached_property
    def height(self) -> int:
        return max((node.height + 1 for node in self.body if isinstance(node, Loop)), default=0)

    @cached_property
    def depth(self) -> int:
        """Where its turn is in the `Where` of its body."""
        return len(next(iter(self.at)))

    @cached_property
    def longest(self) -> dict[int, int]:
        """Its most turns in each run."""
        return {where[0]: count for where, count in sorted(self.at.items(), key=lambda each: each[1])}


Node = Leaf | Loop
Weight = Callable[[Node, Node], int]


def size_of(nodes: Sequence[Node]) -> int:
    return sum(node.size for node in nodes)


def leaves(nodes: Sequence[Node]) -> Iterator[Leaf]:
    for node in nodes:
        yield from leaves(node.body) if isinstance(node, Loop) else (node,)


def moved(nodes: Sequence[Node], move: Callable[[Where], Where | None]) -> list[Node]:
    """The nodes with each instance at a new place, or gone."""
    result: list[Node] = []
    for node in nodes:
        at: dict[Where, Any] = {new: value for where, value in node.at.items() if (new := move(where))}
        if at:
            result.append(Leaf(node.key, at) if isinstance(node, Leaf) else Loop(moved(node.body, move), at))
    return result


def repeats_of(runs: Sequence[Run]) -> list[Node] | None:
    """None where the runs differ in more than the counts of their loops."""
    forms: dict[Hashable, int] = {}
    parses = [_parsed(run, forms) for run in runs]
    if any([form for form, _ in parse] != [form for form, _ in parses[0]] for parse in parses):
        return None
    return _gathered({(number,): parse for number, parse in enumerate(parses)})


def _parsed(run: Run, forms: dict[Hashable, int]) -> _Parse:
    parse: _Parse = [(forms.setdefault(item.key, len(forms)), item) for item in run.items]
    period, numbers = 1, np.array([form for form, _ in parse])
    while 2 * period <= len(parse):
        same = np.concatenate(([False], numbers[period:] == numbers[:-period], [False]))
        edges = np.flatnonzero(same[1:] != same[:-1]).reshape(-1, 2)
        shorter, done = [], 0
        for first, last in edges[edges[:, 1] - edges[:, 0] >= period].tolist():
            start = max(first, done)
            if (count := (last - start) // period + 1) > 1:
                turns = [parse[start + k * period : start + (k + 1) * period] for k in range(count)]
                form = forms.setdefault(tuple(form for form, _ in turns[0]), len(forms))
                shorter += [*parse[done:start], (form, turns)]
                done = start + count * period
        period += 1
        if done:
            parse = shorter + parse[done:]
            period, numbers = 1, np.array([form for form, _ in parse])
    return parse


def _gathered(parses: dict[Where, _Parse]) -> list[Node]:
    nodes: list[Node] = []
    for position, (_, sample) in enumerate(next(iter(parses.values()))):
        at = {where: parse[position][1] for where, parse in parses.items()}
        if isinstance(sample, Item):
            nodes.append(Leaf(sample.key, at))
        else:
            turns = {(*where, k): turn for where, each in at.items() for k, turn in enumerate(each)}
            nodes.append(Loop(_gathered(turns), {where: len(each) for where, each in at.items()}))
    return nodes


def unrolled(nodes: Sequence[Node], growth: int) -> list[Node]:
    """With each loop of fixed length written out, where that adds no more than so many statements."""
    result: list[Node] = []
    for node in nodes:
        if isinstance(node, Leaf):
            result.append(node)
            continue
        loop = Loop(unrolled(node.body, growth), node.at)
        count, *others = set(loop.longest.values())
        if others or (count - 1) * (loop.size + _NESTED * loop.height) > growth:
            result.append(loop)
        else:
            result += [part for turn in range(count) for part in _turn(loop, turn)]
    return result


def _turn(loop: Loop, turn: int) -> list[Node]:
    d = loop.depth
    return moved(loop.body, lambda w: (*w[:d], *w[d + 1 :]) if w[d] == turn else None)


def phased(nodes: Sequence[Node], debuts: Mapping[str, int]) -> list[Node]:
    """With each body starting at the line that a run shows first, as the script's loop mostly does.

    `debuts` has the first position of each site in a run.
    """
    result: list[Node] = []
    for node in nodes:
        if isinstance(node, Leaf):
            result.append(node)
            continue
        cut = _start(node.body, debuts) if min(node.at.values()) > 1 else 0
        before, loop, after = _shifted(node, cut) if cut else ([], node, [])
        result += [*phased(before, debuts), Loop(phased(loop.body, debuts), loop.at), *phased(after, debuts)]
    return result


def _start(body: Sequence[Node], debuts: Mapping[str, int]) -> int:
    """Where a line stands twice, the one after the latest line is taken. Its allocations go with it."""
    keys = [next(leaves([node])).key for node in body]
    lines = [(k, debuts[key.site]) for k, key in enumerate(keys) if key.kind not in ("alloc", "free")]
    if not lines:
        return 0
    *_, cut = min((debut, -lines[n - 1][1], k) for n, (k, debut) in enumerate(lines))
    while keys[cut - 1].kind == "alloc":
        cut -= 1
    return cut % len(body)


def _shifted(loop: Loop, cut: int) -> tuple[list[Node], Loop, list[Node]]:
    """`(a b) (a b) (a b)` as `a (b a) (b a) b`."""
    d, at, start, end = loop.depth, loop.at, loop.body[:cut], loop.body[cut:]
    body = moved(end, lambda w: w if w[d] < at[w[:d]] - 1 else None)
    body += moved(start, lambda w: (*w[:d], w[d] - 1, *w[d + 1 :]) if w[d] else None)
    last = moved(end, lambda w: (*w[:d], *w[d + 1 :]) if w[d] == at[w[:d]] - 1 else None)
    return _turn(Loop(start, at), 0), Loop(body, {where: count - 1 for where, count in at.items()}), last


def widened(nodes: Sequence[Node], inner_first: bool) -> list[Node]:
    """With each loop's irregular turns inside it, where that is simpler."""

    def within(nodes: Sequence[Node]) -> list[Node]:
        return [Loop(widened(n.body, inner_first), n.at) if isinstance(n, Loop) else n for n in nodes]

    result = within(nodes) if inner_first else list(nodes)
    loops = [node for node in result if isinstance(node, Loop)]
    for loop in sorted(loops, key=lambda loop: (loop.height if inner_first else -loop.height, -loop.size)):
        if loop in result:
            position = result.index(loop)
            choices = [
                (before, _rotated(wider), after)
                for before, wide in islice(_taking(result[:position], loop, -1), _IRREGULAR + 1)
                for after, wider in islice(_taking(result[position + 1 :], wide, 1), _IRREGULAR + 1)
            ]
            before, best, after = min(choices, key=lambda c: size_of([*c[0], *c[2]]) + cost_of([c[1]]))
            result = [*before, best, *after]
    return within(result)


def cost_of(nodes: Sequence[Node]) -> float:
    """Statements count, and so do the turns that leave them out."""
    cost = float(sum(isinstance(node, Leaf) for node in nodes))
    for loop in (node for node in nodes if isinstance(node, Loop)):
        missed = sum(sum(loop.at.values()) - len(node.at) for node in loop.body) / len(loop.at)
        cost += cost_of(loop.body) + _GUARD * missed
    return cost


def _taking(beside: list[Node], loop: Loop, side: int) -> Iterator[tuple[list[Node], Loop]]:
    """What is left beside a loop, and the loop, as it takes in no turn, one turn, and so on."""
    while True:
        yield beside, loop
        near = beside[::side][: 2 * len(loop.body) + 4]
        near = near[: next((k for k, n in enumerate(near) if not n.at.keys() <= loop.at.keys()), len(near))]
        table = _alignment(near, loop.body[::side], partial(_continuing, loop, side))
        gains = [(1 + _STRAY) * row[-1] - _STRAY * size_of(near[:k]) for k, row in enumerate(table)]
        if not (length := gains.index(max(gains))):
            return
        loop, beside = _with_turn(loop, near[:length][::side], side), beside[::side][length:][::side]


def _continuing(loop: Loop, side: int, beside: Node, inside: Node) -> int:
    """Their likeness, unless a statement would resume after a break, or turn round in its buffers."""
    if not (likeness := _likeness(beside, inside)):
        return 0
    for where in beside.at:
        turns = [(*where, turn) for turn in range(loop.at[where])][::side]
        if turns[-1] not in inside.at:
            continue
        if isinstance(beside, Loop) or isinstance(inside, Loop) or beside.key.origin is None:
            return likeness
        things = [inside.at[turn][1:] for turn in turns if turn in inside.at] + [beside.at[where][1:]]
        *trend, last = ((a < b) - (a > b) for a, b in pairwise(things))
        return 0 if len(trend) > 1 and len(set(trend)) == 1 and last != trend[0] else likeness
    return 0


def _with_turn(loop: Loop, turn: list[Node], side: int) -> Loop:
    d, at, longer = loop.depth, loop.at, {where for node in turn for where in node.at}
    body = moved(loop.body, lambda w: (*w[:d], w[d] + (side < 0 and w[:d] in longer), *w[d + 1 :]))
    inside = moved(turn, lambda w: (*w[:d], at[w[:d]] if side > 0 else 0, *w[d:]))
    was = dict(zip(inside + body, turn + loop.body))
    merged = _merged(inside, body, side, lambda one, other: _continuing(loop, side, was[one], was[other]))
    return Loop(merged, {where: count + (where in longer) for where, count in at.items()})


def _likeness(one: Node, other: Node) -> int:
    """The statements that are saved by making one node of the two."""
    if isinstance(one, Leaf) or isinstance(other, Leaf):
        return isinstance(one, Leaf) and isinstance(other, Leaf) and one.key == other.key
    grow_alike = len({count - other.longest.get(run, 0) for run, count in one.longest.items()}) == 1
    saved = _alignment(one.body, other.body, _likeness)[-1][-1] if grow_alike else 0
    return saved if 2 * saved >= min(one.size, other.size) else 0


def _alignment(left: Sequence[Node], right: Sequence[Node], weight: Weight) -> list[list[int]]:
    """The table of the heaviest common subsequence."""
    table = [[0] * (len(right) + 1)]
    for one in left:
        above, row = table[-1], [0]
        for k, other in enumerate(right):
            row.append(max(row[k], above[k + 1], above[k] + weight(one, other)))
        table.append(row)
    return table


def _merged(left: list[Node], right: list[Node], side: int, weight: Weight) -> list[Node]:
    """A shortest list that has both in order. Matches lie towards the start if `side` is 1, else the end."""
    left, right = left[::side], right[::side]
    table, merged = _alignment(left, right, weight), list[Node]()
    while left or right:
        score = table[len(left)][len(right)]
        if right and table[len(left)][len(right) - 1] == score:
            merged.append(right.pop())
        elif table[len(left) - 1][len(right)] == score:
            merged.append(left.pop())
        else:
            match left.pop(), right.pop():
                case Loop(body, at), Loop(other, more):
                    merged.append(Loop(_merged(body, other, side, _likeness), at | more))
                case Leaf(key, items), Leaf(_, others):
                    merged.append(Leaf(key, items | others))
    return merged[::-side]


def _rotated(loop: Loop) -> Loop:
    """With one turn fewer, where the first turn is only an end of the body and the last only a start."""
    d, at, body = loop.depth, loop.at, loop.body
    cut = next((k for k, node in enumerate(body) if any(w[d] == 0 for w in node.at)), 0)
    if any(w[d] == at[w[:d]] - 1 for node in body[cut:] for w in node.at):
        return loop
    start = moved(body[:cut], lambda w: (*w[:d], w[d] - 1, *w[d + 1 :]))
    return Loop(body[cut:] + start, {where: count - 1 for where, count in at.items()})


def nested(nodes: Sequence[Node], axes: Sequence[int]) -> list[Node]:
    """With two loops for each one whose count is a product, such as `steps * layers` or `3 * layers`.

    Runs that differ in one parameter differ in one bit of their number. `axes` are these, outermost first.
    """
    result: list[Node] = []
    for node in nodes:
        if isinstance(node, Loop):
            node = _factored(node, axes)
            node = Loop(nested(node.body, axes), node.at)
        result.append(node)
    return result


def split(nodes: Sequence[Node], parts: int) -> list[Node]:
    """With each growing loop cut into so many equal ones, as a few steps that run into each other are."""
    result: list[Node] = []
    for node in nodes:
        if isinstance(node, Loop) and len(set(node.longest.values())) > 1:
            result.append(node if any(count % parts for count in node.at.values()) else _cut(node, parts))
        else:
            result.append(node)
    return result


def _cut(loop: Loop, parts: int) -> Loop:
    d, inner = loop.depth, {where: count // parts for where, count in loop.at.items()}
    at = {(*where, turn): count for where, count in inner.items() for turn in range(parts)}
    body = moved(loop.body, lambda w: (*w[:d], *divmod(w[d], inner[w[:d]]), *w[d + 1 :]))
    return Loop([Loop(body, at)], dict.fromkeys(loop.at, parts))


def _factored(loop: Loop, axes: Sequence[int]) -> Loop:
    d, counts = loop.depth, loop.longest
    if any(count != counts[where[0]] for where, count in loop.at.items()):
        return loop
    if any(run ^ bit not in counts for run, bit in product(counts, axes)):
        return loop
    slopes = [{run: abs(counts[run ^ bit] - count) for run, count in counts.items()} for bit in axes]
    slopes = [slope for slope in slopes if any(slope.values())]
    inner = next((s for s in slopes if len(slopes) == 1 or len(set(s.values())) > 1), None)
    if not inner or min(inner.values()) < 2:
        return loop
    outer = {where: -(-count // inner[where[0]]) for where, count in loop.at.items()}
    at = {(*where, turn): inner[where[0]] for where, count in outer.items() for turn in range(count)}
    return Loop(
        [Loop(moved(loop.body, lambda w: (*w[:d], *divmod(w[d], inner[w[0]]), *w[d + 1 :])), at)], outer
    )
