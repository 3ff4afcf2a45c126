"""The things that can be drawn. A set of steps is a bit mask over their positions in the scene."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ordain.engines.finite import bits
from ordain.model.program import Kind
from ordain.model.verdict import Instance

REACH = 24
"""How many steps a timeline shows on each side of a marked one, where it cannot show them all."""
NEAR = 7
"""How many it shows towards another marked step that is out of reach, so that both fit on a screen."""
WHOLE = 120
"""A run of up to this many steps is shown whole."""

Edge = tuple[int, int]
Rectangle = tuple[int, int, int, int]
"""First row, first column, and the row and column past the last."""


class Card(NamedTuple):
    instance: Instance
    kind: Kind
    event: str = ""
    sure: bool = True
    """False under a condition on data."""


@dataclass(frozen=True)
class Timeline:
    """Steps in issue order."""

    steps: Sequence[Card]
    before: Sequence[int]
    """For each step, those that `hb` puts before it, also by way of steps that are left out."""
    signals: Sequence[Edge]
    marked: Sequence[int] = ()
    gaps: Sequence[int] = ()
    """The positions ahead of which steps are left out; `len(steps)` for the end."""
    params: Mapping[str, int] = field(default_factory=dict)

    def hops(self) -> Iterator[Edge]:
        """The orderings between streams that no two others imply."""
        for target, pending in enumerate(self.before):
            while pending:
                source = pending.bit_length() - 1
                pending &= ~(1 << source | self.before[source] * self.steps[source].sure)
                if self.steps[source].instance.stream != self.steps[target].instance.stream:
                    yield source, target


class Grid(NamedTuple):
    """A plane through one statement's instances."""

    title: str
    axes: tuple[str, str]
    """The variables that run down and across; empty where the statement has too few."""


class Dot(NamedTuple):
    instance: Instance
    grid: int
    row: int
    column: int


class Order(NamedTuple):
    title: str
    before: Sequence[int]
    kept: Sequence[Edge]
    broken: Sequence[Edge]
    lost: int = 0
    """The instances that never run."""


@dataclass(frozen=True)
class Iterations:
    """Instances around a finding, in one order or in the old and the new."""

    grids: Sequence[Grid]
    dots: Sequence[Dot]
    orders: Sequence[Order]
    marked: Sequence[int]
    params: Mapping[str, int]


class Layer(NamedTuple):
    label: str
    cells: str
    """All its cells, in words."""
    rectangles: Sequence[Rectangle]


@dataclass(frozen=True)
class Footprint:
    """Some sets of cells, on one plane of an array."""

    plane: str
    window: Rectangle
    layers: Sequence[Layer]
    cell: tuple[int, int] | None = None


def edges_of(sources: Sequence[int]) -> list[Edge]:
    """From the sources of each step to pairs."""
    return [(source, target) for target, mask in enumerate(sources) for source in bits(mask)]
