"""Graphs of operators and tensors."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from ordain.model.digraph import adjacency, cycles, topological
from ordain.model.errors import InputError, Position, nearest

Edge = tuple[int, int]


@dataclass(frozen=True)
class Tensor:
    name: str
    bytes: int | None = None
    """None where the size is not known."""
    constant: bool = False
    """A weight, or a value computed from constants alone."""
    needs: tuple[str, ...] = ()
    """The symbolic dimensions whose values may settle an unknown size."""
    shape: tuple[int, ...] | None = None


@dataclass(frozen=True)
class Operator:
    name: str
    op_type: str
    inputs: tuple[str, ...] = ()
    """Tensor names, each once, with the values that its subgraphs capture."""
    outputs: tuple[str, ...] = ()
    after: tuple[int, ...] = ()
    """Operators that must run first although they hand it no tensor."""
    constant: bool = False
    """It computes nothing from the graph's inputs, so it is in no group and connects none."""
    aliases: tuple[str, ...] = ()
    """Longer spellings of its type, such as `aten.add.Tensor`."""
    static: bool = False
    """Shape arithmetic: it is constant at the sizes for which the graph was read."""
    view: bool = False
    """Its outputs only show elements of its first input. Any other inputs say which."""
    along_rows: bool = False
    """A reduction or a softmax over the last axes that keeps the rank, or a view that keeps the last axis."""
    reindexed: tuple[str, ...] = ()
    """In a folded graph, the inputs that it reads through a view that is not `along_rows`."""

    @property
    def types(self) -> tuple[str, ...]:
        return (self.op_type, *self.aliases)


@dataclass(frozen=True)
class Step:
    """Operators that run as one, in their order, with the tensors that enter and leave."""

    operators: tuple[int, ...]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    group: int | None
    """Its position among the groups that were given; None for an operator in none."""


@dataclass(frozen=True)
class GraphData:
    """An acyclic graph. Operators are known by position, and need not be listed in a runnable order.

    Every producer of a tensor runs before every consumer of it.
    """

    operators: tuple[Operator, ...]
    tensors: tuple[Tensor, ...]
    inputs: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()
    name: str = ""
    file: str = ""

    def __post_init__(self) -> None:
        if len(self.order) < len(self.operators):
            cycle = cycles(adjacency(len(self.operators), self._edges))[0]
            path = " -> ".join(self.operators[index].name for index in (*cycle, cycle[0]))
            raise self.error(f"the graph has a cycle: {path}")

    def error(self, message: str) -> InputError:
        return InputError(message, Position(self.file) if self.file else None)

    @cached_property
    def tensor(self) -> dict[str, Tensor]:
        return {tensor.name: tensor for tensor in self.tensors}

    @cached_property
    def producers(self) -> dict[str, list[int]]:
        return _holders(operator.outputs for operator in self.operators)

    @cached_property
    def consumers(self) -> dict[str, list[int]]:
        return _holders(operator.inputs for operator in self.operators)

    @cached_property
    def order(self) -> tuple[int, ...]:
        """Every operator, in a runnable order: the listed one where that runs."""
        if all(source < target for source, target in self._edges):
            return tuple(range(len(self.operators)))
        return tuple(topological(adjacency(len(self.operators), self._edges)))

    @cached_property
    def active(self) -> tuple[int, ...]:
        """The operators that are not constant, in a runnable order."""
        return tuple(index for index in self.order if not self.operators[index].constant)

    @cached_property
    def feeds(self) -> tuple[Edge, ...]:
        """From producer to consumer, constant operators included."""
        pairs = (
            (producer, index)
            for index, operator in enumerate(self.operators)
            for name in operator.inputs
            for producer in self.producers.get(name, ())
        )
        return tuple(dict.fromkeys(pairs))

    @cached_property
    def ordered(self) -> tuple[Edge, ...]:
        return tuple((first, index) for index, op in enumerate(self.operators) for first in op.after)

    @property
    def _edges(self) -> tuple[Edge, ...]:
        return self.feeds + self.ordered

    def find(self, wanted: int | str) -> int:
        """An operator by its index, its name, or the name of a tensor that it alone produces."""
        if isinstance(wanted, str):
            found = self._named.get(wanted) or self.producers.get(wanted, [])
            if len(found) > 1:
                raise self.error(f"{wanted!r} may mean the operators {found[0]} or {found[1]}; give an index")
            if found:
                return found[0]
            if not (wanted.isdecimal() and len(wanted) < 19):
                raise self.error(f"there is no operator {wanted!r}{nearest(wanted, self._named)}")
        if not 0 <= int(wanted) < len(self.operators):
            raise self.error(f"there is no operator {wanted}: the graph has {len(self.operators)}")
        return int(wanted)

    @cached_property
    def _named(self) -> dict[str, list[int]]:
        return _holders((operator.name,) for operator in self.operators)

    def steps(self, groups: Sequence[Sequence[int]]) -> list[Step]:
        """The groups and each other operator in a runnable order, which exists unless groups form a cycle."""
        number = {index: position for position, group in enumerate(groups) for index in group}
        unit_of = [0] * len(self.operators)
        units: list[list[int]] = []
        opened: dict[int, int] = {}
        for index in self.order:
            unit_of[index] = opened.setdefault(number.get(index, ~index), len(units))
            if unit_of[index] == len(units):
                units.append([])
            units[unit_of[index]].append(index)
        between = ((unit_of[a], unit_of[b]) for a, b in self._edges if unit_of[a] != unit_of[b])
        order = topological(adjacency(len(units), between))
        order += sorted(set(range(len(units))).difference(order))
        entering: list[dict[str, None]] = [{} for _ in units]
        leaving = {(unit_of[index], name) for name in self.outputs for index in self.producers.get(name, ())}
        made: list[list[str]] = [[] for _ in units]
        for index in self.order:
            unit, operator = unit_of[index], self.operators[index]
            made[unit] += operator.outputs
            for name in operator.inputs:
                if name not in self.producers:
                    entering[unit][name] = None
                for producer in self.producers.get(name, ()):
                    if unit_of[producer] != unit:
                        entering[unit][name] = None
                        leaving.add((unit_of[producer], name))
        steps = []
        for unit in order:
            outputs = tuple(dict.fromkeys([name for name in made[unit] if (unit, name) in leaving]))
            steps.append(Step(tuple(units[unit]), tuple(entering[unit]), outputs, number.get(units[unit][0])))
        return steps


def reduces_rows(before: Sequence[object] | None, after: Sequence[object] | None) -> bool:
    """Whether a shape is another with its last axes, but not all of several, cut down to length 1."""
    if before is None or after is None or len(before) != len(after):
        return False
    kept = next((axis for axis, (a, b) in enumerate(zip(before, after)) if a != b), None)
    return kept is not None and (kept > 0 or len(before) == 1) and all(n == 1 for n in after[kept:])


def _holders(lists: Iterable[Iterable[str]]) -> dict[str, list[int]]:
    holders: dict[str, list[int]] = {}
    for index, names in enumerate(lists):
        for name in names:
            holders.setdefault(name, []).append(index)
    return holders
