"""Triton, where it is installed in a version that can be hooked."""

from __future__ import annotations

import builtins
import sys
from functools import partial
from typing import TYPE_CHECKING, Any

from ordain.readers.capture.faults import refuse
from ordain.readers.capture.patches.base import Patches
from ordain.readers.kernels.versions import unsupported

if TYPE_CHECKING:
    from ordain.readers.capture.kernels.launches import Launches


class Triton(Patches):
    def apply(self, symbolic: bool) -> Launches | None:
        """With `symbolic`, the code's sizes are formulas."""
        if not (triton := sys.modules.get("triton")):  # Dynamo has imported it, if it is installed
            return None
        if problem := unsupported(triton):
            if kernel := getattr(triton, "KernelInterface", None):
                self._set(kernel, __getitem__=lambda *_: self._refuse(problem))
            return None
        from ordain.readers.capture.kernels.launches import Launches
        from ordain.readers.capture.patches.triton_hooks import Hooks

        launches = Launches(self._device, self._layouts() if symbolic else None)
        Hooks(self._streams, self._undo, launches).apply()
        return launches

    def _refuse(self, problem: str) -> None:
        self._device.timeline.doubt(problem)
        refuse(RuntimeError(problem))

    def _layouts(self) -> Any:
        from ordain.readers.capture.kernels import literals
        from ordain.readers.capture.kernels.layouts import Layouts
        from ordain.readers.capture.kernels.mode import SizedFunctions
        from ordain.readers.capture.kernels.sizes import Sizes

        device = self._device
        layouts = Layouts(Sizes(device.timeline.sites))
        device.function_mode = partial(SizedFunctions, layouts=layouts)
        self._set(builtins, **{literals.HELPER: literals.Helper(device, layouts.sizes)})
        return layouts
