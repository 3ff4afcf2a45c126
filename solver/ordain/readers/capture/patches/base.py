"""The means to replace a part of PyTorch until the capture ends."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from types import FunctionType
from typing import Any

from ordain.readers.capture.faults import forward, guarded
from ordain.readers.capture.streams import Streams

MEMORY = 2**36
"""The bytes that the GPU claims to have."""

_ABSENT = object()


def nothing(*_: Any, **__: Any) -> Any:
    return None


class Inert:
    """Stands for an object that is not modelled: its methods do nothing."""

    def __getattr__(self, name: str) -> Any:
        return nothing


class Patches:
    def __init__(self, streams: Streams, undo: ExitStack) -> None:
        self._device, self._undo, self._streams = streams.device, undo, streams

    def _set(self, owner: Any, **values: Any) -> None:
        for name, value in values.items():
            old = vars(owner).get(name, _ABSENT)
            setattr(owner, name, guarded(value) if isinstance(value, FunctionType) else value)
            if old is _ABSENT:
                self._undo.callback(delattr, owner, name)
            else:
                self._undo.callback(setattr, owner, name, old)

    def _wrap(self, owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
        """Replaces a function or method by one that gets the original as its first argument."""
        original = partial(forward, getattr(owner, name))

        def replacement(*args: Any, **kwargs: Any) -> Any:
            return wrapper(original, *args, **kwargs)

        replacement.__name__ = name
        self._set(owner, **{name: replacement})

    def _doubting(self, what: str, then: Callable[..., Any], orders: bool = False) -> Callable[..., Any]:
        timeline = self._device.timeline

        def function(*args: Any, **kwargs: Any) -> Any:
            (timeline.lose_track if orders else timeline.doubt)(f"{what} is not modelled")
            return forward(then, *args, **kwargs)

        return function


def class_for(original: type, make: Callable[..., Any], holds: Callable[[Any], bool] = nothing) -> type:
    """A class to put in the place of one that cannot be altered. After the capture it is the original."""
    capture = Streams.active

    class Meta(type):
        @guarded
        def __call__(cls, *args: Any, **kwargs: Any) -> Any:
            return make(*args, **kwargs) if Streams.active is capture else forward(original, *args, **kwargs)

        def __instancecheck__(cls, instance: Any) -> bool:
            return holds(instance) or isinstance(instance, original)

    return Meta(original.__name__, (), {"__module__": original.__module__})
