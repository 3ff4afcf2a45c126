"""The engine and the rules for one trace."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

from ordain.algebra.rules import RuleOptions, RuleSet, load_with_values
from ordain.algebra.vocabulary import STEPS
from ordain.engines.indexed.engine import Engine
from ordain.engines.indexed.steps import Steps
from ordain.model.facts import Sort
from ordain.model.trace import TraceData


class _Tuples(Mapping[str, tuple[Sort, int]]):
    """Every step has a tuple name, so these are made only for a rule that uses one."""

    def __init__(self, trace: TraceData) -> None:
        self._trace = trace

    @cached_property
    def _table(self) -> dict[str, tuple[Sort, int]]:
        steps = Steps(self._trace)
        kinds: list[tuple[Sort, int]] = [("instance", 0)] * steps.size
        kinds += [("cell", len(steps.shape(array))) for array in steps.existing_arrays()]
        return dict(zip(steps.tuple_names, kinds))

    def __getitem__(self, name: str) -> tuple[Sort, int]:
        return self._table[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._table)

    def __len__(self) -> int:
        return len(self._table)


class _Stages:
    def __init__(self, trace: TraceData, tuples: _Tuples) -> None:
        self._names, self._tuples = trace.names, tuples

    def __contains__(self, name: object) -> bool:
        return name in self._names or self._tuples.get(str(name), ("cell",))[0] == "instance"

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


def engine_for(trace: TraceData) -> Engine:
    return Engine(trace, _solver)


def _solver(terms: Sequence[tuple[int, int, int]], total: int) -> list[int] | None:
    from ordain.regions.diophantine import Unknown, solve

    return solve([Unknown(*term) for term in terms], total)


def trace_rules(trace: TraceData, options: RuleOptions | None) -> RuleSet:
    tuples = _Tuples(trace)
    vocabulary = STEPS.with_actors(forward=True) if trace.hosts else STEPS
    file, vocabulary = (
        ("actors.rules", vocabulary.with_phases()) if trace.run else ("streams.rules", vocabulary)
    )
    vocabulary = replace(vocabulary, stages=_Stages(trace, tuples), tuples=tuples)
    return load_with_values(file, vocabulary, options or RuleOptions(), bool(trace.wanted))
