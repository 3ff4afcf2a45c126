"""A launch's Python arguments, lined up with the parameters of the kernel's IR."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import sympy
import torch
from torch.utils._sympy.functions import FloorDiv, PythonMod
from triton._utils import canonicalize_dtype, get_primitive_bitwidth
from triton.language import constexpr

from ordain.model.launch import Argument, Datum, Descriptor, Integer, Pointer, Tensor
from ordain.readers.capture.kernels.compiler import Variant, tensor_of
from ordain.readers.capture.kernels.layouts import Layout
from ordain.readers.capture.kernels.sizes import Expr, Guard, formula, leaves, plain, read_from, sources
from ordain.readers.capture.memory import key_of, storage_of

ALIGNMENT = 16
_TMA = 90


@dataclass
class Passed:
    """The terms in it are still sympy's."""

    arguments: list[Argument] = field(default_factory=list)
    tensors: dict[str, torch.Tensor] = field(default_factory=dict)
    read: set[Expr] = field(default_factory=set)
    """The symbols that the kernel or its grid is given as sizes."""
    guards: list[Guard] = field(default_factory=list)
    specialisation: list[Expr] = field(default_factory=list)
    numbers: dict[str, int] = field(default_factory=dict)
    """The integer arguments that have no formula."""
    doubts: list[str] = field(default_factory=list)


class Binder:
    def __init__(self, variant: Variant, layout_of: Callable[[torch.Tensor], Layout | None]) -> None:
        self._variant, self._layout_of = variant, layout_of
        self._storages: dict[int, str] = {}
        self._passed = Passed()

    def bind(self, bound: dict[str, Any], options: dict[str, Any]) -> Passed:
        variant = self._variant
        for parameter in variant.function.params:
            name = parameter.name
            self._passed.arguments += self._flat(name, bound[name], variant.signature[name], (parameter.num,))
        for name, value in options.items():
            self._compiled_in(name, value)
        return self._passed

    def _flat(self, name: str, value: Any, kind: Any, path: tuple[int, ...]) -> Iterator[Argument]:
        if isinstance(kind, tuple):
            for k, (part, own) in enumerate(zip(value, kind)):
                yield from self._flat(f"{name}[{k}]", part, own, (*path, k))
        elif kind == "constexpr":
            self._compiled_in(name, value)
        elif kind.startswith("tensordesc"):
            yield from self._descriptor(name, value, kind)
        elif kind.startswith("*"):
            tensor = self._tensor(name, value)
            if tensor:
                self._specialised(tensor.offset * tensor.item_size, path)
            yield Pointer(name, tensor) if tensor else Datum(name)
        elif kind[0] in "iu" and isinstance(value, int):
            self._specialised(formula(value), path, is_integer=True)
            if type(value) is int:
                self._passed.numbers[name] = value
            yield self._integer(name, value, kind)
        else:
            yield Datum(name)

    def _compiled_in(self, name: str, value: Any) -> None:
        for leaf in leaves(value.value if isinstance(value, constexpr) else value):
            self._passed.read |= read_from(leaf)
            for size in sources(leaf):
                self._passed.guards.append(Guard(sympy.Eq(size.expr, size.value), f"{name} is compiled in"))

    def _integer(self, name: str, value: Any, kind: str) -> Integer:
        expr, limit = formula(value), 2 ** (int(kind[1:]) - (kind[0] == "i"))
        self._passed.read |= read_from(value)
        if -limit <= plain(value) < limit:
            self._passed.guards += (Guard(sympy.Lt(expr, limit)), Guard(sympy.Ge(expr, -limit)))
        else:
            self._passed.doubts.append(f"the argument {name} does not fit its type, {kind}")
        return Integer(name, expr)

    def _specialised(self, expr: Expr, path: tuple[int, ...], is_integer: bool = False) -> None:
        parameter, rest = self._variant.function.params[path[0]], PythonMod(expr, ALIGNMENT)
        if self._variant.attributes.get(path):
            self._passed.specialisation.append(sympy.Eq(rest, 0))
        elif not parameter.do_not_specialize and not parameter.do_not_specialize_on_alignment:
            self._passed.specialisation.append(sympy.Ne(rest, 0))
            if is_integer and expr.free_symbols:
                self._passed.specialisation.append(sympy.Ne(expr, 1))

    def _tensor(self, name: str, value: Any) -> Tensor | None:
        tensor = tensor_of(value)
        if tensor is None or not (layout := self._layout_of(tensor)):
            self._passed.doubts.append(f"the argument {name} is a pointer but no plain tensor")
            return None
        if get_primitive_bitwidth(canonicalize_dtype(value.dtype)) not in (1, 8 * tensor.itemsize):
            self._passed.doubts.append(f"reinterpreting {name} with another item size is not modelled")
        self._passed.tensors[name] = tensor
        storage = self._storages.setdefault(key_of(storage_of(tensor)), name)
        capacity = layout.capacity / tensor.itemsize
        if not capacity.is_integer:
            capacity = FloorDiv(layout.capacity, tensor.itemsize)
        return Tensor(layout.sizes, layout.strides, layout.offset, tensor.itemsize, storage, capacity)

    def _descriptor(self, name: str, value: Any, kind: str) -> Iterator[Argument]:
        """Without TMA, Triton makes a descriptor into a pointer and integers."""
        if "im2col" in kind:
            self._passed.doubts.append(f"the im2col descriptor {name} is not modelled")
        self._compiled_in(f"{name}.block_shape", value.block_shape)

        def integers(part: str, kind: str) -> list[Integer]:
            return [self._integer(f"{name}.{part}[{k}]", n, kind) for k, n in enumerate(getattr(value, part))]

        tensor = self._tensor(name, value.base)
        if self._variant.arch >= _TMA or self._variant.is_gluon:
            shape, strides = (tuple(map(formula, each)) for each in (value.shape, value.strides))
            block = tuple(map(plain, value.block_shape))
            yield Descriptor(name, tensor, shape, strides, block) if tensor else Datum(name)
        else:
            yield Pointer(name, tensor) if tensor else Datum(name)
            yield from (*integers("shape", "i64"), *integers("strides", "i64"))
            yield Integer(f"{name}.padding", formula(value.padding == "nan"))
            if hasattr(value, "round_f32_to_tf32"):
                yield Integer(f"{name}.round_f32_to_tf32", formula(value.round_f32_to_tf32))
        yield from (*integers("shape", "i32"), *integers("strides", "i64"))
