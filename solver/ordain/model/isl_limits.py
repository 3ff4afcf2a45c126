"""The one place where isl contexts are made and their work is bounded.

isl holds the GIL and cannot be interrupted, but a context can be given a number of steps. A context
belongs to one thread. Objects that users see live in `SHARED`, as they must meet the users' own.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import islpy as isl

from ordain.model.errors import UndecidedError

EFFORT = 100_000_000
"""This many steps take about a minute."""
SHARED = isl.DEFAULT_CONTEXT


def context(effort: int = 0) -> Any:
    """A new context. With an `effort`, it raises isl.Error once that many steps have been taken in it."""
    fresh = isl.Context()
    fresh.set_max_operations(effort)
    return fresh


@contextmanager
def limited(within: Any, effort: int = EFFORT) -> Iterator[None]:
    """Bounds the enclosed work in a context; past that, or where isl fails, raises UndecidedError."""
    within.set_max_operations(effort)
    within.reset_operations()
    try:
        yield
    except isl.Error as error:
        spent = "maximal number of operations" in str(error)
        raise UndecidedError("isl ran out of steps" if spent else f"isl failed: {error}") from None
    except RecursionError:
        raise UndecidedError("the rule and the program's terms nest too deep together") from None
    finally:
        within.set_max_operations(0)
