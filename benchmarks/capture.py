"""What a capture costs, against running the same training loop on the CPU: `python benchmarks/capture.py`.

Arguments give other numbers of iterations, as in `python benchmarks/capture.py 300 3000 30000`.
"""

import resource
import sys
import time

import torch
from torch import nn

import ordain

ITERATIONS = 200


def train(device, iterations):
    model = nn.Sequential(*(layer for _ in range(4) for layer in (nn.Linear(64, 64), nn.ReLU()))).to(device)
    optimizer = torch.optim.Adam(model.parameters())
    for _ in range(iterations):
        optimizer.zero_grad()
        model(torch.randn(32, 64).to(device)).sum().backward()
        optimizer.step()


def captured(iterations):
    with ordain.torch.capture() as trace:
        train("cuda", iterations)
    return trace


def timed(work, *args):
    start = time.process_time()
    result = work(*args)
    return time.process_time() - start, result


def measure(iterations):
    plain, _ = timed(train, "cpu", iterations)
    capture, trace = timed(captured, iterations)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6
    check, verdict = timed(ordain.check, trace)
    ops = sum(record["kind"] == "op" for record in trace)
    print(f"{ops} ops, {verdict.status}: on the CPU {plain:.2f} s; captured {capture:.2f} s", end="")
    print(f" ({(capture - plain) / ops * 1e6:.0f} µs more an op, {peak:.0f} MB); checked {check:.2f} s")


if __name__ == "__main__":
    torch.set_num_threads(1)
    ordain.check(captured(5))  # imports
    for iterations in map(int, sys.argv[1:] or [ITERATIONS]):
        measure(iterations)
