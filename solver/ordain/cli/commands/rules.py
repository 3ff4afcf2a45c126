"""`ordain rules`."""

from dataclasses import asdict
from typing import Annotated

import typer

from ordain.cli import options
from ordain.cli.output import show, show_json
from ordain.model.verdict import JSON_VERSION
from ordain.reports.terminal import line


def rules(
    name: Annotated[str | None, typer.Argument(help="A rule or a rule file; by default all.")] = None,
    as_json: options.Json = False,
    timeout: options.Timeout = None,
) -> None:
    """List the built-in rules, and show their text."""
    from ordain.api.rules import rule_files

    found = rule_files(name)
    if as_json:
        show_json({"version": JSON_VERSION, "files": [asdict(file) for file in found]})
        return
    if name is None:
        show(line((f"{file.file}: ", "bold"), ", ".join(file.rules) or "definitions only") for file in found)
    for file in found:
        show([line(), line((f"# ---- {file.file} ----", "bold blue"))])
        show(line((row, "dim" if row.startswith("#") else "")) for row in file.text.splitlines())


def register(app: typer.Typer) -> None:
    app.command()(rules)
