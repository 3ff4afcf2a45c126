"""`torch.cuda.CUDAGraph`. PyTorch's own `graph` and `make_graphed_callables` are built on it."""

from __future__ import annotations

from typing import Any

import torch

from ordain.readers.capture.graphs.capture import Captures
from ordain.readers.capture.graphs.graph import AcceleratorGraph, Graph, pool_handle
from ordain.readers.capture.patches.base import Patches


class Graphs(Patches):
    def apply(self) -> None:
        device, captures = self._device, Captures(self._device)

        def graph(cls: type, *args: Any, **kwargs: Any) -> Graph:
            if cls is torch.accelerator.Graph:
                return AcceleratorGraph(captures, *args, **kwargs)
            if cls is not torch.cuda.CUDAGraph:
                device.timeline.lose_track(f"the subclass {cls.__name__} of a CUDA graph is not modelled")
            return Graph(captures)

        def event(original: Any, cls: type, *args: Any, **kwargs: Any) -> Any:
            made = original(cls, *args, **kwargs)
            if kwargs.get("external") or any(args[3:]):
                captures.external.add(made._marker)
            return made

        self._undo.callback(captures.abandon)
        for kind in (torch.cuda.CUDAGraph, torch.accelerator.Graph):
            self._set(kind, __new__=graph)
        self._wrap(torch.cuda.Event, "__new__", event)
        self._set(torch.cuda.graph, default_capture_stream=None)
        self._set(
            torch.cuda.graphs,
            _cuda_isCurrentStreamCapturing=lambda: captures.captures(device.queue),
            _graph_pool_handle=pool_handle,
        )
