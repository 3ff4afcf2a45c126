"""One exception class per kind of mistake."""

from __future__ import annotations

import errno
import re
from collections.abc import Iterable
from difflib import get_close_matches
from typing import NamedTuple


class Position(NamedTuple):
    """A place in an input. Lines and columns count from 1; 0 means not known."""

    file: str
    line: int = 0
    column: int = 0

    def __str__(self) -> str:
        return ":".join(str(part) for part in self if part)


class OrdainError(Exception):
    """The base of every error that Ordain raises on purpose."""

    def __init__(self, message: str, position: Position | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.position = position

    def __str__(self) -> str:
        return f"{self.position}: {self.message}" if self.position else self.message


class InputError(OrdainError, ValueError):
    """A file or an argument is malformed. The command line exits with 2."""


class UndecidedError(OrdainError):
    """The input is well formed, but the question has no sure answer. The command line exits with 3."""


class ViolationError(OrdainError):
    """Raised by `Verdict.raise_for_status` where a rule is broken."""


OUT_OF_MEMORY = "Ordain ran out of memory"


def is_out_of_memory(error: BaseException) -> bool:
    """The solvers, the frameworks and the loader of shared libraries each say so in their own way."""
    if isinstance(error, MemoryError) or getattr(error, "errno", None) == errno.ENOMEM:
        return True
    words = r"out of memory|bad_alloc|allocat\w+ (memory|fail)|failed to (map|allocate)|cannot map zero-fill"
    return not isinstance(error, OrdainError) and bool(re.search(words, str(error), re.IGNORECASE))


def nearest(name: str, known: Iterable[str]) -> str:
    """A clause that suggests the known name closest to a mistyped one, or nothing."""
    close = get_close_matches(name, list(known), n=1)
    return f"; did you mean {close[0]!r}?" if close else ""
