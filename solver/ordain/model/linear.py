"""Terms as sums, and written the way a person would."""

from __future__ import annotations

from itertools import product

from ordain.model import terms
from ordain.model.terms import Op, Term, Var

Weights = dict[Term, int]


def summands(term: Term) -> Weights:
    """A term as a weighted sum of parts that are not sums. The constant is the weight of the part 1."""
    weights: Weights = {}
    _collect(term, 1, weights)
    for part in list(weights):
        if part in weights and isinstance(part, Op) and part.op == "//":
            weights = _with_remainder(weights, part)
    return weights


def total(weights: Weights) -> Term:
    """The sum, with what is added before what is taken away and the constant last."""
    result: Term = 0
    for part, weight in sorted(weights.items(), key=lambda item: (item[1] < 0, item[0] == 1)):
        first = result == 0
        size = terms.mul(weight if first else abs(weight), part)
        result = terms.add(result, size) if first or weight > 0 else terms.sub(result, size)
    return result


def tidy(term: Term) -> Term:
    """An equal term with like parts gathered: `(i - 2) % 2` becomes `i % 2`."""
    return total(summands(term))


def simplified(term: Term) -> Term:
    """As `tidy`, with products multiplied out and a remainder inside a division by the same number undone."""
    if not isinstance(term, Op):
        return term
    args = [simplified(arg) for arg in term.args]
    if term.op == "*":
        weights: Weights = {}
        for (a, u), (b, v) in product(*(summands(arg).items() for arg in args)):
            _collect(terms.mul(*sorted((a, b), key=repr)), u * v, weights)
        return total(weights)
    if term.op in ("//", "%"):
        dividend, divisor = summands(args[0]), args[1]
        for part, weight in dividend.items():
            if isinstance(part, Op) and part.op == "%" and part.args[1] == divisor:
                whole = terms.add(args[0], terms.mul(weight, terms.sub(part.args[0], part)))
                taken = terms.mul(weight, terms.div(part.args[0], divisor)) if term.op == "//" else 0
                return simplified(terms.sub(terms.BUILD[term.op](tidy(whole), divisor), taken))
    built = terms.BUILD[term.op](*args)
    return built if term.op in ("<=", "==", "not", "and", "or", "exists") else tidy(built)


def slope(term: Term, var: Var) -> int | None:
    """The constant that a term grows by for each step of a variable, if there is one."""
    if not isinstance(term, Op):
        return int(term == var)
    slopes = [slope(arg, var) for arg in term.args]
    if all(part == 0 for part in slopes):
        return 0
    match term.op, term.args, slopes:
        case "+" | "-", _, [int(left), int(right)]:
            return left + right if term.op == "+" else left - right
        case ("*", (int(factor), _), [_, int(rate)]) | ("*", (_, int(factor)), [int(rate), _]):
            return factor * rate
    return None


def _collect(term: Term, factor: int, weights: Weights) -> None:
    match term:
        case Op("+" | "-" as op, (a, b)):
            _collect(a, factor, weights)
            _collect(b, factor if op == "+" else -factor, weights)
        case Op("*", (int(weight), other) | (other, int(weight))):
            _collect(other, factor * weight, weights)
        case _:
            term = _inner_tidied(term)
            part, amount = (1, factor * term) if isinstance(term, int) else (term, factor)
            weights[part] = weights.get(part, 0) + amount
            if not weights[part]:
                del weights[part]


def _inner_tidied(term: Term) -> Term:
    match term:
        case Op("%", (a, int(modulus))) if modulus > 0:
            return terms.mod(total({p: w for p, w in summands(a).items() if w % modulus}), modulus)
        case Op("*" | "//" | "%" | "min" | "max" as op, args):
            return terms.BUILD[op](*map(tidy, args))
        case Op("if", (test, then, otherwise)):
            return terms.choose(_balanced(test), tidy(then), tidy(otherwise))
    return term


def _balanced(formula: Term) -> Term:
    """A formula with the summands of each comparison on the side where they are positive."""
    match formula:
        case Op("and" | "or" | "not" as op, args):
            return terms.BUILD[op](*map(_balanced, args))
        case Op("<=" | "==" as op, (a, b)):
            weights = summands(terms.sub(b, a)).items()
            return terms.BUILD[op](*(total({p: s * w for p, w in weights if s * w > 0}) for s in (-1, 1)))
    return formula


def _with_remainder(weights: Weights, quotient: Op) -> Weights:
    """Writes `m * (t // m)` as `t - t % m` where that leaves fewer summands."""
    dividend, divisor = quotient.args
    if not isinstance(divisor, int) or divisor <= 0 or weights[quotient] % divisor:
        return weights
    trial = {part: weight for part, weight in weights.items() if part != quotient}
    _collect(terms.sub(dividend, terms.mod(dividend, divisor)), weights[quotient] // divisor, trial)
    return trial if len(trial.keys() - {1}) < len(weights.keys() - {1}) else weights
