"""Turns each ATen operator into a step, from its schema and from where its tensors are."""

from __future__ import annotations

from functools import cache
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from ordain.readers.capture.device import Device
from ordain.readers.capture.memory import storage_of, tensors
from ordain.readers.capture.steps import Span

_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd

_UNINITIALISED = {"empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided"}
_METADATA = {
    "is_same_size",
    "is_set_to",
    "is_pinned",
    "_has_same_storage_numel",
    "resize_",
    "resize_as_",
    "set_",
}
# These replace every element of `self` without reading it.
_OVERWRITING = {
    *("copy_", "fill_", "zero_", "_foreach_copy_", "_foreach_zero_", "normal_", "uniform_", "random_"),
    *("bernoulli_", "exponential_", "cauchy_", "geometric_", "log_normal_"),
}
# These must tell the host a size before they can write their result.
_COUNTING = {"nonzero", "masked_select", "_unique2", "unique_dim", "unique_consecutive", "bincount"}
# Functions that wait for a value on CUDA too. Others, such as `one_hot`, call `item` in their CPU code only.
_WAITING_CALLS = {
    *("__contains__", "__getitem__", "is_nonzero", "equal", "allclose", "nonzero", "argwhere", "where"),
    *("masked_select", "bincount", "unique", "unique_consecutive", "repeat_interleave"),
}
# Arguments that may be on the host when the others are on the device.
_HOST_ARGUMENTS = {"indices", "lengths", "batch_sizes", "input_lengths", "target_lengths"}


@cache
def _is_composite(func: Any) -> bool:
    name, has_kernel = func.name(), torch._C._dispatch_has_kernel_for_dispatch_key
    return (
        torch._C._dispatch_has_kernel(name) and has_kernel(name, _COMPOSITE) and not has_kernel(name, "CPU")
    )


def _uses(func: Any, name: str, given: dict[str, Any]) -> tuple[list[torch.Tensor], list[torch.Tensor]]:
    """The arguments that an operator reads, and those that it writes."""
    reads: list[torch.Tensor] = []
    writes: list[torch.Tensor] = []
    if name in _METADATA or torch.Tag.inplace_view in func.tags:
        return reads, writes
    shape_only = name.endswith("_like") or name.startswith(("new_", "_new_"))
    for argument in func._schema.arguments:
        found = tensors(given.get(argument.name))
        written = bool(argument.alias_info and argument.alias_info.is_write)
        if argument.name in ("running_mean", "running_var"):  # batch norm's schemas leave these writes out
            if given.get("train"):
                continue
            written = written or bool(given.get("training")) or name == "batch_norm_update_stats"
        if written:
            writes += found
        if not (shape_only or argument.is_out or (written and name in _OVERWRITING)):
            reads += found
    return reads, writes


class Operators(TorchDispatchMode):
    supports_higher_order_operators = True

    def __init__(self, device: Device) -> None:
        super().__init__()
        self._device, self._memory, self._timeline = device, device.memory, device.timeline

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if self._device.closed:  # a thread may outlive the capture
            return func(*args, **kwargs)
        with torch._C.DisableTorchFunction():
            if not isinstance(func, torch._ops.OpOverload):
                self._timeline.doubt(f"the higher-order operator {func.name()} is not modelled")
                return func(*args, **kwargs)
            if _is_composite(func):  # in inference mode these arrive whole
                with self:
                    return func._op_dk(_COMPOSITE, *args, **kwargs)
            name = func.overloadpacket.__name__
            if name in ("add", "add_") and (queue := self._device.backward.summing(args)):
                outer, self._device.queue = self._device.queue, queue
                try:
                    return self._run(func, name, args, kwargs)
                finally:
                    self._device.queue = outer
            return self._run(func, name, args, kwargs)

    def _run(self, func: Any, name: str, args: Any, kwargs: dict[str, Any]) -> Any:
        device, memory = self._device, self._memory
        given = dict(zip((argument.name for argument in func._schema.arguments), args)) | kwargs
        inputs, call = tensors(given), device.call
        on_device = any(map(memory.on_device, inputs))
        self._check_known(func, inputs, given, on_device)
        storages = {s._cdata for s in map(storage_of, inputs) if s is not None}
        reads, writes = _uses(func, name, given)
        read = memory.spans(reads)

        result = func(*args, **kwargs)

        if not inputs or any(argument.name == "device" for argument in func._schema.arguments):
            inherited = on_device or (not inputs and call.on_device)
            place = call.place or ("device" if inherited else "host")
        else:
            place = "device" if on_device or (call.place == "device" and name != "lift_fresh") else "host"
        if name == "_to_copy" and on_device and place == "host" and given.get("non_blocking"):
            place = "pinned"
        outputs = tensors(result)
        fresh = [t for t in outputs if not t.is_meta and _key(t) not in storages and not memory.block(t)]
        if place != "host":
            for tensor in fresh:
                if not memory.block(tensor):
                    device.allocate(tensor, place)
        for tensor in tensors(given.get("self")) if name.startswith("resize") else writes:
            if (storage := storage_of(tensor)) is not None:
                device.resized(storage)

        if name == "_to_copy" and on_device != (place == "device"):
            device.transfer(f"aten.{name}", result, args[0], bool(given.get("non_blocking")))
        elif name in ("copy_", "_foreach_copy_") and len(set(map(memory.on_device, inputs))) > 1:
            for target, source in zip(tensors(args[0]), tensors(args[1])):
                if memory.on_device(target) == memory.on_device(source):
                    self._launch(name, memory.spans([source]), memory.spans([target]))
                else:
                    device.transfer(f"aten.{name}", target, source, bool(given.get("non_blocking")))
        elif name not in _UNINITIALISED and (fresh or writes or not outputs):
            if on_device:
                self._check_sides(name, given)
            if on_device and self._waits(name, given):
                device.fetch(f"aten.{name}", reads)
                if not outputs:
                    return result
            self._launch(name, read, memory.spans(writes + fresh), func.namespace)
        return result

    def _launch(self, name: str, reads: list[Span], writes: list[Span], namespace: str = "aten") -> None:
        """Device memory is used on the current stream, and host memory, such as a scalar, at the call."""
        (near, far), (near_written, far_written) = _sides(reads), _sides(writes)
        self._timeline.host_op(f"{namespace}.{name}", near, near_written)
        self._device.arrays.written(near_written)
        if far or far_written:
            self._timeline.op(f"{namespace}.{name}", self._device.queue, far, far_written)

    def _waits(self, name: str, given: dict[str, Any]) -> bool:
        """Whether the CUDA kernel is sure to make the host wait for the current stream."""
        call = self._device.call
        if name == "_local_scalar_dense" and id(given["self"]) in call.arguments:
            return True  # a tensor given as a number, as in `torch.zeros(n)`
        if call.name not in _WAITING_CALLS or not all(tensor.numel() for tensor in tensors(given)):
            return False
        match name:
            case "equal" | "allclose":
                first, second = given["self"], given["other"]
                return first.shape == second.shape and self._memory.block(first) is not self._memory.block(
                    second
                )
            case "index":
                masks = [
                    index for index in tensors(given["indices"]) if index.dtype in (torch.bool, torch.uint8)
                ]
                return any(map(self._memory.on_device, masks))
            case "repeat_interleave":
                return given.get("output_size") is None and call.name == name
        return name == "_local_scalar_dense" or name in _COUNTING

    def _check_known(self, func: Any, inputs: list[torch.Tensor], given: Any, on_device: bool) -> None:
        if any(tensor.is_cuda for tensor in inputs):
            self._timeline.doubt("a real CUDA tensor, made outside the capture, is not modelled")
        if not on_device and not any(map(self._memory.block, inputs)):
            return
        if "c10d" in func.namespace:
            self._timeline.lose_track(f"the distributed collective {func.name()} is not modelled")
        elif func.namespace not in ("aten", "prims"):
            self._timeline.doubt(f"the custom operator {func.name()} is not modelled")
        if any(storage_of(tensor) is None and not tensor._is_zerotensor() for tensor in inputs):
            self._timeline.doubt("a sparse, nested or wrapper tensor on the GPU is not modelled")

    def _check_sides(self, name: str, given: dict[str, Any]) -> None:
        for key, value in given.items():
            if key not in _HOST_ARGUMENTS and not name.endswith("_like"):
                for tensor in tensors(value):
                    if tensor.dim() and tensor.numel() and not self._memory.on_device(tensor):
                        self._timeline.doubt(
                            f"{name} is given both CPU and GPU tensors, which is not modelled"
                        )


def _key(tensor: torch.Tensor) -> int | None:
    storage = storage_of(tensor)
    return None if storage is None else storage._cdata


def _sides(spans: list[Span]) -> tuple[list[Span], list[Span]]:
    return [s for s in spans if s.block.kind != "device"], [s for s in spans if s.block.kind == "device"]
