"""Who takes a raw pointer, and whether it can be trusted with one."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Iterable, Sequence
from types import FrameType

import torch

from ordain.readers.capture.memory import Memory, contents
from ordain.readers.capture.sites import is_machinery
from ordain.readers.capture.steps import Queue, Span
from ordain.readers.capture.timeline import Timeline

POINTERS = {"data_ptr", "const_data_ptr", "__dlpack__", "__cuda_array_interface__", "_cdata"}
_CAPTURE = os.path.dirname(__file__) + os.sep
_TORCH = os.path.dirname(torch.__file__) + os.sep
# PyTorch's functions of these names only pass on what their caller asked for.
_HANDING_OVER = {
    *("handle_torch_function", "__torch_function__", "_data_ptr", "device", "is_cuda", "get_device"),
    *POINTERS,
}
# These only compare pointers, or make an alias, which is found by its address.
_TRUSTED = tuple(
    _TORCH + os.path.normpath(path)
    for path in (
        *("_tensor.py", "_utils.py", "utils/dlpack.py", "nn/", "autograd/", "cuda/graphs.py"),
        *("_library/", "_subclasses/", "_dynamo/", "_functorch/", "fx/"),
        *("distributed/fsdp/", "distributed/utils.py", "distributed/_functional_collectives.py"),
    )
)
# Triton's descriptors only test that a pointer is aligned.
_ALIGNING = tuple(
    os.path.normpath(f"/triton/{path}.py")
    for path in ("tools/tensor_descriptor", "experimental/gluon/nvidia/hopper")
)
_SAVING = _TORCH + "serialization.py"  # it writes out only what was noted as fetched
_STORAGE = _TORCH + "storage.py"


def caller(also: str = "") -> FrameType:
    """The frame that asked, past those of the capture, of the file `also`, and of PyTorch's go-betweens."""
    frame = sys._getframe(1)
    while frame.f_back and (
        frame.f_code.co_filename.startswith(_CAPTURE)
        or frame.f_code.co_filename == also
        or frame.f_code.co_name == "__torch_function__"
        or (frame.f_code.co_name in _HANDING_OVER and is_machinery(frame))
    ):
        frame = frame.f_back
    return frame


class Declaration:
    """What the user says that a kernel touches."""

    def __init__(
        self, timeline: Timeline, memory: Memory, name: str, queue: Queue, spans: list[Span]
    ) -> None:
        self._timeline, self._memory = timeline, memory
        self._name, self.queue, self._spans = name, queue, spans
        self.launched = False
        """Whether the code went on to reach the memory, and so may have computed the values."""

    def admits(self, spans: Iterable[Span]) -> bool:
        """Whether each reaches some declared bytes. Which of the rest the kernel uses is the user's word."""
        self.launched = True
        return all(
            any(
                span.block is own.block and span.offset < own.end and own.offset < span.end
                for own in self._spans
            )
            for span in spans
        )

    def covers(self, given: Iterable[torch.Tensor]) -> bool:
        return self.admits(self._memory.spans(part for tensor in given for part in contents(tensor)))

    def made(self, results: list[torch.Tensor]) -> None:
        """An opaque operator also writes its new tensors, which did not exist to be declared."""
        if spans := [span for span in self._memory.spans(results) if span.block.kind == "device"]:
            self._spans += spans
            self._timeline.op(self._name, self.queue, writes=spans)


class Pointers(threading.local):
    declaration: Declaration | None = None
    """That of the kernel which this thread is launching."""

    def __init__(self, timeline: Timeline) -> None:
        self._timeline = timeline

    def taken(self, name: str, spans: Sequence[Span] | None = None) -> None:
        """Notes a way to tracked memory that goes round the dispatcher. With no `spans`, to any."""
        if self.declaration and spans is not None and self.declaration.admits(spans):
            return
        if name == "_cdata":  # PyTorch tells its objects apart by it
            trusted = is_machinery(caller())
        else:
            files = _TRUSTED if name in POINTERS or "dlpack" in name else ()
            file = caller(_STORAGE).f_code.co_filename
            trusted = file.startswith((_SAVING, *files)) or (name == "data_ptr" and file.endswith(_ALIGNING))
        if not trusted:
            self._timeline.doubt(
                f"a raw pointer ({name}), as for a custom kernel, is not modelled; declare what it touches"
            )
