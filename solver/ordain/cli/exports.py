"""The files that a command writes beside its answer: `--html`, `--sarif` and `--chrome`."""

from __future__ import annotations

import json
import os
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from ordain.cli.output import show
from ordain.model.errors import InputError, Position, UndecidedError
from ordain.model.files import PathLike, write_text
from ordain.reports.terminal import line

_SOURCES = (".py", ".c", ".h", ".cu", ".cpp", ".jsonl", ".onnx", ".rules", ".jscop", ".scop", ".sqlite")
_GRACE = 0.4


class Exports:
    """Made before the work starts, so that a bad path costs no time and drawing shares the time limit."""

    def __init__(
        self,
        inputs: Iterable[PathLike | None],
        timeout: float | None,
        html: Path | None = None,
        sarif: Path | None = None,
        chrome: Path | None = None,
        trace: Path | None = None,
    ) -> None:
        """The command itself writes `trace`, which may replace an earlier trace but no other input."""
        self._html, self._sarif, self._chrome = html, sarif, chrome
        self._deadline = timeout and time.monotonic() + timeout
        taken = {os.path.realpath(path) for path in inputs if path}
        for path in filter(None, (trace, html, sarif, chrome)):
            real = os.path.realpath(path)
            # `check --html a.py b.py` is a slip that would cost a.py.
            source = path.suffix in _SOURCES and not (path is trace and path.suffix == ".jsonl")
            if real in taken or (source and os.path.isfile(path)):
                what = "the trace" if path is trace else "a report"
                raise InputError(f"{what} would overwrite this file; name another", Position(str(path)))
            if not os.path.isdir(os.path.dirname(real)):
                raise InputError("cannot write it: its folder does not exist", Position(str(path)))
            taken.add(real)

    def write(self, result: Any) -> None:
        if self._sarif:
            from ordain.reports.sarif import sarif

            write_text(self._sarif, json.dumps(sarif(result), indent=1) + "\n")
        if self._html:
            from ordain.reports.html.page import page

            text = self._in_time(lambda: page(result), f"{self._html} has no pictures")
            write_text(self._html, text or page(result, pictures=0))
        if self._chrome:
            from ordain.reports.chrome import chrome_text

            if text := self._in_time(lambda: chrome_text(result), f"{self._chrome} is not written"):
                write_text(self._chrome, text)

    def _in_time(self, work: Callable[[], str], loss: str) -> str:
        """Empty, with a warning, where the work cannot be done. The answer itself stands."""
        from ordain.api.limits import limited

        try:
            if text := limited(
                work, self._deadline and max(self._deadline - time.monotonic(), _GRACE), lambda _: ""
            ):
                return text
            reason = "the time limit ran out"
        except UndecidedError as error:
            reason = str(error)
        show([line(("warning", "bold yellow"), f": {loss}, as {reason}")], stderr=True)
        return ""
