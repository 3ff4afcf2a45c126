"""Closed forms for the values that a loop carries.

One trial turn is walked with a new variable for each lane of each carried value. If a lane comes out as its
own variable plus a step that no turn changes, it is its start plus so many steps. If it comes out with no
such variable, it is what the turn before gave.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property

from ordain.model import terms
from ordain.model.grid import Computed, datum
from ordain.model.linear import tidy
from ordain.model.terms import Term, Var
from ordain.readers.kernels.ir import element_of, place
from ordain.readers.kernels.lanes import Index, Lane, Lanes, opaque, plain, selected, uses_of
from ordain.readers.mlir.syntax.tree import Operation, Value


@dataclass
class Induction:
    op: Operation
    carried: Sequence[Value]
    starts: Sequence[Lanes]
    turn: Callable[[Var, Sequence[Lanes]], Sequence[Lanes]]
    """What a turn, with this number and these values, hands to the next."""
    names: Iterator[Var]
    _variables: set[str] = field(default_factory=set)

    def after(self, turns: Term) -> list[Lanes]:
        def value(number: int) -> Lanes:
            return cache(lambda index: self._lane(number, index, turns))

        return [value(number) for number in range(len(self.carried))]

    @cached_property
    def _trial(self) -> tuple[Var, list[Lanes], Sequence[Lanes]]:
        def unknown(number: int) -> Lanes:
            return cache(lambda index: self._variable(number, index))

        counter, before = next(self.names), [unknown(number) for number in range(len(self.carried))]
        return counter, before, self.turn(counter, before)

    def _variable(self, number: int, index: Index) -> Lane:
        start = self.starts[number](index)
        if datum(start.term) or start.box or element_of(self.carried[number].type) == "i1":
            return self._unknown(start)
        self._variables.add((variable := next(self.names)).name)
        return replace(plain(self.op, variable), base=start.base)

    def _unknown(self, lane: Lane) -> Lane:
        cause = datum(lane.term)
        return plain(self.op, cause) if cause else opaque(self.op, "a value with no fixed step in the loop")

    def _lane(self, number: int, index: Index, turns: Term) -> Lane:
        counter, before, after = self._trial
        start, old, new = self.starts[number](index), before[number](index), after[number](index)
        if unknown := datum(turns) or datum(old.term) or datum(new.term):
            return plain(self.op, unknown)
        needed = [part for use in new.uses for part in (use.value.term, use.guard)]
        if new.base != start.base or new.box or any(map(self._varies, needed)):
            return self._unknown(new)
        earlier = new.under(terms.lt(counter, turns))
        if not self._varies(new.term):
            last = terms.substitute(new.term, {counter.name: terms.sub(turns, 1)})
            previous = replace(earlier, value=Computed(last, new.value.place))
            first = plain(self.op, terms.eq(turns, 0))
            return selected(self.op, first, start, previous, self.carried[number].type)
        step = tidy(terms.sub(new.term, old.term))
        if self._varies(step) or counter.name in terms.variables(step):
            return self._unknown(new)
        term = terms.add(start.term, terms.mul(turns, step))
        where = new.value.place if new.value.place.line else place(self.op)
        return Lane(Computed(term, where, (start.value,)), uses_of([start, earlier]), start.base)

    def _varies(self, term: Term) -> bool:
        return not self._variables.isdisjoint(terms.variables(term))
