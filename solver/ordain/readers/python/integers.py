"""Python's operators on integer terms."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable, Mapping

from ordain.model import terms
from ordain.model.terms import Formula, Op, Opaque, Term

MAX_BITS = 512
_MAX_TERMS = 5000
_MAX_DEPTH = 150

COMPARISONS: Mapping[type, Callable[[Term, Term], Formula]] = {
    ast.Lt: terms.lt,
    ast.LtE: terms.le,
    ast.Gt: lambda a, b: terms.lt(b, a),
    ast.GtE: lambda a, b: terms.le(b, a),
    ast.Eq: terms.eq,
    ast.NotEq: lambda a, b: terms.negate(terms.eq(a, b)),
}
_ARITHMETIC: Mapping[type, Callable[[Term, Term], Term]] = {
    ast.Add: terms.add, ast.Sub: terms.sub, ast.Mult: terms.mul, ast.FloorDiv: terms.div, ast.Mod: terms.mod,
}  # fmt: skip
_BITWISE = {ast.BitAnd: operator.and_, ast.BitOr: operator.or_, ast.BitXor: operator.xor}


def operate(op: type, a: Term, b: Term) -> Term | None:
    """`a op b` as a term, or None where there is none."""
    if op in _ARITHMETIC:
        return _ARITHMETIC[op](a, b)
    if op in _BITWISE and isinstance(a, int):
        if isinstance(b, int):
            return int(_BITWISE[op](a, b))
        a, b = b, a
    if op is ast.BitXor and (flipped := _flipped(a, b) or _flipped(b, a)):
        return flipped
    if not isinstance(b, int) or b < 0:
        return None
    if op is ast.BitAnd and not b & (b + 1):
        return terms.mod(a, b + 1)
    if op is ast.BitXor and b == 1:
        return terms.sub(terms.add(a, 1), terms.mul(2, terms.mod(a, 2)))
    if op in (ast.LShift, ast.RShift) and b <= MAX_BITS:
        return (terms.mul if op is ast.LShift else terms.div)(a, 1 << b)
    return int(a**b) if op is ast.Pow and isinstance(a, int) and b <= MAX_BITS else None


def _flipped(value: Term, bit: Term) -> Term | None:
    """`value ^ bit`, where `bit` is plainly 0 or 1."""
    match bit:
        case Op("if", (_, 1, 0)) | Op("%", (_, 2)) if not terms.is_opaque(terms.add(value, bit)):
            return terms.choose(terms.eq(bit, 1), operate(ast.BitXor, value, 1) or 0, value)
    return None


def negated(term: Term) -> Term:
    is_negation = isinstance(term, Op) and term.op == "-" and term.args[0] == 0
    return term.args[1] if isinstance(term, Op) and is_negation else terms.sub(0, term)


def is_nonzero(term: Term, unknown: Opaque) -> Formula:
    """Data need not be integers, so no arithmetic on it says whether it is zero: `2 * x - 1` may be."""
    if not terms.is_opaque(term):
        return terms.negate(terms.eq(term, 0))
    if not isinstance(term, Op) or term.op != "if":
        return unknown
    test, then, otherwise = term.args
    return terms.disj(
        terms.conj(test, is_nonzero(then, unknown)),
        terms.conj(terms.negate(test), is_nonzero(otherwise, unknown)),
    )


def excess(term: Term) -> str:
    """The limit that a term is over, or ""."""
    if isinstance(term, int) and term.bit_length() > MAX_BITS:
        return f"{MAX_BITS} bits"
    level, count = [term], 0
    for _ in range(_MAX_DEPTH):
        count += len(level)
        if count > _MAX_TERMS:
            return f"{_MAX_TERMS} terms"
        if not (level := [arg for part in level if isinstance(part, Op) for arg in part.args]):
            return ""
    return f"{_MAX_DEPTH} levels"
