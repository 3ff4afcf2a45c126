"""Which barriers are initialised, and which buffers allocated, at each point of a kernel's text."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal, NamedTuple

from ordain.model import terms
from ordain.model.program import Array, Place
from ordain.model.terms import Formula, Term
from ordain.readers.mlir.syntax.tree import Operation
from ordain.readers.rings.steps import Fault, Recurrence, Script
from ordain.readers.rings.views import NotModelledError, View

_Cell = tuple[int, int | None]
"""A buffer's number, and the position of a barrier in it or else None for the buffer itself."""


class _Life(NamedTuple):
    """From one `init_barrier` on. Each life is a barrier of its own, and one in each turn of its loops."""

    buffer: int
    number: int
    arrivals: int
    loops: tuple[Recurrence, ...]


_State = _Life | Literal["fresh", "ended", "unsure"]
States = dict[_Cell, _State]
_MOST_BARRIERS = 256


class Lifetimes:
    def __init__(self, script: Script) -> None:
        self._script = script
        self.states: States = {}
        self._lives = Counter[_Cell]()
        self._names: dict[_Life, str] = {}
        self._log: list[tuple[_Cell, Operation, bool]] = []
        """Each use, and with True each change."""

    def allocate(self, number: int, op: Operation) -> None:
        self._change((number, None), "fresh", op)

    def free(self, view: View, op: Operation) -> None:
        for number, when in self._script.choices(view):
            self._change((number, None), "ended" if when is True else "unsure", op)

    def use(self, view: View, op: Operation, when: Formula) -> None:
        for number, chosen in self._script.choices(view):
            self._log.append(((number, None), op, False))
            if (state := self.states.get((number, None), "fresh")) != "fresh":
                self._misuse(
                    op, terms.conj(when, chosen), state, self._script.buffers[number].name, "local_dealloc"
                )

    def initialise(self, view: View, arrivals: int, op: Operation) -> bool:
        """Whether the memory may have held a barrier before."""
        cell, loops = self._cell(view, op), self._script.at.loops
        self._lives[cell] += 1
        self._change(cell, _Life(cell[0], self._lives[cell], arrivals, loops), op)
        return bool(loops) or self._lives[cell] > 1

    def invalidate(self, view: View, op: Operation) -> None:
        self._change(self._cell(view, op), "ended", op)

    def barriers(self, view: View, op: Operation, when: Formula) -> Iterator[tuple[Place, Formula]]:
        """The barriers that a descriptor may name, and when. Any other case is a fault."""
        script, position = self._script, self._position(view, op)
        self.use(view, op, when)
        for number, chosen in script.choices(view):
            alike: dict[_State, list[int]] = {}
            slots = range(view.whole[0]) if not isinstance(position, int) else [position]
            for slot in slots if view.is_inside is not False else ():
                self._log.append(((number, slot), op, False))
                alike.setdefault(self.states.get((number, slot), "fresh"), []).append(slot)
            for state, each in alike.items():
                there = len(alike) == 1 or terms.disj(*(terms.eq(position, slot) for slot in each))
                holds, name = terms.conj(when, chosen, there), script.buffers[number].name
                if not isinstance(state, _Life):
                    self._misuse(op, holds, state, name, "inval_barrier")
                    continue
                index = (*(loop.turn for loop in state.loops), *[position] * (view.whole[0] > 1))
                if state not in self._names:
                    array = Array(f"{name}.barrier", (None,) * len(index), "barrier", count=state.arrivals)
                    self._names[state] = script.declare(array)
                yield Place(self._names[state], index), holds

    def merge(self, other: States) -> None:
        """Where two paths meet."""
        for cell in {*other, *self.states}:
            states = {self.states.get(cell, "fresh"), other.get(cell, "fresh")}
            if len(states) > 1:
                self.states[cell] = (
                    "ended" if states == {"fresh", "ended"} and cell[1] is not None else "unsure"
                )

    @contextmanager
    def repeating(self, is_closed: bool = False) -> Iterator[None]:
        """Around a loop's body, which must start alike each turn. A closed one has barriers of its own."""
        start, before = len(self._log), dict(self.states)
        yield
        changed = {cell for cell, _, changes in self._log[start:] if changes}
        seen: set[_Cell] = set()
        for cell, op, changes in self._log[start:]:
            if not changes and cell not in seen and (cell in changed or (is_closed and cell[1] is not None)):
                raise NotModelledError(op, "on what an earlier turn of its loop leaves is not modelled")
            seen.add(cell)
        self.merge(before)

    @contextmanager
    def partition(self, partitions: list[list[tuple[_Cell, Operation, bool]]]) -> Iterator[None]:
        """Around each partition of one `warp_specialize`. Their order in the text says nothing."""
        start = len(self._log)
        yield
        own = self._log[start:]
        for other in partitions:
            for changing, using in ((own, other), (other, own)):
                used = {cell for cell, _, _ in using}
                for cell, op, changes in changing:
                    if changes and cell in used and cell[1] is not None:
                        raise NotModelledError(op, "of a barrier that another partition uses is not modelled")
                    if changes and cell in used and op.name == "ttg.local_dealloc":
                        raise NotModelledError(op, "of a buffer that another partition uses is not modelled")
        partitions.append(own)

    def _change(self, cell: _Cell, state: _State, op: Operation) -> None:
        self.states[cell] = state
        self._log.append((cell, op, True))

    def _misuse(self, op: Operation, when: Formula, state: _State, name: str, end: str) -> None:
        faults = {
            "fresh": Fault("uninitialised_read", f"uses a barrier in {name} before any init_barrier"),
            "ended": Fault("use_after_free", f"uses {name} after its {end}"),
        }
        unsure = Fault("", f"uses {name}, whose lifetime depends on a branch or a loop")
        self._script.issue(op, when, fault=faults.get(str(state), unsure))

    def _position(self, view: View, op: Operation) -> Term:
        if not view.whole or {*view.extents, *view.whole[1:]} != {1} or view.whole[0] > _MOST_BARRIERS:
            raise NotModelledError(op, "on a barrier of this shape is not modelled")
        return view.starts[0]

    def _cell(self, view: View, op: Operation) -> _Cell:
        position = self._position(view, op)
        if not (isinstance(view.buffer, int) and isinstance(position, int)):
            raise NotModelledError(op, "of a barrier that is not fixed is not modelled")
        return view.buffer, position
