"""Incremental linearisation: formulas with products of unknowns, decided with linear arithmetic alone.

Each product is a symbol of its own, tied to its factors by lemmas that hold for all integers. So where the
linear formula has no solution, the real one has none. A solution counts only if the real formula holds at it.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from itertools import combinations, cycle, islice, permutations
from math import gcd, prod

import z3

from ordain.engines.smt.polynomials import Monomial, Polynomial, multiples, numeral, plus, times, without
from ordain.engines.smt.purifying import Atom, Clause, Connective, Purifier
from ordain.engines.smt.solver import limit
from ordain.model import terms
from ordain.model.errors import UndecidedError
from ordain.model.terms import Formula, Term

_ARITHMETIC = ((6, 2), (2, 2), (6, 0), (2, 0))
"""Z3's settings `arith.solver` and `relevancy`, in the order in which they are tried."""
_EFFORT = 500_000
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
        self._solvers = _solvers(context)
        self._solver = next(self._solvers)
        self._names: dict[Monomial, str] = {}
        self._declared = 0
        self._constants: dict[Monomial, z3.ArithRef] = {}
        self._lemmas: dict[str, None] = {}
        self._pending: list[str] = []
        self._split: set[object] = set()
        self._bounds: dict[str, set[int]] = defaultdict(set)
        self._rounds = _SEARCH_ROUNDS
        self.exhausted = False
        """Whether `least` stopped short."""
        clauses = [pure.clause(part) for part in terms.conjuncts(formula)]
        for hint in [*map(pure.polynomial, hints), *pure.hints]:
            self._cofactors(pure.resolved(hint))
        for clause in (*clauses, *pure.definitions):
            self._add(self._written(clause))
        for choice in pure.choices:
            self._scaled(*choice)
        splits = self._splits()
        for factor, rest in splits:
            for bound in sorted({0, 1, *self._bounds[factor[0]]}):
                self._tangent({rest: 1}, {factor: 1}, bound)
        # Two programs' groups of tiles have a height each. Models that tell those apart are slow to find.
        for (x, a), (y, b) in combinations([s for s in splits if s[0][0][0] == "c" and len(s[1]) == 1], 2):
            for step in (-1, 0, 1) if x != y and a[0][0] == b[0][0] == "q" else ():
                self._spacing(x, a, y, b, step)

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
                    within = terms.le(terms.dot([1] * len(names), [*map(terms.Var, names)]), bound)
                    if (found := self._solve([*kept, total <= bound], within)) is not None:
                        best = found
                    elif best is None and not self._check([total > bound]):
                        return None
                    else:
                        low, step = bound + 1, step * 4
            except UndecidedError:
                self.exhausted = True
                if best is None:
                    raise
                return best
            kept.append(total <= low)
        return self.example() if best is None else best

    def _solve(self, given: list[z3.BoolRef], exactly: Formula = True) -> dict[str, int] | None:
        """The sizes that a model chooses stay until they are settled, as most products are then exact.

        `exactly` is what `given` means, which a model may miss where a variable stands for a product.
        """
        chosen: list[z3.BoolRef] = []
        while self._rounds:
            if not self._check([*given, *chosen]):
                if not chosen:
                    return None
                chosen = []
                continue
            model = self._model()
            point = {name: _at(self._value(name), model) for name in self._pure.symbols}
            if terms.substitute(terms.conj(self._formula, exactly), point) is True:
                return point
            self._rounds -= 1
            self._order(model)
            for monomial in [m for m in model if len(m) > 1 and model[m] != _at({m: 1}, model)]:
                for factor in dict.fromkeys(monomial):
                    self._tangent({without(monomial, (factor,)): 1}, {(factor,): 1}, model[factor,])
            if not self._pending:
                break
            chosen = [self._constant(m) == model[m] for m in model if len(m) == 1 and m[0][0] == "p"]
        raise UndecidedError(_UNDECIDED)

    def _value(self, name: str) -> Polynomial:
        return self._pure.resolved({(self._pure.symbols[name],): 1})

    def _check(self, given: list[z3.BoolRef]) -> bool:
        """Where one of Z3's arithmetic solvers wanders, the other often does not, and it then takes over."""
        for _ in _ARITHMETIC if len(self._names) <= _MAX_PRODUCTS else ():
            fresh = [
                f"(declare-const {name} Int)" for name in islice(self._names.values(), self._declared, None)
            ]
            self._solver.from_string("".join(fresh + [f"(assert {part})" for part in self._pending]))
            self._declared, self._pending = len(self._names), []
            limit(self._solver, _EFFORT, _SECONDS)
            if (answer := self._solver.check(*given)) != z3.unknown:
                return answer == z3.sat
            self._solver = next(self._solvers)
            self._declared, self._pending = 0, list(self._lemmas)
        raise UndecidedError(_UNDECIDED)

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
            self._lemmas[text] = None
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
        """Offers the cases that settle `1024 * a + 32 * b + c == 0`: Z3 branches on single unknowns."""
        for least in sorted({abs(weight) for weight in polynomial.values()})[1:]:
            upper = {monomial: weight for monomial, weight in polynomial.items() if abs(weight) >= least}
            unit = gcd(*upper.values())
            digits = self._sum({monomial: weight // unit for monomial, weight in upper.items()})
            self._add(f"(let ((a {digits})) (or (<= a (- 1)) (>= a 1) (= a 0)))")

    def _cofactors(self, polynomial: Polynomial) -> None:
        """Splits `row * stride + column`: rows that differ are a stride apart or more. Then `row`."""
        factors = dict.fromkeys(f for monomial in polynomial if len(monomial) > 1 for f in monomial)
        strides: list[Polynomial] = [{(factor,): 1} for factor in factors]
        for stride in [*strides, *map(self._pure.resolved, self._pure.strides if factors else ())]:
            cofactor = multiples(polynomial, stride)
            shift = cofactor.pop((), 0)
            if not (cofactor and any(stride)):
                continue
            unit = gcd(*cofactor.values()) * _sign(cofactor[max(cofactor)])
            cofactor = {monomial: weight // unit for monomial, weight in sorted(cofactor.items())}
            if (key := (tuple(stride.items()), *cofactor.items(), shift // unit)) in self._split:
                continue
            self._split.add(key)
            for bound in range(-shift // unit - 1, -(shift // unit) + 2):
                self._tangent(stride, cofactor, bound)
            self._cofactors(plus(cofactor, {(): shift // unit}, 1))

    def _scaled(self, choice: str, *cases: Polynomial) -> None:
        """Relates a choice to its cases, times whatever multiplies the cases."""
        splits = self._splits()
        resolved = [self._pure.resolved(plus({(choice,): 1}, case, -1)) for case in cases]
        if any(factor == (choice,) for factor, _ in splits):
            for factor in dict.fromkeys(f for f, rest in splits if any(rest in case for case in resolved)):
                for difference in resolved:
                    self._tangent({factor: 1}, difference, 0)

    def _tangent(self, factor: Polynomial, cofactor: Polynomial, bound: int) -> None:
        """The sign of `factor * (cofactor - bound)` follows from those of the two."""
        difference = plus(cofactor, {(): bound}, -1)
        positive = all(w > 0 and all(symbol[0] == "p" for symbol in m) for m, w in factor.items())
        a, b, product = map(self._sum, (factor, difference, times(factor, difference)))
        self._add(_signs(a, b, product, positive))

    def _order(self, model: _Model) -> bool:
        """Adds the lemmas of spacing that a model breaks."""
        groups = defaultdict(list)
        for split in self._splits():
            groups[model[split[0]]].append(split)
        broken = []
        for value, group in groups.items():
            for (x, a), (y, b) in combinations(group, 2):
                if x == y or (x[0][0] == y[0][0] != "p" and len(a) == len(b)):
                    step, gap = _sign(model[a] - model[b]), model[_product(x, a)] - model[_product(y, b)]
                    if _breaks(value, model[a] - model[b] - step, gap - step * value):
                        broken.append((x, a, y, b, step))
        for lemma in sorted(broken, key=lambda lemma: lemma[0] != lemma[2])[:_LEMMAS_A_ROUND]:
            self._spacing(*lemma)
        if not self._pending:
            for text in list(islice(self._monotony(model), _LEMMAS_A_ROUND)):
                self._add(text)
        return bool(self._pending)

    def _monotony(self, model: _Model) -> Iterator[str]:
        """What a model breaks of: smaller factors than sizes give a smaller product."""
        for (x, a), (y, b) in permutations(self._splits(), 2):
            less, more = _product(x, a), _product(y, b)
            smaller = 0 <= model[x] <= model[y] and 0 <= model[a] <= model[b]
            if smaller and more[0][0] == more[-1][0] == "p" and model[less] > model[more]:
                names = map(self._name, (x, y, a, b, less, more))
                yield "(=> (and (<= 0 {} {}) (<= 0 {} {})) (<= {} {}))".format(*names)

    def _splits(self) -> list[tuple[Monomial, Monomial]]:
        """Each product as one factor and the rest."""
        return [((f,), without(m, (f,))) for m in self._names if len(m) > 1 for f in dict.fromkeys(m)]

    def _spacing(self, x: Monomial, a: Monomial, y: Monomial, b: Monomial, step: int) -> None:
        """Where `x == y`, the products `x * a` and `y * b` are `step` times `x` apart as `a` and `b` are."""
        gap = self._sum(plus({a: 1, (): -step}, {b: 1}, -1))
        product = self._sum(plus({_product(x, a): 1, x: -step}, {_product(y, b): 1}, -1))
        lemma = _signs(self._name(x), gap, product, False)
        self._add(lemma if x == y else f"(=> (= {self._name(x)} {self._name(y)}) {lemma})")


def _solvers(context: z3.Context) -> Iterator[z3.Solver]:
    for arithmetic, relevancy in cycle(_ARITHMETIC):
        solver = z3.SimpleSolver(ctx=context)
        solver.set("arith.solver", arithmetic, "relevancy", relevancy)
        yield solver


def _product(a: Monomial, b: Monomial) -> Monomial:
    return tuple(sorted(a + b))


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
