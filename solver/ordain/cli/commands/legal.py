"""`ordain legal`."""

from typing import Annotated

import typer

from ordain.cli import options
from ordain.cli.budget import budget
from ordain.cli.exports import Exports
from ordain.cli.output import finish, progress_bar, show


def legal(
    before: Annotated[
        str, typer.Argument(metavar="BEFORE", help="A program, C, MLIR, JSCoP or OpenScop file.")
    ],
    after: Annotated[str | None, typer.Argument(metavar="[AFTER]", help="A second version of it.")] = None,
    schedule: options.Schedule = None,
    apply: options.Apply = None,
    reductions: Annotated[
        bool, typer.Option("--reductions", help="Let associative updates be reordered.")
    ] = False,
    scratch: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="A buffer whose last values do not matter.")
    ] = None,
    loops: Annotated[
        bool | None, typer.Option("--loops/--no-loops", help="Print the new loops; --apply does by default.")
    ] = None,
    define: options.Defines = None,
    include: options.Includes = None,
    rules: options.Rules = None,
    allow: options.Allow = None,
    deny: options.Deny = None,
    certify: options.Certify = True,
    smt2: options.Smt2 = None,
    cache: options.Cache = False,
    html: options.Html = None,
    sarif: options.Sarif = None,
    as_json: options.Json = False,
    timeout: options.Timeout = None,
) -> None:
    """Prove that a new order keeps every dependence, or that a second version leaves the same results."""
    import ordain
    from ordain.reports.loops import code_lines

    exports = Exports([before, after, schedule], timeout, html=html, sarif=sarif)
    with progress_bar(), budget(timeout, before, after):
        verdict = ordain.legal(
            before,
            after,
            schedule=schedule,
            apply=apply or None,
            reductions=reductions,
            scratch=scratch,
            loops=loops,
            defines=options.definitions(define),
            include_dirs=include,
            rules=rules,
            allow=allow,
            deny=deny,
            certify=certify,
            smt2=smt2,
            cache=cache,
            timeout=timeout,
        )
    exports.write(verdict)
    if not as_json:
        show(code_lines(verdict))
    finish(verdict, as_json)


def register(app: typer.Typer) -> None:
    app.command()(legal)
