"""`ordain groups`."""

from pathlib import Path
from typing import Annotated

import typer

from ordain.cli import options
from ordain.cli.output import show, show_json
from ordain.cli.status import EXIT
from ordain.model.files import write_text


def groups(
    file: Annotated[str, typer.Argument(metavar="FILE", help="A program, C, MLIR, JSCoP or OpenScop file.")],
    apply: Annotated[
        list[str] | None, typer.Option(metavar="STEPS", help="Transform the stages with these steps first.")
    ] = None,
    dot: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Draw the graph for Graphviz; - prints it.")
    ] = None,
    define: options.Defines = None,
    include: options.Includes = None,
    rules: options.Rules = None,
    allow: options.Allow = None,
    deny: options.Deny = None,
    as_json: options.Json = False,
    timeout: options.Timeout = None,
) -> None:
    """Group the stages that can share a loop nest, and say why other linked stages cannot."""
    import ordain
    from ordain.reports.groups import as_dot, group_lines

    graph = ordain.groups(
        file,
        apply="; ".join(apply or ()),
        defines=options.definitions(define),
        include_dirs=include,
        rules=rules,
        allow=allow,
        deny=deny,
        timeout=timeout,
    ).to_json()
    if str(dot) == "-":
        print(as_dot(graph), end="")
    else:
        if dot:
            write_text(dot, as_dot(graph))
        if as_json:
            show_json(graph)
        else:
            show(group_lines(graph))
    raise typer.Exit(EXIT["unknown" if "reason" in graph else "proved"])


def register(app: typer.Typer) -> None:
    app.command()(groups)
