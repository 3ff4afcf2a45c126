"""How planning grows, a transformer's plans, what a kept plan saves, and whether a repository leaks.

python benchmarks/plans.py [memory] [growth] [transformer] [hits] [transforms]
"""

import gc
import random
import resource
import statistics
import sys
import tempfile
import time
import tracemalloc
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import onnx
from onnx import helper

from ordain import FFT, Inference, PlanRepository, fuse, plan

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


def residual_chain(count, varied):
    """Blocks of MatMul, Relu or Sigmoid, MatMul and Add. If `varied`, each has a random inner width."""
    choose, nodes, last = random.Random(0), [], "x"
    widths = range(16, 256, 16) if varied else [64]
    for k in range(count // 4):
        width = choose.choice(widths)
        nodes += [
            helper.make_node("MatMul", [last, f"up{width}"], [f"a{k}"]),
            helper.make_node(choose.choice(["Relu", "Sigmoid"]), [f"a{k}"], [f"b{k}"]),
            helper.make_node("MatMul", [f"b{k}", f"down{width}"], [f"c{k}"]),
            helper.make_node("Add", [f"c{k}", last], [last := f"d{k}"]),
        ]
    weights = [
        onnx.numpy_helper.from_array(np.zeros(shape, np.float32), f"{name}{width}")
        for width in widths
        for name, shape in (("up", (64, width)), ("down", (width, 64)))
    ]
    ends = ([helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [8, 64])] for name in ("x", last))
    return helper.make_model(helper.make_graph(nodes, "chain", *ends, weights))


def growth():
    for varied in (False, True):
        times, peaks = [], []
        for count in (2000, 20_000):
            work = partial(plan, residual_chain(count, varied), 2)
            times.append(seconds(work, 3 if count == 2000 else 1))
            tracemalloc.start()
            assert work().fusion_optimal
            peaks.append(tracemalloc.get_traced_memory()[1] / 2**20)
            tracemalloc.stop()
        print(
            f"blocks of {'random widths' if varied else 'one width'}: {times[0]:.2f} s at 2,000 nodes,"
            f" {times[1]:.2f} s at 20,000 ({times[1] / times[0]:.1f} times);"
            f" {peaks[0]:.0f} MB and {peaks[1]:.0f} MB ({peaks[1] / peaks[0]:.1f} times)"
        )


def transformer():
    import onnxruntime
    from huggingface_hub import hf_hub_download

    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    sizes, tokens = {"batch_size": 1, "sequence_length": 128}, np.arange(1000, 1128)[None]
    feed = {"input_ids": tokens, "attention_mask": tokens * 0 + 1, "token_type_ids": tokens * 0}
    (wanted,) = onnxruntime.InferenceSession(path).run(None, feed)
    for mode, fold in (("kernel", False), ("kernel", True), ("transformer", True)):
        work = partial(plan, path, 4, defines=sizes, mode=mode, fold=fold)
        took, result = seconds(work, 3), work()
        with tempfile.TemporaryDirectory() as folder:
            fusion = fuse(path, defines=sizes, mode=mode, fold=fold, output=f"{folder}/fused.onnx")
            (found,) = onnxruntime.InferenceSession(f"{folder}/fused.onnx").run(None, feed)
        print(
            f"MiniLM, {mode}, {fold=}: {len(result.kernels)} kernels, {fusion.cost:,} bytes cross"
            f" (gap {fusion.gap}), ends after {result.makespan / 1000:.0f} us,"
            f" scratch {result.scratch_bytes:,} (at least {result.scratch_lower_bound:,}), in {took:.2f} s;"
            f" written back, it differs by {abs(found - wanted).max():.1g}"
        )


if __name__ == "__main__":
    # `memory` is first, so that no earlier peak hides its own.
    for part in (memory, growth, transformer, hits, transforms):
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            part()
