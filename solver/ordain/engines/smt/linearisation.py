"""Incremental linearisation: formulas with products of unknowns, decided with linear arithmetic alone.

Each product is a symbol of its own, tied to its factors by lemmas that hold for all integers. So where the
linear formula has no solution, the real one has none. A solution counts only if the real formula holds at it.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from itertools import combinations, islice
from math import gcd, prod

import z3

from ordain.engines.smt.polynomials import Monomial, Polynomial, numeral, plus, times, without
from ordain.engines.smt.purifying import Atom, Clause, Connective, Purifier
from ordain.engines.smt.solver import limit
from ordain.model import terms
from ordain.model.errors import UndecidedError
from ordain.model.terms import Formula, Term

_EFFORT = 1_000_000
"""Z3's own count of work for one linear query."""
_SECONDS = 5.0
_PROOF_ROUNDS = 12
_SEARCH_ROUNDS = 150
_LEMMAS_A_ROUND = 60
_MAX_PRODUCTS = 400
_UNDECIDED = "Z3 could not decide it within its limit"

_Model = dict[Monomial, int]


class Linearisation:
    """One formula, with no Opaque or quantifier. `hints` are differences whose signs a proof may need."""

    def __init__(
        self, context: z3.Context, formula: Formula, sizes: Collection[str], hints: Sequence[Term] = ()
    ) -> None:
        self._formula, self._context = formula, context
        self._pure = pure = Purifier(sizes)
        self._solver = z3.SimpleSolver(ctx=context)
        self._names: dict[Monomial, str] = {}
        self._declared = 0
        self._constants: dict[Monomial, z3.ArithRef] = {}
        self._lemmas: set[str] = set()
        self._pending: list[str] = []
        self._split: set[object] = set()
        self._bounds: dict[str, set[int]] = defaultdict(set)
        self._rounds = _SEARCH_ROUNDS
        clauses = [pure.clause(part) for part in terms.conjuncts(formula)]
        for hint in [pure.polynomial(hint) for hint in hints]:
            self._cofactors(pure.resolved(hint))
        for clause in (*clauses, *pure.definitions):
            self._add(self._written(clause))
        for monomial in [monomial for monomial in self._names if len(monomial) > 1]:
            for factor in dict.fromkeys(monomial):
                for bound in sorted({0, *self._bounds[factor]}):
                    self._tangent(without(monomial, (factor,)), {(factor,): 1}, bound)

    def refuted(self) -> bool:
        """Whether the formula is shown to have no solution."""
        try:
            for _ in range(_PROOF_ROUNDS):
                if not self._check([]):
                    return True
                if not self._order(self._model()):
                    break
        except UndecidedError:
            pass
        return False

    def example(self) -> dict[str, int] | None:
        """Values that make the formula true, or None where there are none. Raises UndecidedError."""
        return self._solve([])

    def least(self, groups: Sequence[Collection[str]]) -> dict[str, int] | None:
        """As `example`, with each group's sum as small as effort allows, in turn. No variable is negative."""
        kept: list[z3.BoolRef] = []
        best = None
        for group in groups:
            if not (names := [name for name in group if name in self._pure.symbols]):
                continue
            total = z3.Sum([self._expression(self._value(name)) for name in names])
            low, step = 0, len(names)
            try:
                while best is None or low < (high := sum(best[name] for name in names)):
                    bound = low + step if best is None else min(low + step, (low + high - 1) // 2)
                    if (found := self._solve([*kept, total <= bound])) is not None:
                        best = found
                    elif best is None and not self._check([total > bound]):
                        return None
                    else:
                        low, step = bound + 1, step * 4
            except UndecidedError:
                if best is None:
                    raise
                return best
            kept.append(total <= low)
        return self.example() if best is None else best

    def _solve(self, given: list[z3.BoolRef]) -> dict[str, int] | None:
        """The sizes that a model chooses stay until they are settled, as most products are then exact."""
        chosen: list[z3.BoolRef] = []
        while self._rounds:
            if not self._check([*given, *chosen]):
                if not chosen:
                    return None
                chosen = []
                continue
            model = self._model()
            point = {name: _at(self._value(name), model) for name in self._pure.symbols}
            if terms.substitute(self._formula, point) is True:
                return point
            self._rounds -= 1
            self._order(model)
            for monomial in [m for m in model if len(m) > 1 and model[m] != _at({m: 1}, model)]:
                for factor in dict.fromkeys(monomial):
                    self._tangent(without(monomial, (factor,)), {(factor,): 1}, model[factor,])
            if not self._pending:
                break
            chosen = [self._constant(m) == model[m] for m in model if len(m) == 1 and m[0][0] == "p"]
        raise UndecidedError(_UNDECIDED)

    def _value(self, name: str) -> Polynomial:
        return self._pure.resolved({(self._pure.symbols[name],): 1})

    def _check(self, given: list[z3.BoolRef]) -> bool:
        if len(self._names) > _MAX_PRODUCTS:
            raise UndecidedError(_UNDECIDED)
        fresh = islice(self._names.values(), self._declared, None)
        text = [f"(declare-const {name} Int)" for name in fresh] + [f"(assert {p})" for p in self._pending]
        self._solver.from_string("".join(text))
        self._declared, self._pending = len(self._names), []
        limit(self._solver, _EFFORT, _SECONDS)
        if (answer := self._solver.check(*given)) == z3.unknown:
            raise UndecidedError(_UNDECIDED)
        return answer == z3.sat

    def _model(self) -> _Model:
        model = self._solver.model()
        return {monomial: model.eval(self._constant(monomial), True).as_long() for monomial in self._names}

    def _constant(self, monomial: Monomial) -> z3.ArithRef:
        if monomial not in self._constants:
            self._constants[monomial] = z3.Int(self._name(monomial), self._context)
        return self._constants[monomial]

    def _expression(self, polynomial: Polynomial) -> z3.ArithRef:
        parts = [weight * self._constant(monomial) for monomial, weight in polynomial.items() if monomial]
        return z3.Sum([z3.IntVal(polynomial.get((), 0), self._context), *parts])

    def _name(self, monomial: Monomial) -> str:
        if monomial not in self._names:
            self._names[monomial] = "_".join(monomial)
            for factor in monomial if len(monomial) > 1 else ():
                self._name((factor,))
                self._name(without(monomial, (factor,)))
        return self._names[monomial]

    def _sum(self, polynomial: Polynomial) -> str:
        parts = (f"(* {numeral(w)} {self._name(m)})" if m else numeral(w) for m, w in polynomial.items())
        return f"(+ 0 {' '.join(parts)})" if polynomial else "0"

    def _add(self, text: str) -> None:
        if text not in self._lemmas:
            self._lemmas.add(text)
            self._pending.append(text)

    def _written(self, clause: Clause) -> str:
        if isinstance(clause, Connective):
            return f"({clause.name} {' '.join([self._written(part) for part in clause.parts])})"
        polynomial = self._pure.resolved(clause.polynomial)
        self._cofactors(polynomial)
        match [(monomial, weight) for monomial, weight in polynomial.items() if monomial]:
            case [((symbol,), weight)]:
                self._bounds[symbol].add(-polynomial.get((), 0) // weight)
        return self._comparison(Atom(clause.sign, polynomial))

    def _comparison(self, atom: Atom) -> str:
        """In lowest terms, so that addresses in bytes compare as those in elements do."""
        unit = gcd(*(weight for monomial, weight in atom.polynomial.items() if monomial)) or 1
        if atom.sign == "=" and atom.polynomial.get((), 0) % unit:
            return "false"
        if atom.sign == "=" and not atom.polynomial.get((), 0):
            self._digits(atom.polynomial)
        return f"({atom.sign} {self._sum({m: w // unit for m, w in atom.polynomial.items()})} 0)"

    def _digits(self, polynomial: Polynomial) -> None:
        """Offers the cases that settle `1024 * a + 32 * b + c == 0`. Z3 would branch on one unknown at a time."""
        for least in sorted({abs(weight) for weight in polynomial.values()})[1:]:
            upper = {monomial: weight for monomial, weight in polynomial.items() if abs(weight) >= least}
            unit = gcd(*upper.values())
            digits = self._sum({monomial: weight // unit for monomial, weight in upper.items()})
            self._add(f"(let ((a {digits})) (or (<= a (- 1)) (>= a 1) (= a 0)))")

    def _cofactors(self, polynomial: Polynomial) -> None:
        """Splits `row * stride + column`: rows that differ are a stride apart or more. Then `row`."""
        for factor in dict.fromkeys(f for monomial in polynomial if len(monomial) > 1 for f in monomial):
            cofactor = {without(m, (factor,)): w for m, w in polynomial.items() if factor in m}
            shift = cofactor.pop((), 0)
            unit = gcd(*cofactor.values()) * (1 if cofactor[max(cofactor)] > 0 else -1)
            cofactor = {monomial: weight // unit for monomial, weight in sorted(cofactor.items())}
            if (key := (factor, *cofactor.items(), shift // unit)) in self._split:
                continue
            self._split.add(key)
            for bound in range(-shift // unit - 1, -(shift // unit) + 2):
                self._tangent((factor,), cofactor, bound)
            self._cofactors(plus(cofactor, {(): shift // unit}, 1))

    def _tangent(self, factor: Monomial, cofactor: Polynomial, bound: int) -> None:
        """The sign of `factor * (cofactor - bound)` follows from those of the two."""
        difference = plus(cofactor, {(): bound}, -1)
        a, b, product = self._name(factor), self._sum(difference), self._sum(times({factor: 1}, difference))
        self._add(_signs(a, b, product, all(symbol[0] == "p" for symbol in factor)))

    def _order(self, model: _Model) -> bool:
        """Adds what the model breaks of: equal factors times unequal ones are at least that factor apart."""
        splits = defaultdict(list)
        for monomial in (monomial for monomial in model if len(monomial) > 1):
            for factor in dict.fromkeys(monomial):
                splits[model[factor,]].append((monomial, (factor,), without(monomial, (factor,))))

        def broken(same: bool) -> Iterator[str]:
            for value, group in splits.items():
                for (m, x, a), (n, y, b) in combinations(group, 2):
                    if (x == y) != same or not (same or (x[0][0] == y[0][0] != "p" and len(m) == len(n))):
                        continue
                    step = _sign(model[a] - model[b])
                    if _breaks(value, model[a] - model[b] - step, model[m] - model[n] - step * value):
                        gap = self._sum(plus({a: 1, (): -step}, {b: 1}, -1))
                        product = self._sum(plus({m: 1, x: -step}, {n: 1}, -1))
                        lemma = _signs(self._name(x), gap, product, False)
                        yield lemma if same else f"(=> (= {self._name(x)} {self._name(y)}) {lemma})"

        for same in (True, False):
            for lemma in list(islice(broken(same), _LEMMAS_A_ROUND)):
                self._add(lemma)
        return bool(self._pending)


def _sign(number: int) -> int:
    return (number > 0) - (number < 0)


def _breaks(a: int, b: int, product: int) -> bool:
    return product != 0 if a * b == 0 else product * a * b < 0


def _signs(a: str, b: str, product: str, positive: bool) -> str:
    """`positive` leaves out the case in which `a` is not."""
    cases = [(">=", ">=", ">="), (">=", "<=", "<="), ("<=", ">=", "<="), ("<=", "<=", ">=")]
    parts = (f"(=> (and ({x} a 0) ({y} b 0)) ({z} c 0))" for x, y, z in cases[: 2 if positive else 4])
    return f"(let ((a {a}) (b {b}) (c {product})) (and {' '.join(parts)}))"


def _at(polynomial: Polynomial, model: _Model) -> int:
    """With true products. A symbol that no constraint has is 0."""
    return sum(w * prod(model.get((symbol,), 0) for symbol in m) for m, w in polynomial.items())
