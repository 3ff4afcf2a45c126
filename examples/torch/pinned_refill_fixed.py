"""One pinned buffer stages every batch on its way to the GPU."""

import torch

staging = torch.empty(256, pin_memory=True)
total = torch.zeros(256, device="cuda")
copied = torch.cuda.Event()

for step in range(4):
    staging.fill_(step)
    batch = staging.to("cuda", non_blocking=True)
    copied.record()
    total += batch
    copied.synchronize()

print(total.sum().item())
