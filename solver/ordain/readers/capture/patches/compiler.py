"""`torch.compile`. Its own wrappers are kept, and Dynamo is told to run every frame as it stands."""

from __future__ import annotations

from typing import Any

import torch
import torch._dynamo

from ordain.readers.capture.patches.base import Patches

_EAGER = "torch.compile is checked as its eager run; compiled code may fuse kernels and free tensors sooner"
_GRAPHS = "no result of a CUDA graph that torch.compile makes is used after a later call has overwritten it"


class Compiler(Patches):
    def apply(self) -> None:
        assumptions, frames = self._device.timeline.assumptions, torch._dynamo.eval_frame

        def stance(original: Any, callback: Any) -> Any:
            if not callback:
                return original(callback)
            assumptions[_EAGER] = None
            backend = frames.innermost_backend(callback)
            config = getattr(backend, "config", None)
            asked = isinstance(config, dict) and config.get("triton.cudagraphs")
            if asked or getattr(backend, "compiler_name", "") == "cudagraphs":
                assumptions[_GRAPHS] = None
            return None

        self._wrap(frames, "_callback_from_stance", stance)
        self._set(frames, _stance=frames.DynamoStance("force_eager"))
