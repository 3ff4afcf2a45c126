"""`ordain capture`."""

import atexit
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, redirect_stdout
from pathlib import Path
from typing import Annotated

import typer

from ordain.cli import options
from ordain.cli.exports import Exports
from ordain.cli.output import finish
from ordain.model.errors import InputError
from ordain.model.files import check_outputs


def capture(
    script: Annotated[str, typer.Argument(metavar="SCRIPT", help="A PyTorch script. It is run.")],
    args: Annotated[list[str] | None, typer.Argument(metavar="[-- ARGS...]", help="Its arguments.")] = None,
    output: Annotated[
        Path | None, typer.Option("-o", "--output", metavar="TRACE", help="Save the trace as JSON Lines.")
    ] = None,
    ranks: Annotated[
        int | None, typer.Option(metavar="N", help="Run it as N ranks, as torchrun would.")
    ] = None,
    rank: Annotated[int | None, typer.Option(metavar="R", help="Run only this one of the N ranks.")] = None,
    devices: Annotated[int | None, typer.Option(metavar="N", help="The GPUs that a process sees.")] = None,
    meta: Annotated[
        bool, typer.Option("--meta", help="Allocate no device memory, and invent values.")
    ] = False,
    for_all: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Prove it for every value of {NAME} in ARGS.")
    ] = None,
    program: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Save the program that --for-all folds the runs into.")
    ] = None,
    kernels: Annotated[
        bool, typer.Option("--kernels", help="Check its Triton kernels for all sizes, not its streams.")
    ] = False,
    arch: Annotated[
        int | None, typer.Option(metavar="SM", help="The compute capability: 80, or 90 with --kernels.")
    ] = None,
    rules: options.Rules = None,
    allow: options.Allow = None,
    deny: options.Deny = None,
    certify: options.Certify = True,
    html: options.Html = None,
    sarif: options.Sarif = None,
    chrome: options.Chrome = None,
    as_json: options.Json = False,
    timeout: options.Timeout = None,
) -> None:
    """Run a PyTorch script without a GPU, and check its CUDA streams. The only command that runs code."""
    import ordain.torch

    if kernels and chrome:
        raise InputError("--kernels checks launches and makes no trace, so it does not go with --chrome")
    exports = Exports([script, *(rules or ())], timeout, html=html, sarif=sarif, chrome=chrome, trace=output)
    check_outputs(program, html, sarif, chrome)
    with _printing_to_stderr() if as_json else nullcontext():
        verdict = ordain.torch.check_script(
            script,
            args or (),
            output=output,
            ranks=ranks,
            rank=rank,
            devices=devices,
            meta=meta,
            for_all=for_all or (),
            program=program,
            kernels=kernels,
            arch=arch,
            rules=rules,
            allow=allow,
            deny=deny,
            certify=certify,
            timeout=timeout,
        )
    exports.write(verdict)
    finish(verdict, as_json)


@contextmanager
def _printing_to_stderr() -> Iterator[None]:
    """Keeps stdout for the JSON, also from the script's C libraries, child processes and exit handlers."""
    stdout = os.dup(1)
    _divert()
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        _divert()
        os.dup2(stdout, 1)
        os.close(stdout)
        atexit.register(_divert)


def _divert() -> None:
    if sys.__stdout__:
        sys.__stdout__.flush()
    os.dup2(2, 1)


def register(app: typer.Typer) -> None:
    app.command()(capture)
