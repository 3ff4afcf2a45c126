"""From fused groups to a proved plan."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

from ordain.algebra.rules import RuleOptions
from ordain.analyses.check import check_model
from ordain.model.errors import UndecidedError
from ordain.model.graph import GraphData, Step
from ordain.model.graph_folding import Folded
from ordain.model.verdict import Verdict
from ordain.plans.streams.plan import CostModel, Kernel, Placement, StreamPlan
from ordain.plans.streams.schedule import Slot, critical_chain, soonest_schedules, synchronise
from ordain.plans.streams.scratch import place

MAX_SCRATCH_BYTES = 2**60


def plan_streams(
    graph: GraphData,
    groups: Sequence[Sequence[int]],
    optimal: bool,
    streams: int,
    costs: CostModel,
    folding: Folded | None = None,
) -> StreamPlan:
    """Each group is a kernel. Constant operators are taken to have run beforehand, like weights.

    `folding` is where the graph came from, if views were taken out of it.
    """
    folding = folding or Folded(graph, graph)
    steps = [step for step in graph.steps(groups) if not graph.operators[step.operators[0]].constant]
    read = (folding.bytes_read(step.operators, step.inputs) for step in steps)
    times = [costs.time(n + sum(graph.tensor[t].bytes or 0 for t in s.outputs)) for n, s in zip(read, steps)]
    blank = StreamPlan(
        graph.name,
        streams,
        (),
        (),
        costs,
        (),
        optimal,
        Verdict("unknown", assumptions=tuple(_assumptions(folding, steps))),
    )
    schedules = soonest_schedules(_needs(steps, _after(graph, steps)), times, streams)
    drafts = (_filled(blank, folding, steps, times, slots) for slots in schedules)
    plan = min(drafts, key=lambda draft: (draft.scratch_bytes, draft.waits))
    return replace(plan, verdict=prove(plan))


def _filled(
    blank: StreamPlan, folding: Folded, steps: Sequence[Step], times: Sequence[int], slots: Sequence[Slot]
) -> StreamPlan:
    graph = folding.graph
    steps, times = [steps[slot.task] for slot in slots], [times[slot.task] for slot in slots]
    after, stream_of = _after(graph, steps), [slot.stream for slot in slots]
    needs = _needs(steps, after)
    waits, clocks = synchronise(needs, stream_of)
    kernels = (
        Kernel(
            f"k{k} {'+'.join(graph.operators[index].op_type for index in step.operators)}",
            folding.with_views(step.operators),
            step.inputs,
            step.outputs,
            slot.stream,
            slot.start,
            slot.start + times[k],
            tuple(sorted(waits[k])),
            tuple(sorted(after[k])),
        )
        for k, (step, slot) in enumerate(zip(steps, slots))
    )
    placements, bound = _placements(graph, steps, stream_of, clocks)
    chain = tuple(critical_chain(needs, times))
    return replace(
        blank,
        kernels=tuple(kernels),
        placements=placements,
        critical_kernels=chain,
        scratch_lower_bound=bound,
    )


def prove(plan: StreamPlan) -> Verdict:
    """The verdict of `check` on the plan's trace. Anything but `proved` is raised.

    The trace names each tensor as a value, so in every run each kernel reads the graph's own inputs to it.
    A kernel may read while it writes, so its tensors must still be there at its end.
    """
    verdict = (
        check_model(plan._trace_data(rereading=True), RuleOptions()) if plan.kernels else Verdict("proved")
    )
    if not verdict:
        raise UndecidedError(f"the plan could not be proved: {verdict.reason or verdict.findings[0].message}")
    return replace(verdict, subject=None)


def _after(graph: GraphData, steps: Sequence[Step]) -> list[set[int]]:
    step_of = {index: k for k, step in enumerate(steps) for index in step.operators}
    return [
        {step_of.get(first, k) for index in step.operators for first in graph.operators[index].after} - {k}
        for k, step in enumerate(steps)
    ]


def _needs(steps: Sequence[Step], after: Sequence[set[int]]) -> list[set[int]]:
    """The producers of one tensor take turns, and all of them come before its consumers."""
    last_writer: dict[str, int] = {}
    needs = []
    for k, step in enumerate(steps):
        needs.append(after[k] | {last_writer[t] for t in step.inputs + step.outputs if t in last_writer})
        last_writer.update(dict.fromkeys(step.outputs, k))
    return needs


def _placements(
    graph: GraphData, steps: Sequence[Step], stream_of: Sequence[int], clocks: Sequence[list[int]]
) -> tuple[tuple[Placement, ...], int]:
    outside = {*graph.inputs, *graph.outputs}
    outside.update(name for op in graph.operators if op.constant for name in op.outputs)
    users: dict[str, list[int]] = {t: [] for step in steps for t in step.outputs if t not in outside}
    for k, step in enumerate(steps):
        for name in users.keys() & {*step.inputs, *step.outputs}:
            users[name].append(k)
    sizes = []
    for tensor in (graph.tensor[name] for name in users):
        if tensor.bytes is None:
            hint = " ".join(f"-D {name}=..." for name in tensor.needs) or "--size TENSOR=BYTES"
            raise graph.error(
                f"the size of {tensor.name!r} is not known, so it cannot be placed; give {hint}"
            )
        sizes.append(tensor.bytes)
    if sum(sizes) > MAX_SCRATCH_BYTES:
        raise graph.error("the tensors take more than the limit of 2**60 bytes")
    offsets, bound = place(sizes, list(users.values()), stream_of, clocks)
    return tuple(map(Placement, users, offsets, sizes)), bound


def _assumptions(folding: Folded, steps: Sequence[Step]) -> Iterable[str]:
    graph = folding.graph
    if folding.views:
        yield "a kernel reads and writes through the views among its operators, and copies nothing for them"
    if graph.ordered:
        yield "each tensor has memory of its own: operators keep their order, but none changes its input"
    moved = dict.fromkeys(name for step in steps for name in step.inputs + step.outputs)
    if unknown := [name for name in moved if graph.tensor[name].bytes is None]:
        more = f" and {len(unknown) - 3} more" * (len(unknown) > 3)
        yield f"the times leave out tensors of unknown size: {', '.join(unknown[:3])}{more}"
