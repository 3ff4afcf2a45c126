"""The order that in-place operators and other side effects impose on an fx graph."""

from __future__ import annotations

import inspect
import operator
from collections.abc import Hashable, Iterator, Sequence
from functools import cache
from typing import Any

import torch
from torch import nn
from torch.fx import GraphModule, Node
from torch.fx.node import _side_effectful_functions, map_arg

_IN_PLACE = frozenset(
    {"setitem", "delitem", "setattr", "iadd", "isub", "imul", "itruediv", "ifloordiv", "imod", "ipow"}
    | {"iand", "ior", "ixor", "ilshift", "irshift", "imatmul"}
)
# Composite operators and Python's own have no schema that says whether the result is new.
_FRESH = frozenset(
    {"linear", "matmul", "conv1d", "conv2d", "conv3d", "conv_transpose1d", "conv_transpose2d", "softmax"}
    | {"log_softmax", "layer_norm", "group_norm", "batch_norm", "max_pool2d", "adaptive_avg_pool2d", "sum"}
    | {"mean", "add", "sub", "mul", "truediv", "floordiv", "pow", "neg", "size", "dim", "numel", "item"}
)
# These may give back their argument's memory, although their schemas do not say so.
_SILENT_VIEWS = frozenset(
    {"_unsafe_view", "unsafe_split", "unsafe_split_with_sizes", "conj_physical", "resize_as", "resize"}
)
_NORMS = frozenset({"batch_norm", "native_batch_norm", "_batch_norm_impl_index", "instance_norm"})
_DROPOUTS = (nn.modules.dropout._DropoutNd, nn.RReLU, nn.MultiheadAttention, nn.RNNBase)
_FRESH_MODULES = ("activation", "batchnorm", "conv", "instancenorm", "normalization", "pooling", "sparse")
_MODES = frozenset({"_set_grad_enabled", "set_grad_enabled", "_enter_autocast", "_exit_autocast"})

_GENERATOR, _WORLD, _MODE = "the random generator", "the world", "autograd's and autocast's state"


def short_name(target: Any) -> str:
    target = getattr(target, "overloadpacket", target)
    return target if isinstance(target, str) else getattr(target, "__name__", type(target).__name__)


class Effects:
    """Each value may lie in a set of places. A write to one keeps its order with every other use of it."""

    def __init__(self, module: GraphModule, nodes: Sequence[Node]) -> None:
        self._module, self._nodes = module, nodes
        self._places: dict[Node, frozenset[Hashable]] = {}
        self._sequences: set[Node] = set()
        self._written: set[Hashable] = set()
        self.after: list[tuple[int, ...]] = [()] * len(nodes)
        """For each node, the earlier ones that it must follow."""
        changes = [(list(self._changed(node)), list(self._state_changed(node))) for node in nodes]
        self._writers = {index for index, (values, state) in enumerate(changes) if values or state}
        if not self._writers:
            return
        writer: dict[Hashable, int] = {}
        readers: dict[Hashable, list[int]] = {}
        for index, (node, (values, state)) in enumerate(zip(nodes, changes)):
            if _gives_sequence(node) or self._rearranges(node):
                self._sequences.add(node)
            self._places[node] = self._locate(node, values)
            if not node.op.startswith("call"):
                continue
            writes = set(state).union(*(self._places[value] for value in values))
            reads = {_MODE, *self._state(node)}.union(*(self._places[n] for n in node.all_input_nodes))
            earlier = {writer[place] for place in reads | writes if place in writer}
            earlier.update(reader for place in writes for reader in readers.pop(place, ()))
            self.after[index] = tuple(sorted(earlier))
            writer.update(dict.fromkeys(writes, index))
            for place in reads - writes:
                readers.setdefault(place, []).append(index)
        self._written = set(writer)

    def is_steady(self, index: int) -> bool:
        """Whether a node neither has an effect nor sees one, so that it could run at any time."""
        if not self._writers:
            return True
        node = self._nodes[index]
        untouched = self._written.isdisjoint([_MODE, *self._places[node], *self._state(node)])
        return untouched and index not in self._writers

    def _submodule(self, node: Node) -> Any:
        return self._module.get_submodule(node.target) if node.op == "call_module" else None

    def _changed(self, node: Node) -> Iterator[Node]:
        """The arguments that it may write."""
        if not node.op.startswith("call"):
            return
        name, first = short_name(node.target), node.args[:1] or tuple(node.kwargs.values())[:1]
        changed: list[Any] = [node.kwargs.get("out")]
        if node.op == "call_module":
            inner = self._submodule(node).modules()
            changed += node.args if any(map(_writes_input, inner)) else ()
        elif isinstance(node.target, torch._ops.OpOverload):
            for position, formal in enumerate(node.target._schema.arguments):
                if formal.alias_info is not None and formal.alias_info.is_write:
                    changed += [*node.args[position : position + 1], node.kwargs.get(formal.name)]
        elif isinstance(node.target, torch._ops.HigherOrderOperator):
            bodies = (n for n in node.all_input_nodes if n.op == "get_attr")
            changed += (
                node.args if any(_writes_input(_attribute(self._module, n.target)) for n in bodies) else ()
            )
        elif _is_in_place(name) or _argument(node, "inplace"):
            changed += first
        if name in _NORMS and (_argument(node, "training") or _argument(node, "use_input_stats")):
            changed += [_argument(node, "running_mean"), _argument(node, "running_var")]
        found: list[Node] = []
        map_arg(changed, found.append)
        yield from found

    def _state(self, node: Node) -> list[Hashable]:
        """The parameters and buffers of the module that it calls."""
        module = self._submodule(node)
        return [] if module is None else [_storage(t) for t in (*module.parameters(), *module.buffers())]

    def _state_changed(self, node: Node) -> Iterator[Hashable]:
        if node.op == "call_module":
            for inner in self._submodule(node).modules():
                if inner.training:
                    yield from map(_storage, inner.buffers(recurse=False))
                    yield from [_GENERATOR] if isinstance(inner, _DROPOUTS) else []
        elif node.op.startswith("call"):
            name = short_name(node.target)
            if name in _MODES:
                yield _MODE
            elif node.op == "call_function" and (
                node.target is print or node.target in _side_effectful_functions
            ):
                yield from [] if _is_in_place(name) else [_WORLD]
            if _is_random(name) and not _is_switched_off(node):
                yield _GENERATOR

    def _rearranges(self, node: Node) -> bool:
        """Whether it joins, repeats or slices a sequence of tensors, as in `a.split(2) + b.split(2)`."""
        slices = node.target is operator.getitem and isinstance(node.args[1], slice)
        return (slices or node.target in (operator.add, operator.mul)) and not self._sequences.isdisjoint(
            node.all_input_nodes
        )

    def _locate(self, node: Node, changed: Sequence[Node]) -> frozenset[Hashable]:
        if not node.op.startswith("call"):
            value = _attribute(self._module, node.target) if node.op == "get_attr" else node.meta.get("val")
            return frozenset([_storage(value) if isinstance(value, torch.Tensor) else node])
        if node.op == "call_module":
            module = self._submodule(node)
            fresh = type(module) is nn.Linear or type(module).__module__.split(".")[-1] in _FRESH_MODULES
        else:
            fresh = _is_fresh(node.target) and not self._rearranges(node)
        if changed and (fresh or _is_in_place(short_name(node.target))):
            shared, own = changed, [] if len(changed) == 1 else [node]
        else:
            shared, own = [] if fresh else node.all_input_nodes, [node]
        return frozenset(own).union(*(self._places[source] for source in shared))


def _attribute(module: GraphModule, path: str) -> Any:
    for name in path.split("."):
        module = getattr(module, name)
    return module


def _storage(tensor: Any) -> Hashable:
    return tensor.untyped_storage()._cdata if tensor.layout == torch.strided else id(tensor)


def _writes_input(module: Any) -> bool:
    if isinstance(module, GraphModule):
        return bool(Effects(module, list(module.graph.nodes))._writers)
    return getattr(module, "inplace", False) is True


def _is_in_place(name: str) -> bool:
    if name.startswith("__"):
        return name.strip("_") in _IN_PLACE
    return name in _IN_PLACE or (name.endswith("_") and name not in ("and_", "or_", "not_", "is_"))


def _argument(node: Node, name: str) -> Any:
    """What a call passes for a parameter, by keyword or by position; None if nothing."""
    if name in node.kwargs:
        return node.kwargs[name]
    return dict(zip(_parameters(node.target), node.args)).get(name)


@cache
def _parameters(target: Any) -> list[str]:
    if inspect.isfunction(target):
        return list(inspect.signature(target).parameters)
    overloads = _overloads(target)
    return [formal.name for formal in overloads[0]._schema.arguments] if overloads else []


def _overloads(target: Any) -> list[Any]:
    """The ATen operators that a call may come to. A function from outside PyTorch has none."""
    if isinstance(target, torch._ops.OpOverload):
        return [target]
    if not isinstance(target, str) and not _is_standard(target):
        return []
    packet = getattr(torch.ops.aten, short_name(target), None)
    if not isinstance(packet, torch._ops.OpOverloadPacket):
        return []
    return [getattr(packet, overload) for overload in packet.overloads()]


def _gives_sequence(node: Node) -> bool:
    if isinstance(node.meta.get("val"), list | tuple):
        return True
    return node.op in ("call_function", "call_method") and _returns_list(node.target)


@cache
def _returns_list(target: Any) -> bool:
    """Whether every operator that a call may come to gives a list, as `split` does."""
    overloads = [op for op in _overloads(target) if op._schema.returns]
    return bool(overloads) and all(isinstance(op._schema.returns[0].type, torch.ListType) for op in overloads)


def _is_standard(target: Any) -> bool:
    return (getattr(target, "__module__", None) or "torch").split(".")[0] in ("torch", "_operator")


@cache
def _is_random(name: str) -> bool:
    seeded = any(torch.Tag.nondeterministic_seeded in op.tags for op in _overloads(name))
    return seeded or "dropout" in name


def _is_switched_off(node: Node) -> bool:
    """Whether a call that may draw random numbers is told not to."""
    if "attention" in short_name(node.target):
        return not _argument(node, "dropout_p")
    return any(_argument(node, switch) is False for switch in ("train", "training"))


@cache
def _is_fresh(target: Any) -> bool:
    """Whether its result is sure to share no memory with its arguments."""
    if short_name(target) in _FRESH and (isinstance(target, str) or _is_standard(target)):
        return True
    overloads = [op for op in _overloads(target) if not any(formal.is_out for formal in op._schema.arguments)]
    tensors = [op for op in overloads if any("Tensor" in str(result.type) for result in op._schema.returns)]
    return bool(tensors) and not any(map(_may_alias, tensors))


def _may_alias(op: Any) -> bool:
    if short_name(op) in _SILENT_VIEWS or any(result.alias_info for result in op._schema.returns):
        return True
    dispatched = torch._C._dispatch_has_kernel(op.name())
    composite = not dispatched or op.has_kernel_for_dispatch_key(
        torch._C.DispatchKey.CompositeImplicitAutograd
    )
    return composite and torch.Tag.pointwise not in op.tags
