"""Gradients are packed into two buckets in turn, and a side stream reduces one while the other fills."""

import torch
from torch import nn

layers = nn.Sequential(*(nn.Linear(16, 16, bias=False) for _ in range(4))).cuda()
buckets = [torch.empty(16, 16, device="cuda") for _ in range(2)]
reduced = torch.zeros(4, 16, 16, device="cuda")
comm = torch.cuda.Stream()
drained = [torch.cuda.Event() for _ in range(2)]

layers(torch.randn(8, 16, device="cuda")).sum().backward()

for i, layer in enumerate(layers):
    bucket = buckets[i % 2]
    if i >= 2:
        torch.cuda.current_stream().wait_event(drained[i % 2])
    bucket.copy_(layer.weight.grad)
    comm.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(comm):
        reduced[i].add_(bucket, alpha=0.5)
        drained[i % 2].record()

torch.cuda.current_stream().wait_stream(comm)
print(reduced.norm().item())
