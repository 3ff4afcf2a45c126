"""MIGraphX's program printouts as traces. Buffers are counted in bytes."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from ordain.model.errors import InputError, Position
from ordain.model.files import PathLike, opened
from ordain.model.trace import Box, Place, Site, TraceData, Window
from ordain.model.trace_builder import TraceBuilder
from ordain.readers.jsonl import lines_of
from ordain.readers.migraphx_lines import Instruction, Tensor, instructions
from ordain.readers.migraphx_operators import KERNELS, ORDERING, VIEWS, is_on_device, is_source, workspace

_PASSING = VIEWS | {"load", "hip::copy_to_gpu", "hip::sync_stream"}
_SELECTING = ("slice", "step", "get_tuple_elem")


class _Value(NamedTuple):
    buffer: str
    place: Place
    start: int | None
    """Its first element's byte, where that is known."""
    stop: int | None = None
    """A byte that it lies before, where one is known."""
    tensor: Tensor | None = None
    makers: tuple[str, ...] = ()
    """The kernels whose result it is."""


def read_migraphx(path: PathLike) -> TraceData:
    name = os.fspath(path)
    with opened(path) as file:
        return parse_migraphx(lines_of(file, name), name)


def parse_migraphx(lines: Iterable[bytes], file: str) -> TraceData:
    program = list(instructions(lines, file))
    if not program:
        raise InputError("there is no MIGraphX instruction in it", Position(file))
    main = [each for each in program if each.module == program[0].module]
    streams = any(each.op in ORDERING for each in program)
    reader = _Reader(file, _returned(main), streams)
    for each in main:
        reader.trace.line = each.line
        try:
            reader.add(each)
        except InputError as error:
            raise InputError(error.message, Position(file, each.line)) from None
    if streams:
        if all(each.op != "@return" for each in main):
            reader.trace.assumption("the printout has no @return; it is taken to be whole")
        for doubt in islice(_not_modelled(program), 1):
            reader.trace.gap(doubt)
    elif len(main) < len(program):
        reader.trace.assumption("only the first module is read; the others are taken to run on its stream")
    if len(reader.busy) > 1:  # On one stream, it cannot matter which arguments a kernel writes.
        for each in reader.new_kernels.values():
            reader.trace.assumption(
                f"line {each.line}: {each.op} is no kernel that Ordain knows; "
                "it is taken to write only its output argument"
            )
        for each in reader.widened.values():
            reader.trace.assumption(
                f"line {each.line}: {each.op} is taken for all of its input, "
                "so a race on it may concern other bytes than its own"
            )
    return reader.trace.build()


def _not_modelled(program: list[Instruction]) -> Iterator[str]:
    for each in program:
        if each.calls or (each.op in ORDERING and each.module != program[0].module):
            yield f"line {each.line}: {each.op} involves a submodule, and those are not modelled"
        elif each.elsewhere:
            yield f"line {each.line}: {each.op} has a target_id, and several targets are not modelled"


def _returned(program: list[Instruction]) -> set[str]:
    """The names that `@return` takes, directly or through instructions that pass their arguments on."""
    names: set[str] = set()
    for each in reversed(program):
        if each.op == "@return" or (each.name in names and each.op in _PASSING):
            names.update(each.args)
    return names


class _Reader:
    def __init__(self, file: str, returned: set[str], streams: bool) -> None:
        self.trace = TraceBuilder(file, "migraphx")
        self._returned, self._streams = returned, streams
        self._values: dict[str, _Value] = {}
        self._buffers: set[str] = set()
        self._stream = "0"
        self.busy: set[str] = set()
        """The streams that run kernels."""
        self.new_kernels: dict[str, Instruction] = {}
        """The first use of each device operator that is not in the table."""
        self.widened: dict[str, Instruction] = {}
        """The first view of each kind that picks a part of its input, where it is not known which."""
        self._strangers: set[str] = set()

    def add(self, each: Instruction) -> None:
        if each.name in self._values:
            raise InputError(f"{each.name} is defined twice")
        for name in each.args:
            if name not in self._values:
                raise InputError(f"{name!r} is not defined on an earlier line")
        args = [self._values[name] for name in each.args]
        self._values[each.name] = self._value(each, args)._replace(tensor=each.tensor)

    def _value(self, each: Instruction, args: list[_Value]) -> _Value:
        trace, site = self.trace, Site(self.trace.file, each.line)
        match each.op:
            case "gpu::set_stream":
                self._stream = str(each.number("stream"))
            case "gpu::record_event":
                trace.record(self._stream, str(each.number("event")), site)
            case "gpu::wait_event":
                trace.wait(self._stream, str(each.number("event")), site=site)
            case "hip::sync_stream":
                trace.synchronize(self._stream, site=site)
                return _viewed(each, args) if args else self._fresh(each)
            case "@return":
                # The caller waits for the current stream only, so the results must be ready on it.
                made = [name for arg in args for name in arg.makers]
                trace.op(each.op, self._stream, [*made, *(arg.place for arg in args)], site=site)
            case "load":
                return _loaded(each, args)
            case "reshape" if len(args) == 2:
                return self._kernel(each, args)
            case "as_shape" if args and _may_leave(each, args[0]):
                self._stranger(each, args)
            case op if op in VIEWS and args:
                view = _viewed(each, args)
                if op in _SELECTING and view.start is None:
                    self.widened.setdefault(op, each)
                return view
            case "hip::copy_to_gpu" if len(args) == 1:
                return args[0]
            case "hip::copy_from_gpu" if len(args) == 1:
                return self._kernel(each, [*args, self._fresh(each)])
            case op if is_source(op):
                pass
            case op if args and is_on_device(op) and not each.calls:
                if op not in KERNELS:
                    self.new_kernels.setdefault(op, each)
                return self._kernel(each, args)
            case _:
                self._stranger(each, args)
        return self._fresh(each)

    def _stranger(self, each: Instruction, args: list[_Value]) -> None:
        """What is no kernel, such as an operator that runs on the host. No race is blamed on it."""
        if each.op not in self._strangers:
            self._strangers.add(each.op)
            if self._streams or (is_on_device(each.op) and not each.calls):
                self.trace.gap(f"line {each.line}: {each.op} is not modelled")
            else:
                self.trace.assumption(
                    f"line {each.line}: {each.op} is taken to run in order on the one stream"
                )
            self.trace.line = each.line
        reads = [] if self._streams else [arg.place for arg in args]
        self.trace.op(each.op, self._stream, reads, site=Site(self.trace.file, each.line))

    def _fresh(self, each: Instruction) -> _Value:
        buffer = each.attribute("id") or each.name
        size = each.tensor.bytes if each.tensor else None
        if each.op == "hip::hip_allocate_memory" and size is not None and buffer not in self._buffers:
            self.trace.buffer(buffer, [size])
        self._buffers.add(buffer)
        return _Value(buffer, buffer, 0, size)

    def _kernel(self, each: Instruction, args: list[_Value]) -> _Value:
        position = each.number("output_arg", -1)
        if not -len(args) <= position < len(args):
            raise InputError(f"output_arg is {position}, but there are {len(args)} arguments")
        spare = workspace(each.op, len(args))
        scratch = [] if spare is None else [args[spare].place]
        written = {position % len(args), (position if spare is None else spare) % len(args)}
        output, args = args[position], [arg for k, arg in enumerate(args) if k not in written]
        self.busy.add(self._stream)
        makers = (each.name,) if each.name in self._returned else ()
        reads, symbol = [arg.place for arg in args], each.attribute("symbol_name")
        name = f"{each.op}::{symbol}" if symbol else each.op
        self.trace.op(
            name,
            self._stream,
            reads,
            [output.place, *scratch, *makers],
            site=Site(self.trace.file, each.line),
        )
        return output._replace(makers=makers)


def _loaded(each: Instruction, args: list[_Value]) -> _Value:
    offset, end = each.number("offset"), each.number("end")
    if len(args) != 1:
        raise InputError("load takes one argument")
    if end < offset:
        raise InputError(f"this load ends at {end}, before its offset {offset}")
    (base,) = args
    if base.start is None:
        return base
    length = max(end - offset, each.tensor.bytes if each.tensor else 0)  # a kernel goes by the shape
    start, stop = base.start + offset, base.start + offset + length
    return _Value(base.buffer, Box(base.buffer, (start,), (stop,)), start, stop, makers=base.makers)


def _may_leave(each: Instruction, base: _Value) -> bool:
    """Whether a new shape may reach bytes that its input does not hold."""
    grows = each.tensor and base.tensor and each.tensor.bytes > base.tensor.bytes
    return bool(grows) or isinstance(base.place, Window)


def _viewed(each: Instruction, args: list[_Value]) -> _Value:
    """A view stands for all of its input, unless it is a slice or a step whose bytes the printout tells."""
    base = args[0]._replace(makers=tuple(dict.fromkeys(name for arg in args for name in arg.makers)))
    whole, part = base.tensor, each.tensor
    vague = base._replace(start=None)
    if each.op not in ("slice", "step"):
        return base if whole and part and whole.bytes == part.bytes else vague
    axes, starts = (each.numbers("axes"), each.numbers("starts")) if each.op == "slice" else ((0,), (0,))
    if len(args) > 1 or not (whole and part and axes and starts) or base.start is None or base.stop is None:
        return vague
    if len(axes) != len(starts) or not all(-len(whole.lens) <= axis < len(whole.lens) for axis in axes):
        return vague
    firsts = (max(0, k + whole.lens[axis] * (k < 0)) * whole.strides[axis] for axis, k in zip(axes, starts))
    start = base.start + whole.item * sum(firsts)
    if start + part.bytes > base.stop:
        return vague
    strides = (*(stride * part.item for stride in part.strides), 1)
    return base._replace(place=Window(base.buffer, start, (*part.lens, part.item), strides), start=start)
