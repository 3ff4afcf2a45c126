"""Results for kernels that are not run, as their tensors have no memory or their inputs are invented.

Shapes and strides come from PyTorch's fake tensors, which lay a result out as the CPU kernel would.
"""

from __future__ import annotations

import logging
import math
from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch._subclasses.fake_tensor import FakeTensorMode

from ordain.readers.capture.device import Device
from ordain.readers.capture.effects import Operator
from ordain.readers.capture.faults import forward
from ordain.readers.capture.memory import storage_of, tensors

aten = torch.ops.aten
_MASKS = (torch.bool, torch.uint8)
# The tests that a healthy run passes. It fails the others, such as `isnan` and `any`.
_PASSED = {"all", "_is_all_true", "isfinite", "equal", "allclose"}
_Tensors = list[torch.Tensor]


class _Layout(NamedTuple):
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype
    is_meta: bool

    @staticmethod
    def of(tensor: torch.Tensor) -> _Layout:
        return _Layout(tensor.shape, tensor.stride(), tensor.dtype, tensor.is_meta)

    @property
    def extent(self) -> int:
        """The elements of its storage."""
        return 1 + sum((n - 1) * s for n, s in zip(self.shape, self.strides)) if all(self.shape) else 0


class _Input(NamedTuple):
    """A result that is the argument at this position among the tensors."""

    position: int
    layout: _Layout


class _Plan(NamedTuple):
    results: Any
    is_large: bool


def _mapped(function: Callable[[Any], Any], value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)([_mapped(function, part) for part in value])
    return function(value)


def _key(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return value.shape, value.stride(), value.dtype, value.is_meta
    return tuple(map(_key, value)) if isinstance(value, list | tuple) else (type(value), value)


class StandIns:
    def __init__(self, device: Device) -> None:
        self._device, self._values = device, device.values
        self._plans: dict[Any, _Plan | None] = {}

    def run(
        self,
        operator: Operator,
        args: Any,
        kwargs: dict[str, Any],
        given: dict[str, Any],
        inputs: _Tensors,
        reads: _Tensors,
        writes: _Tensors,
    ) -> Any:
        """Runs a kernel where it has the values for that, and marks its results where those are invented."""
        values, func = self._values, operator.func
        if operator.name == "resize_" or operator.name == "resize_as_":
            self._grow(args[0], math.prod(args[1] if operator.name == "resize_" else args[1].shape))
        if operator.is_view or func.namespace == "profiler" or not all(map(_is_dense, inputs)):
            return forward(func, *args, **kwargs)
        invented = [tensor for tensor in reads if values.is_invented(tensor)]
        if invented and (counted := self._counted(operator, given)):
            func, args, kwargs = *counted, {}
        in_place = operator.is_in_place and bool(writes)
        large = not all(values.fits(tensor.numel(), tensor.dtype) for tensor in writes)
        large = large or not all(map(values.is_readable, reads))

        plan = self._plan(func, args, kwargs) if values.meta and not in_place else None
        if large and (in_place or operator.name in ("equal", "allclose")):
            result = (writes[0] if operator.returns else None) if in_place else True
        elif plan and (large or plan.is_large):
            result, large = self._made(plan, operator.name, args, kwargs), True
        else:
            try:
                result, large = forward(func, *args, **kwargs), False
            except (RuntimeError, IndexError):  # as from an invented index, or a singular matrix
                if not invented or not (plan := self._plan(func, args, kwargs)):
                    raise
                result = self._made(plan, operator.name, args, kwargs)

        if invented or (large and not operator.only_allocates):
            own = set(map(storage_of, inputs))
            made = [tensor for tensor in tensors(result) if storage_of(tensor) not in own]
            values.invent(writes + made)
            self._check_shown(operator, given, invented, result)
        else:
            for tensor in writes:
                values.replaced(tensor)
        return result

    def _counted(self, operator: Operator, given: dict[str, Any]) -> tuple[Any, tuple[Any, ...]] | None:
        """Another call for one whose result a mask decides. An invented mask selects all: the most work."""

        def count(mask: torch.Tensor) -> int:
            return mask.numel() if self._values.is_invented(mask) else int(mask.count_nonzero())

        def places(mask: torch.Tensor) -> Any:
            if self._values.is_invented(mask):
                return [torch.zeros(1, dtype=torch.int64).expand(mask.numel())] * mask.dim()
            return mask.nonzero().unbind(1)

        tensor: Any = given.get("self")
        zeros = aten.new_zeros.default
        if operator.func is aten.nonzero.default:
            return zeros, (torch.empty(0, dtype=torch.int64), [tensor.numel(), tensor.dim()])
        if operator.func is aten.masked_select.default:
            mask = given["mask"]
            repeats = math.prod(torch.broadcast_shapes(mask.shape, tensor.shape)) // max(mask.numel(), 1)
            return zeros, (tensor, [count(mask) * repeats])
        if operator.func is aten.index.Tensor and _masks(given):
            indices = [places(i) if i is not None and i.dtype in _MASKS else [i] for i in given["indices"]]
            return operator.func, (tensor, [index for part in indices for index in part])
        return None

    def _check_shown(
        self, operator: Operator, given: dict[str, Any], invented: _Tensors, result: Any
    ) -> None:
        """Lists the operators that turn values into a Python number, or into a shape."""
        name, tags = operator.name, operator.func.tags
        if torch.Tag.data_dependent_output in tags:
            self._values.seen(self._device.call.name.strip("_") or name, invented)
        elif torch.Tag.dynamic_output_shape in tags and given.get("output_size") is None:
            deciding = _masks(given) if name == "index" else tensors(given.get("mask")) or invented
            self._values.seen("a mask" if name == "index" else name, deciding)
            if any(map(self._values.is_invented, deciding)) and not any(map(torch.numel, tensors(result))):
                self._device.timeline.doubt(
                    f"{name} of invented values is empty, so the work on it is not seen"
                )

    @cached_property
    def _fake_mode(self) -> FakeTensorMode:
        return FakeTensorMode(allow_fallback_kernels=False)

    def _plan(self, func: Any, args: Any, kwargs: dict[str, Any]) -> _Plan | None:
        """None for an operator that only its kernel can answer for, also with an error."""
        kwargs = {name: value for name, value in kwargs.items() if name != "generator"}
        key = (func, _key(args), tuple(kwargs), _key(list(kwargs.values())), torch.get_default_dtype())
        if key not in self._plans:
            log = logging.getLogger(FakeTensorMode.__module__)
            silent, log.disabled = log.disabled, True
            try:
                self._plans[key] = self._faked(func, args, kwargs)
            except Exception:
                self._plans[key] = None
            finally:
                log.disabled = silent
        return self._plans[key]

    def _faked(self, func: Any, args: Any, kwargs: dict[str, Any]) -> _Plan | None:
        fakes: _Tensors = []

        def fake(value: Any) -> Any:
            if not isinstance(value, torch.Tensor):
                return value
            fakes.append(
                torch.empty_strided(value.shape, value.stride(), dtype=value.dtype, device=value.device)
            )
            return fakes[-1]

        def described(value: Any) -> Any:
            if not isinstance(value, torch.Tensor):
                return value
            position = positions.get(value)
            return _Layout.of(value) if position is None else _Input(position, _Layout.of(value))

        with self._fake_mode:
            result = func(
                *_mapped(fake, args), **{name: _mapped(fake, value) for name, value in kwargs.items()}
            )
            outputs = tensors(result)
            positions = {tensor: position for position, tensor in enumerate(fakes)}
            storages = {tensor.untyped_storage() for tensor in fakes}
            if not outputs or any(t.device.type != "cpu" or t.layout is not torch.strided for t in outputs):
                return None
            if any(tensor not in positions and tensor.untyped_storage() in storages for tensor in outputs):
                return None  # a view that its schema does not declare
            large = not all(self._values.fits(tensor.numel(), tensor.dtype) for tensor in outputs)
            return _Plan(_mapped(described, result), large)

    def _made(self, plan: _Plan, name: str, args: Any, kwargs: dict[str, Any]) -> Any:
        inputs = tensors([args, kwargs])

        def make(part: Any) -> Any:
            if isinstance(part, _Input):
                tensor, layout = inputs[part.position], part.layout
                if tensor.shape != layout.shape:  # an argument `out`
                    self._grow(tensor, layout.extent)
                    tensor.resize_(layout.shape).as_strided_(layout.shape, layout.strides)
                return tensor
            if not isinstance(part, _Layout):
                return part
            if not self._values.fits(extent := part.extent, part.dtype):
                storage = self._values.reserve(extent * part.dtype.itemsize)
                return torch.empty(0, dtype=part.dtype).set_(storage, 0, part.shape, part.strides)
            return torch.empty_strided(part.shape, part.strides, dtype=part.dtype).fill_(
                _value(name, part, inputs)
            )

        return _mapped(make, plan.results)

    def _grow(self, tensor: torch.Tensor, count: int) -> None:
        size, storage = (tensor.storage_offset() + count) * tensor.itemsize, storage_of(tensor)
        if storage is not None and count and size > storage.nbytes():
            self._values.resize(storage, size)


def _is_dense(tensor: torch.Tensor) -> bool:
    return storage_of(tensor) is not None or (tensor.is_meta and not tensor._python_dispatch)


def _masks(given: dict[str, Any]) -> _Tensors:
    return [index for index in tensors(given["indices"]) if index.dtype in _MASKS]


def _value(name: str, layout: _Layout, inputs: _Tensors) -> int:
    """A value that lets a script go on: it may divide by a float or a count, and index with an integer."""
    if layout.dtype is torch.bool:
        return name in _PASSED
    if layout.dtype.is_floating_point or layout.dtype.is_complex:
        return 1
    return inputs[0].numel() // max(layout.extent, 1) if name in ("sum", "count_nonzero") else 0
