"""A loop program that is fitted to runs, and its unrolling, by which it is tested."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain, permutations, product
from typing import NamedTuple

from ordain.analyses.folding.fitting import Function, Level, NoFitError, as_formula, as_term, fitted, piece_at
from ordain.analyses.folding.nesting import (
    Leaf,
    Loop,
    Node,
    Where,
    cost_of,
    leaves,
    moved,
    nested,
    phased,
    repeats_of,
    size_of,
    split,
    unrolled,
    widened,
)
from ordain.analyses.folding.runs import Item, Key, Run
from ordain.model import terms
from ordain.model.terms import Formula, Term, Var

MAX_STATEMENTS = 1500
_GROWTHS = (24, MAX_STATEMENTS)  # a long loop of fixed length is first tried as a loop
_STEPS = (2, 3, 4)  # the fixed numbers of steps that one long loop may stand for


class Array(NamedTuple):
    """The buffers or events that one statement is the first to name."""

    name: str
    is_event: bool
    members: tuple[Term, ...]
    cells: tuple[Term, ...]


class Statement(NamedTuple):
    when: Formula
    key: Key
    target: Function | None
    """The label is an array's number. The values are the member's index, and then the box."""


class Repeat(NamedTuple):
    when: Formula
    variable: str
    turns: Term
    falls: bool
    body: tuple[Statement | Repeat, ...]


class Folded(NamedTuple):
    body: tuple[Statement | Repeat, ...]
    arrays: tuple[Array, ...]
    streams: tuple[str, ...]

    def gives(self, run: Run, values: Mapping[str, int]) -> bool:
        """Whether, unrolled at these values, it is that run, and stays within its arrays."""
        items = list(self._items(self.body, dict(values), {}))
        return None not in items and _meaning(list(filter(None, items))) == _meaning(run.items)

    def _items(
        self, body: Sequence[Statement | Repeat], values: dict[str, int], things: dict[Hashable, int]
    ) -> Iterator[Item | None]:
        for part in body:
            if not terms.substitute(part.when, values):
                continue
            if isinstance(part, Repeat):
                turns = range(_value(part.turns, values))
                for turn in reversed(turns) if part.falls else turns:
                    yield from self._items(part.body, {**values, part.variable: turn}, things)
            elif part.target is None:
                yield Item(part.key)
            else:
                piece = piece_at(part.target, values)
                numbers = tuple(_value(term, values) for term in piece.values)
                rank = len((array := self.arrays[piece.label]).members)
                stops = (*(i + 1 for i in numbers[:rank]), *numbers[rank + 1 :: 2])
                fits = all(0 < i <= _value(n, values) for i, n in zip(stops, array.members + array.cells))
                thing = things.setdefault((piece.label, numbers[:rank]), len(things))
                yield Item(part.key, thing, numbers[rank:]) if fits else None


def _meaning(items: Sequence[Item]) -> list[Item]:
    """Without the records that nothing waits for, and without origins."""
    awaited = {item.thing for item in items if item.key.kind in ("wait", "synchronize")}
    numbers: dict[int | None, int] = {None: -1}
    return [
        Item(key._replace(origin=None), numbers.setdefault(thing, len(numbers)), box)
        for key, thing, box in items
        if key.kind != "record" or thing in awaited
    ]


def _value(term: Term, values: Mapping[str, int]) -> int:
    value = terms.substitute(term, values)
    assert isinstance(value, int)
    return value


def foldings(runs: Sequence[Run], sizes: Mapping[Term, Sequence[int]]) -> Iterator[Folded]:
    """Guesses. The runs are the corners of a box, and the last of `sizes` changes from each to the next."""
    repeats, seen = repeats_of(runs), set()
    debuts = {item.key.site: position for position, item in reversed(list(enumerate(runs[0].items)))}
    for growth in _GROWTHS if repeats is not None else ():
        if size_of(nodes := unrolled(repeats or (), growth)) > MAX_STATEMENTS or size_of(nodes) in seen:
            continue
        seen.add(size_of(nodes))
        nodes, outlines = phased(nodes, debuts), []
        wide = sorted((widened(nodes, inner_first) for inner_first in (True, False)), key=cost_of)
        orders = permutations([1 << k for k in range(len(sizes))])
        nests = (unrolled(nested(body, axes), growth) for body, axes in product([*wide, nodes], orders))
        for nest in chain(nests, (split(body, parts) for body, parts in product(wide, _STEPS))):
            if (outline := [size_of(nest), *_outline(nest)]) not in outlines:
                outlines.append(outline)
                with suppress(NoFitError):
                    yield _Folder(runs, sizes).fold(nest)


def _outline(nodes: Sequence[Node]) -> Iterator[dict[int, int]]:
    for node in nodes:
        if isinstance(node, Loop):
            yield node.longest
            yield from _outline(node.body)


class _Folder:
    def __init__(self, runs: Sequence[Run], sizes: Mapping[Term, Sequence[int]]) -> None:
        self._runs, self._sizes = runs, sizes
        self._firsts = [{item.thing: item for item in reversed(run.items)} for run in runs]
        self._births: dict[tuple[int, int | None], Where] = {}
        self._falling: set[Loop] = set()
        self._arrays: list[Array] = []
        self._members: dict[tuple[int, int | None], tuple[int, tuple[int, ...]]] = {}
        """For a run and a thing in it: its array and its index."""

    def fold(self, nodes: list[Node]) -> Folded:
        nodes = self._turned(nodes)
        for leaf in leaves(nodes):
            if born := self._born(leaf):
                self._declare(leaf, born)
        body = self._body(nodes, [(number,) for number in range(len(self._runs))], ())
        return Folded(body, tuple(self._arrays), self._runs[0].streams)

    def _born(self, leaf: Leaf) -> dict[Where, int]:
        """Where it is the first to name a thing."""
        named = ((where, item) for where, item in leaf.at.items() if item.thing is not None)
        return {where: item.thing or 0 for where, item in named if item is self._firsts[where[0]][item.thing]}

    def _turned(self, nodes: list[Node]) -> list[Node]:
        """With a loop that goes back over earlier buffers, as a backward pass does, counting down."""
        result: list[Node] = []
        for node in nodes:
            if isinstance(node, Leaf):
                self._births |= {(where[0], thing): where for where, thing in self._born(node).items()}
            else:
                falls = sum(self._falls(leaf, node.depth) for leaf in leaves(node.body)) > 0
                node = Loop(self._turned(_counted_down(node) if falls else node.body), node.at)
                self._falling |= {node} if falls else set()
            result.append(node)
        return result

    def _falls(self, leaf: Leaf, d: int) -> int:
        """1 where its buffer mostly has a lower index in the next turn of a loop, and -1 where a higher."""
        index = {w: (self._births.get((w[0], item.thing), ()), item.box) for w, item in leaf.at.items()}
        pairs = ((now, index.get((*w[:d], w[d] + 1, *w[d + 1 :]), now)) for w, now in index.items())
        votes = Counter(after < now for now, after in pairs if after != now and now[0] and after[0])
        return (votes[True] > 2 * votes[False]) - (votes[False] > 2 * votes[True])

    def _declare(self, leaf: Leaf, born: Mapping[Where, int]) -> None:
        first = next(iter(born))
        axes = [
            axis for axis in range(1, len(first)) if len({(w[0], w[axis]) for w in born}) > len(self._runs)
        ]
        if len({(w[0], *(w[axis] for axis in axes)) for w in born}) < len(born):
            axes = list(range(1, len(first)))
        extents: dict[Where, tuple[int, ...]] = {}
        for where, thing in born.items():
            index = tuple(where[axis] for axis in axes)
            self._members[where[0], thing] = len(self._arrays), index
            needed = (*(i + 1 for i in index), *self._runs[where[0]].things[thing].shape)
            extents[where[:1]] = tuple(map(max, needed, extents.get(where[:1], needed)))
        shape = piece_at(fitted({w: (0, each) for w, each in extents.items()}, (), self._sizes), {}).values
        name = self._runs[first[0]].things[born[first]].name
        self._arrays.append(Array(name, leaf.key.kind == "record", shape[: len(axes)], shape[len(axes) :]))

    def _body(
        self, nodes: Sequence[Node], turns: Sequence[Where], levels: tuple[Level, ...]
    ) -> tuple[Statement | Repeat, ...]:
        body: list[Statement | Repeat] = []
        for node in nodes:
            when: Formula = len(node.at) == len(turns) or as_formula(
                fitted({where: (where in node.at, ()) for where in turns}, levels, self._sizes)
            )
            if isinstance(node, Leaf):
                body.append(Statement(when, node.key, self._target(node, levels)))
                continue
            count = as_term(fitted({where: (0, (n,)) for where, n in node.at.items()}, levels, self._sizes))
            level = Level(Var(f"i.{len(levels)}"), count, node.at)
            inner = [(*where, turn) for where, n in node.at.items() for turn in range(n)]
            parts = self._body(node.body, inner, (*levels, level))
            body.append(Repeat(when, level.variable.name, count, node in self._falling, parts))
        return tuple(body)

    def _target(self, leaf: Leaf, levels: tuple[Level, ...]) -> Function | None:
        if leaf.key.origin is None:
            return None
        samples = {}
        for where, item in leaf.at.items():
            array, index = self._members[where[0], item.thing]
            samples[where] = array, index + item.box
        return fitted(samples, levels, self._sizes)


def _counted_down(loop: Loop) -> list[Node]:
    d = loop.depth
    return moved(loop.body, lambda w: (*w[:d], loop.at[w[:d]] - 1 - w[d], *w[d + 1 :]))
