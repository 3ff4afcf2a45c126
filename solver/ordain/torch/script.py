"""Checking a user's script."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

from ordain.api.check import check
from ordain.api.inputs import rule_options
from ordain.api.limits import limited_verdict
from ordain.api.trace import Trace
from ordain.model.errors import InputError, Position
from ordain.model.files import PathLike, job
from ordain.model.verdict import Verdict
from ordain.torch.launch import HUNG, Launch
from ordain.torch.recording import trace_of
from ordain.torch.running import Script, compiled
from ordain.torch.sightings import sighted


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
    for_all: str | Sequence[str] = (),
    program: PathLike | None = None,
    kernels: bool = False,
    arch: int | None = None,
    **options: Any,
) -> Verdict:
    """Runs a script as `python path args...` would, under `capture`, and checks its trace.

    With `ranks` it runs as that many processes, as under torchrun, or as the one `rank` of them alone. Each
    sees `devices` GPUs. With `meta` their tensors take no memory. The trace is saved to `output`. With
    `for_all` it is proved for every value of each `{name}` in `args`, by a `program` that can be saved.

    With `kernels` each Triton kernel that it launches is checked instead, for all sizes. `arch` is the GPUs'
    compute capability. The other keywords are those of `ordain.check`.
    """
    file, launch = os.fspath(path), Launch(ranks, rank, devices, meta, arch)
    if kernels:
        others = {"--ranks": ranks, "--for-all": for_all, "--program": program, "-o": output}
        if given := [flag for flag, value in others.items() if value]:
            raise InputError(
                f"--kernels checks launches and makes no trace, so it does not go with {given[0]}"
            )
        return _check_kernels(file, args, launch, timeout, **options)
    script = Script(file, compiled(file), args)
    if for_all:
        from ordain.torch.for_all import check_for_all

        if output is not None:
            raise InputError("-o saves one run; with --for-all, save the program with --program")
        return check_for_all(
            file, args, for_all, program=program, launch=asdict(launch), timeout=timeout, **options
        )
    if program is not None:
        raise InputError("--program saves what --for-all has folded; give that too")
    if output is not None:
        if os.path.exists(output) and os.path.samefile(output, file):
            raise InputError("the trace would overwrite the script; choose another name", Position(file))
        if not os.path.isdir(os.path.dirname(os.path.abspath(output))):
            raise InputError("cannot write it: its folder does not exist", Position(os.fspath(output)))
    check(Trace(), **options)  # a mistake in the rules should not wait for the script to end

    def work() -> Verdict:
        _one_thread(timeout)
        trace = trace_of(script, launch)
        if output is not None:
            trace.save(output)
        verdict = check(trace, **options)
        return verdict.doubted([HUNG] * (bool(verdict) and HUNG in verdict.assumptions))

    with job():
        return replace(limited_verdict(work, timeout), file=file)


def _check_kernels(
    file: str, args: Sequence[str], launch: Launch, timeout: float | None, certify: bool = True, **rules: Any
) -> Verdict:
    from ordain.torch.kernels import Judge

    judge = Judge(rule_options(**rules), certify)

    def work() -> Verdict:
        _one_thread(timeout)
        return judge.verdict(sighted(file, args, launch.arch, devices=launch.devices, meta=launch.meta), file)

    with job():
        verdict = limited_verdict(work, timeout)
    return replace(verdict, file=verdict.file or file)


def _one_thread(timeout: float | None) -> None:
    if timeout is not None and "torch" in sys.modules:
        sys.modules["torch"].set_num_threads(1)  # this is a forked child, where OpenMP's threads are gone
