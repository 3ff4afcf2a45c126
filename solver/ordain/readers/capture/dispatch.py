"""The dispatch mode: which part of the capture takes an operator."""

from __future__ import annotations

from functools import cache
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensor
from torch.utils._python_dispatch import TorchDispatchMode

from ordain.readers.capture import sums
from ordain.readers.capture.device import Device
from ordain.readers.capture.faults import forward, guarded
from ordain.readers.capture.memory import without_functions
from ordain.readers.capture.operators import Kernels

_PYTHON = torch._C.DispatchKey.Python
_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd


@cache
def _is_composite(func: Any) -> bool:
    name, has_kernel = func.name(), torch._C._dispatch_has_kernel_for_dispatch_key
    return (
        torch._C._dispatch_has_kernel(name) and has_kernel(name, _COMPOSITE) and not has_kernel(name, "CPU")
    )


class Operators(TorchDispatchMode):
    supports_higher_order_operators = True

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
            if wrappers := [kind.__name__ for kind in types if kind is not FakeTensor and _dispatches(kind)]:
                self._timeline.doubt(
                    f"the tensor subclass {wrappers[0]}, with its own dispatch, is not modelled"
                )
                return NotImplemented  # it unwraps itself, and what it does with its contents comes back here
            if _is_composite(func):  # in inference mode these arrive whole
                with self:
                    return forward(func._op_dk, _COMPOSITE, *args, **kwargs)
            name = func.overloadpacket.__name__
            if name in ("add", "add_") and (queue := self._device.backward.summing(args)):
                if name == "add" and sums.is_in_place(args):
                    func, name = torch.ops.aten.add_.Tensor, "add_"
                outer, self._device.queue = self._device.queue, queue
                try:
                    return self._kernels.run(func, name, args, kwargs)
                finally:
                    self._device.queue = outer
            return self._kernels.run(func, name, args, kwargs)


def _dispatches(kind: Any) -> bool:
    return kind.__torch_dispatch__ is not torch._C._disabled_torch_dispatch_impl


def is_on_stack(device: Device) -> bool:
    modes = torch.utils._python_dispatch._get_current_dispatch_mode_stack()
    return any(isinstance(mode, Operators) and mode._device is device for mode in modes)


def is_watching(device: Device) -> bool:
    """Whether an operator that is called now would be seen."""
    return is_on_stack(device) and not torch._C._dispatch_tls_is_dispatch_key_excluded(_PYTHON)
