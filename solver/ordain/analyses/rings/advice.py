"""Changes to one line of a kernel that may make it safe. The actors' analysis proves each that it offers."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from ordain.model import terms
from ordain.model.errors import Position
from ordain.model.linear import tidy
from ordain.model.program import Program
from ordain.model.terms import Term
from ordain.readers.kernels.ir import place
from ordain.readers.rings.steps import Step


def changes(steps: Sequence[Step], program: Program) -> Iterator[tuple[str, Program]]:
    """A line that is unrolled or inlined is several statements, and all of them change."""
    lines: dict[tuple[Position, str], list[int]] = {}
    for number, step in enumerate(steps):
        if step.sync and step.name not in ("fork", "join"):
            lines.setdefault((place(step.op), step.op.name), []).append(number)

    def changed(values: dict[int, tuple[Term, ...]]) -> Program:
        statements = (
            replace(s, sync=s.sync._replace(values=values[k])) if s.sync and k in values else s
            for k, s in enumerate(program.statements)
        )
        return replace(program, statements=tuple(statements))

    for (at, name), numbers in lines.items():
        own = {k: sync for k in numbers if (sync := steps[k].sync)}
        first = own[numbers[0]]
        if name == "ttng.wait_barrier":
            flipped = {k: (tidy(terms.mod(terms.add(s.values[0], 1), 2)),) for k, s in own.items()}
            yield f"wait for the other phase at line {at.line}", changed(dict(flipped))
        elif first.action == "pending" and len({sync.values for sync in own.values()}) == 1:
            for fewer in reversed(range(max(0, first.values[0] - 2), first.values[0])):
                yield f"leave {fewer} pending at line {at.line}", changed(dict.fromkeys(own, (fewer,)))
        elif name == "ttng.barrier_expect":
            step = steps[numbers[0]]
            copies = (s.sync for s in steps if s.sync and s.sync.action == "signal" and s.loops == step.loops)
            nbytes = -sum(copy.values[1] for copy in copies if copy.target == first.target)
            if nbytes not in (0, first.values[1]):
                yield f"expect {nbytes} bytes at line {at.line}", changed(dict.fromkeys(own, (1, nbytes)))
    for barrier in (a for a in program.arrays if a.name.endswith(".barrier") and isinstance(a.count, int)):
        for count in filter(None, (terms.sub(barrier.count, 1), terms.add(barrier.count, 1))):
            arrays = tuple(replace(a, count=count) if a is barrier else a for a in program.arrays)
            yield (
                f"initialise {barrier.name.removesuffix('.barrier')} with count={count}",
                replace(program, arrays=arrays),
            )
