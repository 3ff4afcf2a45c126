"""`ordain plan`."""

import os
from enum import StrEnum
from typing import Annotated

import typer

from ordain.cli import options
from ordain.cli.commands.plans import Repository
from ordain.cli.exports import Exports
from ordain.cli.output import show, show_json
from ordain.model.errors import InputError
from ordain.model.files import check_outputs, depends_on


class Mode(StrEnum):
    kernel = "kernel"
    transformer = "transformer"


def plan(
    model: Annotated[str, typer.Argument(metavar="MODEL", help="An ONNX file.")],
    streams: Annotated[int, typer.Option(metavar="K", help="Use up to this many streams.")] = 1,
    output: options.Output = None,
    define: options.Defines = None,
    size: Annotated[
        list[str] | None, typer.Option(metavar="TENSOR=BYTES", help="Give a size that cannot be inferred.")
    ] = None,
    mode: Annotated[
        Mode, typer.Option(help="The rules for kernels. transformer fuses attention, LayerNorm and softmax.")
    ] = Mode.kernel,
    fold: Annotated[
        bool | None,
        typer.Option(
            "--fold/--no-fold", help="Take out shape arithmetic and views. On, unless kernel has --rules."
        ),
    ] = None,
    rules: options.Rules = None,
    allow: options.Allow = None,
    deny: options.Deny = None,
    launch_ns: Annotated[int | None, typer.Option(metavar="N", help="What a kernel costs at least.")] = None,
    bytes_per_ns: Annotated[int | None, typer.Option(metavar="N", help="The memory's bandwidth.")] = None,
    effort: Annotated[int | None, typer.Option(metavar="N", help="Turns of the fusion search.")] = None,
    cache: Annotated[bool, typer.Option("--cache/--no-cache", help="Keep the plan, and reuse it.")] = True,
    repository: Repository = None,
    html: options.Html = None,
    chrome: options.Chrome = None,
    as_json: options.Json = False,
    timeout: options.Timeout = None,
) -> None:
    """Fuse a model into kernels and schedule them on streams, with a proof. -o writes the trace."""
    import ordain
    from ordain.reports.plans import plan_lines

    if repository and not cache:
        raise InputError("--repository and --no-cache contradict each other")
    exports = Exports([model, repository, *(rules or ())], timeout, html=html, chrome=chrome, trace=output)
    if (output or html or chrome) and os.path.isfile(model):  # a plan that is reused does not parse the model
        from ordain.readers.onnx import load_onnx, weight_files

        depends_on(*weight_files(load_onnx(model), model))
    tuning = {"launch_ns": launch_ns, "bytes_per_ns": bytes_per_ns, "effort": effort}
    result = ordain.plan(
        model,
        streams,
        defines=options.definitions(define),
        sizes=options.definitions(size),
        mode=mode.value,
        fold=fold,
        rules=rules,
        allow=allow,
        deny=deny,
        cache=repository or cache,
        timeout=timeout,
        **{name: value for name, value in tuning.items() if value is not None},
    )
    check_outputs(output, html, chrome)
    if output:
        result.save(output)
    exports.write(result)
    if as_json:
        show_json(result.to_json())
    else:
        show(plan_lines(result))


def register(app: typer.Typer) -> None:
    app.command()(plan)
