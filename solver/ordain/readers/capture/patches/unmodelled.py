"""Noticing what a capture cannot model."""

from __future__ import annotations

import inspect
import os
import sys
import traceback
from collections.abc import Callable
from functools import partial
from itertools import takewhile
from multiprocessing.process import BaseProcess
from typing import Any

import torch
import torch._dynamo  # PyTorch imports it on demand, and its tables must not take in the replacements
from torch._subclasses.fake_tensor import FakeTensorConverter

from ordain.readers.capture.faults import refuse
from ordain.readers.capture.functions import Functions, is_intercepting
from ordain.readers.capture.patches.base import MEMORY, Patches, class_for
from ordain.readers.capture.pointers import caller
from ordain.readers.capture.sites import is_machinery

_HANDLER = inspect.unwrap(Functions.__torch_function__).__code__


class Unmodelled(Patches):
    def apply(self) -> None:
        self._features()
        self._modes()
        self._processes()
        self._tracing()

    def _features(self) -> None:
        self._set(torch.cuda, cudart=lambda: _Runtime(self._doubting))
        for owner in (torch._C.ScriptFunction, torch._C.ScriptMethod):
            self._set(owner, __call__=self._doubting("TorchScript", owner.__call__))

    def _tracing(self) -> None:
        """Autograd on a fake CUDA tensor ends the process, where PyTorch is built without CUDA."""

        def fake(original: Any, converter: Any, mode: Any, t: Any, *args: Any, **kwargs: Any) -> Any:
            if t.requires_grad and self._device.memory.on_device(t):
                what = "tracing with fake tensors, as by torch.export, is not modelled"
                self._device.timeline.doubt(what)
                refuse(NotImplementedError(what))
            return original(converter, mode, t, *args, **kwargs)

        self._wrap(FakeTensorConverter, "from_real_tensor", fake)

    def _modes(self) -> None:
        """Code that runs beneath the capture's modes, or turns them off."""
        timeline, disable = self._device.timeline, torch._C.DisableTorchFunction

        def disabling() -> Any:
            if not is_machinery(caller()):
                timeline.lose_track("DisableTorchFunction is not modelled")
            return disable()

        def implement(original: Any, library: Any, *args: Any, **kwargs: Any) -> Any:
            if library.ns in ("aten", "_") and not is_machinery(caller(torch.library.__file__)):
                timeline.doubt("replacing a kernel of ATen is not modelled")
            return original(library, *args, **kwargs)

        def reach(name: str, original: Any, tensor: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
            """These need no dispatcher, so with the function mode off nothing else would see them."""
            seen = is_intercepting(self._device) and torch._C._is_torch_function_mode_enabled()
            if not seen and self._device.memory.block(tensor) and not _is_handed_on():
                timeline.lose_track(f"{name} with PyTorch's function modes turned off is not modelled")
            return original(tensor, *args, **kwargs)

        for name in ("tolist", "numpy", "data_ptr"):
            self._wrap(torch.Tensor, name, partial(reach, name))
        self._set(torch._C, DisableTorchFunction=class_for(disable, disabling))
        for name in ("impl", "fallback"):
            self._wrap(torch.library.Library, name, implement)
        for mode in (
            *torch.overrides._get_current_function_mode_stack(),
            *torch.utils._python_dispatch._get_current_dispatch_mode_stack(),
        ):
            if not type(mode).__module__.startswith("torch."):
                timeline.doubt(f"the mode {type(mode).__name__}, entered before the capture, is not modelled")

    def _processes(self) -> None:
        device = self._device

        def start_process(original: Any, process: Any) -> None:
            if getattr(process, "_target", None) is not torch.utils.data._utils.worker._worker_loop:
                device.timeline.doubt("a second process is not modelled")
            original(process)

        def fork(original: Any) -> int:
            if not caller().f_globals.get("__name__", "").startswith(("multiprocessing.", "ordain.")):
                device.timeline.doubt("a second process is not modelled")
            return original()

        self._wrap(os, "fork", fork)
        self._wrap(BaseProcess, "start", start_process)


def _is_handed_on() -> bool:
    """Whether the function mode has been called since the user's code last ran."""
    frames = takewhile(is_machinery, (frame for frame, _ in traceback.walk_stack(sys._getframe())))
    return any(frame.f_code is _HANDLER for frame in frames)


class _Runtime:
    """Stands for `torch.cuda.cudart()`."""

    def __init__(self, doubting: Callable[..., Any]) -> None:
        self._doubting = doubting

    def __getattr__(self, name: str) -> Any:
        if name == "cudaMemGetInfo":
            return lambda _: (MEMORY, MEMORY)
        return self._doubting(f"a direct call of {name}", lambda *_: 0, orders=True)
