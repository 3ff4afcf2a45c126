"""The state of the GPUs that a capture pretends to have, and copies to, from and between them."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch

from ordain.readers.capture.arrays import Arrays
from ordain.readers.capture.backward import Backward
from ordain.readers.capture.current import Current, cuda, default_on
from ordain.readers.capture.faults import Faults
from ordain.readers.capture.memory import Memory, address_of, axes, is_dense, storage_of, without_functions
from ordain.readers.capture.pointers import Declaration, Pointers
from ordain.readers.capture.steps import HOST, Queue, Span
from ordain.readers.capture.timeline import Timeline
from ordain.readers.capture.values import Values

CUDA = cuda(0)
_MORE = "each GPU that the code names exists, although device_count() did not count it at first"


class Call(NamedTuple):
    """The PyTorch function that the user called, as the operators beneath it need to know it."""

    name: str = ""
    place: str | None = None
    """Where it was asked to put its result: "device", "host" or "pinned"."""
    on_device: bool = False
    """Whether it was given a device tensor, whose device its temporaries then share."""
    arguments: Sequence[torch.Tensor] = ()
    gpu: int | None = None
    """The device that `place` or `on_device` means, if not the current one."""

    def was_given(self, tensor: torch.Tensor) -> bool:
        return any(tensor is argument for argument in self.arguments)


_NO_CALL, _IN_BACKWARD = Call(), Call(on_device=True)


class _PerThread(threading.local):
    call: Call | None = None
    current = Current()


class _Calling:
    __slots__ = ("_call", "_local")

    def __init__(self, local: _PerThread, call: Call | None) -> None:
        self._local, self._call = local, call

    def __enter__(self) -> None:
        self._local.call, self._call = self._call, self._local.call

    def __exit__(self, *_: object) -> None:
        self._local.call = self._call


class Device:
    def __init__(self) -> None:
        self.timeline = Timeline()
        self.memory = Memory(self.timeline)
        self.arrays = Arrays(self.timeline, self.memory)
        self.values = Values(self.timeline, self.memory)
        self.pointers = Pointers(self.timeline)
        self.faults = Faults(self.timeline.doubt)
        self._local = _PerThread()
        self.backward = Backward(self.timeline, self.memory, self._local)
        self.closed = False
        self.count = 1
        """How many GPUs the code is told of."""
        self.arch = 80
        """Their compute capability."""
        self.function_mode: Callable[[Device], Any] | None = None
        """Makes the mode that stands in for `Functions`."""

    def close(self) -> None:
        self.closed = True
        self.arrays.close()
        self.memory.close()

    @property
    def current(self) -> Current:
        self.backward.catch_up()
        return self._local.current

    @current.setter
    def current(self, current: Current) -> None:
        self.backward.catch_up()
        self.backward.switch(current)

    @property
    def index(self) -> int:
        """The current device."""
        return self.current.device

    @index.setter
    def index(self, index: int) -> None:
        self.current = Current(self.named(index), self.current.chosen)

    @property
    def queue(self) -> Queue:
        """The current stream of the current device. Setting it sets both."""
        return self.queue_on(None)

    @queue.setter
    def queue(self, queue: Queue) -> None:
        self.current = self.current.using(queue)

    def queue_on(self, index: int | None) -> Queue:
        """The current stream of a device."""
        self.backward.catch_up()
        current = self._local.current
        return current.on(current.device if index is None else index)

    @contextmanager
    def using(self, queue: Queue) -> Iterator[None]:
        """Makes a stream and its device current, as `CUDAStreamGuard` does."""
        index, outer = self.index, self.queue_on(queue.device)
        self.queue = queue
        try:
            yield
        finally:
            self.current = Current(index, self.current.using(outer).chosen)

    @property
    def call(self) -> Call:
        self.backward.catch_up()
        return self._local.call or (_IN_BACKWARD if self.backward.on_device else _NO_CALL)

    @property
    def in_call(self) -> bool:
        return self._local.call is not None

    @property
    def declaring(self) -> Declaration | None:
        """The declaration within which this thread is running."""
        return self.pointers.declaration

    def calling(self, call: Call | None) -> _Calling:
        return _Calling(self._local, call)

    @property
    def meta(self) -> bool:
        """Whether large tensors go without memory. It can only be turned on, before the code runs."""
        return self.values.meta

    @meta.setter
    def meta(self, meta: bool) -> None:
        if meta:
            self.values.go_without()

    def has_values(self, tensor: torch.Tensor) -> bool:
        """Whether it may be read and written. That goes by its size and type, so ranks agree on it."""
        with without_functions():
            return self.values.fits(tensor.numel(), tensor.dtype)

    def named(self, index: int | None) -> int:
        """The device that the code means by an index. One beyond the count is taken to exist."""
        if index is None or index < 0:
            return self.index
        if index >= self.count:
            self.timeline.assumptions[_MORE] = None
            self.count = index + 1
        return index

    def allocate(self, tensor: torch.Tensor, kind: str, index: int | None = None) -> None:
        storage = storage_of(tensor)
        if storage is None:
            self.timeline.doubt("a sparse, nested, quantized or wrapper tensor on the GPU is not modelled")
        else:
            self.memory.adopt(storage, kind, self.queue_on(index), tensor)

    def resized(self, storage: torch.UntypedStorage) -> None:
        """Follows a storage that may have moved. On the device, the current stream copies what it held."""
        old = self.memory.block_of(storage)
        if old is None or (old.address, old.size) == (address_of(storage), storage.nbytes()):
            return
        if self.memory.is_borrowed(storage) and 0 <= address_of(storage) - old.address < old.size:
            return
        home = self.queue_on(old.home.device)
        kept, queue = min(old.size, storage.nbytes()), home if old.kind == "device" else HOST
        if kept:
            self.timeline.op("resize_", queue, reads=[Span(old, 0, (kept,), (1,))])
        self.timeline.history.note("resize", old)
        new = self.memory.adopt(storage, old.kind, home)
        new.name = old.name
        if kept:
            self.timeline.op("resize_", queue, writes=[Span(new, 0, (kept,), (1,))])

    def fetch(self, name: str, given: list[torch.Tensor]) -> None:
        """The host takes the values of tensors: from the device by a blocking copy on the current stream."""
        spans = self.memory.spans(given)
        self.timeline.host_op(name, reads=[span for span in spans if span.block.kind != "device"])
        remote = [span for span in spans if span.block.kind == "device"]
        for index in dict.fromkeys(span.block.home.device for span in remote):
            queue = self.queue_on(index)
            self.timeline.op(name, queue, reads=[s for s in remote if s.block.home.device == index])
            self.timeline.synchronize(queue)
        if name != "print" and not name.startswith("aten."):
            self.values.seen(name, given)

    def peer_copy(self, name: str, target: torch.Tensor, source: torch.Tensor) -> None:
        """`copy_device_to_device`: on the source's stream, between two barriers with the target's."""
        if target.numel():
            timeline, memory = self.timeline, self.memory
            sender, receiver = (self.queue_on(memory.gpu_of(tensor)) for tensor in (source, target))
            timeline.wait(sender, receiver)
            timeline.op(name, sender, memory.spans([source]), memory.spans([target]))
            timeline.wait(receiver, sender)

    def transfer(self, name: str, target: torch.Tensor, source: torch.Tensor, non_blocking: bool) -> None:
        """A copy between the host and the device, as `copy_kernel_cuda` issues it."""
        if not target.numel():
            return
        timeline, memory = self.timeline, self.memory
        upload = memory.on_device(target)
        queue = self.queue_on(memory.gpu_of(target if upload else source))
        if non_blocking and not upload and not memory.block(target):
            memory.adopt(storage_of(target), "pageable", default_on(queue.device))
        reads, writes = memory.spans([source]), memory.spans([target])
        if upload and not (memory.is_pinned(source) and _goes_directly(target, source, non_blocking)):
            timeline.host_op(name, reads=reads)
            reads = []
        step = timeline.op(name, queue, reads, writes)
        self.arrays.written(writes)
        if not non_blocking:
            # `x[0] = 1` may be a copy or a fill, and a copy within another function may be CPU code's own.
            if self.call.name in ("copy_", "to", "_foreach_copy_") or (
                self.call.name == "__setitem__" and (source.dim() or not upload)
            ):
                timeline.synchronize(queue)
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
