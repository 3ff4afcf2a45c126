"""The dispatch mode: which part of the capture takes an operator."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from typing import Any, ClassVar, Protocol

import torch
from torch._subclasses.fake_tensor import FakeTensor
from torch.utils._python_dispatch import TorchDispatchMode

from ordain.readers.capture import custom, sums
from ordain.readers.capture.device import Call, Device
from ordain.readers.capture.faults import forward, guarded
from ordain.readers.capture.memory import address_of, contents, tensors, without_functions
from ordain.readers.capture.operators import Kernels

_PYTHON = torch._C.DispatchKey.Python
_FAKE, _active_mode = torch._C._TorchDispatchModeKey.FAKE, torch._C._get_dispatch_mode
_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd


@cache
def _kind_of(func: Any) -> tuple[str, bool, bool]:
    return func.overloadpacket.__name__, _is_composite(func), custom.is_custom(func)


def _is_composite(func: Any) -> bool:
    name, has_kernel = func.name(), torch._C._dispatch_has_kernel_for_dispatch_key
    return (
        torch._C._dispatch_has_kernel(name) and has_kernel(name, _COMPOSITE) and not has_kernel(name, "CPU")
    )


class Network(Protocol):
    """The other ranks of a job."""

    def before_kernel(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Call | None: ...

    def dispatch(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any: ...


class Operators(TorchDispatchMode):
    supports_higher_order_operators = True
    network: ClassVar[Network | None] = None
    intercepting: ClassVar[Callable[[Device], AbstractContextManager[Any]] | None] = None
    """Turns the function mode on, for the user's code that an operator runs."""

    def __init__(self, device: Device) -> None:
        super().__init__()
        self._device, self._timeline, self._kernels = device, device.timeline, Kernels(device)

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False

    @guarded
    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if self._device.closed:  # a thread may outlive the capture
            return forward(func, *args, **kwargs)
        with without_functions():
            if not isinstance(func, torch._ops.OpOverload):
                self._timeline.doubt(f"the higher-order operator {func.name()} is not modelled")
                return forward(func, *args, **kwargs)
            if types and (
                wrappers := [kind for kind in types if kind is not FakeTensor and _dispatches(kind)]
            ):
                return self._unwrap(wrappers[0], func, types, args, kwargs)
            if FakeTensor in types or _active_mode(_FAKE):  # DTensor works out shapes so
                return forward(func, *args, **kwargs)
            name, is_composite, is_custom = _kind_of(func)
            if is_composite:  # in inference mode these arrive whole
                with self:
                    return forward(func._op_dk, _COMPOSITE, *args, **kwargs)
            if is_custom:
                return self._custom(func, args, kwargs)
            if self.network and (call := self.network.before_kernel(func, args, kwargs)):
                with self._device.calling(call):
                    return self._kernels.run(func, args, kwargs)
            if name in ("add", "add_") and (queue := self._device.backward.summing(args)):
                if name == "add" and sums.is_in_place(args):
                    func = torch.ops.aten.add_.Tensor
                with self._device.using(queue):
                    return self._kernels.run(func, args, kwargs)
            return self._kernels.run(func, args, kwargs)

    def _unwrap(self, kind: Any, func: Any, types: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """A wrapper has no memory of its own. What it does with its contents comes back here."""
        own = [tensor for tensor in tensors([args, kwargs]) if type(tensor) is kind]
        if not all(map(_is_wrapper, own)):
            self._timeline.doubt(
                f"the tensor subclass {kind.__name__}, with its own dispatch, is not modelled"
            )
        elif not kind.__module__.startswith("torch.distributed."):
            with self._as_users(self._device.call):
                return forward(kind.__torch_dispatch__, func, types, args, kwargs)
        elif hasattr(kind, "_op_dispatcher") and func in (own_way := kind._op_dispatcher._custom_op_handlers):
            with self._as_users(self._device.call):  # DTensor's handlers ask where tensors are
                return forward(own_way[func], func, args, kwargs)
        return NotImplemented

    def _custom(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        device, given = self._device, tensors([args, kwargs])
        if func.namespace == "c10d":
            if self.network:
                return self.network.dispatch(func, args, kwargs)
            if any(map(device.memory.block, given)):
                self._timeline.lose_track(f"the distributed collective {func.name()} needs --ranks N")
        elif custom.is_transparent(func):
            gpus = device.memory.gpus_of(given)
            with self, device.calling(Call(func.name(), on_device=bool(gpus), gpu=gpus[0] if gpus else None)):
                return forward(func._op_dk, torch._C.DispatchKey.CompositeExplicitAutograd, *args, **kwargs)
        elif kernel := custom.python_kernel(device, func, given):
            with self._as_users(None):
                return forward(kernel, *args, **kwargs)
        return self._kernels.run(func, args, kwargs)

    @contextmanager
    def _as_users(self, call: Call | None) -> Iterator[None]:
        """Both modes are off within an operator."""
        assert Operators.intercepting
        device = self._device
        with self, torch._C._EnableTorchFunction(), Operators.intercepting(device), device.calling(call):
            yield


def _is_wrapper(tensor: torch.Tensor) -> bool:
    """Whether all that it holds is in the tensors among its attributes."""
    try:
        return bool(contents(tensor)) and not address_of(tensor.untyped_storage())
    except RuntimeError:  # PyTorch refuses the address of a storage that has no memory
        return bool(contents(tensor))


def _dispatches(kind: Any) -> bool:
    return kind.__torch_dispatch__ is not torch._C._disabled_torch_dispatch_impl


def is_on_stack(device: Device) -> bool:
    for position in range(torch._C._len_torch_dispatch_stack()):
        mode = torch._C._get_dispatch_stack_at(position)
        if isinstance(mode, Operators) and mode._device is device:
            return True
    return False


def is_watching(device: Device) -> bool:
    """Whether an operator that is called now would be seen."""
    return is_on_stack(device) and not torch._C._dispatch_tls_is_dispatch_key_excluded(_PYTHON)
