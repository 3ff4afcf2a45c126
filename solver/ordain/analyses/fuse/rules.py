"""The rules of each mode, and their violations in the model's own names."""

from __future__ import annotations

from collections.abc import Sequence

from ordain.algebra.rules import Rule, RuleOptions, RuleSet, load_rules
from ordain.engines.partition.patterns import orders_groups
from ordain.engines.partition.relations import Nodes, vocabulary
from ordain.model.errors import InputError, nearest
from ordain.model.graph import GraphData
from ordain.model.verdict import Element, Finding, Instance, word

_FILES = {
    "connected": "fusion_connected.rules",
    "any": "fusion.rules",
    "kernel": "fusion_kernel.rules",
    "transformer": "fusion_transformer.rules",
}


def fusion_rules(graph: GraphData, mode: str, options: RuleOptions | None = None) -> RuleSet:
    if mode not in _FILES:
        raise InputError(
            f"the mode is connected, any, kernel or transformer, not {mode!r}{nearest(str(mode), _FILES)}"
        )
    return load_rules([_FILES[mode]], vocabulary(graph), options)


def instance(graph: GraphData, index: int) -> Instance:
    return Instance(graph.operators[index].name, 0, (index,), file=graph.file, number=index)


def finding(nodes: Nodes, rule: Rule, witness: Sequence[int]) -> Finding:
    """A violation in words. The witness is as `FiniteEvaluator.witnesses` gives it."""
    graph, expr = nodes.graph, rule.expr
    sorts = [expr.source or expr.target, *[expr.target] * (len(witness) - 1)]
    parties = [
        instance(graph, nodes.index[number]) if sort == "instance" else Element(graph.tensors[number].name)
        for sort, number in zip(sorts, witness)
    ]
    instances = tuple(dict.fromkeys(party for party in parties if isinstance(party, Instance)))
    element = next((party for party in parties if isinstance(party, Element)), None)
    if rule.form == "forbid":
        return Finding(
            rule.name, instances, word(rule.message, rule.name, instances, element), rule.kind, element
        )
    names = list(map(str, parties))
    if rule.form == "at_most":
        default, detail = f"{names[0]} is related to more than {rule.limit}", ", ".join(names[1:])
    else:
        default = "there is a cycle"
        detail = _group_cycle(nodes, witness) if orders_groups(rule) else " -> ".join([*names, names[0]])
    head = word(rule.message, rule.name, instances, element) if rule.message else default
    return Finding(rule.name, instances, f"{head}: {detail}", element=element)


def _group_cycle(nodes: Nodes, cycle: Sequence[int]) -> str:
    operators = [nodes.graph.operators[nodes.index[node]] for node in cycle]
    text = operators[0].name
    for position, node in enumerate([*cycle[1:], cycle[0]], 1):
        operator = operators[position % len(cycle)]
        source = nodes.index[cycle[position - 1]]
        linked = source in operator.after or set(operators[position - 1].outputs) & set(operator.inputs)
        text += f" -> {operator.name}" if linked else f", in one group with {operator.name}"
        text += "" if nodes.supported[node] else f" ({operator.op_type}, unsupported)"
    return text
