"""One block of a rule expression as a formula, built from the model's own formulas.

Each method gives the lower bound if `sure` is set, and otherwise the upper. They differ where the
model depends on data, and at a closure, which no formula states exactly.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache

from ordain.algebra.expr import (
    LISTED_BEFORE,
    Expr,
    alternatives,
    apply,
    expand_latest,
    fold,
    order_of,
    value_case,
)
from ordain.engines.smt.incidence import Incidence
from ordain.engines.smt.quantifiers import binding, namer, some
from ordain.engines.smt.solver import in_time
from ordain.engines.symbolic.hops import Chain
from ordain.model import terms
from ordain.model.errors import UndecidedError
from ordain.model.facts import UNIT, Space
from ordain.model.terms import Formula, Op, Opaque, Term, Var, conj, disj, negate, xs, ys

Element = tuple[Space, tuple[Term, ...]]
Chains = Callable[[Expr, Space, Space], Sequence[Chain]]

NOTHING: Element = (UNIT, ())
_MAX_BLOCKS = 20_000


def zs(rank: int) -> tuple[Var, ...]:
    """In the point of a fitted hop, the coordinates of the step that is to be reached."""
    return tuple(Var(f"z.{k}") for k in range(rank))


def plain_terms(closure: Expr) -> list[Expr]:
    return [term for term in alternatives(closure.args[0]) if term.pointwise]


class Encoder:
    def __init__(self, incidence: Incidence, chains: Chains) -> None:
        self.facts, self.incidence = incidence.facts, incidence
        self._chains = chains
        self._holds = cache(self.facts.holds)
        self._budget = _MAX_BLOCKS
        self._placed: dict[tuple[Formula, tuple[Term, ...], tuple[Term, ...]], Formula] = {}
        self._closed, self._is_plain = cache(some), cache(_is_plain)
        self.restart()

    def restart(self) -> None:
        """Uses the bound variables' names again, so that stages which are alike give equal formulas."""
        self._fresh = namer("bound")

    def encode(self, expr: Expr, a: Element, b: Element, sure: bool) -> Formula:
        """That `a` and `b` are related, provided that they exist. Raises UndecidedError if it is huge."""
        in_time()
        self._budget = _MAX_BLOCKS
        return self._block(expr, a, b, sure)

    def existing(self, element: Element, sure: bool) -> Formula:
        return self._leaf(None, NOTHING, element, sure)

    def chain(
        self, closure: Expr, chain: Chain, a: Element, b: Element, goal: Sequence[Term] | None = None
    ) -> Formula:
        """That a chain leads from `a` to `b`. Nothing in it is trusted: a wrong chain is just false.

        A fitted chain comes with the `goal` that `zs` stands for in its points. There a `latest(R)` hop
        may start before the latest, if one plain term leads from its start to every later candidate:
        one of finitely many candidates is the latest, so a path exists.
        """
        allowed = alternatives(closure.args[0])
        if not chain or chain[-1].space is not b[0] or any(hop.term not in allowed for hop in chain):
            return False
        outer = binding(xs(a[0].rank), a[1]) | binding(zs(len(goal or ())), goal or ())
        stops, named = [b], dict[Var, Term]()
        for hop in reversed(chain[:-1]):
            if hop.point is None or len(hop.point) != hop.space.rank:
                return False
            values = outer | binding(ys(stops[0][0].rank), stops[0][1])
            stops.insert(
                0, (hop.space, tuple(self._named(terms.substitute(t, values), named) for t in hop.point))
            )
        holds = conj(
            *(self.existing(stop, True) for stop in stops[:-1]),
            *(
                self._hop(closure, hop.term, start, end, goal is not None)
                for hop, start, end in zip(chain, [a, *stops], stops)
            ),
        )
        return negate(terms.exists(*named, conj(terms.all_equal([*named], [*named.values()]), negate(holds))))

    def _named(self, term: Term, named: dict[Var, Term]) -> Term:
        """A variable for the term, so that a long chain does not repeat it exponentially often."""
        if not isinstance(term, Op):
            return term
        (name,) = self._fresh(1)
        named[name] = term
        return name

    def _hop(self, closure: Expr, term: Expr, a: Element, b: Element, loose: bool) -> Formula:
        if loose and term.op == "latest":
            unordered = fold("difference", (LISTED_BEFORE, *plain_terms(closure)))
            term = apply("difference", term.args[0], apply("compose", unordered, term.args[0]))
        return self._block(term, a, b, True)

    def _closure(self, expr: Expr, a: Element, b: Element, sure: bool) -> Formula:
        (step,) = expr.args
        if step.transitive:
            return self._block(step, a, b, sure)
        if sure:
            return disj(*(self.chain(expr, chain, a, b) for chain in self._chains(expr, a[0], b[0])))
        ends = conj(
            self._block(apply("domain", step), NOTHING, a, False),
            self._block(apply("range", step), NOTHING, b, False),
        )
        return conj(ends, self._block(LISTED_BEFORE, a, b, False)) if expr.forward else ends

    def _block(self, expr: Expr, a: Element, b: Element, sure: bool) -> Formula:
        incidence, block = self.incidence, self._block
        if not incidence.relates(expr, a[0], b[0]):
            return False
        self._budget -= 1
        if self._budget < 0:
            raise UndecidedError("its formula is too large")
        if expr.op == "base":
            return self._leaf(expr, a, b, sure)
        first, last = expr.args[0], expr.args[-1]
        match expr.op:
            case "union":
                return disj(block(first, a, b, sure), block(last, a, b, sure))
            case "intersection":
                return (left := block(first, a, b, sure)) and conj(left, block(last, a, b, sure))
            case "difference":
                return (left := block(first, a, b, sure)) and conj(left, negate(block(last, a, b, not sure)))
            case "compose":
                return self._some(
                    incidence.middles(first, last, a[0], b[0]),
                    lambda m: (left := block(first, a, m, sure)) and conj(left, block(last, m, b, sure)),
                    sure,
                )
            case "inverse":
                return block(first, b, a, sure)
            case "diagonal":
                return conj(terms.all_equal(a[1], b[1]), block(first, NOTHING, b, sure))
            case "domain":
                return self._some(incidence.targets(first, b[0]), lambda m: block(first, b, m, sure), sure)
            case "range":
                return self._some(incidence.sources(first, b[0]), lambda m: block(first, m, b, sure), sure)
            case "product":
                return conj(block(first, NOTHING, a, sure), block(last, NOTHING, b, sure))
            case "latest":
                return block(expand_latest(expr), a, b, sure)
            case "flow" | "stale_flow":
                return conj(block(order_of(expr.args), a, b, sure), self._flow(expr, a, b, sure))
        return self._closure(expr, a, b, sure)

    def _flow(self, expr: Expr, a: Element, b: Element, sure: bool) -> Formula:
        (start, use, kill), order = expr.args[:3], order_of(expr.args)
        block, incidence = self._block, self.incidence

        def survives(cell: Element) -> Formula:
            def kills(step: Element) -> Formula:
                between = ((order, a, step), (order, step, b), (kill, step, cell))
                return conj(*(block(*part, not sure) for part in between))

            if not (misread := expr.op == "flow" or self._misread(a, b, cell, sure)):
                return False
            killed = self._some(incidence.sources(kill, cell[0]), kills, not sure)
            return conj(block(start, a, cell, sure), block(use, b, cell, sure), misread, negate(killed))

        return self._some(incidence.middles(start, apply("inverse", use), a[0], b[0]), survives, sure)

    def _misread(self, a: Element, b: Element, cell: Element, sure: bool) -> Formula:
        """That `b` reads the cell as one value, and `a` leaves it as another."""
        cases = (value_case(*case) for case in self.facts.value_cases(a[0], b[0]))
        ends = ((a, cell), (b, cell), (a, b))
        return disj(
            *(conj(*(self._block(part, *end, sure) for part, end in zip(case, ends))) for case in cases)
        )

    def _some(self, spaces: Sequence[Space], test: Callable[[Element], Formula], sure: bool) -> Formula:
        """That some element of these spaces exists and passes the test."""
        cases = []
        for space in spaces:
            point = self._fresh(space.rank)
            if passes := test((space, point)):
                cases.append(self._closed(point, conj(self.existing((space, point), sure), passes)))
        return disj(*cases)

    def _leaf(self, expr: Expr | None, a: Element, b: Element, sure: bool) -> Formula:
        formula = self._holds(expr.leaf, a[0], b[0]) if expr else b[0].domain
        if isinstance(formula, int):
            return formula
        if (placed := self._placed.get((formula, a[1], b[1]))) is not None:
            return placed
        values = binding(xs(a[0].rank) + ys(b[0].rank), a[1] + b[1])
        if not self._is_plain(formula):
            return self._bound(formula, values, sure)
        return self._placed.setdefault((formula, a[1], b[1]), terms.substitute(formula, values))

    def _bound(self, formula: Formula, values: dict[str, Term], sure: bool) -> Formula:
        """A model's formula at `values`, with its bound variables renamed and its Opaques resolved."""
        if not isinstance(formula, Op):
            return not sure if isinstance(formula, Opaque) else formula
        op, args = formula
        if op == "exists":
            bound = self._fresh(len(args) - 1)
            return some(bound, self._bound(args[-1], values | binding(args[:-1], bound), sure))
        if op in ("and", "or", "not"):
            return terms.BUILD[op](*(self._bound(arg, values, sure != (op == "not")) for arg in args))
        return self._comparison(terms.substitute(formula, values), sure)

    def _comparison(self, formula: Formula, sure: bool) -> Formula:
        """It may hold where some values of its Opaques satisfy it, and must where none refute it."""
        unknowns: list[Var] = []

        def abstract(term: Term, truth: bool) -> Term:
            if isinstance(term, Opaque):
                unknowns.extend(self._fresh(1))
                return terms.le(0, unknowns[-1]) if truth else unknowns[-1]
            if not isinstance(term, Op):
                return term
            logical = term.op in ("and", "or", "not")
            args = (abstract(arg, logical or (term.op == "if" and k == 0)) for k, arg in enumerate(term.args))
            return Op(term.op, tuple(args))

        known = abstract(formula, True)
        return negate(some(unknowns, negate(known))) if sure else some(unknowns, known)


def _is_plain(formula: Formula) -> bool:
    """Whether it has no Opaque, and binds no variable."""
    parts = terms.subterms(formula)
    return not any(
        isinstance(part, Opaque) or (isinstance(part, Op) and part.op == "exists") for part in parts
    )
