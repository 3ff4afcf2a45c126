"""What a capture costs, against running the same training loop on the CPU: `python benchmarks/capture.py`."""

import time

import torch
from torch import nn

import ordain

ITERATIONS = 200


def train(device):
    model = nn.Sequential(*(layer for _ in range(4) for layer in (nn.Linear(64, 64), nn.ReLU()))).to(device)
    optimizer = torch.optim.Adam(model.parameters())
    for _ in range(ITERATIONS):
        optimizer.zero_grad()
        model(torch.randn(32, 64).to(device)).sum().backward()
        optimizer.step()


def captured():
    with ordain.torch.capture() as trace:
        train("cuda")
    return trace


def timed(work):
    start = time.process_time()
    result = work()
    return time.process_time() - start, result


if __name__ == "__main__":
    torch.set_num_threads(1)
    ordain.check(captured())  # imports
    plain, _ = timed(lambda: train("cpu"))
    capture, trace = timed(captured)
    check, verdict = timed(lambda: ordain.check(trace))
    ops = sum(record["kind"] == "op" for record in trace)
    print(f"{ops} ops, {verdict.status}")
    print(
        f"on the CPU {plain:.2f} s; captured {capture:.2f} s ({capture / plain:.1f}x); checked {check:.2f} s"
    )
