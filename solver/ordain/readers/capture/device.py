"""The state of the one GPU that a capture pretends to have, and copies to and from it."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch

from ordain.readers.capture.arrays import Arrays
from ordain.readers.capture.backward import Backward
from ordain.readers.capture.faults import Faults
from ordain.readers.capture.memory import Memory, address_of, axes, is_dense, storage_of
from ordain.readers.capture.pointers import Pointers
from ordain.readers.capture.steps import DEFAULT, HOST, Queue, Span
from ordain.readers.capture.timeline import Timeline

CUDA = torch.device("cuda", 0)


class Call(NamedTuple):
    """The PyTorch function that the user called, as the operators beneath it need to know it."""

    name: str = ""
    place: str | None = None
    """Where it was asked to put its result: "device", "host" or "pinned"."""
    on_device: bool = False
    """Whether it was given a device tensor, whose device its temporaries then share."""
    arguments: frozenset[int] = frozenset()
    """The `id` of each tensor that it was given."""


class _PerThread(threading.local):
    call: Call | None = None
    queue: Queue = DEFAULT


class Device:
    def __init__(self) -> None:
        self.timeline = Timeline()
        self.memory = Memory(self.timeline)
        self.arrays = Arrays(self.timeline, self.memory)
        self.pointers = Pointers(self.timeline)
        self.faults = Faults(self.timeline.doubt)
        self._local = _PerThread()
        self.backward = Backward(self.timeline, self.memory, self._local)
        self.closed = False

    def close(self) -> None:
        self.closed = True
        self.arrays.close()
        self.memory.close()

    @property
    def queue(self) -> Queue:
        """The current stream."""
        self.backward.catch_up()
        return self._local.queue

    @queue.setter
    def queue(self, queue: Queue) -> None:
        self.backward.catch_up()
        self.backward.switch(queue)

    @property
    def call(self) -> Call:
        self.backward.catch_up()
        return self._local.call or Call(on_device=self.backward.on_device)

    @property
    def in_call(self) -> bool:
        return self._local.call is not None

    @contextmanager
    def calling(self, call: Call | None) -> Iterator[None]:
        outer, self._local.call = self._local.call, call
        try:
            yield
        finally:
            self._local.call = outer

    def select(self, index: int | None) -> None:
        """Notes a choice of GPU."""
        if index is not None and index > 0:
            self.timeline.lose_track(f"a second GPU (cuda:{index}) is not modelled")

    def allocate(self, tensor: torch.Tensor, kind: str) -> None:
        storage = storage_of(tensor)
        if storage is None:
            self.timeline.doubt("a sparse, nested, quantized or wrapper tensor on the GPU is not modelled")
        else:
            self.memory.adopt(storage, kind, self.queue, tensor)

    def resized(self, storage: torch.UntypedStorage) -> None:
        """Follows a storage that may have moved. On the device, the current stream copies what it held."""
        old = self.memory.block_of(storage)
        if old is None or (old.address, old.size) == (address_of(storage), storage.nbytes()):
            return
        if self.memory.is_borrowed(storage) and 0 <= address_of(storage) - old.address < old.size:
            return
        kept, queue = min(old.size, storage.nbytes()), self.queue if old.kind == "device" else HOST
        if kept:
            self.timeline.op("resize_", queue, reads=[Span(old, 0, (kept,), (1,))])
        new = self.memory.adopt(storage, old.kind, self.queue)
        new.name = old.name
        if kept:
            self.timeline.op("resize_", queue, writes=[Span(new, 0, (kept,), (1,))])

    def fetch(self, name: str, given: list[torch.Tensor]) -> None:
        """The host takes the values of tensors: from the device by a blocking copy on the current stream."""
        spans = self.memory.spans(given)
        self.timeline.host_op(name, reads=[span for span in spans if span.block.kind != "device"])
        if remote := [span for span in spans if span.block.kind == "device"]:
            self.timeline.op(name, self.queue, reads=remote)
            self.timeline.synchronize(self.queue)

    def transfer(self, name: str, target: torch.Tensor, source: torch.Tensor, non_blocking: bool) -> None:
        """A copy between the host and the device, as `copy_kernel_cuda` issues it."""
        if not target.numel():
            return
        timeline, memory = self.timeline, self.memory
        upload = memory.on_device(target)
        if non_blocking and not upload and not memory.block(target):
            memory.adopt(storage_of(target), "pageable", DEFAULT)
        reads, writes = memory.spans([source]), memory.spans([target])
        if upload and not (memory.is_pinned(source) and _goes_directly(target, source, non_blocking)):
            timeline.host_op(name, reads=reads)
            reads = []
        step = timeline.op(name, self.queue, reads, writes)
        self.arrays.written(writes)
        if not non_blocking:
            # `x[0] = 1` may be a copy or a fill, and a copy within another function may be CPU code's own.
            if self.call.name in ("copy_", "to", "_foreach_copy_") or (
                self.call.name == "__setitem__" and (source.dim() or not upload)
            ):
                timeline.synchronize(self.queue)
            elif reads and upload:
                step.reads = ()
                timeline.host_op(name, reads=reads)
        elif not upload:
            self.arrays.downloading(target)
        elif reads:
            self.arrays.uploading(step, source)


def _goes_directly(target: torch.Tensor, source: torch.Tensor, non_blocking: bool) -> bool:
    """Whether an upload reads the source itself, rather than a temporary that the host fills at once."""
    same_type = target.dtype == source.dtype
    if source.numel() != target.numel() or not (same_type or non_blocking):
        return False
    return source.is_contiguous() or (same_type and axes(source) == axes(target) and is_dense(source))
