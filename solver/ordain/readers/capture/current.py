"""A thread's current device, and its current stream on each device."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache
from types import MappingProxyType
from typing import NamedTuple

import torch

from ordain.readers.capture.steps import DEFAULT, Queue

_without_functions = torch._C.DisableTorchFunction  # a capture replaces it


@cache
def cuda(index: int) -> torch.device:
    with _without_functions():
        return torch.device("cuda", index)


@cache
def default_on(index: int) -> Queue:
    return Queue(f"default:{index}", index) if index else DEFAULT


class Current(NamedTuple):
    """A new thread starts with `Current()`."""

    device: int = 0
    chosen: Mapping[int, Queue] = MappingProxyType({})

    def on(self, device: int) -> Queue:
        return self.chosen.get(device) or default_on(device)

    def using(self, queue: Queue) -> Current:
        """Choosing a stream chooses its device too."""
        return Current(queue.device, {**self.chosen, queue.device: queue})
