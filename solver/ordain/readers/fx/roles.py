"""Which fx calls only measure a tensor, which are views, and which work along rows."""

from __future__ import annotations

from typing import Any

import torch
from torch.fx import GraphModule, Node

from ordain.model.graph import reduces_rows
from ordain.readers.fx.effect import recorded
from ordain.readers.fx.functions import is_tensor

_MEASURES = frozenset({"sym_size", "sym_numel", "size", "numel", "dim"})
# With nothing written in place, a copy is as good as its source.
_RESHAPES = frozenset(
    {"view", "_unsafe_view", "reshape", "flatten", "unflatten", "squeeze", "unsqueeze", "expand", "alias"}
    | {"broadcast_to", "detach", "contiguous", "clone", "Flatten", "Unflatten", "Identity"}
)
_VIEWS = _RESHAPES | frozenset(
    {"t", "transpose", "permute", "movedim", "swapaxes", "select", "slice", "narrow", "diagonal"}
    | {"split", "split_with_sizes", "chunk", "unbind"}
)
_SOFTMAX = frozenset({"softmax", "_softmax", "_safe_softmax", "Softmax"})


def measures(node: Node, op_type: str) -> bool:
    """Whether its result follows from the shape of its first argument."""
    return op_type in _MEASURES or (op_type == "getattr" and node.args[1] in ("shape", "ndim"))


def is_view(node: Node, op_type: str) -> bool:
    if not (node.args and isinstance(node.args[0], Node) and is_tensor(node.args[0])):
        return False
    if op_type == "getitem":
        indices = node.args[1] if isinstance(node.args[1], tuple) else (node.args[1],)
        return all(index is None or index is ... or isinstance(index, int | slice) for index in indices)
    return op_type in _VIEWS or (op_type == "getattr" and node.args[1] in ("T", "mT"))


def along_rows(module: GraphModule, node: Node, op_type: str, result: Node) -> bool:
    if not (node.args and (before := _shape(node.args[0])) and (after := _shape(result))):
        return False
    if op_type in _SOFTMAX:
        dim = node.args[1] if node.args[1:] else node.kwargs.get("dim")
        dim = module.get_submodule(node.target).dim if node.op == "call_module" else dim
        return dim in (-1, len(before) - 1)
    if is_view(node, op_type):
        return op_type in _RESHAPES and before[-1] == after[-1]
    return reduces_rows(before, after)


def _shape(node: Any) -> tuple[Any, ...] | None:
    """Symbolic lengths are expressions, as comparing them themselves would add guards to the program."""
    if not (isinstance(node, Node) and is_tensor(node)):
        return None
    return tuple(n.node.expr if isinstance(n, torch.SymInt) else n for n in recorded(node).shape)
