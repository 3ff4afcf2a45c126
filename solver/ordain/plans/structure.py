"""Plain data as JSON: whole, to hash it into a key, and back again, to read a stored plan."""

from __future__ import annotations

import hashlib
import json
import sys
from array import array
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from copyreg import dispatch_table
from enum import Enum, Flag
from functools import cached_property
from importlib import import_module
from numbers import Integral
from pathlib import PurePath
from types import MappingProxyType
from typing import Any, NoReturn
from weakref import WeakValueDictionary

from ordain.model.errors import InputError

Omitted = Mapping[type, Collection[str]]
"""For each class, the fields that are left out. Any other field counts, one added later too."""

FORMER: Mapping[str, tuple[str, Mapping[str, str | None]]] = {
    "ordain.api.kept_verdicts:KeptVerdict": ("ordain.plans.results:CachedVerdict", {"lines": None}),
    "ordain.api.cached:KeptFusion": ("ordain.plans.results:CachedFusion", {}),
    **{
        f"ordain.plans.fft.plan:{n}": (f"ordain.plans.fft.stages:{n}", {})
        for n in ("Buffer", "Window", "Stage", "Node")
    },
}
"""For a class's name in stored plans: its name today, and that of each field that was renamed or is gone."""

_SCALARS = frozenset({type(None), bool, int, float, str})
_seen: WeakValueDictionary[str, type] = WeakValueDictionary()


class FrozenDict(dict[Any, Any]):
    """A dict that cannot be changed."""

    def _refuse(self, *args: Any, **keywords: Any) -> NoReturn:
        raise TypeError("a plan cannot be changed")

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self.items()))

    def __reduce__(self) -> tuple[Any, ...]:
        return FrozenDict, (dict(self),)


_BUILT_IN = frozenset({dict, FrozenDict, defaultdict, MappingProxyType, set, frozenset, bytes, complex})
_WRITTEN_IN_C = 1 << 7 | 1 << 8  # Py_TPFLAGS_DISALLOW_INSTANTIATION and Py_TPFLAGS_IMMUTABLETYPE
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
        except InputError:
            raise
        except RecursionError:
            raise InputError("this value contains itself, or nests too deeply to keep") from None
        except ValueError as error:  # such as an integer of thousands of digits
            raise InputError(f"this value cannot be kept: {error}") from None

    def data(self, value: Any) -> Any:
        cls: Any = type(value)
        if cls in _SCALARS:
            return value
        if cls is tuple or cls is list:
            return ["", *[item if type(item) in _SCALARS else self.data(item) for item in value]]
        if isinstance(value, Flag):  # a combination of flags has no name to find it by
            return self._record(cls, {"value": value.value})
        if isinstance(value, Enum):
            return self._record(cls, {"name": value.name} | ({} if self.storing else {"value": value.value}))
        if isinstance(value, tuple) and hasattr(cls, "_fields"):
            added = {} if self.storing else getattr(value, "__dict__", {})
            return self._record(cls, {**dict(zip(cls._fields, value)), **added})
        if (params := getattr(cls, "__dataclass_params__", None)) and (params.frozen or not self.storing):
            return self._record(cls, _attributes(value))
        if isinstance(value, Integral) and not hasattr(value, "__dict__"):
            return int(value)
        if not self.storing and cls not in _BUILT_IN:  # a subclass may hold more than its base shows
            return self._object(value)
        if isinstance(value, Mapping):
            pairs = [self.data(pair) for pair in value.items()]
            return ["dict", *(pairs if self.storing else sorted(pairs, key=repr))]
        if isinstance(value, set | frozenset):
            return ["set", *sorted(map(self.data, value), key=repr)]
        if isinstance(value, bytes):
            return ["bytes", value.hex()]
        if isinstance(value, complex):
            return ["complex", value.real, value.imag]
        if isinstance(value, float | str):
            return value
        raise InputError(
            f"a plan cannot hold a {cls.__name__}: make it of frozen dataclasses, named tuples, "
            "enumerations, built-in containers, numbers and text"
        )

    def _object(self, value: Any) -> Any:
        """Any other part of a description. One with state outside Python counts as what `copy` would copy."""
        cls = type(value)
        if cls is array:
            return ["array", value.typecode, hashlib.sha256(value).hexdigest()]
        if isinstance(value, PurePath):
            return ["path", str(value)]
        if isinstance(value, type):
            return ["class", class_name(value)]
        if _is_all_python(cls):
            return self._record(cls, _attributes(value))
        try:
            recipe = dispatch_table[cls](value) if cls in dispatch_table else value.__reduce_ex__(4)
        except TypeError:
            recipe = None
        if recipe is None or cls is object:
            raise InputError(f"a description cannot hold a {cls.__name__}, whose structure cannot be read")
        if isinstance(recipe, str):
            return ["global", class_name(cls), str(getattr(value, "__module__", "")), recipe]
        maker, *parts = recipe
        parts = [list(part) if isinstance(part, Iterator) else part for part in parts]
        return ["made", class_name(maker), self.data(parts), self.data(getattr(value, "__dict__", None))]

    def _record(self, cls: type, fields: Mapping[str, Any]) -> dict[str, Any]:
        name, omitted = class_name(cls), self.omitted.get(cls, ())
        if self.storing:
            _seen[name] = cls
        return {"": name, **{key: self.data(item) for key, item in fields.items() if key not in omitted}}


def _is_all_python(cls: Any) -> bool:
    """Whether its instances have no state but their attributes."""
    native = (base for base in cls.__mro__ if base.__flags__ & _WRITTEN_IN_C)
    stateless = all(base.__basicsize__ == object.__basicsize__ for base in native)
    return stateless and cls.__new__ is object.__new__ and cls is not object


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
    stored = data.pop("")
    current, renamed = FORMER.get(stored) or (stored, None)
    if renamed:
        data = {new: item for old, item in data.items() if (new := renamed.get(old, old))}
    cls = _class(current)
    fields = {name: item if type(item) in _SCALARS else _read(item) for name, item in data.items()}
    if issubclass(cls, Enum):
        return cls(fields["value"]) if issubclass(cls, Flag) else cls[fields["name"]]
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
        if module.startswith(("ordain.model.", "ordain.analyses.", "ordain.plans.")):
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
