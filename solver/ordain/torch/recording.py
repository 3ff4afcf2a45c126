"""The trace of one run of a script."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

from ordain.api.trace import Trace
from ordain.model.files import PathLike
from ordain.torch.capturing import _Captured
from ordain.torch.launch import Launch
from ordain.torch.running import Script, compiled

_TORCHRUN = ("RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT")


def captured(path: PathLike, args: Sequence[str] = (), **launch: Any) -> Trace:
    """The trace of one run of a script. The keywords are those of `Launch`."""
    file = os.fspath(path)
    return trace_of(Script(file, compiled(file), args), Launch(**launch))


def trace_of(script: Script, launch: Launch) -> Trace:
    if launch.ranks:
        from ordain.torch.ranks import run_job

        return run_job(script, launch)
    from ordain.readers.capture.session import Session

    trace, session = _Captured(), Session()
    launch.equip(session.device)
    error = script.run(session.running())
    trace._advice = session.fill(trace._builder)
    if isinstance(error, KeyError) and str(error).strip("'") in _TORCHRUN:
        trace.gap("a script for torchrun needs `ordain capture SCRIPT --ranks N`")
    return trace
