"""A list that is worked out only as far as it is read."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import count, islice
from typing import Any, TypeVar

T = TypeVar("T")

_SHOWN = 6


class LazyList(Sequence[T]):
    def __init__(self, items: Iterator[T]) -> None:
        self._rest = items
        self._known: list[T] = []

    def __getitem__(self, index: Any) -> Any:
        ends = (index.start or 0, index.stop) if isinstance(index, slice) else (index,)
        self._reach(None if None in ends or min(ends) < 0 else max(ends) + 1)
        return self._known[index]

    def __iter__(self) -> Iterator[T]:
        for k in count():
            if self._reach(k + 1) <= k:
                return
            yield self._known[k]

    def __len__(self) -> int:
        return self._reach(None)

    def __bool__(self) -> bool:
        return self._reach(1) > 0

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and self[: len(other) + 1] == list(other)

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (self[:],)

    def __repr__(self) -> str:
        return f"[{', '.join([*map(repr, self[:_SHOWN]), *['...'] * (self._reach(_SHOWN + 1) > _SHOWN)])}]"

    def _reach(self, length: int | None) -> int:
        self._known += islice(self._rest, None if length is None else max(0, length - len(self._known)))
        return len(self._known)
