"""Walking two graphs in step from their results, to an invariant: which instances have equal values.

This is the method of Verdoolaege, Janssens and Bruynooghe. Each claim of the invariant follows from claims
on values that are computed earlier, so all hold by induction. A walk that fails proves nothing.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import islpy as isl

from ordain.analyses.equivalence.dataflow import Edge, Graph, Initial, Node, number_of
from ordain.analyses.equivalence.definitions import Load, Slice
from ordain.analyses.equivalence.operands import Guesser, same_operator
from ordain.analyses.equivalence.sums import Sums
from ordain.model import terms
from ordain.model.terms import Formula, Term, Var, conj, xs, ys
from ordain.model.values import COMMUTATIVE, Apply, Index, Literal, Unknown, integer_range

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
    guesser: Guesser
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
        if not same_operator(a, b) or (self.sums and self.sums.operator(a, b)):
            yield pair, suspects
            return
        others = b.args
        if a.value.op in COMMUTATIVE and len(others) == 2:
            if pair not in self.orders:
                self.orders[pair] = self.guesser.order(a, b, relation)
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
    """A walk that ends well. Where none is found, it raises the first MismatchError of a careful one."""
    failures: list[MismatchError] = []
    for careful, eager, tries in ((False, True, 1), (True, True, _MAX_RETRIES), (True, False, _MAX_RETRIES)):
        guesser = Guesser(old, new, lambda a, b: agreement(a, b) is not False, careful)
        untried, orders = [frozenset[Pair]()], dict[Pair, tuple[bool, float]]()
        for _ in range(tries):
            if not untried:
                break
            walk = Walk(old, new, guesser, eager, sums, flipped := untried.pop(0), sizes, orders=orders)
            try:
                walk.run(results)
            except MismatchError as error:
                if failures and any(isinstance(node.value, Unknown) for node in failures[0].pair):
                    raise failures[0] from None
                failures.append(error)
                untried += [flipped | {pair} for pair in error.suspects if pair not in flipped]
            else:
                return walk
    raise failures[1]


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
        case (Literal(_, ""), Index()) | (Index(), Literal(_, "")):
            m, n = _whole(a, x), _whole(b, y)
            return m is not None and n is not None and terms.eq(m, n)
        case (Index(), Apply("cast", _, type)) | (Apply("cast", _, type), Index()) if fits := integer_range(
            type
        ):
            m, n = _whole(a, x), _whole(b, y)
            if m is not None and n is not None:
                return conj(terms.eq(m, n), terms.le(fits.start, m), terms.lt(m, fits.stop))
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
    """The integer that a number is, or is converted from."""
    match node.value:
        case Index(term):
            return node.scope.at(number_of(term), point)
        case Literal(text) if float(text).is_integer() and text != "-0.0":
            return int(float(text))
        case Apply("cast") if isinstance(index := node.args[0].value, Index):
            return node.scope.at(number_of(index.term), point)
    return None


def same_offsets(a: Node, b: Node) -> Formula:
    """Between the bodies of two slices."""
    return terms.all_equal(xs(a.args[0].scope.rank)[a.scope.rank :], ys(b.args[0].scope.rank)[b.scope.rank :])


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
