"""Which real CPU storages stand for device memory, and which for pinned memory."""

from __future__ import annotations

import weakref
from collections import UserList, deque
from collections.abc import Iterable
from functools import lru_cache, partial
from itertools import pairwise
from typing import Any

import torch
from sortedcontainers import SortedKeyList

from ordain.readers.capture.steps import Block, Queue, Span
from ordain.readers.capture.timeline import Timeline

_functorch = torch._C._functorch
# The originals of what a capture replaces to watch the user's code.
without_functions = torch._C.DisableTorchFunction
key_of = torch._C.StorageBase._cdata.__get__
address_of = torch._C.StorageBase.data_ptr
_has_storage, _key_of_tensor = torch._C._has_storage, torch._C._storage_address

PLAIN = {torch.Tensor, torch.nn.Parameter}
"""The types with no `__torch_function__` or `__torch_dispatch__` of their own."""
_LEAVES = {int, float, bool, str, slice, type(None), torch.dtype, torch.device, torch.Size}
_UNSEEN: Any = object()
_span: Any = partial(tuple.__new__, Span)


def tensors(value: Any) -> list[torch.Tensor]:
    """The tensors among nested arguments or results."""
    if isinstance(value, torch.Tensor):
        return [value]
    found = []
    if isinstance(value, (tuple, list, dict, deque, UserList)):
        for part in value.values() if isinstance(value, dict) else value:
            if type(part) in PLAIN:
                found.append(part)
            elif type(part) not in _LEAVES:
                found += tensors(part)
    return found


def _unwrapped(tensor: torch.Tensor) -> torch.Tensor:
    while _functorch.is_functorch_wrapped_tensor(tensor):
        tensor = _functorch.get_unwrapped(tensor)
    return tensor


def storage_of(tensor: torch.Tensor) -> torch.UntypedStorage | None:
    """The storage of a plain strided CPU tensor, and None for any other."""
    with without_functions():
        if not _has_storage(tensor):
            tensor = _unwrapped(tensor)
        plain = tensor.is_cpu and tensor.layout is torch.strided and not tensor.is_nested
        plain = plain and not (tensor._python_dispatch or tensor.is_quantized)
        if not plain or not _has_storage(tensor):
            return None
        return tensor.untyped_storage()


def contents(tensor: torch.Tensor) -> list[torch.Tensor]:
    """The tensors that a wrapper subclass keeps in its attributes; for any other tensor, itself."""
    if type(tensor) in PLAIN:
        return [tensor]
    with without_functions():
        if not tensor._python_dispatch:
            return [tensor]
        found = []
        for name in (*vars(tensor), *getattr(tensor, "__slots__", ())):
            part = getattr(tensor, name, None)
            if issubclass(type(part), torch.Tensor) and part is not tensor:
                found += contents(part)
        return found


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
        self._blocks: dict[int, Block | None] = {}
        """For each live storage that has been met, the block that it owns or lies in."""
        self._wholes: dict[int, Span] = {}
        """All of each device block that has memory. Most tensors see just that, and share the one span."""
        self._borrowers: set[int] = set()
        """The storages on memory that is not their own, as from NumPy, DLPack or a slice."""
        self._watchers: dict[int, weakref.ref[Any]] = {}
        self._addresses, self._exposed = _Addresses(), _Addresses()
        """All blocks, and the host blocks that NumPy has seen."""
        self.reserved: weakref.WeakSet[Any] = weakref.WeakSet()
        """The storages that are only address space. PyTorch cannot resize them, but they share nothing."""

    def adopt(
        self, storage: Any, kind: Any, home: Queue, owner: torch.Tensor | None = None, name: str = ""
    ) -> Block:
        """Takes a storage to have been allocated just now, for the tensor `owner`."""
        key = key_of(storage)
        if key in self._blocks:
            self._release(key)
        block = Block(name or self._timeline.sites.tensor(), kind, home=home)
        if owner is None or not owner._is_zerotensor():  # autograd's zeros have a device, but no memory
            block.address, block.size = address_of(storage), storage.nbytes()
        if owner is not None and owner.is_contiguous():
            block.shape = tuple(owner.shape)
        self._timeline.allocate(block)
        self._addresses.unsorted.append(block)
        self._note(storage, key, block)
        if kind == "device" and block.size:
            self._wholes[key] = _whole(block, 1 if owner is None else owner.itemsize)
        return block

    def expose(self, storage: Any) -> None:
        if (block := self.block_of(storage)) and not self.is_borrowed(storage):
            self._exposed.add(block)

    def block_of(self, storage: Any) -> Block | None:
        if storage is None:
            return None
        key = key_of(storage)
        if key not in self._blocks:
            if self.may_be_shared(storage):
                self.borrows(storage)
            else:
                self._note(storage, key, None)
        return self._blocks[key]

    def may_be_shared(self, storage: Any) -> bool:
        """Whether something other than PyTorch, such as NumPy, may see its bytes."""
        return not storage.resizable() and storage not in self.reserved

    def borrows(self, storage: Any) -> None:
        self._borrowers.add(key_of(storage))
        self._note(storage, key_of(storage), self._addresses.containing(address_of(storage)))

    def block_at(self, address: int) -> Block | None:
        return self._exposed.containing(address)

    def is_borrowed(self, storage: Any) -> bool:
        """Whether it sees a block that it does not own."""
        return self.block_of(storage) is not None and key_of(storage) in self._borrowers

    def block(self, tensor: torch.Tensor) -> Block | None:
        if type(tensor) in PLAIN and _has_storage(tensor):
            block = self._blocks.get(_key_of_tensor(tensor), _UNSEEN)
            if block is not _UNSEEN:
                return block
        return self.block_of(storage_of(tensor))

    def gpu_of(self, tensor: torch.Tensor) -> int | None:
        """The index of the device that holds it, and None for any other tensor."""
        for part in (tensor,) if type(tensor) in PLAIN else contents(tensor):
            if (block := self.block(part)) and block.kind == "device":
                return block.home.device
        return None

    def gpus_of(self, given: Iterable[torch.Tensor]) -> list[int]:
        found = []
        for tensor in given:
            if (index := self.gpu_of(tensor)) is not None and index not in found:
                found.append(index)
        return found

    def on_device(self, tensor: torch.Tensor) -> bool:
        return self.gpu_of(tensor) is not None

    def is_pinned(self, tensor: torch.Tensor) -> bool:
        block = self.block(tensor)
        return block is not None and block.kind == "pinned"

    def device_span(self, tensor: torch.Tensor) -> Span | None:
        """The quick way for a plain tensor, with function modes off. None leaves it to `spans`."""
        try:
            whole = self._wholes.get(key := _key_of_tensor(tensor))
            if whole is None:
                return None
            size = tensor.itemsize
            if tensor.nbytes == whole.block.size and tensor.is_contiguous():
                if size != whole.itemsize:
                    whole = self._wholes[key] = _whole(whole.block, size)
                return whole
            layout = _layout(tensor.shape, tensor.stride(), size)
        except RuntimeError:  # it has no storage, or no strides
            return None
        return layout and _span((whole.block, tensor.storage_offset() * size, *layout))

    def is_known(self, storage: Any) -> bool:
        """Whether a block has been found for it already."""
        return storage is not None and self._blocks.get(key_of(storage)) is not None

    def spans(self, given: Iterable[torch.Tensor]) -> list[Span]:
        """The memory that the tensors see, less the empty and the untracked."""
        found = []
        with without_functions():
            for tensor in given:
                if type(tensor) in PLAIN and (span := self.device_span(tensor)):
                    found.append(span)
                    continue
                block = self.block(tensor)
                if not block or not block.size or tensor.is_nested:
                    continue
                if not _has_storage(tensor):
                    tensor = _unwrapped(tensor)
                if layout := _layout(tensor.shape, tensor.stride(), tensor.itemsize):
                    offset = tensor.storage_offset() * layout[2]
                    if self._borrowers and _key_of_tensor(tensor) in self._borrowers:
                        offset += address_of(tensor.untyped_storage()) - block.address
                    found.append(_span((block, offset, *layout)))
        return found

    def close(self) -> None:
        """Tensors that outlive the capture are the CPU tensors that they always were."""
        self._watchers.clear()
        self._blocks.clear()
        self._wholes.clear()
        self._borrowers.clear()
        self._addresses, self._exposed = _Addresses(), _Addresses()

    def _note(self, storage: Any, key: int, block: Block | None) -> None:
        self._blocks[key] = block
        self._watchers[key] = weakref.ref(storage, partial(self._release, key))

    def _release(self, key: int, _: Any = None) -> None:
        self._watchers.pop(key, None)
        block = self._blocks.pop(key, None)
        if key in self._borrowers:
            self._borrowers.remove(key)
        elif block:
            block.freed = True
            if block.kind == "device":
                self._wholes.pop(key, None)
                self._timeline.release(block)


class _Addresses:
    """Finds the live block at an address. Few runs ask, so the blocks are sorted only when one does."""

    def __init__(self) -> None:
        self.unsorted: list[Block] = []
        self._sorted = SortedKeyList(key=lambda block: block.address)

    def add(self, block: Block) -> None:
        if self.containing(block.address) is not block:
            self.unsorted.append(block)

    def containing(self, address: int) -> Block | None:
        while self.unsorted:
            if (block := self.unsorted.pop()).size and not block.freed:
                self._sorted.add(block)
        while position := self._sorted.bisect_key_right(address):
            block = self._sorted[position - 1]
            if not block.freed:
                return block if address < block.address + block.size else None
            del self._sorted[position - 1]
        return None


def _whole(block: Block, size: int) -> Span:
    return _span((block, 0, *_run(block.size // size, size)))


@lru_cache(4096)
def _run(count: int, size: int) -> tuple[Any, Any, int]:
    return (count,), (size,), size


@lru_cache(4096)
def _layout(shape: tuple[int, ...], strides: tuple[int, ...], size: int) -> tuple[Any, Any, int] | None:
    """The shape, strides and item size of a span, or None for an empty one."""
    return (tuple(shape), tuple(stride * size for stride in strides), size) if all(shape) else None
