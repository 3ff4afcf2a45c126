"""Operators outside ATen. Their schemas are not trusted: a kernel is followed within, or it is opaque."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch._ops import OpOverload, OpOverloadPacket

from ordain.readers.capture.device import Device
from ordain.readers.capture.faults import forward
from ordain.readers.capture.memory import tensors

_KNOWN = {"aten", "prims", "prim", "profiler"}
# Compiled operators, which reach only the tensors that they are given.
_SELF_CONTAINED = {"quantized", "mkldnn", "onednn", "mkl", "torchvision", "torchaudio", "image"}
# Compiled operators that do all their work through the dispatcher.
_TRANSPARENT = {"_c10d_functional", "_c10d_functional_autograd", "_dtensor"}
_EXPLICIT = ("CompositeExplicitAutograd", "CompositeExplicitAutogradNonFunctional")
_ABOVE = ("CompositeImplicitAutograd", "Autograd", "AutogradCUDA")


def is_custom(func: Any) -> bool:
    return isinstance(func, OpOverload | OpOverloadPacket) and _namespace(func) not in _KNOWN


def call(mode: Any, device: Device, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """For the function mode. Some kernels run above the dispatch mode, which never sees their operator."""
    if _namespace(func) in (*_TRANSPARENT, "c10d"):
        result = forward(func, *args, **kwargs)
    else:
        overloads = [func] if isinstance(func, OpOverload) else [getattr(func, n) for n in func.overloads()]
        for overload in overloads:
            implicit = _has_kernel(overload, _ABOVE[0]) and not _in_python(overload, _ABOVE[0])
            if implicit or not torch._C._dispatch_has_kernel(overload.name()):
                _doubt(device, overload, tensors([args, kwargs]))
            elif _has_kernel(overload, "AutogradCUDA"):
                device.timeline.doubt(f"the AutogradCUDA kernel of {overload.name()} is not modelled")
            elif _is_passed_over(overload) and device.memory.gpus_of(tensors([args, kwargs])):
                what = f"the CUDA kernel of {overload.name()}, beside a CompositeImplicitAutograd one,"
                device.timeline.doubt(f"{what} is not modelled")
        with mode, device.calling(None):
            result = forward(torch.overrides.redispatch_function, func, (), args, kwargs)
    device.backward.note(tensor.grad_fn for tensor in tensors(result))
    return result


def is_transparent(func: Any) -> bool:
    return _namespace(func) in _TRANSPARENT


def python_kernel(device: Device, func: Any, given: list[torch.Tensor]) -> Callable[..., Any] | None:
    """For the dispatch mode: the kernel that a GPU would run, where that can be followed."""
    on_device = any(map(device.memory.on_device, given)) if given else device.call.place == "device"
    keys = ("CUDA" if on_device else "CPU", *_EXPLICIT, "CPU")
    key = next((key for key in keys if _has_kernel(func, key)), None)
    if key is None or not _in_python(func, key):
        _doubt(device, func, given)
        return None
    if on_device and key == "CPU":
        device.timeline.assumptions[f"the CUDA kernel of {func.name()} does what its CPU kernel does"] = None
    backend = getattr(torch._C.DispatchKey, keys[0] if key in _EXPLICIT else key)
    return partial(torch.library.get_kernel(func, backend).call_boxed, torch._C.DispatchKeySet(backend))


def _doubt(device: Device, func: Any, given: list[torch.Tensor]) -> None:
    if device.declaring and device.declaring.covers(given):
        return
    if _namespace(func) not in _SELF_CONTAINED or any(map(device.memory.block, given)):
        device.timeline.doubt(
            f"the custom operator {func.name()} is compiled, and not modelled; declare what it touches"
        )


def _is_passed_over(func: Any) -> bool:
    """Whether CPU tensors get the implicit composite, where those of a GPU get a kernel of their own."""
    return _has_kernel(func, _ABOVE[0]) and _has_kernel(func, "CUDA") and not _has_kernel(func, "CPU")


def _namespace(func: Any) -> str:
    return func.namespace if isinstance(func, OpOverload) else func._qualified_op_name.partition("::")[0]


def _has_kernel(func: Any, key: str) -> bool:
    name = func.name()
    return torch._C._dispatch_has_kernel(name) and torch._C._dispatch_has_kernel_for_dispatch_key(name, key)


def _in_python(func: Any, key: str) -> bool:
    """A kernel that was registered with no key is an implicit composite."""
    name = func.name().replace("::", "/")
    return not torch.library._impls.isdisjoint([f"{name}/{key}", *[f"{name}/"] * (key == _ABOVE[0])])
