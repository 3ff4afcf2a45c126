"""Confirming that one pair, at given sizes, breaks a rule."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache

from ordain.algebra.expr import Expr
from ordain.algebra.patterns import unordered
from ordain.engines.finite import bits
from ordain.engines.smt.encoding import Chains, Element, Encoder
from ordain.engines.smt.incidence import Incidence
from ordain.engines.smt.interleave import interleave
from ordain.engines.smt.prover import Block, Counterexample, Prover
from ordain.engines.smt.run import Occurrence, Run
from ordain.model import terms
from ordain.model.errors import UndecidedError
from ordain.model.terms import Formula, conj, disj

_MAX_LISTED = 5000


class _Sized(Encoder):
    """At fixed sizes, an order between steps is a list of pairs."""

    def __init__(self, incidence: Incidence, chains: Chains, params: Mapping[str, int]) -> None:
        super().__init__(incidence, chains)
        self.run = cache(lambda: Run(incidence, params))
        self._ancestors = cache(
            lambda expr, sure: self.run().order(expr, 0, len(self.run().steps) - 1, sure)[1]
        )

    def _closure(self, expr: Expr, a: Element, b: Element, sure: bool) -> Formula:
        if not (expr.forward or (self.facts.has_actors and expr.target == "instance")):
            return super()._closure(expr, a, b, sure)
        run, ancestors, cases = self.run(), self._ancestors(expr, sure), []
        for step in bits(run.of_space[b[0]]):
            if ends_here := terms.all_equal(b[1], run.steps[step][1]):
                starts = (
                    terms.all_equal(a[1], run.steps[k][1]) for k in bits(ancestors[step] & run.of_space[a[0]])
                )
                cases += [conj(start, ends_here) for start in starts if start]
            if len(cases) > _MAX_LISTED:
                raise UndecidedError("the closure has too many pairs to list")
        return disj(*cases)


class Examiner:
    """Each method raises UndecidedError where it can neither confirm nor refute."""

    def __init__(self, prover: Prover, chains: Chains) -> None:
        self._prover = prover
        params = prover.facts.params
        self._sized = cache(lambda *values: _Sized(prover.incidence, chains, dict(zip(params, values))))

    def breaks(self, block: Block, counterexample: Counterexample) -> bool:
        """True if the pair is in the block whatever the data, False if it never is."""
        expr, source, target = block
        encoder = self._sized(*counterexample.params.values())
        a, b = (source, counterexample.first), (target, counterexample.second)
        for sure in (True, False):
            ends = (encoder.existing(end, sure) for end in (a, b))
            formula = conj(self._prover.facts.context, *ends, encoder.encode(expr, a, b, sure))
            fixed = terms.substitute(formula, counterexample.params)
            if (self._prover.solver.example(fixed) is not None) == sure:
                return sure
        raise UndecidedError("it depends on data, or on a closure that Z3 cannot follow")

    def interleaving(self, block: Block, counterexample: Counterexample) -> list[Occurrence] | None:
        """For `pairs \\ order`: every step, in an order that `order` allows and that reverses the pair.

        None means that the pair is not in the block.
        """
        expr, source, target = block
        pattern = unordered(expr)
        assert pattern
        if not self.breaks((pattern.pairs, source, target), counterexample):
            return None
        run = self._sized(*counterexample.params.values()).run()
        first, second = run.number[source, counterexample.first], run.number[target, counterexample.second]
        if first == second or (pattern.order.forward and second < first and not pattern.both_ways):
            return run.steps
        # Where every edge runs forward, the steps listed before the pair or after it can stay put.
        low, high = sorted((first, second)) if pattern.order.forward else (0, len(run.steps) - 1)
        edges = [(a - low, b - low) for a, b in run.order(pattern.order, low, high, False)[0]]
        ways = [(second, first)] * pattern.both_ways + [(first, second)]
        context = self._prover.solver.context
        orders = [interleave(high - low + 1, edges, a - low, b - low, context) for a, b in ways]
        if orders[-1] and None not in orders:
            return [*run.steps[:low], *(run.steps[low + k] for k in orders[-1]), *run.steps[high + 1 :]]
        ancestors = run.order(pattern.order, low, high, True)[1]
        if any(ancestors[b] >> a & 1 for a, b in ways):
            return None
        raise UndecidedError("the order depends on data")
