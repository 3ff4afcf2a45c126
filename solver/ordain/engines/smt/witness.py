"""Confirming that one pair, at given sizes, breaks a rule."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache

from ordain.algebra.expr import Expr
from ordain.algebra.vocabulary import runs_forward
from ordain.engines.smt.encoding import Chains, Element, Encoder, outside_closure
from ordain.engines.smt.interleave import interleave
from ordain.engines.smt.prover import Block, Counterexample, Prover
from ordain.engines.smt.run import Occurrence, Run, members
from ordain.engines.symbolic.support import Support
from ordain.model import terms
from ordain.model.errors import UndecidedError
from ordain.model.terms import Formula, conj, disj

_MAX_LISTED = 5000


class _Sized(Encoder):
    """At fixed sizes, a forward closure is a list of pairs."""

    def __init__(self, support: Support, chains: Chains, params: Mapping[str, int]) -> None:
        super().__init__(support, chains)
        self.run = cache(lambda: Run(support, params))
        self._ancestors = cache(
            lambda expr, sure: self.run().order(expr, 0, len(self.run().steps) - 1, sure)[1]
        )

    def _closure(self, expr: Expr, a: Element, b: Element, sure: bool) -> Formula:
        if not runs_forward(expr):
            return super()._closure(expr, a, b, sure)
        run, ancestors, cases = self.run(), self._ancestors(expr, sure), []
        for step in members(run.of_space[b[0]]):
            if ends_here := terms.all_equal(b[1], run.steps[step][1]):
                starts = (
                    terms.all_equal(a[1], run.steps[k][1])
                    for k in members(ancestors[step] & run.of_space[a[0]])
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
        self._sized = cache(lambda *values: _Sized(prover.support, chains, dict(zip(params, values))))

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
        shape = outside_closure(expr)
        assert shape
        if not self.breaks((shape[0], source, target), counterexample):
            return None
        run = self._sized(*counterexample.params.values()).run()
        first, second = run.number[source, counterexample.first], run.number[target, counterexample.second]
        if second <= first:
            return run.steps
        # Every edge runs forward, so the steps issued before the first or after the second can stay put.
        edges = [(a - first, b - first) for a, b in run.order(shape[1], first, second, False)[0]]
        order = interleave(second - first + 1, edges, 0, second - first, self._prover.solver.context)
        if order is not None:
            return [*run.steps[:first], *(run.steps[first + k] for k in order), *run.steps[second + 1 :]]
        if run.order(shape[1], first, second, True)[1][second] >> first & 1:
            return None
        raise UndecidedError("the order depends on data")
