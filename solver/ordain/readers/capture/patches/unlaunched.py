"""A process group in a capture that is no rank of a job."""

from __future__ import annotations

from typing import Any

from torch.distributed import distributed_c10d as c10d

from ordain.readers.capture.faults import refuse
from ordain.readers.capture.patches.base import Patches

ADVICE = "a script that makes a process group needs `ordain capture SCRIPT --ranks N`"


class Unlaunched(Patches):
    """One rank on Gloo, or any on the fake backend, reaches no other process and may go on."""

    def apply(self) -> None:
        def stop() -> None:
            self._device.timeline.doubt(ADVICE)
            refuse(RuntimeError(ADVICE))

        def rendezvous(original: Any, url: str, rank: int = -1, world_size: int = -1, **rest: Any) -> Any:
            if world_size != 1:
                stop()
            return original(url, rank, world_size, **rest)

        def new_group(
            original: Any, size: int, rank: int, ranks: Any, backend: Any, *args: Any, **rest: Any
        ) -> Any:
            if backend != "fake" and (size != 1 or backend != "gloo"):
                stop()
            return original(size, rank, ranks, backend, *args, **rest)

        self._wrap(c10d, "rendezvous", rendezvous)
        self._wrap(c10d, "_new_process_group_helper", new_group)
