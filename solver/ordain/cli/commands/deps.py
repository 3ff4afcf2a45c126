"""`ordain deps`."""

from typing import Annotated

import typer

from ordain.cli import options
from ordain.cli.budget import budget
from ordain.cli.output import show, show_json
from ordain.cli.status import EXIT


def deps(
    file: Annotated[str, typer.Argument(metavar="FILE", help="A program, C, MLIR, JSCoP or OpenScop file.")],
    apply: Annotated[
        list[str] | None, typer.Option(metavar="STEPS", help="Measure in the loops that these steps give.")
    ] = None,
    relations: Annotated[bool, typer.Option("--relations", help="Print each in isl notation too.")] = False,
    define: options.Defines = None,
    include: options.Includes = None,
    as_json: options.Json = False,
    timeout: options.Timeout = None,
) -> None:
    """List dependences with their distances, and the loops that are parallel or permutable."""
    import ordain
    from ordain.reports.loops import dependence_lines

    with budget(timeout, file):
        found = ordain.deps(
            file,
            apply="; ".join(apply or ()),
            defines=options.definitions(define),
            include_dirs=include,
            timeout=timeout,
        )
    if as_json:
        show_json(found.to_json())
    else:
        show(dependence_lines(found, relations))
    raise typer.Exit(EXIT["unknown" if found.reason else "proved"])


def register(app: typer.Typer) -> None:
    app.command()(deps)
