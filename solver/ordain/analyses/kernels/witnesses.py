"""An access at a point, in a finding's words."""

from __future__ import annotations

import linecache
from collections.abc import Sequence

from ordain.engines.smt.solver import Point
from ordain.model.errors import Position
from ordain.model.grid import PROGRAM, Access
from ordain.model.launch import Launch
from ordain.model.terms import Var
from ordain.model.verdict import Element, Instance
from ordain.readers.kernels.extents import named, value

VERBS = {"read": "reads", "write": "writes", "atomic read": "reads", "atomic write": "updates"}


def instance(launch: Launch, access: Access, point: Point, place: Position | None = None) -> Instance:
    rank = max((axis + 1 for axis, extent in enumerate(launch.grid) if extent != 1), default=1)
    groups = {"program": PROGRAM[:rank], "turn": access.turns, "lane": access.lanes}
    index = {
        name: point.get(at.name, 0) for word, group in groups.items() for name, at in _named(word, group)
    }
    file, line, _ = place or access.place
    source = linecache.getline(file, line).rstrip()
    stage = access.name.partition(".")[2]
    return Instance(stage, line, tuple(index.values()), tuple(index), file=file, source=source)


def element(launch: Launch, access: Access, point: Point) -> Element:
    """By its offset from the argument."""
    argument = named(launch, access.cell.argument)
    return Element(argument.name, (value(access.cell.offset, point) // argument.tensor.item_size,))


def address(cell: Element) -> str:
    return f"{cell.buffer} {'-' if cell.index[0] < 0 else '+'} {abs(cell.index[0])}"


def _named(word: str, group: Sequence[Var]) -> list[tuple[str, Var]]:
    return [(word if len(group) == 1 else f"{word}{axis}", at) for axis, at in enumerate(group)]
