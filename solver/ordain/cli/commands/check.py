"""`ordain check`."""

from typing import Annotated

import typer

from ordain.cli import options
from ordain.cli.budget import budget
from ordain.cli.exports import Exports
from ordain.cli.output import finish, progress_bar


def check(
    files: Annotated[list[str], typer.Argument(metavar="FILE...", help="Files, FILE::name, or folders.")],
    define: options.Defines = None,
    include: options.Includes = None,
    rules: options.Rules = None,
    allow: options.Allow = None,
    deny: options.Deny = None,
    certify: options.Certify = True,
    smt2: options.Smt2 = None,
    jobs: Annotated[int, typer.Option("--jobs", "-j", min=1, help="Check this many files at a time.")] = 1,
    transport: Annotated[
        str, typer.Option(metavar="none|pair|rank", help="Which messages of a pipeline table run in turn.")
    ] = "pair",
    cache: options.Cache = False,
    html: options.Html = None,
    sarif: options.Sarif = None,
    chrome: options.Chrome = None,
    as_json: options.Json = False,
    timeout: options.Timeout = None,
) -> None:
    """Prove programs and traces free of races, deadlocks, use after free and bad indices."""
    import ordain

    exports = Exports(files, timeout, html=html, sarif=sarif, chrome=chrome)
    with progress_bar(), budget(timeout, *files):
        verdict = ordain.check(
            files,
            defines=options.definitions(define),
            include_dirs=include,
            rules=rules,
            allow=allow,
            deny=deny,
            certify=certify,
            smt2=smt2,
            cache=cache,
            timeout=timeout,
            jobs=jobs,
            transport=transport,
        )
    exports.write(verdict)
    finish(verdict, as_json)


def register(app: typer.Typer) -> None:
    app.command()(check)
