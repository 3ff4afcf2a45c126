"""Integer terms and formulas: the one language in which readers state domains, guards and indices.

Arithmetic is Python's: `//` rounds down and `%` takes the divisor's sign. The constructors fold
constants, so a formula that is plainly true or false is the Python value itself.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple, TypeAlias


class Var(NamedTuple):
    """A parameter, a loop variable, or a generated name; those hold a dot, which no user's name does."""

    name: str


class Opaque(NamedTuple):
    """A value or truth that depends on data. Nothing is known of it, not even that it equals itself."""

    text: str
    line: int


class Op(NamedTuple):
    """One of `+ - * // % min max if` on terms, `<= ==` between terms, or `and or not exists`."""

    op: str
    args: tuple[Term, ...]


Term: TypeAlias = int | Var | Opaque | Op
Formula: TypeAlias = Term


@cache
def xs(rank: int) -> tuple[Var, ...]:
    """The coordinates of a relation's first element."""
    return tuple(Var(f"x.{k}") for k in range(rank))


@cache
def ys(rank: int) -> tuple[Var, ...]:
    """The coordinates of a relation's second element, of a set's element, or of an accessed cell."""
    return tuple(Var(f"y.{k}") for k in range(rank))


def add(a: Term, b: Term) -> Term:
    if isinstance(a, int) and isinstance(b, int):
        return a + b
    return b if a == 0 else a if b == 0 else Op("+", (a, b))


def sub(a: Term, b: Term) -> Term:
    if isinstance(a, int) and isinstance(b, int):
        return a - b
    return a if b == 0 else 0 if _same(a, b) else Op("-", (a, b))


def mul(a: Term, b: Term) -> Term:
    if isinstance(a, int) and isinstance(b, int):
        return a * b
    return 0 if 0 in (a, b) else b if a == 1 else a if b == 1 else Op("*", (a, b))


def div(a: Term, b: Term) -> Term:
    if isinstance(a, int) and isinstance(b, int) and b:
        return a // b
    return a if b == 1 else Op("//", (a, b))


def mod(a: Term, b: Term) -> Term:
    if isinstance(a, int) and isinstance(b, int) and b:
        return a % b
    return 0 if b in (1, -1) else Op("%", (a, b))


def minimum(a: Term, b: Term) -> Term:
    return min(a, b) if isinstance(a, int) and isinstance(b, int) else Op("min", (a, b))


def maximum(a: Term, b: Term) -> Term:
    return max(a, b) if isinstance(a, int) and isinstance(b, int) else Op("max", (a, b))


def choose(test: Formula, then: Term, otherwise: Term) -> Term:
    """The term `then if test else otherwise`."""
    if isinstance(test, int):
        return then if test else otherwise
    return Op("if", (test, then, otherwise))


def dot(weights: Sequence[Term], values: Sequence[Term], start: Term = 0) -> Term:
    for weight, value in zip(weights, values, strict=True):
        start = add(start, mul(weight, value))
    return start


def le(a: Term, b: Term) -> Formula:
    if isinstance(a, int) and isinstance(b, int):
        return a <= b
    return True if _same(a, b) else Op("<=", (a, b))


def lt(a: Term, b: Term) -> Formula:
    return negate(le(b, a))


def eq(a: Term, b: Term) -> Formula:
    if isinstance(a, int) and isinstance(b, int):
        return a == b
    return True if _same(a, b) else Op("==", (a, b))


def negate(a: Formula) -> Formula:
    if isinstance(a, int):
        return not a
    return a.args[0] if isinstance(a, Op) and a.op == "not" else Op("not", (a,))


def conj(*parts: Formula) -> Formula:
    return _connect("and", True, parts)


def disj(*parts: Formula) -> Formula:
    return _connect("or", False, parts)


def exists(*args: Term) -> Formula:
    """`exists(k, j, body)`: some integers k and j satisfy the body."""
    return args[-1] if len(args) == 1 or isinstance(args[-1], int) else Op("exists", args)


def operands(op: str, formula: Formula) -> tuple[Formula, ...]:
    """The parts of a conjunction or a disjunction; anything else is its own one part."""
    return formula.args if isinstance(formula, Op) and formula.op == op else (formula,)


def conjuncts(*formulas: Formula) -> tuple[Formula, ...]:
    return () if (whole := conj(*formulas)) is True else operands("and", whole)


def all_equal(left: Sequence[Term], right: Sequence[Term]) -> Formula:
    return _connect("and", True, [eq(a, b) for a, b in zip(left, right, strict=True)])


def first_differences(left: Sequence[Term], right: Sequence[Term]) -> Iterator[tuple[int, Formula]]:
    """For each level, that two times agree above it and `left` is less there. Zeros pad the shorter."""
    agree: Formula = True
    for level in range(max(len(left), len(right))):
        a, b = (time[level] if level < len(time) else 0 for time in (left, right))
        yield level, conj(agree, lt(a, b))
        agree = conj(agree, eq(a, b))
        if agree is False:
            return


def lex_less(left: Sequence[Term], right: Sequence[Term]) -> Formula:
    return disj(*(case for _, case in first_differences(left, right)))


def _connect(op: str, neutral: bool, parts: Sequence[Formula]) -> Formula:
    kept: list[Formula] = []
    for part in parts:
        if isinstance(part, int):
            if bool(part) != neutral:
                return not neutral
        elif isinstance(part, Op) and part.op == op:
            kept.extend(part.args)
        else:
            kept.append(part)
    return neutral if not kept else kept[0] if len(kept) == 1 else Op(op, tuple(kept))


def _same(a: Term, b: Term) -> bool:
    return a == b and not is_opaque(a)


BUILD: Mapping[str, Callable[..., Term]] = {
    "+": add, "-": sub, "*": mul, "//": div, "%": mod, "min": minimum, "max": maximum, "if": choose,
    "<=": le, "==": eq, "not": negate, "and": conj, "or": disj, "exists": exists,
}  # fmt: skip


def substitute(term: Term, values: Mapping[str, Any]) -> Term:
    """The term with variables replaced, all at once. With every variable fixed it folds to its value."""
    if isinstance(term, Op):
        return BUILD[term.op](*[substitute(arg, values) for arg in term.args])
    return values.get(term.name, term) if isinstance(term, Var) else term


def replaced(term: Term, parts: Mapping[Any, Term]) -> Term:
    """The term with whole subterms replaced."""
    if not isinstance(term, int) and term in parts:
        return parts[term]
    return BUILD[term.op](*(replaced(arg, parts) for arg in term.args)) if isinstance(term, Op) else term


def subterms(term: Term) -> Iterator[Term]:
    stack = [term]
    while stack:
        yield (top := stack.pop())
        if isinstance(top, Op):
            stack.extend(reversed(top.args))


def variables(term: Term) -> set[str]:
    return {part.name for part in subterms(term) if isinstance(part, Var)}


def is_opaque(term: Term) -> bool:
    return any(isinstance(part, Opaque) for part in subterms(term))


def non_affine(term: Term) -> Iterator[Op]:
    """The products of two unknowns, and the divisions by anything but a constant, within a term."""
    for part in subterms(term):
        if isinstance(part, Op):
            constant = [isinstance(arg, int) for arg in part.args]
            if part.op == "*" and not any(constant):
                yield part
            if part.op in ("//", "%") and (not constant[1] or part.args[1] == 0):
                yield part


_BINDING = {"if": 0, "or": 1, "and": 2, "not": 3, "<=": 4, "==": 4, "+": 5, "-": 5, "*": 6, "//": 6, "%": 6}


def show(term: Term, within: int = 0) -> str:
    """The term as Python source."""
    if not isinstance(term, Op):
        return str(term) if isinstance(term, int) else term[0]
    op, args = term
    if op not in _BINDING:
        return f"{op}({', '.join(map(show, args))})"
    level = _BINDING[op]
    if op == "if":
        text = "{1} if {0} else {2}".format(*(show(arg, 1) for arg in args))
    elif op == "not" and isinstance(args[0], Op) and args[0].op in ("<=", "=="):
        sign, level = " > " if args[0].op == "<=" else " != ", 4
        text = sign.join(show(arg, 5) for arg in args[0].args)
    elif op == "not":
        text = f"not {show(args[0], level)}"
    else:
        text = f" {op} ".join(show(arg, level + (k > 0)) for k, arg in enumerate(args))
    return f"({text})" if level < within else text
