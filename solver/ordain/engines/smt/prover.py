"""Proving that a block of an expression is empty for all sizes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache

from ordain.algebra.expr import Expr
from ordain.algebra.patterns import unordered
from ordain.engines.smt.encoding import Chains, Element, Encoder, zs
from ordain.engines.smt.fitting import Guess, Pair, Route, RouteFitter, Values, fit_answers
from ordain.engines.smt.incidence import Incidence
from ordain.engines.smt.quantifiers import Answers, Grounding, Question, binding
from ordain.engines.smt.run import Run
from ordain.engines.smt.smtlib import Script, script
from ordain.engines.smt.solver import Point, Solver
from ordain.model import terms
from ordain.model.errors import UndecidedError
from ordain.model.facts import Space
from ordain.model.terms import Formula, Var, conj, disj, negate, xs, ys

Block = tuple[Expr, Space, Space]

_ROUNDS = 12
_SAMPLE_STEPS = 3000
# Sizes of 1 and 2 make unrelated terms agree, so samples are sought at slightly larger ones first.
_SAMPLE_SIZES = ((3, 9), (0, 9), (0, 150))


@dataclass(frozen=True)
class Proof:
    """A script that Z3 found unsatisfiable. It asserts the context, that the pair exists, and the fault."""

    script: Script
    routes: tuple[Route, ...]


@dataclass(frozen=True)
class Counterexample:
    """A pair that no hint rules out. It is a real fault or else shows that the hints fall short."""

    params: Mapping[str, int]
    first: tuple[int, ...]
    second: tuple[int, ...]


@dataclass
class _Lessons:
    pairs: list[Pair] = field(default_factory=list)
    routes: list[Route] = field(default_factory=list)


class Prover:
    """`chains` and `answers` are hints from another engine. A bad one can lose a proof but not fake one.

    With `learn` set, the prover also fits hints of its own to Z3's counterexamples.
    """

    def __init__(self, incidence: Incidence, chains: Chains, answers: Answers, learn: bool = False) -> None:
        self.facts, self.incidence, self.solver = incidence.facts, incidence, Solver()
        self.encoder = Encoder(incidence, chains)
        self._chains, self._given, self._learn = chains, cache(answers), learn
        self._refuted: dict[tuple[Formula, ...], Script] = {}
        self._lessons: dict[Block, _Lessons] = {}
        self._samples: dict[Question, list[Values]] = {}
        self._fitted: dict[Question, list[Guess]] = {}
        self._run = cache(lambda *values: Run(incidence, dict(zip(self.facts.params, values)), _SAMPLE_STEPS))

    def prove(self, block: Block, where: Formula = True) -> Proof | Counterexample:
        """Shows a block empty for the parameters that satisfy `where`. Raises UndecidedError."""
        _, source, target = block
        ends = (source, xs(source.rank)), (target, ys(target.rank))
        for _ in range(_ROUNDS):
            self.encoder.restart()
            existing = conj(*(self.encoder.existing(end, False) for end in ends))
            fault, routes = self._fault(block, *ends)
            if (claim := (conj(self.facts.context, where), existing, fault)) in self._refuted:
                return Proof(self._refuted[claim], routes)
            grounding = Grounding(self._answers)
            formulas = [grounding.ground(formula) for formula in claim]
            attempt, point = self._counterexample(formulas)
            if point is None:
                return Proof(self._refuted.setdefault(claim, attempt), routes)
            counterexample = self._read(point, source, target)
            if not self._learn or not self._learned(block, counterexample, grounding.asked, point):
                break
        if grounding.asked:  # Z3 may manage without hints, and only without them is a counterexample real
            grounding = Grounding(None)
            attempt = script([grounding.ground(formula) for formula in claim])
            try:
                point = self.solver.solve(attempt)
            except UndecidedError:
                return counterexample
            return Proof(attempt, routes) if point is None else self._read(point, source, target)
        return counterexample

    def _answers(self, question: Question) -> Sequence[Sequence[terms.Term]]:
        return [*self._given(question), *self._fitted.get(question, ())]

    def _fault(self, block: Block, a: Element, b: Element) -> tuple[Formula, tuple[Route, ...]]:
        expr, source, target = block
        fault = self.encoder.encode(expr, a, b, False)
        if not (pattern := unordered(expr)):
            return fault, ()
        fitted = self._lessons[block].routes if block in self._lessons else []
        ordered = disj(*(self._follows(route, pattern.pairs, pattern.order, a, b) for route in fitted))
        supplied = map(Route, self._chains(pattern.order, source, target))
        return conj(fault, negate(ordered)), (*supplied, *fitted)

    def _follows(self, route: Route, pairs: Expr, closure: Expr, a: Element, b: Element) -> Formula:
        """A route with `onward` is an induction step. If some pair were unordered, one would be with the
        fewest steps listed between its two; the route would lead from its first to a closer, ordered pair.
        """
        encoder = self.encoder
        if route.onward is None:
            return encoder.chain(closure, route.chain, a, b, b[1])
        last = binding(zs(b[0].rank), b[1])
        closer = a[0], tuple(terms.substitute(term, last) for term in route.onward)
        return conj(
            encoder.chain(closure, route.chain, a, closer, b[1]),
            encoder.existing(closer, True),
            encoder.encode(pairs, closer, b, True),
        )

    def _counterexample(self, formulas: list[Formula]) -> tuple[Script, Point | None]:
        """A script for the formulas and its solution, of a size to learn from if that can be had."""
        attempt = script(formulas)
        if not self._learn:
            self.solver.glance(attempt)
        try:
            point = self.solver.solve(attempt)
        except UndecidedError:
            if small := self._sample(formulas, attempt, None):
                return attempt, small
            attempt = script(formulas, thorough=True)
            return attempt, self.solver.solve(attempt)
        return attempt, point and (self._sample(formulas, attempt, point) or point)

    def _sample(self, formulas: list[Formula], attempt: Script, point: Point | None) -> Point | None:
        sizes = [magnitude(Var(name)) for name in self.facts.params if name in attempt.symbols]
        with suppress(UndecidedError):
            for least, most in _SAMPLE_SIZES if self._learn else ():
                within = conj(*(conj(terms.le(least, size), terms.le(size, most)) for size in sizes))
                if point and terms.substitute(within, point) is True:
                    return point
                if small := self.solver.solve(script([*formulas, within]), quick=True):
                    return small
        return None

    def _read(self, point: Point, source: Space, target: Space) -> Counterexample:
        first, second = (
            tuple(point.get(v.name, 0) for v in side) for side in (xs(source.rank), ys(target.rank))
        )
        return Counterexample({name: point.get(name, 0) for name in self.facts.params}, first, second)

    def _learned(
        self,
        block: Block,
        counterexample: Counterexample,
        asked: Sequence[tuple[Question, Sequence[Var]]],
        point: Point,
    ) -> bool:
        """Fits the hints again with one more sample. Says whether any changed."""
        changed = False
        for question, constants in asked:
            sample = {
                **counterexample.params,
                **binding(question.known, [point.get(v.name, 0) for v in constants]),
            }
            self._samples.setdefault(question, []).append(sample)
            answers = fit_answers(question, self._samples[question], self.facts.params)
            changed |= answers != self._fitted.get(question, [])
            self._fitted[question] = answers
        expr, source, target = block
        if not (pattern := unordered(expr)) or not pattern.order.forward:
            return changed
        try:
            run = self._run(*counterexample.params.values())
            steps = (
                run.number.get((source, counterexample.first)),
                run.number.get((target, counterexample.second)),
            )
            if steps[0] is None or steps[1] is None:
                return changed
            pair = Pair(run, steps[0], steps[1])
            if not run.order(pattern.order, pair.first, pair.second, True)[1][pair.second] >> pair.first & 1:
                return changed
            lessons = self._lessons.setdefault(block, _Lessons())
            lessons.pairs.append(pair)
            routes = RouteFitter(self.encoder, pattern.pairs, pattern.order).fit(lessons.pairs)
        except UndecidedError:
            return changed
        changed |= routes != lessons.routes
        lessons.routes = routes
        return changed


def magnitude(term: terms.Term) -> terms.Term:
    return terms.maximum(term, terms.sub(0, term))
