"""Why two operators are not in one group."""

from __future__ import annotations

import time
from dataclasses import replace

from ordain.algebra.expr import apply
from ordain.algebra.rules import Rule
from ordain.analyses.fuse.results import BY_BYTES, Explanation
from ordain.analyses.fuse.rules import instance
from ordain.analyses.fuse.search import Task
from ordain.engines.partition.problem import Best
from ordain.engines.partition.relations import SAME_GROUP, only
from ordain.model.errors import Position, UndecidedError
from ordain.model.progress import publish, remaining, watching
from ordain.model.verdict import Finding


def explain(task: Task, first: int, second: int) -> Explanation:
    nodes, graph = task.nodes, task.nodes.graph
    names = (graph.operators[first].name, graph.operators[second].name)
    both = " and ".join(names)
    if first == second:
        raise graph.error(f"name two different operators, not {names[0]} twice")
    reasons = _ungroupable(task, first) + _ungroupable(task, second)
    if reasons:
        return Explanation(names, "impossible", f"{both} cannot share a group", reasons)
    a, b = nodes.number[first], nodes.number[second]
    example = task.blank()
    if (core := task.reasons(example, (a, b))) is not None:
        return Explanation(names, "impossible", f"{both} cannot share a group", core)
    if example.labels is None:
        raise UndecidedError(f"the time limit came before it was known whether {both} can share a group")
    possible = Explanation(
        names, "possible", f"{both} can share a group; the time limit came before the cost"
    )
    publish(possible)

    with watching(deadline=time.monotonic() + remaining() / 2):
        free = task.solve()
    if any(first in group and second in group for group in free.groups):
        return Explanation(names, "fused", f"{both} are in one group", (), free.cost, free.cost)
    pin = Rule(
        "together",
        "forbid",
        apply("difference", apply("product", only(a), only(b)), SAME_GROUP),
        Position(""),
    )
    pinned = replace(task, rules=(*task.rules, pin))
    together = Best(pinned.problem, lower=free.lower_bound)
    together.offer(example.labels)
    pinned.search(together)
    cost = pinned.result(together).cost
    unit = "bytes crossing" if task.mode in BY_BYTES else "groups"
    found = replace(possible, cost=free.cost, cost_together=cost)
    if together.lower > free.cost:
        least = f"{cost:,}" if together.settled else f"at least {int(together.lower):,}"
        message = f"{both} can share a group, but that takes {least} {unit} instead of {free.cost:,}"
        return replace(found, answer="costlier", message=message)
    if free.optimal and cost == free.cost:
        message = (
            f"{both} can share a group at no cost: another partition with {cost:,} {unit} has them in one"
        )
        return replace(found, answer="tie", message=message)
    return found


def _ungroupable(task: Task, index: int) -> tuple[Finding, ...]:
    graph = task.nodes.graph
    operator = graph.operators[index]
    if operator.constant and operator.view:
        rule, fault = "constant_operator", "is a view, so it goes with whatever reads it"
    elif operator.constant:
        rule, fault = "constant_operator", "computes nothing from the inputs, so it is in no group"
    elif not task.nodes.supported[task.nodes.number[index]]:
        rule, fault = "unsupported_operator", f"is unsupported ({operator.op_type})"
    else:
        return ()
    return (Finding(rule, (instance(graph, index),), f"{operator.name} {fault}"),)
