"""Storages, which lie beneath PyTorch's function mode, and the raw pointers that they and others give out."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch

from ordain.readers.capture.current import cuda
from ordain.readers.capture.device import Call
from ordain.readers.capture.functions import intercepting
from ordain.readers.capture.memory import without_functions
from ordain.readers.capture.patches.base import Patches
from ordain.readers.capture.pointers import POINTERS, caller
from ordain.readers.capture.sites import is_machinery
from ordain.readers.capture.steps import Span

_BASE = torch._C.StorageBase
# These touch no bytes, or do so through the dispatcher.
_HARMLESS = {
    *("__new__", "__doc__", "__len__", "__getitem__", "__setitem__", "__delitem__", "fill_", "new", "nbytes"),
    *("element_size", "resizable", "is_shared", "_get_filename", "_fix_weakref", "_weak_ref"),
}
_MODELLED = {"copy_", "resize_", "device", "_cdata"}
_FUNCTIONS = ("_to_dlpack", "_to_dlpack_versioned", "_data_address", "_storage_address")


class Storages(Patches):
    def apply(self) -> None:
        self._copies()
        self._place()
        self._pointers()

    def _gpu(self, storage: Any) -> torch.device | None:
        block = self._device.memory.block_of(_untyped(storage))
        return cuda(block.home.device) if block and block.kind == "device" else None

    def _whole(self, storage: Any) -> torch.Tensor:
        with without_functions(), self._device.calling(Call()):
            return torch.empty(0, dtype=torch.uint8).set_(_untyped(storage))

    def _copies(self) -> None:
        """Saving, loading, deep copies and resizing work on storages."""
        device, whole = self._device, self._whole

        def saved_from(original: Any, storage: Any) -> str:
            if not torch.serialization._serialization_tls.skip_data:
                device.fetch("torch.save", [whole(storage)])
            return str(self._gpu(storage) or original(storage))

        def to(storage: Any, *, device: Any, non_blocking: bool = False) -> Any:
            with intercepting(self._device):
                return whole(storage).to(device, non_blocking=non_blocking).untyped_storage()

        def copy(original: Any, *args: Any, **kwargs: Any) -> Any:
            with without_functions(), device.calling(Call("copy_")):
                return original(*args, **kwargs)

        def item(original: Any, *args: Any) -> Any:
            with without_functions(), device.calling(Call("__getitem__")):
                part = original(*args)
            if isinstance(part, _BASE):
                device.memory.borrows(part)
            return part

        def resize(original: Any, storage: Any, size: int) -> Any:
            if not device.values.resize(storage, size):
                original(storage, size)
            device.resized(storage)
            return storage

        def clone(original: Any, storage: Any) -> Any:
            return whole(storage).clone().untyped_storage() if self._gpu(storage) else original(storage)

        def seed(original: Any, new_state: torch.Tensor) -> None:
            device.fetch("torch.set_rng_state", [new_state])
            original(new_state)

        for owner in (torch, torch.random):
            self._wrap(owner, "set_rng_state", seed)
        self._wrap(torch.serialization, "location_tag", saved_from)
        for name, wrapper in {"copy_": copy, "__getitem__": item, "resize_": resize, "clone": clone}.items():
            self._wrap(torch.UntypedStorage, name, wrapper)  # type: ignore[arg-type]
        self._set(
            torch.UntypedStorage,
            to=to,
            cpu=lambda storage: to(storage, device="cpu"),
            cuda=lambda storage, device=None, non_blocking=False: to(
                storage, device="cuda" if device is None else device, non_blocking=non_blocking
            ),
        )

    def _place(self) -> None:
        """PyTorch's own code needs the true device, for the tensors with which it reaches a storage."""

        def device(storage: Any) -> torch.device:
            pretended = None if is_machinery(caller()) else self._gpu(storage)
            return pretended or _BASE.device.__get__(storage)

        self._set(torch.UntypedStorage, device=property(device))

    def _pointers(self) -> None:
        memory, pointers = self._device.memory, self._device.pointers

        def method(name: str, original: Any, storage: Any, /, *args: Any, **kwargs: Any) -> Any:
            if block := memory.block_of(storage):
                pointers.taken(name, [Span(block, 0, (block.size,), (1,))] if name in POINTERS else None)
            return original(storage, *args, **kwargs)

        def function(name: str, original: Any, tensor: Any, /, *args: Any, **kwargs: Any) -> Any:
            if isinstance(tensor, torch.Tensor) and memory.block(tensor):
                pointers.taken(name, memory.spans([tensor]))
            return original(tensor, *args, **kwargs)

        for name, value in vars(_BASE).items():
            takes_storage = type(value) is type(_BASE.nbytes)
            if takes_storage and name not in _HARMLESS | _MODELLED:
                self._wrap(torch.UntypedStorage, name, partial(method, name))
        self._set(torch.UntypedStorage, _cdata=property(partial(method, "_cdata", _BASE._cdata.__get__)))
        for name in _FUNCTIONS:
            self._wrap(torch._C, name, partial(function, name))
        for owner in (torch, torch.utils.dlpack):
            self._wrap(owner, "to_dlpack", partial(function, "to_dlpack"))
        exchange = "__dlpack_c_exchange_api__"
        self._set(
            torch.Tensor, **{exchange: _Noticed(pointers, exchange, getattr(torch.Tensor, exchange, None))}
        )


class _Noticed:
    """A class attribute through which compiled code takes the pointer of any tensor."""

    def __init__(self, pointers: Any, name: str, value: Any) -> None:
        self._pointers, self._name, self._value = pointers, name, value

    def __get__(self, *_: Any) -> Any:
        self._pointers.taken(self._name)
        return self._value


def _untyped(storage: Any) -> Any:
    return getattr(storage, "_untyped_storage", storage)
