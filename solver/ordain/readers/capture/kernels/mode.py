"""The capture's function mode, where tensors give their sizes as formulas and functions take those."""

from __future__ import annotations

import sys
import traceback
from collections.abc import Sequence
from types import FrameType
from typing import Any

import torch

from ordain.readers.capture import custom
from ordain.readers.capture.device import Device
from ordain.readers.capture.faults import guarded
from ordain.readers.capture.functions import Functions
from ordain.readers.capture.kernels.layouts import Layout, Layouts, product
from ordain.readers.capture.kernels.sizes import Expr, Real, Size, leaves, mapped, plain
from ordain.readers.capture.memory import tensors
from ordain.readers.capture.sites import is_machinery

_QUESTIONS = {"shape", "size", "stride", "numel", "nelement", "storage_offset", "nbytes", "__len__"}
_VIEWS = {"T", "mT", "H", "mH", "real", "imag", "data"}
# Sizes that go into these come back, if at all, as plain numbers.
_INTO_DATA = {"tensor", "as_tensor", "new_tensor"}
_GO_BETWEENS = {"__torch_function__", "guard", "handle_torch_function", "__len__", "keeping_formulas"}


class SizedFunctions(Functions):
    def __init__(self, device: Device, layouts: Layouts) -> None:
        super().__init__(device)
        self._layouts, self._sizes = layouts, layouts.sizes

    @guarded
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        given, name = (args, kwargs or {}), getattr(func, "__name__", "")
        is_attribute = name == "__get__"
        if is_attribute:
            name = getattr(func.__self__, "__name__", "")
        is_opaque = custom.is_custom(func) or func is torch.autograd.grad
        if is_opaque or name in _INTO_DATA or name in _QUESTIONS:
            for leaf in leaves(given):
                if type(leaf) in (Size, Real):
                    leaf.fixed()
        is_followed = name in _VIEWS if is_attribute else not is_opaque and name not in _QUESTIONS
        shadows = self._layouts.shadows(given) if is_followed else None
        args, kwargs = mapped(plain, given)
        result = super().__torch_function__(func, types, args, kwargs)
        if result is NotImplemented or self._device.closed:
            return result
        if name in _QUESTIONS:
            layout = None if is_machinery(_asker()) else self._layouts.of(tensors([args, kwargs])[0])
            return self._answer(name, layout, args, kwargs, result) if layout else result
        if name in ("contiguous", "is_contiguous") and (result is True or result is args[0]):
            if kwargs.get("memory_format", torch.contiguous_format) is torch.contiguous_format:
                self._layouts.guard_contiguous(args[0])
        elif is_followed:
            self._layouts.note(func, name, shadows, result, lambda: not is_launcher(_issuer()))
        return result

    def _answer(self, name: str, layout: Layout, args: Any, kwargs: dict[str, Any], real: Any) -> Any:
        number, axis = self._sizes.number, args[1] if len(args) > 1 else kwargs.get("dim")

        def along(parts: Sequence[Expr], read: Any = None) -> Any:
            if axis is not None:
                return number(parts[axis], real, read)
            return type(real)([number(part, value, read) for part, value in zip(parts, real)])

        match name:
            case "shape" | "size":
                return along(layout.sizes)
            case "stride":
                return along(layout.strides, frozenset())
            case "storage_offset":
                return number(layout.offset, real, frozenset())
            case "__len__":
                return number(layout.sizes[0], real)
        return number(product(layout.sizes) * (args[0].itemsize if name == "nbytes" else 1), real)


def _asker() -> FrameType:
    frame = sys._getframe(1)
    while frame.f_back and frame.f_code.co_name in _GO_BETWEENS:
        frame = frame.f_back
    return frame


def _issuer() -> FrameType:
    frame = sys._getframe(1)
    while frame.f_back and is_machinery(frame):
        frame = frame.f_back
    return frame


def _parameters(frame: FrameType) -> dict[str, Any]:
    code = frame.f_code
    names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    return {name: frame.f_locals.get(name) for name in names}


def is_launcher(frame: FrameType) -> bool:
    """Whether the function was given tensors. The numbers that it then chooses are constants, not inputs."""
    while frame.f_back and frame.f_code.co_name in ("<listcomp>", "<genexpr>", "<dictcomp>"):
        frame = frame.f_back
    return bool(tensors(_parameters(frame)))


def given_numbers() -> dict[str, int]:
    """The plain integers that the running launchers were given, such as a count of channels."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()) if not is_machinery(frame))
    given = (_parameters(frame).items() for frame in frames if is_launcher(frame))
    return {name: value for each in given for name, value in each if type(value) is int}
