"""`ordain.plan`, and the descriptions that a `PlanRepository` takes."""

from __future__ import annotations

import hashlib
import math
import os
import time
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Any, ClassVar, Literal

from ordain.algebra.rules import RuleSet
from ordain.api.cache import CacheOption, caching
from ordain.api.inputs import Names, Paths, is_path, rule_options
from ordain.api.limits import limited_or_undecided
from ordain.model import progress
from ordain.model.errors import InputError
from ordain.model.files import opened
from ordain.model.graph import GraphData
from ordain.model.graph_folding import Folded, folded
from ordain.plans.description import Description, whole_number
from ordain.plans.fft.description import FFT
from ordain.plans.keys import key_of
from ordain.plans.repository import PlanRepository
from ordain.plans.store import Built
from ordain.plans.streams.plan import CostModel, StreamPlan
from ordain.plans.structure import FrozenDict, digest
from ordain.readers.load import Defines

__all__ = ["FFT", "Inference", "PlanRepository", "plan"]

MAX_STREAMS = 1024
DEFAULT_EFFORT = 2000

_FUSION_SHARE = 0.6  # of a time limit; scheduling and the proof need the rest


@dataclass(frozen=True)
class Inference(Description):
    """One run of a model on several streams. The arguments are those of `plan`.

    A model file counts by its content when a plan is asked for, whatever it is called.
    """

    model: Any
    streams: int = 1
    _: KW_ONLY
    defines: Defines | None = None
    sizes: Mapping[str, int] | None = None
    rules: Paths = None
    allow: Names = None
    deny: Names = None
    launch_ns: int = CostModel.launch_ns
    bytes_per_ns: int = CostModel.bytes_per_ns
    effort: int = DEFAULT_EFFORT
    mode: Literal["kernel", "transformer"] = "kernel"
    fold: bool | None = None

    _KIND: ClassVar[str] = "model"

    def __post_init__(self) -> None:
        options = rule_options(self.rules, self.allow, self.deny)
        if self.mode not in ("kernel", "transformer"):
            raise InputError(f"the mode of a plan is kernel or transformer, not {self.mode!r}")
        values = {
            "streams": whole_number("streams", self.streams, 1, MAX_STREAMS),
            "defines": FrozenDict(self.defines or {}),
            "sizes": FrozenDict(self.sizes or {}),
            "rules": options.files,
            "allow": tuple(sorted(set(options.allow))),
            "deny": tuple(sorted(set(options.deny))),
            **{n: whole_number(n, getattr(self, n), 1) for n in ("launch_ns", "bytes_per_ns", "effort")},
        }
        if not (is_path(self.model) and os.path.isfile(self.model)):  # an object may change, a pipe empties
            values["model"] = self._read()
        for name, value in values.items():
            object.__setattr__(self, name, value)

    def _read(self) -> GraphData:
        from ordain.api.fuse import read_graph

        return self.model if isinstance(self.model, GraphData) else read_graph(self.model, self.defines)

    def _graph(self) -> GraphData:
        from ordain.api.graphs import with_sizes

        return with_sizes(self._read(), self.sizes) if self.sizes else self._read()

    def _rules(self, graph: GraphData) -> RuleSet:
        from ordain.analyses.fuse.rules import fusion_rules

        return fusion_rules(graph, self.mode, rule_options(self.rules, self.allow, self.deny))

    @cached_property
    def _graph_digest(self) -> str:
        return digest(self.model, {GraphData: ["file"]})

    def _key(self) -> str:
        if isinstance(self.model, GraphData):
            model = self._graph_digest
        else:
            with opened(self.model) as file:
                model = hashlib.file_digest(file, "sha256").hexdigest()  # type: ignore[call-overload]
        texts = self._rules(self._graph()).texts if self.rules else ()
        return key_of((self, model, texts), {type(self): ["model", "rules"]})

    def _build(self) -> Built:
        from ordain.analyses.fuse.search import best_fusion
        from ordain.plans.streams.planner import plan_streams

        graph, seconds = self._graph(), progress.remaining()
        # Rule files for the mode `kernel` may speak of views and shape arithmetic, so for them those stay.
        fold = (self.mode == "transformer" or not self.rules) if self.fold is None else self.fold
        folding = folded(graph) if fold else Folded(graph, graph)
        graph = folding.graph
        with progress.watching(deadline=time.monotonic() + _FUSION_SHARE * seconds, on_partial=None):
            fusion = best_fusion(graph, graph.active, self.mode, self._rules(graph), self.effort)
        costs = CostModel(self.launch_ns, self.bytes_per_ns)
        result = plan_streams(graph, fusion.groups, fusion.optimal, self.streams, costs, folding)
        summary = f"{os.path.basename(graph.file) or graph.name or 'a graph'}, streams={self.streams}"
        least = fusion.optimal and result.scratch_lower_bound == result.scratch_bytes
        return Built(result, summary, final=least or seconds == math.inf)


def plan(
    model: Any,
    streams: int = 1,
    *,
    defines: Defines | None = None,
    sizes: Mapping[str, int] | None = None,
    rules: Paths = None,
    allow: Names = None,
    deny: Names = None,
    launch_ns: int = CostModel.launch_ns,
    bytes_per_ns: int = CostModel.bytes_per_ns,
    effort: int = DEFAULT_EFFORT,
    mode: Literal["kernel", "transformer"] = "kernel",
    fold: bool | None = None,
    cache: CacheOption = False,
    timeout: float | None = None,
) -> Any:
    """A proved schedule of a model's fused kernels on up to `streams` streams, with one scratch buffer.

    `model` is anything that `fuse` takes, and `mode`, `rules`, `allow` and `deny` govern its fusion, which
    gets `effort` turns of its search. `fold` takes out shape arithmetic and views, by default unless the mode
    `kernel` is given `rules`. A kernel costs `launch_ns`, and 1 ns for each `bytes_per_ns` that it moves. In
    place of a model it takes an `FFT` or an `Inference`. Raises UndecidedError where it has no proved plan.
    """

    def work() -> StreamPlan:
        if kept is None:
            return description._build().value
        key = description._key()
        return kept.obtain(key, description._KIND, lambda: description._build_for(key))

    options: dict[str, Any] = {
        "streams": streams, "defines": defines, "sizes": sizes, "rules": rules, "allow": allow, "deny": deny,
        "launch_ns": launch_ns, "bytes_per_ns": bytes_per_ns, "effort": effort, "mode": mode, "fold": fold,
    }  # fmt: skip
    description = model if isinstance(model, Description) else Inference(model, **options)
    given = [name for name, value in options.items() if value != getattr(Inference, name)]
    if given and description is model:
        raise InputError(f"{given[0]} goes with a model; a description holds all its own options")
    with caching(cache) as kept:
        return limited_or_undecided(work, timeout)
