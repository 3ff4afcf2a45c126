"""The kernel launches of one run of a script."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from ordain.model.files import PathLike
from ordain.torch.extra import require_triton
from ordain.torch.launch import Launch
from ordain.torch.running import Script, compiled

if TYPE_CHECKING:
    from ordain.readers.capture.kernels.sighting import Sighting

_HOPPER = 90
# A capture's other doubts are about the order of streams.
_HIDING = (
    "stopped",
    "a second process",
    "a thread",
    "TorchScript",
    "a GPU may not raise",
    "this call is wrong",
)


class Sighted(NamedTuple):
    launches: list[Sighting]
    doubts: list[str]
    """Why there may be others."""
    assumptions: list[str]


def sighted(path: PathLike, args: Sequence[str] = (), arch: int | None = None, **options: Any) -> Sighted:
    """Runs a script with its sizes as formulas. The other keywords are those of `Launch`."""
    file, launch = os.fspath(path), Launch(arch=arch or _HOPPER, **options)
    require_triton()
    from ordain.readers.capture.kernels.literals import rewritten
    from ordain.readers.capture.session import Session

    script, session = Script(file, compiled(file, rewritten), args), Session(symbolic=True)
    launch.equip(session.device)
    script.run(session.running())
    assert session.launches
    timeline, launches = session.device.timeline, session.launches
    doubts = [*launches.doubts, *(text for what, text in timeline.doubts.items() if what.startswith(_HIDING))]
    return Sighted(list(launches.sightings.values()), doubts, list(timeline.assumptions))
