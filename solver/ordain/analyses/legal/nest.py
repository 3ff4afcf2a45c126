"""A program's statements as a forest of loops, which steps rewrite.

Each statement is a row: its position among its siblings at every depth, and between those the value
of each loop around it. Read alternately they are its time. A loop is a prefix of positions.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any, NamedTuple

from ordain.model.errors import InputError, nearest
from ordain.model.program import Program, Statement
from ordain.model.schedule import Mark, NewSchedule, Run
from ordain.model.terms import Term

Path = tuple[int, ...]


class Dim(NamedTuple):
    """One loop as one statement sees it."""

    name: str
    term: Term
    mark: str = ""
    """"parallel" or "vectorize", where the iterations are unordered."""
    window: int | None = None
    hint: str = ""
    """A note for the printed loop that changes no order."""
    origin: Path = ()
    """Which of the loops that were fused into this one the statement came from."""


class Row(NamedTuple):
    number: int
    positions: Path
    dims: tuple[Dim, ...]

    @property
    def run(self) -> Run:
        time: list[Term] = [self.positions[0]]
        for dim, position in zip(self.dims, self.positions[1:]):
            time += (dim.term, position)
        marks = tuple(Mark(2 * depth + 1, dim.window) for depth, dim in enumerate(self.dims) if dim.mark)
        return Run(tuple(time), marks=marks)

    def within(self, path: Path) -> bool:
        return self.positions[: len(path)] == path


class Named(NamedTuple):
    """What a name stands for: a loop, and of the loops that were fused into it, those so named."""

    path: Path
    origins: frozenset[Path]

    @property
    def depth(self) -> int:
        return len(self.path) - 1


@dataclass(frozen=True)
class Nest:
    program: Program
    rows: tuple[Row, ...]
    """In the order of their positions."""

    @staticmethod
    def of(program: Program) -> Nest:
        work = [Row(k, (), ()) for k, statement in enumerate(program.statements) if statement.computes]
        return Nest(program, tuple(_arranged(work, program.statements, 0)))

    @property
    def schedule(self) -> NewSchedule:
        runs: list[tuple[Run, ...]] = [()] * len(self.program.statements)
        for row in self.rows:
            runs[row.number] = (row.run,)
        return NewSchedule(tuple(runs))

    def inside(self, path: Path) -> list[Row]:
        return [row for row in self.rows if row.within(path)]

    def loops(self) -> list[Path]:
        """Every loop, outer before inner. One in which all values are constants has no name, and is none."""
        paths = (row.positions[: d + 1] for row in self.rows for d, dim in enumerate(row.dims) if dim.name)
        return sorted(set(paths))

    def changed(self, path: Path, change: Callable[[Row], Row]) -> Nest:
        """With each row of one loop changed in a way that keeps the rows in order."""
        return Nest(self.program, tuple(change(row) if row.within(path) else row for row in self.rows))

    def moved(self, key: Callable[[Row], Sequence[Any]]) -> Nest:
        """With new positions, which need only be comparable at each depth; they are then counted afresh."""
        keyed = sorted(((tuple(key(row)), row) for row in self.rows), key=lambda pair: pair[0])
        rows: list[Row] = []
        last: tuple[Any, ...] = ()
        for keys, row in keyed:
            split = next((d for d, (a, b) in enumerate(zip(last, keys)) if a != b), None)
            start = () if split is None else (*rows[-1].positions[:split], rows[-1].positions[split] + 1)
            rows.append(row._replace(positions=start + (0,) * (len(keys) - len(start))))
            last = keys
        return Nest(self.program, tuple(rows))

    def statements(self, name: str) -> list[Row]:
        """Those with this isl tuple name, or else with this name as their author's."""
        names, statements = self.program.tuple_names, self.program.statements
        return [row for row in self.rows if names[row.number] == name] or [
            row for row in self.rows if statements[row.number].name == name
        ]

    def named(self, name: str) -> list[Named]:
        """Every loop that `i` or `S1.i` may mean; at least one."""
        owner, _, variable = name.rpartition(".")
        rows = self.statements(owner) if owner else self.rows
        if owner and not rows:
            known = [self.program.tuple_names[row.number] for row in self.rows]
            raise InputError(f"there is no statement {owner!r}{nearest(owner, known)}")
        found: dict[Path, set[Path]] = {}
        for row in rows:
            for depth, dim in enumerate(row.dims):
                if dim.name == variable and variable:
                    found.setdefault(row.positions[: depth + 1], set()).add(dim.origin)
        if not found:
            known = list(dict.fromkeys(dim.name for row in rows for dim in row.dims if dim.name))
            hint = f"; the loops are {', '.join(known)}" if known else ""
            raise InputError(f"there is no loop {variable!r}{f' around {owner}' if owner else ''}{hint}")
        return [Named(path, frozenset(origins)) for path, origins in found.items()]

    def names(self, path: Path) -> list[str]:
        """A name that means this loop alone, for each of the loops that were fused into it."""
        parts: dict[Path, Row] = {}
        for row in self.inside(path):
            if (dim := row.dims[len(path) - 1]).name:
                parts.setdefault(dim.origin, row)
        names = []
        for origin, row in parts.items():
            name = row.dims[len(path) - 1].name
            unique = self.named(name) == [Named(path, frozenset({origin}))]
            names.append(name if unique else f"{self.program.tuple_names[row.number]}.{name}")
        return names


def _arranged(rows: list[Row], statements: Sequence[Statement], level: int) -> Iterator[Row]:
    """The rows of one loop's body, whose times agree above `level`, with the rest of their nest."""
    for position, (group, start) in enumerate(_children(rows, statements, level)):
        placed = [row._replace(positions=(*row.positions, position)) for row in group]
        if start is None:
            yield from placed
            continue
        dims = _alike(_dim(statements[row.number], start) for row in placed)
        deeper = [row._replace(dims=(*row.dims, dim)) for row, dim in zip(placed, dims)]
        yield from _arranged(deeper, statements, start + 1)


def _children(
    rows: list[Row], statements: Sequence[Statement], level: int
) -> Iterator[tuple[list[Row], int | None]]:
    """In order, each statement, and each loop with its level. A level of constants is a sequence."""

    def value(row: Row) -> Any:
        time = statements[row.number].time
        return time[level] if level < len(time) else 0

    if all(len(statements[row.number].time) <= level for row in rows):
        yield from (([row], None) for row in rows)
    elif all(isinstance(value(row), int) for row in rows):
        for _, group in groupby(sorted(rows, key=value), key=value):
            yield from _children(list(group), statements, level + 1)
    else:
        yield rows, level


def _dim(statement: Statement, level: int) -> Dim:
    term = statement.time[level] if level < len(statement.time) else 0
    for loop in statement.loops:
        if loop.level == level < len(statement.time):
            return Dim(loop.variable, term, "parallel" * loop.parallel, loop.window)
    return Dim("" if isinstance(term, int) else f"c{level}", term)


def _alike(dims: Iterable[Dim]) -> list[Dim]:
    """The statements' views of one loop, each with the strongest mark that any has."""
    views = list(dims)
    strongest = max(views, key=strength)
    return [dim._replace(mark=strongest.mark, window=strongest.window) for dim in views]


def strength(dim: Dim) -> float:
    """How far apart iterations of a loop may be and still be unordered."""
    return 0 if not dim.mark else dim.window or float("inf")
