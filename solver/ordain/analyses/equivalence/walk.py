"""Walking two graphs in step from their results, to an invariant: which instances have equal values.

This is the method of Verdoolaege, Janssens and Bruynooghe. Each claim of the invariant follows from claims
on values that are computed earlier, so all hold by induction. A walk that fails proves nothing.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import islpy as isl

from ordain.analyses.equivalence.dataflow import Edge, Graph, Initial, Node, number_of
from ordain.analyses.equivalence.definitions import Load, Slice
from ordain.analyses.equivalence.sums import Sums
from ordain.model import terms
from ordain.model.terms import Formula, Term, Var, conj, xs, ys
from ordain.model.values import COMMUTATIVE, Apply, Index, Input, Literal, Unknown

Pair = tuple[Node, Node]

_EXACT_VISITS = 6
_MAX_VISITS = 60
_MAX_RETRIES = 12


class MismatchError(Exception):
    """Instances that the walk needed to be equal, and could not show to be."""

    def __init__(self, pair: Pair, relation: Any) -> None:
        self.pair, self.relation = pair, relation
        self.suspects: list[Pair] = []
        """The operators on the way here whose arguments might pair the other way round."""

    def __str__(self) -> str:
        for node, which in zip(self.pair, ("old", "new")):
            if isinstance(node.value, Unknown):
                where = f"line {node.scope.line} of " * bool(node.scope.line)
                return f"{where}the {which} version: {node.value.what} is not followed"
        old, new = (_described(node) for node in self.pair)
        return f"the old version's {old} could not be shown equal to the new one's {new}"


@dataclass
class Claim:
    """Where `relation` holds between instances of a pair of nodes, their values are equal."""

    relation: Any
    suspects: tuple[Pair, ...]
    visits: int = 0


@dataclass
class Walk:
    old: Graph
    new: Graph
    eager: bool
    """Whether to widen at once, which is quick, or only where a pair keeps coming back."""
    sums: Sums | None = None
    flipped: frozenset[Pair] = frozenset()
    sizes: Any = None
    """The sizes to look at, if not all."""
    claims: dict[Pair, Claim] = field(default_factory=dict)
    orders: dict[Pair, tuple[bool, float]] = field(default_factory=dict)
    """For commutative operators: whether their arguments pair crosswise, and how much better that looked."""
    _pending: dict[Pair, None] = field(default_factory=dict)

    def run(self, results: Sequence[Pair]) -> None:
        for pair in results:
            rank = pair[0].scope.rank
            self._arrive(pair, self.formula(pair, terms.all_equal(xs(rank), ys(rank))), ())
        while self._pending:
            pair, _ = self._pending.popitem()
            claim = self.claims[pair]
            relation = claim.relation.intersect_domain(self.old.instances(pair[0].scope))
            relation = relation.intersect_range(self.new.instances(pair[1].scope))
            if self.sizes is not None and (relation := relation.intersect_params(self.sizes)).is_empty():
                continue
            for leaves, suspects in self.leaves(pair, relation, claim.suspects):
                try:
                    self._settle(leaves, relation, suspects)
                except MismatchError as error:
                    error.suspects = sorted(suspects, key=lambda p: -self.orders[p][1])[::-1]
                    raise

    def leaves(
        self, pair: Pair, relation: Any = None, suspects: tuple[Pair, ...] = ()
    ) -> Iterator[tuple[Pair, tuple[Pair, ...]]]:
        """The pairs of arguments that are left where two expressions stop having the same operators."""
        a, b = pair
        if not _same_operator(a, b) or (self.sums and self.sums.operator(a, b)):
            yield pair, suspects
            return
        others = b.args
        if a.value.op in COMMUTATIVE and len(others) == 2:
            if pair not in self.orders:
                self.orders[pair] = _order(a, b, relation)
            crossed, margin = self.orders[pair]
            others = others[::-1] if crossed != (pair in self.flipped) else others
            suspects += (pair,) * (margin < math.inf and pair not in suspects)
        for arguments in zip(a.args, others):
            yield from self.leaves(arguments, relation, suspects)

    def _settle(self, pair: Pair, relation: Any, suspects: tuple[Pair, ...]) -> None:
        a, b = pair
        if a.moves or b.moves:
            for source in self.old.edges(a) if a.moves else [Edge(a, None)]:
                half = relation if source.relation is None else relation.apply_domain(source.relation)
                if half.is_empty():
                    continue
                for other in self.new.edges(b) if b.moves else [Edge(b, None)]:
                    moved = half if other.relation is None else half.apply_range(other.relation)
                    self._arrive((source.target, other.target), moved, suspects)
            return
        if self.sums and self.sums.operator(a, b):
            if (summands := self.sums.paired(a, b, relation)) is None:
                raise MismatchError(pair, relation)
            for first, second, matched in summands:
                self._arrive((first, second), matched, suspects)
            return
        wrong = relation.subtract(self.formula(pair, agreement(a, b)))
        if not wrong.is_empty():
            raise MismatchError(pair, wrong)
        if isinstance(a.value, Slice):
            count = len(a.value.cells.variables)
            inner = relation.add_dims(isl.dim_type.in_, count).add_dims(isl.dim_type.out, count)
            bodies = a.args[0], b.args[0]
            inner = inner.intersect(self.formula(bodies, same_offsets(a, b)))
            self._arrive(bodies, inner.intersect_domain(self.old.instances(bodies[0].scope)), suspects)

    def _arrive(self, pair: Pair, relation: Any, suspects: tuple[Pair, ...]) -> None:
        claim = self.claims.get(pair)
        if relation.is_empty() or (claim and relation.is_subset(claim.relation)):
            return
        if claim is None:
            claim = self.claims[pair] = Claim(relation, suspects)
        else:
            claim.relation = claim.relation.union(relation)
            claim.suspects = tuple(dict.fromkeys(claim.suspects + suspects))
        claim.visits += pair not in self._pending
        if claim.visits > _MAX_VISITS:
            raise MismatchError(pair, relation)
        if self.eager or claim.visits > _EXACT_VISITS:
            claim.relation = isl.Map.from_basic_map(claim.relation.affine_hull())
        else:
            claim.relation = claim.relation.coalesce()
        self._pending[pair] = None

    def formula(self, pair: Pair, formula: Formula) -> Any:
        return self.old.relations.bounds(formula, pair[0].scope.rank, pair[1].scope.rank)[0]


def invariant(
    old: Graph, new: Graph, results: Sequence[Pair], sums: Sums | None = None, sizes: Any = None
) -> Walk:
    """A walk that ends well. Raises the first MismatchError where none is found."""
    failures: list[MismatchError] = []
    for eager in (True, False):
        flipped: frozenset[Pair] = frozenset()
        untried, orders = [flipped], dict[Pair, tuple[bool, float]]()
        for _ in range(_MAX_RETRIES):
            if not untried:
                break
            walk = Walk(old, new, eager, sums, flipped := untried.pop(0), sizes, orders=orders)
            try:
                walk.run(results)
            except MismatchError as error:
                if failures and any(isinstance(node.value, Unknown) for node in failures[0].pair):
                    raise failures[0] from None
                failures.append(error)
                untried += [flipped | {pair} for pair in error.suspects if pair not in flipped]
            else:
                return walk
    raise failures[0]


def agreement(a: Node, b: Node) -> Formula:
    """Where `xs` of one leaf and `ys` of another are equal. For slices: where they have one shape."""
    x, y = xs(a.scope.rank), ys(b.scope.rank)
    match a.value, b.value:
        case Index(first), Index(second):
            return terms.eq(a.scope.at(number_of(first), x), b.scope.at(number_of(second), y))
        case Literal(), Literal():
            return a.value == b.value
        case (Literal(), Apply()) | (Apply(), Literal()):
            m, n = _whole(a, x), _whole(b, y)
            return m is not None and n is not None and a.value.type == b.value.type and terms.eq(m, n)
        case Initial(), Initial() if a.value == b.value and len(x) == len(y):
            return terms.all_equal(x, y)
        case Slice(first), Slice(second) if len(first.variables) == len(second.variables):
            offsets = [Var(f"shared.{k}") for k in range(len(first.variables))]
            here = a.args[0].scope.at(first.condition, (*x, *offsets))
            there = b.args[0].scope.at(second.condition, (*y, *offsets))
            apart = terms.disj(conj(here, terms.negate(there)), conj(there, terms.negate(here)))
            return terms.negate(terms.exists(*offsets, apart))
    return False


def _whole(node: Node, point: Sequence[Term]) -> Term | None:
    """The integer that a floating-point number is made from."""
    match node.value:
        case Literal(text) if float(text).is_integer() and text != "-0.0":
            return int(float(text))
        case Apply("cast") if isinstance(index := node.args[0].value, Index):
            return node.scope.at(number_of(index.term), point)
    return None


def same_offsets(a: Node, b: Node) -> Formula:
    """Between the bodies of two slices."""
    return terms.all_equal(xs(a.args[0].scope.rank)[a.scope.rank :], ys(b.args[0].scope.rank)[b.scope.rank :])


def _same_operator(a: Node, b: Node) -> bool:
    if not (isinstance(a.value, Apply) and isinstance(b.value, Apply)) or a.moves or b.moves:
        return False
    return (a.value.op, a.value.type, len(a.args)) == (b.value.op, b.value.type, len(b.args))


def _order(a: Node, b: Node, relation: Any) -> tuple[bool, float]:
    """A guess at how the arguments of a commutative operator pair, from their look at one instance."""

    @cache
    def sample() -> tuple[dict[str, int], dict[str, int]]:
        point = relation.wrap().flatten().sample_point()
        read = lambda kind, k: point.get_coordinate_val(kind, k).to_python()  # noqa: E731
        sizes = {
            name: read(isl.dim_type.param, k)
            for name, (_, k) in point.get_space().get_var_dict(isl.dim_type.param).items()
        }
        values = [read(isl.dim_type.set, k) for k in range(a.scope.rank + b.scope.rank)]
        return sizes | dict(zip(a.scope.variables, values)), sizes | dict(
            zip(b.scope.variables, values[a.scope.rank :])
        )

    @cache
    def likeness(p: Node, q: Node) -> float:
        if isinstance(p.value, Input) and isinstance(q.value, Input):
            return 3 * (p.value == q.value)
        if isinstance(p.value, Load) and isinstance(q.value, Load):
            cells = ([terms.substitute(i, at) for i in n.value.index] for n, at in zip((p, q), sample()))
            return 2 * (p.value.array == q.value.array) + (next(cells) == next(cells))
        if p.moves or q.moves:
            return 0
        if not _same_operator(p, q):
            return -math.inf if agreement(p, q) is False else 1
        return 1 + max(ways(p, q))

    def ways(p: Node, q: Node) -> list[float]:
        orders = (q.args, q.args[::-1]) if p.value.op in COMMUTATIVE and len(q.args) == 2 else (q.args,)
        return [sum(map(likeness, p.args, others)) for others in orders]

    straight, crossed = ways(a, b)
    return crossed > straight, math.inf if -math.inf in (straight, crossed) else abs(straight - crossed)


def _described(node: Node) -> str:
    where = f" at line {node.scope.line}" * bool(node.scope.line)
    match node.value:
        case Initial(array, start):
            return f"{'input' if start == 'input' else 'unset'} {array}"
        case Apply(op, _, type):
            return f"`{op}`{f' in {type}' * bool(type)}{where}"
        case Literal(text, type):
            return f"{text}{f' in {type}' * bool(type)}{where}"
        case Index(term):
            return f"`{terms.show(term)[:40]}`{where}"
        case Load(array):
            return f"read of {array}{where}"
    return f"slice{where}"
