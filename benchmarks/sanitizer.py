"""The peer for traces: PyTorch's CUDA Sanitizer, fed the events of a ring pipeline with no GPU."""

import time
from collections.abc import Iterator
from contextlib import nullcontext
from itertools import count, islice
from types import SimpleNamespace
from unittest import mock


def ring_pipeline(steps: int, streams: int = 3, depth: int = 2) -> Iterator[dict]:
    """The first lines of a race-free pipeline, in which each stage hands the next a slot of a ring."""

    def lines() -> Iterator[dict]:
        for i in count():
            for k in range(streams):
                stream, before, after = f"s{k}", f"ring{k}_{i % depth}", f"ring{k + 1}_{i % depth}"
                if k > 0:
                    yield {"kind": "wait", "stream": stream, "event": f"done{k - 1}_{i % depth}"}
                if k < streams - 1 and i >= depth:
                    yield {"kind": "wait", "stream": stream, "event": f"done{k + 1}_{i % depth}"}
                yield {
                    "kind": "op",
                    "name": f"stage{k}",
                    "stream": stream,
                    "reads": [before],
                    "writes": [after],
                }
                yield {"kind": "record", "stream": stream, "event": f"done{k}_{i % depth}"}

    return islice(lines(), steps)


def sanitizer_seconds(steps: int, streams: int = 3, stacks: bool = True) -> float:
    """CPU seconds that the Sanitizer's EventHandler takes over that pipeline, its arguments made beforehand.

    `stacks=False` turns off the capture of a Python stack at each launch, which it ships with.
    """
    from torch.cuda import _sanitizer

    handler = _sanitizer.EventHandler()
    numbers: dict[str, int] = {}

    def number(name: str, create) -> int:
        if name not in numbers:
            numbers[name] = len(numbers) + 1
            create(numbers[name])
        return numbers[name]

    calls = []
    for line in ring_pipeline(steps, streams):
        stream = number(line["stream"], handler._handle_stream_creation)
        if line["kind"] == "op":
            reads, writes = (
                {number(name, handler._handle_memory_allocation) for name in line[key]}
                for key in ("reads", "writes")
            )
            aliases = {pointer: ["self"] for pointer in reads | writes}
            calls.append(
                (handler._handle_kernel_launch, (stream, reads, writes, writes, line["name"], aliases))
            )
        else:
            call = handler._handle_event_record if line["kind"] == "record" else handler._handle_event_wait
            calls.append((call, (number(line["event"], handler._handle_event_creation), stream)))

    no_stacks = SimpleNamespace(walk_stack=id, StackSummary=SimpleNamespace(extract=lambda *_, **__: []))
    with nullcontext() if stacks else mock.patch.object(_sanitizer, "traceback", no_stacks):
        start = time.process_time()
        for call, arguments in calls:
            if call(*arguments):
                raise AssertionError("the Sanitizer reports a race in a pipeline that has none")
        return time.process_time() - start
