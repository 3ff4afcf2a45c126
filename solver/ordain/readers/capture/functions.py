"""Makes PyTorch's functions accept "cuda", and tensors answer as if they were there."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from numbers import Integral
from typing import Any

import torch
import torch.utils._device
from torch.overrides import TorchFunctionMode

from ordain.readers.capture import custom
from ordain.readers.capture.current import cuda
from ordain.readers.capture.device import Call, Device
from ordain.readers.capture.dispatch import is_watching
from ordain.readers.capture.faults import forward, guarded, refuse
from ordain.readers.capture.memory import PLAIN, tensors, without_functions
from ordain.readers.capture.pointers import POINTERS
from ordain.readers.capture.steps import Span

_DEVICE_ANSWERS = {"device", "is_cuda", "is_cpu"}
_FROM_DATA = {"tensor", "as_tensor", "asarray", "new_tensor", "new"}
_PASSED_ON = {"device", "_parse_to", "__set__", "__delete__", "untyped_storage", "_set_grad_enabled"}
_METADATA = {
    *("size", "dim", "stride", "numel", "storage_offset", "element_size", "is_contiguous", "__len__"),
    *("is_complex", "is_floating_point"),
}
_CALLING_BACK = {"apply_", "map_", "map2_", "triplet_margin_with_distance_loss"}
_PRINTING = {"__repr__", "__format__", "tolist"}
# `torch.Tensor([x[0]])` calls these with the dispatcher's modes off, so they are noted here instead.
_SCALARS = {"item", "__bool__", "__int__", "__float__", "__complex__", "__index__"}
_SHOWING = _PRINTING | _SCALARS
_METHODS = {
    *("to", "cuda", "cpu", "type_as", "type", "pin_memory", "is_pinned", "share_memory_", "get_device"),
    *("numpy", "__array__", "copy_", "__setitem__", "apply_", "map_", "map2_", *_SHOWING, *POINTERS),
}
# The second result of these is a CPU tensor of lengths, wherever the data is.
_PACKING = {"_pack_padded_sequence", "_pad_packed_sequence"}
# These read an argument, given by its position and name, straight from host memory.
_HOST_READS = {
    "tensor_split": (1, "tensor_indices_or_sections"),
    "_reshape_from_tensor": (1, "shape"),
    **dict.fromkeys(("_pad_packed_sequence", "lstm", "gru", "rnn_tanh", "rnn_relu"), (1, "batch_sizes")),
}
_READING = {*_HOST_READS, "__getitem__", "__setitem__"}
# A shorter list that holds a tensor is taken as a tuple of indices: `treatSequenceAsTuple`.
_LONG_INDEX = 32


class _Transfer(torch.autograd.Function):
    """A copy between the host and the device, whose gradient makes the way back."""

    @staticmethod
    def forward(ctx: Any, tensor: torch.Tensor, there: Callable[..., Any], back: Callable[..., Any]) -> Any:
        ctx.back = back
        return there(tensor)

    @staticmethod
    def backward(ctx: Any, grad: torch.Tensor) -> Any:
        return ctx.back(grad), None, None


class Functions(TorchFunctionMode):
    def __init__(self, device: Device) -> None:
        super().__init__()
        self._device, self._memory = device, device.memory
        self._constructors = torch.utils._device._device_constructors()

    @guarded
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = dict(kwargs) if kwargs else {}, getattr(func, "__name__", "")
        if self._device.closed:  # a thread may outlive the capture
            return forward(func, *args, **kwargs)
        for kind in types:
            if kind not in PLAIN and _overrides(kind):
                return NotImplemented  # a subclass goes first, so that this mode is on for all that it calls
        if name == "item" and self._is_hosts_own(args[0]):  # as an optimizer's count of steps
            with torch._C._DisableTorchDispatch():
                return forward(func, *args, **kwargs)
        if name == "__get__":
            name = getattr(func.__self__, "__name__", None) or func.__self__.fget.__name__
            if name in _DEVICE_ANSWERS and (index := self._memory.gpu_of(args[0])) is not None:
                return cuda(index) if name == "device" else name == "is_cuda"
            if name not in POINTERS:
                return forward(func, *args)
        if isinstance(func, torch._ops.OpOverload) and self._device.in_call:  # from another dispatch mode
            return forward(func, *args, **kwargs)
        if name in _PASSED_ON:
            if name in ("device", "_parse_to"):
                args = (*map(_spelled_out, args[:1]), *args[1:])
                kwargs |= {"device": _spelled_out(kwargs["device"])} if "device" in kwargs else {}
            if name == "_parse_to" and (gpus := self._memory.gpus_of(tensors(args))):
                return forward(func, cuda(gpus[0]), args[0].dtype, *args[1:], **kwargs)
            return forward(func, *args, **kwargs)
        if name in _METADATA and len(args) == 1 and not kwargs:
            return forward(func, *args)
        if name in _METHODS and args and isinstance(args[0], torch.Tensor):
            answer = self._method(func, name, args[0], args[1:], kwargs)
            if answer is not NotImplemented:
                return answer
        return self._function(func, name, args, kwargs)

    def _is_hosts_own(self, tensor: torch.Tensor) -> bool:
        """Whether it is a CPU tensor that neither the capture nor another dispatch mode has any use for."""
        return (
            type(tensor) in PLAIN
            and tensor.is_cpu
            and torch._C._len_torch_dispatch_stack() == 1
            and not self._memory.block(tensor)
            and not self._device.values.may_invent
        )

    def _method(self, func: Any, name: str, tensor: torch.Tensor, args: Any, kwargs: dict[str, Any]) -> Any:
        """The methods that move a tensor, ask where it is, or reach its values without the dispatcher."""
        device, index = self._device, self._memory.gpu_of(tensor)
        on_device = index is not None
        match name:
            case "to":
                return self._to(tensor, args, kwargs)
            case "cuda":
                options = dict(zip(("device", "non_blocking"), args)) | kwargs
                _, target = self._place(options.pop("device", None))
                return self._move(tensor, "device", device.named(target), **options)
            case "cpu":
                return self._move(tensor, "host", **kwargs)
            case "type_as":
                return self._to(tensor, tensors([args, kwargs]), {})
            case "type":
                return self._type(tensor, *args, **kwargs)
            case "pin_memory" if on_device:
                refuse(RuntimeError("cannot pin a CUDA tensor: only dense CPU tensors can be pinned"))
            case "pin_memory":
                with device.calling(Call("to", "pinned")):
                    return tensor if self._memory.is_pinned(tensor) else tensor.to(tensor.dtype, copy=True)
            case "is_pinned":
                return self._memory.is_pinned(tensor)
            case "share_memory_" if on_device:
                return tensor
            case "get_device" if on_device:
                return index
            case "numpy" | "__array__" if on_device:
                if not kwargs.get("force"):
                    refuse(
                        TypeError(
                            f"can't convert cuda:{index} device type tensor to numpy. Use Tensor.cpu() first."
                        )
                    )
                return self._move(tensor.detach(), "host").numpy(force=True)
            case "numpy" | "__array__":
                array = forward(func, tensor, *args, **kwargs)
                device.values.seen("numpy", [tensor])
                self._memory.reserved.discard(tensor.untyped_storage())
                shares = isinstance(array.base, torch.Tensor) and self._memory.block(array.base)
                if not shares:
                    device.fetch(name, [tensor])
                return device.arrays.expose(tensor, array) if shares else array
            case "copy_" | "__setitem__" if torch.is_grad_enabled():
                if any(
                    t.requires_grad and self._memory.gpu_of(t) != index
                    for t in tensors([args[1:] if name == "__setitem__" else args, kwargs])
                ):
                    device.timeline.doubt("a gradient through copy_ between devices is not modelled")
            case "apply_" | "map_" | "map2_":
                if on_device:
                    refuse(TypeError(f"{name} is only implemented on CPU tensors"))
                device.values.seen(name, [tensor, *tensors([args, kwargs])])
                spans = self._memory.spans
                device.timeline.host_op(name, spans(tensors([args, kwargs])), spans([tensor]))
            case _ if name in _SHOWING and (self._memory.block(tensor) or device.values.is_invented(tensor)):
                if name not in _SCALARS or tensor.numel() == 1:  # otherwise it raises at once
                    device.fetch("print" if name in ("__repr__", "__format__") else name.strip("_"), [tensor])
                with torch._C._DisableTorchDispatch():
                    return forward(func, tensor, *args, **kwargs)
            case _ if name in POINTERS and self._memory.block(tensor):
                device.pointers.taken(name, self._memory.spans([tensor]))
        return NotImplemented

    def _function(self, func: Any, name: str, args: Any, kwargs: dict[str, Any]) -> Any:
        device, memory = self._device, self._memory
        given = tensors(args) + tensors(kwargs) if kwargs else tensors(args)
        for tensor in given:
            if (index := memory.gpu_of(tensor)) is not None:
                break
        else:
            index = None
        on_device, place, asked = index is not None, None, kwargs.get("device")
        if asked is None and func in self._constructors:
            # These do not follow a tensor that they are given, as in `torch.full((2,), x[0])`.
            follows = name in _FROM_DATA or "out" in kwargs
            asked = torch.utils._device.CURRENT_DEVICE or (None if follows else "cpu")
        if asked is not None:
            place, chosen = self._place(asked)
            index = index if chosen is None else chosen
        if place:
            kwargs["device"] = "cpu"
        if kwargs.get("pin_memory") and place != "device" and (place or not on_device):
            place, kwargs["pin_memory"] = "pinned", False
        if on_device or place in ("device", "pinned") or any(map(memory.block, given)):
            self._check_watched(name)
        if custom.is_custom(func):
            return custom.call(self, device, func, args, kwargs)
        if name in _FROM_DATA and not _gives_sizes(name, args):
            return self._from_data(func, name, args, kwargs, place, index)
        if name in _READING:
            device.fetch(name, _read_by_the_host(name, args, kwargs))
        if name in _CALLING_BACK:
            args = [self._watched(value) for value in args]
            kwargs = {key: self._watched(value) for key, value in kwargs.items()}
        start = len(device.timeline.issued()) if "out" in kwargs else None
        with device.calling(Call(name, place, on_device, given, index)):
            if on_device and torch.is_autocast_enabled("cuda"):
                with _autocast(device):
                    result = forward(func, *args, **kwargs)
            else:
                result = forward(func, *args, **kwargs)
        if start is not None:
            self._check_written(name, tensors(kwargs["out"]), start)
        if name in _PACKING:
            with device.calling(Call(name, "host")):
                result = (result[0], result[1].to(result[1].dtype, copy=True))
        if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in given):
            device.backward.note_results(tensors(result))
        return result

    def _watched(self, argument: Any) -> Any:
        """A function that PyTorch is to call back, as `apply_` does."""
        return as_users(self._device, argument) if callable(argument) else argument

    def _check_watched(self, name: str) -> None:
        if name not in _METADATA and not is_watching(self._device):
            self._device.timeline.lose_track(
                f"{name} with PyTorch's dispatch modes turned off is not modelled"
            )

    def _check_written(self, name: str, outs: list[torch.Tensor], start: int) -> None:
        """Under a dispatch mode some functions, such as `matrix_rank`, leave their `out` untouched."""
        timeline = self._device.timeline
        written = {
            span.block for step in timeline.issued()[start:] for span in step.writes if isinstance(span, Span)
        }
        blocks = {span.block for span in self._memory.spans(outs) if span.block.kind == "device"}
        if blocks and not blocks & written and not name.startswith("empty"):
            timeline.doubt(f"the argument `out` of {name} is not modelled")

    def _from_data(
        self, func: Any, name: str, args: Any, kwargs: dict[str, Any], place: str | None, index: int | None
    ) -> Any:
        """`torch.tensor` and its kin build on the host, and then make a blocking copy."""
        method = name.startswith("new")
        data = args[method] if len(args) > method else kwargs.get("data", kwargs.get("obj"))
        like = args[0] if method else data
        if place is None:
            place = "device" if isinstance(like, torch.Tensor) and self._memory.on_device(like) else "host"
        if not isinstance(data, torch.Tensor):
            self._device.fetch(name, tensors(data))
        needs_grad = kwargs.pop("requires_grad", False)
        with self._device.calling(Call(name)):
            made = forward(func, *args, **kwargs)
        if place == "pinned":
            made = self._method(None, "pin_memory", made, (), {})
        else:
            made = self._move(made, place, index)
        return made.requires_grad_() if needs_grad else made

    def _place(self, asked: Any) -> tuple[str | None, int | None]:
        """The side that a `device` argument names, and the GPU; None for no device, or one such as "meta"."""
        if not isinstance(asked, Integral | str | torch.device):
            return None, None
        device = torch.device(_spelled_out(asked))
        if device.type == "cuda":
            return "device", self._device.named(device.index)
        return "host" if device.type == "cpu" else None, None

    def _to(self, tensor: torch.Tensor, args: Any, kwargs: dict[str, Any]) -> Any:
        options = dict(kwargs)
        first = args[0] if args else options.pop("other", options.pop("tensor", None))
        if isinstance(first, torch.Tensor):
            index = self._memory.gpu_of(first)
            options |= {"device": first.device if index is None else index, "dtype": first.dtype}
            options |= dict(zip(("non_blocking", "copy"), args[1:]))
        else:
            names = ("device", "dtype", "non_blocking", "copy")
            options |= dict(zip(names[isinstance(first, torch.dtype) :], args))
        asked = options.pop("device", None)
        place, index = self._place(asked)
        if asked is not None and place is None:
            return forward(tensor.to, *args, **kwargs)
        return self._move(tensor, place, index, **options)

    def _type(self, tensor: torch.Tensor, dtype: Any = None, non_blocking: bool = False) -> Any:
        if dtype is None:
            return tensor.type().replace(
                "torch.", "torch.cuda." if self._memory.on_device(tensor) else "torch."
            )
        if isinstance(dtype, torch.dtype):
            return self._move(tensor, None, dtype=dtype, non_blocking=non_blocking)
        text = dtype if isinstance(dtype, str) else f"{dtype.__module__}.{dtype.__name__}"
        kind = getattr(torch, text.rpartition(".")[2])
        kind = kind.dtype if isinstance(kind.dtype, torch.dtype) else torch.get_default_dtype()
        place = "device" if ".cuda." in text else "host"
        index = self._device.named(self._memory.gpu_of(tensor))
        return self._move(tensor, place, index, dtype=kind, non_blocking=non_blocking)

    def _move(self, tensor: torch.Tensor, place: str | None, index: int | None = None, **options: Any) -> Any:
        home = self._memory.gpu_of(tensor)
        origin, index = "host" if home is None else "device", index if place == "device" else None
        if "device" in (place, origin):
            self._check_watched("to")
        if place is None or index == home:
            with self._device.calling(Call("to", None, origin == "device", gpu=home)):
                moved = forward(tensor.to, **({"device": "cpu"} if place else {}), **options)
        else:

            def there(source: torch.Tensor) -> Any:
                with self._device.calling(Call("to", place, gpu=index)), without_functions():
                    return forward(source.to, "cpu", **options | {"copy": True})

            dtype = tensor.dtype
            if tensor.requires_grad and torch.is_grad_enabled():
                moved = _Transfer.apply(
                    tensor, there, lambda grad: grad.to("cpu" if home is None else home, dtype)
                )
            else:
                moved = there(tensor)
        self._device.backward.note([moved.grad_fn])
        return moved


def is_intercepting(device: Device) -> bool:
    modes = torch.overrides._get_current_function_mode_stack()
    return any(isinstance(mode, Functions) and mode._device is device for mode in modes)


def intercepting(device: Device) -> AbstractContextManager[Any]:
    """Turns the mode on where it is off: in another thread, or in user code that a PyTorch function calls."""
    return nullcontext() if is_intercepting(device) else (device.function_mode or Functions)(device)


def as_users(device: Device, function: Callable[..., Any]) -> Callable[..., Any]:
    """The user's function, made to run as their other code does, although PyTorch calls it."""

    def run(*args: Any, **kwargs: Any) -> Any:
        with intercepting(device), device.calling(None):
            return forward(function, *args, **kwargs)

    return run


def _spelled_out(device: Any) -> Any:
    """A number, as in `module.to(0)`, means a GPU. The CPU build knows of no accelerator, and would raise."""
    return torch.device("cuda", int(device)) if isinstance(device, Integral) else device


def _overrides(kind: Any) -> bool:
    """Whether the type has a `__torch_function__` that PyTorch is yet to call."""
    return (
        kind.__torch_function__ is not torch._C._disabled_torch_function_impl
        and torch._C._is_torch_function_enabled()
    )


def _gives_sizes(name: str, args: Any) -> bool:
    """Whether this is the old `x.new(2, 3)`, which takes no data."""
    return name == "new" and all(isinstance(arg, int | torch.Size) for arg in args[1:])


def _read_by_the_host(name: str, args: Any, kwargs: dict[str, Any]) -> list[torch.Tensor]:
    """The arguments whose values a function takes before, or without, calling the dispatcher."""
    if name in ("__getitem__", "__setitem__"):  # a list of indices is made into a tensor on the host
        if isinstance(args[1], tuple):
            return tensors([part for part in args[1] if not isinstance(part, torch.Tensor)])
        return tensors(args[1]) if isinstance(args[1], list) and len(args[1]) >= _LONG_INDEX else []
    position, keyword = _HOST_READS[name]
    found = args[position] if len(args) > position else kwargs.get(keyword)
    return [found] if isinstance(found, torch.Tensor) and found.dtype is torch.int64 else []


def _autocast(device: Device) -> AbstractContextManager[Any]:
    """CUDA's autocast as the CPU's, so that its casts, and its cache of cast weights, are seen."""
    device.timeline.assumptions["autocast casts just the operators that it casts on the CPU"] = None
    return torch.autocast("cpu", torch.get_autocast_dtype("cuda"))
