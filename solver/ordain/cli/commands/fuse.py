"""`ordain fuse`."""

from __future__ import annotations

import warnings
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from ordain.cli import options
from ordain.cli.exports import Exports
from ordain.cli.output import show, show_json
from ordain.cli.status import EXIT
from ordain.model.files import check_outputs
from ordain.model.verdict import Verdict
from ordain.reports import fusion as report
from ordain.reports.terminal import line


class Mode(StrEnum):
    connected = "connected"
    any = "any"
    kernel = "kernel"
    transformer = "transformer"


def register(app: typer.Typer) -> None:
    app.command()(fuse)


def fuse(
    model: Annotated[str, typer.Argument(metavar="MODEL", help="An ONNX model.")],
    supported: Annotated[
        list[str] | None, typer.Option(metavar="A,B", help="The operator types to group. All, by default.")
    ] = None,
    unsupported: Annotated[
        list[str] | None, typer.Option(metavar="A,B", help="The operator types to leave out.")
    ] = None,
    mode: Annotated[
        Mode,
        typer.Option(help="The fewest joined groups, the fewest groups, or (both others) the fewest bytes."),
    ] = Mode.connected,
    defines: Annotated[
        list[str] | None, typer.Option("-D", metavar="NAME=VALUE", help="Fix a symbolic dimension.")
    ] = None,
    size: Annotated[
        list[str] | None, typer.Option(metavar="TENSOR=BYTES", help="Give a size that cannot be inferred.")
    ] = None,
    rules: options.Rules = None,
    allow: options.Allow = None,
    deny: options.Deny = None,
    fold: Annotated[
        bool | None,
        typer.Option(
            "--fold/--no-fold", help="Take out shape arithmetic and views. On in the mode transformer."
        ),
    ] = None,
    verify: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Check this partition instead, each group as a set.")
    ] = None,
    in_order: Annotated[
        bool, typer.Option("--in-order", help="With --verify, check the order as listed too.")
    ] = False,
    why: Annotated[
        tuple[str, str] | None, typer.Option(metavar="A B", help="Say why two operators are not fused.")
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option(
            "-o", "--output", metavar="FILE", help="Write the fused model, or a .json or .dot file."
        ),
    ] = None,
    dot: Annotated[Path | None, typer.Option(metavar="FILE", help="Draw the groups for Graphviz.")] = None,
    cache: options.Cache = False,
    html: options.Html = None,
    json: options.Json = False,
    timeout: options.Timeout = None,
) -> None:
    """Split a model into the best legal groups of operators, and prove that they are."""
    from ordain.analyses.fuse.results import Explanation
    from ordain.analyses.fuse.search import NoPartitionError
    from ordain.api import fuse as api
    from ordain.api.graphs import FusionWarning

    exports = Exports([model, verify], timeout, html=html)
    check_outputs(output, dot, html)
    result: Any
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", FusionWarning)
        try:
            result = api.fuse(
                model,
                supported,
                unsupported=unsupported,
                mode=mode.value,
                defines=options.definitions(defines),
                sizes=options.definitions(size),
                rules=rules,
                allow=allow,
                deny=deny,
                fold=fold,
                verify=verify,
                in_order=in_order,
                why=why,
                output=output,
                dot=dot,
                cache=cache,
                timeout=timeout or api.DEFAULT_SECONDS,
            )
        except NoPartitionError as error:
            result = Verdict("violated", error.findings, "no partition satisfies the rules", file=model)
        finally:
            ours = (warning.message for warning in caught if warning.category is FusionWarning)
            show((line(("warning", "bold yellow"), f": {message}") for message in ours), stderr=True)
    exports.write(result)
    if json:
        show_json(result.to_json())
    elif isinstance(result, Verdict):
        show(report.partition_verdict_lines(result))
    else:
        show(
            report.explanation_lines(result)
            if isinstance(result, Explanation)
            else report.fusion_lines(result)
        )
    raise typer.Exit(EXIT[result.status] if isinstance(result, Verdict) else 0)
