"""Reading and writing memory. A "place" is a Value whose address is where it lies."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from ordain.model import terms
from ordain.model.terms import Term, Var
from ordain.model.values import Expression, Read, Unknown
from ordain.readers.execution.datatypes import (
    ATOMIC,
    UNKNOWN,
    ArrayOf,
    Integer,
    Plain,
    PointerTo,
    Record,
    Type,
    interchangeable,
    spelling,
    split,
)
from ordain.readers.execution.machine import Machine, Scoped
from ordain.readers.execution.memory import ANYWHERE, NULL, Address, LaterRead, Storage, Touch, Value
from ordain.readers.execution.spans import Span, nonnegative, offset
from ordain.readers.execution.trees import tree_of, type_name

MAX_RUNS = 64
"""A constant table is looked into if it is made of at most so many arithmetic progressions."""


@dataclass
class Places(Scoped):
    """An integer or pointer variable that only helps to compute subscripts is no part of the program:
    its value is put in where it is used. The sets kept here tell those from the ones that are memory.
    """

    run: Machine

    def __post_init__(self) -> None:
        self.in_memory: set[Storage] = set()
        self.assigned: set[Storage] = set()
        self.consulted: set[Storage] = set()
        self.counters: set[Storage] = set()
        """The variables that enclosing loops count with."""
        self._set_inside: set[Storage] = set()
        self.read_later: list[LaterRead] = []
        self.trusted: dict[Storage, str] = {}
        """Pointers and tables whose values are kept, each with the unknown code that could change it."""

    def is_memory(self, storage: Storage) -> bool:
        return storage in self.in_memory or (storage in self.assigned and storage not in self.consulted)

    def result(self, type: Type, term: Term | None, form: str, *parts: Value, **rest: Any) -> Value:
        """A value computed from `parts`, whose forms fill the braces of `form`."""
        if isinstance(type, Integer):
            term = (
                self.run.opaque(form.format(*(p.form for p in parts))[:60])
                if term is None
                else self.run.bounded(term)
            )
            if not terms.is_opaque(term):
                hole = f"({spelling(type)})?" if rest.get("unwrapped") else "?"
                return Value(type, term, form=hole, operands=(term,), **rest)
        parts = tuple(map(_spelled, parts))
        operands = tuple(operand for part in parts for operand in part.operands)
        return Value(type, term, form=form.format(*(part.form for part in parts)), operands=operands, **rest)

    def unknown(self, type: Type, form: str, *parts: Value) -> Value:
        address = ANYWHERE if isinstance(type, PointerTo | Record) else None
        return self.result(type, None, form, *parts, address=address)

    # Finding places

    def place_of(self, storage: Storage) -> Value:
        return Value(storage.type, address=Address(storage))

    def step(self, pointer: Value, steps: Term) -> Value:
        """The pointer moved on by so many of what it points to."""
        place = self.target(pointer)
        assert place.address
        return replace(pointer, address=place.address.moved(split(place.type)[0], steps), fresh=False)

    def target(self, pointer: Value) -> Value:
        """The place that a pointer points to."""
        if not isinstance(pointer.type, PointerTo) or not pointer.address or not pointer.address.storage:
            type = pointer.type.target if isinstance(pointer.type, PointerTo) else UNKNOWN
            return replace(pointer, type=type, term=None, address=ANYWHERE)
        address, storage, cell = pointer.address, pointer.address.storage, split(pointer.type.target)[1]
        storage.cell = storage.cell or cell
        if not interchangeable(cell, storage.cell):
            simple = not any(isinstance(t, Record | PointerTo) for t in (cell, storage.cell))
            address = self.anywhere_in(address) if simple else ANYWHERE
        return replace(pointer, type=pointer.type.target, address=address, fresh=False)

    def anywhere_in(self, address: Address) -> Address:
        return (
            address.moved((), self.run.opaque(f"a subscript of {address.storage.name}"))
            if address.storage
            else address
        )

    def member(self, place: Value, name: str) -> Value:
        record, address = place.type, place.address or ANYWHERE
        if not isinstance(record, Record) or name not in record.fields or record.union or not address.storage:
            if address.storage:
                self.run.mark("exposed", address.storage.root)
            type = record.fields.get(name, UNKNOWN) if isinstance(record, Record) else UNKNOWN
            return replace(place, type=type, address=ANYWHERE)
        field = self._child(address.storage, f".{name}", record.fields[name])
        return replace(place, type=field.type, address=Address(field, (*address.path, ())))

    def _child(self, parent: Storage, suffix: str, type: Type) -> Storage:
        name, origin = (
            (parent.name + suffix, parent.origin) if suffix != "*" else (f"{parent.name}[]", "foreign")
        )
        child = self.run.storage((parent.key, "child", suffix), name, type, origin)
        child.parent, parent.children[suffix] = parent, child
        return child

    def leaves(self, place: Value) -> Iterator[Value]:
        """The places of simple type that make up a place; an array gives one with an unknown subscript."""
        assert place.address
        if isinstance(place.type, ArrayOf):
            yield from self.leaves(Value(split(place.type)[1], address=self.anywhere_in(place.address)))
        elif isinstance(place.type, Record) and place.type.fields and not place.type.union:
            for name in place.type.fields:
                yield from self.leaves(self.member(place, name))
        else:
            yield place

    # Using them

    def load(self, place: Value) -> Value:
        assert place.address
        if isinstance(place.type, ArrayOf):
            return self.step(replace(place, type=PointerTo(place.type.target)), 0)
        storage = place.address.storage
        first = self.run.touches
        if storage not in self.counters:
            for leaf in self.leaves(place):
                self.touch(leaf, writes=False)
                self.note_read((leaf.address or ANYWHERE).storage)
        if storage in self.trusted:
            assert storage
            self.run.assumptions.append(f"{self.trusted[storage]} is assumed not to change {storage.name}")
        value = self.peek(place)
        if storage and self.run.region:
            self.consulted.add(storage)
            if value.address == ANYWHERE or (value.term is not None and terms.is_opaque(value.term)):
                self.in_memory.add(storage)
                if self.run.marked("counts in a region", storage) and storage not in self.counters:
                    self.read_later.append(LaterRead(storage, self.run.line, None, in_region=True))
        return replace(value, tree=self._loaded(place, first))

    def _loaded(self, place: Value, touch: int) -> Expression:
        storage, type = place.address and place.address.storage, type_name(place.type)
        if not storage or type == "?" or place.type != storage.cell:
            return Unknown(f"a read of {form_of(place)[:40]}", type)
        if storage in self.run.constants:
            return self.run.constants[storage]
        if not self.run.draft or self.run.touches != touch + 1:
            return Unknown(storage.name, type)
        if any(t.writes and t.storage is storage for t in self.run.draft.touches):
            return Unknown(f"a read of {storage.name} after a write in the same statement", type)
        return Read(touch, type)

    def note_read(self, storage: Storage | None) -> None:
        """If an earlier region may have set a variable, that is no longer only a helper's value."""
        if (
            storage
            and storage in self.run.state.left
            and storage not in self.counters
            and not self.run.state.dead
        ):
            last = self.run.state.values.get(storage)
            self.read_later.append(LaterRead(storage, self.run.line, last, self.run.region is not None))
            if storage in self._set_inside:
                self.in_memory.add(storage)

    def peek(self, place: Value) -> Value:
        """What a place holds, without counting as an access."""
        assert place.address
        storage, type = place.address.storage, place.type
        self.note_read(storage)
        held = Value(type, form=form_of(place), operands=place.operands)
        if isinstance(type, Record):
            return replace(held, address=place.address)
        known = self.run.value_of(storage, type) if storage and self._followed(place) else None
        if isinstance(type, PointerTo):
            address = self._row(place.address, type, bool(self._lock_on(place))) if known is None else known
            return Value(type, address=address if isinstance(address, Address) else ANYWHERE)
        if not isinstance(type, Integer):
            return held
        term = self._from_table(place.address) if known is None or isinstance(known, Address) else known
        if storage and known is not None and not self.run.region and terms.is_opaque(term):
            term = self.run.state.values[storage] = self.run.parameter(storage, type)
        return self.result(type, term, "{}", held)

    def _followed(self, place: Value) -> bool:
        """Whether the place is one integer or pointer whose value no other thread may rightly change."""
        address = place.address
        if not address or not address.storage or any(address.path) or place.type != address.storage.cell:
            return False
        if isinstance(place.type, PointerTo) and self.run.marked("has rows", address.storage):
            return False
        return isinstance(place.type, Integer | PointerTo) and not (
            self._lock_on(place) and self.shared(address.storage)
        )

    def _lock_on(self, place: Value) -> str:
        return self.run.lock or ("atomic" if place.atomic or place.type == ATOMIC else "")

    def _row(self, address: Address, type: PointerTo, locked: bool) -> Address:
        """Where a member of an array of pointers points: to a row of its own, unless the file says not."""
        storage = address.storage
        if not storage or (locked and not any(address.path)):
            return ANYWHERE
        self.run.mark("has rows", storage)
        if any(self.run.marked("tangled", s) for s in (storage, None)) or self.run.marked(
            "entangled", storage.root
        ):
            return ANYWHERE
        known = "*" in storage.children and storage.children["*"].cell
        rows = self._child(storage, "*", type.target)
        rows.cell = known or None
        return Address(rows, (*address.path, ()))

    def _from_table(self, address: Address) -> Term:
        storage = address.storage
        unknown = self.run.opaque(storage.name if storage else "memory")
        if not storage or not storage.table or len(address.steps) != 1:
            return unknown
        (index,), table = address.steps, storage.table
        if not self.run.sure(terms.conj(terms.le(0, index), terms.lt(index, len(table)))):
            return unknown
        runs: list[tuple[int, Term]] = []
        start = 0
        while start < len(table):
            end, rise = start + 1, table[min(start + 1, len(table) - 1)] - table[start]
            while end < len(table) and table[end] - table[end - 1] == rise:
                end += 1
            runs.append((start, terms.add(terms.mul(rise, index), table[start] - rise * start)))
            start = end
        return _search(index, runs) if len(runs) <= MAX_RUNS or isinstance(index, int) else unknown

    def store(self, place: Value, value: Value) -> None:
        """Writes a value that already has the place's type."""
        assert place.address
        storage = place.address.storage
        if isinstance(place.type, Record) and place.type.fields and not place.type.union and storage:
            for name in place.type.fields:
                field = self.member(place, name)
                self.store(field, self.peek(self.member(replace(value, type=place.type), name)))
            return
        for leaf in self.leaves(place):
            assert leaf.address
            plain = leaf is place and storage and place.type == storage.cell and not self.run.counting
            self.touch(leaf, writes=True, value=tree_of(value) if plain else None)
            if not leaf.address.storage:
                self._write_anywhere(leaf.type)
                continue
            self.run.clobber([leaf.address.storage])
            if isinstance(leaf.type, PointerTo) and (
                any(leaf.address.path) or self._lasts(leaf.address.storage)
            ):
                self.run.not_comparable("the value of a pointer that is stored")
            if isinstance(leaf.type, PointerTo) and not leaf.address.storage.root.temporary:
                self.run.not_valued(
                    f"the pointer {leaf.address.storage.name} is set, and outlives the region"
                )
            if isinstance(leaf.type, PointerTo) and not value.fresh and value.address != NULL:
                self.run.mark("tangled", leaf.address.storage)
        if storage and not any(place.address.path):
            self.run.state = replace(self.run.state, left=self.run.state.left - {storage})
            self.trusted.pop(storage, None)
        if storage and self._followed(place):
            self._remember(storage, value)

    def _remember(self, storage: Storage, value: Value) -> None:
        if value.address and (target := value.address.storage):
            target.name = target.name or storage.name
            owner = self._owner(target)[0]
            if owner and owner is not self._owner(storage)[0] and self.shared(storage):
                return  # which thread's it is, no term can say
        self.run.state.values[storage] = value.address or (
            self.run.opaque(storage.name) if value.term is None else value.term
        )
        if self.run.region and self.run.counting:
            self.run.mark("counts in a region", storage)
        elif self.run.region:
            self._set_inside.add(storage)

    def _write_anywhere(self, type: Type) -> None:
        """C lets a write change only an object of its own kind, unless it is a write of characters."""
        if isinstance(type, Integer):
            self.run.clobber(s for s in self.exposed() if type.bits == 8 or not isinstance(s.cell, PointerTo))
        elif isinstance(type, PointerTo | Record) or type == UNKNOWN:
            self.run.clobber(self.exposed())
            self.run.mark("tangled", None)

    def exposed(self) -> list[Storage]:
        """What a pointer of unknown value may point to."""
        storages = self.run.knowledge.storages.values()
        return [s for s in storages if s.origin in ("heap", "foreign") or self.run.marked("exposed", s.root)]

    def touch(self, place: Value, writes: bool, value: Expression | None = None) -> None:
        assert place.address
        storage = place.address.storage
        if not self.run.draft or self.run.state.dead:
            return
        self.run.draft.region.synchronises |= place.type == ATOMIC
        if not storage:
            self.run.gap("it is not known what this pointer points to, or which members of this type overlap")
            return
        if storage.root.section:
            self._keep_to_section(Span(storage.root, storage.root.section), place.address)
        team, depth = self._owner(storage)
        copy: list[Term] = [Var(loop.variable) for loop in self.run.draft.loops[:depth]]
        padded = tuple(copy + [0] * (depth - len(copy)))
        task = self.run.draft.tasks[self.run.teams.index(team)] if team else None
        path, lock, number = place.address.path, self._lock_on(place), self.run.touches
        self.run.draft.touches.append(
            Touch(writes, storage, path, self.run.when, padded, task, lock, number, value)
        )
        self.run.touches += 1
        counts = self.run.counting and storage.origin in ("local", "global")
        if writes and not counts:
            self.assigned.add(storage)
        if not self._followed(place) or (
            writes and (self.shared(storage) or (self._lasts(storage) and not counts))
        ):
            self.in_memory.add(storage)

    def _lasts(self, storage: Storage) -> bool:
        return storage.origin != "local" or self.run.marked("exposed", storage.root)

    def _keep_to_section(self, span: Span, address: Address) -> None:
        margins, name = span.margins(address.path), span.storage.name
        if terms.is_opaque(offset(address.path[0])):
            self.run.assumptions.append(f"subscripts are assumed to stay inside the reduced part of {name}")
        elif not all(nonnegative(margin, self.run.sure) for margin in margins):
            self.run.gap(f"this may be outside the part of {name} that the reduction covers")

    def _owner(self, storage: Storage) -> tuple[Any, int]:
        """The team whose threads each have this storage, and how many loops tell its copies apart."""
        root = storage.root
        team = self.run.teams[-1] if self.run.teams and self.run.marked("threadprivate", root) else root.team
        if team in self.run.teams:
            return team, self.run.draft.tasks[self.run.teams.index(team)].depth if self.run.draft else len(
                self.run.levels
            )
        return None, root.copies

    def shared(self, storage: Storage) -> bool:
        """Whether more than one thread may see the present copy of a storage."""
        team, depth = self._owner(storage)
        loops = self.run.draft.loops if self.run.draft else self.run.loops
        inner = self.run.teams[-1] if self.run.teams else None
        outlives_tasks = inner is not None and inner is not team and inner.task not in storage.root.tasks
        return outlives_tasks or any(loop.parallel for loop in loops[depth:])


def form_of(place: Value) -> str:
    """A place as it is shown in a form, with its type if that is not its storage's own."""
    storage = place.address and place.address.storage
    if not storage:
        return f"*{place.form}"
    punned = isinstance(place.type, Integer | Plain) and place.type != storage.cell
    return f"*({spelling(place.type)} *)&" * punned + storage.name + place.form


def _search(index: Term, runs: list[tuple[int, Term]]) -> Term:
    if len(runs) == 1:
        return runs[0][1]
    half = len(runs) // 2
    return terms.choose(
        terms.lt(index, runs[half][0]), _search(index, runs[:half]), _search(index, runs[half:])
    )


def _spelled(value: Value) -> Value:
    """The value with a form that says all of it; a pointer's otherwise holds only its unknown subscripts."""
    if not isinstance(value.type, PointerTo) or not value.address or not value.address.storage:
        return value
    steps = tuple(step for step in value.address.steps if not terms.is_opaque(step))
    form = f"&{value.address.storage.name}{'[?]' * len(steps)}{value.form}"
    return replace(value, form=form, operands=(*steps, *value.operands))
