"""Only the rank that logs reduces the loss."""

import os

import torch
import torch.distributed as dist

rank = int(os.environ["RANK"])
torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
dist.init_process_group("nccl")
gradient = torch.ones(64, device="cuda")
for step in range(1000):
    dist.all_reduce(gradient)
    loss = gradient.mean()
    if rank == 0 and step == 2:
        dist.all_reduce(loss)
    loss.item()
