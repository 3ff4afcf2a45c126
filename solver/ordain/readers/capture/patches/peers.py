"""The parts of PyTorch's C++ that spread tensors over several GPUs, where they would see one CPU."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import torch
from torch._utils import _flatten_dense_tensors, _take_tensors, _unflatten_dense_tensors

from ordain.readers.capture.current import cuda
from ordain.readers.capture.faults import forward
from ordain.readers.capture.memory import tensors, without_functions
from ordain.readers.capture.patches.base import Patches, nothing


class Peers(Patches):
    def apply(self) -> None:
        self._placement()
        self._copies()
        self._collectives()

    def _placement(self) -> None:
        memory, backward = self._device.memory, self._device.backward

        def group(original: Any, lists: Any, with_indices: bool = False) -> Any:
            """Optimizers move tensors to the device in these keys, and "cpu" there would be a false wait."""
            places = defaultdict(list)
            for (real, dtype), (_, indices) in original(lists, True).items():
                for position in indices:
                    index = memory.gpu_of(lists[0][position])
                    places[real if index is None else cuda(index), dtype].append(position)
            return {
                key: (
                    [[each[i] for i in chosen] if each else [] for each in lists],
                    chosen if with_indices else [],
                )
                for key, chosen in places.items()
            }

        def apply(function: Any, *args: Any, **kwargs: Any) -> Any:
            """The results of a custom function may be on several devices."""
            result = forward(vars(torch._C._FunctionBase)["apply"], function, *args, **kwargs)
            if isinstance(result, tuple) and self._device.count > 1:
                with without_functions():
                    backward.note_results(tensors(result))
            return result

        self._wrap(torch._C, "_group_tensors_by_device_and_dtype", group)
        self._set(torch.autograd.function._SingleLevelFunction, apply=classmethod(apply))

    def _copies(self) -> None:
        """`scatter` and `gather` of `torch/csrc/cuda/comm.cpp`, as `nn.DataParallel` uses them."""

        def scatter(tensor: torch.Tensor, devices: Any, sizes: Any, dim: int, streams: Any) -> Any:
            chunks = list(tensor.split(sizes, dim) if sizes else tensor.chunk(len(devices), dim))
            for position, (chunk, index) in enumerate(zip(chunks, devices)):
                with torch.cuda.stream(streams[position] if streams else None):
                    chunks[position] = chunk.to(index, non_blocking=True)
            return chunks

        def scatter_out(tensor: torch.Tensor, out: Any, dim: int, streams: Any) -> Any:
            for position, chunk in enumerate(tensor.split([part.size(dim) for part in out], dim)):
                with torch.cuda.stream(streams[position] if streams else None):
                    out[position].copy_(chunk, non_blocking=True)
            return out

        def gather(parts: Any, dim: int, index: int | None) -> Any:
            shape = list(parts[0].shape)
            shape[dim] = sum(part.size(dim) for part in parts)
            place = "cpu" if index == -1 else cuda(self._device.named(index))
            return gather_out(parts, parts[0].new_empty(shape, device=place), dim)

        def gather_out(parts: Any, out: torch.Tensor, dim: int) -> Any:
            for chunk, part in zip(out.split([part.size(dim) for part in parts], dim), parts):
                chunk.copy_(part, non_blocking=out.is_cuda)
            return out

        self._set(
            torch._C, _scatter=scatter, _scatter_out=scatter_out, _gather=gather, _gather_out=gather_out
        )
        self._set(torch.nn.parallel._functions, _streams=None)

    def _collectives(self) -> None:
        """NCCL within a process: each device uses its current stream, and a receiver follows its senders."""
        device, memory, timeline = self._device, self._device.memory, self._device.timeline

        def deliver(name: str, sources: Sequence[torch.Tensor], targets: Sequence[torch.Tensor]) -> None:
            senders = [device.queue_on(memory.gpu_of(source)) for source in sources]
            for source, queue in zip(sources, senders):
                timeline.op(name, queue, reads=memory.spans([source]))
            for target in targets:
                queue = device.queue_on(memory.gpu_of(target))
                for sender in senders:
                    timeline.wait(queue, sender)
                timeline.op(name, queue, writes=memory.spans([target]))
                if not device.has_values(target) or any(map(device.values.is_invented, sources)):
                    device.values.invent([target])
                if device.has_values(target):
                    with without_functions(), torch._C._DisableTorchDispatch(), torch.no_grad():
                        target.copy_(sum(sources[1:], sources[0]))

        def broadcast_out(tensor: torch.Tensor, out: Any) -> Any:
            if not memory.on_device(tensor):
                return [part.copy_(tensor, non_blocking=True) for part in out]
            deliver("nccl.broadcast", [tensor], out)
            return out

        def broadcast(tensor: torch.Tensor, devices: Any) -> Any:
            home = memory.gpu_of(tensor)
            made = {index: tensor.new_empty(tensor.shape, device=index) for index in devices if index != home}
            broadcast_out(tensor, list(made.values()))
            return [made.get(index, tensor) for index in devices]

        def broadcast_coalesced(given: Any, devices: Any, size: int) -> Any:
            copies = {}
            for chunk in _take_tensors(given, size):
                for index, flat in list(zip(devices, broadcast(_flatten_dense_tensors(chunk), devices)))[1:]:
                    for tensor, part in zip(chunk, _unflatten_dense_tensors(flat, chunk)):
                        copies[index, id(tensor)] = part.data
            return [[copies.get((index, id(tensor)), tensor) for tensor in given] for index in devices]

        def reduce(inputs: Any, output: torch.Tensor, root: int, op: int, streams: Any, comms: Any) -> None:
            if op != torch.cuda.nccl.SUM or streams or comms:
                timeline.lose_track("torch.cuda.nccl.reduce with these arguments is not modelled")
            deliver("nccl.reduce", inputs, [output])

        self._set(
            torch._C,
            _broadcast=broadcast,
            _broadcast_out=broadcast_out,
            _broadcast_coalesced=broadcast_coalesced,
            _nccl_reduce=reduce,
        )
        for name in ("all_reduce", "broadcast", "all_gather", "reduce_scatter"):
            self._set(torch._C, **{f"_nccl_{name}": self._doubting(f"torch.cuda.nccl.{name}", nothing, True)})
