"""The counters of a loop nest, `tile * K + turn` and `turn % K`, in terms that a linear solver can hold."""

from __future__ import annotations

from ordain.model import terms
from ordain.model.linear import summands, total
from ordain.model.terms import Formula, Op, Term, Var, conj, disj, eq, le, lt, negate

_QUOTIENTS = range(-4, 6)


def divisor_in(term: Term) -> Var | None:
    divisors = (part.args[1] for part in terms.non_affine(term) if part.op != "*")
    return next((divisor for divisor in divisors if isinstance(divisor, Var)), None)


def with_signs(formula: Formula) -> Formula:
    """A formula that can be satisfied if this one can. Of each product it keeps only the sign."""
    products = (p for p in terms.non_affine(formula) if p.op == "*" and not terms.is_opaque(p))
    names = {product: Var(f"product.{k}") for k, product in enumerate(dict.fromkeys(products))}
    facts = (
        disj(*(lt(terms.replaced(a, names), 0) for a in p.args), le(0, name)) for p, name in names.items()
    )
    return conj(terms.replaced(formula, names), *facts) if names else formula


def in_digits(formula: Formula, divisor: Var) -> Formula:
    """A formula that can be satisfied if this one can, given that the divisor is positive.

    A variable x that is divided is `divisor * high + low`. So `(x + c) // divisor` is `high` and a small
    carry, which is written out by cases. Of that product, only what is linear is kept.
    """
    digits: dict[Var, tuple[Var, Var]] = {}

    def rewritten(term: Term) -> Term:
        if not isinstance(term, Op):
            return term
        args = [rewritten(arg) for arg in term.args]
        if term.op not in ("//", "%") or args[1] != divisor:
            return terms.BUILD[term.op](*args)
        weights = summands(args[0])
        high: Term = weights.pop(divisor, 0)
        for x in [part for part in weights if isinstance(part, Var)]:
            pair = digits.setdefault(x, (Var(f"{x.name}.high"), Var(f"{x.name}.low")))
            high = terms.add(high, terms.mul(weights[x], pair[0]))
            weights[pair[1]] = weights.pop(x)
        rest = total(weights)
        result: Term = Op(term.op, (rest, divisor))
        for carry in _QUOTIENTS:
            left = terms.sub(rest, terms.mul(carry, divisor))
            result = terms.choose(
                conj(le(0, left), lt(left, divisor)), carry if term.op == "//" else left, result
            )
        return terms.add(high, result) if term.op == "//" else result

    whole, facts = rewritten(formula), []
    for x, (high, low) in digits.items():
        beyond = terms.sub(x, low)
        cases = (
            conj(eq(high, 0), eq(beyond, 0)),
            conj(le(1, high), le(divisor, beyond)),
            conj(lt(high, 0), lt(x, 0)),
        )
        facts += [le(0, low), lt(low, divisor), disj(*cases), disj(negate(eq(high, 1)), eq(beyond, divisor))]
    return conj(*facts, whole)
