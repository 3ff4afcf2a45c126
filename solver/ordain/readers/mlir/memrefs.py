"""Memrefs: arrays, views of them, and their loads and stores.

A layout only says where cells lie. If no two share an address, the subscripts alone tell them apart, and a
view is a map from its subscripts to those of its array.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Literal

from ordain.model import terms
from ordain.model.linear import tidy
from ordain.model.program import Access, Array
from ordain.model.terms import Formula, Opaque, Term, Var, conj, conjuncts, le, lt
from ordain.model.values import Apply, Expression, Unknown
from ordain.readers.execution.prover import bearing_on
from ordain.readers.mlir.integers import Integers, is_short
from ordain.readers.mlir.run import Cell, Run, Scalar, stem, value_type
from ordain.readers.mlir.scalars import known
from ordain.readers.mlir.sizes import is_exact
from ordain.readers.mlir.syntax.tree import (
    DYNAMIC,
    AffineInput,
    AffineMap,
    MemRefType,
    Operation,
    Strided,
    Symbol,
    Type,
    Value,
)

Origin = Literal["argument", "global", "constant", "alloc", "alloca"]


@dataclass(frozen=True)
class MemRef:
    type: MemRefType
    array: str
    origin: Origin
    shape: tuple[Term, ...]
    extents: tuple[Term, ...]
    """The shape of the whole array."""
    copy: tuple[Term, ...] = ()
    """The iteration that allocated it."""
    view: Value | None = None
    index: tuple[Term, ...] = ()
    """For a view, the array's subscripts at its own `terms.xs`."""
    sources: tuple[Expression, ...] = ()
    """The data that its shape and its place depend on."""

    def subscripts(self, index: Sequence[Term]) -> tuple[Term, ...]:
        values = {x.name: i for x, i in zip(terms.xs(len(index)), index)}
        return tuple(_tidied(terms.substitute(i, values)) for i in self.index) if self.view else tuple(index)


def inside(index: Sequence[Term], shape: Sequence[Term]) -> Formula:
    return conj(*(conj(le(0, i), lt(i, extent)) for i, extent in zip(index, shape)))


def _tidied(term: Term) -> Term:
    return term if terms.is_opaque(term) else tidy(term)  # two opaque parts must not cancel


@dataclass
class MemRefs:
    run: Run
    integers: Integers
    globals: Mapping[str, Operation] = field(default_factory=dict)
    prefix: str = ""
    """Put before the name of each global."""
    tables: dict[str, tuple[MemRefType, bool, object]] = field(default_factory=dict)
    """For each global that is used: its type, whether it is constant, and what it starts with."""

    def of(self, value: Value) -> MemRef:
        if not isinstance(value.type, MemRefType):
            self.run.op.expect(str(value.type).startswith("memref"), f"a memref, not {value.type}")
            raise self.run.not_modelled(f"of type {value.type}")
        return self.run.lookup(value)

    def _result(self, op: Operation) -> MemRefType:
        op.expect(
            len(op.results) == 1 and str(op.results[0].type).startswith("memref"), "a memref as its result"
        )
        if not isinstance(type := op.results[0].type, MemRefType):
            raise self.run.not_modelled(f"to {type}")
        return type

    def _first(self, op: Operation) -> MemRef:
        op.expect(op.operands, "a memref")
        return self.of(op.operands[0])

    # Arrays

    def declare(self, name: str, type: MemRefType, shape: tuple[Term, ...], origin: Origin) -> MemRef:
        if "memref" in str(type.element):
            raise self.run.not_modelled("with a memref of memrefs")
        if origin in ("alloc", "alloca"):
            name, copy = self.run.local(name, self._declared(shape)).name, self.run.counters
        else:
            self.run.builder.arrays[name], copy = Array(name, shape, line=self.run.line), ()
        self._check_layout(name, type, shape)
        return MemRef(type, name, origin, shape, shape, copy)

    def _declared(self, shape: Sequence[Term]) -> tuple[Term | None, ...]:
        """The extents that are the same throughout the program."""
        params = set(self.run.sizes.params)
        return tuple(n if terms.variables(n) <= params and not terms.is_opaque(n) else None for n in shape)

    def _check_layout(self, name: str, type: MemRefType, shape: tuple[Term, ...]) -> None:
        layout, first, second = type.layout, terms.xs(len(shape)), terms.ys(len(shape))
        if len(type.rest) > 1 or any("layout" in str(part).lower() for part in type.rest):
            raise self.run.not_modelled(f"with the layout of {name}")
        if isinstance(layout, Strided):
            strides = [Opaque("a stride", 0) if stride is None else stride for stride in layout.strides]
            meet = terms.eq(terms.dot(strides, first), terms.dot(strides, second))
        elif layout and layout.inputs == len(shape):
            meet = terms.all_equal(*(self.integers.affine(layout, index) for index in (first, second)))
        else:
            meet = True if layout else terms.all_equal(first, second)
        both = conj(inside(first, shape), inside(second, shape), meet)
        if not layout or self.run.sizes.prover.implies(both, terms.all_equal(first, second)):
            return
        if not (
            isinstance(layout, Strided) and None in layout.strides + type.shape and 0 not in layout.strides
        ):
            raise self.run.not_modelled(f"with a layout that may give two cells of {name} one address")
        self.run.builder.assumptions.append(
            f"the strides of {name} are assumed to give each cell its own address"
        )

    def alloc(self, op: Operation) -> list[MemRef]:
        type, (sizes, symbols) = self._result(op), op.segments(2)
        if symbols:
            raise self.run.not_modelled("with a layout that has symbols")
        shape = self.run.filled([DYNAMIC if n is None else n for n in type.shape], sizes)
        for extent in filter(is_exact, shape):
            self.run.require(le(0, extent), "with a size that may be negative")
        made = self.declare(
            stem(op.results[0]), type, shape, "alloc" if op.name == "memref.alloc" else "alloca"
        )
        return [replace(made, sources=self.run.sources(sizes))]

    def get_global(self, op: Operation) -> list[MemRef]:
        type, symbol = self._result(op), op.attribute("name", Symbol).name
        definition = self.globals.get(symbol)
        op.expect(definition and definition.attributes.get("type") == type, f"a global @{symbol} of its type")
        op.expect(None not in type.shape, "a static shape")
        assert definition
        constant, name = "constant" in definition.attributes, f"{self.prefix}@{symbol}"
        self.tables[name] = (type, constant, definition.attributes.get("initial_value"))
        shape = tuple(n or 0 for n in type.shape)
        return [self.declare(name, type, shape, "constant" if constant else "global")]

    def dealloc(self, op: Operation) -> list[MemRef]:
        memref = self._first(op)
        if memref.view or memref.origin not in ("alloc", "argument"):
            raise self.run.not_modelled("of a view" if memref.view else "of what memref.alloc did not make")
        if memref.origin == "argument":
            self.run.incomparable.append(f"line {self.run.line}: freeing an argument is not compared")
        cell, copies = terms.ys(len(memref.copy + memref.shape)), len(memref.copy)
        cells = conj(terms.all_equal(cell[:copies], memref.copy), inside(cell[copies:], memref.shape))
        self.run.issue([Access("write", memref.array, cells)], kind="free", text=f"free({memref.array});")
        return []

    def dim(self, op: Operation) -> list[Scalar]:
        memref, axis = self._first(op), self.run.integers(op.operands[1:])
        op.expect(len(axis) == 1, "a memref and an index")
        if not (isinstance(axis[0], int) and 0 <= axis[0] < len(memref.shape)):
            raise self.run.not_modelled("of an axis that is not a constant below the rank")
        if terms.is_opaque(extent := memref.shape[axis[0]]):
            unknown = Unknown(f"line {self.run.line}: a size that depends on data", "i64")
            return [Scalar("index", Apply(op.name, (unknown, *memref.sources), "i64"))]
        return [known(extent, "index")]

    # Views

    def _view(self, op: Operation, shape: Sequence[Term], index: Sequence[Term]) -> list[MemRef]:
        """`index` gives the source's subscripts at the view's `terms.xs`."""
        source, type = self._first(op), self._result(op)
        op.expect(len(type.shape) == len(shape), f"a result of rank {len(shape)}")
        op.expect(type.element == source.type.element, "a result with the same elements")
        for static, extent in zip(type.shape, shape):
            if static is not None:
                self.run.require(terms.eq(static, extent), "to a shape that it may not have")
        whole = source.subscripts(index) if all(map(is_short, index)) else index
        if not all(map(is_short, (*whole, *shape))):
            raise self.run.not_modelled("after so many views")
        sources = source.sources + self.run.sources(op.operands[1:])
        view = None if op.name == "memref.cast" and not source.view else op.results[0]
        return [
            replace(source, type=type, shape=tuple(shape), view=view, index=tuple(whole), sources=sources)
        ]

    def cast(self, op: Operation) -> list[MemRef]:
        source, type = self._first(op), self._result(op)
        if type.layout != source.type.layout and not _is_looser(type, source.type):
            raise self.run.not_modelled("to a layout that it may not have")
        return self._view(op, source.shape, terms.xs(len(source.shape)))

    def subview(self, op: Operation) -> list[MemRef]:
        source, groups = self._first(op), op.segments(4)[1:]
        names = ("static_offsets", "static_sizes", "static_strides")
        offsets, sizes, strides = (self.run.filled(op.integers(n), group) for n, group in zip(names, groups))
        op.expect(
            {len(offsets), len(sizes), len(strides)} == {len(source.shape)}, "three numbers for each axis"
        )
        # Axes of size 1 may be dropped. Their subscript is 0, so it does not matter which of them are.
        wanted, shape, index = self._result(op).shape, list[Term](), []
        for static, offset, size, stride in zip(op.integers("static_sizes"), offsets, sizes, strides):
            if static == 1 and wanted[len(shape) : len(shape) + 1] != (1,):
                index.append(offset)
            else:
                shape.append(size)
                index.append(terms.add(offset, terms.mul(terms.xs(len(shape))[-1], stride)))
        return self._view(op, shape, index)

    def transpose(self, op: Operation) -> list[MemRef]:
        source, results = self._first(op), op.attribute("permutation", AffineMap).results
        order = [result.number for result in results if isinstance(result, AffineInput)]
        op.expect(sorted(order) == list(range(len(source.shape))), "a permutation of its axes")
        index = [terms.xs(len(order))[order.index(axis)] for axis in range(len(order))]
        return self._view(op, [source.shape[axis] for axis in order], index)

    def _groups(self, op: Operation, fine: Sequence[Term], rank: int) -> list[list[int]]:
        groups = op.attribute("reassociation", list)
        lists = len(groups) == rank and all(isinstance(group, list) and group for group in groups)
        in_order = lists and [axis for group in groups for axis in group] == list(range(len(fine)))
        op.expect(in_order if rank else set(fine) <= {1} and lists, "a reassociation that fits both shapes")
        return groups

    def collapse(self, op: Operation) -> list[MemRef]:
        source = self._first(op)
        groups = self._groups(op, source.shape, len(self._result(op).shape))
        index: list[Term] = [0] * len(source.shape)
        for position, group in zip(terms.xs(len(groups)), groups):
            rest: Term = position
            for axis in reversed(group[1:]):
                self.run.require(le(1, source.shape[axis]), "of a memref that may be empty")
                index[axis], rest = terms.mod(rest, source.shape[axis]), terms.div(rest, source.shape[axis])
            index[group[0]] = rest
        return self._view(
            op, [reduce(terms.mul, (source.shape[k] for k in group)) for group in groups], index
        )

    def expand(self, op: Operation) -> list[MemRef]:
        source, shape = self._first(op), self.run.filled(op.integers("static_output_shape"), op.operands[1:])
        index = []
        for extent, group in zip(source.shape, self._groups(op, shape, len(source.shape))):
            cells = reduce(terms.mul, (shape[axis] for axis in group))
            self.run.require(terms.eq(cells, extent), "to a shape that may have another number of cells")
            flat: Term = 0
            for axis in group:
                flat = terms.add(terms.mul(flat, shape[axis]), terms.xs(len(shape))[axis])
            index.append(flat)
        return self._view(op, shape, index)

    # Accesses

    def cell(self, memref: MemRef, index: Sequence[Term], sources: tuple[Expression, ...] = ()) -> Cell:
        self.run.op.expect(
            len(index) == len(memref.shape), f"{len(memref.shape)} subscripts, not {len(index)}"
        )
        whole, bounds = memref.subscripts(index), []
        if (
            memref.view
            and self._bounded(stem(memref.view), index, memref.shape)
            and not self.run.sure(inside(index, memref.shape))
        ):
            name = f"{stem(memref.view)} of {memref.array}"
            view = Array(name, self._declared(memref.shape), "view", line=self.run.line, observable=False)
            if self.run.builder.arrays.setdefault(name, view).shape != view.shape:
                raise self.run.not_modelled(f"that may leave {memref.view.name}")
            bounds.append(Access.at("index", name, tuple(index)))
        when: Formula = True
        if not self._bounded(memref.array, whole, memref.extents):
            declared = self.run.builder.arrays[memref.array].shape
            axes = zip(terms.ys(len(declared)), declared, (*memref.copy, *whole))
            when = conj(*(inside([y], [n]) for y, n, i in axes if n is not None and self._is_trusted(i, n)))
        return Cell(memref.array, (*memref.copy, *whole), sources + memref.sources, tuple(bounds), when)

    def _bearing(self, index: Term) -> Term:
        """A term with all that decides the range of a subscript."""
        return conj(le(0, index), *bearing_on(conjuncts(self.run.builder.at.domain), terms.variables(index)))

    def _is_foreign(self, index: Term, extent: Term) -> bool:
        """Whether only the caller can know that a subscript fits, as its range comes from other sizes."""
        own, used = terms.variables(extent), terms.variables(self._bearing(index))
        return not own & used and bool((own | used) & set(self.run.sizes.params))

    def _is_trusted(self, index: Term, extent: Term) -> bool:
        bearing = conj(self._bearing(index), le(0, extent))
        if terms.is_opaque(bearing) or terms.is_opaque(index) or terms.is_opaque(extent):
            return True
        return not is_exact(bearing) and self._is_foreign(index, extent)

    def _bounded(self, name: str, index: Sequence[Term], shape: Sequence[Term]) -> bool:
        """Deals with each subscript that may not fit. False if one is taken on trust."""
        held = True
        for subscript, extent, declared in zip(index, shape, self._declared(shape)):
            if self.run.sure(fits := inside([subscript], [extent])):
                continue
            if self._is_trusted(subscript, extent):
                self.run.builder.assumptions.append(f"subscripts are assumed to stay inside {name}")
                held = False
            elif declared is None:
                raise self.run.not_modelled(
                    f"that may leave {name}, whose size changes from one iteration to the next,"
                )
            elif self._is_foreign(subscript, extent):
                self.run.sizes.require(self.run.builder.at.domain, fits)
        return held

    def _addressed(self, op: Operation, skipped: int) -> tuple[MemRef, Cell]:
        op.expect(len(op.operands) > skipped, "a memref")
        memref, operands = self.of(op.operands[skipped]), op.operands[skipped + 1 :]
        index = self.run.integers(operands)
        if op.name.startswith("affine"):
            index = self.integers.affine(op.attribute("map", AffineMap), index)
        return memref, self.cell(memref, index, self.run.sources(operands))

    def _read(self, memref: MemRef, cell: Cell, name: Value) -> Scalar:
        loaded = self.run.load(cell, memref.type.element, name)
        if memref.origin != "constant":
            return loaded
        # Its contents are not free, so no witness may choose them.
        return loaded._replace(value=Apply("constant<cell>", (loaded.value,), loaded.value.type))

    def load(self, op: Operation) -> list[Scalar]:
        op.expect(len(op.results) == 1, "one result")
        return [self._read(*self._addressed(op, 0), op.results[0])]

    def _writable(self, memref: MemRef, type: Type) -> None:
        self.run.op.expect(type == memref.type.element, f"a value of type {memref.type.element}")
        if memref.origin == "constant":
            raise self.run.not_modelled("to a constant")

    def store(self, op: Operation) -> list[Scalar]:
        memref, cell = self._addressed(op, 1)
        self._writable(memref, op.operands[0].type)
        value = self.run.scalar(op.operands[0])
        if op.name != "memref.atomic_rmw":
            self.run.store(cell, value.value)
            return []
        # Other atomics may come first, so neither what it leaves nor what it gives is known.
        unknown = Unknown(f"line {self.run.line}: {op.name}", value_type(value.type))
        self.run.store(cell, Apply("atomic_rmw", (value.value,), unknown.type), "atomic")
        self.run.order_gaps.append(f"line {self.run.line}: the order of {op.name} is not followed")
        return [Scalar(value.type, unknown)]

    def copy(self, op: Operation) -> list[Scalar]:
        op.expect(len(op.operands) == 2, "two memrefs")
        source, target = map(self.of, op.operands)
        op.expect(len(source.shape) == len(target.shape), "two memrefs of one rank")
        self._writable(target, source.type.element)
        self.run.require(terms.all_equal(source.shape, target.shape), "between shapes that may differ")
        if source.array == target.array:
            first, second = (make(len(source.shape)) for make in (terms.xs, terms.ys))
            meet = terms.all_equal(source.subscripts(first), target.subscripts(second))
            both = conj(self.run.builder.at.domain, inside(first, source.shape), inside(second, source.shape))
            if not self.run.sizes.sure(both, terms.negate(meet)):
                raise self.run.not_modelled("between views that may overlap")
        self.transfer(source, lambda index: self.cell(target, index))
        return []

    def transfer(self, source: MemRef, target: Callable[[tuple[Term, ...]], Cell]) -> None:
        with self._each_cell(source.shape) as index:
            self.run.store(target(index), self._read(source, self.cell(source, index), Value("%cell")).value)

    @contextmanager
    def _each_cell(self, shape: Sequence[Term]) -> Iterator[tuple[Term, ...]]:
        with ExitStack() as loops:
            index, where = [], self.run.op.position
            for axis, extent in enumerate(shape):
                index.append(counter := Var(self.run.fresh(f"c{axis}")))
                holds = inside([counter], [extent])
                loops.enter_context(self.run.looping(counter, holds, where))
            yield tuple(index)


def _is_looser(new: MemRefType, old: MemRefType) -> bool:
    """Whether a cast only forgets strides and an offset, or states those that are known."""
    first, second = _strided(new), _strided(old)
    if not first or not second or len(first.strides) != len(second.strides):
        return False
    pairs = zip((first.offset, *first.strides), (second.offset, *second.strides))
    return all(a in (None, b) for a, b in pairs)


def _strided(type: MemRefType) -> Strided | None:
    if type.layout:
        return type.layout if isinstance(type.layout, Strided) else None
    strides: list[int | None] = [1] * bool(type.shape)
    for extent in type.shape[:0:-1]:
        strides.insert(0, None if extent is None or strides[0] is None else extent * strides[0])
    return Strided(tuple(strides), 0)
