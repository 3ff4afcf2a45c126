"""Which tensors hold invented values, and storages that take no memory."""

from __future__ import annotations

import ctypes
import mmap
import resource
import sys
import weakref
from collections.abc import Iterable
from typing import Any

import torch

from ordain.readers.capture.memory import Memory, address_of, contents, storage_of, without_functions
from ordain.readers.capture.steps import Block
from ordain.readers.capture.timeline import Timeline

FLOATS = 2**16
INTEGERS = 2**20
"""The most bytes that a tensor has values for under `meta`. Integers steer programs, as sizes and pickles."""

_META = (
    "floating-point tensors over 64 KiB, and others over 1 MiB, were given no memory:"
    " their kernels were recorded but not run, and all values that come from them are invented"
)
_NO_RESERVE = 0x4000 if sys.platform == "linux" else 0
_device = torch._C.StorageBase.device.__get__


class Values:
    def __init__(self, timeline: Timeline, memory: Memory) -> None:
        self._timeline, self._memory = timeline, memory
        self._invented: weakref.WeakSet[Any] = weakref.WeakSet()
        self.replayed: set[Block] = set()
        """What CUDA graphs have written while values may be invented, which a replay does not follow."""
        self.meta = False
        """Whether large tensors go without memory and without arithmetic."""
        self.may_invent = self.were_seen = False

    def go_without(self) -> None:
        self.meta = self.may_invent = True
        self._timeline.assumptions[_META] = None

    def fits(self, count: int, dtype: torch.dtype) -> bool:
        """Whether so many elements are given values."""
        limit = FLOATS if dtype.is_floating_point or dtype.is_complex else INTEGERS
        return not self.meta or count * dtype.itemsize <= limit

    def is_readable(self, tensor: torch.Tensor) -> bool:
        """Whether it is small, or holds true data that has its memory already, as a loaded file does."""
        if self.fits(tensor.numel(), tensor.dtype) or (storage := storage_of(tensor)) is None:
            return True
        absent = storage in self._invented or storage in self._memory.reserved
        return not absent and tensor.nbytes <= storage.nbytes()

    def invent(self, given: Iterable[torch.Tensor]) -> None:
        """Marks the tensors, and with them all that is computed from them."""
        self.may_invent = True
        for tensor in given:
            for storage in map(storage_of, contents(tensor)):
                if storage is not None:
                    self._invented.add(storage)

    def replaced(self, tensor: torch.Tensor) -> None:
        """Notes that true values were written over all of a tensor."""
        storage = storage_of(tensor)
        if storage is not None and tensor.nbytes == storage.nbytes() and tensor.is_contiguous():
            self._invented.discard(storage)

    def is_invented(self, tensor: torch.Tensor) -> bool:
        """Under `meta`, so is what another process may have filled, as a worker of a `DataLoader` does."""
        for storage in map(storage_of, contents(tensor)) if self.may_invent else ():
            if storage is not None and (storage in self._invented or (self.meta and storage.is_shared())):
                return True
            if self.replayed and self._memory.block_of(storage) in self.replayed:
                return True
        return False

    def seen(self, what: str, given: Iterable[torch.Tensor]) -> None:
        """The code learns something of the tensors' values, and may branch on it."""
        if self.may_invent and any(map(self.is_invented, given)):
            site, self.were_seen = self._timeline.sites.here(), True
            where = f"{site.file}:{site.line}: " if site.file else ""
            self._timeline.assumptions[
                f"{where}{what} was given invented values, and the true ones lead to the same work"
            ] = None

    def reserve(self, size: int) -> torch.UntypedStorage:
        """Address space that reads as zeros. A page of it takes memory only once it is written."""
        unlimited = resource.getrlimit(resource.RLIMIT_DATA)[0] == resource.RLIM_INFINITY
        sharing = mmap.MAP_PRIVATE if unlimited else mmap.MAP_SHARED  # that limit counts unused private pages
        with without_functions(), torch._C._DisableTorchDispatch():
            pages = mmap.mmap(-1, size, flags=sharing | _NO_RESERVE)
            storage = torch.frombuffer(pages, dtype=torch.uint8).untyped_storage()
        self._memory.reserved.add(storage)
        return storage

    def resize(self, storage: torch.UntypedStorage, size: int) -> bool:
        """Resizes a storage that is large, or is to be. Says False for any other, which PyTorch resizes."""
        reserved = self._memory.reserved
        if not self.meta or _device(storage).type != "cpu" or self._memory.may_be_shared(storage):
            return False
        if size <= FLOATS and storage not in reserved:
            return False
        old, new = (
            torch.UntypedStorage(0),
            self.reserve(size) if size > FLOATS else torch.UntypedStorage(size),
        )
        if (kept := min(size, storage.nbytes())) > INTEGERS:
            self._invented.add(storage)
        elif kept:
            ctypes.memmove(address_of(new), address_of(storage), kept)
        for other in (old, new):  # one of the two must be empty
            torch._C.StorageBase._swap_data_ptr_(storage, other)
        (reserved.add if size > FLOATS else reserved.discard)(storage)
        return True
