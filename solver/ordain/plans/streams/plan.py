"""A graph's kernels on streams, with their events and their places in the scratch buffer."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import Any

from ordain.model.display import Displayed
from ordain.model.files import PathLike
from ordain.model.trace import Box, Named, Place, TraceData
from ordain.model.trace_builder import TraceBuilder
from ordain.model.verdict import JSON_VERSION, Verdict

SCRATCH = "scratch"

ALIGNMENT = 256


def room_for(size: int) -> int:
    """The bytes that a tensor keeps from others in the scratch buffer."""
    return -(-max(size, 1) // ALIGNMENT) * ALIGNMENT


@dataclass(frozen=True)
class CostModel:
    """A kernel is bound by memory, and kernels that overlap do not slow each other."""

    launch_ns: int = 5000
    bytes_per_ns: int = 1000

    def time(self, moved: int) -> int:
        return self.launch_ns - (-moved // self.bytes_per_ns)

    def __str__(self) -> str:
        return (
            f"a kernel takes {self.launch_ns} ns, and 1 ns more for each {self.bytes_per_ns} bytes "
            "that it reads or writes; waits are free"
        )


@dataclass(frozen=True)
class Kernel:
    """Fused operators. Other kernels are named by their positions in the plan; times are in nanoseconds."""

    name: str
    operators: tuple[int, ...]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    stream: int
    start: int
    finish: int
    waits: tuple[int, ...]
    """The kernels of other streams whose events it waits for."""
    after: tuple[int, ...]
    """The kernels that the graph puts before it although they hand it no tensor."""


@dataclass(frozen=True)
class Placement:
    """A tensor's bytes in the scratch buffer."""

    tensor: str
    offset: int
    bytes: int

    @property
    def end(self) -> int:
        """An empty tensor takes one byte, so that the checker sees who hands it to whom."""
        return self.offset + max(self.bytes, 1)


@dataclass(frozen=True, repr=False)
class StreamPlan(Displayed):
    """Kernels in issue order. Inputs, outputs and weights are buffers of their own."""

    name: str
    streams: int
    """How many it was allowed."""
    kernels: tuple[Kernel, ...]
    placements: tuple[Placement, ...]
    cost_model: CostModel
    critical_kernels: tuple[int, ...]
    """The chain of dependent kernels that takes longest."""
    fusion_optimal: bool
    verdict: Verdict
    scratch_lower_bound: int | None = None
    """No placement for this schedule takes fewer bytes. None in a plan that an earlier release stored."""

    @property
    def scratch_bytes(self) -> int:
        return max((placement.end for placement in self.placements), default=0)

    @property
    def unshared_bytes(self) -> int:
        """What the tensors in the scratch buffer would take with no reuse."""
        return sum(room_for(placement.bytes) for placement in self.placements)

    @property
    def critical_path(self) -> int:
        """Nanoseconds that no number of streams can beat."""
        return sum(self.kernels[k].finish - self.kernels[k].start for k in self.critical_kernels)

    @property
    def makespan(self) -> int:
        """Nanoseconds until the last kernel ends."""
        return max((kernel.finish for kernel in self.kernels), default=0)

    @property
    def serial_time(self) -> int:
        """Nanoseconds on one stream."""
        return sum(kernel.finish - kernel.start for kernel in self.kernels)

    @property
    def waits(self) -> int:
        return sum(len(kernel.waits) for kernel in self.kernels)

    @property
    def trace(self) -> Any:
        """Its steps as a new `ordain.Trace`."""
        return self._hooks.trace(self._trace_data())

    def save(self, path: PathLike) -> None:
        """Writes its trace as JSON Lines."""
        from ordain.readers.jsonl import write_trace

        write_trace(self._trace_data(), path)

    def to_chrome(self) -> dict[str, Any]:
        """Its kernels in Chrome's trace event format."""
        return self._hooks.chrome(self)

    def _trace_data(self, rereading: bool = False) -> TraceData:
        """With `rereading`, a step after each kernel reads all of its tensors once more."""
        trace = TraceBuilder(name=self.name)
        trace.buffer(SCRATCH, (self.scratch_bytes,), scratch=True)
        for text in self.verdict.assumptions:
            trace.assumption(text)
        boxes = {p.tensor: Named(Box(SCRATCH, (p.offset,), (p.end,)), p.tensor) for p in self.placements}
        awaited = {source for kernel in self.kernels for source in kernel.waits}

        def places(tensors: tuple[str, ...]) -> list[Place | Named]:
            return [boxes.get(name) or f"tensor:{name}" for name in tensors]

        for number, kernel in enumerate(self.kernels):
            stream = f"stream{kernel.stream}"
            for source in kernel.waits:
                trace.wait(stream, f"done{source}")
            trace.op(
                kernel.name,
                stream,
                places(kernel.inputs),
                places(kernel.outputs),
                inputs=[self.kernels[source].name for source in kernel.after],
                meta={
                    key: _plain(kernel)[key] for key in ("operators", "inputs", "outputs", "start", "finish")
                },
            )
            if rereading:
                trace.op(f"the end of {kernel.name}", stream, places(kernel.inputs + kernel.outputs))
            if number in awaited:
                trace.record(stream, f"done{number}")
        return trace.build()

    def __repr__(self) -> str:
        return f"<plan of {len(self.kernels)} kernels on up to {self.streams} streams for {self.name!r}>"

    def to_json(self) -> dict[str, Any]:
        figures = ("scratch_bytes", "unshared_bytes", "critical_path", "makespan", "serial_time", "waits")
        bound = {} if self.scratch_lower_bound is None else {"scratch_lower_bound": self.scratch_lower_bound}
        return {
            "version": JSON_VERSION,
            "kind": "model",
            "verdict": self.verdict.status,
            "name": self.name,
            "streams": self.streams,
            **{name: getattr(self, name) for name in figures},
            **bound,
            "cost_model": {**asdict(self.cost_model), "text": str(self.cost_model)},
            "critical_kernels": list(self.critical_kernels),
            "fusion_optimal": self.fusion_optimal,
            "assumptions": list(self.verdict.assumptions),
            "kernels": [_plain(kernel) for kernel in self.kernels],
            "placements": [_plain(placement) for placement in self.placements],
        }


def _plain(record: object) -> dict[str, Any]:
    return {key: list(value) if isinstance(value, tuple) else value for key, value in vars(record).items()}
