"""A batch of Fourier transforms, with its layouts checked."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from numbers import Real
from typing import Any

from ordain.model.errors import InputError, nearest
from ordain.plans.description import whole_number
from ordain.plans.fft.layout import Layout, LayoutError, packed, refuse_in_place, refuse_overlap

MAX_ELEMENTS = 2**60

_ARRAY_TYPES = ("real", "complex_interleaved", "complex_planar", "hermitian_interleaved", "hermitian_planar")


@dataclass(frozen=True)
class Transform:
    lengths: Sequence[int]
    batch: int = 1
    _: KW_ONLY
    direction: str = "forward"
    real: bool = False
    precision: str = "double"
    in_place: bool = False
    in_type: str | None = None
    out_type: str | None = None
    in_strides: Sequence[int] | None = None
    out_strides: Sequence[int] | None = None
    in_distance: int | None = None
    out_distance: int | None = None
    in_offset: int | None = None
    out_offset: int | None = None
    scale: float | None = None

    def __post_init__(self) -> None:
        self._normalise()
        source, target = self._layouts
        if max(source.size, target.size, self.batch * math.prod(self.lengths)) > MAX_ELEMENTS:
            raise InputError("a transform's data may span at most 2**60 elements")
        if self.in_place:
            refuse_in_place(source, target)
        refuse_overlap(target, "output")

    def _normalise(self) -> None:
        """Checks each field alone, and gives equal values one spelling."""
        values: dict[str, Any] = {
            "lengths": _numbers("lengths", self.lengths, 1),
            "batch": whole_number("batch", self.batch, 1),
            "direction": "inverse" if self.direction == "backward" else self.direction,
        }
        rank = len(values["lengths"])
        if not 1 <= rank <= 3:
            raise InputError(f"a transform has 1 to 3 lengths, not {rank}")
        _choose("direction", values["direction"], ("forward", "inverse"))
        _choose("precision", self.precision, ("single", "double"))
        for name in ("real", "in_place"):
            _choose(name, getattr(self, name), (False, True))
            values[name] = bool(getattr(self, name))
        for side in ("in", "out"):
            if (given := getattr(self, name := f"{side}_type")) is not None:
                _choose(name, given, (*_ARRAY_TYPES, "interleaved", "planar", "hermitian"))
            if (given := getattr(self, name := f"{side}_strides")) is not None:
                values[name] = _numbers(name, given, 0)
                if len(values[name]) != rank:
                    raise InputError(f"{name} has {len(values[name])} strides for {rank} lengths")
            for name in (f"{side}_distance", f"{side}_offset"):
                if (given := getattr(self, name)) is not None:
                    values[name] = whole_number(name, given, 0)
        if self.scale is not None:
            if not isinstance(self.scale, Real) or not abs(self.scale) < 1e308:
                raise InputError(f"scale takes a finite number, not {self.scale!r}")
            values["scale"] = float(self.scale)
        for name, value in values.items():
            object.__setattr__(self, name, value)

    @cached_property
    def _layouts(self) -> tuple[Layout, Layout]:
        """The input and the output, with every default filled in."""
        return self._layout("in", "out"), self._layout("out", "in")

    def _layout(self, side: str, other: str) -> Layout:
        is_real = self.real and (side == "in") == (self.direction == "forward")
        family = "real" if is_real else "hermitian" if self.real else "complex"
        half = self.lengths[-1] // 2 + 1
        shape = (self.batch, *self.lengths[:-1], half if family == "hermitian" else self.lengths[-1])

        def setting(name: str) -> Any:
            """In place, what only the other side was given holds for both."""
            own, theirs = getattr(self, f"{side}_{name}"), getattr(self, f"{other}_{name}")
            if own is not None or theirs is None or not self.in_place:
                return own
            if not self.real:
                return theirs
            if name == "strides":
                return (*(2 * n if is_real else n // 2 for n in theirs[:-1]), 1)
            return None if name == "type" else 2 * theirs if is_real else theirs // 2

        asked = setting("type")
        spellings = {None: "interleaved", "hermitian": "interleaved"} if self.real else {None: "interleaved"}
        array_type = "real" if is_real and asked is None else spellings.get(asked, asked)
        if array_type in ("interleaved", "planar"):
            array_type = f"{family}_{array_type}"
        if array_type not in _ARRAY_TYPES or not array_type.startswith(family):
            kind = f"{'real' if self.real else 'complex'} {self.direction}"
            hint = "" if self.real else "; a real transform takes real=True"
            raise LayoutError(f"the {side}put of a {kind} transform is {family}, not {asked}{hint}")
        room = (*shape[1:-1], 2 * half) if is_real and self.in_place else shape[1:]
        strides = setting("strides") or packed(room)
        distance = setting("distance")
        if distance is None:
            distance = max(n * stride for n, stride in zip(room, strides))
        return Layout(array_type, shape, (distance, *strides), setting("offset") or 0)

    def __str__(self) -> str:
        placement = "in place" if self.in_place else "out of place"
        return (
            f"{'real' if self.real else 'complex'} {self.direction} FFT {'x'.join(map(str, self.lengths))}, "
            f"batch {self.batch}, {self.precision}, {placement}"
        )


def _numbers(name: str, given: object, least: int) -> tuple[int, ...]:
    several = isinstance(given, Iterable) and not isinstance(given, str)
    return tuple(whole_number(name, value, least) for value in (given if several else [given]))  # type: ignore[attr-defined]


def _choose(name: str, value: object, known: Sequence[object]) -> None:
    if value not in known:
        hint = nearest(str(value), map(str, known))
        raise InputError(f"{name} is one of {', '.join(map(repr, known))}, not {value!r}{hint}")
