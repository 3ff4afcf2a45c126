"""What the stack of a thread shows: the tensors that it keeps, and whether it can go on."""

from __future__ import annotations

import dis
import gc
import inspect
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any

import torch

from ordain.readers.capture.sites import is_users

_DEEPEST, _LARGEST = 3, 64
_DEEPEST_LOCAL = 12  # a module's parameters lie three deeper for each level of modules
_LEAVES = (torch.Tensor, type, ModuleType, FunctionType, FrameType)
_POLL, _MOST_POLLS, _QUIET_POLLS = 0.005, 600, 8


def blocked(wait: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Gives a wait in compiled code a frame to be known by."""
    return wait(*args, **kwargs)


_WAITING = {blocked.__code__, threading.Condition.wait.__code__}


def held_tensors() -> Iterator[torch.Tensor]:
    """Those in the user's variables that no other thread can rebind, also within a batch of modest size.

    A global list or dict is likely to be shared, and to be emptied by another thread, so it does not count.
    """
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if is_users(frame):
            values = _own_values(frame)
            kinds = (tuple, list, dict) if frame.f_code.co_flags & inspect.CO_OPTIMIZED else (tuple,)
            for _ in range(_DEEPEST):
                yield from (value for value in values if issubclass(type(value), torch.Tensor))
                batches = [each for each in values if issubclass(type(each), kinds) and len(each) <= _LARGEST]
                values = [
                    v for each in batches for v in list(each.values() if isinstance(each, dict) else each)
                ]


def tensors_within(values: list[Any]) -> Iterator[torch.Tensor]:
    """Those among the values, their items and their attributes."""
    seen: set[int] = set()
    for _ in range(_DEEPEST_LOCAL):
        fresh = {id(value): value for value in values if id(value) not in seen}
        seen.update(fresh)
        yield from (value for value in fresh.values() if issubclass(type(value), torch.Tensor))
        values = gc.get_referents(*filter(_holds_data, fresh.values()))


def _holds_data(value: Any) -> bool:
    """The capture's own objects, such as a stream, lead to all that it has recorded."""
    return not issubclass(type(value), _LEAVES) and not str(type(value).__module__).startswith("ordain.")


def _own_values(frame: FrameType) -> list[Any]:
    shared, variables = _rebound(frame.f_code), frame.f_locals
    values = [value for name, value in list(variables.items()) if name not in shared]
    if frame.f_code.co_flags & inspect.CO_OPTIMIZED and isinstance(variables, dict):
        variables.clear()  # this copy would keep the tensors alive
    return values


@lru_cache(maxsize=1024)
def _rebound(code: CodeType) -> frozenset[str]:
    names = {*code.co_cellvars, *code.co_freevars}
    names.update(
        op.argval for op in dis.get_instructions(code) if op.opname in ("STORE_GLOBAL", "DELETE_GLOBAL")
    )
    return frozenset(
        names.union(*(_rebound(inner) for inner in code.co_consts if isinstance(inner, CodeType)))
    )


def runs_users_code(thread: threading.Thread) -> bool:
    frame = sys._current_frames().get(thread.ident or 0)
    return frame is not None and any(is_users(each) for each, _ in traceback.walk_stack(frame))


def still_at_work(threads: Sequence[threading.Thread]) -> bool:
    """Gives threads a few seconds to leave the user's code, or to block."""
    quiet = 0
    for _ in range(_MOST_POLLS):
        quiet = 0 if any(map(_is_at_work, threads)) else quiet + 1
        if quiet > _QUIET_POLLS or not any(thread.ident in sys._current_frames() for thread in threads):
            return False
        time.sleep(_POLL)
    return True


def _is_at_work(thread: threading.Thread) -> bool:
    frame = sys._current_frames().get(thread.ident or 0)
    return frame is not None and frame.f_code not in _WAITING and runs_users_code(thread)
