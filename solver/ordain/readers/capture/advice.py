"""Suggestions for the findings of a capture, in PyTorch's terms."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from ordain.model.trace import HOST
from ordain.model.verdict import Finding, Instance


class Buffer(NamedTuple):
    kind: str
    """That of its block, or "reused" for memory that passes from one tensor to the next."""
    tensor: str
    successor: str = ""
    home: str = ""


@dataclass(frozen=True)
class Advice:
    buffers: Mapping[str, Buffer]

    def __call__(self, finding: Finding) -> str | None:
        if finding.rule == "unrecorded_wait":
            return (
                "PyTorch skips a wait on an event that was never recorded; call record() first,"
                " or allow unrecorded_wait if that is meant"
            )
        if finding.rule != "race" or len(finding.instances) != 2 or finding.element is None:
            return None
        first, second = finding.instances
        buffer = self.buffers.get(finding.element.buffer)
        if buffer is None:
            return None
        earlier, later = _stream(first.stream), _stream(second.stream)
        between = f"before line {second.line}"
        if first.file != second.file or first.line < second.line:
            between = f"after {_place(first, second)} and {between}"
        if second.stream == HOST:
            return (
                f"a copy with non_blocking=True goes on after it returns; call `{earlier}.synchronize()`"
                f" {between}, or record an event after the copy and call its synchronize()"
            )
        if buffer.kind != "reused":
            return f"call `{later}.wait_stream({earlier})` {between}"
        if first.stream == buffer.home:
            return (
                f"`{buffer.successor}` may get memory that {earlier} is still using;"
                f" call `{later}.wait_stream({earlier})` after allocating it and before line {second.line}"
            )
        return (
            f"call `{buffer.tensor}.record_stream({earlier})` before the tensor is freed,"
            f" or keep it until after `{_stream(buffer.home)}.wait_stream({earlier})`"
        )


def _stream(name: str) -> str:
    return "torch.cuda.default_stream()" if name == "default" else name


def _place(instance: Instance, other: Instance) -> str:
    same = instance.file == other.file
    return f"line {instance.line}" if same else f"{os.path.basename(instance.file)}:{instance.line}"
