"""Reading and writing users' files, and the limits that every reader shares."""

from __future__ import annotations

import codecs
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from ordain.model.errors import InputError, Position
from ordain.model.progress import tidy_on_interrupt

PathLike = str | os.PathLike[str]

MAX_TEXT_BYTES = 16 * 2**20
MAX_NESTING = 100
MAX_RANK = 64

_MARKS = ((codecs.BOM_UTF8, "utf-8"), (codecs.BOM_UTF16_LE, "utf-16-le"), (codecs.BOM_UTF16_BE, "utf-16-be"))


@contextmanager
def opened(path: PathLike) -> Iterator[BinaryIO]:
    """A file open for reading bytes; a failure to open or read it is an InputError."""
    try:
        with open(path, "rb") as file:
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
def replacing(path: PathLike) -> Iterator[BinaryIO]:
    """A file to write that takes the place of `path` whole, or not at all."""
    target = Path(os.path.realpath(path))
    draft = target.parent / f".ordain-{secrets.token_hex(6)}.tmp"
    try:
        if os.path.exists(path) and not os.path.isfile(path):  # a pipe or a device cannot be replaced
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
