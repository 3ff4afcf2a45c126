"""The state of one pass over a function: its values, and the statements so far.

A load is first issued as a statement that copies its cell to a temporary, and values refer to that statement.
Where it is used in the same block with no write to its array between, the user reads the cell itself, which
then holds the same value. Temporaries and loads that nothing needs any more are dropped at the end.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from ordain.model import terms, values
from ordain.model.errors import InputError, Position
from ordain.model.files import MAX_RANK
from ordain.model.program import Access, Array, Body, Statement
from ordain.model.program_builder import Nesting, ProgramBuilder
from ordain.model.terms import Formula, Opaque, Term, Var
from ordain.model.values import Apply, Expression, Index, Input, Literal, Read, Store, Unknown
from ordain.readers.execution.assemble import renumbered
from ordain.readers.execution.layout import Temporary
from ordain.readers.execution.machine import MAX_STATEMENTS
from ordain.readers.mlir.sizes import Sizes
from ordain.readers.mlir.syntax.tree import DYNAMIC, Operation, Type, Value

_MAX_EXPRESSION = 100
"""A longer value is kept in a temporary, so that values which are used twice do not double."""
_FOLDS = ("+", "*", "min", "max")


class NotModelledError(Exception):
    """Ends the reading of a function. The message is its gap."""


class Scalar(NamedTuple):
    type: str
    value: Expression
    """Each `Read` in it has the number of a load's statement."""
    term: Term | None = None
    """Its signed value, or for an `i1` its formula, where that does not depend on data."""


@dataclass(frozen=True)
class Cell:
    array: str
    index: tuple[Term, ...]
    sources: tuple[Expression, ...] = ()
    """The data that the index depends on."""
    bounds: tuple[Access, ...] = ()
    """The view that it must lie in."""
    when: Formula = True
    """What is assumed of the index."""


@dataclass
class _Load:
    cell: Cell
    at: Nesting
    writes: int
    """How many statements had written the array."""
    temporary: Cell
    optional: bool
    """Whether it can be left out if nothing needs its temporary."""
    needed: bool = False


def value_type(type: Type) -> str:
    return {"index": "i64", "i1": values.TRUTH}.get(str(type), str(type))


def stem(value: Value) -> str:
    """A name such as `%arg0` or `%3` as an identifier."""
    name = re.sub(r"\W", "_", value.name[1:])
    return name if name[:1].isalpha() else f"v{name}"


@dataclass
class Run:
    op: Operation
    """The operation that is being read."""
    sizes: Sizes = field(default_factory=Sizes)
    builder: ProgramBuilder = field(default_factory=ProgramBuilder)
    env: dict[Value, Any] = field(default_factory=dict)
    reserved: set[str] = field(default_factory=set)
    """Names that no local array or loop variable may take."""
    order_gaps: list[str] = field(default_factory=list)
    incomparable: list[str] = field(default_factory=list)
    """The gaps that matter only where two versions are compared."""
    regrouped: list[str] = field(default_factory=list)
    """The floating-point reductions whose order is left open."""
    _loads: dict[int, _Load] = field(default_factory=dict)
    _writes: Counter[str] = field(default_factory=Counter)

    @property
    def line(self) -> int:
        return self.op.position.line

    @property
    def counters(self) -> tuple[Term, ...]:
        return tuple(Var(loop.variable) for loop in self.builder.at.loops)

    def not_modelled(self, what: str = "") -> NotModelledError:
        return NotModelledError(f"line {self.line}: {self.op.name}{f' {what}' * bool(what)} is not modelled")

    def sure(self, claim: Formula) -> bool:
        return self.sizes.sure(self.builder.at.domain, claim)

    def require(self, claim: Formula, otherwise: str) -> None:
        """For a condition without which the operation is undefined."""
        if not self.sizes.require(self.builder.at.domain, claim):
            raise self.not_modelled(otherwise)

    # Values

    def lookup(self, value: Value) -> Any:
        if value not in self.env:
            raise InputError(f"{value.name} is not defined here", self.op.position)
        return self.env[value]

    def scalar(self, value: Value) -> Scalar:
        if not isinstance(found := self.lookup(value), Scalar):
            raise self.not_modelled("of a memref")
        return found

    def integers(self, operands: Sequence[Value], type: Type = "index") -> list[Term]:
        self.op.expect(all(value.type == type for value in operands), f"operands of type {type}")
        found = [self.scalar(value).term for value in operands]
        return [Opaque(v.name, self.line) if term is None else term for v, term in zip(operands, found)]

    def filled(self, sizes: Sequence[int], operands: Sequence[Value]) -> tuple[Term, ...]:
        self.op.expect(sizes.count(DYNAMIC) == len(operands), "one operand for each dynamic size")
        given = iter(self.integers(operands))
        return tuple(next(given) if size == DYNAMIC else size for size in sizes)

    def sources(self, operands: Iterable[Value]) -> tuple[Expression, ...]:
        return tuple(scalar.value for scalar in map(self.scalar, operands) if scalar.term is None)

    def check_types(self, names: Sequence[Value], results: Sequence[Any]) -> None:
        fits = [name.type for name in names] == [result.type for result in results]
        self.op.expect(fits, f"values of the types ({', '.join(str(r.type) for r in results)})")

    def bind(self, names: Sequence[Value], results: Sequence[Any]) -> None:
        self.check_types(names, results)
        for name, result in zip(names, results):
            if isinstance(result, Scalar) and sum(1 for _ in values.parts(result.value)) > _MAX_EXPRESSION:
                self.store(cell := self.temporary(stem(name)), result.value)
                result = self.load(cell, result.type, name)._replace(term=result.term)
            self.env[name] = result

    # Statements

    def fresh(self, name: str) -> str:
        taken = {*self.reserved, *self.sizes.params, *(loop.variable for loop in self.builder.at.loops)}
        chosen, number = name, 1
        while chosen in taken or chosen in self.builder.arrays:
            number += 1
            chosen = f"{name}_{number}"
        return chosen

    @contextmanager
    def looping(
        self, counter: Var, holds: Formula, where: Position, parallel: bool = False
    ) -> Iterator[None]:
        if len(self.counters) >= MAX_RANK // 2:
            raise self.not_modelled(f"within {MAX_RANK // 2} loops")
        builder, place = self.builder, {"line": where.line, "column": where.column}
        with (
            builder.inside(branches=() if terms.is_opaque(holds) else builder.at.branches),
            builder.looping(counter.name, holds, counter, parallel=parallel, **place),
        ):
            yield

    def branch(self, holds: Formula, tests: tuple[int, ...], side: bool) -> AbstractContextManager[None]:
        """One side of a condition. The last test decides it, if it is new."""
        at = self.builder.at
        if tests == at.tests:
            return self.builder.inside(holds)
        followed = at.branches or not terms.is_opaque(at.domain)
        branches = (*at.branches, (tests[-1], side)) if followed else ()
        return self.builder.inside(holds, tests=tests, branches=branches)

    def local(self, name: str, shape: tuple[Term | None, ...] = ()) -> Array:
        """An array of which each iteration of the enclosing loops has its own."""
        name, copies = self.fresh(name), len(self.counters)
        self.builder.arrays[name] = Temporary(
            name,
            (None,) * copies + shape,
            line=self.line,
            local=True,
            observable=False,
            variable=name,
            copies=copies,
        )
        return self.builder.arrays[name]

    def temporary(self, name: str) -> Cell:
        return Cell(self.local(name).name, self.counters)

    def load(self, cell: Cell, type: Type, name: Value, optional: bool = False) -> Scalar:
        temporary = self.temporary(stem(name))
        reading = _Reading(self)
        value = reading.read(cell, value_type(type))
        number = self._issue(reading, temporary, value)
        self._loads[number] = _Load(cell, self.builder.at, self._writes[cell.array], temporary, optional)
        return Scalar(str(type), Read(number, value.type))

    def store(self, cell: Cell, value: Expression, mode: Any = "write") -> None:
        reading = _Reading(self)
        self._issue(reading, cell, reading.resolved(value), mode)

    def test(self, sources: Sequence[Expression], decides: bool = False) -> tuple[int, ...]:
        """The tests around what comes next, with one more if that depends on these data.

        With `decides`, the one source is the truth value that the test finds.
        """
        if not sources:
            return self.builder.at.tests
        reading = _Reading(self)
        found = list(map(reading.resolved, sources))
        text = ", ".join(_shown(value, reading.accesses) for value in found)
        outcome = found[0] if decides else None
        return (*self.builder.at.tests, self.issue(reading.accesses, kind="test", text=text, outcome=outcome))

    def issue(self, accesses: Sequence[Access], **rest: Any) -> int:
        if len(self.builder.statements) >= 4 * MAX_STATEMENTS:
            raise self.not_modelled(f"after {4 * MAX_STATEMENTS:,} loads and stores")
        self._writes.update(access.array for access in accesses if access.mode in ("write", "atomic"))
        return self.builder.issue("", self.line, accesses, column=self.op.position.column, **rest)

    def _issue(self, reading: _Reading, cell: Cell, value: Expression, mode: Any = "write") -> int:
        target, accesses = reading.touch(mode, cell), reading.accesses
        known = mode == "write" and not any(map(terms.is_opaque, cell.index))
        text = f"{_shown(Read(target, ''), accesses)} = {_shown(value, accesses)};"
        body = Body(reduction=_reduction(value, accesses, accesses[target]) if known else "")
        return self.issue(accesses, stores=(Store(target, value),) * known, text=text, body=body)

    def finish(self) -> None:
        """Drops what is not needed, and names the statements."""
        kept: list[Statement] = []
        positions, counts = {}, Counter[str]()
        for number, statement in enumerate(self.builder.statements):
            if (load := self._loads.get(number)) and not load.needed:
                del self.builder.arrays[load.temporary.array]
                if load.optional:
                    continue
                text = statement.text.partition(" = ")[2]
                statement = replace(statement, accesses=statement.accesses[:-1], stores=(), text=text)
            positions[number], letter = len(kept), "T" if statement.kind == "test" else "S"
            tests = tuple(positions[test] for test in statement.tests)
            branches = tuple((positions[test], side) for test, side in statement.branches)
            kept.append(replace(statement, name=f"{letter}{counts[letter]}", tests=tests, branches=branches))
            counts[letter] += 1
        self.builder.statements = list(renumbered(kept))

    def cell_of(self, number: int) -> Cell:
        """Where a statement that is issued now finds the value of a load."""
        load = self._loads[number]
        if load.at == self.builder.at and load.writes == self._writes[load.cell.array]:
            load.optional = True
            return load.cell
        load.needed = True
        return load.temporary


class _Reading:
    """The accesses of a statement in the making."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self.accesses: list[Access] = []
        self._seen: dict[int, Expression] = {}

    def resolved(self, value: Expression) -> Expression:
        return values.with_leaves(value, self._leaf)

    def _leaf(self, leaf: Expression) -> Expression:
        if not isinstance(leaf, Read):
            return leaf
        if leaf.access not in self._seen:
            self._seen[leaf.access] = self.read(self._run.cell_of(leaf.access), leaf.type)
        return self._seen[leaf.access]

    def read(self, cell: Cell, type: str) -> Expression:
        position = self.touch("read", cell)
        if any(map(terms.is_opaque, cell.index)):
            return Unknown(f"a cell of {cell.array} that data chooses", type)
        return Read(position, type)

    def touch(self, mode: Any, cell: Cell) -> int:
        for source in cell.sources:
            self.resolved(source)
        access = Access.at(mode, cell.array, cell.index)
        access = replace(access, cells=terms.conj(access.cells, cell.when))
        self.accesses += [bound for bound in cell.bounds if bound not in self.accesses]
        if mode != "read" or access not in self.accesses:
            self.accesses.append(access)
        return self.accesses.index(access)


def _reduction(value: Expression, accesses: Sequence[Access], target: Access) -> str:
    """The operator, where a value only folds something else into the cell that it is written to."""
    own = [k for k, access in enumerate(accesses) if access.array == target.array and access.mode == "read"]
    if not (isinstance(value, Apply) and value.op in _FOLDS and len(own) == 1):
        return ""
    old = Read(own[0], value.type)
    folds = old in value.args and list(values.parts(value)).count(old) == 1
    return value.op if folds and accesses[own[0]].index == target.index else ""


def _shown(value: Expression, accesses: Sequence[Access], inner: bool = False) -> str:
    match value:
        case Read(position):
            return accesses[position].array + "".join(
                f"[{terms.show(i)}]" for i in accesses[position].index or ()
            )
        case Index(term):
            return terms.show(term, 7 * inner)
        case Literal(text) | Input(text):
            return text
        case Apply(op, (a, b)) if not op[0].isalpha() and op[0] != "@":
            text = f"{_shown(a, accesses, True)} {op} {_shown(b, accesses, True)}"
            return f"({text})" if inner else text
        case Apply(op, args, type):
            return f"{type if op == 'cast' else op}({', '.join(_shown(arg, accesses) for arg in args)})"
    return "?"
