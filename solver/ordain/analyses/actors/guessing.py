"""A term for the phase of each use of a barrier, and for which of its like each call is, fitted to runs."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction

from ordain.model import terms
from ordain.model.errors import UndecidedError
from ordain.model.linear import simplified, tidy
from ordain.model.program import Program, Statement
from ordain.model.sync import CALLS, CONTRIBUTIONS
from ordain.model.terms import Op, Term, Var
from ordain.model.trace import TraceData

GUESSED = (*CONTRIBUTIONS, "parity", *CALLS)
Sample = tuple[Mapping[str, int], int]


class Guesser:
    """A guess is trusted nowhere: a wrong one only leaves sizes in doubt."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._samples: dict[int, list[Sample]] = defaultdict(list)
        self._guesses: dict[int, Term] = {}

    def learn(self, sizes: Mapping[str, int], trace: TraceData) -> bool:
        """Takes in a clean run, and says whether the last guess agreed with it."""
        assert trace.run
        run, agrees, earlier = trace.run, True, Counter[Hashable]()
        for step in sorted(trace.syncs, key=run.origins.__getitem__):
            sync, instance = trace.syncs[step], trace.instances[run.origins[step]]
            if sync.action not in GUESSED or step >= run.ended:
                continue
            value = run.phases.get(step, 0)
            if sync.action in CALLS:
                value = earlier[like := (run.actors[step], sync.action, sync.target, *sync.values[:2])]
                earlier[like] += 1
            point = {**sizes, **dict(zip(instance.variables, instance.index))}
            self._samples[instance.number].append((point, value))
            agrees = agrees and terms.substitute(self._guesses.get(instance.number, 0), point) == value
        return agrees

    def guessed(self) -> Program:
        """The program, with the guess as a last value of each such statement. Raises UndecidedError."""
        statements = list(self._program.statements)
        for number, statement in enumerate(statements):
            if (sync := statement.sync) and sync.action in GUESSED:
                guess = self._guesses[number] = self._fitted(statement, self._samples[number])
                statements[number] = replace(statement, sync=sync._replace(values=(*sync.values, guess)))
        return replace(self._program, statements=tuple(statements))

    def _fitted(self, statement: Statement, samples: Sequence[Sample]) -> Term:
        if not samples and statement.sync and statement.sync.action in CALLS:
            return -1  # no run has made this call, so it meets none that a run has made
        program, variables = self._program, list(map(Var, statement.variables))
        params = [Var(name) for name in program.params if name not in dict(program.fixed)]
        names = {*statement.variables, *program.params}
        own = list(_quotients(statement))
        others = [
            part for s in program.statements for part in _quotients(s) if terms.variables(part) <= names
        ]
        counts = {2, *(array.count for array in program.arrays if array.count != 1)}
        rare = [terms.div(v, n) for v in variables for n in counts] + [
            simplified(terms.mul(v, n)) for v in variables[:-1] for n in params
        ]
        for extra in (own, own + others, own + others + rare):
            affine = [part for part in extra if not any(terms.non_affine(part))]
            features = list(dict.fromkeys([1, *variables[::-1], *affine, *params, *extra]))
            if (guess := _solved(features, samples)) is not None:
                return guess
        what = (
            "calls that it meets"
            if statement.sync and statement.sync.action in CALLS
            else "phases that it meets"
        )
        raise UndecidedError(
            f"no formula was found for {statement.name} (line {statement.line}) and the {what}"
        )


def _quotients(statement: Statement) -> Iterator[Term]:
    """The parts of a statement's synchronisation that are not linear. A remainder stands for its quotient."""
    sync = statement.sync
    places = (sync.target, statement.actor) if sync else ()
    values = [value for value in sync.values if not isinstance(value, str)] if sync else []
    for root in (
        *(i for place in places if place for i in place.index),
        *values,
        *[statement.domain] * bool(sync),
    ):
        for part in reversed(list(terms.subterms(root))):
            if isinstance(part, Op) and part.op in ("%", "//"):
                yield terms.div(*part.args)
            elif isinstance(part, Op) and (
                part.op in ("if", "min", "max") or next(terms.non_affine(part), None) is part
            ):
                yield part


def _solved(features: Sequence[Term], samples: Sequence[Sample]) -> Term | None:
    """A rational combination of the earliest features that gives every sample, by elimination."""
    pivots: dict[int, list[Fraction]] = {}
    guess: Term = 0
    while wrong := next(((p, n) for p, n in samples if terms.substitute(guess, p) != n), None):
        point, value = wrong
        numbers = [terms.substitute(feature, point) for feature in features]
        row = [Fraction(n if isinstance(n, int) else 0) for n in (*numbers, value)]
        for column, pivot in pivots.items():
            row = _less(row, row[column], pivot)
        if (first := next((k for k, entry in enumerate(row) if entry), len(features))) == len(features):
            return None
        row = [entry / row[first] for entry in row]
        pivots = {column: _less(pivot, pivot[first], row) for column, pivot in pivots.items()} | {first: row}
        scale = math.lcm(*(row[-1].denominator for row in pivots.values()))
        weights = [int(pivots[k][-1] * scale) if k in pivots else 0 for k in range(len(features))]
        guess = terms.div(tidy(terms.dot(weights, features)), scale)
    return guess


def _less(row: list[Fraction], factor: Fraction, other: list[Fraction]) -> list[Fraction]:
    return [a - factor * b for a, b in zip(row, other)] if factor else row
