"""`ordain query`."""

import time
from itertools import compress
from typing import Annotated

import typer

from ordain.cli import options
from ordain.cli.budget import budget
from ordain.cli.output import progress_bar, show, show_json
from ordain.cli.status import EXIT
from ordain.model.errors import UndecidedError
from ordain.reports.terminal import line


def query(
    file: Annotated[str, typer.Argument(metavar="FILE", help="A program, FILE::name, or a trace.")],
    expression: Annotated[str, typer.Argument(metavar="EXPR", help="Such as 'conflict \\ hb'.")],
    count: Annotated[bool, typer.Option("--count", help="Count the members, in closed form.")] = False,
    count_each: Annotated[bool, typer.Option("--count-each", help="Count those of each source.")] = False,
    apply: options.Apply = None,
    schedule: options.Schedule = None,
    define: options.Defines = None,
    include: options.Includes = None,
    rules: options.Rules = None,
    as_json: options.Json = False,
    timeout: options.Timeout = None,
) -> None:
    """Print a set or a relation in isl notation, with a sample."""
    import ordain

    start, defines = time.monotonic(), options.definitions(define)
    with progress_bar(), budget(timeout, file):
        relation = ordain.query(
            file,
            expression,
            apply=apply or None,
            schedule=schedule,
            defines=defines,
            include_dirs=include,
            rules=rules,
            timeout=timeout,
        )
    result = relation.to_json()
    counters = {
        "count": lambda left: str(relation.count(timeout=left)),
        "counts": lambda left: {name: str(n) for name, n in relation.count_each(timeout=left).items()},
    }
    for key in compress(counters, (count, count_each)):
        try:
            result[key] = counters[key](timeout and max(timeout - (time.monotonic() - start), 0.01))
        except UndecidedError as error:
            result.update({key: None, "reason": f"cannot count: {error}"})
    if as_json:
        show_json(result)
    else:
        show(line(text) for text in str(relation).split("\n"))
        notes = {
            "sample": relation.sample() or "none",
            "count": result.get("count"),
            **{f"count for {source}": n for source, n in (result.get("counts") or {}).items()},
            "unknown": result.get("reason"),
        }
        show(line((f"{label}: ", "bold"), str(text)) for label, text in notes.items() if text)
    raise typer.Exit(EXIT["unknown" if "reason" in result else "proved"])


def register(app: typer.Typer) -> None:
    app.command()(query)
