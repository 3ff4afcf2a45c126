"""The words of the program language.

A program is parsed and never executed, so these exist for editors, linters and imports.
"""

from __future__ import annotations

import copy
import inspect
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from ordain.model.errors import InputError, OrdainError

if TYPE_CHECKING:
    from ordain.model.program import Program

__all__ = [
    "alloc", "assume", "buffer", "default_stream", "event", "free", "host", "op", "parallel",
    "program", "record", "size", "stream", "synchronize", "view", "wait",
]  # fmt: skip

size = int
"""Annotates a parameter that is at least 1."""

host: Any = object()
"""`with host:` runs statements at once, before all that is issued later."""


class program:
    """Marks a function as a program, to be given to `ordain.check`, `ordain.legal` and the rest."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self.__name__, self.__doc__ = function.__name__, function.__doc__
        self._text: str | None = None
        with suppress(OSError):
            self._text = "".join(inspect.findsource(function)[0]).removeprefix("\ufeff")

    def __call__(self, *args: Any, **kwargs: Any) -> None:
        raise OrdainError(f"a program is not run; pass it to Ordain, as in ordain.check({self.__name__})")

    def __repr__(self) -> str:
        return f"<program {self.__name__}>"

    def __reduce__(self) -> Any:
        return copy.copy, (self._model(),)

    def _model(self) -> Program:
        from ordain.readers.python.modules import Module, constant

        code = self._function.__code__
        module = Module(self._text or "", code.co_filename)
        for node in module.definitions:
            first = min([node.lineno, *(decorator.lineno for decorator in node.decorator_list)])
            if node.name == code.co_name and first <= code.co_firstlineno <= node.lineno:
                return module.program(
                    node, {k: constant(v, _path(v)) for k, v in self._surroundings().items()}
                )
        raise InputError(f"the source of {self.__name__} cannot be found; define it in a file or a notebook")

    def _surroundings(self) -> dict[str, object]:
        function = self._function
        names = {
            name: value for name, value in function.__globals__.items() if name in function.__code__.co_names
        }
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
            with suppress(ValueError):
                names[name] = cell.cell_contents
        return names


def _path(value: object) -> str:
    """The dotted name of the package, this module or one of its words; otherwise empty."""
    if inspect.ismodule(value):
        return value.__name__ if value.__name__ in ("ordain", __name__) else ""
    return next((f"{__name__}.{word}" for word in __all__ if globals()[word] is value), "")


def _parsed_only() -> Any:
    raise OrdainError("the words of ordain.lang have a meaning only inside a function marked @program")


def buffer(*shape: int) -> Any:
    """Memory of that shape. `buffer()` is one cell, written `s[()]`."""
    return _parsed_only()


def view(base: Any, shape: Sequence[int], strides: Sequence[int], offset: int = 0) -> Any:
    """A strided window on a one-dimensional buffer."""
    return _parsed_only()


def stream(*shape: int, blocking: bool = False) -> Any:
    """A FIFO queue, or an array of them. A blocking one is ordered with the default stream."""
    return _parsed_only()


def default_stream() -> Any:
    """CUDA's legacy stream."""
    return _parsed_only()


def event(*shape: int) -> Any:
    """An event, or an array of them."""
    return _parsed_only()


def op(name: str, reads: Any = (), writes: Any = (), atomics: Any = ()) -> None:
    """A statement, with the cells that it touches."""
    _parsed_only()


def record(what: Any) -> None:
    """Records an event on the current stream."""
    _parsed_only()


def wait(what: Any) -> None:
    """Makes the current stream wait for an event's latest record, or for a stream's work so far."""
    _parsed_only()


def synchronize(what: Any = None) -> None:
    """Makes the host wait for an event, a stream or everything."""
    _parsed_only()


def alloc(cells: Any) -> None:
    """Makes cells live, in stream order."""
    _parsed_only()


def free(cells: Any) -> None:
    """Releases cells, in stream order."""
    _parsed_only()


def assume(condition: bool) -> None:
    """A fact about the parameters."""
    _parsed_only()


def parallel(*bounds: int) -> Iterable[int]:
    """Like `range`, with iterations that are unordered."""
    return _parsed_only()
