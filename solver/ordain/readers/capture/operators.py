"""Turns each ATen operator into a step, from its schema and from where its tensors are."""

from __future__ import annotations

from typing import Any

import torch

from ordain.readers.capture import effects
from ordain.readers.capture.device import Device
from ordain.readers.capture.faults import forward, refuse
from ordain.readers.capture.memory import key_of, storage_of, tensors
from ordain.readers.capture.steps import Span

# Arguments that may be on the host when the others are on the device.
_HOST_ARGUMENTS = {"indices", "lengths", "batch_sizes", "input_lengths", "target_lengths"}
_ACROSS_DEVICES = {"copy_", "_foreach_copy_", "fill_", "is_same_size", "is_set_to"}
# These refuse tensors of two GPUs, as the pointwise operators do.
_SAME_DEVICE = {"mm", "addmm", "bmm", "baddbmm", "mv", "dot", "cat", "convolution", "embedding"}


class Kernels:
    def __init__(self, device: Device) -> None:
        self._device, self._memory, self._timeline = device, device.memory, device.timeline

    def run(self, func: Any, name: str, args: Any, kwargs: dict[str, Any]) -> Any:
        device, memory = self._device, self._memory
        given = dict(zip((argument.name for argument in func._schema.arguments), args)) | kwargs
        inputs, call = tensors(given), device.call
        gpus = memory.gpus_of(inputs)
        on_device, index = bool(gpus), gpus[0] if gpus else call.gpu
        if len(gpus) > 1:
            self._check_peers(func, name, given, inputs)
        self._check_known(func, inputs, given, on_device)
        storages = {key_of(s) for s in map(storage_of, inputs) if s is not None}
        reads, writes = effects.uses(func, name, given)
        read = memory.spans(reads)

        result = forward(func, *args, **kwargs)

        if not inputs or any(argument.name == "device" for argument in func._schema.arguments):
            inherited = on_device or (not inputs and call.on_device)
            place = call.place or ("device" if inherited else "host")
            index = call.gpu if call.place == "device" else index
        else:
            place = "device" if on_device or (call.place == "device" and name != "lift_fresh") else "host"
        if name == "_to_copy" and on_device and place == "host" and given.get("non_blocking"):
            place = "pinned"
        outputs = tensors(result)
        fresh = [t for t in outputs if not t.is_meta and _key(t) not in storages and not memory.block(t)]
        if len(gpus) > 1 and name.startswith("_foreach_"):
            for tensor, like in zip(fresh, tensors(args[0])):
                device.allocate(tensor, place, memory.gpu_of(like))
        if place != "host":
            for tensor in fresh:
                if not memory.block(tensor):
                    device.allocate(tensor, place, index)
        for tensor in tensors(given.get("self")) if name.startswith("resize") else writes:
            if (storage := storage_of(tensor)) is not None:
                block = memory.block_of(storage)
                device.resized(storage)
                if effects.fills_new_memory() and not writes and memory.block_of(storage) is not block:
                    self._launch(name, [], memory.spans([tensor]))

        if name == "_to_copy" and memory.gpu_of(result) != memory.gpu_of(args[0]):
            self._copy(name, result, args[0], bool(given.get("non_blocking")))
        elif name in ("copy_", "_foreach_copy_") and len(set(map(memory.gpu_of, inputs))) > 1:
            for target, source in zip(tensors(args[0]), tensors(args[1])):
                self._copy(name, target, source, bool(given.get("non_blocking")))
        elif name == "fill_" and set(memory.gpus_of(inputs[1:])) - {memory.gpu_of(args[0])}:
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

    def _copy(self, name: str, target: torch.Tensor, source: torch.Tensor, non_blocking: bool) -> None:
        memory = self._memory
        if memory.gpu_of(target) == memory.gpu_of(source):
            self._launch(name, memory.spans([source]), memory.spans([target]))
        elif memory.on_device(target) and memory.on_device(source):
            self._device.peer_copy(f"aten.{name}", target, source)
        else:
            self._device.transfer(f"aten.{name}", target, source, non_blocking)

    def _launch(self, name: str, reads: list[Span], writes: list[Span], namespace: str = "aten") -> None:
        """A device's memory is used on its current stream, and the host's, such as a scalar, at the call."""
        (near, far), (near_written, far_written) = _sides(reads), _sides(writes)
        self._timeline.host_op(f"{namespace}.{name}", near, near_written)
        self._device.arrays.written(near_written)
        for index in dict.fromkeys(span.block.home.device for span in far + far_written):
            read, written = ([s for s in each if s.block.home.device == index] for each in (far, far_written))
            self._timeline.op(f"{namespace}.{name}", self._device.queue_on(index), read, written)

    def _check_peers(self, func: Any, name: str, given: dict[str, Any], inputs: list[torch.Tensor]) -> None:
        """Few operators take tensors of several GPUs. Most of the rest refuse them."""
        gpus_of = self._memory.gpus_of
        if name in _ACROSS_DEVICES:
            return
        if name.startswith("_foreach_"):  # its slow path takes the lists a position at a time
            single = [value for value in given.values() if isinstance(value, torch.Tensor)]
            rows = zip(
                *(tensors(value) for value in given.values() if isinstance(value, list) and tensors(value))
            )
            if all(len(gpus_of([*row, *single])) < 2 for row in rows):
                return
        direct = gpus_of(tensor for tensor in inputs if id(tensor) in self._device.call.arguments)
        if (
            len(direct) > 1
            and (name in _SAME_DEVICE or torch.Tag.pointwise in func.tags)
            and "masked" not in name
        ):
            refuse(
                RuntimeError(
                    "Expected all tensors to be on the same device, but found at least two devices,"
                    f" cuda:{direct[0]} and cuda:{direct[1]}!"
                )
            )
        self._timeline.lose_track(f"{name} is given tensors of several GPUs, which is not modelled")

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
