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
    "actor",
    "alloc",
    "arrive",
    "assume",
    "barrier",
    "buffer",
    "collective",
    "commit",
    "default_stream",
    "event",
    "free",
    "group",
    "host",
    "op",
    "parallel",
    "program",
    "record",
    "recv",
    "send",
    "size",
    "stream",
    "synchronize",
    "view",
    "wait",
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


def buffer(*shape: int, scratch: bool = False) -> Any:
    """Memory of that shape. `buffer()` is one cell, written `s[()]`. A `scratch` one starts with nothing.

    `x[i % 2].value("tile", i)` names what some cells are read or written as.
    """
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


def op(
    name: str,
    reads: Any = (),
    writes: Any = (),
    atomics: Any = (),
    group: Any = None,
    signals: Any = None,
    nbytes: int = 1,
) -> None:
    """A statement, with the cells that it touches. With `group` or `signals` it is asynchronous."""
    _parsed_only()


def record(what: Any) -> None:
    """Records an event on the current stream."""
    _parsed_only()


def wait(what: Any, parity: int | None = None, phase: int | None = None, pending: int | None = None) -> None:
    """Waits for an event's latest record, a stream's work so far, a barrier's phase or a group's members."""
    _parsed_only()


def synchronize(what: Any = None) -> None:
    """Makes the host wait for an event, a stream or everything."""
    _parsed_only()


def alloc(cells: Any, pool: Any = None) -> None:
    """Makes cells live, in stream order. From the `pool` of a stream, they may be any that it was given."""
    _parsed_only()


def free(cells: Any, pool: Any = None, recorded: Sequence[Any] = ()) -> None:
    """Releases cells, in stream order. A `pool` has them after the `recorded` streams' work so far."""
    _parsed_only()


def assume(condition: bool) -> None:
    """A fact about the parameters."""
    _parsed_only()


def parallel(*bounds: int) -> Iterable[int]:
    """Like `range`, with iterations that are unordered."""
    return _parsed_only()


def actor(*shape: int) -> Any:
    """A thread of control, such as a warp group or a rank, or an array of them."""
    return _parsed_only()


def barrier(*shape: int, count: int = 1) -> Any:
    """A barrier whose phase ends after `count` arrivals and all the bytes that they announce."""
    return _parsed_only()


def group(*shape: int, ordered: bool = False) -> Any:
    """Asynchronous steps of one actor. Those of an ordered group run one after another."""
    return _parsed_only()


def arrive(barrier: Any, count: int = 1, expect: int = 0) -> None:
    """Adds `expect` bytes to the barrier's phase, and takes `count` arrivals off it."""
    _parsed_only()


def commit(group: Any) -> None:
    """Closes a batch of the group, for `wait(group, pending=n)`."""
    _parsed_only()


def send(name: str, cells: Any, to: Any, tag: int = 0, group: Any = None) -> None:
    """Reads the cells for the k-th receive of that actor from this one."""
    _parsed_only()


def recv(name: str, cells: Any, source: Any, tag: int = 0, group: Any = None) -> None:
    """Writes the cells from the k-th send of that actor to this one."""
    _parsed_only()


def collective(
    name: str, among: Any, reads: Any = (), writes: Any = (), tag: int = 0, group: Any = None
) -> None:
    """Meets the k-th call of each member of the team."""
    _parsed_only()
