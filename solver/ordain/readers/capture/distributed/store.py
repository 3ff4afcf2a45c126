"""The store of a job, which needs no socket."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch.distributed as dist

from ordain.readers.capture.distributed.link import Ask, Link, Table, Urgency
from ordain.readers.capture.faults import refuse


class Store(dist.Store):
    """A rank that runs alone has no link, and keeps its own keys."""

    def __init__(self, link: Link | None, name: str) -> None:
        super().__init__()
        self._table, self._name = link or Table(), name

    def set(self, key: str, value: Any) -> None:
        self._table.put({(self._name, key): _bytes(value)})

    def get(self, key: str) -> bytes:
        return self._values([key], Urgency.BLOCKED)[0]

    def wait(self, keys: Sequence[str], timeout: Any = None) -> None:
        self._values(keys, Urgency.BLOCKED)

    def check(self, keys: Sequence[str]) -> bool:
        return self._values(keys, Urgency.NONE) is not None

    def add(self, key: str, value: int) -> int:
        return int(self._table.update((self._name, key), partial(_sum, value))[1])

    def compare_set(self, key: str, expected: Any, desired: Any) -> bytes:
        swap = partial(_swapped, _bytes(expected), _bytes(desired))
        return self._table.update((self._name, key), swap)[1] or _bytes(expected)

    def delete_key(self, key: str) -> bool:
        return self._table.update((self._name, key), _deleted)[0] is not None

    def _values(self, keys: Sequence[str], urgency: Urgency) -> Any:
        ask = Ask([(self._name, key) for key in keys], urgency, take=False, of_store=True)
        if isinstance(self._table, Link):
            return self._table.ask(ask)
        if (values := self._table.answer(ask)) is None and urgency:
            refuse(NotImplementedError(f"only another rank could set {keys[0]!r} in the store; drop --rank"))
        return values


def _bytes(value: Any) -> bytes:
    return value.encode() if isinstance(value, str) else bytes(value)


def _sum(more: int, old: bytes | None) -> bytes:
    return b"%d" % (int(old or 0) + more)


def _swapped(expected: bytes, desired: bytes, old: bytes | None) -> bytes | None:
    return desired if (old or b"") == expected else old


def _deleted(_: bytes | None) -> None:
    return None
