"""Noticing what a capture cannot model."""

from __future__ import annotations

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from multiprocessing.process import BaseProcess
from typing import Any

import torch
import torch._dynamo  # PyTorch imports it on demand, and its tables must not take in the replacements

from ordain.readers.capture.device import Device
from ordain.readers.capture.functions import intercepting
from ordain.readers.capture.operators import Operators
from ordain.readers.capture.patches.base import MEMORY, Inert, Patches, nothing


class Unmodelled(Patches):
    def apply(self) -> None:
        self._features()
        self._threads()

    def _features(self) -> None:
        def uncompiled(model: Any = None, **_: Any) -> Any:
            return uncompiled if model is None else model

        def stance(original: Any, callback: Any) -> Any:
            return self._doubting("torch.compile", nothing)() if callback else original(callback)

        graph = self._doubting("a CUDA graph", lambda *_, **__: Inert(), orders=True)
        self._set(torch.cuda.CUDAGraph, __new__=staticmethod(graph))
        self._set(torch.cuda.graph, default_capture_stream=None)
        self._set(
            torch.cuda.graphs, _cuda_isCurrentStreamCapturing=lambda: False, _graph_pool_handle=lambda: (0, 0)
        )
        self._set(torch.cuda, cudart=lambda: _Runtime(self._doubting))
        self._set(torch, compile=self._doubting("torch.compile", uncompiled))
        self._wrap(torch._dynamo.eval_frame, "_callback_from_stance", stance)
        for owner in (torch._C.ScriptFunction, torch._C.ScriptMethod):
            self._set(owner, __call__=self._doubting("TorchScript", owner.__call__))
        for owner in (torch, torch.utils.dlpack):
            self._set(owner, to_dlpack=self._doubting("a raw pointer (to_dlpack)", owner.to_dlpack))

    def _threads(self) -> None:
        """PyTorch's modes belong to one thread. Others get them too, so that their CUDA work is noticed."""
        device = self._device

        def watched(work: Callable[..., Any]) -> Callable[..., Any]:
            def run(*args: Any, **kwargs: Any) -> Any:
                with _watching(device):
                    return work(*args, **kwargs)

            return run

        def start(original: Any, thread: threading.Thread) -> None:
            thread.run = watched(thread.run)  # type: ignore[method-assign]
            original(thread)

        def start_process(original: Any, process: Any) -> None:
            if getattr(process, "_target", None) is not torch.utils.data._utils.worker._worker_loop:
                device.timeline.doubt("a second process is not modelled")
            original(process)

        self._wrap(threading.Thread, "start", start)
        self._wrap(BaseProcess, "start", start_process)
        self._wrap(
            ThreadPoolExecutor,
            "submit",
            lambda original, pool, work, /, *args, **kwargs: original(pool, watched(work), *args, **kwargs),
        )


def _watching(device: Device) -> ExitStack:
    """Puts the modes on this thread. `with mode:` would also set flags that all threads share."""
    undo = ExitStack()
    undo.enter_context(intercepting(device))
    modes = torch.utils._python_dispatch._get_current_dispatch_mode_stack()
    if not any(isinstance(mode, Operators) and mode._device is device for mode in modes):
        torch._C._push_on_torch_dispatch_stack(Operators(device))
        undo.callback(torch._C._pop_torch_dispatch_stack, None)
    return undo


class _Runtime:
    """Stands for `torch.cuda.cudart()`."""

    def __init__(self, doubting: Callable[..., Any]) -> None:
        self._doubting = doubting

    def __getattr__(self, name: str) -> Any:
        if name == "cudaMemGetInfo":
            return lambda _: (MEMORY, MEMORY)
        return self._doubting(f"a direct call of {name}", lambda *_: 0, orders=True)
