"""Printing results, and the exit status that goes with them."""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

import typer
from rich.console import Console
from rich.text import Text

from ordain.cli.status import EXIT
from ordain.model import progress
from ordain.model.verdict import Verdict
from ordain.reports.terminal import line, printable
from ordain.reports.text import verdict_lines


def show(lines: Iterable[Text], stderr: bool = False) -> None:
    """Prints lines unwrapped. Rich leaves out the colours in a pipe and under NO_COLOR."""
    console = Console(stderr=stderr, soft_wrap=True, highlight=False)
    for text in lines:
        console.print(text)


def show_diff(diff: str) -> None:
    """In colour on a terminal; elsewhere with its tabs and line endings, so that `patch` takes it."""
    if sys.stdout.isatty():
        colours = {"+": "green", "-": "red", "@": "cyan"}
        show(line((row.rstrip("\r"), colours.get(row[0], ""))) for row in diff.split("\n")[:-1])
    else:
        sys.stdout.write(re.sub(r"[\0-\x08\x0b\x0e-\x1f\x7f-\x9f]", lambda char: printable(char[0]), diff))


def show_json(value: Any) -> None:
    print(json.dumps(value))


def finish(verdict: Verdict, as_json: bool) -> NoReturn:
    """Prints a verdict and exits with its status."""
    errors = [part.error for part in verdict.parts if part.error]
    show((line(("error", "bold red"), f": {error}") for error in errors), stderr=True)
    if as_json:
        show_json(verdict.to_json())
    else:
        show(verdict_lines(verdict))
    raise typer.Exit(EXIT["bad input" if errors else verdict.status])


@contextmanager
def progress_bar() -> Iterator[None]:
    """Shows how far the enclosed work has come, on a terminal and only once it reports any."""
    if not sys.stderr.isatty():
        yield
        return
    from rich.progress import Progress

    bar = Progress(console=Console(stderr=True), transient=True, auto_refresh=False)
    task = bar.add_task("")

    def advance(what: str, done: int, total: int) -> None:
        bar.start()
        bar.console.show_cursor()  # Ctrl-C would leave it hidden
        bar.update(task, description=what, completed=done, total=total or None, refresh=True)

    try:
        with progress.watching(on_advance=advance):
            yield
    finally:
        if bar.live.is_started:
            bar.stop()
