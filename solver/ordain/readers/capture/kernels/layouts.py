"""Each tensor's sizes and strides as formulas, beside the real tensor.

A call is only noted when it is made. PyTorch's fake tensors work out its result's layout once a launcher
asks for that, so code that leads to no launch costs little and adds no guard.
"""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import sympy
import torch
from torch.utils._sympy.functions import FloorDiv, PythonMod
from torch.utils.weak import WeakIdKeyDictionary

from ordain.readers.capture.kernels.fakes import Fakes
from ordain.readers.capture.kernels.formulas import symbols, term
from ordain.readers.capture.kernels.sizes import Expr, Real, Size, Sizes, formula, leaves, mapped, plain
from ordain.readers.capture.memory import is_dense, key_of, storage_of, tensors, without_functions

# Their result has the sizes of their first argument.
_COPIES = {
    "to",
    "cuda",
    "cpu",
    "type",
    "type_as",
    "pin_memory",
    "clone",
    "float",
    "half",
    "bfloat16",
    "double",
}
_SAME_VIEW = {"data", "detach"}
_VIEW_OR_COPY = ("reshape", "flatten", "ravel")
_PLACING = ("device", "generator", "pin_memory")
_SCALED = ("arange", "range", "interpolate", "upsample")


class Layout(NamedTuple):
    sizes: tuple[Expr, ...]
    strides: tuple[Expr, ...]
    offset: Expr
    capacity: Expr
    """The bytes of the storage."""

    @property
    def parts(self) -> tuple[Expr, ...]:
        return (*self.sizes, *self.strides, self.offset, self.capacity)


_Outcome = tuple[dict[int, Layout], list[Expr]]
"""The layouts of a call's results, and the guards under which they hold."""


class Seen(NamedTuple):
    """A real tensor's layout."""

    sizes: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int
    capacity: int
    dtype: torch.dtype
    storage: int
    order: tuple[int, ...] | None
    """If it fills its storage, its axes from the innermost out. Any of stride 0 is left out."""

    @staticmethod
    def of(tensor: torch.Tensor, storage: Any) -> Seen:
        with without_functions(), torch._C._DisableTorchDispatch():
            sizes, strides, offset = tuple(tensor.shape), tensor.stride(), tensor.storage_offset()
            axes = [k for k in reversed(range(len(sizes))) if strides[k]]
            core = (
                tensor.as_strided([sizes[k] for k in axes], [strides[k] for k in axes])
                if 0 in strides
                else tensor
            )
            whole = not offset and core.nbytes == storage.nbytes() and is_dense(core)
            order = tuple(axes if tensor.is_contiguous() else sorted(axes, key=strides.__getitem__))
            return Seen(
                sizes,
                strides,
                offset,
                storage.nbytes(),
                tensor.dtype,
                key_of(storage),
                order if whole else None,
            )

    def constant(self) -> Layout:
        sizes, strides = (tuple(map(sympy.Integer, each)) for each in (self.sizes, self.strides))
        return Layout(sizes, strides, sympy.Integer(self.offset), sympy.Integer(self.capacity))


@dataclass(eq=False)
class _Shadow:
    seen: Seen
    layout: Layout | None = None
    call: _Call | None = None
    """What makes it, until the layout is known."""


@dataclass(eq=False)
class _Call:
    function: Callable[..., Any]
    name: str
    arguments: Any
    """Positional and named, with shadows for tensors."""
    place: str
    results: dict[int, _Shadow] = field(default_factory=dict)

    @property
    def inputs(self) -> list[_Shadow]:
        return [leaf for leaf in leaves(self.arguments) if type(leaf) is _Shadow]


class Layouts:
    def __init__(self, sizes: Sizes) -> None:
        self.sizes = sizes
        self._own = WeakIdKeyDictionary()
        self._views: weakref.WeakKeyDictionary[Any, dict[Seen, _Shadow]] = weakref.WeakKeyDictionary()
        """For a tensor that autograd has handed back as a new object."""

    def of(self, tensor: torch.Tensor) -> Layout | None:
        shadow = self._shadow(tensor)
        pending = [shadow] if shadow else []
        while pending:
            if not (call := pending[-1].call):
                pending.pop()
            elif waiting := [each for each in call.inputs if each.call]:
                pending += waiting
            else:
                self._work_out(call)
        return shadow.layout if shadow else None

    def shadows(self, arguments: Any) -> Any:
        """To be taken before a call, which may change a layout in place."""

        def shadow(leaf: Any) -> Any:
            if isinstance(leaf, torch.Tensor):
                return self._shadow(leaf)
            return leaf

        return mapped(shadow, _listed(arguments))

    def note(
        self, function: Any, name: str, arguments: Any, result: Any, is_input: Callable[[], bool]
    ) -> None:
        """Notes a call. Where it makes a tensor that `is_input`, each plain size of that becomes a symbol."""
        call = None
        for position, tensor in enumerate(tensors(result)):
            if (storage := storage_of(tensor)) is None:
                continue
            seen = Seen.of(tensor, storage)
            if (known := self._own.get(tensor)) and known.seen == seen:
                continue
            call = call or _Call(function, name, arguments, self.sizes.place())
            if (given := _sizes_given(call, seen)) is not None:
                shadow = _Shadow(seen, self._made(seen, given, is_input()))
            else:
                shadow = call.results[position] = _Shadow(seen, call=call)
            self._keep(tensor, storage, shadow)

    def guard_contiguous(self, tensor: torch.Tensor) -> None:
        """For a tensor that the code has found to be contiguous."""
        if layout := self.of(tensor):
            expected = sympy.Integer(1)
            for size, stride in zip(layout.sizes[::-1], layout.strides[::-1]):
                if self.sizes.value(stride) == self.sizes.value(expected):
                    self.sizes.guard(sympy.Eq(stride, expected) if size != 1 else sympy.true)
                else:
                    self.sizes.fix(size, "needs that for a contiguous tensor")
                expected *= size

    def _shadow(self, tensor: torch.Tensor) -> _Shadow | None:
        if (storage := storage_of(tensor)) is None:
            return None
        seen = Seen.of(tensor, storage)
        if (known := self._own.get(tensor)) and known.seen == seen:
            return known
        shadow = self._views.get(storage, {}).get(seen) or _Shadow(seen, self._made(seen, seen.sizes, True))
        self._keep(tensor, storage, shadow)
        return shadow

    def _keep(self, tensor: torch.Tensor, storage: Any, shadow: _Shadow) -> None:
        self._own[tensor] = shadow
        self._views.setdefault(storage, {}).setdefault(shadow.seen, shadow)

    def _made(self, seen: Seen, given: Sequence[Any], is_input: bool) -> Layout:
        """The layout of a new tensor, or of one whose making was not seen."""
        sizes, shape = self.sizes, self._shape(given, is_input)
        if seen.order is None:
            for size in shape:
                sizes.fix(size, "has a view whose making was not seen", lasting=True)
            return seen.constant()._replace(sizes=shape)
        return self._dense(seen, shape)

    def _shape(self, given: Sequence[Any], is_input: bool) -> tuple[Expr, ...]:
        sizes = self.sizes
        shape = tuple(
            sizes.symbol(size) if is_input and type(size) is not Size and size > 1 else formula(size)
            for size in given
        )
        for symbol in symbols(shape) if is_input else ():
            sizes.origins[symbol].shape = sizes.origins[symbol].shape or shape
        return shape

    def _dense(self, seen: Seen, shape: Sequence[Expr]) -> Layout:
        strides, count = list(seen.constant().strides), sympy.Integer(1)
        for axis in seen.order or ():
            if self.sizes.value(count) == seen.strides[axis]:
                strides[axis] = count
            elif seen.sizes[axis] == 1:
                self.sizes.fix(shape[axis], "lays a tensor out by it", lasting=True)
            count *= shape[axis]
        layout = Layout(tuple(shape), tuple(strides), sympy.Integer(0), count * seen.dtype.itemsize)
        return self._filled(seen, layout)

    def _filled(self, seen: Seen, layout: Layout) -> Layout:
        """A tensor is taken to be empty just where it is in this run."""
        for size, value in zip(layout.sizes, seen.sizes):
            self.sizes.guard(sympy.Ge(size, 1) if value else sympy.Eq(size, 0), lasting=True)
        return layout

    def _work_out(self, call: _Call) -> None:
        try:
            layouts, guards = self._directly(call) or self._by_fakes(call)
        except Exception:  # fake tensors fail in many ways, as for a result whose size depends on data
            layouts, guards = {}, []
        if any(not self._agrees(layouts.get(k), shadow.seen) for k, shadow in call.results.items()):
            layouts, guards = self._given_up(call), []
        for guard in guards:
            self.sizes.guard(guard, f"{call.place} needs that for {call.name}", lasting=True)
        for position, shadow in call.results.items():
            shadow.layout, shadow.call = self._filled(shadow.seen, layouts[position]), None

    def _agrees(self, layout: Layout | None, seen: Seen) -> bool:
        return layout is not None and tuple(map(self.sizes.value, layout.parts)) == seen.constant().parts

    def _given_up(self, call: _Call) -> dict[int, Layout]:
        """Fixes the sizes that go in. Those that come out are fixed symbols, so that a verdict says why."""
        layouts = {
            k: shadow.seen.constant()._replace(sizes=self._shape(shadow.seen.sizes, True))
            for k, shadow in call.results.items()
        }
        exprs = [leaf.expr for leaf in leaves(call.arguments) if type(leaf) is Size]
        for layout in (*(each.layout for each in call.inputs), *layouts.values()):
            exprs += layout.parts if layout else ()
        for symbol in symbols(exprs):
            self.sizes.fix(symbol, f"calls {call.name}, whose result has no formula", call.place, True)
        return layouts

    def _directly(self, call: _Call) -> _Outcome | None:
        """Copies, and reshapes of contiguous tensors, for which PyTorch's guards are many and needless."""
        first = next(iter(call.inputs), None)
        if not first or not (old := first.layout) or list(call.results) != [0]:
            return None
        seen, (args, _) = call.results[0].seen, call.arguments
        if call.name in _SAME_VIEW:
            return {0: old}, []
        if (call.name in _COPIES or call.name.endswith("_like")) and seen.order is not None:
            return {0: self._dense(seen, old.sizes)}, []
        if call.name not in ("view", "reshape") or len(args) < 2 or old.strides != _row_major(old.sizes):
            return None
        given = args[1] if isinstance(args[1], tuple | list) else args[1:]
        if not all(isinstance(size, int) for size in given):
            return None
        count, stated = product(old.sizes), product([formula(size) for size in given if plain(size) >= 0])
        rest, guard = sympy.Integer(1), sympy.Eq(count, stated)
        if -1 in map(plain, given):
            rest, guard = FloorDiv(count, stated), sympy.Eq(PythonMod(count, stated), 0)
        sizes = tuple(formula(size) if plain(size) >= 0 else rest for size in given)
        return {0: old._replace(sizes=sizes, strides=_row_major(sizes))}, [guard]

    def _by_fakes(self, call: _Call) -> _Outcome:
        if call.name.startswith(_SCALED):
            for leaf in leaves(call.arguments):
                for size in leaf.inputs if type(leaf) is Real else ():
                    self.sizes.fix(size.expr, place=call.place, lasting=True)
        fakes, inputs = Fakes(self.sizes), dict[_Shadow, torch.Tensor]()

        def fake(leaf: Any) -> Any:
            if type(leaf) is not _Shadow:
                return fakes.integer(leaf.expr) if type(leaf) is Size else plain(leaf)
            if leaf not in inputs and leaf.layout:
                sizes, strides = (list(map(fakes.integer, each)) for each in leaf.layout[:2])
                inputs[leaf] = torch.empty_strided(sizes, strides, dtype=leaf.seen.dtype)
            return inputs[leaf]

        with fakes.running():
            args, kwargs = mapped(fake, call.arguments)
            results = tensors(call.function(*args, **{k: v for k, v in kwargs.items() if k not in _PLACING}))
            layouts = {
                k: self._read(results[k], each.seen, fakes, inputs) for k, each in call.results.items()
            }
        given = [each.layout for each in inputs if each.layout]
        is_strided = any(layout.strides != _row_major(layout.sizes) for layout in given)
        guards = fakes.guards()
        if not ("squeeze" in call.name or (is_strided and call.name.startswith(_VIEW_OR_COPY))):
            is_view = any(torch._C._is_alias_of(a, b) for a in results for b in inputs.values())
            counts = {product(each.sizes) for each in (*given, *layouts.values())}
            slices = is_view and not call.name.startswith(_VIEW_OR_COPY)
            guards = [guard for guard in guards if not _is_shortcut(guard, set() if slices else counts)]
        for expr in (*guards, *(part for layout in layouts.values() for part in layout.parts)):
            term(expr)  # it raises for a formula that is not of integers
        return layouts, guards

    def _read(self, result: torch.Tensor, seen: Seen, fakes: Fakes, inputs: dict[_Shadow, Any]) -> Layout:
        sizes, strides = (tuple(map(fakes.formula, each)) for each in (result.shape, result.stride()))
        bases = [shadow for shadow, fake in inputs.items() if torch._C._is_alias_of(result, fake)]
        if not bases and seen.order is not None:
            return self._dense(seen, sizes)
        strides = tuple(
            sympy.Integer(real) if size == 1 and self.sizes.value(stride) != real else stride
            for size, stride, real in zip(sizes, strides, seen.strides)
        )
        offset, capacity = map(fakes.formula, (result.storage_offset(), result.untyped_storage().nbytes()))
        if bases and bases[0].layout:
            scale = sympy.Rational(bases[0].seen.dtype.itemsize, seen.dtype.itemsize)
            offset, capacity = offset + bases[0].layout.offset * scale, bases[0].layout.capacity
        return Layout(sizes, strides, offset, capacity)


def _listed(value: Any) -> Any:
    """A `torch.Size` cannot hold all that a tuple can."""
    if type(value) in (tuple, torch.Size):
        return tuple(map(_listed, value))
    return {key: _listed(part) for key, part in value.items()} if type(value) is dict else value


def _sizes_given(call: _Call, seen: Seen) -> Sequence[Any] | None:
    """The sizes of a new tensor, where the call states them or has nothing to compute them from."""
    if seen.order is None or (call.inputs and not call.name.startswith("new")):
        return None
    args, kwargs = call.arguments
    for given in (kwargs.get("size"), *args[::-1], args[bool(call.inputs) :]):
        if isinstance(given, tuple | list) and call.name not in ("tensor", "as_tensor", "new_tensor"):
            whole = all(isinstance(size, int) for size in given)
            if whole and tuple(map(plain, given)) == seen.sizes:
                return given
    return None if any(type(leaf) in (Size, Real) for leaf in leaves(call.arguments)) else seen.sizes


def _is_shortcut(guard: Expr, counts: set[Expr]) -> bool:
    """Whether it only says that PyTorch took no shortcut, as for a size of 1 or a shape that stays the same.

    A shortcut may pick other strides, but they reach the same elements. That is not so where it decides
    between a view and a copy, and a slice may need the two elements that one of `counts` is tested for.
    """
    return guard.func is sympy.Ne or any(
        guard.canonical in (sympy.Ge(count, 2).canonical, sympy.Gt(count, 1).canonical)
        for count in counts
        if count.free_symbols and guard.is_Relational
    )


def _row_major(sizes: Sequence[Expr]) -> tuple[Expr, ...]:
    return tuple(product(sizes[k + 1 :]) for k in range(len(sizes)))


def product(sizes: Sequence[Expr]) -> Expr:
    return math.prod(sizes, start=sympy.Integer(1))
