"""`with ordain.torch.kernel(...):`"""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TypeAlias

import torch

Tensors: TypeAlias = torch.Tensor | Iterable[torch.Tensor]


@contextmanager
def kernel(name: str, *, reads: Tensors = (), writes: Tensors = (), stream: Any = None) -> Iterator[bool]:
    """Declares that the enclosed code launches one kernel, which uses just these tensors, on `stream`.

    The default is the current stream of their device. Within it, a capture accepts raw pointers to these
    tensors, the raw handle of that stream, and compiled operators on them. Its value is False under a
    capture, for a launch that needs a real GPU. At other times it is True, and nothing is done.
    """
    loaded = sys.modules.get("ordain.readers.capture.streams")  # real runs never import the capture
    if not (streams := loaded and loaded.Streams.active):
        yield True
        return
    from ordain.readers.capture.declared import declared
    from ordain.readers.capture.streams import Stream

    if not isinstance(name, str) or not name:
        raise TypeError(f"a kernel needs a name, not {name!r}")
    if stream is not None and not isinstance(stream, Stream):
        raise TypeError(f"`stream` must be a torch.cuda.Stream, not {type(stream).__name__}")
    with declared(streams, name, _listed("reads", reads), _listed("writes", writes), stream):
        yield False


def _listed(role: str, given: Any) -> list[torch.Tensor]:
    found = list(given) if isinstance(given, Iterable) and not isinstance(given, torch.Tensor) else [given]
    for each in found:
        if not isinstance(each, torch.Tensor):
            raise TypeError(f"`{role}` must hold tensors, not {type(each).__name__}")
    return found
