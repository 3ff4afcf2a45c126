"""What each operator of c10d reads, writes, sends and receives. Their schemas mark no writes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import torch
import torch.distributed as dist
from torch import Tensor

from ordain.readers.capture.faults import refuse
from ordain.readers.capture.memory import tensors

_invoke = torch._C.ScriptMethod.__call__  # a capture replaces it
Parts = Mapping[int, Sequence[Tensor]]
"""Tensors by the rank in the group that they go to, or come from."""


@dataclass
class Call:
    name: str
    details: Sequence[str] = ()
    """What the calls that meet must agree on."""
    reads: list[Tensor] = field(default_factory=list)
    writes: list[Tensor] = field(default_factory=list)
    sends: Parts = field(default_factory=dict)
    receives: Parts = field(default_factory=dict)
    reduction: str = ""
    """With one, the parts that arrive are combined in the same tensors."""
    action: Literal["send", "recv", "collective"] = "collective"
    peer: int = 0
    tag: int = 0
    factor: Any = 1
    """What PREMUL_SUM multiplies by."""


def call_of(operator: str, given: dict[str, Any], rank: int, size: int) -> Call | None:
    """None for an operator that is not known. Call it with PyTorch's modes off, as it makes views."""
    lists = [value for value in given.values() if isinstance(value, Tensor | list)]
    first, second = (tensors(value) for value in [*lists, [], []][:2])
    root = given.get("root_rank", 0)
    op = dist.ReduceOp.RedOpType(_invoke(given["reduce_op"].op)).name if "reduce_op" in given else ""
    how, at = [op.lower()], [f"root {root}"]
    at_root = rank == root

    def each(parts: list[Tensor]) -> Parts:
        return dict.fromkeys(range(size), parts)

    def apiece(parts: list[Tensor]) -> Parts:
        if len(parts) != size:
            refuse(ValueError(f"{operator} needs a tensor for each of {size} ranks, and has {len(parts)}"))
        return {peer: [part] for peer, part in enumerate(parts)}

    match operator:
        case "allreduce_" | "allreduce_coalesced_":
            return Call("all_reduce", [sizes(first), *how], first, first, each(first), each(first), op)
        case "reduce_":
            receives = each(first) if at_root else {}
            return Call(
                "reduce", [sizes(first), *how, *at], first, first * at_root, {root: first}, receives, op
            )
        case "broadcast_" if at_root:
            return Call("broadcast", [sizes(first), *at], first, [], each(first))
        case "broadcast_":
            return Call("broadcast", [sizes(first), *at], [], first, {}, {root: first})
        case "allgather_":
            even = len({part.numel() for part in first}) == 1  # it is then the same call as on one tensor
            details = [sizes(second if even else first)]
            return Call("all_gather", details, second, first, each(second), apiece(first))
        case "allgather_coalesced_":
            return Call("all_gather", [sizes(second)], second, first, each(second), dict(enumerate(lists[0])))
        case "_allgather_base_" | "allgather_into_tensor_coalesced_":
            return Call("all_gather", [sizes(second)], second, first, each(second), _cut(first, second, size))
        case "reduce_scatter_":
            details = [sizes(first if len({part.numel() for part in second}) == 1 else second), *how]
            return Call("reduce_scatter", details, second, first, apiece(second), each(first), op)
        case "_reduce_scatter_base_" | "reduce_scatter_tensor_coalesced_":
            sends = _cut(second, first, size)
            return Call("reduce_scatter", [sizes(first), *how], second, first, sends, each(first), op)
        case "gather_":
            receives = apiece(first) if at_root else {}
            return Call("gather", [sizes(second), *at], second, first, {root: second}, receives)
        case "scatter_":
            sends = apiece(second) if at_root else {}
            return Call("scatter", [sizes(first), *at], second, first, sends, {root: first})
        case "alltoall_":
            return Call("all_to_all", [], second, first, apiece(second), apiece(first))
        case "alltoall_base_":
            sends = apiece(_split(second[0], given["input_split_sizes"], size))
            receives = apiece(_split(first[0], given["output_split_sizes"], size))
            return Call("all_to_all", [], second, first, sends, receives)
        case "barrier":
            return Call("barrier")
        case "send":
            peer, tag = given["dst"], given["tag"]
            return Call("message", [sizes(first)], first, [], {peer: first}, {}, "", "send", peer, tag)
        case "recv_":
            peer, tag = given["src"], given["tag"]
            return Call("message", [sizes(first)], [], first, {}, {peer: first}, "", "recv", peer, tag)
    return None


def sizes(parts: Sequence[Tensor]) -> str:
    return " + ".join(f"{part.numel()} {str(part.dtype).removeprefix('torch.')}" for part in parts)


def _cut(wholes: list[Tensor], parts: list[Tensor], size: int) -> Parts:
    for whole, part in zip(wholes, parts):
        if whole.numel() != size * part.numel() or whole.dtype != part.dtype:
            refuse(ValueError(f"{sizes([whole])} are not {size} times {sizes([part])}"))
        if not whole.is_contiguous():
            refuse(ValueError("Tensors must be contiguous"))
    rows = [whole.view(size, whole.numel() // size) for whole in wholes]
    return {peer: [row[peer] for row in rows] for peer in range(size)}


def _split(whole: Tensor, lengths: list[int], size: int) -> list[Tensor]:
    if sum(lengths) != len(whole) if lengths else len(whole) % size:
        refuse(RuntimeError("Split sizes doesn't match total dim 0 size"))
    return list(torch.split(whole, lengths or [len(whole) // size] * size))
