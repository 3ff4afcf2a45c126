"""The values that a loop carries from one iteration to the next, as functions of the number of turns."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ordain.model import terms
from ordain.model.errors import InputError
from ordain.model.linear import simplified
from ordain.model.terms import Formula, Term, Var
from ordain.readers.python import counters
from ordain.readers.python.expressions import Expressions
from ordain.readers.python.values import Choice, Range, Truth, is_term, names_cells

_DEEPEST = 6  # each loop that carries an integer is read three times
_LONGEST_ROTATION = 4
Values = Mapping[str, object]


class Turns(NamedTuple):
    """A loop under `depth` others, where `known` holds. `body` reads it with some carried values."""

    span: Range
    variable: Var
    depth: int
    known: Formula
    body: Callable[[Values], None]

    @property
    def current(self) -> Term:
        """How many iterations come before this one."""
        start, _, step, *_ = self.span
        return (
            terms.sub(start, self.variable)
            if step == -1
            else terms.div(terms.sub(self.variable, start), step)
        )


@dataclass
class Carried:
    forms: Mapping[str, Term] = field(default_factory=dict)
    rotation: Sequence[Values] = ()

    def after(self, turns: Term) -> dict[str, Any]:
        states = self.rotation
        whens = [terms.eq(terms.mod(turns, len(states)), k) for k in range(len(states))]
        parts = {
            name: Choice.of(zip(whens, (s[name] for s in states))) for state in states[:1] for name in state
        }
        return parts | {
            name: simplified(terms.substitute(form, {counters.TURNS.name: turns}))
            for name, form in self.forms.items()
        }


class Carrier:
    """It reads a loop's body on `trial`, which leaves nothing in the program."""

    def __init__(self, scope: Expressions, trial: Callable[[], AbstractContextManager[object]]) -> None:
        self._scope, self._trial = scope, trial
        self._guessing = False

    def carried(self, names: Sequence[str], loop: Turns) -> Carried:
        """Those of the names that it can follow."""
        if loop.depth >= _DEEPEST or terms.is_opaque(terms.add(loop.span.start, loop.span.stop)):
            return Carried()
        values = {name: self._scope.names.get(name) for name in names}
        starts = {name: term for name, value in values.items() if (term := _integer(value)) is not None}
        holders = {name: counters.placeholder(name, loop.depth) for name in starts}
        rotation = self._rotation(
            {n: value for n, value in values.items() if names_cells(value)}, holders, loop
        )
        return self._counters(starts, holders, rotation, loop) if starts else Carried({}, rotation)

    def _turn(self, loop: Turns, values: Values, guess: bool) -> Values:
        """What one turn makes of the values. Inside a guess, all is a guess."""
        outer, self._guessing = self._guessing, self._guessing or guess
        try:
            with suppress(InputError), self._trial(), self._scope.seeing(self._scope.names):
                loop.body(values)
                return {name: self._scope.names[name] for name in values}
            return {}
        finally:
            self._guessing = outer

    def _rotation(self, parts: Values, integers: Values, loop: Turns) -> list[Values]:
        """The states of names that trade buffers, as in `a, b = b, a`, whatever the integers are."""
        states = [parts]
        while parts and len(states) <= _LONGEST_ROTATION:
            found = self._turn(loop, {**integers, **states[-1]}, False)
            traded = {
                name: found[name] for name in parts if any(found.get(name) is p for p in parts.values())
            }
            if len(traded) < len(parts):
                return self._rotation({name: parts[name] for name in traded}, integers, loop)
            if all(traded[name] is parts[name] for name in parts):
                return states
            states.append(traded)
        return []

    def _counters(
        self, starts: Mapping[str, Term], holders: Mapping[str, Var], rotation: Sequence[Values], loop: Turns
    ) -> Carried:
        """One reading of the body guesses their closed forms, and another confirms them."""
        span, turn = loop.span, loop.current
        found = self._turn(loop, Carried(holders, rotation).after(turn), True)
        nexts = {holders[name]: term for name in starts if (term := _integer(found.get(name))) is not None}
        at_turn = terms.add(span.start, terms.mul(span.step, counters.TURNS))
        guessed = counters.closed_forms(
            {holders[n]: starts[n] for n in starts}, nexts, loop.variable, at_turn
        )
        carried = Carried(
            {name: guessed[holder] for name, holder in holders.items() if holder in guessed}, rotation
        )
        inside = terms.conj(loop.known, span.contains(loop.variable))
        while carried.forms and not self._guessing:
            found = self._turn(loop, carried.after(turn), False)
            first, following = carried.after(0), carried.after(terms.add(turn, 1))
            confirmed = {
                name: form
                for name, form in carried.forms.items()
                if (value := _integer(found.get(name))) is not None
                and counters.are_equal(loop.known, first[name], starts[name])
                and counters.are_equal(inside, following[name], value)
            }
            if confirmed == carried.forms:
                break
            carried = Carried(confirmed, rotation)
        return carried


def _integer(value: Any) -> Term | None:
    value = terms.choose(value.formula, 1, 0) if isinstance(value, Truth) else value
    return value if is_term(value) and not terms.is_opaque(value) else None
