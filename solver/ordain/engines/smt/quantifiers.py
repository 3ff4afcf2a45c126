"""Getting rid of quantifiers without ever making a false claim provable."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import count
from typing import NamedTuple

from ordain.model import terms
from ordain.model.terms import Formula, Op, Term, Var, operands

_MAX_SPLIT = 16


def namer(family: str) -> Callable[[int], tuple[Var, ...]]:
    """A source of variables, each new within its family."""
    numbers = count()
    return lambda how_many: tuple(Var(f"{family}.{next(numbers)}") for _ in range(how_many))


def binding(variables: Sequence[Term], values: Sequence[Term]) -> dict[str, Term]:
    return {var.name: value for var, value in zip(variables, values, strict=True) if isinstance(var, Var)}


def some(variables: Sequence[Var], body: Formula) -> Formula:
    """`exists`, less each variable that the body equates with a term: `some v: v == t and P(v)` is `P(t)`."""
    if not variables or isinstance(body, int):
        return body
    if len(cases := operands("or", body)) > 1:
        return terms.disj(*(some(variables, case) for case in cases))
    parts = operands("and", body)
    for part in parts:
        for var, value in _equations(part, variables):
            return some([v for v in variables if v != var], terms.substitute(body, {var.name: value}))
    for k, part in enumerate(parts):
        cases = operands("or", part)
        if 1 < len(cases) <= _MAX_SPLIT and all(any(_equations(case, variables)) for case in cases):
            return terms.disj(*(some(variables, terms.conj(c, *parts[:k], *parts[k + 1 :])) for c in cases))
    used = terms.variables(body)
    return terms.exists(*(var for var in variables if var.name in used), body)


def _equations(formula: Formula, variables: Sequence[Var]) -> Iterator[tuple[Var, Term]]:
    for part in operands("and", formula):
        if isinstance(part, Op) and part.op == "==":
            for var, value in (part.args, part.args[::-1]):
                if isinstance(var, Var) and var in variables and var.name not in terms.variables(value):
                    yield var, value


class Question(NamedTuple):
    """Which values of `unknown`, as terms over `known` and the parameters, make `body` true?"""

    unknown: tuple[Var, ...]
    known: tuple[Var, ...]
    body: Formula


Answers = Callable[[Question], Sequence[Sequence[Term]]]


class Grounding:
    """Turns a formula into one that is satisfiable if it was, with no quantifiers if `answers` is given.

    What is said to exist becomes a constant. What is said not to exist is denied only of the terms
    that `answers` offers, which is weaker whatever they are. With no `answers` that quantifier stays,
    and the result is satisfiable exactly when the formula was.
    """

    def __init__(self, answers: Answers | None) -> None:
        self.asked: list[tuple[Question, tuple[Var, ...]]] = []
        """Each question, with the constants that its `known` stood for."""
        self._answers, self._fresh = answers, namer("skolem")
        self._constants: set[Term] = set()

    def ground(self, formula: Formula, positive: bool = True) -> Formula:
        if not isinstance(formula, Op) or formula.op in ("<=", "=="):
            return formula
        op, args = formula
        if op != "exists":
            return terms.BUILD[op](*[self.ground(arg, positive != (op == "not")) for arg in args])
        if not positive:
            return self._instances(formula) if self._answers else formula
        bound, body = args[:-1], args[-1]
        if not self._constants.isdisjoint(bound):  # a formula that occurs twice may be true in two ways
            body = terms.substitute(body, binding(bound, bound := self._fresh(len(bound))))
        self._constants.update(bound)
        return self.ground(body)

    def _instances(self, formula: Op) -> Formula:
        assert self._answers
        parts = list(terms.subterms(formula))
        bound = [v for p in parts if isinstance(p, Op) and p.op == "exists" for v in p.args[:-1]]
        bound = list(dict.fromkeys(bound))
        free = tuple(
            dict.fromkeys(p for p in parts if isinstance(p, Var) and "." in p.name and p not in bound)
        )
        # Standard names let stages that are alike share one answer.
        known = tuple(Var(f"known.{k}") for k in range(len(free)))
        unknown = tuple(Var(f"unknown.{k}") for k in range(len(bound)))
        body = terms.substitute(formula.args[-1], binding((*free, *bound), known + unknown))
        question = Question(unknown[: len(formula.args) - 1], known, body)
        self.asked.append((question, free))
        cases, outer = [], binding(known, free)
        for answer in self._answers(question):
            values = (*(terms.substitute(t, outer) for t in answer), *self._fresh(len(bound) - len(answer)))
            cases.append(self.ground(terms.substitute(body, outer | binding(unknown, values)), False))
        return terms.disj(*cases)
