"""Reading and writing users' files, and the limits that every reader shares."""

from __future__ import annotations

import codecs
import os
import secrets
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import BinaryIO

from ordain.model.errors import InputError, Position
from ordain.model.progress import tidy_on_interrupt

PathLike = str | os.PathLike[str]

MAX_TEXT_BYTES = 16 * 2**20
MAX_NESTING = 100
MAX_RANK = 64

_MARKS = ((codecs.BOM_UTF8, "utf-8"), (codecs.BOM_UTF16_LE, "utf-16-le"), (codecs.BOM_UTF16_BE, "utf-16-be"))


class _Job:
    """The files that one command or call has read."""

    def __init__(self) -> None:
        self.inputs: set[str] = set()
        self.listener: Callable[[str], None] | None = None


_job: ContextVar[_Job | None] = ContextVar("job", default=None)


@contextmanager
def job(listener: Callable[[str], None] | None = None) -> Iterator[None]:
    """Keeps what the enclosed work writes from replacing what it has read. Inside a job it joins that job.

    A child process passes a `listener`, to tell its parent of each input.
    """
    current = _job.get() or _Job()
    current.listener = listener or current.listener
    token = _job.set(current)
    try:
        yield
    finally:
        _job.reset(token)


def depends_on(*paths: PathLike | None) -> None:
    """Counts files among the job's inputs. `opened` does so itself."""
    if current := _job.get():
        for path in {os.path.realpath(path) for path in paths if path} - current.inputs:
            current.inputs.add(path)
            if current.listener:
                current.listener(path)


def check_outputs(*paths: PathLike | None, rewriting: PathLike | None = None) -> None:
    """Refuses outputs that are the job's inputs so far, or each other. `rewriting` may be edited in place."""
    current = _job.get()
    inputs = set(map(_identity, current.inputs if current else ())) - {rewriting and _identity(rewriting)}
    outputs = set()
    for path in (os.fspath(path) for path in paths if path and not _is_stream(path)):
        if (identity := _identity(path)) in inputs:
            raise InputError("this is an input, and writing would overwrite it; name another", Position(path))
        if identity in outputs:
            raise InputError("one output would overwrite another; name each its own file", Position(path))
        if not os.path.isdir(os.path.dirname(os.path.realpath(path))):
            raise InputError("cannot write it: its folder does not exist", Position(path))
        outputs.add(identity)


def _identity(path: PathLike) -> object:
    """The same for all names of one file."""
    try:
        status = os.stat(path)
    except OSError:
        return os.path.realpath(path)
    return status.st_dev, status.st_ino


def _is_stream(path: PathLike) -> bool:
    """A pipe or a device, which cannot be replaced."""
    return os.path.exists(path) and not os.path.isfile(path)


@contextmanager
def opened(path: PathLike) -> Iterator[BinaryIO]:
    """A file open for reading bytes; a failure to open or read it is an InputError."""
    try:
        with open(path, "rb") as file:
            depends_on(path)
            yield file
    except OSError as error:
        raise InputError(f"cannot read it: {error.strerror or error}", Position(os.fspath(path))) from None


def encoding_of(head: bytes) -> tuple[bytes, str]:
    """The byte order mark that a file starts with, if any, and the encoding that follows it."""
    return next((pair for pair in _MARKS if head.startswith(pair[0])), (b"", "utf-8"))


def read_text(path: PathLike) -> str:
    """A file's text, without its byte order mark and with every line ending as a newline."""
    name = os.fspath(path)
    with opened(path) as file:
        data = file.read(MAX_TEXT_BYTES + 1)
    if len(data) > MAX_TEXT_BYTES:
        raise InputError(f"the file is over the limit of {MAX_TEXT_BYTES >> 20} MiB", Position(name))
    mark, encoding = encoding_of(data)
    data = data[len(mark) :]
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(
            f"this is not {encoding.upper()} text; save it as UTF-8", Position(name, line)
        ) from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


@contextmanager
def replacing(path: PathLike, rewriting: PathLike | None = None) -> Iterator[BinaryIO]:
    """A file to write that takes the place of `path` whole, or not at all; never of the job's inputs."""
    check_outputs(path, rewriting=rewriting)
    target = Path(os.path.realpath(path))
    draft = target.parent / f".ordain-{secrets.token_hex(6)}.tmp"
    try:
        if _is_stream(path):
            with open(path, "wb") as file:
                yield file
            return
        with tidy_on_interrupt(), open(draft, "xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        os.replace(draft, target)
    except OSError as error:
        raise InputError(f"cannot write it: {error.strerror or error}", Position(os.fspath(path))) from None
    finally:
        if os.path.exists(draft):
            draft.unlink()


def write_text(path: PathLike, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode(errors="backslashreplace"))
