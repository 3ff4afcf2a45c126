"""The parts of PyTorch that work beneath its modes, where they would see the CPU."""

from __future__ import annotations

import threading
from types import MethodType, SimpleNamespace
from typing import Any
from unittest import mock

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook
from torch.utils._python_dispatch import TorchDispatchMode

from ordain.readers.capture.dispatch import Operators
from ordain.readers.capture.faults import forward, guarded
from ordain.readers.capture.functions import as_users, intercepting
from ordain.readers.capture.patches.base import Patches
from ordain.readers.capture.roles import Roles


class Library(Patches):
    def apply(self) -> None:
        roles = Roles(self._device.timeline, self._device.memory)
        self._modes()
        self._naming(roles)
        self._training(roles)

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

    def _naming(self, roles: Roles) -> None:
        call_impl, moving = torch.nn.Module._call_impl, set[int]()

        def call(module: torch.nn.Module, /, *args: Any, **kwargs: Any) -> Any:
            return roles.call(call_impl, module, args, kwargs)

        def apply(original: Any, module: torch.nn.Module, *args: Any, **kwargs: Any) -> Any:
            if (thread := threading.get_ident()) in moving:  # a part of the module that is being moved
                return original(module, *args, **kwargs)
            moving.add(thread)
            try:
                result = original(module, *args, **kwargs)
            finally:
                moving.remove(thread)
            roles.moved(module)
            return result

        def make_grads(original: Any, *args: Any, **kwargs: Any) -> Any:
            with roles.backward():
                return original(*args, **kwargs)

        self._wrap(torch.autograd, "_make_grads", make_grads)
        # Not guarded: what a module's own code raises is the user's, whatever it says.
        self._undo.enter_context(mock.patch.object(torch.nn.Module, "_call_impl", call))
        self._wrap(torch.nn.Module, "_apply", apply)
        self._undo.enter_context(register_optimizer_step_post_hook(guarded(roles.stepped)))

    def _training(self, roles: Roles) -> None:
        device, memory = self._device, self._device.memory

        def run_backward(original: Any, tensors: Any, grad_tensors: Any, *args: Any, **kwargs: Any) -> Any:
            def engine() -> Any:
                with intercepting(device):
                    return original(tensors, grad_tensors, *args, **kwargs)

            with device.calling(None), roles.backward():
                if not device.timeline.is_own_thread():
                    return engine()
                return device.backward.run(tensors, grad_tensors, engine)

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
