"""Runs a plan's stages with NumPy, each through its own windows on its assigned buffers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ordain.model.errors import InputError
from ordain.plans.fft.stages import BUTTERFLY_AXIS, Buffer, Stage, Window, callers_windows
from ordain.plans.fft.transform import Transform

_TYPES = {"single": (np.float32, np.complex64), "double": (np.float64, np.complex128)}


def execute(fft: Transform, buffers: Sequence[Buffer], stages: Sequence[Stage], values: Any) -> Any:
    values = np.asarray(values)
    source, target = fft._layouts
    unbatched = fft.batch == 1 and values.shape == source.shape[1:]
    if values.shape != source.shape and not unbatched:
        raise InputError(f"this plan takes an array of shape {source.shape}, not {values.shape}")
    if values.dtype.kind not in ("biuf" if source.array_type == "real" else "biufc"):
        raise InputError(f"the input of this plan is {source.array_type}, not {values.dtype}")
    windows = callers_windows(fft)
    memory = {"input": _allocate(buffers[0], fft.precision)}
    values = values.reshape(source.shape).astype(_TYPES[fft.precision][1])
    _store(memory, windows[0], values)
    if not np.array_equal(_load(memory, windows[0], source.shape), values, equal_nan=True):
        raise InputError("the input's layout overlaps itself, and these values differ where it does")
    memory[windows[1].buffer] = execute_buffers(fft, buffers, stages, memory["input"], None)
    result = _load(memory, windows[1], target.shape)
    return result[0] if unbatched else result


def execute_buffers(
    fft: Transform, buffers: Sequence[Buffer], stages: Sequence[Stage], input: Any, output: Any
) -> Any:
    if input is None or (fft.in_place and output is not None and output is not input):
        raise InputError("a transform takes an input buffer, and no other if it is in place")
    given = {"input": input, "output": output}
    memory = {
        buffer.name: _allocate(buffer, fft.precision)
        if given.get(buffer.name) is None
        else _checked(given[buffer.name], buffer, fft.precision, fft.in_place or buffer.name == "output")
        for buffer in buffers
    }
    planes = [plane for name in given if name in memory for plane in _planes(memory[name])]
    if any(np.shares_memory(a, b) for k, a in enumerate(planes) for b in planes[:k]):
        raise InputError("these buffers share memory, and the plan is proved only for separate ones")
    for stage in stages:
        _store(memory, stage.target, _compute(stage, memory, _TYPES[fft.precision][1]))
    return memory["input" if fft.in_place else "output"]


def _compute(stage: Stage, memory: Mapping[str, Any], dtype: Any) -> Any:
    values = np.ones(stage.extents, dtype)
    for number, source in enumerate(stage.sources):
        loaded = _load(memory, source, stage.extents).astype(dtype, copy=False)
        values = values * loaded if number else loaded
    if stage.kind == "butterfly":
        points = np.arange(stage.period)
        matrix = _roots(stage, np.outer(points, points)).astype(dtype)
        values = np.moveaxis(np.tensordot(matrix, values, (1, BUTTERFLY_AXIS)), 0, BUTTERFLY_AXIS)
    elif stage.axes:
        u, v = (np.indices(stage.extents, sparse=True)[axis] + stage.shift for axis in stage.axes)
        values = values * _roots(stage, u * v).astype(dtype)
    return (values.conj() if stage.conjugate else values) * stage.scale


def _roots(stage: Stage, powers: Any) -> Any:
    return np.exp(stage.sign * 2j * np.pi * (powers % stage.period) / stage.period)


def _addresses(window: Window, extents: tuple[int, ...]) -> Any:
    index = np.indices(extents, sparse=True)
    return window.width * sum((i * stride for i, stride in zip(index, window.strides)), window.offset)


def _load(memory: Mapping[str, Any], window: Window, extents: tuple[int, ...]) -> Any:
    data, at = memory[window.buffer], _addresses(window, extents)
    if isinstance(data, tuple):
        return data[0][at] + 1j * data[1][at]
    return data[at] + 1j * data[at + 1] if window.width == 2 else data[at]


def _store(memory: Mapping[str, Any], window: Window, values: Any) -> None:
    data, at = memory[window.buffer], _addresses(window, values.shape)
    if isinstance(data, tuple):
        data[0][at], data[1][at] = values.real, values.imag
    elif window.width == 2:
        data[at], data[at + 1] = values.real, values.imag
    else:
        data[at] = values if np.iscomplexobj(data) else values.real


def _planes(data: Any) -> tuple[Any, ...]:
    return data if isinstance(data, tuple) else (data,)


def _form(buffer: Buffer, precision: str) -> tuple[bool, Any]:
    """Whether a buffer is a pair of arrays, and their type."""
    return buffer.array_type.endswith("planar"), _TYPES[precision][buffer.array_type.endswith("interleaved")]


def _allocate(buffer: Buffer, precision: str) -> Any:
    """Filled with NaN, so that a read of what no stage wrote shows in the result."""
    planar, dtype = _form(buffer, precision)
    data = np.full(buffer.size, np.nan, dtype)
    return (data, data.copy()) if planar else data


def _checked(data: Any, buffer: Buffer, precision: str, written: bool) -> Any:
    planar, dtype = _form(buffer, precision)
    planes = tuple(data) if planar and isinstance(data, tuple | list) else (data,)
    if len(planes) != 1 + planar or not all(
        isinstance(a, np.ndarray)
        and (a.ndim, a.dtype) == (1, dtype)
        and a.size >= buffer.size
        and (not written or (a.flags.writeable and a.flags.c_contiguous))
        for a in planes
    ):
        raise InputError(
            f"the {buffer.name} must be {'a pair of' if planar else 'a'} flat{', writable' * written} "
            f"{np.dtype(dtype)} array{'s' * planar} of at least {buffer.size} elements"
        )
    return planes if planar else data
