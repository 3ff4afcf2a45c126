"""The `ordain` program."""

from __future__ import annotations

import io
import os
import pkgutil
import signal
import sys
from importlib import import_module
from typing import Annotated, NoReturn

import typer

from ordain.cli import commands
from ordain.cli.output import show
from ordain.cli.status import EXIT, failed, undecided
from ordain.model.errors import OrdainError, UndecidedError
from ordain.model.files import job
from ordain.model.version import __version__
from ordain.reports.terminal import line, printable

app = typer.Typer(
    add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None
)


def _version(wanted: bool) -> None:
    if wanted:
        print(f"ordain {__version__}")
        raise typer.Exit


@app.callback()
def _top(
    version: Annotated[bool, typer.Option("--version", callback=_version, help="Show the version.")] = False,
) -> None:
    """Proves a schedule safe for every problem size, or shows the smallest case where it is not.

    Exit status: 0 proved or done, 1 violated, 2 bad input, 3 unknown, 4 internal error.
    """


for _module in pkgutil.iter_modules(commands.__path__):
    import_module(f"{commands.__name__}.{_module.name}").register(app)


def main() -> NoReturn:
    """The command line within this process. The installed program is `supervisor.main`."""
    sys.exit(run())


def run() -> int:
    # Python handles a signal only between bytecodes, so never inside isl or Z3. The system does not wait.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        with job():
            code = _dispatch()
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # Python flushes once more as it ends
        return EXIT["closed pipe"]
    except UndecidedError as error:
        return undecided(printable(str(error)))
    except OrdainError as error:
        show([line(("error", "bold red"), f": {error}")], stderr=True)
        return EXIT["bad input"]
    except Exception as error:
        return failed(error)
    return code


def _dispatch() -> int:
    try:
        app(prog_name="ordain")
    except SystemExit as end:
        if end.code != EXIT["violated"] or isinstance(end.__context__, typer.Exit):
            return int(end.code or 0)
        # The libraries exit with 1 of their own accord: at a closed pipe, say.
        raise (end.__context__ or RuntimeError("a library ended the program")) from None
    return 0
