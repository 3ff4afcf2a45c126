"""Closed forms for the values that loops carry: guessed from the inside out, and confirmed by induction."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

from ordain.model import terms
from ordain.model.linear import simplified, summands, total
from ordain.model.terms import Formula, Op, Opaque, Term, Var
from ordain.readers.kernels.ir import place
from ordain.readers.mlir.integers import is_short
from ordain.readers.python.counters import TURNS, closed_forms
from ordain.readers.rings.digits import divisor_in
from ordain.readers.rings.periods import Simplifier, periodic
from ordain.readers.rings.steps import Recurrence, Script

_LONGEST_CYCLE = 3000
_ROUND = 16
_Terms = dict[Var, Term]
_Change = Callable[[Term], Term]


class _Form(NamedTuple):
    """A value in terms of TURNS, for as long as `valid` holds."""

    value: Term
    valid: Formula = True

    def at(self, turns: Term, loop: Recurrence) -> Term:
        whole = terms.choose(self.valid, self.value, _unknown(loop))
        return terms.substitute(whole, {TURNS.name: turns})


def _unknown(loop: Recurrence) -> Opaque:
    return Opaque("a value that a loop carries", place(loop.op).line)


class Recurrences:
    def __init__(self, script: Script, simplifier: Simplifier) -> None:
        self._script, self._simplifier = script, simplifier
        self._forms: dict[Var, _Form] = {}
        self._values: dict[str, Term] = {}
        needed, ends = self._needed(), dict[str, Term]()
        for loop in script.loops:
            own = [variable for variable in loop.starts if variable.name in needed]
            starts, nexts = (
                {v: self._read(side[v], ends) for v in own} for side in (loop.starts, loop.nexts)
            )
            nexts = {v: terms.substitute(term, {loop.turn.name: TURNS}) for v, term in nexts.items()}
            known = terms.conj(
                terms.le(0, TURNS), script.quantities.bounds(*starts.values(), *nexts.values())
            )
            self._forms |= _guessed(starts, nexts, partial(self._tidied, known))
            last = terms.maximum(0, self._read(loop.turns, ends))
            ends |= {loop.results[v].name: self._at(v, last, loop) for v in own}
        self._ends = ends
        while wrong := self._unconfirmed():
            del self._forms[wrong]

    def resolved(self, term: Term) -> Term:
        """In terms of turns and invariant quantities alone."""
        return self._read(term, self._values)

    def _tidied(self, known: Formula, form: Term) -> Term:
        """Where a flattened nest's counter comes in, later guesses need its simplest form."""
        return self._simplifier.term(known, form) if divisor_in(form) else form

    def _read(self, term: Term, values: Mapping[str, Term]) -> Term:
        return self._script.quantities.in_turns(terms.substitute(term, values))

    def _at(self, variable: Var, turns: Term, loop: Recurrence) -> Term:
        value = self._forms[variable].at(turns, loop) if variable in self._forms else None
        return value if value is not None and is_short(value) else _unknown(loop)

    def _needed(self) -> set[str]:
        sources = {}
        for loop in self._script.loops:
            for variable, start in loop.starts.items():
                sources[variable.name] = [start, loop.nexts[variable], loop.outside, loop.turns]
                sources[loop.results[variable].name] = [variable]
        needed: set[str] = set()
        stack = [term for step in self._script.steps for term in (step.domain, *step.values)]
        while stack:
            for name in terms.variables(stack.pop()) - needed:
                needed.add(name)
                stack += sources.get(name, ())
        return needed

    def _unconfirmed(self) -> Var | None:
        """Each form is checked with all the others in place, which is one induction over the whole run."""
        self._values = values = dict[str, Term]()
        loops = [
            loop
            for loop in self._script.loops
            if any(loop.results[v].name in self._ends for v in loop.starts)
        ]
        for loop in sorted(loops, key=lambda loop: int(next(iter(loop.starts)).name.partition(".")[2])):
            last = terms.maximum(0, self.resolved(loop.turns))
            for variable, result in loop.results.items():
                for name, turns in ((variable.name, loop.turn), (result.name, last)):
                    value = terms.substitute(self._at(variable, turns, loop), values)
                    values[name] = value if is_short(value) else _unknown(loop)
        for loop in loops:
            outside = self.resolved(loop.outside)
            inside = terms.conj(outside, self.resolved(loop.running))
            for variable in (v for v in loop.starts if v in self._forms):
                cases = ((outside, 0, loop.starts), (inside, terms.add(loop.turn, 1), loop.nexts))
                for known, turns, truth in cases:
                    value, valid = (
                        self._read(terms.substitute(t, {TURNS.name: turns}), values)
                        for t in self._forms[variable]
                    )
                    actual = self.resolved(truth[variable])
                    known = terms.conj(self._script.quantities.bounds(known, value, actual), known, valid)
                    sides = (self._simplifier.decided(known, term) for term in (value, actual))
                    if not self._simplifier.are_equal(known, *sides):
                        return variable
        return None


def _guessed(starts: _Terms, nexts: _Terms, tidied: _Change) -> dict[Var, _Form]:
    """A pipelined loop holds its counters still in its last turns. A form may be for the others only."""
    forms = {v: _Form(form) for v, form in _throughout(starts, nexts, tidied).items()}
    if len(forms) < len(starts) and (steady := _steady(nexts)):
        valid = terms.conj(*(terms.substitute(t, {TURNS.name: terms.sub(TURNS, 1)}) for t in steady.values()))
        early = {
            v: terms.replaced(term, {test: test == holds for test, holds in steady.items()})
            for v, term in nexts.items()
        }
        valid = terms.disj(terms.le(TURNS, 0), valid)
        forms = {v: _Form(form, valid) for v, form in _throughout(starts, early, tidied).items()} | forms
    return forms


def _steady(nexts: _Terms) -> dict[Term, Formula]:
    """Each comparison of the turn with a bound, and what holds of it until that is reached."""
    found: dict[Term, Formula] = {}
    for test in (part for term in nexts.values() for part in terms.subterms(term)):
        if isinstance(test, Op) and test.op == "<=" and not terms.is_opaque(test):
            weights = summands(terms.sub(*test.args))
            weight, rest = weights.pop(TURNS, 0), terms.variables(total(weights))
            if weight and rest and not rest & {TURNS.name, *(variable.name for variable in nexts)}:
                found[test] = test if weight > 0 else terms.negate(test)
    return found


def _throughout(starts: _Terms, nexts: _Terms, tidied: _Change) -> _Terms:
    forms: _Terms = {v: starts[v] for v, term in nexts.items() if term in (v, starts[v])}
    for variable in (v for v in starts if v not in forms):
        if variable not in forms:
            forms |= _cycle(variable, starts, nexts)
    while rest := [variable for variable in starts if variable not in forms]:
        found: _Terms = {}
        for variable in sorted(rest, key=lambda v: len(_sources(v, nexts))):
            group = _sources(variable, nexts)
            if not any(terms.is_opaque(starts[v]) for v in group) and not found:
                found = _inferred(
                    variable, {v: starts[v] for v in group}, {v: nexts[v] for v in group}, forms
                )
        if not found:
            break
        forms |= {variable: tidied(form) for variable, form in found.items()}
    return forms


def _inferred(variable: Var, starts: _Terms, nexts: _Terms, forms: _Terms) -> _Terms:
    known = {v.name: form for v, form in forms.items()}
    step = terms.substitute(nexts[variable], known)
    if not terms.variables(step) & {v.name for v in starts}:  # it only remembers
        earlier = terms.substitute(step, {TURNS.name: terms.sub(TURNS, 1)})
        return {variable: terms.choose(terms.le(TURNS, 0), starts[variable], earlier)}
    stride = simplified(terms.sub(step, variable))
    if not terms.variables(stride) & {TURNS.name, *(v.name for v in starts)}:
        return {variable: simplified(terms.add(starts[variable], terms.mul(TURNS, stride)))}
    counters = {
        name: f
        for name, f in known.items()
        if isinstance(f, Op) and f.op == "%" and f.args[1] == divisor_in(f)
    }
    rest = {v: terms.substitute(term, counters) for v, term in nexts.items() if v.name not in counters}
    if found := _once_a_round(variable, starts, rest):
        return found
    form = closed_forms(starts, nexts, TURNS, TURNS).get(variable)
    return {} if form is None else {variable: form}


def _once_a_round(variable: Var, starts: _Terms, nexts: _Terms) -> _Terms:
    """Values that move only where a counter `(TURNS + c) % m` is at an end count its rounds."""
    parts = (part for term in nexts.values() for part in terms.subterms(term) if isinstance(part, Op))
    tests = {part for part in parts if part.op in ("==", "<=") and TURNS.name in terms.variables(part)}
    if len(tests) != 1 or not (divisor := divisor_in(test := tests.pop())):
        return {}
    for moves in (True, False):
        moving, still = (
            {v: terms.replaced(t, {test: side}) for v, t in nexts.items()} for side in (moves, not moves)
        )
        turns = [
            k for k in range(_ROUND) if terms.substitute(test, {TURNS.name: k, divisor.name: _ROUND}) is moves
        ]
        if all(simplified(term) == v for v, term in still.items()) and len(turns) == 1:
            ahead = _ROUND - 1 - turns[0]
            shift = ahead if ahead < _ROUND // 2 else terms.add(divisor, ahead - _ROUND)
            rounds = terms.sub(terms.div(terms.add(TURNS, shift), divisor), terms.div(shift, divisor))
            forms = _throughout({v: starts[v] for v in nexts}, moving, lambda form: form)
            return {
                v: terms.substitute(form, {TURNS.name: rounds}) for v, form in forms.items() if v == variable
            }
    return {}


def _sources(variable: Var, nexts: _Terms) -> list[Var]:
    """A value, and those that it is computed from."""
    found = [variable]
    for each in found:
        found += [
            v for name in sorted(terms.variables(nexts[each])) if (v := Var(name)) in nexts and v not in found
        ]
    return found


def _cycle(variable: Var, starts: _Terms, nexts: _Terms) -> _Terms:
    """Where nothing else bears on some values, they are run until they repeat."""
    group = _sources(variable, nexts)
    state, seen = tuple(starts[v] for v in group), dict[tuple[Term, ...], int]()
    if any(isinstance(simplified(terms.sub(nexts[v], v)), int) and nexts[v] != v for v in group):
        return {}
    while state not in seen:
        if len(seen) == _LONGEST_CYCLE or not all(isinstance(n, int) and abs(n) < 2**31 for n in state):
            return {}
        seen[state] = len(seen)
        state = tuple(terms.substitute(nexts[v], {v.name: n for v, n in zip(group, state)}) for v in group)
    lead, column = seen[state], [int(terms.substitute(each[0], {})) for each in seen]  # type: ignore[arg-type]
    length = len(column) - lead
    turning = [column[lead + (k - lead) % length] for k in range(length)]
    period = next(p for p in range(1, length + 1) if turning == turning[:p] * (length // p))
    form = periodic(turning[:period], TURNS)
    for k in reversed(range(lead)):
        if column[k] != turning[k % length]:
            form = terms.choose(terms.eq(TURNS, k), column[k], form)
    return {variable: form}
