"""Rule expressions evaluated naively, over a model with finitely many numbered elements.

A relation maps each source to the bit set of its targets, and has no empty row. A set is row 0.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import reduce
from itertools import islice
from operator import or_

from ordain.algebra.expr import Expr, apply, expand_latest
from ordain.algebra.rules import Rule
from ordain.model.digraph import cycles, strong_components
from ordain.model.errors import UndecidedError
from ordain.model.facts import Sort

Rows = Mapping[int, int]

_MANY = 256  # members


def bits(mask: int) -> Iterator[int]:
    """The members of a bit set, least first."""
    if mask.bit_count() > _MANY:  # each turn of the loop below copies the whole set
        yield from (member for member, digit in enumerate(reversed(bin(mask))) if digit == "1")
        return
    while mask:
        lowest = mask & -mask
        yield lowest.bit_length() - 1
        mask ^= lowest


def mask_of(members: Iterable[int]) -> int:
    return reduce(or_, (1 << member for member in members), 0)


def set_of(members: Iterable[int]) -> Rows:
    return _kept([(0, mask_of(members))])


def relation_of(pairs: Iterable[tuple[int, int]]) -> Rows:
    rows: dict[int, int] = {}
    for source, target in pairs:
        rows[source] = rows.get(source, 0) | 1 << target
    return rows


class FiniteEvaluator:
    """`counts` says how many elements each sort has; `base` gives each base relation but `id` and `all`."""

    def __init__(self, counts: Mapping[Sort, int], base: Callable[[Expr], Rows]) -> None:
        self.counts, self._base = counts, base
        self.negated = self
        """Evaluates what is subtracted. Two evaluators that name each other give lower and upper bounds."""
        self._values: dict[Expr, Rows] = {}

    def value(self, expr: Expr) -> Rows:
        if expr not in self._values:
            self._values[expr] = self._evaluate(expr)
        return self._values[expr]

    def row(self, expr: Expr, source: int) -> int:
        return self.value(expr).get(source, 0)

    def witnesses(self, rule: Rule) -> Iterator[tuple[int, ...]]:
        """What breaks a rule: a member, a pair, a cycle, or a source followed by one target too many."""
        rows = self.value(rule.expr)
        if rule.form == "acyclic":
            count = self.counts[rule.expr.target]
            yield from (tuple(n for n in cycle if n < count) for cycle in cycles(_graph(rows, count)))
        elif rule.form == "at_most":
            over_limit = (source for source in sorted(rows) if rows[source].bit_count() > rule.limit)
            yield from ((source, *islice(bits(rows[source]), rule.limit + 1)) for source in over_limit)
        elif rule.expr.source is None:
            yield from ((member,) for member in bits(rows.get(0, 0)))
        else:
            yield from ((source, target) for source in sorted(rows) for target in bits(rows[source]))

    def _leaf(self, expr: Expr) -> Rows:
        everything = range(self.counts.get(expr.target, 0))
        if expr.leaf.name == "id":
            return {element: 1 << element for element in everything}
        return set_of(everything) if expr.leaf.name == "all" else self._base(expr)

    def _image(self, expr: Expr, members: int, backward: bool) -> int:
        """Where a relation leads from a set. A composition or a closure on the way is never spelt out."""
        if not members or (expr.op == "base" and expr.leaf.name == "id"):
            return members & (1 << self.counts.get(expr.target, 0)) - 1
        match expr.op:
            case "diagonal":
                return members & self.row(expr.args[0], 0)
            case "union":
                return reduce(or_, (self._image(arg, members, backward) for arg in expr.args))
            case "compose":
                first, last = reversed(expr.args) if backward else expr.args
                return self._image(last, self._image(first, members, backward), backward)
            case "closure":
                reached = 0
                while members := self._image(expr.args[0], members, backward) & ~reached:
                    reached |= members
                return reached
        rows = self.value(apply("inverse", expr) if backward else expr)
        return reduce(or_, (rows.get(member, 0) for member in bits(members)), 0)

    def _evaluate(self, expr: Expr) -> Rows:
        if expr.op == "base":
            return self._leaf(expr)
        if expr.op in ("domain", "range") and expr.args[0].op == "compose" and expr.args[0].source:
            relation, backward = expr.args[0], expr.op == "domain"
            everything = (1 << max(self.counts.values())) - 1
            return _kept([(0, self._image(relation, everything, backward))])
        first, last = self.value(expr.args[0]), expr.args[-1]
        if not first and expr.op != "union":
            return {}
        match expr.op:
            case "union":
                return {**first, **{a: row | first.get(a, 0) for a, row in self.value(last).items()}}
            case "intersection":
                return _kept((a, row & self.row(last, a)) for a, row in first.items())
            case "difference":
                return _kept((a, row & ~self.negated.row(last, a)) for a, row in first.items())
            case "compose" if last.op == "diagonal":
                return _kept((a, row & self.row(last.args[0], 0)) for a, row in first.items())
            case "compose":
                second = self.value(last)
                middle = mask_of(second)
                image = {
                    r: reduce(or_, (second[m] for m in bits(r & middle)), 0) for r in set(first.values())
                }
                return _kept((a, image[row]) for a, row in first.items())
            case "inverse":
                inverse: dict[int, int] = {}
                for row, sources in sources_by_row(first).items():
                    for target in bits(row):
                        inverse[target] = inverse.get(target, 0) | sources
                return inverse
            case "closure":
                return closed(first, self.counts[expr.target])
            case "diagonal":
                return {member: 1 << member for member in bits(first.get(0, 0))}
            case "domain":
                return set_of(first)
            case "range":
                return _kept([(0, reduce(or_, first.values(), 0))])
            case "product":
                return _kept((member, self.row(last, 0)) for member in bits(first.get(0, 0)))
            case "latest":
                return self.value(expand_latest(expr))
        raise UndecidedError(f"{expr.op} has no meaning for this kind of input")


def closed(rows: Rows, count: int) -> Rows:
    """The transitive closure of a relation on `count` elements."""
    # The members of a strong component reach the same elements, and it comes after all that it reaches.
    successors = _graph(rows, count)
    reach: dict[int, int] = {}
    for component in strong_components(successors):
        row = reduce(or_, (rows.get(member, 0) for member in component))
        row = reduce(or_, (reach.get(t, 0) for member in component for t in successors[member]), row)
        reach.update(dict.fromkeys(component, row))
    return {source: reach[source] for source in rows}


def _graph(rows: Rows, count: int) -> list[list[int]]:
    """Successor lists with one more node for each distinct row, so that equal rows are spelled once."""
    via = {row: node for node, row in enumerate(dict.fromkeys(rows.values()), count)}
    return [[via[rows[a]]] if a in rows else [] for a in range(count)] + [list(bits(row)) for row in via]


def sources_by_row(rows: Rows) -> dict[int, int]:
    """Each distinct row, with the bit set of the sources that have it."""
    sources: dict[int, int] = {}
    for source, row in rows.items():
        sources[row] = sources.get(row, 0) | 1 << source
    return sources


def _kept(rows: Iterable[tuple[int, int]]) -> Rows:
    return {source: row for source, row in rows if row}
