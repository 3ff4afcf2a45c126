"""A kernel that the capture cannot see into, taken as its user declares it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from ordain.readers.capture.memory import contents, storage_of
from ordain.readers.capture.pointers import Declaration
from ordain.readers.capture.steps import Queue, Step
from ordain.readers.capture.streams import Streams


def _parts(given: Iterable[torch.Tensor]) -> list[torch.Tensor]:
    return [part for tensor in given for part in contents(tensor)]


@contextmanager
def declared(
    streams: Streams, name: str, reads: list[torch.Tensor], writes: list[torch.Tensor], stream: Any
) -> Iterator[None]:
    """Records the kernel at once. That is its place, unless the body orders its stream before the launch."""
    device, memory, timeline = streams.device, streams.device.memory, streams.device.timeline
    reads, writes = _parts(reads), _parts(writes)
    gpus, site = memory.gpus_of(writes + reads), timeline.sites.here()
    if any(storage_of(tensor) is None for tensor in reads + writes):
        timeline.doubt("a sparse, nested or quantized tensor in a declared kernel is not modelled")
    if stream is None and len(gpus) > 1:
        timeline.lose_track(f"the kernel {name} has tensors of several GPUs, so its stream must be declared")
    queue = device.queue_on(gpus[0] if gpus else None) if stream is None else streams.queue_of(stream)
    where = f"{site.file}:{site.line}: " if site.file else ""
    timeline.assumptions[
        f"{where}the kernel {name} uses just the stream and the memory that are declared"
    ] = None

    read, written = memory.spans(reads), memory.spans(writes)
    step = timeline.op(name, queue, read, written)
    for tensor in reads + writes:
        if memory.block(tensor) and not memory.on_device(tensor):
            device.arrays.uploading(step, tensor, by_pytorch=False)
    device.arrays.written(written)
    for tensor in writes:
        if memory.block(tensor) and not memory.on_device(tensor):
            device.arrays.downloading(tensor)

    declaration, outer = Declaration(timeline, memory, name, queue, read + written), device.declaring
    device.pointers.declaration, start = declaration, len(timeline.issued())
    try:
        yield
    finally:
        device.pointers.declaration = outer
        within = timeline.issued()[start:]
        if any(_orders(each, queue) for each in within):
            what = f"a wait or an event of its stream within the kernel {name} is not modelled"
            timeline.doubt(what, site)
            timeline.lose_track(what)
        if not declaration.launched and not within:
            device.values.invent(writes)


def _orders(step: Step, queue: Queue) -> bool:
    if step.kind == "synchronize" and step.queue is None:
        return step.event is None
    return step.kind != "op" and queue in (step.queue, step.on)
