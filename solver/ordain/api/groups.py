"""`ordain.groups`, `ordain.Stage` and `ordain.StageGraph`."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Iterator, ValuesView
from functools import cached_property
from typing import Any

from ordain.analyses.groups.build import describe, from_nest, from_stages
from ordain.analyses.groups.domains import Placement
from ordain.analyses.groups.merging import Labels, Refusal, group_rules, grouped, merged, refusals
from ordain.api.inputs import Names, Paths, rule_options
from ordain.api.limits import limited_or_undecided
from ordain.api.loaded import schedule_of
from ordain.model.digraph import adjacency, topological
from ordain.model.errors import InputError, ViolationError, nearest
from ordain.model.stages import DomainMatch, StageModel
from ordain.model.verdict import JSON_VERSION
from ordain.readers.load import Defines
from ordain.readers.steps import read_steps
from ordain.reports.groups import as_dot


class Stage:
    """A computation over a `domain`, whose points a `transform` moves into the coordinates of its loops.

    Both are in isl notation. The name may be left out where the domain's tuple has one. An input is a
    stage, its name, or a map that says which of its points are used: `"{ [i] -> blur[i + 1] }"`.
    """

    def __init__(
        self,
        name: Any = None,
        domain: Any = None,
        transform: Any = None,
        inputs: Any = (),
    ) -> None:
        if name is not None and "{" in str(name):  # Stage(domain, transform, inputs)
            if domain is not None and transform is not None:
                inputs, transform = transform, None
            name, domain, transform = None, name, transform if domain is None else domain
        if domain is None:
            raise InputError('a stage needs a domain, as in Stage("blur", "[N] -> { [i] : 0 <= i < N }")')
        listed = inputs if isinstance(inputs, Iterable) and not isinstance(inputs, str) else [inputs]
        self._inputs = tuple(_name(given) for given in listed if given is not None)
        self._described = describe(
            None if name is None else str(name),
            str(domain),
            None if transform is None else str(transform),
            self._inputs,
        )

    @property
    def name(self) -> str:
        return self._described.data.name

    @property
    def domain(self) -> str:
        return self._described.data.domain

    @property
    def transform(self) -> str:
        return self._described.data.transform

    @property
    def inputs(self) -> tuple[str, ...]:
        return self._inputs

    def __repr__(self) -> str:
        return f"Stage({self.name!r}, {self.domain!r}, {self.transform!r}, inputs={self.inputs!r})"


_Links = Iterable[tuple[Stage | str, Stage | str]] | None


class StageGraph:
    """Stages, the links between them, and a grouping, which starts with each stage alone.

    It never changes: `merge` and `grouped` return new graphs. A stage goes by its name or its `Stage`.
    """

    def __init__(
        self,
        stages: Iterable[Stage],
        links: _Links = (),
        *,
        context: Any = None,
        rules: Paths = None,
        allow: Names = None,
        deny: Names = None,
    ) -> None:
        given, pairs = list(stages), list(links or ())
        if not all(isinstance(stage, Stage) for stage in given):
            raise InputError("stages is a list of ordain.Stage; for a program, use StageGraph.of(program)")
        if not all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in pairs):
            raise InputError("each link is a pair: the producer, then the consumer")
        extra = [(_name(a), _name(b)) for a, b in pairs]
        model = from_stages([s._described for s in given], extra, None if context is None else str(context))
        self._start(model, rules, allow, deny)

    def _start(self, model: StageModel, rules: Paths, allow: Names, deny: Names) -> None:
        self._model, self._rules = model, group_rules(model, rule_options(rules, allow, deny))
        self._labels: Labels = tuple(range(len(model.stages)))

    @classmethod
    def of(
        cls,
        program: Any,
        *,
        apply: str | None = None,
        defines: Defines | None = None,
        include_dirs: Paths = (),
        rules: Paths = None,
        allow: Names = None,
        deny: Names = None,
    ) -> StageGraph:
        """The graph of a program's statements. Steps to `apply`, or an `ordain.Schedule`, give transforms."""
        graph = cls.__new__(cls)
        nest = schedule_of(program, defines, include_dirs)._then(*read_steps(apply or ""))._nest
        graph._start(from_nest(nest), rules, allow, deny)
        return graph

    @cached_property
    def stages(self) -> tuple[str, ...]:
        """The names, in the order in which a group runs its members."""
        return tuple(stage.name for stage in self._model.stages)

    @property
    def links(self) -> tuple[tuple[str, str], ...]:
        return tuple((self.stages[a], self.stages[b]) for a, b in self._model.links)

    @property
    def groups(self) -> tuple[tuple[str, ...], ...]:
        """In an order in which they can run, where no cycle forbids one."""
        labels = self._labels
        edges = {(labels[a], labels[b]) for a, b in self._model.depends if labels[a] != labels[b]}
        order = dict.fromkeys((*topological(adjacency(len(labels), edges)), *labels))
        return tuple(self.group_of(self.stages[first]) for first in order if labels[first] == first)

    @property
    def apart(self) -> tuple[Refusal, ...]:
        """For each linked pair in different groups, every rule that merging those groups would break."""
        pairs = dict.fromkeys(tuple(sorted(link)) for link in self._model.links)
        return tuple(refusal for a, b in pairs for refusal in self.why_apart(self.stages[a], self.stages[b]))

    @property
    def assumptions(self) -> tuple[str, ...]:
        return self._model.assumptions

    @property
    def reason(self) -> str | None:
        """What the input has that is not modelled. With any, the groups may not be safe."""
        return "; ".join(self._model.gaps) or None

    def linked(self, first: Stage | str, second: Stage | str) -> bool:
        """Whether either stage is an input of the other. `links` has the directions."""
        a, b = self._number(first), self._number(second)
        return (a, b) in self._model.links or (b, a) in self._model.links

    def same_domain(self, first: Stage | str, second: Stage | str) -> DomainMatch:
        """Whether the transformed domains are equal, tuple names aside, and for which parameters."""
        numbers = dict.fromkeys((self._number(first), self._number(second)))
        return Placement([self._model.stages[k] for k in numbers], self._model.context).match(
            0, len(numbers) - 1
        )

    def group_of(self, stage: Stage | str) -> tuple[str, ...]:
        own = self._labels[self._number(stage)]
        return tuple(name for name, label in zip(self.stages, self._labels) if label == own)

    def why_apart(self, first: Stage | str, second: Stage | str) -> tuple[Refusal, ...]:
        """The rules that merging two stages' groups would break; none where it may be done, or has been."""
        a, b = self._number(first), self._number(second)
        together = self._labels[a] == self._labels[b]
        return () if together else tuple(refusals(self._model, self._rules, self._labels, a, b))

    def merge(self, first: Stage | str, second: Stage | str, *, force: bool = False) -> StageGraph:
        """With two stages' groups as one, linked or not. A broken rule is a ViolationError, unless forced."""
        if not force and (broken := self.why_apart(first, second)):
            raise ViolationError("\n".join(f"{refusal.rule}: {refusal.message}" for refusal in broken))
        return self._with(merged(self._labels, self._number(first), self._number(second)))

    def grouped(self) -> StageGraph:
        """With linked stages' groups merged for as long as the rules allow."""
        return self._with(grouped(self._model, self._rules, self._labels))

    def to_json(self) -> dict[str, Any]:
        model = self._model
        extras = {
            "reason": self.reason,
            "assumptions": list(self.assumptions),
            "file": model.file,
            "name": model.name,
        }
        return {
            "version": JSON_VERSION,
            "groups": [list(group) for group in self.groups],
            "stages": [
                {
                    "name": stage.name,
                    "line": stage.line,
                    "domain": stage.domain,
                    "transform": stage.transform,
                    "inputs": [a for a, b in self.links if b == stage.name],
                }
                for stage in model.stages
            ],
            "links": [list(link) for link in self.links],
            "apart": [refusal.to_json() for refusal in self.apart],
            **{key: value for key, value in extras.items() if value},
        }

    def to_dot(self) -> str:
        """The graph for Graphviz: a box around each group, and the rules on the links between groups."""
        return as_dot(self.to_json())

    def __repr__(self) -> str:
        return f"<StageGraph {' | '.join(', '.join(group) for group in self.groups)}>"

    def _with(self, labels: Labels) -> StageGraph:
        graph = copy.copy(self)
        graph._labels = labels
        return graph

    def _number(self, stage: Stage | str) -> int:
        if (name := _name(stage)) not in self.stages:
            raise InputError(f"there is no stage {name!r}{nearest(name, self.stages)}")
        return self.stages.index(name)


def groups(
    source: Any,
    links: _Links = (),
    *,
    context: Any = None,
    apply: str | None = None,
    defines: Defines | None = None,
    include_dirs: Paths = (),
    rules: Paths = None,
    allow: Names = None,
    deny: Names = None,
    timeout: float | None = None,
) -> StageGraph:
    """The stage graph of a program, of a list of stages with extra `links`, or as given; grouped."""
    how: dict[str, Any] = {"rules": rules, "allow": allow, "deny": deny}
    listed = isinstance(source, list | tuple | Iterator | ValuesView)
    if ((links or context) and not listed) or (
        (apply or defines) and (listed or isinstance(source, StageGraph))
    ):
        raise InputError("links and context go with a list of stages; apply and defines go with a program")

    def work() -> StageGraph:
        if isinstance(source, StageGraph):
            graph = source._with(source._labels)
            if any(how.values()):
                graph._rules = group_rules(graph._model, rule_options(**how))
            return graph.grouped()
        if listed:
            return StageGraph(source, links, context=context, **how).grouped()
        return StageGraph.of(source, apply=apply, defines=defines, include_dirs=include_dirs, **how).grouped()

    return limited_or_undecided(work, timeout)


def _name(stage: Any) -> str:
    return stage.name if isinstance(stage, Stage) else str(stage)
