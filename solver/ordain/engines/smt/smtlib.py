"""Formulas as standard SMT-LIB text. Every symbol is generated, so no user's name reaches a solver."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

from ordain.engines.smt.polynomials import Monomial, Polynomial, multiples, numeral, plus, times, without
from ordain.model.terms import Formula, Op, Term, Var

_MAX_RESIDUES = 4
_REACH = 3
_MAX_PRODUCTS_WITH_LEMMAS = 40


@dataclass(frozen=True)
class Script:
    """Assertions over integer constants. Formulas that differ only in their names give equal `body`s."""

    symbols: dict[str, str]
    """The symbol of each free variable."""
    constants: tuple[str, ...]
    definitions: tuple[str, ...]
    """What fixes each quotient, remainder and choice. Whatever the variables are, these can be met."""
    lemmas: tuple[str, ...]
    """Facts of multiplication that hold for all integers."""
    assertions: tuple[str, ...]
    quantified: bool
    linear: bool

    @property
    def logic(self) -> str:
        return "ALL" if self.quantified else "QF_LIA" if self.linear else "QF_NIA"

    @cached_property
    def body(self) -> str:
        return "".join(f"(assert {part})" for part in (*self.definitions, *self.lemmas, *self.assertions))


def script(formulas: Sequence[Formula], thorough: bool = False) -> Script:
    """The script that asserts each formula, none with an Opaque. A `thorough` one has more lemmas."""
    writer = _Writer()
    assertions = tuple(writer.formula(formula) for formula in formulas)
    products = list(writer.products)[:_MAX_PRODUCTS_WITH_LEMMAS]
    lemmas = (*_lemmas(products, _REACH if thorough else 1), *(writer.residues(products) if thorough else ()))
    return Script(
        writer.symbols,
        tuple(writer.constants),
        tuple(writer.definitions),
        lemmas,
        assertions,
        writer.quantified,
        writer.linear,
    )


class _Writer:
    """Multiplies terms out, so that `(i + 1) * C` and `i * C` share their one product."""

    def __init__(self) -> None:
        self.symbols: dict[str, str] = {}
        self.constants: list[str] = []
        self.definitions: list[str] = []
        self.products: dict[Monomial, None] = {}
        self.quantified, self.linear = False, True
        self._bound: dict[str, str] = {}
        self._choices: dict[str, str] = {}
        self._divisions: dict[tuple[str, str], tuple[str, str]] = {}
        self._moduli: set[int] = set()
        self._counts: Counter[str] = Counter()

    def formula(self, formula: Formula) -> str:
        if isinstance(formula, int):
            return "true" if formula else "false"
        assert isinstance(formula, Op), formula
        op, args = formula
        if op in ("<=", "=="):
            return f"({'<=' if op == '<=' else '='} {self._term(args[0])} {self._term(args[1])})"
        if op != "exists":
            return f"({op} {' '.join([self.formula(arg) for arg in args])})"
        self.quantified, outer = True, self._bound
        inner = {var.name: self._symbol("b") for var in args[:-1] if isinstance(var, Var)}
        self._bound = outer | inner
        body = self.formula(args[-1])
        self._bound = outer
        return f"(exists ({' '.join(f'({symbol} Int)' for symbol in inner.values())}) {body})"

    def residues(self, products: list[Monomial]) -> Iterator[str]:
        """For each small modulus in use, that a product's remainder follows from those of its factors."""
        for modulus in sorted(self._moduli):
            for product in products:
                sides = (product[:1], product[1:], product)
                u, v, w = (self._sum(self._divide({side: 1}, {(): modulus})[1]) for side in sides)
                for a in range(modulus):
                    yield from (
                        f"(=> (and (= {u} {a}) (= {v} {b})) (= {w} {a * b % modulus}))"
                        for b in range(modulus)
                    )

    def _term(self, term: Term) -> str:
        if isinstance(term, int):
            return numeral(int(term))
        return self._variable(term.name) if isinstance(term, Var) else self._sum(self._expand(term))

    def _sum(self, polynomial: Polynomial) -> str:
        parts = []
        for monomial, weight in sorted(polynomial.items(), key=lambda item: (not item[0], item[0])):
            self.linear &= len(monomial) < 2
            if len(monomial) > 1 and not self._bound:
                self.products[monomial] = None
            if not monomial:
                parts.append(numeral(weight))
            else:
                parts.append(
                    _product(monomial) if weight == 1 else f"(* {numeral(weight)} {_product(monomial)})"
                )
        return "0" if not parts else parts[0] if len(parts) == 1 else f"(+ {' '.join(parts)})"

    def _expand(self, term: Term) -> Polynomial:
        if isinstance(term, int):
            return {(): int(term)} if term else {}
        if isinstance(term, Var):
            return {(self._variable(term.name),): 1}
        assert isinstance(term, Op), term
        op, args = term
        if op == "if":
            return self._choice(self.formula(args[0]), self._term(args[1]), self._term(args[2]))
        if op in ("min", "max"):
            a, b = map(self._term, args)
            return self._choice(f"({'<=' if op == 'min' else '>='} {a} {b})", a, b)
        left, right = map(self._expand, args)
        if op in ("+", "-"):
            return plus(left, right, 1 if op == "+" else -1)
        if op == "*":
            return times(left, right)
        whole = multiples(left, right)
        rest = plus(left, times(whole, right), -1)
        quotient, remainder = self._divide(rest, right) if rest or not whole else ({}, {})
        return plus(whole, quotient, 1) if op == "//" else remainder

    def _choice(self, test: str, then: str, otherwise: str) -> Polynomial:
        text = f"(ite {test} {then} {otherwise})"
        if self._bound:
            return {(text,): 1}
        if text not in self._choices:
            self._choices[text] = name = self._constant("c")
            self.definitions.append(f"(= {name} {text})")
        return {(self._choices[text],): 1}

    def _divide(self, dividend: Polynomial, divisor: Polynomial) -> tuple[Polynomial, Polynomial]:
        """Python's `divmod`, whose remainder has the divisor's sign. SMT-LIB's is never negative."""
        a, d = self._sum(dividend), self._sum(divisor)
        positive = divisor.keys() == {()} and divisor[()] > 0
        if self._bound:
            self.linear &= divisor.keys() <= {()}
            q = f"(div {a} {d})" if positive else f"(ite (< {d} 0) (div (- {a}) (- {d})) (div {a} {d}))"
            return {(q,): 1}, plus(dividend, times({(q,): 1}, divisor), -1)
        if (a, d) not in self._divisions:
            self._divisions[a, d] = q, r = self._constant("q"), self._constant("r")
            above, below = f"(and (<= 0 {r}) (< {r} {d}))", f"(and (< {d} {r}) (<= {r} 0))"
            if positive and 1 < divisor[()] <= _MAX_RESIDUES:  # cases end a search that bounds alone may not
                self._moduli.add(divisor[()])
                above += f" (or {' '.join(f'(= {r} {k})' for k in range(divisor[()]))})"
            within = above if positive else f"(=> (> {d} 0) {above}) (=> (< {d} 0) {below})"
            self.definitions.append(f"(and (= {a} (+ {self._sum(times({(q,): 1}, divisor))} {r})) {within})")
        q, r = self._divisions[a, d]
        return {(q,): 1}, {(r,): 1}

    def _variable(self, name: str) -> str:
        if name in self._bound:
            return self._bound[name]
        if name not in self.symbols:
            family = "p" if "." not in name else name[0] if name[:2] in ("x.", "y.") else "k"
            self.symbols[name] = self._constant(family)
        return self.symbols[name]

    def _constant(self, family: str) -> str:
        self.constants.append(symbol := self._symbol(family))
        return symbol

    def _symbol(self, family: str) -> str:
        self._counts[family] += 1
        return f"{family}{self._counts[family] - 1}"


def _product(monomial: Monomial) -> str:
    return "1" if not monomial else monomial[0] if len(monomial) == 1 else f"(* {' '.join(monomial)})"


def _lemmas(products: list[Monomial], reach: int) -> Iterator[str]:
    """Multiples of one factor lie at least that factor apart, in the order of their cofactors.

    That is all that chunks, rows and ring slots need, and with it their proofs are linear.
    """
    for product in products:
        for factor in dict.fromkeys(product):
            cofactor = _product(without(product, (factor,)))
            yield _spacing(factor, (cofactor, _product(product)), ("0", "0"), 1)
    for a, b in combinations(products, 2):
        if common := tuple(sorted((Counter(a) & Counter(b)).elements())):
            first, second = ((_product(without(whole, common)), _product(whole)) for whole in (a, b))
            yield _spacing(_product(common), first, second, reach)


def _spacing(factor: str, first: tuple[str, str], second: tuple[str, str], reach: int) -> str:
    """For two (cofactor, product) pairs with one factor in common, exact up to `reach` multiples apart."""
    cases = [f"(=> (= {first[0]} {second[0]}) (= {first[1]} {second[1]}))"]
    for (u, low), (v, high) in ((first, second), (second, first)):
        steps = {k: f"(+ {low} {factor if k == 1 else f'(* {k} {factor})'})" for k in range(1, reach + 1)}
        cases += [f"(=> (= (+ {u} {k}) {v}) (= {step} {high}))" for k, step in steps.items()]
        for k in dict.fromkeys((1, reach)):
            cases += [
                f"(=> (and (<= (+ {u} {k}) {v}) (>= {factor} 0)) (<= {steps[k]} {high}))",
                f"(=> (and (<= (+ {u} {k}) {v}) (<= {factor} 0)) (>= {steps[k]} {high}))",
            ]
    return f"(and {' '.join(cases)})"
