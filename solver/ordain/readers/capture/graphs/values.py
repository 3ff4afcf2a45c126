"""The arithmetic of a CUDA graph: done in its capture and then undone, and done again in each replay."""

from __future__ import annotations

import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch.utils._python_dispatch import TorchDispatchMode, _pop_mode, _push_mode
from torch.utils._pytree import tree_leaves, tree_map_only

from ordain.readers.capture.faults import forward
from ordain.readers.capture.memory import Memory, storage_of, tensors, without_functions
from ordain.readers.capture.steps import Block, Span, Step


@contextmanager
def _unseen() -> Iterator[None]:
    with without_functions(), torch._C._DisableTorchDispatch(), torch._C._DisableAutocast(), torch.no_grad():
        yield


def _bytes(storage: Any) -> torch.Tensor:
    return torch.empty(0, dtype=torch.uint8).set_(storage)


class Address:
    """A storage as a graph knows it. That does not keep it alive, so other bytes stand in later."""

    def __init__(self, storage: Any) -> None:
        self._storage, self.size = weakref.ref(storage), storage.nbytes()
        self._spare: Any = None

    def storage(self) -> Any:
        storage = self._storage()
        if storage is not None and storage.nbytes() == self.size:
            return storage
        if self._spare is None:
            self._spare = torch.zeros(self.size, dtype=torch.uint8).untyped_storage()
        return self._spare


class _Operand:
    def __init__(self, address: Address, tensor: torch.Tensor) -> None:
        self.address, self._dtype = address, tensor.dtype
        self._view = tensor.storage_offset(), tuple(tensor.shape), tensor.stride()
        self._conjugate, self._negative = tensor.is_conj(), tensor.is_neg()

    def tensor(self) -> torch.Tensor:
        made = torch.empty(0, dtype=self._dtype).set_(self.address.storage(), *self._view)
        made = made.conj() if self._conjugate else made
        return made._neg_view() if self._negative else made


class Kernel(NamedTuple):
    func: Any
    arguments: Any
    results: list[Any]

    def run(self) -> None:
        with _unseen():
            args, kwargs = tree_map_only(_Operand, _Operand.tensor, self.arguments)
            for target, value in zip(self.results, tree_leaves(forward(self.func, *args, **kwargs))):
                if isinstance(target, _Operand) and not (place := target.tensor()).is_set_to(value):
                    place.copy_(value)


Addresses = weakref.WeakKeyDictionary[Any, Address]


class Recorder(TorchDispatchMode):
    """Lies beneath all other modes, where it sees each operator as the capture really runs it."""

    supports_higher_order_operators = True

    def __init__(self, memory: Memory, addresses: Addresses) -> None:
        super().__init__()
        self.kernels: list[Kernel] = []
        self._memory, self._addresses = memory, addresses
        self._latest: dict[str, Kernel] = {}
        self._before: dict[Block, tuple[Address, torch.Tensor]] = {}
        self._written: set[Block] = set()

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False

    def start(self) -> None:
        for mode in [self, *_popped()]:
            _push_mode(mode)

    def stop(self) -> None:
        """Leaves the stack of modes, and puts back what the captured operators have overwritten."""
        for mode in _popped():
            if mode is not self:
                _push_mode(mode)
        with _unseen():
            for block, (address, content) in self._before.items():
                if block in self._written:
                    _bytes(address.storage()).copy_(content)
        self._before.clear()

    def keep(self, step: Step) -> None:
        """The latest call of the step's operator is a part of the graph, and no work of the host."""
        self._written.update(part.block for part in step.writes if isinstance(part, Span))
        if kernel := self._latest.pop(step.name, None):
            self.kernels.append(kernel)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        given = tensors([args, kwargs])
        if not isinstance(func, torch._ops.OpOverload) or not all(map(_is_plain, given)):
            return forward(func, *args, **kwargs)
        name = f"{func.namespace}.{func.overloadpacket.__name__}"
        with _unseen():
            if func._schema.is_mutable or "batch_norm" in name:
                for tensor in given:
                    self._save(storage_of(tensor))
        result = forward(func, *args, **kwargs)
        if all(map(_is_plain, tensors(result))):
            with _unseen():
                self._latest[name] = Kernel(
                    func,
                    tree_map_only(torch.Tensor, self._argument, (args, kwargs)),
                    tree_map_only(torch.Tensor, self._operand, tree_leaves(result)),
                )
        return result

    def _save(self, storage: Any) -> None:
        block = self._memory.block_of(storage)
        if block and block not in self._written:
            self._before[block] = self._address(storage), _bytes(storage).clone()

    def _argument(self, tensor: torch.Tensor) -> Any:
        """The value of a CPU scalar is a part of the kernel's launch."""
        return self._operand(tensor) if tensor.dim() or self._memory.block(tensor) else tensor.clone()

    def _operand(self, tensor: torch.Tensor) -> _Operand:
        return _Operand(self._address(storage_of(tensor)), tensor)

    def _address(self, storage: Any) -> Address:
        known = self._addresses.get(storage)
        if known is None or known.size != storage.nbytes():
            known = self._addresses[storage] = Address(storage)
        return known


def _is_plain(tensor: torch.Tensor) -> bool:
    return storage_of(tensor) is not None and not tensor.is_meta


def _popped() -> list[Any]:
    """Empties the stack of modes, and gives them from the bottom up."""
    return [_pop_mode() for _ in range(torch._C._len_torch_dispatch_stack())][::-1]
