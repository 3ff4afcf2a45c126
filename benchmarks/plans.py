"""What a kept plan saves, and whether a repository leaks. Run: python benchmarks/plans.py"""

import gc
import resource
import statistics
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import onnx

from ordain import FFT, Inference, PlanRepository

LIGHT = Path(onnx.__file__).parent / "backend" / "test" / "data" / "light"
ROUNDS = 100_000


@dataclass(frozen=True)
class Count:
    number: int


def seconds(work, repeats):
    """The median CPU time, after one run that pays for imports."""
    times = []
    for _ in range(repeats + 1):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return statistics.median(times[1:])


def ask(repository, description):
    with repository.create(description) as handle:
        return repository.get(handle)


def hits():
    def densenet(repository):
        return ask(repository, Inference(LIGHT / "light_densenet121.onnx", streams=4))

    afresh = seconds(lambda: densenet(PlanRepository()), 3)
    print(f"light_densenet121 on 4 streams, afresh: {afresh * 1000:.0f} ms")
    with tempfile.TemporaryDirectory() as folder:
        warm = PlanRepository(folder)
        for name, target, work in (
            ("in memory", 100, lambda: densenet(warm)),
            ("from disk", 10, lambda: densenet(PlanRepository(folder))),
        ):
            hit = seconds(work, 50)
            print(f"  a hit {name}: {hit * 1000:.2f} ms, {afresh / hit:.0f} times faster (target {target})")


def memory():
    for name, describe in (("one description", lambda _: Count(0)), ("all different", Count)):
        repository = PlanRepository(max_bytes=10_000)
        repository.register(Count, lambda count: f"plan {count.number:020}")
        print(f"create and delete, {name}:")
        for number in range(1, ROUNDS + 1):
            ask(repository, describe(number))
            if number in (ROUNDS // 10, ROUNDS):
                gc.collect()
                peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
                print(
                    f"  after {number:,} rounds: {sys.getallocatedblocks():,} live blocks, peak {peak:,} KiB"
                )


def transforms():
    for lengths, batch in ((4096, 1), (4096, 10**9), (2**40, 1), (1009, 1), ((512, 512, 512), 1)):
        fft = FFT(lengths, batch)
        took = seconds(lambda fft=fft: ask(PlanRepository(), fft), 3)
        print(f"{fft}: {len(ask(PlanRepository(), fft).stages)} stages proved in {took * 1000:.0f} ms")


if __name__ == "__main__":
    memory()  # first, so that no earlier peak hides its own
    hits()
    transforms()
