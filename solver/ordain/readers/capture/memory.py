"""Which real CPU storages stand for device memory, and which for pinned memory."""

from __future__ import annotations

import weakref
from collections.abc import Iterable
from typing import Any

import torch

from ordain.readers.capture.steps import Block, Queue, Span
from ordain.readers.capture.timeline import Timeline

_functorch = torch._C._functorch


def tensors(value: Any) -> list[torch.Tensor]:
    """The tensors among nested arguments or results."""
    if isinstance(value, torch.Tensor):
        return [value]
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return [tensor for part in value if not isinstance(part, int | float) for tensor in tensors(part)]
    return []


def storage_of(tensor: torch.Tensor) -> torch.UntypedStorage | None:
    """The storage of a plain strided CPU tensor, and None for any other."""
    with torch._C.DisableTorchFunction():
        while _functorch.is_functorch_wrapped_tensor(tensor):
            tensor = _functorch.get_unwrapped(tensor)
        plain = tensor.is_cpu and tensor.layout is torch.strided and not tensor.is_nested
        if not plain or tensor._python_dispatch or not torch._C._has_storage(tensor):
            return None
        return tensor.untyped_storage()


class Memory:
    """The tag is on the storage, so it holds for every view, for `.data`, and for all that autograd saves."""

    def __init__(self, timeline: Timeline) -> None:
        self._timeline = timeline
        self._blocks: dict[int, Block] = {}
        self._watchers: dict[int, weakref.ref[Any]] = {}
        self.exposed: dict[int, Block] = {}
        """Host blocks that NumPy has seen, and that other storages may therefore alias."""

    def adopt(self, storage: Any, kind: Any, home: Queue, shape: tuple[int, ...] = ()) -> Block:
        """Takes a storage to have been allocated just now."""
        timeline, key = self._timeline, storage._cdata
        self._release(key)
        timeline.collect()
        name = timeline.sites.here().name or "tensor"
        block = Block(name, kind, storage.data_ptr(), storage.nbytes(), shape, home, timeline.allocator.freed)
        self._blocks[key] = block
        self._watchers[key] = weakref.ref(storage, lambda _: self._release(key))
        return block

    def expose(self, storage: Any) -> None:
        if storage._cdata in self._blocks:
            self.exposed[storage._cdata] = self._blocks[storage._cdata]

    def block_of(self, storage: Any) -> Block | None:
        if storage is None:
            return None
        block = self._blocks.get(storage._cdata)
        if block is None and self.exposed and not storage.resizable():
            return self.block_at(storage.data_ptr())
        return block

    def block_at(self, address: int) -> Block | None:
        return next((b for b in list(self.exposed.values()) if 0 <= address - b.address < b.size), None)

    def block(self, tensor: torch.Tensor) -> Block | None:
        return self.block_of(storage_of(tensor))

    def on_device(self, tensor: torch.Tensor) -> bool:
        block = self.block(tensor)
        return block is not None and block.kind == "device"

    def is_pinned(self, tensor: torch.Tensor) -> bool:
        block = self.block(tensor)
        return block is not None and block.kind == "pinned"

    def spans(self, given: Iterable[torch.Tensor]) -> list[Span]:
        """The memory that the tensors see, less the empty and the untracked."""
        found = []
        with torch._C.DisableTorchFunction():
            for tensor in given:
                while _functorch.is_functorch_wrapped_tensor(tensor):
                    tensor = _functorch.get_unwrapped(tensor)
                block = self.block(tensor)
                if block and tensor.numel():
                    size = tensor.element_size()
                    storage = tensor.untyped_storage()
                    offset = 0 if storage._cdata in self._blocks else storage.data_ptr() - block.address
                    offset += tensor.storage_offset() * size
                    strides = tuple(stride * size for stride in tensor.stride())
                    found.append(Span(block, offset, tuple(tensor.shape), strides, size))
        return found

    def close(self) -> None:
        """Tensors that outlive the capture are the CPU tensors that they always were."""
        self._watchers.clear()
        self._blocks.clear()
        self.exposed.clear()

    def _release(self, key: int) -> None:
        self._watchers.pop(key, None)
        self.exposed.pop(key, None)
        block = self._blocks.pop(key, None)
        if block and block.kind == "device":
            self._timeline.released.append(block)
