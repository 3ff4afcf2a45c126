"""Plain data as JSON: whole, to hash it into a key, and back again, to read a stored plan."""

from __future__ import annotations

import hashlib
import json
import sys
from array import array
from collections.abc import Callable, Collection, Mapping
from enum import Enum
from functools import cached_property
from importlib import import_module
from numbers import Integral
from pathlib import PurePath
from typing import Any, NoReturn
from weakref import WeakValueDictionary

from ordain.model.errors import InputError

Omitted = Mapping[type, Collection[str]]
"""For each class, the fields that are left out. Any other field counts, one added later too."""

_SCALARS = frozenset({type(None), bool, int, float, str})
_seen: WeakValueDictionary[str, type] = WeakValueDictionary()


class FrozenDict(dict[Any, Any]):
    """A dict that cannot be changed."""

    def _refuse(self, *args: Any, **keywords: Any) -> NoReturn:
        raise TypeError("a plan cannot be changed")

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return FrozenDict, (dict(self),)


_CONTAINERS: Mapping[str, Callable[[list[Any]], Any]] = {
    "": tuple,
    "set": frozenset,
    "dict": FrozenDict,
    "bytes": lambda parts: bytes.fromhex(*parts),
    "complex": lambda parts: complex(*parts),
}


def class_name(cls: Any) -> str:
    return f"{cls.__module__}:{cls.__qualname__}"


def digest(value: object, omitted: Omitted | None = None) -> str:
    """A hash of every class name, field name and value within `value`."""
    return hashlib.sha256(_Writer(omitted or {}, storing=False).text(value)).hexdigest()


def encode(value: object) -> bytes:
    return _Writer({}, storing=True).text(value)


def decode(payload: bytes) -> Any:
    """What `encode` was given, with every container immutable. It calls no constructor of a stored class.

    Raises LookupError where it names a class that this process does not have in that form.
    """
    return _read(json.loads(payload))


class _Writer:
    def __init__(self, omitted: Omitted, storing: bool) -> None:
        self.omitted, self.storing = omitted, storing

    def text(self, value: object) -> bytes:
        try:
            return json.dumps(self.data(value), separators=(",", ":")).encode()
        except RecursionError:
            raise InputError("this value contains itself, or nests too deeply to keep") from None

    def data(self, value: Any) -> Any:
        cls: Any = type(value)
        if cls in _SCALARS:
            return value
        if cls is tuple or cls is list:
            return ["", *[item if type(item) in _SCALARS else self.data(item) for item in value]]
        if isinstance(value, Enum):
            return self._record(cls, {"name": value.name})
        if isinstance(value, tuple) and hasattr(cls, "_fields"):
            return self._record(cls, dict(zip(cls._fields, value)))
        if (params := getattr(cls, "__dataclass_params__", None)) and (params.frozen or not self.storing):
            return self._record(cls, _attributes(value))
        if isinstance(value, Mapping):
            pairs = [self.data(pair) for pair in value.items()]
            return ["dict", *(pairs if self.storing else sorted(pairs, key=repr))]
        if isinstance(value, set | frozenset):
            return ["set", *sorted(map(self.data, value), key=repr)]
        if isinstance(value, bytes):
            return ["bytes", value.hex()]
        if isinstance(value, complex):
            return ["complex", value.real, value.imag]
        if isinstance(value, Integral):
            return int(value)
        if isinstance(value, float | str):
            return value
        if self.storing:
            raise InputError(
                f"a plan cannot hold a {cls.__name__}: make it of frozen dataclasses, named tuples, "
                "enumerations, built-in containers, numbers and text"
            )
        if isinstance(value, array):
            return ["array", value.typecode, hashlib.sha256(value).hexdigest()]
        if isinstance(value, PurePath):
            return ["path", str(value)]
        if cls.__new__ is object.__new__ and cls is not object:  # so it has no state outside Python
            return self._record(cls, _attributes(value))
        raise InputError(f"a description cannot hold a {cls.__name__}, whose structure cannot be read")

    def _record(self, cls: type, fields: Mapping[str, Any]) -> dict[str, Any]:
        name, omitted = class_name(cls), self.omitted.get(cls, ())
        if self.storing:
            _seen[name] = cls
        return {"": name, **{key: self.data(item) for key, item in fields.items() if key not in omitted}}


def _attributes(value: object) -> dict[str, Any]:
    """An object's instance dictionary and slots, less what it has only computed from them."""
    state: Any = object.__getstate__(value)
    parts = state if isinstance(state, tuple) else (state,)
    found = {name: item for part in parts if part for name, item in part.items()}
    cls = type(value)
    return {n: found[n] for n in sorted(found) if not isinstance(getattr(cls, n, None), cached_property)}


def _read(data: Any) -> Any:
    if type(data) is list:
        return _CONTAINERS[data[0]]([item if type(item) in _SCALARS else _read(item) for item in data[1:]])
    if type(data) is not dict:
        return data
    cls = _class(data.pop(""))
    fields = {name: item if type(item) in _SCALARS else _read(item) for name, item in data.items()}
    if issubclass(cls, Enum):
        return cls[fields["name"]]
    if issubclass(cls, tuple) and getattr(cls, "_fields", None) == tuple(fields):
        return tuple.__new__(cls, fields.values())
    declared = getattr(cls, "__dataclass_fields__", None)
    if declared is None or any(name not in fields and not hasattr(cls, name) for name in declared):
        raise LookupError(class_name(cls))
    value: object = object.__new__(cls)
    for name, item in fields.items():
        object.__setattr__(value, name, item)
    return value


def _class(name: str) -> Any:
    """A class that was stored by this process or is already loaded. Only Ordain's models load on demand."""
    found: Any = _seen.get(name)
    if found is None:
        module, _, path = name.partition(":")
        if module.startswith(("ordain.model.", "ordain.analyses.", "ordain.plans.", "ordain.api.")):
            try:
                import_module(module)
            except ImportError:
                raise LookupError(name) from None
        found = sys.modules.get(module)
        for part in path.split("."):
            found = getattr(found, "__dict__", {}).get(part)
    if not isinstance(found, type):
        raise LookupError(name)
    return found
