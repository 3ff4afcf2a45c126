"""From values of a program's parameters back to the kernel's inputs."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import combinations, permutations

from ordain.engines.smt.solver import Point, Solver
from ordain.engines.symbolic.lowering import Lowering
from ordain.model import isl_limits, terms
from ordain.model.errors import UndecidedError
from ordain.model.isl_terms import formula_of
from ordain.model.terms import Formula, Term, Var, conj, eq, le, negate
from ordain.readers.execution.prover import bearing_on
from ordain.readers.rings.assembly import Rings

_DIVISORS = (16, 8, 6, 5, 4, 3, 2)
_EFFORT = 1_000_000


class Inputs:
    """Its methods raise UndecidedError."""

    def __init__(self, rings: Rings) -> None:
        self._meanings, self._solver = rings.meanings, Solver()
        self.names = sorted({name for term in rings.meanings.values() for name in terms.variables(term)})
        known = [part for whole in rings.conditions for part in terms.conjuncts(whole)]
        self._guards = conj(*rings.guards)
        self._all = conj(*bearing_on(known, {*self.names, *terms.variables(self._guards)}), self._guards)
        self.depend_on_data = bool(rings.data & {*self.names, *terms.variables(self._guards)})

    def least(self, params: Mapping[str, int]) -> dict[str, int] | None:
        """The least inputs that give these parameters, or None where none do."""
        wanted = conj(self._all, *(eq(self._meanings[name], value) for name, value in params.items()))
        divisors = {part.args[1] for part in terms.non_affine(wanted) if part.op != "*"}
        wanted = conj(wanted, *(negate(eq(divisor, 0)) for divisor in divisors))
        names = sorted({*self.names, *terms.variables(self._guards)})
        unsigned = conj(wanted, *(le(0, Var(name)) for name in names))
        point = self._solver.example(unsigned)
        if point is None and (point := self._solver.example(wanted)) is None:
            return None
        size = terms.dot(
            [1] * len(names), [terms.maximum(Var(name), terms.sub(0, Var(name))) for name in names]
        )
        point = self._lowest(unsigned if terms.substitute(unsigned, point) is True else wanted, size, point)
        return {name: point.get(name, 0) for name in names}

    def near(self, params: Mapping[str, int]) -> Iterator[dict[str, int]]:
        """Parameters that some inputs give, and that differ in one only, which may not matter."""
        for free in params if len(params) > 1 else ():
            values = self.least({name: value for name, value in params.items() if name != free})
            if values is not None and isinstance(
                value := terms.substitute(self._meanings[free], values), int
            ):
                yield {**params, free: value}

    def excluding(self, params: Mapping[str, int]) -> Formula:
        """Something that holds of the parameters for all inputs, and not of these values, which none give."""
        for fact in self._candidates(params):
            with suppress(UndecidedError):
                if (
                    self._solver.example(
                        conj(self._all, negate(terms.substitute(fact, self._meanings))), True
                    )
                    is None
                ):
                    return fact
        return negate(terms.all_equal(list(map(Var, params)), list(params.values())))

    def _candidates(self, params: Mapping[str, int]) -> Iterator[Formula]:
        yield False  # no inputs may pass the guards
        for pair in combinations(params, 2):
            with suppress(UndecidedError):
                relation = self._relation(pair)
                yield from [relation] * (terms.substitute(relation, params) is False)
        for name, value in params.items():
            if value >= 0 and (point := self._solver.example(conj(self._all, le(0, self._meanings[name])))):
                meaning = self._meanings[name]
                low = terms.substitute(meaning, self._lowest(conj(self._all, le(0, meaning)), meaning, point))
                yield from [le(low, Var(name))] * (isinstance(low, int) and low > value)
            yield from (terms.lt(value, Var(name)), terms.lt(Var(name), value))
            yield from (eq(terms.mod(Var(name), m), 0) for m in _DIVISORS if value % m)
        for (a, x), (b, y) in permutations(params.items(), 2):
            yield from (
                le(Var(a), terms.add(Var(b), gap)) for gap in dict.fromkeys((0, x - y - 1)) if gap < x - y
            )
            yield from [terms.disj(le(1, Var(a)), le(Var(b), 0))] * (x < 1 <= y)
            yield from [terms.disj(le(Var(a), 0), le(Var(b), 0))] * (min(x, y) >= 1)

    def _relation(self, pair: Sequence[str]) -> Formula:
        """The values that two parameters can have together, as far as their meanings are affine."""
        meanings, point = [self._meanings[name] for name in pair], terms.ys(len(pair))
        inputs = map(Var, sorted(set().union(*map(terms.variables, meanings))))
        together = terms.exists(*inputs, terms.all_equal(point, meanings))
        context = isl_limits.context()
        with isl_limits.limited(context, _EFFORT):
            values = Lowering(context, (), ()).points(together, point)[1]
            return formula_of(values.coalesce(), list(map(Var, pair)), ())

    def _lowest(self, formula: Formula, size: Term, point: Point) -> Point:
        """By doubling, and then by bisection, since the least is mostly small."""
        low = 0
        with suppress(UndecidedError):
            while isinstance(high := terms.substitute(size, point), int) and low < high:
                middle = min((low + high) // 2, 4 * low + 3)
                better = self._solver.example(conj(formula, le(size, middle)))
                low, point = (middle + 1, point) if better is None else (low, better)
        return point
