"""The `ordain` program."""

from __future__ import annotations

import io
import pkgutil
import signal
import sys
from importlib import import_module
from typing import Annotated

import typer

from ordain import __version__
from ordain.cli import commands
from ordain.cli.output import EXIT, show, show_json
from ordain.model.errors import OrdainError, UndecidedError
from ordain.model.files import job
from ordain.model.verdict import Verdict
from ordain.reports.terminal import line

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)


def _version(wanted: bool) -> None:
    if wanted:
        print(f"ordain {__version__}")
        raise typer.Exit


@app.callback()
def _top(
    version: Annotated[bool, typer.Option("--version", callback=_version, help="Show the version.")] = False,
) -> None:
    """Proves a schedule safe for every problem size, or shows the smallest case where it is not.

    Exit status: 0 proved or done, 1 violated, 2 bad input, 3 unknown.
    """


for _module in pkgutil.iter_modules(commands.__path__):
    import_module(f"{commands.__name__}.{_module.name}").register(app)


def main() -> None:
    # Python handles a signal only between bytecodes, so never inside isl or Z3. The system does not wait.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        with job():
            app(prog_name="ordain")
    except UndecidedError as error:
        if "--json" in sys.argv:
            show_json(Verdict("unknown", reason=str(error)).to_json())
        else:
            show([line(("unknown", "bold yellow"), f": {error}")])
        sys.exit(EXIT["unknown"])
    except OrdainError as error:
        show([line(("error", "bold red"), f": {error}")], stderr=True)
        sys.exit(EXIT["bad input"])
