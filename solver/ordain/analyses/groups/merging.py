"""Trying merges against the rules."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ordain.algebra.expr import Expr, base, parts
from ordain.algebra.rules import Rule, RuleOptions, RuleSet, load_rules
from ordain.algebra.vocabulary import Vocabulary, by_name
from ordain.analyses.groups.domains import Placement
from ordain.engines.finite import FiniteEvaluator, Rows, bits, relation_of, set_of
from ordain.model.digraph import shortest_path
from ordain.model.errors import InputError
from ordain.model.stages import StageModel
from ordain.model.verdict import Instance, word

_RELATIONS = ("same_group", "feeds", "depends", "same_domain", "reordered")

Labels = tuple[int, ...]
"""A grouping: for each stage, the first of its group."""


@dataclass(frozen=True)
class Refusal:
    """Why two stages' groups may not merge: a rule that the merged group would break."""

    stages: tuple[str, str]
    rule: str
    message: str
    culprits: tuple[str, ...]
    """The stages that break it, which may be other members of their groups."""
    condition: str | None = None
    """For unequal domains, the parameter values at which they are equal."""

    def to_json(self) -> dict[str, Any]:
        return {**vars(self), "stages": list(self.stages), "culprits": list(self.culprits)}


def group_rules(model: StageModel, options: RuleOptions | None = None) -> RuleSet:
    relations = by_name(base(name, "instance", "instance") for name in _RELATIONS)
    return load_rules(["groups.rules"], Vocabulary(relations, stages={s.name for s in model.stages}), options)


def merged(labels: Labels, a: int, b: int) -> Labels:
    both = (labels[a], labels[b])
    return tuple(min(both) if label in both else label for label in labels)


def grouped(model: StageModel, rules: RuleSet, labels: Labels) -> Labels:
    """Merges along links, in order, until no merge of two linked groups is allowed."""
    before = None
    while labels != before:
        before = labels
        for a, b in model.links:
            if labels[a] != labels[b] and not any(_violations(model, rules, merged(labels, a, b), a)):
                labels = merged(labels, a, b)
    return labels


def refusals(model: StageModel, rules: RuleSet, labels: Labels, a: int, b: int) -> Iterator[Refusal]:
    names = [stage.name for stage in model.stages]
    trial = merged(labels, a, b)
    for rule, witness in _violations(model, rules, trial, a):
        culprits = tuple(names[number] for number in witness)
        message, condition = (
            word(rule.message, rule.name, tuple(Instance(name, 0) for name in culprits), None),
            None,
        )
        used = {part.leaf.name for part in parts(rule.expr)}
        if rule.form == "acyclic":
            stops = (
                "+".join(n for n, own in zip(names, trial) if own == trial[k]) for k in (*witness, witness[0])
            )
            message += f": {' -> '.join(stops)}"
        elif "reordered" in used and (case := model.reordered.get((witness[0], witness[-1]))):
            message += f": {case}"
        elif "same_domain" in used:
            match = Placement([model.stages[witness[0]], model.stages[witness[-1]]], model.context).match(
                0, 1
            )
            known = f"which are equal only when {match.when}" if match.when else "which are never equal"
            condition = match.condition
            message += "" if match else f", {known if condition else 'or may, as one is not known exactly'}"
        yield Refusal((names[a], names[b]), rule.name, message, culprits, condition)


def _violations(
    model: StageModel, rules: RuleSet, labels: Labels, member: int
) -> Iterator[tuple[Rule, tuple[int, ...]]]:
    """Each rule that is broken at the group of `member`, with a witness. Faults elsewhere are not its own."""
    evaluator = FiniteEvaluator({"instance": len(labels)}, lambda expr: _base(model, labels, expr))
    group = [number for number, label in enumerate(labels) if label == labels[member]]
    for rule in rules.rules:
        if rule.form == "acyclic":
            successors = [list(bits(evaluator.row(rule.expr, number))) for number in range(len(labels))]
            paths = (shortest_path(successors.__getitem__, start, start) for start in group)
            witnesses: Iterator[tuple[int, ...]] = (tuple(path[:-1]) for path in paths if path)
        else:
            witnesses = (witness for witness in evaluator.witnesses(rule) if set(witness) & set(group))
        if witness := next(witnesses, None):
            yield rule, witness


def _base(model: StageModel, labels: Labels, expr: Expr) -> Rows:
    match expr.leaf.name:
        case "same_group":
            return _equivalence(labels)
        case "same_domain":
            return _equivalence(model.alike)
        case "stage":
            return set_of(number for number, stage in enumerate(model.stages) if stage.name in expr.leaf.args)
        case "feeds":
            return relation_of(model.links)
        case "depends":
            return relation_of(model.depends)
        case "reordered":
            return relation_of(model.reordered)
    raise InputError("rules on stages cannot use relations in isl notation")


def _equivalence(labels: Labels) -> Rows:
    members: dict[int, int] = defaultdict(int)
    for number, label in enumerate(labels):
        members[label] |= 1 << number
    return {number: members[label] for number, label in enumerate(labels)}
