"""Deciding what isl can only bound because a term is not affine."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice

from ordain.analyses.certify.certifier import GIVING_UP, Certifier, block_of
from ordain.analyses.certify.products import Fixed, Product, params_to_fix, zero_divisions
from ordain.engines.smt.prover import Counterexample, magnitude
from ordain.engines.symbolic.evaluator import Evaluator
from ordain.engines.symbolic.findings import Claim, Outcome, decide, subject_of
from ordain.model import progress, terms
from ordain.model.terms import Formula, Var, conj, xs, ys

_FIRST_TRIES = 8
_ALL_TRIES = 60
_MAX_SUM = 64


class Nonlinear:
    """Z3 proves a claim for all sizes. Failing that, isl decides it exactly at chosen values of a few."""

    def __init__(self, certifier: Certifier, products: Sequence[Product]) -> None:
        self._certifier, self._products = certifier, products
        self._facts, self._prover = certifier.facts, certifier.prover
        self._fixing = params_to_fix(products, self._facts.params)
        self._models: dict[tuple[tuple[int, ...], ...], tuple[Fixed, Evaluator]] = {}

    def doubts(self) -> Iterator[str]:
        """A line for each division that Z3 cannot show to have a non-zero divisor."""
        for product, zero in zero_divisions(self._products):
            source, target = product.source, product.target
            ends = [(source, xs(source.rank)), (target, ys(target.rank))]
            # A domain that holds the division has no meaning where the divisor is zero.
            domains = (
                self._prover.encoder.existing(e, False) for e in ends if e[0].domain is not product.formula
            )
            with suppress(*GIVING_UP):
                if self._prover.solver.example(conj(self._facts.context, *domains, zero)) is None:
                    continue
            line = source.line or target.line
            yield f"`{product}`{f' (line {line})' if line else ''} may divide by zero"

    def settle(self, outcome: Outcome) -> Outcome:
        """An outcome that was in doubt: proved, or at its least witness, or else as it was."""
        claims, counterexamples = [], []
        for claim in outcome.claims:
            with suppress(*GIVING_UP):
                if (counterexample := self._certifier.attempt(claim)) is None:
                    continue
                counterexamples.append(counterexample)
            claims.append(claim)
        if not claims:
            return outcome if outcome.finding else Outcome(outcome.claims)
        search = _Search(self, claims, outcome)
        is_least = search.run(self._small(), counterexamples)
        best = search.best
        if not best.finding:
            return outcome
        doubt = None if is_least else f"{subject_of(claims[0])} may have a smaller witness than the one shown"
        sizes = " and ".join(f"{name} == {value}" for name, value in best.finding.params.items())
        finding = replace(best.finding, condition=None, when=sizes and f"{sizes}, and perhaps at other sizes")
        return Outcome(outcome.claims, finding, best.broken, doubt)

    def at(
        self, claims: Sequence[Claim], params: Mapping[str, int], samples: tuple[int, ...] = ()
    ) -> Outcome:
        """What isl makes of the claims with the parameters of the products fixed."""
        values = {name: params[name] for name in self._fixing}
        key = tuple(values.values()), samples
        if key not in self._models:
            fixed = Fixed(self._facts, values, samples)
            self._models[key] = fixed, Evaluator(fixed)
        fixed, evaluator = self._models[key]
        own = {Claim(c.rule, fixed.own[c.source], fixed.own[c.target]): c for c in claims}
        found = decide(evaluator, tuple(own))
        return replace(found, broken=found.broken and (own[found.broken[0]], found.broken[1]))

    def below(self, claims: Sequence[Claim], size: int) -> Counterexample | None:
        """None if the claims hold whenever the parameters sum to `size` or less. Raises UndecidedError."""
        sizes = [magnitude(Var(name)) for name in self._facts.params]
        total = terms.dot([1] * len(sizes), sizes)
        answers = (self._prover.prove(block_of(claim), terms.le(total, size)) for claim in claims)
        return next((answer for answer in answers if isinstance(answer, Counterexample)), None)

    def _small(self) -> Iterator[dict[str, int]]:
        """The values that the context may allow, by their sum."""
        for total in range(_MAX_SUM + 1):
            yield from _summing(self._fixing, total, self._facts.context)


class _Search:
    def __init__(self, nonlinear: Nonlinear, claims: Sequence[Claim], best: Outcome) -> None:
        self._nonlinear, self._claims, self.best = nonlinear, claims, best

    def run(self, small: Iterator[dict[str, int]], counterexamples: Sequence[Counterexample]) -> bool:
        """Looks for the least witness, and says whether `best` is sure to be it."""
        if self._scan(islice(small, _FIRST_TRIES)):
            return True
        for counterexample in counterexamples:
            self._follow(counterexample)
        return self._bisect() or self._scan(islice(small, _ALL_TRIES - _FIRST_TRIES))

    @property
    def _size(self) -> int | None:
        return self.best.broken[1].size if self.best.broken else None

    def _scan(self, assignments: Iterator[dict[str, int]]) -> bool:
        """Tries each in turn. True once the fixed parameters alone weigh as much as the best witness."""
        for values in assignments:
            if self._size is not None and sum(map(abs, values.values())) >= self._size:
                return True
            if not progress.remaining():
                break
            self._keep(self._nonlinear.at(self._claims, values))
        return False

    def _bisect(self) -> bool:
        """Halves the gap between the sizes that Z3 has cleared and the best witness. True once it is shut."""
        cleared = -1
        with suppress(*GIVING_UP):
            while (size := self._size) is not None:
                if size == cleared + 1:
                    return True
                middle = (cleared + size) // 2
                if (counterexample := self._nonlinear.below(self._claims, middle)) is None:
                    cleared = middle
                elif not self._follow(counterexample):
                    break
        return False

    def _follow(self, counterexample: Counterexample) -> bool:
        return self._keep(
            self._nonlinear.at(
                self._claims, counterexample.params, counterexample.first + counterexample.second
            )
        )

    def _keep(self, found: Outcome) -> bool:
        better = found.broken is not None and (self._size is None or found.broken[1].size < self._size)
        if better:
            self.best = found
        return better


def _summing(names: Sequence[str], total: int, context: Formula) -> Iterator[dict[str, int]]:
    """The values whose magnitudes add up to `total` and that do not plainly contradict the context."""
    if not names:
        yield from [{}] * (total == 0)
        return
    for size in range(total + 1) if names[1:] else (total,):
        for value in dict.fromkeys((size, -size)):
            if (rest := terms.substitute(context, {names[0]: value})) is not False:
                yield from ({names[0]: value, **more} for more in _summing(names[1:], total - size, rest))
