"""Simpler terms for slots and phases. A guess is read off some numbers, and stands once it is proved."""

from __future__ import annotations

import random
from collections.abc import Iterator, Sequence
from itertools import groupby, islice
from typing import TYPE_CHECKING

from ordain.model import terms
from ordain.model.errors import UndecidedError
from ordain.model.linear import simplified, summands, total
from ordain.model.terms import Formula, Op, Term, Var
from ordain.readers.execution.prover import Prover, bearing_on
from ordain.readers.python.counters import are_equal
from ordain.readers.rings.digits import divisor_in, in_digits, with_signs
from ordain.readers.rings.quantities import is_turn

if TYPE_CHECKING:
    from ordain.engines.smt.solver import Solver

_SAMPLES, _TRIES, _LARGEST = 40, 400, 40
_WIDEST_RING = 32
_SHIFTS = (0, 1, 2, 3, 4, 5, -1)


def periodic(values: Sequence[int], x: Term) -> Term:
    """The term that is `values[x % len(values)]`."""
    runs = [(value, len(list(run))) for value, run in groupby(values)]
    if len(runs) == 1:
        return values[0]
    low, many = min(values), len(set(values))
    if not len(values) % many:
        width = len(values) // many
        shift = (values[0] - low + 1) * width - runs[0][1]
        if all(value == low + (k + shift) // width % many for k, value in enumerate(values)):
            return terms.add(terms.mod(terms.div(terms.add(x, shift), width), many), low)
    term: Term = runs[-1][0]
    end = len(values) - runs[-1][1]
    for value, length in reversed(runs[:-1]):
        term, end = terms.choose(terms.lt(terms.mod(x, len(values)), end), value, term), end - length
    return term


class Simplifier:
    def __init__(self) -> None:
        self._prover = Prover()
        self._solver: Solver | None = None
        self._sure: dict[tuple[Formula, Formula], bool] = {}
        self._fitted: dict[tuple[Formula, Term], Term] = {}

    def implies(self, known: Formula, claim: Formula) -> bool:
        if claim is True or claim in terms.conjuncts(known):
            return True
        if (known, claim) not in self._sure:
            doubt = with_signs(terms.conj(known, terms.negate(claim)))
            self._sure[known, claim] = self._prover.implies(doubt, False) or self._in_digits(known, claim)
        return self._sure[known, claim]

    def _in_digits(self, known: Formula, claim: Formula) -> bool:
        doubt = terms.conj(known, terms.negate(claim))
        if terms.is_opaque(doubt) or not (divisor := divisor_in(doubt)):
            return False
        if not self._prover.implies(known, terms.le(1, divisor)):
            return False
        from ordain.engines.smt.solver import Solver  # Z3 loads only when it is needed

        self._solver = self._solver or Solver()
        doubt = in_digits(doubt, divisor)
        others = {part: Var(f"other.{k}") for k, part in enumerate(dict.fromkeys(terms.non_affine(doubt)))}
        try:
            return self._solver.example(terms.replaced(doubt, others), quick=True) is None
        except UndecidedError:
            return False

    def are_equal(self, known: Formula, a: Term, b: Term) -> bool:
        if divisor_in(claim := terms.eq(a, b)) or divisor_in(known):
            return self.implies(_with(True, *terms.conjuncts(known)), claim)
        return are_equal(known, a, b)

    def truth(self, known: Formula, test: Formula) -> Formula:
        """A formula that is the same where `known` holds."""
        if not isinstance(test, Op):
            return test
        if test.op in ("and", "or", "not"):
            parts: list[Formula] = []
            for part in test.args:
                earlier = parts if test.op == "and" else map(terms.negate, parts)
                parts.append(self.truth(_with(known, *earlier), part))
            return terms.BUILD[test.op](*parts)
        test = terms.BUILD[test.op](*(self.term(known, arg) for arg in test.args))
        if isinstance(test, int):
            return test
        known = _about(known, test)
        return self.implies(known, test) or (not self.implies(known, terms.negate(test)) and test)

    def decided(self, known: Formula, term: Term) -> Term:
        """Without the cases that cannot arise."""
        if not isinstance(term, Op):
            return term
        if term.op == "if":
            test = self.truth(known, term.args[0])
            if isinstance(test, int):
                return self.decided(known, term.args[1 if test else 2])
            then, otherwise = (
                self.decided(_with(known, t), a) for t, a in zip((test, terms.negate(test)), term.args[1:])
            )
            return then if then == otherwise else terms.choose(test, then, otherwise)
        a, b = (self.decided(known, arg) for arg in term.args)
        if term.op in ("min", "max"):
            for less, more in ((a, b), (b, a)):
                if self.implies(_about(known, term), terms.le(less, more)):
                    return less if term.op == "min" else more
        return terms.BUILD[term.op](a, b)

    def term(self, known: Formula, term: Term) -> Term:
        """An equal term where `known` holds, as `(x + c) // a % m` if it can be."""
        if not isinstance(term, Op):
            return term
        if (key := (_about(known, term), term)) not in self._fitted:
            plain = self.decided(*key)
            if not terms.is_opaque(plain):
                plain = simplified(plain)
                guesses = () if _is_plain(plain) else islice(_guesses(key[0], plain), 3)
                plain = next((guess for guess in guesses if self.are_equal(key[0], plain, guess)), plain)
            self._fitted[key] = plain
        return self._fitted[key]


def _with(known: Formula, *more: Formula) -> Formula:
    return terms.conj(known, *(part for part in more if not terms.is_opaque(part)))


def _about(known: Formula, term: Term) -> Formula:
    parts = (part for part in terms.conjuncts(known) if not terms.is_opaque(part))
    return terms.conj(*bearing_on(parts, terms.variables(term)))


def _is_plain(term: Term) -> bool:
    """A sum, or `x // a % m` or a part of that."""
    for op in ("%", "//", "//"):
        term = term.args[0] if isinstance(term, Op) and term.op == op else term
    return not any(isinstance(part, Op) and part.op not in "+-*" for part in terms.subterms(term))


def _guesses(known: Formula, term: Term) -> Iterator[Term]:
    rng, names = random.Random(0), sorted(terms.variables(terms.conj(known, terms.le(0, term))))
    draws = (
        {
            name: rng.randint(0, rng.choice((3, _LARGEST // 2 if is_turn(name) else _LARGEST)))
            for name in names
        }
        for _ in range(_TRIES)
    )
    points = list(islice((point for point in draws if terms.substitute(known, point) is True), _SAMPLES))
    values = [terms.substitute(term, point) for point in points]
    numbers = [value for value in values if isinstance(value, int)]
    if not numbers or len(numbers) < len(values) or min(numbers) < 0:
        return
    if len(set(numbers)) == 1:
        yield numbers[0]
        return
    many, divisor = max(numbers) + 1, divisor_in(term)
    counters = _counters(term)
    if divisor:
        shifted = [terms.add(x, shift) for x in counters for shift in _SHIFTS]
        remainders = (terms.mod(x, divisor) for x in shifted)
        yield from (
            r for r in remainders if all(terms.substitute(r, p) == v for p, v in zip(points, numbers))
        )
        counters = [terms.div(x, divisor) for x in shifted]
    for x in counters if many <= _WIDEST_RING else ():
        at = [terms.substitute(x, point) for point in points]
        for width in range(1, _WIDEST_RING if many == 2 else 5):
            for shift in range(width * many):
                if all(isinstance(n, int) and (n + shift) // width % many == v for n, v in zip(at, numbers)):
                    yield terms.mod(terms.div(terms.add(x, shift), width), many)


def _counters(term: Term) -> list[Term]:
    """Each variable, and each sum of variables that is divided."""
    found: list[Term] = [Var(name) for name in sorted(terms.variables(term))]
    for part in terms.subterms(term):
        if isinstance(part, Op) and part.op in ("%", "//"):
            weights = {p: w for p, w in summands(part.args[0]).items() if p != 1}
            found += [total(weights)] * all(
                isinstance(p, Var) or (isinstance(p, Op) and p.op == "*") for p in weights
            )
    return list(dict.fromkeys(found))
