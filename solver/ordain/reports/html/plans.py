"""A plan: kernels on streams against time with the scratch buffer's use, or the tree of a transform."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from statistics import median

from ordain.analyses.pictures.traces import TracePictures
from ordain.model.trace import OP
from ordain.plans.fft.plan import FFTPlan
from ordain.plans.streams.plan import Kernel, StreamPlan
from ordain.reports.html.lanes import lanes
from ordain.reports.html.markup import Markup, drawing, figure, tag
from ordain.reports.html.verdicts import banner
from ordain.reports.plans import micro, plan_lines

MAX_KERNELS = 1000
_USUAL_WIDTH, _WIDEST, _MAP_WIDTH, _MAP_HEIGHT, _HUES = 84, 120_000, 900, 160, 6
_HINT = "Click a kernel to see its tensors and all that is ordered before and after it."


def plan_html(plan: StreamPlan) -> Iterator[Markup]:
    (status, summary), *facts = (text.plain.split(": ", 1) for text in plan_lines(plan))
    yield banner(status, f"{plan.name or 'the plan'}: {summary}")
    yield from (tag("p", tag("b", f"{label.capitalize()}: "), text, kind="note") for label, text in facts)
    if plan.kernels:
        yield _schedule(plan)
    if plan.scratch_bytes:
        yield _scratch(plan)


def fft_html(plan: FFTPlan) -> Iterator[Markup]:
    yield banner(plan.verdict.status, f"{len(plan.stages)} stages, {plan.scratch_bytes:,} bytes of scratch")
    yield tag("pre", str(plan))


def _schedule(plan: StreamPlan) -> Markup:
    trace, kernels = plan._trace_data(), plan.kernels[:MAX_KERNELS]
    timeline = TracePictures(trace).of_steps(
        [k for k, kind in enumerate(trace.kinds) if kind == OP][:MAX_KERNELS]
    )
    steps = [
        step._replace(instance=replace(step.instance, source=_described(kernel)))
        for step, kernel in zip(timeline.steps, kernels)
    ]
    waits = [(source, k) for k, kernel in enumerate(kernels) for source in kernel.waits]
    usual = max(1, median(kernel.finish - kernel.start for kernel in kernels))
    scale = min(_USUAL_WIDTH / usual, _WIDEST / max(1, plan.makespan))
    spans = [
        (8 + scale * kernel.start, max(10 + scale * kernel.start, 4 + scale * kernel.finish))
        for kernel in kernels
    ]
    caption = f"Kernels against time; most take about {micro(round(usual))}"
    if len(kernels) < len(plan.kernels):
        caption += f". The first {len(kernels):,} of {len(plan.kernels):,}"
    content = lanes(replace(timeline, steps=steps, signals=waits, gaps=()), spans)
    return figure(caption, content, [("line signal", "event")] * bool(waits), _HINT)


def _described(kernel: Kernel) -> str:
    times = f"from {micro(kernel.start)} to {micro(kernel.finish)}"
    return f"{', '.join(kernel.outputs)} = {kernel.name}({', '.join(kernel.inputs)})  # {times}"


def _scratch(plan: StreamPlan) -> Markup:
    lives: dict[str, tuple[int, int]] = {}
    for kernel in plan.kernels:
        for name in (*kernel.inputs, *kernel.outputs):
            start, finish = lives.get(name, (kernel.start, kernel.finish))
            lives[name] = min(start, kernel.start), max(finish, kernel.finish)
    across, down = _MAP_WIDTH / max(1, plan.makespan), _MAP_HEIGHT / plan.scratch_bytes
    tensors = (
        tag(
            "rect",
            tag("title", f"{placement.tensor}: {placement.bytes:,} bytes at {placement.offset:,}"),
            x=1 + across * lives[placement.tensor][0],
            y=1 + down * placement.offset,
            width=max(1.0, across * (lives[placement.tensor][1] - lives[placement.tensor][0])),
            height=max(1.0, down * placement.bytes),
            kind=f"tensor hue{k % _HUES}",
        )
        for k, placement in enumerate(plan.placements)
    )
    buffer = tag("rect", x=1, y=1, width=_MAP_WIDTH, height=_MAP_HEIGHT, kind="array")
    caption = (
        f"The scratch buffer's tensors: {plan.scratch_bytes:,} bytes down, {micro(plan.makespan)} across"
    )
    return figure(caption, drawing(_MAP_WIDTH + 2, _MAP_HEIGHT + 2, "scratch buffer", buffer, tensors), ())
