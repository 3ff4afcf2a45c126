"""The stand-in for `torch.cuda.CUDAGraph`, and its replay."""

from __future__ import annotations

import itertools
import weakref
from typing import Any

import torch

from ordain.readers.capture.faults import guarded_methods, refuse
from ordain.readers.capture.graphs.capture import Capture, Captures
from ordain.readers.capture.sites import Site
from ordain.readers.capture.steps import Block, Lost, Marker, Pool, Queue, Span, Step
from ordain.readers.capture.timeline import SCRATCH

_INVENTED = "the results of CUDA graphs may be invented, and the true ones lead to the same work"
_handles = itertools.count(1)


def pool_handle() -> tuple[int, int]:
    return 0, next(_handles)


def _release(pool: Pool) -> None:
    pool.graphs -= 1


@guarded_methods
class Graph:
    def __init__(self, captures: Captures) -> None:
        self._captures, self._timeline = captures, captures.device.timeline
        self._name = self._timeline.sites.here().name or "graph"
        self._capture: Capture | None = None
        self._replay: _Replay | None = None

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return torch.cuda.CUDAGraph

    def capture_begin(
        self, pool: Any = None, capture_error_mode: str = "global", check_input_liveness: bool = False
    ) -> None:
        if self._replay:
            refuse(RuntimeError("This CUDAGraph instance already owns a captured graph."))
        self._handle = tuple(pool) if pool and any(pool) else pool_handle()[::-1]
        self._capture = self._captures.begin(self._captures.pools[self._handle], capture_error_mode)

    def capture_end(self) -> None:
        capture = self._capture
        if capture is None or capture is not self._captures.current:
            refuse(RuntimeError("Capture must end on the same stream it began on."))
        self._captures.end(capture)
        self._capture, self._replay = None, _Replay(self._captures, capture, self._name)
        capture.pool.graphs += 1
        self._leave_pool = weakref.finalize(self, _release, capture.pool)

    def replay(self) -> None:
        if self._captures.device.closed:
            raise RuntimeError("this graph was made by ordain.torch.capture(), which has ended")
        if self._replay is None:
            refuse(RuntimeError("Called CUDAGraph::replay without a preceding successful capture."))
        self._replay.run()

    def reset(self) -> None:
        if self._replay:
            self._leave_pool()
        self._replay = None

    def pool(self) -> Any:
        if self._replay is None:
            refuse(RuntimeError("Called CUDAGraph::pool() without a preceding successful capture."))
        return self._handle

    def instantiate(self) -> None:
        """The first replay would do it."""

    def register_generator_state(self, generator: Any) -> None:
        """Random numbers come from the CPU's generator."""

    def enable_debug_mode(self) -> None:
        """It only keeps the graph for `debug_dump`."""

    def debug_dump(self, debug_path: str) -> None:
        """There are no kernels to list."""

    def raw_cuda_graph(self) -> int:
        self._timeline.lose_track("a raw handle of a CUDA graph is not modelled")
        return 0

    raw_cuda_graph_exec = raw_cuda_graph


@guarded_methods
class AcceleratorGraph(Graph):
    """`torch.accelerator.Graph`, which is its own context manager, and captures the current stream."""

    def __init__(
        self,
        captures: Captures,
        keep_graph: bool = False,
        pool: Any = None,
        capture_error_mode: str = "default",
    ) -> None:
        super().__init__(captures)
        self.graph_pool, self.capture_error_mode = pool, capture_error_mode

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return torch.accelerator.Graph

    def capture_begin(self) -> None:  # type: ignore[override]
        super().capture_begin(self.graph_pool, self.capture_error_mode)

    def __enter__(self) -> None:
        torch.accelerator.synchronize()
        self.capture_begin()

    def __exit__(self, *_: object) -> None:
        self.capture_end()


class _Replay:
    """The current stream stands for the one that began the capture. The others are the graph's own."""

    def __init__(self, captures: Captures, capture: Capture, name: str) -> None:
        self._captures, self._timeline, self._capture = captures, captures.device.timeline, capture
        self._turns = Queue(f"the replays of {name}", capture.origin.device)
        self._branches = {
            queue: Queue(f"{queue.name} in the graph {name}", queue.device) for queue in capture.clocks
        }
        self._events = {step.event: Marker(step.event.name) for step in capture.steps if step.event}
        self._lost: set[Block] = set()

    def run(self) -> None:
        captures, timeline = self._captures, self._timeline
        queue, site = captures.device.queue_on(self._turns.device), timeline.sites.here()
        if captures.captures(queue):
            refuse(RuntimeError("a CUDA graph cannot be replayed on a stream that is capturing"))
        captures.replayed.add(self._turns)
        if len(captures.replayed) > 1 or len(self._branches) > 1:
            timeline.assumptions[SCRATCH] = None  # as cuBLAS does, once for all graphs of a capturing stream
        if captures.device.values.may_invent:
            timeline.assumptions[_INVENTED] = None
        streams = self._branches | {self._capture.origin: queue}
        timeline.wait(queue, self._turns)
        for node in self._capture.steps:
            name = node.name and f"{node.name} (captured at line {node.site.line})"
            step = Step(node.kind, site, node.queue and streams[node.queue], name, node.reads, node.writes)
            step.event, step.on = node.event and self._events[node.event], node.on and streams[node.on]
            self._check_alive(step, site)
            timeline.issue(step)
            if captures.device.values.may_invent:
                captures.device.values.replayed.update(
                    part.block for part in node.writes if isinstance(part, Span)
                )
        timeline.wait(self._turns, queue)
        for kernel in self._capture.recorder.kernels:
            kernel.run()

    def _check_alive(self, step: Step, site: Site) -> None:
        """A graph keeps its pool, and nothing else."""
        for block in [part.block for part in step.reads + step.writes if isinstance(part, Span)]:
            self._captures.check_hidden(block)
            if not block.freed or (block.pool and block.pool.graphs) or block in self._lost:
                continue
            self._lost.add(block)
            if block.kind == "device":
                freed_at = self._timeline.freed_at[block] or site
                self._timeline.use_lost(step, Lost(block, block), "the caching allocator", freed_at)
            else:
                self._timeline.doubt("a CUDA graph's copy to or from freed pinned memory is not modelled")
