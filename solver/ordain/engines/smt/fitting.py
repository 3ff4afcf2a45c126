"""Guessing general terms from small counterexamples. A guess is only a hint: Z3 checks it for all sizes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import combinations, islice, product
from operator import or_
from typing import NamedTuple, TypeVar

from ordain.algebra.expr import Expr, alternatives
from ordain.engines.finite import bits
from ordain.engines.smt.concrete import holds, solutions
from ordain.engines.smt.encoding import Encoder, zs
from ordain.engines.smt.quantifiers import Question, binding
from ordain.engines.smt.run import Run
from ordain.engines.symbolic.hops import Chain, Hop
from ordain.model import terms
from ordain.model.errors import UndecidedError
from ordain.model.facts import Space
from ordain.model.linear import slope
from ordain.model.terms import Formula, Op, Term, Var, add, sub, xs, ys

Values = Mapping[str, Term]
Guess = tuple[Term, ...]
_Hint = TypeVar("_Hint")

_MAX_POINTS = 40
_MAX_GUESSES = 400


def fit_answers(question: Question, samples: Sequence[Values], params: Sequence[str]) -> list[Guess]:
    """Few answers that, between them, serve every sample that has one."""
    pool = _pool([question.body], question.unknown, question.known, params)

    def works(k: int, point: tuple[int, ...]) -> bool:
        return holds(question.body, {**samples[k], **binding(question.unknown, point)})

    def fit(left: list[int]) -> tuple[Guess, list[int]] | None:
        try:
            body = terms.substitute(question.body, samples[left[0]])
            points = list(islice(solutions(body, question.unknown), 10 * _MAX_POINTS))
            return _best(pool, points, samples, left, works) if points else None
        except UndecidedError:
            return None

    return _cover(len(samples), fit)


class Route(NamedTuple):
    """A chain from a pair's first step to its second or, if `onward` is given, to that later step of the
    first's statement, which must itself be paired with the second."""

    chain: Chain
    onward: Guess | None = None


@dataclass(frozen=True)
class Pair:
    """Two steps of a run that have to be ordered."""

    run: Run
    first: int
    second: int

    @property
    def values(self) -> Values:
        (a, x), (b, y) = self.run.steps[self.first], self.run.steps[self.second]
        return {**self.run.params, **binding(xs(a.rank) + zs(b.rank), x + y)}


class RouteFitter:
    """Fits routes through `closure` for pairs of one block of `pairs`."""

    def __init__(self, encoder: Encoder, pairs: Expr, closure: Expr) -> None:
        self._encoder, self._pairs, self._closure = encoder, pairs, closure

    def fit(self, samples: Sequence[Pair]) -> list[Route]:
        return _cover(len(samples), lambda left: self._route(samples, left))

    def shape(self, pair: Pair) -> list[tuple[Expr, Space]] | None:
        """The terms and spaces along a shortest path. Its last term may be `pairs`: an induction step."""
        run, parts = pair.run, alternatives(self._closure.args[0])
        onward: dict[int, tuple[Expr, int]] = {}
        frontier, seen = [pair.second], (1 << pair.first) - 1
        own = run.of_space[run.steps[pair.first][0]] & ~(1 << pair.first)
        while frontier and pair.first not in onward:
            reached = []
            for step in frontier:
                entries = [(term, self._into(pair, term, step)) for term in parts]
                if step == pair.second and self._pairs.forward:
                    entries.append((self._pairs, self._into(pair, self._pairs, step) & own))
                for term, starts in entries:
                    for start in bits(starts & ~seen):
                        onward[start] = term, step
                        reached.append(start)
                    seen |= starts
            frontier = sorted(reached)
        path, step = [], pair.first
        while step in onward and step != pair.second:
            term, step = onward[step]
            path.append((term, run.steps[step][0]))
        return path or None

    def _into(self, pair: Pair, term: Expr, step: int) -> int:
        run = pair.run
        if term in alternatives(self._closure.args[0]):
            return run.hops_into(self._closure, term, step) | run.before(term, step, True) & 1 << pair.first
        return run.before(term, step, True) & run.sure

    def _viable(self, pair: Pair, shape: Sequence[tuple[Expr, Space]]) -> list[int]:
        """For the start and each stop of a shape, the steps from which the rest of it can be followed."""
        run, masks = pair.run, [1 << pair.second]
        for (term, _), space in reversed(
            list(zip(shape, [run.steps[pair.first][0], *(s for _, s in shape)]))
        ):
            starts = reduce(or_, (self._into(pair, term, step) for step in bits(masks[0])), 0)
            masks.insert(0, starts & run.of_space[space] & -1 << pair.first)
        return masks

    def _route(self, samples: Sequence[Pair], left: list[int]) -> tuple[Route, list[int]] | None:
        seed = samples[left[0]]
        if not (shape := self.shape(seed)):
            return None
        source, target = (seed.run.steps[step][0] for step in (seed.first, seed.second))
        values = [sample.values for sample in samples]
        viable = {k: self._viable(samples[k], shape) for k in left}
        at = {k: samples[k].first for k in left if viable[k][0] >> samples[k].first & 1}
        here: tuple[Space, Guess] = source, xs(source.rank)
        hops = []
        for stop, (term, space) in enumerate(shape[:-1], 1):
            options = {
                k: {
                    samples[k].run.steps[step][1]: step
                    for step in bits(viable[k][stop])
                    if self._into(samples[k], term, step) >> previous & 1
                }
                for k, previous in at.items()
            }
            point = ys(space.rank)
            clues = [self._encoder.existing((space, point), True)]
            for hop, a, b in (
                (term, here, (space, point)),
                (shape[-1][0], (space, point), (target, zs(target.rank))),
            ):
                clues.append(self._encoder.encode(hop.args[0] if hop.op == "latest" else hop, a, b, True))
            bases = (*here[1], *zs(target.rank), *xs(source.rank))
            pool = _pool(clues, point, bases, self._encoder.facts.params)
            guess, kept = _best(pool, list(options[left[0]]), values, list(at), _one_of(options))
            at = {k: options[k][_value(guess, values[k]) or ()] for k in kept}
            hops.append(Hop(term, space, guess))
            here = space, guess
        if shape[-1][0] in alternatives(self._closure.args[0]):
            return Route((*hops, Hop(shape[-1][0], target, None))), list(at)
        return Route(tuple(hops), here[1]), list(at)


def _one_of(options: Mapping[int, Mapping[tuple[int, ...], int]]) -> Callable[[int, tuple[int, ...]], bool]:
    return lambda k, point: point in options[k]


def _cover(count: int, fit: Callable[[list[int]], tuple[_Hint, list[int]] | None]) -> list[_Hint]:
    """Fits a hint to the first sample left and as many others as it can serve, until none is left."""
    left, hints = list(range(count)), []
    while left:
        hint, served = fit(left) or (None, left[:1])
        hints += [] if hint is None else [hint]
        left = [k for k in left if k not in served]
    return hints


def _value(guess: Guess, values: Values) -> tuple[int, ...] | None:
    numbers = tuple(n for term in guess if isinstance(n := terms.substitute(term, values), int))
    return numbers if len(numbers) == len(guess) else None


def _best(
    pool: Sequence[Term],
    points: Sequence[tuple[int, ...]],
    samples: Sequence[Values],
    left: list[int],
    works: Callable[[int, tuple[int, ...]], bool],
) -> tuple[Guess, list[int]]:
    """Of the guesses that give one of `points` at the first sample left, the plainest that serves most."""
    wanted = {*points[:_MAX_POINTS], *points[-_MAX_POINTS:]}
    numbers = {number for point in wanted for number in point}
    giving: dict[int, dict[tuple[Term, ...], tuple[int, Term]]] = {number: {} for number in numbers}
    for rank, term in enumerate([*pool, *sorted(numbers)]):
        if (number := terms.substitute(term, samples[left[0]])) in numbers and isinstance(number, int):
            giving[number].setdefault(tuple(terms.substitute(term, samples[k]) for k in left), (rank, term))
    guesses = [
        (sum(rank for rank, _ in choice), tuple(term for _, term in choice))
        for point in sorted(wanted)
        for choice in islice(product(*(giving[number].values() for number in point)), _MAX_GUESSES)
    ]
    best: tuple[Guess, list[int]] = (), []
    for _, guess in sorted(guesses, key=lambda ranked: ranked[0])[: 10 * _MAX_GUESSES]:
        served = [k for k in left if (point := _value(guess, samples[k])) is not None and works(k, point)]
        if len(served) > len(best[1]):
            best = guess, served
        if len(served) == len(left):
            break
    return best


def _pool(
    clues: Iterable[Formula], unknown: Sequence[Var], bases: Sequence[Term], params: Sequence[str]
) -> list[Term]:
    """Terms worth trying for an unknown, the plainest first."""
    sizes = [Var(name) for name in params]
    visible = set(params).union(*map(terms.variables, bases))
    parts = [part for clue in clues for part in terms.subterms(clue) if isinstance(part, Op)]
    every_division = [part for part in parts if part.op in ("//", "%")]
    divisions = [part for part in every_division if terms.variables(part) <= visible]
    edges = [edge for part in parts for edge in _edges(part, unknown) if terms.variables(edge) <= visible]
    divisors = list(dict.fromkeys(d.args[1] for d in every_division if terms.variables(d.args[1]) <= visible))
    steps = [*divisors, 1, *sizes, 2, *(terms.mul(a, b) for a, b in combinations(divisors, 2))]
    flat = [*divisions, *(move(*d.args) for d in divisions for move in (sub, add))]
    found = [
        *bases,
        *(move(base, step) for step in steps for base in bases for move in (sub, add)),
        *edges,
        *flat,
        *(move(edge, 1) for edge in (*edges, *divisions) for move in (sub, add)),
        *(
            split(term, size)
            for term in (*flat, *bases)
            for size in sizes
            for split in (terms.div, terms.mod)
        ),
        *(move(move(base, size), 1) for size in sizes for base in bases for move in (sub, add)),
        *(move(base, sub(size, 1)) for size in sizes for base in bases for move in (sub, add)),
        *(terms.mul(base, size) for size in sizes for base in bases),
    ]
    return list(dict.fromkeys(found))


def _edges(comparison: Op, unknown: Sequence[Var]) -> Iterator[Term]:
    """For each unknown that it is linear in, the value at which a comparison's two sides meet."""
    if comparison.op in ("<=", "=="):
        difference = sub(*comparison.args)
        for var in unknown:
            if (rate := slope(difference, var)) in (1, -1):
                rest = terms.substitute(difference, {var.name: 0})
                yield rest if rate == -1 else sub(0, rest)
