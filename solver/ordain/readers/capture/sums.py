"""Whether autograd would add a second gradient into the first, which it never does under a dispatch mode.

`can_accumulate_inplace` in torch/csrc/autograd/input_buffer.cpp asks that nothing else refer to the first
gradient or to its storage. A mode's own arguments add references, so the counts are compared with those of a
sum in which nothing else does.
"""

from __future__ import annotations

import sys
from functools import cache
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from ordain.readers.capture.memory import is_dense, key_of, storage_of, without_functions


def references(args: Any) -> tuple[int, int, int] | None:
    """The references to the first operand from Python, to it from C++, and to its storage."""
    storage = storage_of(args[0])
    if storage is None:
        return None
    return sys.getrefcount(args[0]), args[0]._use_count(), torch._C._storage_Use_Count(key_of(storage))


class _Probe(TorchDispatchMode):
    counts: tuple[int, int, int] | None = None

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.ops.aten.add.Tensor:
            self.counts = references(args)
        return func(*args, **kwargs or {})


@cache
def unshared() -> tuple[int, int, int] | None:
    """The `references` of a gradient that only the engine holds."""
    with without_functions(), _disable_current_modes(), torch.inference_mode(False), torch.enable_grad():
        leaf = torch.ones(2, requires_grad=True)
        loss = torch.dot(leaf * 2, leaf * 3)
        with _Probe() as probe:
            loss.backward()
    return probe.counts


def is_in_place(args: Any) -> bool:
    return (
        not torch.is_grad_enabled()
        and references(args) == unshared()
        and is_dense(args[0])
        and not any(tensor._is_zerotensor() for tensor in args)
    )
