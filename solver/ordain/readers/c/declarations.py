"""Declarations and their initialisers."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from pycparser import c_ast

from ordain.model.values import Index, literal
from ordain.model.values import Literal as Number
from ordain.readers.c.aliases import names_memory, routes_to_pointers
from ordain.readers.c.calls import Calls
from ordain.readers.c.expressions import Expressions
from ordain.readers.c.outline import Outline
from ordain.readers.c.parse import Node, Unit, show, walk
from ordain.readers.execution import trees
from ordain.readers.execution.arithmetic import Arithmetic
from ordain.readers.execution.datatypes import (
    FUNCTION,
    VOID,
    ArrayOf,
    Integer,
    Plain,
    PointerTo,
    Record,
    Type,
    split,
)
from ordain.readers.execution.machine import Machine
from ordain.readers.execution.memory import ANYWHERE, NULL, Draft, Storage, Value
from ordain.readers.execution.places import Places


@dataclass
class Declarations:
    unit: Unit
    outline: Outline
    run: Machine
    places: Places
    arithmetic: Arithmetic
    expressions: Expressions
    calls: Calls
    starts_program = False
    """Whether this run began at `main`, where globals hold their initial values."""

    def describe(self, draft: Draft | None, text: str, value: Value) -> None:
        if draft:
            draft.text, draft.form, draft.operands = text, value.form, value.operands

    def declare(self, node: Node) -> None:
        lasting = not self.calls.frames or bool({"static", "extern"} & set(node.storage))
        kind: Literal["op", "test"] = "test" if self.run.counting else "op"
        with self.run.statement(node, kind) as draft:
            type = self.expressions.resolve(node.type)
            if type == FUNCTION:
                self.calls.prototypes[node.name] = node
                self.run.scope[node.name] = Value(FUNCTION, form=node.name)
            elif node.name and lasting:
                with self.run.changed(draft=None, watchers=[]):
                    self._declare_lasting(node, _completed(type, node.init))
            elif node.name:
                storage = self.run.storage(
                    self.run.key(node), node.name, _completed(type, node.init), "local"
                )
                self.run.scope[node.name] = storage
                self.clear(storage)
                storage.undefined = True
                if node.init:
                    value = self._initialise(storage, node.init)
                    self.describe(draft, f"{node.name} = {show(node.init)}", value)

    def clear(self, storage: Storage) -> None:
        """Leaves a new variable without a value."""
        self.run.forget(storage.family())
        if isinstance(storage.type, PointerTo):
            self.run.state.values[storage] = NULL

    def _declare_lasting(self, node: Node, type: Type) -> None:
        name, in_function = node.name, bool(self.calls.frames) and "static" in node.storage
        storage = self.run.storage(
            ("static", node) if in_function else ("global", name), name, type, "global"
        )
        self.run.scope[name] = storage
        constant = "const" in node.quals and not isinstance(type, PointerTo)
        static = "static" in node.storage
        for fact, holds in (("static", static), ("threadprivate", "_Thread_local" in node.storage)):
            if holds:
                self.run.mark(fact, storage)
        unchanged = name not in self.outline.changed
        if node.init and (constant or (unchanged and static and isinstance(type, Integer))):
            self.run.mark("constant", storage)
        at_start = self.starts_program and not in_function
        known = at_start or constant or (unchanged and (static or not isinstance(type, Integer)))
        if node.init and known:
            tree = self._initialise(storage, node.init, is_table=at_start or constant or static).tree
            if (constant or (static and unchanged)) and isinstance(type, Plain) and tree:
                self.run.constants[storage] = tree
            if not (at_start or constant or static):  # another file may have changed it
                self.run.forget(s for s in storage.family() if isinstance(s.cell, Integer))
                self.places.trusted |= {
                    s: "other code" for s in storage.family() if isinstance(s.cell, PointerTo)
                }
        elif isinstance(type, Integer) and not node.init and "extern" not in node.storage:
            starts_at_zero = at_start or (static and unchanged)
            if starts_at_zero and storage not in self.run.state.values and name not in self.unit.variables:
                self.run.state.values[storage] = 0
        if at_start or constant:
            return
        routes = set(routes_to_pointers(name, type))
        redirected = routes & self.outline.redirected
        variables = [n for n, meaning in self.run.scope.items() if isinstance(meaning, Storage)]
        if routes and node.init and not known and names_memory(node.init, variables):
            redirected = routes
        if isinstance(type, PointerTo) and (name in redirected or (node.init and not known)):
            self.run.state.values[storage] = ANYWHERE
        elif redirected:
            self.run.mark("entangled", storage)

    def _initialise(self, storage: Storage, node: Node, is_table: bool = True) -> Value:
        place = self.places.place_of(storage)
        if not isinstance(node, c_ast.InitList) and not isinstance(storage.type, ArrayOf):
            return self.expressions.assign(place, self.expressions.evaluate(node))
        values = self._fill(place, node)
        numbers = tuple(value.term for value in values if isinstance(value.term, int))
        flat = isinstance(storage.type, ArrayOf) and isinstance(cell := storage.type.target, Integer)
        in_order = not any(isinstance(part, c_ast.NamedInitializer) for part in walk(node))
        if in_order and storage.origin == "global" and self.run.marked("constant", storage):
            storage.reals = _reals(storage.type, values)
        if (
            flat
            and is_table
            and in_order
            and len(numbers) == len(values)
            and storage.name in self.outline.only_looked_up
        ):
            converted = (self.arithmetic.convert(value, cell).term for value in values)
            storage.table = tuple(number for number in converted if isinstance(number, int))
        return self.places.unknown(VOID, "{} = " + _skeleton(node), Value(VOID, form=storage.name), *values)

    def _fill(self, place: Value, node: Node) -> list[Value]:
        """Runs an initialiser in braces. Only a struct's own scalars keep their values."""
        parts = node.exprs if isinstance(node, c_ast.InitList) else [node]
        for leaf in self.places.leaves(place):
            self.places.store(leaf, self.places.unknown(leaf.type, "initial"))
        self._note_zeros(place, node)
        fields = list(place.type.fields.items()) if isinstance(place.type, Record) else []
        values: list[Value] = []
        for part in parts:
            if isinstance(part, c_ast.NamedInitializer):
                names = [name for name, _ in fields]
                chosen = getattr(part.name[0], "name", None) if len(part.name) == 1 else None
                fields, part = fields[names.index(chosen) :] if chosen in names else [], part.expr
            if isinstance(part, c_ast.InitList):
                values += self._parts(part)
            else:
                values.append(self.expressions.evaluate(part))
                if fields and isinstance(fields[0][1], Integer | PointerTo):
                    with self.run.changed(draft=None):
                        self.expressions.assign(self.places.member(place, fields[0][0]), values[-1])
                elif fields and isinstance(fields[0][1], ArrayOf | Record):
                    fields = []  # its braces are left out, so the count of members is lost
            fields = fields[1:]
        return values

    def _note_zeros(self, place: Value, node: Node) -> None:
        """`= {0}` sets every cell of an array of numbers, so the write just made has a value."""
        cell, touches = (
            trees.type_name(split(place.type)[1]),
            self.run.draft.touches if self.run.draft else [],
        )
        zeros = all(
            isinstance(n, c_ast.InitList) or re.fullmatch(r"0(\.0*f?)?", getattr(n, "value", ""))
            for n in walk(node)
        )
        if zeros and cell != "?" and isinstance(place.type, ArrayOf) and touches and not self.run.state.dead:
            touches[-1] = replace(touches[-1], value=trees.cast(Index(0, "i32"), cell), whole=True)

    def _parts(self, node: Node) -> list[Value]:
        if isinstance(node, c_ast.NamedInitializer):
            return self._parts(node.expr)
        if isinstance(node, c_ast.InitList):
            return [value for part in node.exprs for value in self._parts(part)]
        return [self.expressions.evaluate(node)]


def _reals(type: Type, values: Sequence[Value]) -> tuple[Number, ...]:
    """The members of an array of floating-point numbers, if each is a plain constant."""
    cell = trees.type_name(type.target) if isinstance(type, ArrayOf) else "?"
    numbers = [trees.constant(trees.tree_of(value)) for value in values]
    known = cell in ("f32", "f64") and None not in numbers
    return tuple(literal(number, cell) for number in numbers if known and number is not None)


def _skeleton(initialiser: Node) -> str:
    """The braces and designators of an initialiser, with a hole for each value."""
    if isinstance(initialiser, c_ast.NamedInitializer):
        designator = ".".join(map(show, initialiser.name)).replace("{", "{{").replace("}", "}}")
        return f"{designator}: {_skeleton(initialiser.expr)}"
    if isinstance(initialiser, c_ast.InitList):
        return f"({', '.join(map(_skeleton, initialiser.exprs))})"
    return "{}"


def _completed(type: Type, initialiser: Node) -> Type:
    """`int a[] = {1, 2}` has two members."""
    if isinstance(type, ArrayOf) and type.extent is None and isinstance(initialiser, c_ast.InitList):
        simple = not isinstance(type.target, ArrayOf | Record)
        if simple and not any(isinstance(part, c_ast.NamedInitializer) for part in initialiser.exprs):
            return replace(type, extent=len(initialiser.exprs))
    return type
