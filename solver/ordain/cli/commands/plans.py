"""`ordain plans`."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ordain.cli.options import Json, Timeout
from ordain.cli.output import show, show_json
from ordain.model.errors import InputError
from ordain.model.verdict import JSON_VERSION
from ordain.reports.terminal import line

if TYPE_CHECKING:
    from ordain.plans.database import Entry
    from ordain.plans.repository import PlanRepository

Repository = Annotated[
    Path | None,
    typer.Option(metavar="PATH", help="Use this repository, not the one in the cache folder (ORDAIN_CACHE)."),
]

_plans = typer.Typer(no_args_is_help=True, help="Look at or clear the kept plans and results.")


def register(app: typer.Typer) -> None:
    app.add_typer(_plans, name="plans")


@_plans.command("list")
def _list(repository: Repository = None, json: Json = False, timeout: Timeout = None) -> None:
    """List what is kept, the most recently used first."""
    from ordain.reports.plans import counted, entry_lines

    path, entries = _ask(repository, timeout, lambda plans: (plans.path, plans.entries()))
    size = sum(entry.size for entry in entries)
    if json:
        listed = [entry._asdict() for entry in entries]
        show_json({"version": JSON_VERSION, "path": str(path), "bytes": size, "plans": listed})
    else:
        show([*entry_lines(entries), line(f"{counted(len(entries), 'plan')}, {size:,} bytes, in {path}")])


@_plans.command("show")
def _show(
    key: Annotated[str, typer.Argument(help="A key from `plans list`, or its start.")],
    repository: Repository = None,
    json: Json = False,
    timeout: Timeout = None,
) -> None:
    """Print one plan."""
    from ordain.reports.plans import entry_lines, kept_json, kept_lines

    entry, value = _ask(repository, timeout, lambda plans: (plans.entry(key), plans.load(key)))
    if json:
        show_json({"version": JSON_VERSION, **entry._asdict(), "plan": kept_json(value)})
    elif value is None:
        show([*entry_lines([entry]), line("Only the program that stored this plan can read it.")])
    else:
        show([*entry_lines([entry]), *kept_lines(value)])


@_plans.command("delete")
def _delete(
    keys: Annotated[list[str] | None, typer.Argument(help="Keys from `plans list`, or their starts.")] = None,
    everything: Annotated[bool, typer.Option("--all", help="Delete every plan.")] = False,
    repository: Repository = None,
    json: Json = False,
    timeout: Timeout = None,
) -> None:
    """Delete plans."""
    if everything == bool(keys):
        raise InputError("give either the keys of the plans to delete, or --all")
    _removed(_ask(repository, timeout, lambda p: p.remove(*keys) if keys else p.prune(max_bytes=0)), json)


@_plans.command("prune")
def _prune(
    max_bytes: Annotated[int | None, typer.Option(metavar="N", help="Keep at most this much.")] = None,
    older_than: Annotated[float | None, typer.Option(metavar="DAYS", help="Drop what went unused.")] = None,
    repository: Repository = None,
    json: Json = False,
    timeout: Timeout = None,
) -> None:
    """Delete the plans of other versions of Ordain, then the least recently used beyond the limits."""
    _removed(_ask(repository, timeout, lambda p: p.prune(max_bytes=max_bytes, older_than=older_than)), json)


def _ask(path: Path | None, timeout: float | None, question: Callable[[PlanRepository], Any]) -> Any:
    from ordain.api.limits import limited_or_undecided
    from ordain.plans.database import default_path
    from ordain.plans.repository import PlanRepository

    return limited_or_undecided(lambda: question(PlanRepository(path or default_path())), timeout)


def _removed(entries: list[Entry], json: bool) -> None:
    from ordain.reports.plans import counted

    size = sum(entry.size for entry in entries)
    if json:
        show_json({"version": JSON_VERSION, "deleted": [entry.key for entry in entries], "bytes": size})
    else:
        show([line(f"deleted {counted(len(entries), 'plan')}, {size:,} bytes")])
