"""torch.fx graphs and exported programs as graphs."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cache
from typing import Any

import torch
from torch.fx import GraphModule, Node
from torch.fx.passes.shape_prop import TensorMetadata

from ordain.model.errors import InputError, nearest
from ordain.model.graph import GraphData, Operator, Tensor
from ordain.readers.fx import roles
from ordain.readers.fx.effect import SETTINGS, recorded
from ordain.readers.fx.effects import Effects, effect_of
from ordain.readers.fx.functions import gives_list, is_tensor, short_name

_CALLS = ("call_function", "call_method", "call_module")


def module_of(model: Any) -> GraphModule:
    return model.graph_module if isinstance(model, torch.export.ExportedProgram) else model


def graph_of(model: Any, defines: Mapping[str, int | str] | None = None, fold: bool = True) -> GraphData:
    """Operator `i` is the `i`th of `graph.nodes`. Without `fold`, no call counts as constant.

    Placeholders, attributes and the output compute nothing. Nor does a `getitem` that takes a tuple
    apart: its value is one of the outputs of the call that made the tuple.
    """
    module = module_of(model)
    nodes = list(module.graph.nodes)
    effects = Effects(module, nodes)
    weights = _weights(model)
    symbols = _symbols(nodes, defines or {})
    operators, tensors, constants = [], [], set[str]()
    for index, node in enumerate(nodes):
        op_type, *aliases = type_names(module, node)
        op = None
        made: list[Node] = []
        if node.op in _CALLS and not _is_part(node):
            made = [part for part in parts_of(node) if not _is_tuple(part)] if _is_tuple(node) else [node]
            inputs = tuple([source.name for source in node.all_input_nodes])
            steady = fold and constants.issuperset(inputs) and effects.is_steady(index)
            outputs = tuple([part.name for part in made])
            op = Operator(node.name, op_type, inputs, outputs, effects.after[index], steady, tuple(aliases))
        elif index in effects.volatile:
            made, steady = [node], False
            op = Operator(node.name, op_type, (), (node.name,), effects.after[index])
        elif node.op in ("placeholder", "get_attr"):
            made = [node]
            steady = (node.op == "get_attr" or node.name in weights) and effects.is_steady(index)
        for part in made:
            tensor = _sized(part, symbols)
            if steady:
                tensor = replace(tensor, constant=True)
                constants.add(part.name)
            tensors.append(tensor)
        operators.append(op or Operator(node.name, op_type, constant=True, aliases=tuple(aliases)))
    given = (n.name for n, op in zip(nodes, operators) if n.op in ("placeholder", "get_attr") and op.constant)
    if any(tensor.bytes for tensor in tensors):
        operators = list(_with_roles(module, nodes, operators, tensors, effects))
    return GraphData(
        tuple(operators),
        tuple(tensors),
        tuple(name for name in given if name not in constants),
        tuple(source.name for node in nodes if node.op == "output" for source in node.all_input_nodes),
        type(module).__name__,
    )


def _with_roles(
    module: GraphModule, nodes: list[Node], operators: list[Operator], tensors: list[Tensor], effects: Effects
) -> Iterator[Operator]:
    position = {node.name: index for index, node in enumerate(nodes)}
    fixed = {tensor.name for tensor in tensors if tensor.constant}
    sized = {t.name for t in tensors if t.bytes is not None and is_tensor(nodes[position[t.name]])}
    for index, (node, op) in enumerate(zip(nodes, operators)):
        if op.constant or not (op.inputs and op.outputs):
            yield op
            continue
        steady = effects.is_steady(index) and all(effects.is_steady(position[name]) for name in op.inputs)
        unknown = [name for name in op.inputs if name not in fixed]
        if steady and (not unknown or (roles.measures(node, op.op_type) and sized.issuperset(unknown))):
            fixed.update(op.outputs)
            yield replace(op, static=True)
            continue
        view = steady and roles.is_view(node, op.op_type)
        rows = roles.along_rows(module, node, op.op_type, nodes[position[op.outputs[0]]])
        yield replace(op, view=view, along_rows=rows) if view or rows else op


def parts_of(node: Node) -> Iterator[Node]:
    """The `getitem` nodes that take its result apart, which have to stay with it."""
    stack = [node]
    while stack:
        if _is_tuple(top := stack.pop()):
            yield from top.users
            stack.extend(top.users)


def type_names(module: GraphModule, node: Node) -> tuple[str, ...]:
    """A node's type, as `add` or `Conv2d`, and then its longer spellings."""
    if node.op == "call_module":
        kind: Any = type(module.get_submodule(node.target))
        return spellings(kind)
    return spellings(node.target) if node.op in _CALLS else (node.op,)


@cache
def spellings(target: Any) -> tuple[str, ...]:
    """The names of a function, an operator or a class of module, from the shortest to the most exact."""
    name = short_name(target)
    if isinstance(target, str):
        return (name,)
    if isinstance(target, torch._ops.OpOverload):
        return (*spellings(target.overloadpacket), f"torch.ops.{target}", str(target))
    if isinstance(target, torch._ops.OpOverloadPacket):
        return (name, f"torch.ops.{target}", str(target))
    home = getattr(target, "__module__", None) or "torch"
    home = "torch.nn" if home.startswith("torch.nn.modules") else home
    home = {"_operator": "operator", "torch._C._nn": "torch.nn.functional"}.get(home, home)
    return (name, f"{home}.{name}")


def is_known(name: str) -> bool:
    """Whether PyTorch has an operator, a function, a method or a module of this name."""
    homes = (torch, torch.nn, torch.nn.functional, torch.Tensor, torch.ops.aten, operator)
    words = name.removeprefix("torch.ops.").split(".")
    last = words[1] if words[0] == "aten" and len(words) > 1 else words[-1]
    return last.isidentifier() and any(hasattr(home, last) for home in homes)


def _is_getitem(node: Node) -> bool:
    return (
        node.target is operator.getitem and isinstance(node.args[1], int) and len(node.all_input_nodes) == 1
    )


def _is_tuple(node: Node) -> bool:
    """As torch.fx decides it, by its users, unless its recorded value says that it is a tensor."""
    if not node.users or not all(map(_is_getitem, node.users)) or node.op not in _CALLS:
        return False
    return not is_tensor(node) and (recorded(node) is not None or gives_list(node) or _keeps_shape(node))


def _keeps_shape(node: Node) -> bool:
    """Whether nothing up to its last use can change its items, so that they may be taken early."""
    module, last, later = node.graph.owning_module, max(node.users), node.next
    own = effect_of(module, node)
    while later is not last:
        effect = effect_of(module, later)
        if SETTINGS in effect.writes or (effect.reshapes and (own.shares or own.opaque)):
            return False
        later = later.next
    return True


def _is_part(node: Node) -> bool:
    return _is_getitem(node) and _is_tuple(node.all_input_nodes[0])


def _weights(model: Any) -> set[str]:
    if not isinstance(model, torch.export.ExportedProgram):
        return set()
    signature = model.graph_signature
    changed = {*signature.buffers_to_mutate.values(), *signature.parameters_to_mutate.values()}
    return {s.arg.name for s in signature.input_specs if s.target is not None and s.target not in changed}


def _symbols(nodes: list[Node], defines: Mapping[str, int | str]) -> dict[str, int]:
    known = {name for node in nodes for name in _sized(node, {}).needs} if defines else set()
    for name, value in defines.items():
        if name not in known:
            raise InputError(f"the graph has no symbolic dimension {name!r}{nearest(name, known)}")
        if not isinstance(value, int) or value < 0:
            raise InputError(f"the dimension {name} must be a whole number, not {value!r}")
    return {name: int(value) for name, value in defines.items()}


def _sized(node: Node, symbols: Mapping[str, int]) -> Tensor:
    value = recorded(node)
    if value is None and not issubclass(node.meta.get("type", torch.Tensor), torch.Tensor):
        return Tensor(node.name, 0)  # ShapeProp saw a value that holds no tensor
    size = _bytes(value) if value is not None or "val" in node.meta else None
    if size is None or isinstance(size, int):
        return Tensor(node.name, size)
    size = size.subs({symbol: symbols[symbol.name] for symbol in size.free_symbols if symbol.name in symbols})
    needs = tuple(sorted(symbol.name for symbol in size.free_symbols))
    return Tensor(node.name, None if needs else int(size), needs=needs)


def _bytes(value: Any) -> Any:
    """An integer, or a sympy expression in the symbolic dimensions. Numbers and shapes weigh nothing."""
    if isinstance(value, torch.Tensor | TensorMetadata):
        lengths = (n.node.expr if isinstance(n, torch.SymInt) else n for n in value.shape)
        return math.prod(lengths) * value.dtype.itemsize
    if isinstance(value, dict | list | tuple):
        return sum(map(_bytes, value.values() if isinstance(value, dict) else value))
    return 0
