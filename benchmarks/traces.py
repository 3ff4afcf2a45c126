"""Steps a second on JSON Lines traces, file reading included, beside the CUDA Sanitizer in the same run.

Usage: python benchmarks/traces.py [SHAPE...]
Each trace is checked in a process of its own, so that the peak memory is that of the check.
"""

import json
import random
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import count, cycle, islice
from pathlib import Path

from sanitizer import ring_pipeline, sanitizer_seconds

SIZES = (10**5, 10**6)
SLICES = 100_000
TILE = 8
PITCHES = {"dividing": [64 << k for k in range(14)], "unrelated": [64 * k for k in range(17, 31)]}


def renamed() -> Iterator[dict]:
    """The ring, with a name of its own for each op."""
    for k, line in enumerate(ring_pipeline(sys.maxsize)):
        yield {**line, "name": f"k{k}"} if line["kind"] == "op" else line


def annotated() -> Iterator[dict]:
    """The ring, with no two lines alike."""
    return ({**line, "meta": k} for k, line in enumerate(ring_pipeline(sys.maxsize)))


def handing_over(place) -> Iterator[dict]:
    """One stream fills parts of a buffer, a second reads each, and now and then the first reads it all."""
    for i in count():
        yield {"kind": "op", "name": "fill", "stream": "a", "writes": [place(i % SLICES)]}
        yield {"kind": "wait", "stream": "b", "on": "a"}
        yield {"kind": "op", "name": "use", "stream": "b", "reads": [place(i % SLICES)]}
        if i % 100 == 99:
            yield {"kind": "wait", "stream": "a", "on": "b"}
            yield {"kind": "op", "name": "sum", "stream": "a", "reads": ["x"]}


def slices() -> Iterator[dict]:
    return handing_over(lambda k: {"buffer": "x", "lower": [64 * k], "upper": [64 * k + 64]})


def tiles() -> Iterator[dict]:
    def tile(k: int) -> dict:
        row, column = (32 * n for n in divmod(k, 400))
        return {"buffer": "x", "lower": [row, column], "upper": [row + 32, column + 32]}

    return handing_over(tile)


def columns() -> Iterator[dict]:
    return handing_over(lambda k: {"buffer": "x", "offset": k, "shape": [10**6], "strides": [SLICES]})


def regions(pitches: Sequence[int]) -> Iterator[tuple[int, int]]:
    """A matrix for each pitch, one after another, cut into tiles."""
    start, each = 0, -(-SLICES // len(pitches))
    for pitch in pitches:
        for k in range(each):
            row, column = divmod(k, pitch // TILE)
            yield start + TILE * (row * pitch + column), pitch
        start += TILE * pitch * (row + 1)


def in_turn(pitches: Sequence[int]) -> Iterator[tuple[int, int]]:
    """Each window starts where the last one ends."""
    start = 0
    for pitch in cycle(pitches):
        yield start, pitch
        start += (TILE - 1) * pitch + TILE


def side_by_side(pitches: Sequence[int]) -> Iterator[tuple[int, int]]:
    """Each has its own columns of one wide matrix, and takes every so many rows."""
    return ((TILE * k, TILE * SLICES * pitch // 64) for k, pitch in enumerate(cycle(pitches)))


def scattered(pitches: Sequence[int]) -> Iterator[tuple[int, int]]:
    """At random wherever there is room, so that the rows of each lie among those of many others."""
    rng, taken = random.Random(0), set()
    for pitch in cycle(pitches):
        while True:
            start = rng.randrange(100 * SLICES)
            if taken.isdisjoint(rows := range(start, start + TILE * pitch, pitch)):
                break
        taken.update(rows)
        yield TILE * start, TILE * pitch


def windows(layout, pitches: Sequence[int], racing: bool = False) -> Iterator[dict]:
    """Four streams write disjoint 2-D windows, and the host reads it all. A twin moves one in a thousand."""
    for k, (offset, pitch) in enumerate(islice(layout(pitches), SLICES)):
        if not (racing and k % 1000 == 999):
            start = offset
        place = {"buffer": "x", "offset": start, "shape": [TILE, TILE], "strides": [pitch, 1]}
        yield {"kind": "op", "name": "fill", "stream": f"s{k % 4}", "writes": [place]}
    yield {"kind": "synchronize"}
    yield {"kind": "op", "name": "sum", "stream": "host", "reads": ["x"]}


def overlapping() -> Iterator[dict]:
    rng = random.Random(0)
    ends = [sorted(rng.sample(range(10**7), 2)) for _ in range(SLICES)]
    for line in handing_over(lambda k: {"buffer": "x", "lower": ends[k][:1], "upper": ends[k][1:]}):
        yield line
        if line.get("name") == "use":
            yield {"kind": "wait", "stream": "a", "on": "b"}


def readers() -> Iterator[dict]:
    """64 streams read one buffer, which is rewritten every 2,000 steps."""
    for i in count():
        if i % 2000 == 0:
            yield {"kind": "synchronize"}
            yield {"kind": "op", "name": "update", "stream": "host", "writes": ["weights"]}
        yield {
            "kind": "op",
            "name": f"k{i}",
            "stream": f"s{i % 64}",
            "reads": ["weights"],
            "writes": [f"y{i}"],
        }


def dataflow() -> Iterator[dict]:
    yield {"kind": "op", "name": "k0", "stream": "s0"}
    for i in count(1):
        yield {"kind": "wait", "stream": f"s{i % 4}", "on": f"s{(i - 1) % 4}"}
        yield {"kind": "op", "name": f"k{i}", "stream": f"s{i % 4}", "inputs": [f"k{i - 1}"]}


def allocator() -> Iterator[dict]:
    rng = random.Random(0)
    while True:
        start = 512 * rng.randrange(300)
        block = {"buffer": "pool", "lower": [start], "upper": [start + 512 * rng.randint(1, 40)]}
        yield {"kind": "alloc", "stream": "a", "buffer": block}
        yield {"kind": "op", "name": "k", "stream": "a", "writes": [block]}
        yield {"kind": "op", "name": "l", "stream": "a", "reads": [block]}
        yield {"kind": "free", "stream": "a", "buffer": block}


def arena() -> Iterator[dict]:
    """A memory plan: each kernel reads one tensor and writes the next, and each tensor is a named value."""

    def tensor(k: int) -> dict:
        start = 4096 * (k % 300)
        return {"buffer": "arena", "lower": [start], "upper": [start + 256 * (1 + k % 7)], "value": f"t{k}"}

    yield {"kind": "op", "name": "first", "stream": "a", "writes": [tensor(0)]}
    for k in count():
        yield {"kind": "op", "name": "k", "stream": "a", "reads": [tensor(k)], "writes": [tensor(k + 1)]}


def without_waits(lines: Iterator[dict]) -> Iterator[dict]:
    return (line for line in lines if line["kind"] not in ("wait", "synchronize"))


# What each gives, and its verdict.
SHAPES = {
    "ring": (lambda: ring_pipeline(sys.maxsize), "proved"),
    "ring-renamed": (renamed, "proved"),
    "ring-annotated": (annotated, "proved"),
    "ring-64-streams": (lambda: ring_pipeline(sys.maxsize, 64), "proved"),
    "slices": (slices, "proved"),
    "tiles": (tiles, "proved"),
    "columns": (columns, "proved"),
    "overlapping": (overlapping, "proved"),
    "readers": (readers, "proved"),
    "dataflow": (dataflow, "proved"),
    "allocator": (allocator, "proved"),
    "arena": (arena, "proved"),
    "ring-racing": (lambda: without_waits(ring_pipeline(sys.maxsize)), "violated"),
    "ring-64-racing": (lambda: without_waits(ring_pipeline(sys.maxsize, 64)), "violated"),
    "slices-racing": (lambda: without_waits(slices()), "violated"),
    "readers-racing": (lambda: without_waits(readers()), "violated"),
}
WINDOWS = {
    f"{layout.__name__}-{label}{'-racing' * racing}": (
        partial(windows, layout, pitches, racing),
        "violated" if racing else "proved",
    )
    for layout in (regions, in_turn, side_by_side, scattered)
    for label, pitches in PITCHES.items()
    for racing in (False, True)
}


def check_here(path: str) -> None:
    import ordain

    warm = ordain.Trace()
    warm.op("k", "s")
    ordain.check(warm)
    start = time.process_time()
    verdict = ordain.check(path, certify=sys.argv[3:] == ["True"])
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2 ** (20 if sys.platform == "darwin" else 10)
    print(json.dumps([verdict.status, verdict.certified, time.process_time() - start, peak]))


def measure(shape: str, steps: int, certify: bool = False) -> tuple[float, float]:
    lines, expected = (SHAPES | WINDOWS)[shape]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "trace.jsonl")
        with path.open("w") as file:
            file.writelines(f"{json.dumps(line)}\n" for line in islice(lines(), steps))
        status, certified, seconds, peak = json.loads(
            subprocess.check_output([sys.executable, __file__, "--check", path, str(certify)])
        )
    if status != expected:
        raise AssertionError(f"{shape} is {status}")
    if certify and not certified:
        print(f"{shape} ends without a certificate", file=sys.stderr)
    return seconds, peak


def compare_windows(shapes: list[str]) -> None:
    print(f"{'100,000 windows':32}{'uncertified':>18}{'certified':>18}")
    for shape in shapes:
        costs = (measure(shape, SIZES[-1], certify) for certify in (False, True))
        print(
            f"{shape:32}" + "".join(f"{seconds:8.1f} s{peak:5.0f} MB" for seconds, peak in costs), flush=True
        )


def compare_steps(shapes: list[str]) -> None:
    print(f"{'trace':18}{'10^5 steps':>12}{'10^6 steps':>12}{'growth':>8}{'peak':>9}{'certified':>12}")
    times = {}
    for shape in shapes:
        (small, _), (times[shape], peak) = (measure(shape, steps) for steps in SIZES)
        print(
            f"{shape:18}{small:10.2f} s{times[shape]:10.2f} s{times[shape] / small:7.1f}x{peak:6.0f} MB"
            f"{measure(shape, SIZES[-1], certify=True)[0]:10.2f} s",
            flush=True,
        )
    if rings := [shape for shape in ("ring", "ring-renamed", "ring-annotated") if shape in times]:
        for label, stacks in (("as shipped", True), ("with stack capture off", False)):
            theirs = sanitizer_seconds(SIZES[-1], stacks=stacks)
            for shape in rings:
                print(f"{shape}: {theirs / times[shape]:.2f}x the Sanitizer's speed {label} ({theirs:.2f} s)")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--check"]:
        check_here(sys.argv[2])
    else:
        chosen = sys.argv[1:] or [*SHAPES, *WINDOWS]
        if shapes := [shape for shape in chosen if shape not in WINDOWS]:
            compare_steps(shapes)
        if shapes := [shape for shape in chosen if shape in WINDOWS]:
            compare_windows(shapes)
