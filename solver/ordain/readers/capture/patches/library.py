"""The parts of PyTorch that work beneath its modes, where they would see the CPU."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from ordain.readers.capture.device import CUDA, Call
from ordain.readers.capture.functions import intercepting
from ordain.readers.capture.patches.base import Patches


class Library(Patches):
    def apply(self) -> None:
        self._storages()
        self._training()
        self._data_parallel()

    def _storages(self) -> None:
        """Saving, loading, deep copies and resizing work on storages, beneath the tensors."""
        device = self._device

        def on_device(storage: Any) -> bool:
            block = device.memory.block_of(getattr(storage, "_untyped_storage", storage))
            return block is not None and block.kind == "device"

        def whole(storage: Any) -> torch.Tensor:
            with torch._C.DisableTorchFunction(), device.calling(Call()):
                return torch.empty(0, dtype=torch.uint8).set_(getattr(storage, "_untyped_storage", storage))

        def saved_from(original: Any, storage: Any) -> str:
            device.fetch("torch.save", [whole(storage)])
            return str(CUDA) if on_device(storage) else original(storage)

        def to(storage: Any, *, device: Any, non_blocking: bool = False) -> Any:
            with intercepting(self._device):
                return whole(storage).to(device, non_blocking=non_blocking).untyped_storage()

        def resize(original: Any, storage: Any, size: int) -> Any:
            original(storage, size)
            device.resized(storage)
            return storage

        self._wrap(torch.serialization, "location_tag", saved_from)
        self._wrap(torch.UntypedStorage, "resize_", resize)
        self._wrap(
            torch.UntypedStorage,
            "clone",
            lambda original, storage: (
                whole(storage).clone().untyped_storage() if on_device(storage) else original(storage)
            ),
        )
        self._set(torch.UntypedStorage, to=to, cpu=lambda storage: to(storage, device="cpu"))

    def _training(self) -> None:
        device, memory = self._device, self._device.memory

        def run_backward(original: Any, outputs: Any, *args: Any, **kwargs: Any) -> Any:
            def engine() -> Any:
                with intercepting(device):
                    return original(outputs, *args, **kwargs)

            with device.calling(None):
                if not device.timeline.is_own_thread():
                    return engine()
                return device.backward.run(outputs, args[0] if args else kwargs["grad_tensors"], engine)

        def as_users(hook: Callable[[Any], Any]) -> Callable[[Any], Any]:
            def run(value: Any) -> Any:
                with intercepting(device), device.calling(None):
                    return hook(value)

            return run

        def group(original: Any, lists: Any, with_indices: bool = False) -> Any:
            """Optimizers move tensors to the device in these keys, and "cpu" there would be a false wait."""
            groups = {}
            for (real, dtype), (_, indices) in original(lists, True).items():
                for place, remote in ((CUDA, True), (real, False)):
                    if chosen := [i for i in indices if memory.on_device(lists[0][i]) == remote]:
                        parts = [[each[i] for i in chosen] if each else [] for each in lists]
                        groups[place, dtype] = (parts, chosen if with_indices else [])
            return groups

        def apply(original: Any, module: torch.nn.Module, *args: Any, **kwargs: Any) -> Any:
            result, owner = original(module, *args, **kwargs), device.timeline.sites.here().name
            owner = owner.partition(".to(")[0].partition(".cuda(")[0]
            for name, tensor in (*module.named_parameters(), *module.named_buffers()):
                if block := memory.block(tensor):
                    block.name = f"{owner}.{name}" if owner and "(" not in owner else name
            return result

        self._wrap(torch.autograd, "_engine_run_backward", run_backward)
        self._wrap(
            torch._C._autograd,
            "_push_saved_tensors_default_hooks",
            lambda original, pack, unpack: original(as_users(pack), as_users(unpack)),
        )
        self._wrap(torch._C, "_group_tensors_by_device_and_dtype", group)
        self._wrap(torch.nn.Module, "_apply", apply)

    def _data_parallel(self) -> None:
        """`nn.DataParallel` on one GPU only moves its inputs there, as `torch/csrc/cuda/comm.cpp` does."""

        def scatter(tensor: torch.Tensor, devices: Any, sizes: Any, dim: int, streams: Any) -> Any:
            chunks = tensor.split(sizes, dim) if sizes else tensor.chunk(len(devices), dim)
            with torch.cuda.stream(streams[0] if streams else None):
                return [chunk.to(index, non_blocking=True) for chunk, index in zip(chunks, devices)]

        def gather(parts: Any, dim: int, index: int) -> Any:
            return torch.cat(parts, dim).to("cpu" if index < 0 else index)

        self._set(torch._C, _scatter=scatter, _gather=gather)
        self._set(torch.nn.parallel._functions, _streams=None)
