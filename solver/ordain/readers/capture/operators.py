"""Turns each ATen operator into a step, from its schema and from where its tensors are."""

from __future__ import annotations

from typing import Any

import torch

from ordain.readers.capture import effects
from ordain.readers.capture.device import Device
from ordain.readers.capture.effects import Operator
from ordain.readers.capture.faults import forward, refuse
from ordain.readers.capture.memory import PLAIN, storage_of, tensors
from ordain.readers.capture.stand_ins import StandIns
from ordain.readers.capture.steps import Span, Step

# Arguments that may be on the host when the others are on the device.
_HOST_ARGUMENTS = {"indices", "lengths", "batch_sizes", "input_lengths", "target_lengths"}
_ACROSS_DEVICES = {"copy_", "_foreach_copy_", "fill_", "is_same_size", "is_set_to"}
# These refuse tensors of two GPUs, as the pointwise operators do.
_SAME_DEVICE = {"mm", "addmm", "bmm", "baddbmm", "mv", "dot", "cat", "convolution", "embedding"}
_NUMBERS = {int, float, bool}
_Spans = dict[Span, None]


class Kernels:
    def __init__(self, device: Device) -> None:
        self._device, self._memory, self._timeline = device, device.memory, device.timeline
        self._operators: dict[Any, Operator] = {}
        self._stand_in = StandIns(device)

    def run(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        operator = self._operators.get(func) or self._operators.setdefault(func, Operator(func))
        if operator.only_views:
            return forward(func._op, *args, **kwargs)
        if operator.is_ordinary and (found := self._on_one_gpu(operator, args)):
            return self._ordinary(operator, args, kwargs, *found)
        return self._general(operator, args, kwargs)

    def _on_one_gpu(self, operator: Operator, args: Any) -> tuple[int, _Spans, _Spans] | None:
        """The device, the reads and the writes, where all operands are plain tensors with memory there."""
        span_of, index = self._memory.device_span, None
        reads: _Spans = {}
        writes: _Spans = {}
        for position, read, written in operator.positions:
            value = args[position] if position < len(args) else None
            for tensor in value if type(value) is list else (value,):
                if type(tensor) not in PLAIN:
                    if tensor is None or type(tensor) in _NUMBERS:
                        continue
                    return None
                if (span := span_of(tensor)) is None:
                    return None
                if (own := span[0].home.device) != index:
                    if index is not None:
                        return None
                    index = own
                if read:
                    reads[span] = None
                if written:
                    writes[span] = None
        return None if index is None else (index, reads, writes)

    def _ordinary(
        self, operator: Operator, args: Any, kwargs: dict[str, Any], index: int, reads: _Spans, writes: _Spans
    ) -> Any:
        """Nearly all kernels. It records what `_general` would, with less asking."""
        device, memory, sites = self._device, self._memory, self._timeline.sites
        queue, site = device.queue_on(index), sites.here(4)
        device.backward.check_followed()
        if device.values.may_invent:
            given = dict(zip(operator.arguments, args), **kwargs)
            result = self._stand_in.run(operator, args, kwargs, given, *operator.uses(given))
        else:
            result = forward(operator.func._op, *args, **kwargs)
        outputs = () if result is None else (result,) if type(result) in PLAIN else tensors(result)
        fresh = [
            (tensor, storage) for tensor in outputs if not memory.is_known(storage := storage_of(tensor))
        ]
        name = sites.tensor(site) if fresh else ""
        for tensor, storage in fresh:
            if storage is None:
                device.allocate(tensor, "device", index)
                continue
            if len(fresh) == 1 or not memory.is_known(storage):
                memory.adopt(storage, "device", queue, tensor, name)
            if span := memory.device_span(tensor):
                writes[span] = None
        if fresh or writes or not outputs:
            self._timeline.issue(Step("op", site, queue, operator.label, tuple(reads), tuple(writes)))
        return result

    def _general(self, operator: Operator, args: Any, kwargs: dict[str, Any]) -> Any:
        device, memory, func, name = self._device, self._memory, operator.func, operator.name
        given = dict(zip(operator.arguments, args), **kwargs)
        inputs, reads, writes = operator.uses(given)
        call, (gpus, tracked, mixed) = device.call, self._sides(operator, inputs)
        if len(gpus) > 1:
            self._check_peers(func, name, given, inputs)
        read = memory.spans(reads) if tracked and not operator.is_view else []
        if waits := gpus and operator.may_wait and effects.waits(name, given, call, memory):
            device.fetch(operator.label, reads)

        if device.values.may_invent:
            result = self._stand_in.run(operator, args, kwargs, given, inputs, reads, writes)
        else:
            result = forward(func, *args, **kwargs)

        if operator.is_view and not operator.resizes and type(result) in PLAIN and memory.block(result):
            return result
        index = gpus[0] if gpus else call.gpu
        if not inputs or operator.takes_device:
            place = call.place or ("device" if gpus or (not inputs and call.on_device) else "host")
            index = call.gpu if call.place == "device" else index
        else:
            place = "device" if gpus or (call.place == "device" and name != "lift_fresh") else "host"
        if place == "host" and not tracked:
            return result
        if name == "_to_copy" and gpus and place == "host" and given.get("non_blocking"):
            place = "pinned"
        outputs = tensors(result)
        fresh = [tensor for tensor in outputs if not memory.block(tensor) and _is_new(tensor, inputs)]
        if place != "host":
            for position, tensor in enumerate(fresh):
                if len(gpus) > 1 and name.startswith("_foreach_"):
                    index = memory.gpu_of(args[0][position])
                if not position or not memory.block(tensor):
                    device.allocate(tensor, place, index)
        if operator.is_view and fresh:
            read = memory.spans(reads)
        for tensor in tensors(given.get("self")) if operator.resizes else writes:
            if block := memory.block(tensor):
                device.resized(storage_of(tensor))
                if not writes and effects.fills_new_memory() and memory.block(tensor) is not block:
                    self._launch(operator.label, [], memory.spans([tensor]))

        if operator.is_foreign and (declared := device.declaring) and declared.covers(inputs):
            declared.made(fresh)
        elif name == "_to_copy":
            self._copy(operator.label, result, args[0], bool(given.get("non_blocking")))
        elif name in ("copy_", "_foreach_copy_") and gpus and (mixed or len(gpus) > 1):
            for target, source in zip(tensors(args[0]), tensors(args[1])):
                self._copy(operator.label, target, source, bool(given.get("non_blocking")))
        elif name == "fill_" and set(memory.gpus_of(inputs[1:])) - {memory.gpu_of(args[0])}:
            if len(gpus) > 1 and call.name != "fill_":  # `y[:2] = x[0]` fills only from the CPU
                device.peer_copy(operator.label, args[0], args[1])
            else:
                device.fetch(operator.label, reads)  # as in `host[:2] = x[0]`
                self._launch(operator.label, [], memory.spans(writes))
        elif (fresh or writes or not outputs) and (not operator.only_allocates or effects.fills_new_memory()):
            if gpus and mixed:
                self._check_sides(name, given)
            if outputs or not waits:
                self._launch(operator.label, read, memory.spans(writes + fresh))
        return result

    def _sides(self, operator: Operator, inputs: list[torch.Tensor]) -> tuple[list[int], bool, bool]:
        """The GPUs of the inputs, whether any input has a block, and whether any is not on a GPU."""
        memory, doubt = self._memory, self._timeline.doubt
        gpus: list[int] = []
        others, tracked = [], False
        for tensor in inputs:
            block = memory.block(tensor)
            if block and block.kind == "device":
                index: int | None = block.home.device
            else:
                index = None if type(tensor) in PLAIN else memory.gpu_of(tensor)
                others.append(tensor)
                if tensor.is_cuda:
                    doubt("a real CUDA tensor, made outside the capture, is not modelled")
            if index is not None and index not in gpus:
                gpus.append(index)
            tracked = tracked or block is not None or index is not None
        if tracked:
            self._device.backward.check_followed()
            if operator.name == "_lazy_clone":
                doubt("a copy-on-write tensor (_lazy_clone) is not modelled")
            if "_nested_" in operator.name or (others and None in map(storage_of, others)):
                doubt("a sparse, nested, quantized or wrapper tensor on the GPU is not modelled")
        return gpus, tracked, bool(others)

    def _copy(self, label: str, target: torch.Tensor, source: torch.Tensor, non_blocking: bool) -> None:
        memory = self._memory
        there, here = memory.gpu_of(target), memory.gpu_of(source)
        if there == here:
            self._launch(label, memory.spans([source]), memory.spans([target]))
        elif None not in (there, here):
            self._device.peer_copy(label, target, source)
        else:
            self._device.transfer(label, target, source, non_blocking)

    def _launch(self, label: str, reads: list[Span], writes: list[Span]) -> None:
        """A device's memory is used on its current stream, and the host's, such as a scalar, at the call."""
        parts: dict[int | None, tuple[list[Span], list[Span]]] = {}
        for side, spans in enumerate((reads, writes)):
            for span in spans:
                index = span.block.home.device if span.block.kind == "device" else None
                (parts.get(index) or parts.setdefault(index, ([], [])))[side].append(span)
        if near := parts.pop(None, None):
            self._timeline.host_op(label, *near)
            self._device.arrays.written(near[1])
        for index, (read, written) in parts.items():
            self._timeline.op(label, self._device.queue_on(index), read, written)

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
        direct = gpus_of(tensor for tensor in inputs if self._device.call.was_given(tensor))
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

    def _check_sides(self, name: str, given: dict[str, Any]) -> None:
        for key, value in given.items():
            if key not in _HOST_ARGUMENTS and not (name in effects.SHAPED_LIKE and key == "self"):
                for tensor in tensors(value):
                    if tensor.dim() and tensor.numel() and not self._memory.on_device(tensor):
                        self._timeline.doubt(
                            f"{name} is given both CPU and GPU tensors, which is not modelled"
                        )


def _is_new(tensor: torch.Tensor, inputs: list[torch.Tensor]) -> bool:
    """Whether a result that has no block is more than a view of an input."""
    if tensor.is_meta:
        return False
    for other in inputs:
        if torch._C._is_alias_of(tensor, other):
            return storage_of(tensor) is None
    return True
