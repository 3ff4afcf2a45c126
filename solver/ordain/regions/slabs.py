"""Unions of boxes in plain integers.

A tree lists slabs `(start, stop, section)` along the first axis, where a section is a tree of the
other axes. Slabs are sorted, disjoint and not empty, and two that touch have different sections. So
each set of cells has exactly one tree. The empty tree is `()`, and the one cell of rank 0 is `True`.
"""

from __future__ import annotations

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import chain
from operator import itemgetter
from typing import Any, NamedTuple

Tree = Any
Corners = tuple[tuple[Any, ...], tuple[Any, ...]]


class Keep(NamedTuple):
    """A set operation, as which cells it keeps."""

    left: bool
    both: bool
    right: bool


UNION, INTERSECTION, DIFFERENCE = Keep(True, True, True), Keep(False, True, False), Keep(True, False, False)


def box(lower: Sequence[int], upper: Sequence[int]) -> Tree:
    tree: Tree = True
    for start, stop in zip(reversed(lower), reversed(upper)):
        if start >= stop:
            return ()
        tree = ((start, stop, tree),)
    return tree


def combine(a: Tree, b: Tree, keep: Keep) -> Tree:
    if not (a and b):
        return a if a and keep.left else b if keep.right else ()
    if a is b:
        return a if keep.both else ()
    slabs: list[Any] = []
    i = j = 0
    at = min(a[0][0], b[0][0])
    while i < len(a) and j < len(b):
        (a_start, a_stop, left), (b_start, b_stop, right) = a[i], b[j]
        stop = min(a_stop if a_start <= at else a_start, b_stop if b_start <= at else b_start)
        _append(slabs, at, stop, combine(left if a_start <= at else (), right if b_start <= at else (), keep))
        at, i, j = stop, i + (stop == a_stop), j + (stop == b_stop)
    if rest := (keep.left and a[i:]) or (keep.right and b[j:]):
        _append(slabs, max(at, rest[0][0]), *rest[0][1:])
        slabs += rest[1:]
    return tuple(slabs)


def union_all(trees: Sequence[Tree]) -> Tree:
    """Slabs with the same ends are joined first, so the tiles of a grid cost little more than a sort."""
    if len(trees) == 1:
        return trees[0]
    if True in trees:
        return True
    slabs = list(chain.from_iterable(trees))
    if slabs and slabs[0][2] is True:
        return _intervals(slabs)
    sections: dict[tuple[int, int], list[Tree]] = defaultdict(list)
    for start, stop, section in slabs:
        sections[start, stop].append(section)
    runs: list[list[Any]] = [[]]
    for start, stop in sorted(sections):
        if runs[-1] and start < runs[-1][-1][1]:
            runs.append([])
        _append(runs[-1], start, stop, union_all(sections[start, stop]))
    return by_halves(lambda a, b: combine(a, b, UNION), [tuple(run) for run in runs])


def by_halves(join: Callable[[Any, Any], Any], parts: Sequence[Any]) -> Any:
    """Like `reduce`, but no part is carried through more than a logarithmic number of joins."""
    half = len(parts) // 2
    return join(by_halves(join, parts[:half]), by_halves(join, parts[half:])) if half else parts[0]


def contains(tree: Tree, index: Sequence[int]) -> bool:
    for x in index:
        k = bisect_right(tree, x, key=itemgetter(0)) - 1
        if k < 0 or x >= tree[k][1]:
            return False
        tree = tree[k][2]
    return bool(tree)


def size(tree: Tree) -> int:
    return 1 if tree is True else sum((stop - start) * size(section) for start, stop, section in tree)


def bounds(tree: Tree) -> Corners:
    """Of a tree that is not empty."""
    lower, upper, level = [], [], [tree]
    while level[0] is not True:
        lower.append(min(part[0][0] for part in level))
        upper.append(max(part[-1][1] for part in level))
        level = [section for part in level for _, _, section in part]
    return tuple(lower), tuple(upper)


def boxes(tree: Tree) -> list[Corners]:
    """Disjoint boxes, sorted. A section's box runs on through the next slabs for as long as they have it."""
    if tree is True:
        return [((), ())]
    spans: list[list[Any]] = []
    latest: dict[Corners, list[Any]] = {}
    for start, stop, section in tree:
        for inner in boxes(section):
            if inner in latest and latest[inner][1] == start:
                latest[inner][1] = stop
            else:
                latest[inner] = [start, stop, inner]
                spans.append(latest[inner])
    return [((start, *lower), (stop, *upper)) for start, stop, (lower, upper) in spans]


def _intervals(slabs: list[Any]) -> Tree:
    """The union of slabs of rank 1."""
    slabs.sort(key=itemgetter(0))
    joined, (first, last, _) = [], slabs[0]
    for start, stop, _ in slabs:
        if start > last:
            joined.append((first, last, True))
            first = start
        if stop > last:
            last = stop
    return (*joined, (first, last, True))


def _append(slabs: list[Any], start: int, stop: int, section: Tree) -> None:
    if slabs and slabs[-1][1] == start and slabs[-1][2] == section:
        slabs[-1] = (slabs[-1][0], stop, section)
    elif section:
        slabs.append((start, stop, section))
