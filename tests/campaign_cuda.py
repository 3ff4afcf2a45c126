"""Compares what the capture takes to order streams with a real GPU, and with PyTorch's CUDA Sanitizer.

Run on a machine with CUDA, where Ordain need not be installed: python tests/campaign_cuda.py
"""

import os
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from oracles.cuda_orders import (
    CONSUME,
    GROUP,
    NCCL_ORDERS,
    NCCL_ORDERS_NOTHING,
    ORDERS,
    ORDERS_NOTHING,
    PRODUCE,
)

PRELUDE = "import torch; from torch import nn; main, side = torch.cuda.current_stream(), torch.cuda.Stream()"
STALL = "torch.cuda._sleep(10**9); x.fill_(1); event.record()"


def stream_order(line, names):
    """Whether the side stream's work ends after a stalled kernel. The first turns load the kernels."""
    exec(PRELUDE, names)
    for stall in ("", "", STALL):
        exec("\n".join([PRODUCE, "torch.cuda.synchronize()", stall, "end = main.record_event()"]), names)
        exec("\n".join([line, CONSUME, "side.synchronize(); ordered = end.query()"]), names)
    return names["ordered"]


def sanitizer(*arguments):
    environment = os.environ | {"TORCH_CUDA_SANITIZER": "1"}
    done = subprocess.run([sys.executable, *arguments], env=environment, capture_output=True, text=True)
    return "race" if "CSAN detected" in done.stderr else "failed" if done.returncode else "silent"


def main():
    lines = {line: line in ORDERS for line in ORDERS + ORDERS_NOTHING}
    real, job = {line: stream_order(line, {}) for line in lines}, {}
    print(
        *(
            f"GPU orders: {real[line]}, capture: {lines[line]}: {line!r}"
            for line in lines
            if real[line] != lines[line]
        ),
        sep="\n",
    )
    exec("\n".join([PRELUDE, GROUP]), job)
    nccl = {line: stream_order(line, job) for line in NCCL_ORDERS + NCCL_ORDERS_NOTHING}
    differing = [line for line, ordered in nccl.items() if ordered != (line in NCCL_ORDERS)]
    print(f"NCCL: {len(nccl) - len(differing)} of {len(nccl)} lines agree", *differing, sep="\n")
    examples = sorted((Path(__file__).parents[1] / "examples" / "torch").glob("*.py"))
    examples = [path for path in examples if "torch.distributed" not in path.read_text()]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        reports = pool.map(lambda line: sanitizer("-c", "\n".join([PRELUDE, PRODUCE, line, CONSUME])), lines)
        tally = Counter()
        for (line, modelled), report in zip(lines.items(), reports):
            tally[f"capture orders: {modelled}, GPU orders: {real[line]}, sanitizer: {report}"] += 1
        for example, report in zip(examples, pool.map(sanitizer, examples)):
            print(f"{example.name}: sanitizer: {report}")
    print(*(f"{count:3} {kind}" for kind, count in sorted(tally.items())), sep="\n")
    return not all(real[line] for line in ORDERS) or not all(nccl[line] for line in NCCL_ORDERS)


if __name__ == "__main__":
    sys.exit(main())
