"""What it takes to call Ordain from several threads, any of which may fork."""

from __future__ import annotations

import ast
import ctypes
import os
import signal
import sys
import threading
import warnings
from typing import Any

_PR_SET_PDEATHSIG = 1


def end_with_parent() -> None:
    """Has a forked child end even where its parent is killed outright. Only Linux offers that."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL))


def fork_safe_lock() -> threading.Lock:
    """A lock that a forked child never finds held by a thread that it does not have."""
    lock = threading.Lock()
    os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)
    return lock


_parsing = fork_safe_lock()


def parse_python(text: str, file: str = "<text>", mode: str = "exec") -> Any:
    """`ast.parse` without warnings, one thread at a time: CPython 3.11 shares its depth counter."""
    with _parsing, warnings.catch_warnings(action="ignore"):
        return ast.parse(text, file, mode)
