"""Which real CPU storages stand for device memory, and which for pinned memory."""

from __future__ import annotations

import weakref
from collections import UserList, deque
from collections.abc import Iterable
from itertools import pairwise
from typing import Any

import torch

from ordain.readers.capture.steps import Block, Queue, Span
from ordain.readers.capture.timeline import Timeline

_functorch = torch._C._functorch
# The originals of what a capture replaces to watch the user's code.
without_functions = torch._C.DisableTorchFunction
key_of = torch._C.StorageBase._cdata.__get__
address_of = torch._C.StorageBase.data_ptr


def tensors(value: Any) -> list[torch.Tensor]:
    """The tensors among nested arguments or results."""
    if isinstance(value, torch.Tensor):
        return [value]
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple | deque | UserList):
        return [tensor for part in value if not isinstance(part, int | float) for tensor in tensors(part)]
    return []


def storage_of(tensor: torch.Tensor) -> torch.UntypedStorage | None:
    """The storage of a plain strided CPU tensor, and None for any other."""
    with without_functions():
        while _functorch.is_functorch_wrapped_tensor(tensor):
            tensor = _functorch.get_unwrapped(tensor)
        plain = tensor.is_cpu and tensor.layout is torch.strided and not tensor.is_nested
        plain = plain and not (tensor._python_dispatch or tensor.is_quantized)
        if not plain or not torch._C._has_storage(tensor):
            return None
        return tensor.untyped_storage()


def contents(tensor: torch.Tensor) -> list[torch.Tensor]:
    """The tensors that a wrapper subclass keeps in its attributes; for any other tensor, itself."""
    with without_functions():
        if type(tensor) is torch.Tensor or not tensor._python_dispatch:
            return [tensor]
        names = [*vars(tensor), *getattr(tensor, "__slots__", ())]
        inner = [getattr(tensor, name, None) for name in names]
        return [
            each
            for part in inner
            if isinstance(part, torch.Tensor) and part is not tensor
            for each in contents(part)
        ]


def axes(tensor: torch.Tensor) -> list[tuple[int, int]]:
    """The stride and extent of each axis whose stride matters."""
    return [(stride, extent) for stride, extent in zip(tensor.stride(), tensor.shape) if extent > 1]


def is_dense(tensor: torch.Tensor) -> bool:
    """Whether the elements fill one stretch of memory, each once."""
    pairs = pairwise([(1, 1), *sorted(axes(tensor))])
    return all(outer == inner * extent for (inner, extent), (outer, _) in pairs)


class Memory:
    """The tag is on the storage, so it holds for every view, for `.data`, and for all that autograd saves."""

    def __init__(self, timeline: Timeline) -> None:
        self._timeline = timeline
        self._blocks: dict[int, Block] = {}
        self._watchers: dict[int, weakref.ref[Any]] = {}
        self._aliases: dict[int, Block | None] = {}
        """The block that each storage on borrowed memory lies in, as from NumPy, DLPack or a slice."""
        self._exposed: dict[int, Block] = {}
        """Host blocks that NumPy has seen."""

    def adopt(self, storage: Any, kind: Any, home: Queue, owner: torch.Tensor | None = None) -> Block:
        """Takes a storage to have been allocated just now, for the tensor `owner`."""
        timeline, key = self._timeline, key_of(storage)
        self._release(key)
        timeline.collect()
        name = timeline.sites.here().name or "tensor"
        block = Block(name, kind, home=home, born=timeline.allocator.freed, since=len(timeline.steps))
        block.follows = timeline.clock(home).get(home, 0)
        if owner is None or not owner._is_zerotensor():  # autograd's zeros have a device, but no memory
            block.address, block.size = address_of(storage), storage.nbytes()
        if owner is not None and owner.is_contiguous():
            block.shape = tuple(owner.shape)
        self._blocks[key] = block
        self._watch(storage)
        return block

    def expose(self, storage: Any) -> None:
        if key_of(storage) in self._blocks:
            self._exposed[key_of(storage)] = self._blocks[key_of(storage)]

    def block_of(self, storage: Any) -> Block | None:
        if storage is None:
            return None
        key = key_of(storage)
        if key not in self._blocks and key not in self._aliases and not storage.resizable():
            self.borrows(storage)
        return self._blocks.get(key) or self._aliases.get(key)

    def borrows(self, storage: Any) -> None:
        self._aliases[key_of(storage)] = _containing(address_of(storage), self._blocks)
        self._watch(storage)

    def block_at(self, address: int) -> Block | None:
        return _containing(address, self._exposed)

    def is_borrowed(self, storage: Any) -> bool:
        """Whether it sees a block that it does not own."""
        return self.block_of(storage) is not None and key_of(storage) not in self._blocks

    def block(self, tensor: torch.Tensor) -> Block | None:
        return self.block_of(storage_of(tensor))

    def gpu_of(self, tensor: torch.Tensor) -> int | None:
        """The index of the device that holds it, and None for any other tensor."""
        for block in map(self.block, contents(tensor)):
            if block and block.kind == "device":
                return block.home.device
        return None

    def gpus_of(self, given: Iterable[torch.Tensor]) -> list[int]:
        return [index for index in dict.fromkeys(map(self.gpu_of, given)) if index is not None]

    def on_device(self, tensor: torch.Tensor) -> bool:
        return self.gpu_of(tensor) is not None

    def is_pinned(self, tensor: torch.Tensor) -> bool:
        block = self.block(tensor)
        return block is not None and block.kind == "pinned"

    def spans(self, given: Iterable[torch.Tensor]) -> list[Span]:
        """The memory that the tensors see, less the empty and the untracked."""
        found = []
        with without_functions():
            for tensor in given:
                while _functorch.is_functorch_wrapped_tensor(tensor):
                    tensor = _functorch.get_unwrapped(tensor)
                block = self.block(tensor)
                if block and block.size and tensor.numel():
                    size = tensor.element_size()
                    storage = tensor.untyped_storage()
                    offset = 0 if key_of(storage) in self._blocks else address_of(storage) - block.address
                    offset += tensor.storage_offset() * size
                    strides = tuple(stride * size for stride in tensor.stride())
                    found.append(Span(block, offset, tuple(tensor.shape), strides, size))
        return found

    def close(self) -> None:
        """Tensors that outlive the capture are the CPU tensors that they always were."""
        self._watchers.clear()
        self._blocks.clear()
        self._aliases.clear()
        self._exposed.clear()

    def _watch(self, storage: Any) -> None:
        key = key_of(storage)
        self._watchers[key] = weakref.ref(storage, lambda _: self._release(key))

    def _release(self, key: int) -> None:
        self._watchers.pop(key, None)
        self._exposed.pop(key, None)
        self._aliases.pop(key, None)
        if block := self._blocks.pop(key, None):
            block.freed = True
            if block.kind == "device":
                self._timeline.released.append(block)


def _containing(address: int, blocks: dict[int, Block]) -> Block | None:
    return next((block for block in list(blocks.values()) if 0 <= address - block.address < block.size), None)
