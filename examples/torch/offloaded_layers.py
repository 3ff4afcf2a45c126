"""Layers whose weights live in host memory, and are copied into a ring ahead of their use."""

import argparse

import torch

parser = argparse.ArgumentParser()
parser.add_argument("--layers", type=int, default=4)
parser.add_argument("--steps", type=int, default=2)
parser.add_argument("--slots", type=int, default=2)
parser.add_argument("--ahead", type=int, default=2, help="how far the copies may run ahead of the layers")
args = parser.parse_args()

main, copy = torch.cuda.current_stream(), torch.cuda.Stream()
stored = [torch.randn(8, 8).pin_memory() for _ in range(args.layers)]
ring = torch.empty(args.slots, 8, 8, device="cuda")
for _ in range(args.steps):
    x, used = torch.ones(8, device="cuda"), []
    copy.wait_stream(main)
    for i, weight in enumerate(stored):
        if i >= args.ahead:
            copy.wait_event(used[i - args.ahead])
        with torch.cuda.stream(copy):
            ring[i % args.slots].copy_(weight, non_blocking=True)
        main.wait_stream(copy)
        x = ring[i % args.slots] @ x
        used.append(main.record_event())
