"""Whose error it is, when one passes through the capture on its way to the user's code."""

from __future__ import annotations

import functools
import os
import re
import traceback
from collections.abc import Callable
from types import FunctionType
from typing import Any, ClassVar, NoReturn, TypeVar

from ordain.model.errors import InputError

T = TypeVar("T")

_PACKAGE = os.path.dirname(__file__) + os.sep
# These take the user's arguments unchecked, so the errors that a wrong argument gives may be the user's.
_STAND_INS = tuple(_PACKAGE + name for name in ("functions", "streams", "arrays", "patches"))
_WRONG_ARGUMENT = (TypeError, AttributeError, ValueError, RuntimeError)
_ABOUT_THE_DEVICE = re.compile(r"cpu|cuda|implemented|support", re.IGNORECASE)


class CaptureError(RuntimeError):
    """A fault of the capture itself."""


class KernelError(InputError):
    """Triton cannot compile a kernel. This is reported in place of Triton's error, if that ends the code."""

    def stand_for(self, error: BaseException) -> None:
        vars(error)[KernelError.__name__] = self

    @staticmethod
    def of(error: BaseException) -> KernelError | None:
        return vars(error).get(KernelError.__name__)


def forward(function: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
    """Calls PyTorch or the user's code. What that raises is not the capture's fault."""
    return function(*args, **kwargs)


def refuse(error: Exception) -> NoReturn:
    """Raises an error that PyTorch raises on a GPU too."""
    raise error


class Faults:
    """Notes errors as they pass, since the code may catch one and go on along a path that no GPU takes."""

    active: ClassVar[Faults | None] = None

    def __init__(self, doubt: Callable[[str], None]) -> None:
        self._doubt = doubt
        self.internal: Exception | None = None

    def note(self, error: Exception) -> None:
        codes = [frame.f_code for frame, _ in traceback.walk_tb(error.__traceback__)]
        origin = [code for code in codes if code.co_filename.startswith(_PACKAGE)][-1]
        if origin is refuse.__code__ or KernelError.of(error):
            return
        if isinstance(error, MemoryError | RecursionError):
            self._doubt(f"{summary(error)} cut a call short")
        elif origin is forward.__code__:
            if isinstance(error, NotImplementedError) or _ABOUT_THE_DEVICE.search(str(error)):
                self._doubt(f"a GPU may not raise {summary(error)}")
        elif origin is _GUARD or (
            origin.co_filename.startswith(_STAND_INS) and isinstance(error, _WRONG_ARGUMENT)
        ):
            self._doubt(f"this call is wrong, or not modelled: {summary(error)}")
        elif self.internal is None:
            self.internal = error


def guarded(function: Callable[..., T]) -> Callable[..., T]:
    """For each function through which PyTorch or the user's code enters the capture."""

    @functools.wraps(function)
    def guard(*args: Any, **kwargs: Any) -> T:
        try:
            return function(*args, **kwargs)
        except Exception as error:
            if Faults.active:
                Faults.active.note(error)
            raise

    return guard


_GUARD = guarded(forward).__code__


def guarded_methods(cls: type[T]) -> type[T]:
    for name, value in list(vars(cls).items()):
        if isinstance(value, FunctionType):
            setattr(cls, name, guarded(value))
    return cls


def summary(error: BaseException) -> str:
    detail = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {detail}" if detail else type(error).__name__
