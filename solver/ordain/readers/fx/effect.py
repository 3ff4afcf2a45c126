"""What one call may do besides computing its result."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn
from torch.fx import Node
from torch.fx.node import map_arg
from torch.utils._pytree import tree_leaves

GENERATOR = "the random generators"
WORLD = "what is printed, and which assertion fails first"
SETTINGS = "global state, such as grad mode and autocast, which every call reads"

Places = tuple[Hashable, ...]
"""Storages, the states above, and nodes, each of which stands for wherever its value lies."""


@dataclass(frozen=True)
class Effect:
    writes: Places = ()
    shares: Places = ()
    """What its result may be, or be a view of."""
    reads: Places = ()
    """Besides its arguments."""
    joins: Places = ()
    """What may be one memory from here on, as after `a.set_(b)`."""
    reshapes: bool = False
    """It may change a tensor's shape or strides, or what a container holds."""
    sequence: bool = False
    """Its result may be a tuple or a list."""
    opaque: bool = False


OPAQUE = Effect(writes=(SETTINGS,), reshapes=True, sequence=True, opaque=True)
"""A call whose effects are not known. As it writes what every call reads, no call moves past it."""


def nodes_in(*arguments: Any) -> tuple[Node, ...]:
    found: list[Node] = []
    map_arg(arguments, found.append)
    return tuple(found)


def recorded(node: Node) -> Any:
    """The value that tracing or `ShapeProp` left on a node, or None."""
    meta = node.meta
    return meta.get("val", meta.get("example_value", meta.get("tensor_meta")))


def storages(value: Any) -> Iterator[Hashable]:
    """The memory that a tensor, a container or a module holds."""
    for leaf in tree_leaves(value):
        if isinstance(leaf, nn.Module):
            for inner in leaf.modules():
                plain = [held for held in vars(inner).values() if isinstance(held, torch.Tensor)]
                yield from storages([*inner._parameters.values(), *inner._buffers.values(), *plain])
        elif isinstance(leaf, torch.Tensor):
            if nn.parameter.is_lazy(leaf) or not torch._C._has_storage(leaf):
                yield id(leaf)
            else:
                yield leaf.untyped_storage()._cdata
