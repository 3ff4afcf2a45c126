"""A relation as one Z3 formula, for use outside Ordain."""

from __future__ import annotations

from itertools import combinations

import z3

from ordain.algebra.expr import Expr
from ordain.engines.smt.encoding import Element, Encoder
from ordain.engines.smt.incidence import Incidence
from ordain.engines.symbolic.evaluator import Evaluator
from ordain.model import terms
from ordain.model.errors import UndecidedError
from ordain.model.facts import Space
from ordain.model.isl_terms import formula_of
from ordain.model.terms import Formula, Op, Term, Var, conj, xs, ys


class _Exact(Encoder):
    """No formula of the model states a closure, so each is taken from isl, where isl has it exactly."""

    def __init__(self, evaluator: Evaluator) -> None:
        super().__init__(Incidence(evaluator.facts), evaluator.chains)
        self._evaluator = evaluator

    def _closure(self, expr: Expr, a: Element, b: Element, sure: bool) -> Formula:
        with self._evaluator.limited():
            if not (bounds := self._evaluator.block(expr, a[0], b[0])):
                return False
            if not bounds.exact and not bounds.upper.is_subset(bounds.lower):
                raise UndecidedError(
                    f"the closure is known only in part, as {', '.join(self._evaluator.inexact)}"
                )
            return formula_of(bounds.upper, a[1] + b[1], [Var(name) for name in self.facts.params])

    def _bound(self, formula: Formula, values: dict[str, Term], sure: bool) -> Formula:
        for part in terms.subterms(formula):
            if isinstance(part, terms.Opaque):
                raise UndecidedError(
                    f"no formula is exact, as `{part.text}` (line {part.line}) depends on data"
                )
        return super()._bound(formula, values, sure)


def to_z3(evaluator: Evaluator, expr: Expr, context: z3.Context | None = None) -> z3.BoolRef:
    """The formula that holds of just the members of a set or a relation. Raises UndecidedError.

    Parameters are integer constants under their own names. The first element's coordinates are `x.0`,
    `x.1`, ..., and the second's, or those of a set's element, are `y.0`, `y.1`, .... Where a side has
    several statements or arrays, the Boolean `x.NAME` or `y.NAME` says which it is.
    """
    encoder, blocks = _Exact(evaluator), dict[tuple[Space, Space], Formula]()
    for source, target in encoder.incidence.pairs(expr):
        a, b = (source, xs(source.rank)), (target, ys(target.rank))
        if related := encoder.encode(expr, a, b, True):
            blocks[source, target] = conj(encoder.existing(a, True), encoder.existing(b, True), related)
    context = context or z3.main_ctx()
    parts = [_formula(evaluator.facts.context, context)]
    chosen: list[dict[Space, z3.BoolRef]] = []
    for side, spaces in zip("xy", zip(*blocks)):
        flags = {space: z3.Bool(f"{side}.{space.name}", context) for space in spaces}
        parts += [z3.Not(z3.And(pair)) for pair in combinations(flags.values(), 2)]
        chosen.append(flags if len(flags) > 1 else {})
    cases = [
        z3.And(*(flags[space] for flags, space in zip(chosen, pair) if flags), _formula(formula, context))
        for pair, formula in blocks.items()
    ]
    return z3.And(*parts, z3.Or(*cases, context))


def _formula(formula: Formula, context: z3.Context) -> z3.BoolRef:
    if not isinstance(formula, Op):
        return z3.BoolVal(bool(formula), context)
    op, args = formula
    if op in ("<=", "=="):
        left, right = (_term(arg, context) for arg in args)
        return left <= right if op == "<=" else left == right
    if op == "exists":
        return z3.Exists([_term(var, context) for var in args[:-1]], _formula(args[-1], context))
    return {"and": z3.And, "or": z3.Or, "not": z3.Not}[op](*(_formula(arg, context) for arg in args))


def _term(term: Term, context: z3.Context) -> z3.ArithRef:
    if not isinstance(term, Op):
        return z3.IntVal(int(term), context) if isinstance(term, int) else z3.Int(term[0], context)
    op, args = term
    a, b = (_term(arg, context) for arg in args[-2:])
    if op in ("if", "min", "max"):
        return z3.If(_formula(args[0], context) if op == "if" else a <= b if op == "min" else a >= b, a, b)
    if op in ("+", "-", "*"):
        return a + b if op == "+" else a - b if op == "-" else a * b
    positive, negative = (a / b, -a / -b) if op == "//" else (a % b, -(-a % -b))
    if isinstance(args[1], int):
        return positive if args[1] > 0 else negative
    return z3.If(
        b < 0, negative, positive
    )  # Z3's remainder is never negative; Python's has the divisor's sign
