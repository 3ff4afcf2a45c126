"""What a walk over a kernel leaves: steps and loops, with a variable for each carried value."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Any, NamedTuple

from ordain.model import terms
from ordain.model.program import Array, Mode, Place
from ordain.model.sync import Sync
from ordain.model.terms import Formula, Term, Var
from ordain.readers.mlir.syntax.tree import Operation
from ordain.readers.rings.quantities import Quantities
from ordain.readers.rings.views import Buffer, View

MAIN = "main"


@dataclass(eq=False)
class Recurrence:
    """A loop. `starts` and `nexts` are by the variable for a value at the start of a turn."""

    op: Operation
    turn: Var
    turns: Term
    """It may be negative, and then there is none."""
    outside: Formula
    level: int
    starts: dict[Var, Term] = field(default_factory=dict)
    nexts: dict[Var, Term] = field(default_factory=dict)
    results: dict[Var, Var] = field(default_factory=dict)

    @property
    def running(self) -> Formula:
        return terms.conj(terms.le(0, self.turn), terms.lt(self.turn, self.turns))


class Fault(NamedTuple):
    """A step that must not happen. With no rule it is not wrong, only not modelled."""

    rule: str
    text: str


@dataclass(frozen=True)
class Step:
    name: str
    op: Operation
    actor: str
    loops: tuple[Recurrence, ...]
    time: tuple[Term, ...]
    domain: Formula
    touches: tuple[tuple[Mode, View], ...] = ()
    sync: Sync[Place] | None = None
    fault: Fault | None = None

    def mapped(self, change: Callable[[Term], Term]) -> Step:
        """With a change to each term but its domain."""
        sync = self.sync
        if sync and sync.target:
            target = Place(sync.target.array, tuple(map(change, sync.target.index)))
            sync = sync._replace(target=target, values=tuple(map(change, sync.values)))
        touches = tuple((mode, view.at(list(map(change, view.numbers)))) for mode, view in self.touches)
        return replace(self, touches=touches, sync=sync)

    @property
    def values(self) -> list[Term]:
        found = [number for _, view in self.touches for number in view.numbers]
        return (
            [*found, *self.sync.target.index, *self.sync.values] if self.sync and self.sync.target else found
        )


@dataclass(frozen=True)
class Scope:
    actor: str = MAIN
    warps: int = 0
    loops: tuple[Recurrence, ...] = ()
    time: tuple[Term, ...] = ()
    domain: Formula = True


@dataclass
class Script:
    quantities: Quantities = field(default_factory=Quantities)
    buffers: list[Buffer] = field(default_factory=list)
    arrays: dict[str, Array] = field(default_factory=dict)
    """The actors, barriers and groups."""
    steps: list[Step] = field(default_factory=list)
    loops: list[Recurrence] = field(default_factory=list)
    """In the order in which they end."""
    assumptions: list[str] = field(default_factory=list)
    claims: list[tuple[Formula, str]] = field(default_factory=list)
    """What the kernel itself says of its inputs, and that in words."""
    turnwise: list[tuple[Formula, Formula, str]] = field(default_factory=list)
    """Its claims within loops, which no proof uses: where each is made, what it says, and that in words."""
    doubts: list[str] = field(default_factory=list)
    """Why the steps may break a rule that the kernel does not."""
    at: Scope = Scope()
    positions: Iterator[int] = field(default_factory=count)

    @contextmanager
    def inside(self, holds: Formula = True, **changes: Any) -> Iterator[None]:
        outer, self.at = self.at, replace(self.at, domain=terms.conj(self.at.domain, holds), **changes)
        yield
        self.at = outer

    def issue(self, op: Operation, when: Formula = True, name: str = "", **rest: Any) -> None:
        at, name = self.at, name or op.name.partition(".")[2]
        if (domain := terms.conj(at.domain, when)) is not False:
            self.steps.append(
                Step(name, op, at.actor, at.loops, (*at.time, next(self.positions)), domain, **rest)
            )

    def unused(self, name: str) -> str:
        taken = {*self.arrays, *(buffer.name for buffer in self.buffers)}
        return next(each for k in count(1) if (each := name + f"_{k}" * (k > 1)) not in taken)

    def declare(self, array: Array) -> str:
        name = self.unused(array.name)
        self.arrays[name] = replace(array, name=name)
        return name

    def choices(self, view: View) -> Iterator[tuple[int, Formula]]:
        """The buffers that a view may be in, and when."""
        for number, buffer in enumerate(self.buffers):
            if buffer.shape == view.whole and (when := terms.eq(view.buffer, number)) is not False:
                yield number, when
