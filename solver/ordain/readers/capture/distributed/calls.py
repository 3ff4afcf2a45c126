"""What each operator of c10d reads, writes, sends and receives. Their schemas mark no writes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import torch
import torch.distributed as dist
from torch import Tensor

from ordain.readers.capture.faults import refuse
from ordain.readers.capture.memory import storage_of, tensors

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
    is_direct: bool = True
    """Whether NCCL is given these very tensors. PyTorch copies a list to or from a flat one."""

    def sent_meanwhile(self, rank: int) -> list[Tensor]:
        """What is read while the results are written. Only a rank's own part may be in place."""
        if not self.is_direct or self.name not in ("all_gather", "reduce_scatter", "all_to_all"):
            return []
        own = zip(self.sends[rank], self.receives[rank])
        in_place = {id(sent) for sent, got in own if _same_memory(sent, got)}
        return list(
            {id(t): t for parts in self.sends.values() for t in parts if id(t) not in in_place}.values()
        )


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
            return Call("all_gather", details, second, first, each(second), apiece(first), is_direct=False)
        case "allgather_coalesced_":
            details, receives = [sizes(second)], dict(enumerate(lists[0]))
            return Call("all_gather", details, second, first, each(second), receives, is_direct=False)
        case "_allgather_base_" | "allgather_into_tensor_coalesced_":
            return Call("all_gather", [sizes(second)], second, first, each(second), _cut(first, second, size))
        case "reduce_scatter_":
            details = [sizes(first if len({part.numel() for part in second}) == 1 else second), *how]
            return Call(
                "reduce_scatter", details, second, first, apiece(second), each(first), op, is_direct=False
            )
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


def for_nccl(call: Call) -> None:
    """Refuses what NCCL refuses. It moves bytes, so the ranks must also agree on the order of the axes."""
    if call.reduction in ("BAND", "BOR", "BXOR"):
        refuse(ValueError(f"Cannot use ReduceOp.{call.reduction} with NCCL"))
    if call.name in ("all_reduce", "reduce", "broadcast", "message"):
        for tensor in call.reads or call.writes:
            if not tensor.is_contiguous():
                axes = [axis for axis in range(tensor.dim()) if tensor.size(axis) > 1]
                order = sorted(axes, key=tensor.stride, reverse=True)
                if not tensor.permute(*order, *set(range(tensor.dim())) - set(axes)).is_contiguous():
                    refuse(ValueError("Tensors must be non-overlapping and dense"))
                call.details = [*call.details, f"axes in memory as {tuple(order)}"]


def _same_memory(one: Tensor, other: Tensor) -> bool:
    places = {(id(storage_of(t)), t.storage_offset() * t.itemsize, t.nbytes) for t in (one, other)}
    return len(places) == 1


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
