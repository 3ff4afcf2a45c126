"""`ordain.Schedule`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ordain.analyses.legal.code import loops_text, schedule_map
from ordain.analyses.legal.verdicts import LoopVerdict
from ordain.api.legal import legal
from ordain.api.loaded import Loaded
from ordain.readers.steps import Step, read_steps, written


class Schedule(Loaded):
    """A program with steps applied to its loops. Each method returns a new schedule, and judges nothing.

    Schedules that come from one `Schedule(program)` share its dependences. A loop goes by its
    variable, as in "i", or by a statement in it too, as in "S1.i".
    """

    def interchange(self, first: str, second: str) -> Schedule:
        """for i: for j: S  ->  for j: for i: S"""
        return self._step("interchange", first, second)

    def tile(self, *sizes: Mapping[str, int] | str | int, **more: int) -> Schedule:
        """for i: for j: S  ->  for i_tile: for j_tile: for i: for j: S

        Write `tile(i=32, j=32)`, `tile({"S1.i": 32})` or `tile("S1.i", 32)`.
        """
        args: list[object] = []
        for given in (*sizes, more):
            args += [f"{loop}={n}" for loop, n in given.items()] if isinstance(given, Mapping) else [given]
        return self._step("tile", *args)

    def reverse(self, loop: str) -> Schedule:
        """for i = 0 .. N  ->  for i = N .. 0"""
        return self._step("reverse", loop)

    def skew(self, loop: str, by: str, factor: int = 1) -> Schedule:
        """for t: for i: S(t, i)  ->  for t: for i: S(t, i - factor * t)"""
        return self._step("skew", loop, by, factor)

    def shift(self, loop: str, amount: int | str) -> Schedule:
        """for j: S(j)  ->  for j: S(j - amount). The amount may be affine in the parameters: "N - 1"."""
        return self._step("shift", loop, amount)

    def fuse(self, *loops: str) -> Schedule:
        """for i: S0; for j: S1  ->  for i: (S0; S1)"""
        return self._step("fuse", *loops)

    def distribute(self, loop: str, *before: str) -> Schedule:
        """for i: (S0; S1)  ->  for i: S0; for i: S1. With statements named, it cuts only before those."""
        return self._step("distribute", loop, *before)

    def reorder(self, *names: str) -> Schedule:
        """Nested loops, outermost first; or statements and loops side by side, earliest first."""
        return self._step("reorder", *names)

    def unroll(self, loop: str, factor: int | None = None) -> Schedule:
        """Changes no order."""
        return self._step("unroll", loop, *(() if factor is None else (factor,)))

    def parallel(self, loop: str) -> Schedule:
        """The loop's iterations are no longer ordered."""
        return self._step("parallel", loop)

    def vectorize(self, loop: str, width: int | None = None) -> Schedule:
        """As `parallel`. With a width, the loop is first tiled by that."""
        return self._step("vectorize", loop, *(() if width is None else (width,)))

    def apply(self, steps: str | Sequence[str]) -> Schedule:
        """Steps as `--apply` takes them."""
        return self._then(*read_steps(steps))

    def legal(self, **options: Any) -> LoopVerdict:
        """`ordain.legal` of this schedule."""
        return legal(self, **options)

    @property
    def steps(self) -> str:
        return written(self._steps)

    @property
    def loops(self) -> str:
        """The program as it would now be written."""
        return loops_text(self._nest.program, self._nest.schedule, self._nest)

    @property
    def isl(self) -> Any:
        """The times as an `islpy.UnionMap`, which cannot say that a loop is parallel."""
        return schedule_map(self._nest.program, self._nest.schedule, plain=True)

    def __str__(self) -> str:
        return self.loops

    def __repr__(self) -> str:
        return f"<Schedule of {self._nest.program.name}: {self.steps or 'as written'}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Schedule) and self._nest == other._nest

    def __hash__(self) -> int:
        return hash(self._nest.rows)

    def _step(self, name: str, *args: object) -> Schedule:
        return self._then(Step(name, tuple(map(str, args))))
