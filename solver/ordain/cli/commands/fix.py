"""`ordain fix`."""

from typing import Annotated

import typer

from ordain.cli import options
from ordain.cli.budget import budget
from ordain.cli.output import progress_bar, show, show_diff, show_json
from ordain.cli.status import EXIT
from ordain.reports.text import repair_lines


def fix(
    file: Annotated[str, typer.Argument(metavar="FILE", help="A program, FILE::name, or a trace.")],
    output: options.Output = None,
    prune: Annotated[bool, typer.Option("--prune", help="Remove the waits that no size needs.")] = False,
    define: options.Defines = None,
    rules: options.Rules = None,
    allow: options.Allow = None,
    deny: options.Deny = None,
    as_json: options.Json = False,
    timeout: options.Timeout = None,
) -> None:
    """Add the waits that remove every race, keeping as much overlap as possible, and print the diff."""
    import ordain

    with progress_bar(), budget(timeout, file):
        repair = ordain.fix(
            file,
            prune=prune,
            output=output,
            defines=options.definitions(define),
            rules=rules,
            allow=allow,
            deny=deny,
            timeout=timeout,
        )
    if as_json:
        show_json(repair.to_json())
    else:
        show_diff(repair.diff)
        show(repair_lines(repair))
    raise typer.Exit(EXIT[repair.verdict.status])


def register(app: typer.Typer) -> None:
    app.command()(fix)
