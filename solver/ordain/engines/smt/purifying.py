"""Formulas as comparisons of polynomials, with a symbol for each quotient, remainder and choice."""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple, TypeAlias

from ordain.engines.smt.polynomials import Polynomial, multiples, plus, times
from ordain.model.terms import Formula, Op, Term, Var, variables


class Atom(NamedTuple):
    """That a polynomial is `>=` or `=` zero."""

    sign: str
    polynomial: Polynomial


class Connective(NamedTuple):
    name: str
    parts: tuple[Clause, ...]


Clause: TypeAlias = Atom | Connective
ONE: Polynomial = {(): 1}


class Purifier:
    """`definitions` can be met whatever the variables are, and give each new symbol its value."""

    def __init__(self, sizes: Collection[str]) -> None:
        self.symbols: dict[str, str] = {}
        self.definitions: list[Clause] = []
        self.hints: list[Polynomial] = []
        """The bounds of each remainder, without its symbol."""
        self.choices: list[tuple[str, Polynomial, Polynomial]] = []
        self.strides: list[Polynomial] = []
        """Sums and products of sizes that multiply something else."""
        self._sizes = sizes
        self._count = 0
        self._terms: dict[Term, Polynomial] = {}
        self._divisions: dict[object, tuple[Polynomial, Polynomial]] = {}
        self._solved: dict[str, Polynomial] = {}

    def clause(self, formula: Formula) -> Clause:
        if isinstance(formula, int):
            return Atom(">=", {} if formula else {(): -1})
        assert isinstance(formula, Op), formula
        op, args = formula
        if op in ("<=", "=="):
            return _compared(self.polynomial(args[1]), ">=" if op == "<=" else "=", self.polynomial(args[0]))
        if op == "not" and isinstance(args[0], Op) and args[0].op == "<=":
            a, b = map(self.polynomial, args[0].args)
            return _compared(a, ">=", plus(b, ONE, 1))
        return Connective(op, tuple(map(self.clause, args)))

    def polynomial(self, term: Term) -> Polynomial:
        if isinstance(term, int):
            return {(): int(term)} if term else {}
        if (known := self._terms.get(term)) is None:
            self._terms[term] = known = self._expanded(term)
        return known

    def resolved(self, polynomial: Polynomial) -> Polynomial:
        """Without the symbols that a division was solved for."""
        if not any(symbol in self._solved for monomial in polynomial for symbol in monomial):
            return polynomial
        total: Polynomial = {}
        for monomial, weight in polynomial.items():
            product = ONE
            for symbol in monomial:
                solved = self._solved.get(symbol)
                product = times(product, {(symbol,): 1} if solved is None else self.resolved(solved))
            total = plus(total, product, weight)
        return total

    def _symbol(self, family: str) -> str:
        self._count += 1
        return f"{family}{self._count}"

    def _expanded(self, term: Term) -> Polynomial:
        if isinstance(term, Var):
            self.symbols[term.name] = symbol = self._symbol("p" if term.name in self._sizes else "x")
            return {(symbol,): 1}
        assert isinstance(term, Op), term
        op, args = term
        if op == "if":
            return self._choice(self.clause(args[0]), *map(self.polynomial, args[1:]))
        a, b = map(self.polynomial, args)
        if op in ("min", "max"):
            return self._choice(_compared(a, ">=", b), *((a, b) if op == "max" else (b, a)))
        if op in ("+", "-"):
            return plus(a, b, 1 if op == "+" else -1)
        if op == "*" and () not in (max(a, default=()), max(b, default=())):
            fixed = [factor for factor, arg in zip((a, b), args) if variables(arg).issubset(self._sizes)]
            if len(fixed) == 1 and sum(len(m) or 1 for m in fixed[0]) > 1 and fixed[0] not in self.strides:
                self.strides += fixed
        return times(a, b) if op == "*" else self._divided(a, b)[op == "%"]

    def _choice(self, test: Clause, then: Polynomial, otherwise: Polynomial) -> Polynomial:
        self.choices.append((symbol := self._symbol("c"), then, otherwise))
        result: Polynomial = {(symbol,): 1}
        cases = (_compared(result, "=", then), _compared(result, "=", otherwise))
        self.definitions.append(Connective("ite", (test, *cases)))
        return result

    def _divided(self, dividend: Polynomial, divisor: Polynomial) -> tuple[Polynomial, Polynomial]:
        """Python's `divmod`. The launcher's and the kernel's ways to round up come out as one quotient."""
        if divisor.keys() == {()} and divisor[()] < 0:
            quotient, remainder = self._divided(plus({}, dividend, -1), plus({}, divisor, -1))
            return quotient, plus({}, remainder, -1)
        whole = multiples(dividend, divisor)
        if divisor.keys() == {()}:
            if (rest := plus(dividend, times(whole, divisor), -1)) and rest[max(rest)] < 0 and max(rest):
                top = plus(divisor, ONE, -1)
                quotient, remainder = self._divided(plus(top, dividend, -1), divisor)
                return plus({}, quotient, -1), plus(top, remainder, -1)
            whole = plus(whole, {(): rest.get((), 0) // divisor[()]}, 1)
        if not (rest := plus(dividend, times(whole, divisor), -1)):
            return whole, {}
        key = (frozenset(rest.items()), frozenset(divisor.items()))
        if key not in self._divisions:
            self._divisions[key] = self._division(rest, divisor)
        quotient, remainder = self._divisions[key]
        return plus(whole, quotient, 1), remainder

    def _division(self, dividend: Polynomial, divisor: Polynomial) -> tuple[Polynomial, Polynomial]:
        """Where the divisor is not constant, one symbol is solved for: as `q * H + r < B * H`, the bound
        `pid < B * H` shows that `q < B`."""
        quotient: Polynomial = {(self._symbol("q"),): 1}
        remainder: Polynomial = {(self._symbol("r"),): 1}
        for sign in (1, -1):
            rest, size = plus({}, remainder, sign), plus({(): -1}, divisor, sign)
            within = Connective("and", (Atom(">=", rest), _compared(size, ">=", rest)))
            self.definitions.append(Connective("=>", (Atom(">=", size), within)))
        zero = self.resolved(plus(plus(dividend, times(quotient, divisor), -1), remainder, -1))
        multiplied = {symbol for monomial in zero if len(monomial) > 1 for symbol in monomial}
        alone = [m[0] for m in dividend if len(m) == 1 and abs(zero.get(m, 0)) == 1 and any(divisor)]
        if free := next((symbol for symbol in alone if symbol[0] != "p" and symbol not in multiplied), None):
            self._solved[free] = plus({(free,): 1}, zero, -zero[free,])
        else:
            self.definitions.append(Atom("=", zero))
            self.hints.append(plus(zero, divisor, -1))
        return quotient, remainder


def _compared(left: Polynomial, sign: str, right: Polynomial) -> Atom:
    return Atom(sign, plus(left, right, -1))
