"""Running a user's script as `python` would, in this process."""

from __future__ import annotations

import ast
import atexit
import os
import posix
import signal
import sys
import traceback
import types
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any, NoReturn

from ordain.model.errors import InputError, Position
from ordain.model.files import depends_on, opened
from ordain.readers.capture.faults import CaptureError, KernelError


@dataclass
class Script:
    file: str
    code: types.CodeType
    args: Sequence[str]
    _paths: list[str] = field(default_factory=list)

    def opened(self) -> list[str]:
        """The files that it has opened so far."""
        return list(filter(os.path.isfile, dict.fromkeys(self._paths)))

    def run(self, capturing: AbstractContextManager[Any], who: str = "the script") -> BaseException | None:
        """Gives the error that stopped it, if any."""
        started = False
        try:
            with (
                _as_main(self.file, self.args) as namespace,
                capturing,
                _staying(),
                _noting_files(self._paths),
            ):
                started = True
                exec(self.code, namespace)
        except BaseException as error:
            interrupted = isinstance(error, KeyboardInterrupt) and callable(signal.getsignal(signal.SIGINT))
            if not started or interrupted or isinstance(error, CaptureError | KernelError):
                raise
            if not isinstance(error, SystemExit):
                _report(error, self.code, who)
            elif error.code in (0, None):
                return None
            return error.with_traceback(None)
        finally:
            depends_on(*self.opened())
        return None


def compiled(file: str, rewrite: Callable[[ast.Module], ast.Module] | None = None) -> types.CodeType:
    with opened(file) as source:
        text = source.read()
    try:
        path = os.path.abspath(file)
        return compile(rewrite(ast.parse(text, path)) if rewrite else text, path, "exec", dont_inherit=True)
    except SyntaxError as error:
        raise InputError(error.msg, Position(file, error.lineno or 0, error.offset or 0)) from None
    except (ValueError, RecursionError, MemoryError) as error:
        raise InputError(f"Python cannot compile it: {error}", Position(file)) from None


def _report(error: BaseException, code: types.CodeType, who: str) -> None:
    """Shows where the script stopped, from its own first frame on."""
    frames = error.__traceback__
    while frames and frames.tb_frame.f_code is not code:
        frames = frames.tb_next
    lines = [*traceback.format_tb(frames), *traceback.format_exception_only(error)]
    sys.stderr.write("".join([f"{who} stopped:\n", *lines]))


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
def _noting_files(paths: list[str]) -> Iterator[None]:
    """Notes each file that the script opens. Python never removes a hook."""
    watching = True

    def note(event: str, args: tuple[Any, ...]) -> None:
        if event == "open" and watching and isinstance(args[0], str | os.PathLike):
            paths.append(os.path.abspath(args[0]))

    sys.addaudithook(note)
    try:
        yield
    finally:
        watching = False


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
