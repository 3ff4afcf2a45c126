"""The host's use of pinned memory through NumPy, which PyTorch's dispatcher never sees.

`numpy()` returns an array that reports its own use. That is easily shed, as by `np.asarray`, so a write is
also found by comparing bytes, and a download to memory that NumPy can still read is a doubt.
"""

from __future__ import annotations

import ctypes
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from ordain.readers.capture.faults import guarded
from ordain.readers.capture.memory import Memory, storage_of
from ordain.readers.capture.steps import Block, Span, Step
from ordain.readers.capture.timeline import Timeline

_WRITING_FUNCTIONS = {"copyto", "put", "place", "putmask", "put_along_axis", "fill_diagonal"}
_BY_CONTENT = (
    "a write to pinned memory through a plain NumPy array or a buffer is seen only where it changes a byte"
)
_SHAPE_FUNCTIONS = {"shape", "ndim", "size", "empty_like", "zeros_like", "ones_like", "full_like"}


@dataclass(eq=False)
class _Upload:
    """A copy to the device that may still be reading. Like the copy, it holds the block if it can."""

    step: Step
    span: Span
    storage: Any
    content: bytes


def _bytes(span: Span) -> bytes:
    return ctypes.string_at(span.block.address + span.offset, span.end - span.offset)


class Arrays:
    def __init__(self, timeline: Timeline, memory: Memory) -> None:
        self._timeline, self._memory = timeline, memory
        self._roots: dict[Block, list[weakref.ref[Any]]] = defaultdict(list)
        self._unwatched: dict[Block, list[tuple[Step, Span]]] = defaultdict(list)
        self._uploads: list[_Upload] = []
        self._unheld: list[tuple[Step, Block]] = []
        timeline.before_host_waits = self.compare

    def expose(self, tensor: torch.Tensor, array: Any) -> Any:
        """The result of `tensor.numpy()`, made to report its use."""
        storage, block = storage_of(tensor), self._memory.block(tensor)
        if block is None:
            return array
        self._memory.expose(storage)
        spans = self._memory.spans([tensor])
        self._timeline.host_op("numpy", reads=spans)
        # Every array made from this one keeps its base alive, whatever its class.
        self._roots[block] = [
            *(root for root in self._roots[block] if root() is not None),
            weakref.ref(array.base),
        ]
        for step, span in self._unwatched.pop(block, ()):
            self._watch(step, span, storage)
        watched = array.view(WatchedArray)
        watched._arrays = weakref.ref(self)
        return watched

    def uploading(self, step: Step, source: torch.Tensor, by_pytorch: bool = True) -> None:
        for span in self._memory.spans([source]):
            # `record_event` in CachingHostAllocator.h finds a block by its own storage, or by its start.
            held = by_pytorch and not (span.offset and self._memory.is_borrowed(storage_of(source)))
            if not held:
                self._unheld.append((step, span.block))
            if span.block in self._roots:
                self._watch(step, span, storage_of(source) if held else None)
            else:
                self._unwatched[span.block].append((step, span))

    def downloading(self, target: torch.Tensor) -> None:
        block = self._memory.block(target)
        roots = self._roots.get(block) if block else None
        if (
            any(root() is not None for root in roots)
            if roots
            else self._memory.may_be_shared(storage_of(target))
        ):
            self._timeline.doubt(
                "a non-blocking copy into memory that a NumPy array shares is not modelled"
                " (call .numpy() after the copy has ended, and drop the array before the next)"
            )

    def written(self, spans: Iterable[Span]) -> None:
        """Stops comparing memory whose write is already in the trace."""
        for span in spans if self._uploads else ():
            self._uploads = [
                upload
                for upload in self._uploads
                if upload.span.block is not span.block
                or upload.span.end <= span.offset
                or span.end <= upload.span.offset
            ]

    def compare(self) -> None:
        """Finds unseen writes. It runs before each wait of the host, so none is placed after its wait."""
        self._unheld = [(step, block) for step, block in self._unheld if self._running(step)]
        for step, block in self._unheld:
            if block.freed:
                self._timeline.doubt(
                    "the reuse of pinned memory that is freed during this copy is not modelled"
                    " (PyTorch holds it only for its own copies, and not for a part from NumPy or DLPack)",
                    step.site,
                )
        self._uploads = [up for up in self._uploads if self._running(up.step) and not up.span.block.freed]
        for upload in list(self._uploads):
            if not upload.span.block.freed and _bytes(upload.span) != upload.content:
                self._timeline.host_op("a write through NumPy before this line", writes=[upload.span])
                self.written([upload.span])

    @guarded
    def touch(self, name: str, reads: Any = (), writes: Any = ()) -> None:
        written = self._spans(writes)
        self._timeline.host_op(f"numpy.{name}", self._spans(reads), written)
        self.written(written)

    def pointer_taken(self, array: Any) -> None:
        if self._spans(array):
            self._timeline.doubt("a raw pointer (ctypes) to pinned memory is not modelled")

    def close(self) -> None:
        self.compare()
        self._uploads.clear()

    def _running(self, step: Step) -> bool:
        return step.queue is not None and not self._timeline.has_ended({step.queue: step.tick})

    def _watch(self, step: Step, span: Span, storage: Any) -> None:
        if self._running(step):
            self._timeline.assumptions[_BY_CONTENT] = None
            self._uploads.append(_Upload(step, span, storage, _bytes(span)))

    def _spans(self, value: Any) -> list[Span]:
        if isinstance(value, list | tuple):
            return [span for part in value for span in self._spans(part)]
        if not isinstance(value, np.ndarray) or not value.size:
            return []
        start = value.__array_interface__["data"][0]
        start += sum((n - 1) * s for n, s in zip(value.shape, value.strides) if s < 0)
        block = self._memory.block_at(start)
        strides = tuple(map(abs, value.strides))
        return [Span(block, start - block.address, value.shape, strides, value.itemsize)] if block else []


def _plain(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(_plain, value))
    return value.view(np.ndarray) if isinstance(value, WatchedArray) else value


def _method(name: str, mode: str) -> Callable[..., Any]:
    def method(self: WatchedArray, *args: Any, **kwargs: Any) -> Any:
        self._touch(name, **{mode: self})
        return getattr(_plain(self), name)(*args, **kwargs)

    return method


class WatchedArray(np.ndarray):
    """An array on pinned memory. After the capture it is like any other."""

    _arrays: weakref.ref[Arrays] | None = None

    def __array_finalize__(self, source: Any) -> None:
        self._arrays = getattr(source, "_arrays", None)

    def _touch(self, name: str, reads: Any = (), writes: Any = ()) -> None:
        if self._arrays and (arrays := self._arrays()):
            arrays.touch(name, reads, writes)

    @property
    def ctypes(self) -> Any:
        if self._arrays and (arrays := self._arrays()):
            arrays.pointer_taken(self)
        return _plain(self).ctypes

    def _part(self, key: Any) -> Any:
        """The view that an index selects, or the whole array where it selects by data."""
        parts = key if isinstance(key, tuple) else (key,)
        if not all(
            part is None or part is ... or isinstance(part, int | np.integer | slice) for part in parts
        ):
            return self
        return _plain(self)[parts if ... in parts else (*parts, ...)]

    def __getitem__(self, key: Any) -> Any:
        result = super().__getitem__(key)
        if not isinstance(result, np.ndarray) or not np.may_share_memory(_plain(result), _plain(self)):
            self._touch("getitem", reads=self._part(key))
        return result

    def __setitem__(self, key: Any, value: Any) -> None:
        self._touch("setitem", reads=value if isinstance(value, np.ndarray) else (), writes=self._part(key))
        _plain(self)[key] = value

    def __array_ufunc__(self, ufunc: Any, method: str, *args: Any, **kwargs: Any) -> Any:
        out = kwargs.get("out", ())
        self._touch(ufunc.__name__, args, args[0] if method == "at" else out)
        result = getattr(ufunc, method)(*_plain(args), **{k: _plain(v) for k, v in kwargs.items()})
        return out[0] if len(out) == 1 else result

    def __array_function__(self, func: Any, types: Any, args: Any, kwargs: Any) -> Any:
        name = func.__name__
        if name in _WRITING_FUNCTIONS and args:
            self._touch(name, args[1:], args[0])
        elif name not in _SHAPE_FUNCTIONS:
            self._touch(name, args, kwargs.get("out", ()))
        return func(*_plain(tuple(args)), **{k: _plain(v) for k, v in kwargs.items()})

    fill, sort, put = (_method(name, "writes") for name in ("fill", "sort", "put"))
    copy, tolist, tobytes, item, astype, __repr__, __str__ = (
        _method(name, "reads")
        for name in ("copy", "tolist", "tobytes", "item", "astype", "__repr__", "__str__")
    )
