"""The best partition of a graph, within the time that there is."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice

from ordain.algebra.rules import Rule, RuleSet
from ordain.analyses.fuse.results import BY_BYTES, Fusion, Mode
from ordain.analyses.fuse.rules import finding
from ordain.analyses.fuse.verify import broken
from ordain.engines.partition import cores, posing, reduce
from ordain.engines.partition.patterns import orders_groups
from ordain.engines.partition.problem import CUT, Best, Problem
from ordain.engines.partition.relations import Nodes
from ordain.engines.partition.search import improve
from ordain.model.digraph import classes
from ordain.model.errors import UndecidedError, ViolationError
from ordain.model.graph import GraphData
from ordain.model.graph_folding import Folded
from ordain.model.progress import publish, remaining
from ordain.model.verdict import Finding

_NAMED = 5  # tensors in one message


class NoPartitionError(ViolationError):
    """No partition satisfies the rules. Every one breaks them in one of the ways in `findings`."""

    findings: tuple[Finding, ...] = ()


def best_fusion(
    graph: GraphData, supported: Collection[int], mode: Mode, ruleset: RuleSet, checks: int | None = None
) -> Fusion:
    """Stops at the caller's deadline or, what is the same on every machine, after `checks` turns of work."""
    return Task(Nodes(graph, supported), mode, ruleset.rules).solve(checks, publish)


@dataclass(frozen=True)
class Task:
    nodes: Nodes
    mode: Mode
    rules: Sequence[Rule]

    @cached_property
    def problem(self) -> Problem:
        return posing.pose(self.nodes, self.rules, self.mode in BY_BYTES)

    def solve(self, checks: int | None = None, report: Callable[[Fusion], None] | None = None) -> Fusion:
        self.unsized()
        best = self.search(Best(self.problem), checks, report)
        if best.labels is not None:
            return self.result(best)
        if not best.settled:
            raise UndecidedError("the search stopped before it found a legal partition, or that none exists")
        reasons = self.reasons(self.blank()) or ()
        lines = ["no partition satisfies the rules", *(f"{r.rule}: {r.message}" for r in reasons)]
        error = NoPartitionError("; ".join(lines))
        error.findings = reasons
        raise error

    def search(
        self, best: Best, checks: int | None = None, report: Callable[[Fusion], None] | None = None
    ) -> Best:
        reported, due = (math.inf, 0.0), 0.0
        for _ in islice(improve(best), checks):
            if best.settled or not remaining():
                break
            now = time.monotonic()
            if report and best.labels is not None and (best.cost, best.lower) != reported and now >= due:
                report(self.result(best))
                # Reports may take a tenth of the time.
                reported, due = (best.cost, best.lower), now + 10 * (time.monotonic() - now)
        return best

    def blank(self) -> Best:
        """A start for `reasons`, in which no rule is taken for granted."""
        return Best(posing.pose(self.nodes, self.rules, self.mode in BY_BYTES, assume_joined=False))

    def reasons(self, best: Best, pinned: tuple[int, int] | None = None) -> tuple[Finding, ...] | None:
        """Why no legal partition has a pair together. None where `best` got one, or the time ran out."""
        work = cores.refute(best, pinned)
        try:
            while remaining():
                next(work)
        except StopIteration as done:
            if done.value is not None:
                return tuple(finding(self.nodes, _as_reason(rule), witness) for rule, witness in done.value)
        return None

    def unfused(self) -> Fusion:
        """Each operator by itself, for a limit that came before anything else was found."""
        best = Best(self.problem)
        if best.offer(range(len(self.nodes))):
            raise UndecidedError("the time limit came before a legal partition was found")
        return self.result(best)

    def result(self, best: Best) -> Fusion:
        nodes, labels = self.nodes, best.labels
        assert labels is not None
        if (fault := next(broken(nodes, self.rules, labels), None)) or best.lower > best.cost:
            what = f"{fault.rule}: {fault.message}" if fault else "a bound above its own partition"
            raise UndecidedError(f"the search went wrong, which is a bug in Ordain ({what})")
        members = (group for label, group in classes(labels).items() if nodes.supported[label])
        steps = nodes.graph.steps([[nodes.index[node] for node in group] for group in members])
        groups = [step for step in steps if step.group is not None]
        return Fusion(
            mode=self.mode,
            groups=tuple(step.operators for step in groups),
            inputs=tuple(step.inputs for step in groups),
            outputs=tuple(step.outputs for step in groups),
            order=tuple(index for step in steps for index in step.operators),
            cost=int(best.cost),
            lower_bound=int(best.lower),
            _graph=nodes.graph,
            chain=tuple(nodes.index[node] for node in best.chain),
            unsized=self.unsized(),
        )

    def unsized(self) -> tuple[str, ...]:
        """The tensors of unknown size, which is an error unless they cross whatever the partition."""
        graph = self.nodes.graph
        nets = posing.nets(self.nodes) if self.mode in BY_BYTES else {}
        unknown = tuple(name for name in nets if graph.tensor[name].bytes is None)
        kinds = reduce.prune(self.problem).kinds if unknown else {}
        if needed := [name for name in unknown if all(kinds[edge] != CUT for edge in nets[name].edges)]:
            dimensions = sorted({dimension for name in needed for dimension in graph.tensor[name].needs})
            remedy = "give it in bytes with --size TENSOR=BYTES"
            if dimensions:
                remedy = "give the symbolic dimensions values: " + " ".join(f"-D {d}=..." for d in dimensions)
            raise graph.error(f"the size of {listing(needed)} cannot be inferred; {remedy}")
        return unknown


def with_views(fusion: Fusion, folding: Folded) -> Fusion:
    """The partition of a folded graph, with each view in its place."""
    if not folding.views:
        return fusion
    views = (tuple(filter(folding.views.__contains__, folding.with_views(group))) for group in fusion.groups)
    steps = folding.graph.steps(fusion.groups)
    used = (index for step in steps for index in folding.with_views(step.operators))
    return replace(fusion, views=tuple(views), order=tuple(dict.fromkeys([*used, *folding.source.order])))


def _as_reason(rule: Rule) -> Rule:
    message = "groups would wait for each other, unless all these were in one"
    return replace(rule, message=message) if orders_groups(rule) else rule


def listing(names: Sequence[str]) -> str:
    more = f" and {len(names) - _NAMED} more" if len(names) > _NAMED else ""
    return ", ".join(map(repr, names[:_NAMED])) + more
