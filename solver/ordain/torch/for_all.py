"""Checking a script for all values of some of its arguments."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Mapping, Sequence
from contextlib import redirect_stdout
from dataclasses import replace
from importlib import import_module
from typing import Any

import torch

from ordain.analyses.folding.cases import Values
from ordain.analyses.folding.printing import RESERVED
from ordain.api.check import check
from ordain.api.for_all import Capture, Family
from ordain.api.limits import limited_each, limited_verdict
from ordain.api.trace import Trace
from ordain.model.errors import InputError, Position
from ordain.model.files import PathLike, check_outputs, depends_on, job
from ordain.model.verdict import Verdict
from ordain.torch import recording

_MOST_NAMES = 3
_HOLE = re.compile(r"\{(?:([1-9][0-9]{0,8})\*)?(\w+)\}")


def check_for_all(
    path: PathLike,
    args: Sequence[str],
    names: str | Sequence[str],
    *,
    program: PathLike | None = None,
    launch: Mapping[str, Any] | None = None,
    timeout: float | None = None,
    **options: Any,
) -> Verdict:
    """Proves a script for all values of each `{name}` or `{4*name}` in its arguments.

    The program that the captures fold into is saved to `program`. `launch` has the keywords of `captured`,
    and the other keywords are those of `ordain.check`.
    """
    file, args = os.fspath(path), list(map(str, args))
    names = [names] if isinstance(names, str) else list(names)
    _check_names(names, args)
    check(Trace(), **options)

    def capture(values: Values) -> Capture:
        def value(hole: re.Match[str]) -> str:
            return str(int(hole[1] or 1) * values[hole[2]]) if hole[2] in values else hole[0]

        filled = [_HOLE.sub(value, arg) for arg in args]
        return _apart(file, filled, launch or {}, options)

    import_module("ordain.readers.capture.session")  # once, and not in each child
    with job():
        depends_on(file)
        if program is not None:
            _check_writable(os.fspath(program))
        family = Family(capture, names, [file, *args], program, **options)
        return replace(limited_verdict(family.verdict, timeout), file=file)


def _check_names(names: Sequence[str], args: Sequence[str]) -> None:
    if not 1 <= len(names) <= _MOST_NAMES:
        raise InputError(f"--for-all takes from 1 to {_MOST_NAMES} names, not {len(names)}")
    for name in names:
        if not (isinstance(name, str) and name.isascii() and name.isidentifier()) or name in RESERVED:
            raise InputError(f"{name!r} cannot name a parameter; choose a plain name, such as L or steps")
        if names.count(name) > 1:
            raise InputError(f"--for-all {name} is given twice")
        if not any(hole[2] == name for arg in args for hole in _HOLE.finditer(arg)):
            raise InputError(f"no argument of the script has {{{name}}}; write `-- --layers {{{name}}}`, say")


def _check_writable(program: str) -> None:
    check_outputs(program)
    there = program if os.path.exists(program) else os.path.dirname(os.path.realpath(program))
    if not program or os.path.isdir(program) or not os.access(there, os.W_OK):
        raise InputError("cannot write the program there", Position(program))


def _apart(file: str, args: Sequence[str], launch: Mapping[str, Any], options: Mapping[str, Any]) -> Capture:
    """In a child process, so that no run affects the next. What it prints is dropped."""

    def work() -> Capture:
        torch.set_num_threads(1)  # OpenMP's threads are gone in a forked child
        with open(os.devnull, "w") as sink, redirect_stdout(sink):
            os.dup2(sink.fileno(), 1)
            return Capture.of(recording.captured(file, args, **launch), options)

    def died(*_: object) -> Capture:
        return Capture(Verdict("unknown", reason="the script's process died, or ran out of memory"), ())

    return limited_each([work], math.inf, died)[0]
