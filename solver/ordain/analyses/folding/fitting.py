"""Piecewise affine functions of loop variables and parameters, from their values."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from ordain.analyses.folding.nesting import Where
from ordain.model import terms
from ordain.model.linear import tidy
from ordain.model.terms import Formula, Term, Var

_MODULI = range(2, 9)
_WIDEST = 8  # the turns at each end of a loop that may be irregular
_SEARCHED = 4  # the pieces up to which the fewest are searched for
_PIECES = 32


class NoFitError(Exception):
    pass


class Piece(NamedTuple):
    label: int
    values: tuple[Term, ...]


class Branch(NamedTuple):
    test: Formula
    opposite: Formula
    then: Piece | Branch
    otherwise: Piece | Branch


Function = Piece | Branch
Sample = tuple[int, tuple[int, ...]]
"""A label, and as many integers as go with that label."""


class Level(NamedTuple):
    """An enclosing loop."""

    variable: Var
    turns: Term
    counts: Mapping[Where, int]


def fitted(
    samples: Mapping[Where, Sample], levels: Sequence[Level], sizes: Mapping[Term, Sequence[int]]
) -> Function:
    """`sizes` has the value in each run of each term that stands for a parameter."""
    return _Fitter(samples, levels, sizes).fit((1 << len(samples)) - 1)


def piece_at(function: Function, values: Mapping[str, int]) -> Piece:
    while isinstance(function, Branch):
        function = function.then if terms.substitute(function.test, values) else function.otherwise
    return function


def as_term(function: Function) -> Term:
    """For samples of one integer."""
    if isinstance(function, Piece):
        return function.values[0]
    return terms.choose(function.test, as_term(function.then), as_term(function.otherwise))


def as_formula(function: Function) -> Formula:
    """For samples whose label is a truth."""
    if isinstance(function, Piece):
        return bool(function.label)
    then, otherwise = as_formula(function.then), as_formula(function.otherwise)
    return terms.disj(
        terms.conj(otherwise is True or function.test, then),
        terms.conj(then is True or function.opposite, otherwise),
    )


class _Fitter:
    """A set of samples is an integer with a bit for each."""

    def __init__(
        self, samples: Mapping[Where, Sample], levels: Sequence[Level], sizes: Mapping[Term, Sequence[int]]
    ) -> None:
        self._samples, self._levels = list(samples.values()), levels
        self._wheres = np.array(list(samples))
        self._counts = [np.array([lv.counts[w[:d]] for w in samples]) for d, lv in enumerate(levels, 1)]
        self._columns: dict[Term, np.ndarray] = {
            1: np.ones(len(samples), int),
            **{term: np.array(values)[self._wheres[:, 0]] for term, values in sizes.items()},
            **{level.variable: self._wheres[:, d] for d, level in enumerate(levels, 1)},
        }
        self._labelled: dict[int, int] = {}
        for k, (label, _) in enumerate(self._samples):
            self._labelled[label] = self._labelled.get(label, 0) | 1 << k
        self._left = _PIECES
        self._fewest = cache(self._within)

    def fit(self, chosen: int) -> Function:
        self._left -= 1
        if found := self._fewest(chosen, 1) or self._periodic(chosen):
            return found
        for pieces in range(2, _SEARCHED + 1):
            if found := self._fewest(chosen, pieces):
                return found
        for test, opposite, holds in self._tests if self._left > 0 else ():
            if 0 != chosen & holds != chosen:
                then, otherwise = self.fit(chosen & holds), self.fit(chosen & ~holds)
                return then if then == otherwise else Branch(test, opposite, then, otherwise)
        raise NoFitError

    def _within(self, chosen: int, pieces: int) -> Function | None:
        """A function with one piece, or with one piece on one side of a test and the rest on the other."""
        if sum(bool(chosen & each) for each in self._labelled.values()) > pieces:
            return None
        if pieces == 1:
            return self._affine(chosen, self._columns)
        for test, opposite, holds in self._tests:
            for one in (chosen & holds, chosen & ~holds) if 0 != chosen & holds != chosen else ():
                if (piece := self._fewest(one, 1)) and (rest := self._fewest(chosen ^ one, pieces - 1)):
                    return Branch(test, opposite, *((piece, rest) if one & holds else (rest, piece)))
        return None

    def _periodic(self, chosen: int) -> Piece | None:
        """One piece that uses a remainder or a quotient, as the slot of a ring does."""
        if not any(chosen & each == chosen for each in self._labelled.values()):
            return None
        rows = self._rows(chosen)
        for modulus, term, dividend, column in self._divisions():
            wraps = len(set(dividend[rows].tolist())) > modulus + 1
            if wraps and (piece := self._affine(chosen, {**self._columns, term: column})):
                return piece
        return None

    def _divisions(self) -> Iterator[tuple[int, Term, np.ndarray, np.ndarray]]:
        for modulus in _MODULI:
            for term, values in self._counters():
                for shift in range(modulus):
                    shifted = tidy(terms.add(term, shift))
                    yield modulus, terms.mod(shifted, modulus), values, (values + shift) % modulus
                    yield modulus, terms.div(shifted, modulus), values, (values + shift) // modulus

    def _counters(self) -> Iterator[tuple[Term, np.ndarray]]:
        """Each loop's variable, and then its turns to go."""
        yield from ((level.variable, self._columns[level.variable]) for level in self._levels)
        for level, counts in zip(self._levels, self._counts):
            yield tidy(terms.sub(level.turns, level.variable)), counts - self._columns[level.variable]

    def _rows(self, chosen: int) -> np.ndarray:
        octets = np.frombuffer(chosen.to_bytes(len(self._samples) // 8 + 1, "little"), np.uint8)
        return np.flatnonzero(np.unpackbits(octets, bitorder="little"))

    def _affine(self, chosen: int, columns: Mapping[Term, np.ndarray]) -> Piece | None:
        """Of columns that depend on each other, the earlier ones are used."""
        label, first = self._samples[chosen.bit_length() - 1]
        if not first:
            return Piece(label, ())
        rows = self._rows(chosen)
        values = np.array([self._samples[row][1] for row in rows.tolist()])
        if (values == first).all():
            return Piece(label, first)
        used: dict[Term, np.ndarray] = {}
        basis: list[np.ndarray] = []
        for term, column in columns.items():
            rest = column[rows].astype(float)
            for unit in basis:
                rest -= (rest @ unit) * unit
            if (norm := np.sqrt(rest @ rest)) > 1e-6:
                used[term] = column[rows]
                basis.append(rest / norm)
        matrix = np.stack(list(used.values()), axis=1)
        weights = np.rint(np.linalg.lstsq(matrix, values, rcond=None)[0]).astype(np.int64)
        if (matrix @ weights != values).any():
            return None
        return Piece(label, tuple(tidy(terms.dot(each, list(used))) for each in weights.T.tolist()))

    @cached_property
    def _tests(self) -> list[tuple[Formula, Formula, int]]:
        """Each with its opposite and the samples at which it holds, the likeliest first."""
        tests = []
        for width in range(_WIDEST):
            for level, counts in zip(self._levels, self._counts):
                i, turns = level.variable, self._columns[level.variable]
                early, late = terms.le(i, width), terms.le(i, tidy(terms.sub(level.turns, width + 2)))
                first, last = terms.eq(i, 0), terms.eq(i, tidy(terms.sub(level.turns, 1)))
                tests.append((early if width else first, terms.negate(early), turns <= width))
                tests.append((terms.negate(late) if width else last, late, turns >= counts - 1 - width))
        for modulus in _MODULI[:3]:
            for term, values in self._counters():
                for rest in range(modulus if modulus > 2 else 1):
                    test = terms.eq(terms.mod(term, modulus), rest)
                    tests.append((test, terms.negate(test), values % modulus == rest))
        return [
            (test, opposite, int.from_bytes(np.packbits(holds, bitorder="little").tobytes(), "little"))
            for test, opposite, holds in tests
        ]
