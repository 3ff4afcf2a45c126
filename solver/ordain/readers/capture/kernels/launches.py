"""What becomes of a Triton launch: a step of the trace, and under `--kernels` a sighting to be checked."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import torch

from ordain.model.launch import Launch
from ordain.readers.capture.device import Device
from ordain.readers.capture.faults import refuse
from ordain.readers.capture.kernels.arguments import Binder
from ordain.readers.capture.kernels.compiler import Variant
from ordain.readers.capture.kernels.layouts import Layout, Layouts, Seen
from ordain.readers.capture.kernels.mode import given_numbers
from ordain.readers.capture.kernels.sighting import Sighting
from ordain.readers.capture.kernels.sizes import formula, plain, read_from
from ordain.readers.capture.kernels.step import Steps
from ordain.readers.capture.memory import storage_of

_OPTIONS = ("num_warps", "num_stages")


class Launches:
    def __init__(self, device: Device, layouts: Layouts | None = None) -> None:
        """With `layouts`, the launches are kept."""
        self._device, self.layouts = device, layouts
        self.sightings: dict[Any, Sighting] = {}
        """Launches that differ only in their sizes are all kept, as a finding may fix those."""
        self.doubts: dict[str, None] = {}
        self.count = 0
        self._steps = Steps(device)

    def doubt(self, what: str) -> None:
        self._device.timeline.doubt(what)
        self.doubts[self._device.timeline.doubts[what]] = None

    def assume(self, text: str) -> None:
        self._device.timeline.assumptions[text] = None

    def unseen(self, *_: Any) -> None:
        self.doubt(what := "a kernel from triton.compile is not modelled")
        self._device.timeline.lose_track(what)

    def compile(self, variant: Variant) -> None:
        """The code gets Triton's own error, which it may expect. If it does not, the input is bad."""
        try:
            _ = variant.ttgir if self.layouts or variant.is_gluon else variant.ttir
        except Exception as error:
            variant.refusal(error).stand_for(error)
            raise

    def add(self, variant: Variant, grid: list[Any], bound: dict[str, Any], options: dict[str, Any]) -> None:
        passed = Binder(variant, self.layouts.of if self.layouts else _constant).bind(bound, options)
        for name, tensor in passed.tensors.items():
            if (block := self._device.memory.block(tensor)) is None or block.kind == "pageable":
                refuse(ValueError(f"Pointer argument {name} cannot be accessed from Triton (cpu tensor?)"))
        name, (file, line, _) = variant.function.__name__, variant.position
        for doubt in passed.doubts:
            self.doubt(f"{name}: {doubt}")
        ttgir = variant.ttgir if self.layouts or variant.is_gluon else ""
        x, y, z = map(formula, grid)
        launch = Launch(
            name, file, line, variant.ttir, ttgir, tuple(passed.arguments), (x, y, z), arch=variant.arch
        )
        if self.layouts and not passed.doubts:
            sizes, read = self.layouts.sizes, read_from(*grid) | passed.read
            launch = replace(launch, constants=_constants(variant))
            guards = [*passed.guards, *sizes.guards()]
            compiled = [value for value in variant.constants.values() if type(value) is int]
            numbers = {key: n for key, n in given_numbers().items() if n not in compiled} | passed.numbers
            sighting = Sighting(sizes, sizes.place(), launch, read, guards, passed.specialisation, numbers)
            family = sighting.reading().launch
            key = variant, family.arguments, family.grid, frozenset(family.conditions)
            self.sightings.setdefault((*key, *family.sizes.values(), *numbers.values()), sighting)
        if min(map(plain, grid)) > 0:
            self.count += 1
            self._device.values.invent(self._steps.written(launch, passed.tensors))
            if not self.layouts:
                self._steps.add(launch, passed.tensors)


def _constant(tensor: torch.Tensor) -> Layout | None:
    storage = storage_of(tensor)
    return None if storage is None else Seen.of(tensor, storage).constant()


def _constants(variant: Variant) -> dict[str, str]:
    parameters = variant.function.params
    constants = {
        parameters[path[0]].name: getattr(value, "__name__", value)
        for path, value in variant.constants.items()
        if len(path) == 1 and parameters[path[0]].is_constexpr
    }
    options = {name: getattr(variant.options, name) for name in _OPTIONS}
    return {name: str(value) for name, value in (constants | options).items()}
