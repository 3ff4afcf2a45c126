"""The files that a command writes beside its answer: `--html`, `--sarif` and `--chrome`."""

from __future__ import annotations

import json
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from ordain.cli.output import show
from ordain.model.errors import InputError, Position, UndecidedError
from ordain.model.files import PathLike, check_outputs, depends_on, write_text
from ordain.reports.terminal import line

_SOURCES = (
    ".py",
    ".c",
    ".h",
    ".cu",
    ".cpp",
    ".jsonl",
    ".onnx",
    ".rules",
    ".jscop",
    ".scop",
    ".mlir",
    ".sqlite",
)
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
        depends_on(*inputs)
        check_outputs(trace, html, sarif, chrome)
        for path in filter(None, (trace, html, sarif, chrome)):
            # `check --html a.py b.py` is a slip that would cost a.py.
            if path.suffix in _SOURCES and path.is_file() and not (path is trace and path.suffix == ".jsonl"):
                what = "the trace" if path is trace else "a report"
                raise InputError(f"{what} would overwrite this file; name another", Position(str(path)))

    def write(self, result: Any) -> None:
        check_outputs(self._html, self._sarif, self._chrome)  # the work may have found more inputs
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
