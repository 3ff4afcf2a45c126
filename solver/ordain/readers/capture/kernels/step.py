"""A Triton launch as a step of a trace."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import torch

from ordain.model.launch import Launch
from ordain.readers.capture.device import Device
from ordain.readers.capture.kernels.formulas import term
from ordain.readers.capture.kernels.sighting import converted
from ordain.readers.capture.memory import is_dense, without_functions
from ordain.readers.capture.steps import Span
from ordain.readers.kernels.effects import Effects, effects
from ordain.readers.kernels.reach import StrayError, reach

_WITHIN = (
    "each Triton kernel stays within its tensors, and is taken to touch all of one from the first address"
    " that it may reach to the last"
)
_Tensors = dict[str, torch.Tensor]


class Steps:
    def __init__(self, device: Device) -> None:
        self._device = device
        self._effects: dict[str, Effects] = {}
        self._reaches: dict[Any, dict[tuple[str, bool], range] | None] = {}

    def effects(self, launch: Launch) -> Effects:
        if (text := launch.ttir or launch.ttgir) not in self._effects:
            self._effects[text] = effects(launch)
        return self._effects[text]

    def written(self, launch: Launch, tensors: _Tensors) -> list[torch.Tensor]:
        known = self.effects(launch)
        return [tensor for name, tensor in tensors.items() if name in known.writes | known.atomics]

    def add(self, launch: Launch, tensors: _Tensors) -> None:
        """For a launch whose terms are sympy's integers."""
        device, known, launch = self._device, self.effects(launch), converted(launch, term)
        for doubt in known.doubts:
            device.timeline.doubt(f"in the kernel {launch.kernel}, {doubt}")
        if (key := (launch.ttir or launch.ttgir, launch.arguments, launch.grid)) not in self._reaches:
            try:
                self._reaches[key] = None if known.doubts else reach(launch)
            except StrayError as error:
                self._reaches[key] = None
                device.timeline.doubt(f"in the kernel {launch.kernel}, {error}; --kernels shows where")
        reached = self._reaches[key]

        def spans(names: frozenset[str], writing: bool) -> Iterator[Span]:
            for name, tensor in tensors.items():
                for span in device.memory.spans([tensor]) if name in names else ():
                    if reached is None:
                        yield span
                    elif hull := reached.get((name, writing)):
                        yield _narrowed(span, tensor, hull)

        writes = list(spans(known.writes | known.atomics, True))
        reads = [*spans(known.reads, False), *spans(known.atomics, True)]
        device.timeline.assumptions[_WITHIN] = None
        step = device.timeline.op(launch.kernel, device.queue, reads, writes)
        device.arrays.written(writes)
        for tensor in tensors.values():
            if device.memory.is_pinned(tensor):
                device.arrays.uploading(step, tensor, by_pytorch=False)
        for tensor in filter(device.memory.is_pinned, self.written(launch, tensors)):
            device.arrays.downloading(tensor)


def _narrowed(span: Span, tensor: torch.Tensor, hull: range) -> Span:
    with without_functions():
        if not is_dense(tensor) or hull.start % span.itemsize or len(hull) % span.itemsize:
            return span
    size = span.itemsize
    return Span(span.block, span.offset + hull.start, (len(hull) // size,), (size,), size)
