"""Calls: a function of the file is run in place, and any other may change whatever it can reach."""

from __future__ import annotations

import re
from collections import ChainMap
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

from pycparser import c_ast

from ordain.model import terms
from ordain.model.program import Call
from ordain.model.terms import Formula
from ordain.model.values import Expression, Unknown, integer_range
from ordain.readers.c import library
from ordain.readers.c.aliases import shared_memory
from ordain.readers.c.expressions import Expressions
from ordain.readers.c.outline import Outline, has_effect, parameters
from ordain.readers.c.parse import Node, show
from ordain.readers.execution import trees
from ordain.readers.execution.arithmetic import Arithmetic
from ordain.readers.execution.datatypes import (
    DOUBLE,
    FUNCTION,
    INT,
    LONG,
    STRING,
    UNKNOWN,
    VOID,
    ArrayOf,
    Integer,
    PointerTo,
    Record,
    Type,
    common,
    size_of,
)
from ordain.readers.execution.machine import Machine, Scoped
from ordain.readers.execution.memory import ANYWHERE, NULL, Address, Region, State, Storage, Value
from ordain.readers.execution.places import Places

MAX_CALLS = 2000
"""How many calls one pass follows."""
MAX_CALL_DEPTH = 12
_STREAM = Record("struct FILE")


@dataclass
class Frame:
    function: Node
    start: State
    key: Hashable
    region: Region | None
    result: Storage | None = None
    returns: list[State] = field(default_factory=list)
    labelled: bool = False
    irregular: bool = False
    """Control may leave a loop, or reach a label, with values that were not followed."""


class Bodies(Protocol):
    def run_function(self, frame: Frame) -> None: ...
    def leave_program(self) -> None: ...


@dataclass
class Calls(Scoped):
    outline: Outline
    run: Machine
    places: Places
    arithmetic: Arithmetic
    expressions: Expressions
    statements: Bodies = field(init=False)

    def __post_init__(self) -> None:
        self.frames: list[Frame] = []
        self.prototypes: dict[str, Node] = {}
        self.entered: set[str] = set()
        self.skipped: set[str] = set()
        self.arguments: list[tuple[str, int, list[Value]]] = []
        """The function, line and arguments of each call that was not followed."""
        self.exits = 0
        self._followed_calls = 0

    def call(self, node: Node) -> Value:
        arguments = node.args.exprs if node.args else []
        if not isinstance(node.name, c_ast.ID) or isinstance(self.run.scope.get(node.name.name), Storage):
            self.expressions.evaluate(node.name)
            values = list(map(self.expressions.evaluate, arguments))
            for candidate in sorted(self.outline.callbacks):
                self._hand_over(candidate, values)
            return self._foreign(node, show(node.name), values, anything=True)
        name = node.name.name
        if name in self.outline.functions:
            return self._local(node, self.outline.functions[name], arguments)
        values = [self.expressions.evaluate(a) for a in arguments if not isinstance(a, c_ast.Typename)]
        if name in library.CUSTOMARY and name in self.prototypes:
            self.run.assumptions.append(f"{name} is assumed to do what its name says")
            declared = [p for p in self.prototypes[name].type.args or () if hasattr(p, "type")]
            if len(declared) == len(values):
                types = [self.expressions.resolve(p.type) for p in declared]
                values = list(map(self.arithmetic.convert, values, types))
        if name in library.FORMATS and _may_count(values[library.FORMATS[name] :]):
            return self._foreign(node, name, values, anything=False)
        if name in library.PURE_REAL | library.PURE_INTEGER | library.OUTPUT | library.FILLERS:
            return self._library(name, values)
        if name in library.SECOND_RESULTS:
            return self._with_second_results(name, values)
        if name == "realloc" and values and values[0].address != NULL:
            self._library("free", values[:1])
            self.run.mark("entangled", self.run.storage(self.run.key(node), "", VOID, "heap"))
        if name == "calloc":
            self.run.not_comparable("the clearing of new memory")
        if name in library.ALLOCATORS:
            place = library.SIZE_IN_BYTES.get(name, len(values))
            return self._allocate(node, values[place].term if place < len(values) else None)
        if name == "posix_memalign" and values:
            self.places.store(
                self.places.target(replace(values[0], type=self._slot(values[0]))), self._allocate(node)
            )
        elif name == "__builtin_assume" and values:
            if not terms.is_opaque(
                truth := terms.disj(terms.negate(self.run.when), self.arithmetic.truth(values[0]))
            ):
                for fact in terms.conjuncts(truth):
                    self.run.require(fact, "what is assumed here may not hold")
            else:
                self.run.assumptions.append(
                    f"the `__builtin_assume` at line {self.run.line} is assumed to hold"
                )
        elif name == "assert" and values:
            self._assert(arguments[0], self.arithmetic.truth(values[0]))
        elif name in library.EXITS:
            self.statements.leave_program()
        else:
            return self._foreign(node, name, values, anything=bool(self.outline.callbacks))
        return self.places.unknown(INT, name)

    def not_followed(self, names: Iterable[str]) -> None:
        for name in self.outline.functions.keys() & names:
            self.skipped |= self.outline.reached_from(name)

    def _assert(self, node: Node, truth: Formula) -> None:
        assumption = f"the assert at line {self.run.line} is assumed to be checked: NDEBUG is not defined"
        if has_effect(node, self.outline.functions) or (truth is False and not self.run.region):
            self.run.assumptions.append(assumption)
        if not self.run.region:
            self.run.rely(truth, assumption)
            self.run.assume(truth)
        elif self.run.region.scop and not self.run.sure(truth):
            self.run.assumptions.append(f"the assert at line {self.run.line} is assumed not to fail")

    def _with_second_results(self, name: str, values: Sequence[Value]) -> Value:
        for place in (
            self.places.target(v) for k, v in enumerate(values) if k in library.SECOND_RESULTS[name]
        ):
            self.places.store(place, self.places.unknown(place.type, name))
        return self.places.unknown(DOUBLE, f"{name}({', '.join(['{}'] * len(values))})", *values)

    def _slot(self, pointer: Value) -> Type:
        """The type of `&p` before it was cast to `void **`."""
        storage = pointer.address and pointer.address.storage
        return PointerTo(storage.cell) if storage and storage.cell else pointer.type

    def _allocate(self, node: Node, size: terms.Term | None = None) -> Value:
        storage = self.run.storage(self.run.key(node), "", VOID, "heap")
        storage.cell, storage.undefined, storage.size = None, True, size
        self.run.forget(list(storage.family())[1:])
        self.run.state.values[storage] = self.run.opaque("new memory")
        return Value(PointerTo(VOID), address=Address(storage), fresh=True)

    def _library(self, name: str, values: Sequence[Value]) -> Value:
        if name in library.OUTPUT | library.CLOCKS and self.run.region and self.run.region.scop:
            self.run.gap(f"the order of calls to {name} is not modelled")
        for number, value in enumerate(values):
            fills = name in library.FILLERS and number == 0
            if fills and not isinstance(value.type, PointerTo):
                value = self.arithmetic.convert(value, PointerTo(VOID))
            if not value.address or not isinstance(value.type, PointerTo):
                continue
            if name in library.OUTPUT and (value.type.target == _STREAM or value.address == NULL):
                continue
            if fills and name in ("memcpy", "memmove") and value.address.storage:
                self.run.mark("entangled", value.address.storage.root)  # it may be given another's pointers
            if name in library.BYTEWISE:
                self._past_a_field(value.address.storage, values[-1], fills)
            for leaf in self._reached(value):
                if not fills:
                    self.places.touch(leaf, writes=False)
                else:
                    self.places.store(
                        leaf,
                        replace(
                            self.places.unknown(leaf.type, name), fresh="free" in name or name == "memset"
                        ),
                    )
        form = f"{name}({', '.join(['{}'] * len(values))})"
        if name in library.FILLERS:
            return replace(self.places.unknown(VOID, form, *values), address=ANYWHERE)
        type: Type = DOUBLE if name in library.PURE_REAL else INT
        if name in ("min", "max") and len(values) == 2:
            a, b = (value.type for value in values)
            type = common(a, b) if isinstance(a, Integer) and isinstance(b, Integer) else DOUBLE
        return self.places.result(type, self._computed(name, values), form, *values, tree=_tree(name, values))

    def _past_a_field(self, storage: Storage | None, size: Value, writes: bool) -> None:
        """So many bytes from one field of a struct may go on into the next."""
        if not storage or not storage.parent or storage.parent.children.get("*") is storage:
            return
        room = size_of(storage.type)
        if room is None or not self.run.sure(terms.le(self.arithmetic.integer(size), room)):
            self.run.gap(f"this may go past the end of {storage.name}")
            self.run.clobber(storage.parent.family() if writes else ())

    def _reached(self, pointer: Value) -> list[Value]:
        """The places that a function may reach by counting on from a pointer."""
        assert pointer.address
        storage = pointer.address.storage
        if storage and not storage.cell and pointer.type != PointerTo(VOID):
            self.places.target(pointer)
        if storage and not storage.cell and storage.children:  # it is a struct, of a type not yet seen
            return [Value(UNKNOWN, address=ANYWHERE)]
        cell = storage.cell or VOID if storage else Integer(8)
        return list(self.places.leaves(Value(cell, address=self.places.anywhere_in(pointer.address))))

    def _computed(self, name: str, values: Sequence[Value]) -> terms.Term | None:
        if name in ("floor", "ceil") and len(values) == 1 and values[0].ratio:
            name, given = f"{name}d", list(values[0].ratio)
        elif all(value.term is not None for value in values):
            if name in ("abs", "labs", "llabs"):
                values = [self.arithmetic.convert(value, INT if name == "abs" else LONG) for value in values]
            given = [self.arithmetic.integer(value) for value in values]
        else:
            return None
        match name, given:
            case "floor" | "ceil", [x]:
                return x
            case "abs" | "labs" | "llabs", [x]:
                return terms.maximum(x, terms.sub(0, x))
            case "min" | "max" | "fmin" | "fmax", [x, y]:
                return terms.BUILD[name[-3:]](x, y)
            case "floord", [x, y] if y != 0:
                return terms.div(x, y)
            case "ceild", [x, y] if y != 0:
                return terms.sub(0, terms.div(terms.sub(0, x), y))
        return None

    def _foreign(self, node: Node, name: str, values: Sequence[Value], anything: bool) -> Value:
        """A function whose code is not followed."""
        if self.run.region:
            tame = name in library.STATEFUL
            self.run.region.synchronises |= not tame
            # Called for its effect alone, it may well take a lock.
            self.run.gap(
                f"what {name} does is not known", doubtful=not tame and node in self.outline.procedures
            )
        for callback in (v.form for v in values if v.type == FUNCTION and v.form in self.outline.functions):
            if name not in library.CALLS_BACK_IN_TURN and name not in self.outline.functions:
                self.run.assumptions.append(
                    f"{name} is assumed not to run {callback} beside this file's other code"
                )
        pointers = [v.address for v in values if v.address and isinstance(v.type, PointerTo | Record)]
        for storage in (address.storage for address in pointers if address.storage):
            self.run.clobber(storage.family())
        if name not in library.STATEFUL:
            everywhere = [
                s for s in self.run.knowledge.storages.values() if s.origin == "global"
            ] + self.places.exposed()
            reached = (s for s in everywhere if anything or not isinstance(s.cell, PointerTo))
            self.run.clobber(s for s in reached if not self._out_of_reach(s, anything))
            if name not in self.outline.functions:
                self.places.trusted |= {kept: name for kept in everywhere if self._may_change(kept, anything)}
        elif ANYWHERE in pointers:
            self.run.clobber(s for s in self.places.exposed() if not isinstance(s.cell, PointerTo))
        type = self._result_type(self.prototypes[name]) if name in self.prototypes else UNKNOWN
        value = self.places.unknown(
            type, f"{{}}({', '.join(['{}'] * len(values))})", Value(VOID, form=name), *values
        )
        if (
            (isinstance(type, PointerTo) or type == UNKNOWN)
            and not pointers
            and not anything
            and not self.run.region
        ):
            storage = self.run.storage(self.run.key(node), "", VOID, "foreign")
            storage.cell = None
            return replace(value, address=Address(storage), fresh=True)
        return value

    def _may_change(self, storage: Storage, anything: bool) -> bool:
        """Whether unknown code could, after all, change a value that is kept across a call to it."""
        held = self.run.state.values.get(storage, ANYWHERE)
        if not storage.table and (not held.storage if isinstance(held, Address) else terms.is_opaque(held)):
            return False
        others = self.outline.public - {frame.function.decl.name for frame in self.frames}
        name = storage.root.name
        return not self._out_of_reach(storage, anything) or (
            name in self.outline.changed and any(name in self.outline.globals_of(other) for other in others)
        )

    def _out_of_reach(self, storage: Storage, anything: bool) -> bool:
        root = storage.root
        hidden = self.run.marked("static", root) and not anything and not self.run.marked("exposed", root)
        return storage.origin != "foreign" and (hidden or self.run.marked("constant", root))

    def _result_type(self, declaration: Node) -> Type:
        return (
            self.expressions.resolve(declaration.type.type)
            if isinstance(declaration.type, c_ast.FuncDecl)
            else UNKNOWN
        )

    def _local(self, node: Node, function: Node, arguments: Sequence[Node]) -> Value:
        name = function.decl.name
        apart = name in self.outline.scops and not self.run.region
        endless = (
            any(frame.function is function for frame in self.frames) or len(self.frames) > MAX_CALL_DEPTH
        )
        if apart or endless or function in self.outline.unstructured or self._followed_calls >= MAX_CALLS:
            return self._apart(node, name, list(map(self.expressions.evaluate, arguments)))
        self._followed_calls += 1
        caller, line = self.run.scope, self.run.line

        def argument(number: int) -> Value | None:
            with self.run.changed(scope=caller, calls=self.run.calls[:-1], line=line):
                return self.expressions.evaluate(arguments[number]) if number < len(arguments) else None

        for extra in arguments[len(parameters(function)) :]:
            self.expressions.evaluate(extra)
        before = set(self.run.state.values)
        path = (*self.run.call_path, Call(name, line))
        with self.run.changed(
            calls=(*self.run.calls, node), call_path=path, line=line, counting=False, atomic=""
        ):
            result = self.enter(function, argument)
        if result is None:
            return self.places.unknown(VOID, name)
        value = self.places.load(self.places.place_of(result))
        target = value.address and value.address.storage
        holders = (
            s
            for s, held in self.run.state.values.items()
            if isinstance(held, Address) and held.storage is target
        )
        if target and target.origin == "heap" and target not in before:
            target.name = ""  # the caller's name for it is the one to show
            return replace(value, fresh=all(s.origin == "local" and s not in before for s in holders))
        return value

    def _apart(self, node: Node, name: str, values: list[Value]) -> Value:
        """A call to a function of the file that is run on its own, with its pointers taken as distinct."""
        self._hand_over(name, values)
        return self._foreign(node, name, values, anything=True)

    def _hand_over(self, name: str, values: list[Value]) -> None:
        """Notes what a call shows that a run of its function on its own does not."""
        self.not_followed([name])
        self.arguments.append((name, self.run.line, values))
        if self.outline.reached_from(name) & self.outline.marked:
            used = [self.run.scope.maps[-1].get(n) for n in sorted(self.outline.globals_of(name))]
            variables = [storage for storage in used if isinstance(storage, Storage)]
            targets = [v.address.storage for v in values if v.address and v.address.storage]

            def is_tangled(storage: Storage) -> bool:
                return (
                    self.run.marked("tangled", storage)
                    and self.run.state.values.get(storage, ANYWHERE) == ANYWHERE
                )

            for what in shared_memory(
                targets, variables, self.run.initial | self.run.state.values, is_tangled
            ):
                self.run.gaps.append(gap := f"line {self.run.line}: {name} is passed {what}")
                self.run.aliased.append(gap)
            counters = [s for s in variables if self.run.marked("counts in a region", s)]
            self.run.state = replace(self.run.state, left=self.run.state.left.union(counters))

    def enter(self, function: Node, argument: Callable[[int], Value | None] | None = None) -> Storage | None:
        """Runs a function's body, and gives where its result is. Without arguments, any are possible."""
        self.entered.add(name := function.decl.name)
        with self.run.changed(scope=ChainMap({}, self.run.scope.maps[-1])):
            for number, parameter in enumerate(parameters(function)):
                with self.run.statement(parameter) as draft:
                    value = argument(number) if argument else None
                    type = (
                        self.expressions.resolve(parameter.type) if isinstance(parameter, c_ast.Decl) else INT
                    )
                    length = type.extent if isinstance(type, ArrayOf) and not argument else None
                    if isinstance(type, ArrayOf) or type == FUNCTION:
                        type = PointerTo(type.target if isinstance(type, ArrayOf) else type)
                    storage = self.run.storage(self.run.key(parameter), parameter.name, type, "local")
                    self.run.scope[parameter.name] = storage
                    storage.length = length
                    if argument:
                        stored = self.expressions.assign(
                            self.places.place_of(storage), value or self.places.unknown(type, "missing")
                        )
                        if draft:
                            draft.form, draft.operands = stored.form, stored.operands
                            draft.text = f"{parameter.name} = argument {number + 1} of {name}"
            frame = Frame(function, self.run.state.given(), self.run.key(function), self.run.region)
            if (type := self._result_type(function.decl)) != VOID:
                frame.result = self.run.storage(self.run.key(function, "result"), f"{name}()", type, "local")
                self.run.forget(frame.result.family())
                frame.result.undefined = True
            with self.changed(frames=[*self.frames, frame]):
                self.statements.run_function(frame)
        return frame.result


def _tree(name: str, values: Sequence[Value]) -> Expression:
    arguments = list(map(trees.tree_of, values))
    if name in library.ON_REALS:
        stem, type = library.ON_REALS[name]
        return trees.applied(stem, arguments, type)
    if name in ("abs", "labs", "llabs"):
        return trees.applied("abs", arguments, "i32" if name == "abs" else "i64")
    if name in ("min", "max") and len(arguments) == 2 and integer_range(type := trees.common(*arguments)):
        return trees.applied(name, arguments, type)
    return Unknown(f"the result of {name}", "?")


def _may_count(values: Sequence[Value]) -> bool:
    """Whether a format, given with its arguments, may have a `%n`."""
    if values and values[0].type == STRING:
        return bool(re.search(r"%[^a-zA-Z%]*[hljzt]*n", values[0].form.replace("%%", "")))
    targets = [value.type.target for value in values[1:] if isinstance(value.type, PointerTo)]
    return any(isinstance(target, Integer) and target.bits > 8 for target in targets)
