"""Checking a user's script."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ordain.api.check import check
from ordain.api.limits import limited_verdict
from ordain.api.trace import Trace
from ordain.model.errors import InputError, Position
from ordain.model.files import PathLike, job
from ordain.model.verdict import Verdict
from ordain.torch.capturing import _Captured
from ordain.torch.launch import Launch
from ordain.torch.running import Script, compiled

_TORCHRUN = ("RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT")


def check_script(
    path: PathLike,
    args: Sequence[str] = (),
    *,
    output: PathLike | None = None,
    timeout: float | None = None,
    ranks: int | None = None,
    rank: int | None = None,
    devices: int | None = None,
    meta: bool = False,
    **options: Any,
) -> Verdict:
    """Runs a script as `python path args...` would, under `capture`, and checks its trace.

    With `ranks` it runs as that many processes, as under torchrun, or as the one `rank` of them alone. Each
    sees `devices` GPUs. With `meta` their tensors take no memory. The trace is saved to `output`. The other
    keywords are those of `ordain.check`.
    """
    file, launch = os.fspath(path), Launch(ranks, rank, devices, meta)
    script = Script(file, compiled(file), args)
    if output is not None:
        if os.path.exists(output) and os.path.samefile(output, file):
            raise InputError("the trace would overwrite the script; choose another name", Position(file))
        if not os.path.isdir(os.path.dirname(os.path.abspath(output))):
            raise InputError("cannot write it: its folder does not exist", Position(os.fspath(output)))
    check(Trace(), **options)  # a mistake in the rules should not wait for the script to end

    def work() -> Verdict:
        if timeout is not None and "torch" in sys.modules:
            sys.modules["torch"].set_num_threads(1)  # this is a forked child, where OpenMP's threads are gone
        trace = _run(script, launch)
        if output is not None:
            trace.save(output)
        return check(trace, **options)

    with job():
        return replace(limited_verdict(work, timeout), file=file)


def captured(path: PathLike, args: Sequence[str] = (), **launch: Any) -> Trace:
    """The trace of one run of a script. The keywords are those of `Launch`."""
    file = os.fspath(path)
    return _run(Script(file, compiled(file), args), Launch(**launch))


def _run(script: Script, launch: Launch) -> Trace:
    if launch.ranks:
        from ordain.torch.ranks import run_job

        return run_job(script, launch)
    from ordain.readers.capture.session import Session

    trace, session = _Captured(), Session()
    session.device.count, session.device.meta = launch.gpus, launch.meta
    error = script.run(session.running())
    trace._advice = session.fill(trace._builder)
    if isinstance(error, KeyError) and str(error).strip("'") in _TORCHRUN:
        trace.gap("a script for torchrun needs `ordain capture SCRIPT --ranks N`")
    return trace
