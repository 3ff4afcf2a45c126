"""The terms of a model that are not affine, and the same model with enough values fixed to make it so."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

from ordain.algebra.expr import Expr, parts, value_case
from ordain.engines.smt.concrete import solutions
from ordain.engines.symbolic.support import Support
from ordain.model import terms
from ordain.model.errors import UndecidedError
from ordain.model.facts import UNIT, Facts, Leaf, Space
from ordain.model.program import Place
from ordain.model.terms import Formula, Op, Term, Var, conj, disj, eq, negate, operands, xs, ys
from ordain.model.verdict import Instance

_MAX_CASES = 40
_MAX_POINTS = 2000


class Product(NamedTuple):
    """A product of unknowns, or a division by one, in the `formula` of one block or domain."""

    term: Op
    formula: Formula
    source: Space
    target: Space

    def __str__(self) -> str:
        sides = zip(xs(self.source.rank) + ys(self.target.rank), self.source.dims + self.target.dims)
        return terms.show(terms.substitute(self.term, {var.name: Var(name) for var, name in sides}))


def products_in(support: Support, exprs: Sequence[Expr]) -> list[Product]:
    """Those in the context, in the domains, and in the base relations that the expressions use."""
    facts = support.facts
    places = [(facts.context, UNIT, UNIT), *((space.domain, UNIT, space) for space in facts.spaces)]
    for leaf in dict.fromkeys(part for expr in exprs for part in parts(expr) if part.op == "base"):
        places += [(facts.holds(leaf.leaf, a, b), a, b) for a, b in support.pairs(leaf)]
    for flow in dict.fromkeys(part for expr in exprs for part in parts(expr) if part.op == "stale_flow"):
        for a, b in support.pairs(flow):
            leaves = (value_case(*case)[-1].leaf for case in facts.value_cases(a, b))
            places += [(facts.holds(leaf, a, b), a, b) for leaf in leaves]
    found = (Product(term, *place) for place in places for term in terms.non_affine(place[0]))
    return [
        product for product in dict.fromkeys(found) if not all(map(terms.is_opaque, product.term.args[1:]))
    ]


def params_to_fix(products: Sequence[Product], params: Sequence[str]) -> list[str]:
    """Few parameters that leave every product with a constant side; all, where no choice does."""
    choices = []
    for term in (product.term for product in products):
        sides = [terms.variables(side) for side in (term.args[::-1] if term.op == "*" else term.args[1:])]
        if not (fixable := [side for side in sides if side <= set(params)]):
            return list(params)
        choices.append(fixable)
    chosen: set[str] = set()
    for fixable in sorted(choices, key=len):
        chosen |= min(fixable, key=lambda side: len(side - chosen))
    return [name for name in params if name in chosen]


class Fixed(Facts):
    """A model with some parameters fixed, and with products of loop variables split into cases.

    The split is an equivalence, as its last case keeps the product for all other values. Where a loop
    has too many values, only those in `samples` get a case.
    """

    def __init__(self, whole: Facts, values: Mapping[str, int], samples: Sequence[int] = ()) -> None:
        self._whole, self._values, self._samples = whole, values, samples
        self._cases: dict[Space, list[list[int]]] = {}
        self.params = whole.params
        self.context = conj(
            terms.substitute(whole.context, values), *(eq(Var(n), v) for n, v in values.items())
        )
        self.queues = whole.queues + sum(map(abs, values.values()))
        self.own = {UNIT: UNIT} | {s: replace(s, domain=self._fix(s.domain, UNIT, s)) for s in whole.spaces}
        """This model's space for each of the whole one's."""
        self.original = {own: space for space, own in self.own.items()}
        self.spaces = [self.own[space] for space in whole.spaces]

    def instance(self, space: Space, index: Sequence[int]) -> Instance:
        return self._whole.instance(self.original[space], index)

    def value_cases(self, source: Space, target: Space) -> Sequence[tuple[int, int]]:
        return self._whole.value_cases(self.original[source], self.original[target])

    def named(self, space: Space, index: Sequence[int], reading: bool) -> Sequence[tuple[Leaf, Place | None]]:
        return self._whole.named(self.original[space], index, reading)

    def holds(self, leaf: Leaf, source: Space, target: Space) -> Formula:
        return self._fix(super().holds(leaf, source, target), self.original[source], self.original[target])

    def own_targets(self, leaf: Leaf, source: Space) -> Sequence[Space]:
        return [self.own[space] for space in self._whole.own_targets(leaf, self.original[source])]

    def own_block(self, leaf: Leaf, source: Space, target: Space) -> Formula:
        return self._whole.own_block(leaf, self.original[source], self.original[target])

    def _fix(self, formula: Formula, source: Space, target: Space) -> Formula:
        formula = terms.substitute(formula, self._values)
        if not any(terms.non_affine(formula)):
            return formula
        sides = ((xs(source.rank), source), (ys(target.rank), target))
        return _split(
            formula, {v.name: cases for side, space in sides for v, cases in zip(side, self._taken(space))}
        )

    def _taken(self, space: Space) -> list[list[int]]:
        """The values that get a case, for each loop variable of a space."""
        if space not in self._cases:
            points: list[tuple[int, ...]] = []
            with suppress(UndecidedError):
                known = (part for part in operands("and", space.domain) if not terms.is_opaque(part))
                domain = terms.substitute(conj(*known), self._values)
                points += islice(solutions(domain, ys(space.rank)), _MAX_POINTS)
            axes = [sorted({point[k] for point in points}) for k in range(space.rank)]
            self._cases[space] = [
                axis if 0 < len(axis) <= _MAX_CASES else sorted(set(self._samples)) for axis in axes
            ] * (space.sort == "instance")
        return self._cases[space]


def _split(formula: Formula, cases: Mapping[str, Sequence[int]]) -> Formula:
    if not isinstance(formula, Op):
        return formula
    if formula.op not in ("<=", "=="):
        return terms.BUILD[formula.op](*(_split(arg, cases) for arg in formula.args))
    factors = (side for term in terms.non_affine(formula) for side in term.args[::-1][: 1 + (term.op == "*")])
    name = next((n for side in factors for n in sorted(terms.variables(side)) if cases.get(n)), None)
    if name is None:
        return formula
    var, values = Var(name), cases[name]
    known = (
        conj(eq(var, value), _split(terms.substitute(formula, {name: value}), cases)) for value in values
    )
    return disj(*known, conj(negate(disj(*(eq(var, value) for value in values))), formula))


def zero_divisions(products: Sequence[Product]) -> Iterator[tuple[Product, Formula]]:
    """For each division, a formula that holds wherever the program may reach it with a zero divisor."""
    for product in products:
        if product.term.op != "*" and not terms.is_opaque(product.term.args[1]):
            reached = disj(*_reaching(product.formula, product.term))
            yield product, conj(reached, eq(product.term.args[1], 0))


def _reaching(term: Term, division: Op) -> Iterator[Formula]:
    """The conditions under which each occurrence is evaluated, as `and`, `or` and `if` go left to right."""
    if term == division:
        yield True
    elif isinstance(term, Op):
        for k, arg in enumerate(term.args):
            for inner in _reaching(arg, division):
                earlier = [part for part in term.args[:k] if not terms.is_opaque(part)]
                if term.op in ("and", "or"):
                    inner = conj(conj(*earlier) if term.op == "and" else negate(disj(*earlier)), inner)
                elif term.op == "if" and k and not terms.is_opaque(term.args[0]):
                    inner = conj(term.args[0] if k == 1 else negate(term.args[0]), inner)
                yield inner
