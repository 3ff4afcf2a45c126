"""A program as definitions: for each write, where and when it is made, and its value in terms of loads."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ordain.model import terms
from ordain.model.program import Access, Array, Program, Statement
from ordain.model.terms import Formula, Op, Term, Var, conj, conjuncts
from ordain.model.values import TRUTH, Apply, Index, Input, Read, Unknown, parts, with_leaves
from ordain.readers.c import Temporary

KERNEL, ACCUMULATE = "op ", "accumulate"
"""How the name of an uninterpreted function starts, and the commutative update of an `op`'s atomics."""


@dataclass(frozen=True)
class Load:
    array: str
    index: tuple[Term, ...]
    type: str = ""


@dataclass(frozen=True)
class Outside(Unknown):
    """What an op that reads nothing brings in."""


@dataclass(frozen=True)
class Cells:
    """The cells `index`, for the values of `variables` that meet a condition. Those start from zero."""

    variables: tuple[str, ...]
    condition: Formula
    index: tuple[Term, ...]


@dataclass(frozen=True)
class Slice:
    """The values of `body` over some cells, as one argument of a kernel."""

    cells: Cells
    body: Any
    type: str = ""


@dataclass(frozen=True, eq=False)
class Definition:
    """One write of a statement. Each has a position in it, and a later one wins."""

    statement: Statement
    number: int
    position: int
    domain: Formula
    array: str
    cells: Cells
    value: Any
    """An Expression with a Load for each Read, and perhaps with Slices."""


class Definitions:
    """What is not known is a write of an Unknown to every cell that it may reach."""

    def __init__(self, program: Program, apart: Collection[str] = ()) -> None:
        self.program, self._apart = program, apart
        self.arrays = {array.name: array for array in program.arrays if array.kind == "buffer"}
        self.all = [d for number, s in enumerate(program.statements) for d in self._of(number, s)]
        self.types: dict[str, set[str]] = defaultdict(set)
        self.writers: dict[str, list[Definition]] = defaultdict(list)
        for definition in self.all:
            self.writers[definition.array].append(definition)
            if not isinstance(definition.value, Unknown):
                self.types[definition.array].add(definition.value.type)
            for load in loads(definition.value):
                self.types[load.array].add(load.type)
            for part in (part for part in parts(definition.value) if isinstance(part, Input)):
                self.types[part.name].add(part.type)

    def start_of(self, name: str) -> str:
        """What an array holds at first: an "input", "nothing", or what is "unknown"."""
        array = self.arrays[name]
        if array.local:
            return "nothing"
        return "unknown" if isinstance(array, Temporary) or name in self._apart else "input"

    def is_outer(self, name: str) -> bool:
        """Whether this version's array of a name is the one that outlives it."""
        return name in self.arrays and not isinstance(self.arrays[name], Temporary)

    def _of(self, number: int, statement: Statement) -> Iterator[Definition]:
        if not statement.computes:
            return
        domain = _exact(statement.domain)
        for position, array, cells, value in self._writes(number, statement):
            if terms.is_opaque(conj(cells.condition, *(terms.eq(i, 0) for i in cells.index))):
                value = Unknown(f"where {array} is written")
                cells = self._widest(statement.accesses[position], position)
            elif terms.is_opaque(statement.domain):
                value = self._guarded(statement, value, Load(array, cells.index, value.type))
            yield Definition(statement, number, position, domain, array, cells, value)

    def _writes(self, number: int, statement: Statement) -> Iterator[tuple[int, str, Cells, Any]]:
        accesses = [(k, a, self._cells(a, k)) for k, a in enumerate(statement.accesses) if a.mode != "index"]
        if statement.kind in ("alloc", "free"):
            for position, access, cells in accesses:
                yield (
                    position,
                    access.array,
                    cells,
                    Unknown(f"what {statement.kind} leaves in {access.array}"),
                )
            return
        if statement.body.kind == "kernel":
            yield from self._of_kernel(statement, accesses)
            return
        stores = dict(statement.stores)
        for position, access, cells in accesses:
            if access.mode == "write" or position in stores or (access.mode == "atomic" and not stores):
                value = stores.get(position, Unknown(f"what is written to {access.array}"))
                yield position, access.array, cells, self._loaded(value, statement, cells)
        if statement.outcome:
            index = tuple(map(Var, statement.variables))
            name = _outcome(number)
            self.arrays[name] = Array(name, (None,) * len(index), local=True, observable=False)
            cells = Cells((), True, index)
            yield len(statement.accesses), name, cells, self._loaded(statement.outcome, statement, cells)

    def _of_kernel(
        self, statement: Statement, accesses: Sequence[tuple[int, Access, Cells]]
    ) -> Iterator[tuple[int, str, Cells, Any]]:
        """Each cell gets an uninterpreted function of its place among the writes, and of all that is read."""
        name = KERNEL + statement.body.form
        writes = [each for each in accesses if each[1].mode != "read"]
        arguments: list[Any] = [Index(term, "") for term in statement.body.operands]
        arguments += [_slice(c, Load(a.array, c.index)) for _, a, c in accesses if a.mode == "read"]
        if writes and not any(access.mode == "read" for _, access, _ in accesses):
            arguments.append(Outside(f"what {statement.name} brings in"))
        if effect := effect_of(statement):
            self.arrays[effect] = Array(effect, ())
            writes = [(len(statement.accesses), Access.at("atomic", effect, ()), Cells((), True, ()))]
        shapes = [_slice(_primed(cells), Index(0, "")) for _, _, cells in writes]
        for count, (position, access, cells) in enumerate(writes):
            place = (Index(count, ""), *(Index(Var(offset), "") for offset in cells.variables))
            value = Apply(name, (Apply("place", (*place, *shapes), ""), *arguments), "")
            if access.mode == "atomic":
                value = _applied(ACCUMULATE, "", Load(access.array, cells.index), value)
            yield position, access.array, cells, value

    def _guarded(self, statement: Statement, value: Any, kept: Load) -> Any:
        """A write under conditions on data, as one that otherwise writes back what the cell holds."""
        if not statement.branches:
            return Unknown("whether this runs")
        otherwise = Index(False, TRUTH) if kept.array.startswith("outcome.") else kept
        branches = statement.branches[
            self._confined(kept.array) : len(statement.branches) - self._mended(statement, kept)
        ]
        for number, side in reversed(branches):
            test = self.program.statements[number]
            if not test.outcome:
                return Unknown("whether this runs")
            outcome = Load(_outcome(number), tuple(map(Var, statement.variables[: len(test.loops)])), TRUTH)
            value = _applied(
                "select", value.type, outcome, *((value, otherwise) if side else (otherwise, value))
            )
        return value

    def _mended(self, statement: Statement, kept: Load) -> bool:
        """Whether the `else` of its innermost branch sets the same cell before it reads any of the array.

        The write then need not ask about that branch: what it leaves on the wrong side is never seen.
        """
        *outer, (test, side) = statement.branches
        loops, other = self.program.statements[test].loops, (*outer, (test, False))
        for later in self.program.statements if side and statement.loops == loops else ():
            uses = [a for a in later.accesses if a.array == kept.array and (test, False) in later.branches]
            if any(access.mode != "write" for access in uses):
                break
            wherever = set(conjuncts(_exact(later.domain))) <= set(conjuncts(statement.domain))
            if (
                Access.at("write", kept.array, kept.index) in uses
                and (later.branches, later.loops) == (other, loops)
                and wherever
            ):
                return True
        return False

    def _confined(self, name: str) -> int:
        """How many branches enclose every use of a variable that each run of them has to itself.

        Where they are not taken nothing sees it, so its writes need not ask.
        """
        array, statements = self.arrays[name], self.program.statements
        uses = [(s, a.index) for s in statements for a in s.accesses if a.array == name]
        if not uses or not array.local or array.observable:
            return 0
        first = uses[0][0].branches
        for count, (number, _) in enumerate(first):
            own = tuple(map(Var, statements[number].variables))
            if any(
                s.branches[: count + 1] != first[: count + 1] or i is None or i[: len(own)] != own
                for s, i in uses
            ):
                return count
        return len(first)

    def _loaded(self, value: Any, statement: Statement, target: Cells) -> Any:
        def change(leaf: Any) -> Any:
            if isinstance(leaf, Index) and terms.is_opaque(leaf.term):
                return Unknown(f"`{terms.show(leaf.term)[:40]}`", leaf.type)
            if not isinstance(leaf, Read):
                return leaf
            access = statement.accesses[leaf.access]
            cells = (
                self._cells(access, leaf.access) if access.index is None else Cells((), True, access.index)
            )
            if any(map(terms.is_opaque, cells.index)) or len(cells.variables) not in (
                0,
                len(target.variables),
            ):
                return Unknown(f"which cell of {access.array} is read", leaf.type)
            same = dict(zip(cells.variables, map(Var, target.variables)))
            match self.arrays[access.array].initial, cells.index:
                case table, (int(position),) if 0 <= position < len(table):
                    return table[position]
            return Load(access.array, tuple(terms.substitute(i, same) for i in cells.index), leaf.type)

        return with_leaves(value, change)

    def _cells(self, access: Access, position: int) -> Cells:
        """An axis that is not one point counts from its lower bound, so that moved slices are alike."""
        if access.index is not None and not any(map(terms.is_opaque, access.index)):
            rest = access.cells != Access.at(access.mode, access.array, access.index).cells
            if not rest:
                return Cells((), True, access.index)
        axes = terms.ys(len(self.arrays[access.array].shape))
        facts: list[Any] = [
            (*p.args, p.op) for p in conjuncts(access.cells) if isinstance(p, Op) and p.op in ("==", "<=")
        ]
        names = {y.name for y in axes}
        variables, index = [], []
        for y in axes:
            points = [b for a, b, op in facts if op == "==" and a == y and not terms.variables(b) & names]
            starts = [a for a, b, op in facts if op == "<=" and b == y and not terms.variables(a) & names]
            if points:
                index.append(points[0])
            else:
                variables.append(offset := f"offset.{position}.{y.name}")
                index.append(terms.add(starts[0] if starts else 0, Var(offset)))
        condition = terms.substitute(access.cells, {y.name: i for y, i in zip(axes, index)})
        return Cells(tuple(variables), condition, tuple(index))

    def _widest(self, access: Access, position: int) -> Cells:
        return self._cells(replace(access, cells=_exact(access.cells), index=None), position)


def effect_of(statement: Statement) -> str:
    """An op that writes nothing must be there for some effect, so its calls are a result of this name."""
    idle = statement.body.kind == "kernel" and all(a.mode in ("read", "index") for a in statement.accesses)
    return f"the effect of {statement.name}" if idle and statement.kind == "op" else ""


def inputs_of(program: Program) -> Iterator[str]:
    for statement in program.statements:
        for value in filter(None, (statement.outcome, *(store.value for store in statement.stores))):
            yield from (part.name for part in parts(value) if isinstance(part, Input))


def loads(value: Any) -> Iterator[Load]:
    for part in parts(value):
        if isinstance(part, Load):
            yield part
        elif isinstance(part, Slice):
            yield from loads(part.body)


def _applied(op: str, type: str, *args: Any) -> Apply:
    return Apply(op, args, type)


def _slice(cells: Cells, body: Any) -> Any:
    unsure = terms.is_opaque(cells.condition) or any(map(terms.is_opaque, cells.index))
    return Unknown("which cells are touched") if unsure else Slice(cells, body)


def _primed(cells: Cells) -> Cells:
    """The same offsets under other names, for use where these are taken."""
    names = {name: Var(f"{name}'") for name in cells.variables}
    return Cells(tuple(var.name for var in names.values()), terms.substitute(cells.condition, names), ())


def _exact(formula: Formula) -> Formula:
    return conj(*(part for part in conjuncts(formula) if not terms.is_opaque(part)))


def _outcome(number: int) -> str:
    return f"outcome.{number}"
