"""Options that several commands share."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Annotated

import typer

from ordain.model.errors import InputError

Apply = Annotated[
    list[str] | None,
    typer.Option("--apply", metavar="STEPS", help="Steps, such as 'shift(j, 1); fuse(i, j)'."),
]
Schedule = Annotated[
    str | None,
    typer.Option(
        "--schedule", metavar="ISL", help="A relation or schedule tree in isl notation, or its file."
    ),
]


def _seconds(value: float | None) -> float | None:
    if value is not None and not 0 < value < math.inf:
        raise typer.BadParameter("it must be a positive number of seconds")
    return value


Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Timeout = Annotated[
    float | None, typer.Option(metavar="SECONDS", callback=_seconds, help="Stop after this long.")
]
Defines = Annotated[
    list[str] | None, typer.Option("-D", metavar="NAME=VALUE", help="Fix a parameter, or define a C macro.")
]
Includes = Annotated[list[str] | None, typer.Option("-I", metavar="DIR", help="Look for C headers here.")]
Rules = Annotated[list[str] | None, typer.Option("--rules", metavar="FILE", help="Add the rules of a file.")]
Allow = Annotated[list[str] | None, typer.Option("--allow", metavar="RULE", help="Turn a rule off.")]
Deny = Annotated[list[str] | None, typer.Option("--deny", metavar="RULE", help="Turn an optional rule on.")]
Certify = Annotated[bool, typer.Option("--certify/--no-certify", help="Have Z3 confirm the verdict.")]
Smt2 = Annotated[
    Path | None, typer.Option("--smt2", metavar="DIR", help="Write the obligations behind a proof here.")
]
Cache = Annotated[bool, typer.Option("--cache", help="Keep the result in the plan repository, and reuse it.")]
Html = Annotated[Path | None, typer.Option("--html", metavar="FILE", help="Draw the result as a web page.")]
Sarif = Annotated[Path | None, typer.Option("--sarif", metavar="FILE", help="Write the findings as SARIF.")]
Chrome = Annotated[Path | None, typer.Option("--chrome", metavar="FILE", help="Write a trace for Perfetto.")]
Output = Annotated[Path | None, typer.Option("-o", "--output", metavar="FILE", help="Write the result here.")]


def definitions(given: list[str] | None) -> dict[str, int | str]:
    """`-D` options as a mapping. A name with no value is 1, as it is for a C compiler."""
    values: dict[str, int | str] = {}
    for item in given or ():
        name, equals, text = (part.strip() for part in item.partition("="))
        if not name:
            raise InputError(f"-D takes NAME=VALUE, not {item!r}")
        try:
            value: int | str = int(text) if equals else 1
        except ValueError:
            value = text
        if values.setdefault(name, value) != value:
            raise InputError(f"-D gives {name} two values, {values[name]} and {value}")
    return values
