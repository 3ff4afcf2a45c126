"""What a slice's bound means where it is negative."""

from __future__ import annotations

import ast
from collections.abc import Callable

from ordain.model import terms
from ordain.model.program import Caveat
from ordain.model.terms import Formula, Op, Term

MAY_BE_NEGATIVE = "may be negative, and is then taken as it is, not counted from the end as in NumPy"


def bound(
    node: ast.expr, value: Term, extent: Term, rising: Formula, positive: Callable[[Term], bool]
) -> tuple[Term, list[Caveat]]:
    """The index that a bound stands for, and what a verdict must say of it.

    One that is written as negative, as `-1` and `-N` are, counts from the end and stops at the start, as
    in NumPy. Any other is taken as it is, so that a halo `x[i - 1 : i + 2]` is out of bounds at `i = 0`.
    """
    text, caveats = ast.unparse(node), list[Caveat]()
    computed = isinstance(node, ast.BinOp | ast.Call) and not text.startswith("-")

    def surely_negative(term: Term) -> bool:
        match term:
            case Op("-", (a, b)):
                return (a == 0 or surely_negative(a)) and positive(b)
            case Op("*", (a, b)):
                return surely_negative(a) and positive(b)
        return isinstance(term, int) and term < 0

    def read(term: Term, when: Formula) -> Term:
        if isinstance(term, Op) and term.op == "if":
            test, then, otherwise = term.args
            return terms.choose(
                test,
                read(then, terms.conj(when, test)),
                read(otherwise, terms.conj(when, terms.negate(test))),
            )
        if computed or not surely_negative(term):
            if (negative := terms.conj(when, terms.lt(term, 0))) is not False:
                caveats.append(Caveat(negative, f"the slice bound `{text}` {MAY_BE_NEGATIVE}"))
            return term
        if text != str(term):
            caveats.append(Caveat(when, f"the slice bound `{text}` is negative, so it counts from the end"))
        return terms.maximum(terms.add(extent, term), terms.choose(rising, 0, -1))

    return read(value, True), caveats


def from_end(index: Term, length: Term) -> Term:
    """A list's index, which counts from the end where it is negative."""
    if isinstance(index, Op) and index.op == "%" and not (isinstance(n := index.args[1], int) and n < 0):
        return index
    return terms.choose(terms.lt(index, 0), terms.add(index, length), index)


def list_bounds(start: Term | None, stop: Term | None, length: Term, rising: Formula) -> tuple[Term, Term]:
    """As `slice.indices` gives them."""
    low, high = terms.choose(rising, 0, -1), terms.choose(rising, length, terms.sub(length, 1))

    def clamped(given: Term | None, default: Term) -> Term:
        return default if given is None else terms.minimum(terms.maximum(from_end(given, length), low), high)

    return clamped(start, terms.choose(rising, low, high)), clamped(stop, terms.choose(rising, high, low))
