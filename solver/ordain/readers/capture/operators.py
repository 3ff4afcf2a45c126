"""Turns each ATen operator into a step, from its schema and from where its tensors are."""

from __future__ import annotations

from typing import Any

import torch

from ordain.readers.capture import effects
from ordain.readers.capture.device import Device
from ordain.readers.capture.faults import forward
from ordain.readers.capture.memory import key_of, storage_of, tensors
from ordain.readers.capture.steps import Span

# Arguments that may be on the host when the others are on the device.
_HOST_ARGUMENTS = {"indices", "lengths", "batch_sizes", "input_lengths", "target_lengths"}


class Kernels:
    def __init__(self, device: Device) -> None:
        self._device, self._memory, self._timeline = device, device.memory, device.timeline

    def run(self, func: Any, name: str, args: Any, kwargs: dict[str, Any]) -> Any:
        device, memory = self._device, self._memory
        given = dict(zip((argument.name for argument in func._schema.arguments), args)) | kwargs
        inputs, call = tensors(given), device.call
        on_device = any(map(memory.on_device, inputs))
        self._check_known(func, inputs, given, on_device)
        storages = {key_of(s) for s in map(storage_of, inputs) if s is not None}
        reads, writes = effects.uses(func, name, given)
        read = memory.spans(reads)

        result = forward(func, *args, **kwargs)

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
                block = memory.block_of(storage)
                device.resized(storage)
                if effects.fills_new_memory() and not writes and memory.block_of(storage) is not block:
                    self._launch(name, [], memory.spans([tensor]))

        if name == "_to_copy" and on_device != (place == "device"):
            device.transfer(f"aten.{name}", result, args[0], bool(given.get("non_blocking")))
        elif name in ("copy_", "_foreach_copy_") and len(set(map(memory.on_device, inputs))) > 1:
            for target, source in zip(tensors(args[0]), tensors(args[1])):
                if memory.on_device(target) == memory.on_device(source):
                    self._launch(name, memory.spans([source]), memory.spans([target]))
                else:
                    device.transfer(f"aten.{name}", target, source, bool(given.get("non_blocking")))
        elif name == "fill_" and on_device and not memory.on_device(args[0]):
            device.fetch(f"aten.{name}", reads)  # as in `host[:2] = x[0]`
            self._launch(name, [], memory.spans(writes))
        elif not effects.only_allocates(name) and (fresh or writes or not outputs):
            if on_device:
                self._check_sides(name, given)
            if on_device and effects.waits(name, given, call, memory):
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

    def _check_known(self, func: Any, inputs: list[torch.Tensor], given: Any, on_device: bool) -> None:
        if any(tensor.is_cuda for tensor in inputs):
            self._timeline.doubt("a real CUDA tensor, made outside the capture, is not modelled")
        tracked = on_device or any(map(self._memory.block, inputs))
        effects.check_namespace(self._device, func.name(), tracked)
        if not tracked:
            return
        self._device.backward.check_followed()
        if func is torch.ops.aten._lazy_clone.default:
            self._timeline.doubt("a copy-on-write tensor (_lazy_clone) is not modelled")
        if any(storage_of(tensor) is None for tensor in inputs):
            self._timeline.doubt("a sparse, nested, quantized or wrapper tensor on the GPU is not modelled")

    def _check_sides(self, name: str, given: dict[str, Any]) -> None:
        for key, value in given.items():
            if key not in _HOST_ARGUMENTS and not (name in effects.SHAPED_LIKE and key == "self"):
                for tensor in tensors(value):
                    if tensor.dim() and tensor.numel() and not self._memory.on_device(tensor):
                        self._timeline.doubt(
                            f"{name} is given both CPU and GPU tensors, which is not modelled"
                        )


def _key(tensor: torch.Tensor) -> int | None:
    storage = storage_of(tensor)
    return None if storage is None else key_of(storage)


def _sides(spans: list[Span]) -> tuple[list[Span], list[Span]]:
    return [s for s in spans if s.block.kind != "device"], [s for s in spans if s.block.kind == "device"]
