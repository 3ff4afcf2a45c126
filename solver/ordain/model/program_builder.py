"""The one way in which readers make a Program."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Any

from ordain.model import terms
from ordain.model.program import Access, Array, Call, Loop, Place, Program, Statement
from ordain.model.terms import Formula, Term


@dataclass(frozen=True)
class Nesting:
    """What encloses the next statement. The fields are those of a Statement, but `time` is its prefix."""

    loops: tuple[Loop, ...] = ()
    domain: Formula = True
    time: tuple[Term, ...] = ()
    tests: tuple[int, ...] = ()
    branches: tuple[tuple[int, bool], ...] = ()
    stream: Place | None = None
    actor: Place | None = None
    calls: tuple[Call, ...] = ()


@dataclass
class ProgramBuilder:
    """A reader walks its source with `inside`, `looping` and `issue`, or else adds whole statements."""

    arrays: dict[str, Array] = field(default_factory=dict)
    statements: list[Statement] = field(default_factory=list)
    gaps: list[str] = field(default_factory=list)
    assumptions: list[str] = field(default_factory=list)
    at: Nesting = field(default_factory=Nesting)
    _positions: Iterator[int] = field(default_factory=count)

    @contextmanager
    def inside(self, holds: Formula = True, **changes: Any) -> Iterator[None]:
        outer, self.at = self.at, replace(self.at, domain=terms.conj(self.at.domain, holds), **changes)
        try:
            yield
        finally:
            self.at = outer

    @contextmanager
    def looping(self, variable: str, holds: Formula, time: Term, **loop: Any) -> Iterator[None]:
        """A loop over the values that `holds` allows, in the order of `time`."""
        start = (*self.at.time, next(self._positions))
        outer, self._positions = self._positions, count()
        with self.inside(
            holds, loops=(*self.at.loops, Loop(variable, len(start), **loop)), time=(*start, time)
        ):
            yield
        self._positions = outer

    def issue(self, name: str, line: int, accesses: Sequence[Access] = (), **rest: Any) -> int:
        """Adds a statement after all so far, and gives its position in the program."""
        where: dict[str, Any] = vars(self.at) | {"time": (*self.at.time, next(self._positions))}
        self.statements.append(Statement(name, line, accesses=tuple(accesses), **where, **rest))
        return len(self.statements) - 1

    def build(self, name: str, params: Sequence[str], context: Formula, **rest: Any) -> Program:
        notes: dict[str, Any] = {
            key: tuple(dict.fromkeys(getattr(self, key))) for key in ("gaps", "assumptions")
        }
        arrays = tuple(self.arrays.values())
        return Program(name, tuple(params), context, arrays, tuple(self.statements), **notes, **rest)
