"""The parts of PyTorch that work beneath its modes, where they would see the CPU."""

from __future__ import annotations

from types import MethodType, SimpleNamespace
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from ordain.readers.capture.device import CUDA
from ordain.readers.capture.dispatch import Operators
from ordain.readers.capture.faults import forward
from ordain.readers.capture.functions import as_users, intercepting
from ordain.readers.capture.patches.base import Patches


class Library(Patches):
    def apply(self) -> None:
        self._modes()
        self._training()
        self._data_parallel()

    def _modes(self) -> None:
        """Another dispatch mode runs within a PyTorch function, where the function mode would be off."""
        device = self._device

        def enter(original: Any, mode: Any) -> Any:
            if not type(mode).__module__.startswith("torch.") and not isinstance(mode, Operators):
                handler = type(mode).__torch_dispatch__

                def dispatch(*args: Any, **kwargs: Any) -> Any:
                    with intercepting(device), device.calling(device.call):
                        return forward(handler, *args, **kwargs)

                if "__torch_dispatch__" not in vars(mode):
                    self._set(mode, __torch_dispatch__=MethodType(dispatch, mode))
            return original(mode)

        self._wrap(TorchDispatchMode, "__enter__", enter)

    def _training(self) -> None:
        device, memory = self._device, self._device.memory

        def run_backward(original: Any, tensors: Any, grad_tensors: Any, *args: Any, **kwargs: Any) -> Any:
            def engine() -> Any:
                with intercepting(device):
                    return original(tensors, grad_tensors, *args, **kwargs)

            with device.calling(None):
                if not device.timeline.is_own_thread():
                    return engine()
                return device.backward.run(tensors, grad_tensors, engine)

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

        def flatten(original: Any, module: Any) -> None:
            """cuDNN copies a recurrent layer's weights to new memory, on the current stream."""
            weights = module._flat_weights
            uses_cudnn = torch.backends.cudnn.enabled and not torch._C._are_functorch_transforms_active()
            if uses_cudnn and all(w is not None and memory.on_device(w) for w in weights):
                for weight in weights:
                    name = memory.block(weight).name  # type: ignore[union-attr]
                    weight.data = weight.data.clone()
                    memory.block(weight).name = name  # type: ignore[union-attr]

        engine = torch.autograd.Variable._execution_engine
        stand_in = SimpleNamespace(**{name: getattr(engine, name) for name in dir(engine) if name[0] != "_"})
        self._wrap(stand_in, "run_backward", run_backward)
        self._set(torch.autograd.Variable, _execution_engine=stand_in)
        self._wrap(torch.nn.RNNBase, "flatten_parameters", flatten)
        self._wrap(
            torch._C._autograd,
            "_push_saved_tensors_default_hooks",
            lambda original, pack, unpack: original(as_users(device, pack), as_users(device, unpack)),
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
