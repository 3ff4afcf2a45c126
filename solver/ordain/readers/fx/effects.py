"""The order that side effects impose on an fx graph. Only a call whose effects are known may move."""

from __future__ import annotations

import operator
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any

import torch
from torch.export._unlift import GuardsFn
from torch.fx import GraphModule, Node

from ordain.readers.fx.effect import GENERATOR, OPAQUE, SETTINGS, WORLD, Effect, recorded, storages
from ordain.readers.fx.functions import function_effect, gives_list, is_tensor
from ordain.readers.fx.layers import is_intercepted, layer_effect

# Higher-order operators that do no more than their bodies do.
_WRAPPERS = frozenset(
    {"cond", "while_loop", "map_impl", "scan", "associative_scan", "flex_attention", "invoke_subgraph"}
    | {"wrap", "wrap_with_set_grad_enabled", "wrap_with_autocast", "tag_activation_checkpoint"}
)


class Effects:
    """Each value may lie in a set of places. A write to one keeps its order with every other use of it."""

    def __init__(self, module: GraphModule, nodes: Sequence[Node]) -> None:
        self._module, self._nodes = module, nodes
        self.effects = list(_effects(module, nodes))
        self.after: list[tuple[int, ...]] = [()] * len(nodes)
        """For each node, the earlier ones that it must follow."""
        self.volatile = self._volatile()
        """The attributes that a call may bind to another value, so that fetching one is a step of its own."""
        self._places: dict[Node, frozenset[Hashable]] = {}
        self._joined: dict[Hashable, Hashable] = {}
        self._written: set[Hashable] = set()
        if any(effect.writes for effect in self.effects):
            self._locate()
            self._order()

    def is_steady(self, index: int) -> bool:
        """Whether a node neither has an effect nor sees one, so that it could run at any time."""
        effect = self.effects[index]
        return not self._written or (
            not effect.writes
            and self._written.isdisjoint(self.places([SETTINGS, self._nodes[index], *effect.reads]))
        )

    def places(self, given: Iterable[Hashable]) -> set[Hashable]:
        """Where values lie, with one name for all the places that may have become one."""
        return {self._leader(place) for each in given for place in self._places.get(each, (each,))}

    def _leader(self, place: Hashable) -> Hashable:
        while place in self._joined:
            place = self._joined[place]
        return place

    def _join(self, given: Iterable[Hashable]) -> None:
        places = self.places(given)
        leader = OPAQUE if OPAQUE in places else next(iter(places), None)
        self._joined.update(dict.fromkeys(places - {leader}, leader))

    def _volatile(self) -> set[int]:
        calls = (n for n, effect in zip(self._nodes, self.effects) if effect.opaque and n.op == "call_module")
        owners = {id(inner) for call in calls for inner in self._module.get_submodule(call.target).modules()}
        return {
            index
            for index, node in enumerate(self._nodes)
            if node.op == "get_attr"
            and id(_attribute(self._module, node.target.rpartition(".")[0])) in owners
        }

    def _locate(self) -> None:
        sequences: set[Node] = set()
        for node, effect in zip(self._nodes, self.effects):
            shares: Iterable[Hashable] = effect.shares
            if _rearranges(node, sequences):
                shares = node.all_input_nodes
                sequences.add(node)
            elif (
                isinstance(recorded(node), list | tuple | dict)
                or effect.sequence
                or _is_nested(node, sequences)
            ):
                sequences.update(() if is_tensor(node) else [node])
            if node.op == "get_attr":
                value = _attribute(self._module, node.target)
                shares = (id(value), *storages(value))
            elif node.op == "placeholder":
                shares = tuple(storages(recorded(node)))
            # What may be a view needs no place of its own: all its aliases have its source's too.
            self._places[node] = frozenset(self.places(shares) or [(node,)])
            # An opaque call may keep what it is given, and hand out that or anything in the module.
            self._join([OPAQUE, node, *node.all_input_nodes] if effect.opaque else effect.joins)
        if any(effect.opaque for effect in self.effects):
            self._join([OPAQUE, *storages(self._module), *(self._nodes[index] for index in self.volatile)])

    def _order(self) -> None:
        writer: dict[Hashable, int] = {}
        readers: dict[Hashable, list[int]] = {}
        for index, (node, effect) in enumerate(zip(self._nodes, self.effects)):
            if not node.op.startswith("call") and index not in self.volatile:
                continue
            writes = self.places(effect.writes)
            reads = self.places([SETTINGS, *effect.reads, *node.all_input_nodes])
            earlier = {writer[place] for place in reads | writes if place in writer}
            earlier.update(reader for place in writes for reader in readers.pop(place, ()))
            self.after[index] = tuple(sorted(earlier))
            writer.update(dict.fromkeys(writes, index))
            for place in reads - writes:
                readers.setdefault(place, []).append(index)
        self._written = set(writer)


def _effects(module: GraphModule, nodes: Iterable[Node]) -> Iterator[Effect]:
    """A call that neither changes nor shares anything vouches for every other of the same form."""
    harmless: dict[Hashable, Effect] = {}
    for node in nodes:
        if (effect := harmless.get(form := _form(node))) is None:
            effect = effect_of(module, node)
            if form and not (effect.writes or effect.shares or effect.reads or effect.joins):
                harmless[form] = effect
        yield effect


def _form(node: Node) -> Hashable:
    """All that a function's effect depends on, where its arguments are only values and plain numbers."""
    if node.op != "call_function":
        return None
    form: list[Any] = [id(node.target), *node.kwargs]
    for argument in (*node.args, *node.kwargs.values()):
        if isinstance(argument, Node) and argument.op != "get_attr":
            form.append(type(recorded(argument)))
        elif argument is None or type(argument) in (bool, int, float):
            form.append((type(argument), argument))
        else:
            return None
    return tuple(form)


def effect_of(module: GraphModule, node: Node) -> Effect:
    if not node.op.startswith("call"):
        return Effect()
    held = [_attribute(module, n.target) for n in node.all_input_nodes if n.op == "get_attr"]
    others = [value for value in held if not isinstance(value, torch.Tensor)]
    if isinstance(node.target, torch._ops.HigherOrderOperator) and node.target.name() in _WRAPPERS:
        return _bodies_effect(node, others) if others else OPAQUE
    if others:
        return OPAQUE
    if node.op != "call_module":
        return function_effect(node)
    callee = module.get_submodule(node.target)
    if type(callee) is GuardsFn:  # how an exported program checks its inputs' shapes
        return Effect()
    return _bodies_effect(node, [callee]) if isinstance(callee, GraphModule) else layer_effect(node, callee)


def _bodies_effect(node: Node, bodies: Sequence[Any]) -> Effect:
    """A body that writes any tensor is taken to write all that it can reach."""
    if not all(isinstance(body, GraphModule) and not is_intercepted(body) for body in bodies):
        return OPAQUE
    inner = [effect_of(body, each) for body in bodies for each in body.graph.nodes]
    if any(effect.opaque or effect.joins for effect in inner):
        return OPAQUE
    written = {place for effect in inner for place in effect.writes}
    states = written & {GENERATOR, WORLD, SETTINGS}
    reached = (*node.all_input_nodes, *storages(list(bodies)))
    return Effect(
        writes=(*states, *(reached if written - states else ())),
        shares=reached,
        reads=reached,
        reshapes=any(effect.reshapes for effect in inner),
        sequence=True,
    )


def _rearranges(node: Node, sequences: set[Node]) -> bool:
    """Whether it may join, repeat or slice sequences of tensors, as in `a.split(2) + b.split(2)`."""
    if len(node.args) != 2 or is_tensor(node):
        return False
    first, second = (
        isinstance(a, list | tuple) or (isinstance(a, Node) and a in sequences) for a in node.args
    )
    if node.target in (operator.getitem, "__getitem__"):
        return first and isinstance(node.args[1], slice | Node)
    if node.target in (operator.add, "__add__"):
        return first and second
    return node.target in (operator.mul, "__mul__", "__rmul__") and first != second


def _is_nested(node: Node, sequences: set[Node]) -> bool:
    """Whether it is an item that may be a sequence again. Those of PyTorch's operators are not."""
    if node.target is not operator.getitem or not isinstance(source := node.args[0], Node):
        return False
    return source in sequences and not gives_list(source)


def _attribute(module: GraphModule, path: str) -> Any:
    return operator.attrgetter(path)(module) if path else module
