"""Running a user's script under a capture."""

from __future__ import annotations

import atexit
import os
import posix
import signal
import sys
import traceback
import types
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any, NoReturn

from ordain.api.check import check
from ordain.api.limits import limited_verdict
from ordain.api.trace import Trace
from ordain.model.errors import InputError, Position
from ordain.model.files import PathLike, depends_on, job, opened
from ordain.model.verdict import Verdict
from ordain.readers.capture.faults import CaptureError
from ordain.torch.capturing import capture


def check_script(
    path: PathLike,
    args: Sequence[str] = (),
    *,
    output: PathLike | None = None,
    timeout: float | None = None,
    **options: Any,
) -> Verdict:
    """Runs a script as `python path args...` would, under `capture`, and checks its trace.

    The trace is saved to `output`. The other keywords are those of `ordain.check`.
    """
    file = os.fspath(path)
    code = _compiled(file)
    if output is not None:
        if os.path.exists(output) and os.path.samefile(output, file):
            raise InputError("the trace would overwrite the script; choose another name", Position(file))
        if not os.path.isdir(os.path.dirname(os.path.abspath(output))):
            raise InputError("cannot write it: its folder does not exist", Position(os.fspath(output)))
    check(Trace(), **options)  # a mistake in the rules should not wait for the script to end

    def work() -> Verdict:
        if timeout is not None and "torch" in sys.modules:
            sys.modules["torch"].set_num_threads(1)  # this is a forked child, where OpenMP's threads are gone
        trace = _run(code, file, args)
        if output is not None:
            trace.save(output)
        return check(trace, **options)

    with job():
        return replace(limited_verdict(work, timeout), file=file)


def captured(path: PathLike, args: Sequence[str] = ()) -> Trace:
    """The trace of one run of a script."""
    file = os.fspath(path)
    return _run(_compiled(file), file, args)


def _compiled(file: str) -> types.CodeType:
    with opened(file) as source:
        text = source.read()
    try:
        return compile(text, os.path.abspath(file), "exec", dont_inherit=True)
    except SyntaxError as error:
        raise InputError(error.msg, Position(file, error.lineno or 0, error.offset or 0)) from None
    except (ValueError, RecursionError, MemoryError) as error:
        raise InputError(f"Python cannot compile it: {error}", Position(file)) from None


def _run(code: types.CodeType, file: str, args: Sequence[str]) -> Trace:
    trace = None
    try:
        with _as_main(file, args) as namespace, capture() as trace, _staying(), _noting_files():
            exec(code, namespace)
    except BaseException as error:
        interrupted = isinstance(error, KeyboardInterrupt) and callable(signal.getsignal(signal.SIGINT))
        if trace is None or interrupted or isinstance(error, CaptureError):
            raise
        if not isinstance(error, SystemExit):
            _report(error, code)
    return trace


def _report(error: BaseException, code: types.CodeType) -> None:
    """Shows where the script stopped, from its own first frame on."""
    frames = error.__traceback__
    while frames and frames.tb_frame.f_code is not code:
        frames = frames.tb_next
    lines = [*traceback.format_tb(frames), *traceback.format_exception_only(error)]
    print("the script stopped:\n", *lines, sep="", end="", file=sys.stderr)


@contextmanager
def _as_main(file: str, args: Sequence[str]) -> Iterator[dict[str, Any]]:
    main = types.ModuleType("__main__")
    main.__file__ = os.path.abspath(file)
    before, folder = (sys.modules["__main__"], sys.argv, sys.path[:], sys.stdout, sys.stderr), os.getcwd()
    sys.modules["__main__"], sys.argv = main, [file, *map(str, args)]
    sys.path.insert(0, os.path.dirname(os.path.realpath(file)))
    try:
        yield vars(main)
    finally:
        sys.modules["__main__"], sys.argv, sys.path[:], sys.stdout, sys.stderr = before
        os.chdir(folder)
        sys.stdout.flush()


@contextmanager
def _noting_files() -> Iterator[None]:
    """Counts each file that the script opens among the job's inputs. Python never removes a hook."""
    paths: list[str] | None = []

    def note(event: str, args: tuple[Any, ...]) -> None:
        if paths is not None and event == "open" and isinstance(args[0], str | os.PathLike):
            paths.append(os.path.abspath(args[0]))

    sys.addaudithook(note)
    try:
        yield
    finally:
        seen, paths = paths or [], None
        depends_on(*filter(os.path.isfile, seen))


@contextmanager
def _staying() -> Iterator[None]:
    """Keeps the script from ending this process, whose status is the verdict, and runs its exit handlers."""
    from ordain.readers.capture.sites import is_users

    process, endings, handlers = os.getpid(), list[SystemExit](), ExitStack()
    register, unregister = atexit.register, atexit.unregister
    withdrawn: list[Callable[..., Any]] = []

    def instead(original: Callable[..., Any]) -> Callable[..., NoReturn]:
        def stop(*args: Any) -> NoReturn:
            if os.getpid() != process:
                original(*args)
            endings.append(SystemExit(args[0] if original.__name__ == "_exit" else f"os.{original.__name__}"))
            raise endings[0]

        return stop

    def at_exit(handler: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if not is_users(sys._getframe(1)):
            return register(handler, *args, **kwargs)
        since = len(withdrawn)
        handlers.callback(lambda: endings or handler in withdrawn[since:] or handler(*args, **kwargs))
        return handler

    def not_at_exit(handler: Callable[..., Any]) -> None:
        withdrawn.append(handler)
        unregister(handler)

    replacements = [
        *((os, name, instead(getattr(os, name))) for name in ("_exit", "abort", "execv", "execve")),
        (posix, "_exit", instead(posix._exit)),
        (atexit, "register", at_exit),
        (atexit, "unregister", not_at_exit),
    ]
    with ExitStack() as undo:
        for owner, name, value in replacements:
            undo.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)
        with handlers:
            yield
    if endings:  # the script caught it
        raise endings[0]
