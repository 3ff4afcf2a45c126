"""Running a version at fixed sizes on symbolic inputs, so that each cell ends as an expression."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Sequence
from operator import itemgetter
from typing import Any, NamedTuple

from ordain.analyses.equivalence.arithmetic import folded
from ordain.analyses.equivalence.definitions import Cells, Definition, Definitions, Load, Outside, Slice
from ordain.analyses.equivalence.instances import Budget, Evaluator, Points, compiled, each
from ordain.model.errors import UndecidedError
from ordain.model.values import COMMUTATIVE, Apply, Index, Input, Literal, parts

Cell = tuple[str, tuple[int, ...]]
NUMBER, INPUT, UNSET, UNKNOWN, SLICE = "a number", "an input", "unset", "unknown", "a slice"
"""The operators of the leaves, whose `detail` is a number or a Cell, and of a kernel's argument."""


class Value(NamedTuple):
    op: str
    type: str
    args: tuple[int, ...] = ()
    detail: Any = None


class Pool:
    """Values by number. Equal expressions have one number, which is greater than their arguments'."""

    def __init__(self) -> None:
        self.values: list[Value] = []
        self._numbers: dict[Hashable, int] = {}

    def make(self, op: str, type: str, args: tuple[int, ...] = (), detail: Any = None) -> int:
        turned = op in COMMUTATIVE and len(args) == 2 and args[0] > args[1]
        key = op, type, args[::-1] if turned else args, detail
        number = self._numbers.setdefault(key, len(self.values))
        if number == len(self.values):
            self.values.append(Value(op, type, args, detail))
        return number

    def unknown(self) -> int:
        return self.make(UNKNOWN, "", detail=len(self.values))


class Write(NamedTuple):
    value: int
    statement: int
    instance: tuple[int, ...]


class Starts:
    """What cells hold at first. What `preset` arrays hold is not free to choose."""

    def __init__(
        self, versions: Sequence[Definitions], params: Sequence[str], preset: Collection[str]
    ) -> None:
        self._params, self._preset = params, preset
        self._types = {
            name: min(types) for version in versions for name, types in version.types.items() if types
        }
        self._tables = {
            a.name: a.initial for version in versions for a in version.arrays.values() if a.initial
        }

    def of(self, cell: Cell, start: str, sizes: Sequence[int], pool: Pool, type: str | None = None) -> int:
        name, index = cell
        if start == "input" and name in self._params and not index:
            return pool.make(NUMBER, "", detail=sizes[self._params.index(name)])
        if start == "input" and len(index) == 1 and 0 <= index[0] < len(table := self._tables.get(name, ())):
            return pool.make(NUMBER, table[index[0]].type, detail=table[index[0]].text)
        if start == "unknown" or name in self._preset:
            return pool.unknown()
        kind = self._types.get(name, "?") if type is None else type
        return pool.make(INPUT if start == "input" else UNSET, kind, detail=cell)


class _Step(NamedTuple):
    definition: Definition
    cells: Points
    cell: Evaluator
    value: Evaluator
    cost: int


class Runner:
    """Runs the statements one after another. It raises UndecidedError where it cannot."""

    def __init__(self, definitions: Definitions, params: Sequence[str], starts: Starts) -> None:
        self._definitions, self._params, self._starts = definitions, params, starts
        steps: dict[int, list[_Step]] = defaultdict(list)
        for definition in definitions.all:
            steps[definition.number].append(self._step(definition))
        depth = max((len(d.statement.time) for d in definitions.all), default=0)
        self._statements = []
        for own in steps.values():
            statement, domain = own[0].definition.statement, own[0].definition.domain
            time = each((*statement.time, *[0] * depth)[:depth], (*params, *statement.variables))
            self._statements.append((Points(params, statement.variables, domain), time, own))

    def run(self, sizes: Sequence[int], pool: Pool, budget: Budget) -> dict[Cell, Write]:
        """The last write of each cell."""
        self._sizes, self._pool, self._budget = sizes, pool, budget
        self._memory: dict[Cell, Write] = {}
        self._slices: dict[Any, int] = {}
        self._calls: Counter[Hashable] = Counter()
        try:
            found = [(points.at(sizes, budget), time, steps) for points, time, steps in self._statements]
            budget.spend(sum(len(points) * step.cost for points, _, steps in found for step in steps))
            instances = [(time(point), point, steps) for points, time, steps in found for point in points]
            for _, point, steps in sorted(instances, key=itemgetter(0)):
                self._execute(point, steps)
        except ZeroDivisionError:
            raise UndecidedError("a subscript or a bound divides by zero") from None
        return self._memory

    def outer(self, cell: Cell) -> int:
        """What a result that the last run has not written holds."""
        own = self._definitions.is_outer(cell[0])
        return self._start(cell, None, self._definitions.start_of(cell[0]) if own else "input")

    def _start(self, cell: Cell, type: str | None, start: str) -> int:
        return self._starts.of(cell, start, self._sizes, self._pool, type)

    def _execute(self, point: tuple[int, ...], steps: Sequence[_Step]) -> None:
        writes, instance = [], point[len(self._params) :]
        self._slices = {}
        for definition, cells, index, value, _ in steps:
            for at in cells.at(point, self._budget):
                self._cell = definition.array, index(at)
                writes.append((self._cell, Write(value(at), definition.number, instance)))
        self._memory.update(writes)

    def _step(self, definition: Definition) -> _Step:
        names, cells = (*self._params, *definition.statement.variables), definition.cells
        value, inner = folded(definition.value), (*names, *cells.variables)
        if (
            definition.statement.kind in ("alloc", "free")
            and self._definitions.arrays[definition.array].local
        ):
            # Its extent may not be known. The rule on use after free looks after it.
            cells = Cells((), False, ())
            inner, value = names, Index(0, "")
        points = Points(names, cells.variables, cells.condition)
        cost = sum(1 for _ in parts(value))
        return _Step(definition, points, each(cells.index, inner), self._compiled(value, inner, names), cost)

    def _compiled(self, value: Any, names: Sequence[str], own: Sequence[str]) -> Evaluator:
        """`own` are the first of the names: those that a whole instance shares."""
        match value:
            case Literal(text, type):
                return lambda _: self._pool.make(NUMBER, type, detail=text)
            case Index(term):
                number = compiled(term, names)
                return lambda at: self._pool.make(NUMBER, "", detail=int(number(at)))
            case Load(array, index, type):
                return self._load(array, each(index, names), type)
            case Input(name, type):
                return lambda _: self._start((name, ()), type, "input")
            case Slice(cells, body):
                inner = (*own, *cells.variables)
                points = Points(own, cells.variables, cells.condition)
                return self._slice(points, self._compiled(body, inner, own), len(own))
            case Apply("select", (Index(term), *sides)):
                test, (then, otherwise) = (
                    compiled(term, names),
                    (self._compiled(s, names, own) for s in sides),
                )
                return lambda at: then(at) if test(at) else otherwise(at)
            case Apply(op, args, type):
                inputs = [self._compiled(arg, names, own) for arg in args]
                return lambda at: self._pool.make(op, type, tuple([arg(at) for arg in inputs]))
            case Outside(what):
                return lambda _: self._fetch(what)
        return lambda _: self._pool.unknown()

    def _load(self, array: str, index: Evaluator, type: str) -> Evaluator:
        blank = getattr(self._definitions.arrays[array], "blank", False)

        def load(at: Sequence[int]) -> int:
            write = self._memory.get(cell := (array, index(at)))
            if not write and blank and not any(name == array for name, _ in self._memory):
                return self._start(cell, type, "nothing")  # no thread can have set its copy yet
            return write.value if write else self._start(cell, type, self._definitions.start_of(array))

        return load

    def _slice(self, points: Points, body: Evaluator, count: int) -> Callable[[Sequence[int]], int]:
        def gather(at: Sequence[int]) -> int:
            if points not in self._slices:
                found = points.at(at[:count], self._budget)
                shape = tuple(point[count:] for point in found)
                self._slices[points] = self._pool.make(SLICE, "", tuple(map(body, found)), shape)
            return self._slices[points]

        return gather

    def _fetch(self, what: str) -> int:
        """An op that reads nothing may give something new each time that it writes a cell."""
        self._calls[key := (what, self._cell)] += 1
        return self._pool.make(SLICE, "", detail=(key, self._calls[key]))
