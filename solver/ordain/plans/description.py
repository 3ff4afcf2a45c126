"""What the built-in kinds of description have in common."""

from __future__ import annotations

from abc import ABC, abstractmethod
from numbers import Integral
from typing import ClassVar

from ordain.model.errors import InputError
from ordain.plans.keys import key_of
from ordain.plans.store import Built


class Description(ABC):
    """A problem that every repository can plan. Its key is its whole structure."""

    _KIND: ClassVar[str]

    def _key(self) -> str:
        return key_of(self)

    @abstractmethod
    def _build(self) -> Built: ...

    def _build_for(self, key: str) -> Built:
        """The plan, which is not to be kept if a file changed between making the key and now."""
        built = self._build()
        return built._replace(final=built.final and self._key() == key)


def whole_number(name: str, value: object, least: int, most: int = 2**62) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or not least <= int(value) <= most:
        bounds = f"from {least} to {'2**62' if most == 2**62 else most}"
        raise InputError(f"{name} takes whole numbers {bounds}, not {value!r}")
    return int(value)
