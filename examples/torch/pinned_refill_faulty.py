"""One pinned buffer stages every batch on its way to the GPU."""

import torch

staging = torch.empty(256, pin_memory=True)
total = torch.zeros(256, device="cuda")

for step in range(4):
    staging.fill_(step)
    batch = staging.to("cuda", non_blocking=True)
    total += batch

print(total.sum().item())
