"""A schedule of torch.distributed.pipelining: pipeline.py NAME [defer] [eager]."""

import os
import sys

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed import pipelining

name, options = sys.argv[1], sys.argv[2:]
gpu = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
torch.cuda.set_device(gpu)
dist.init_process_group("nccl", device_id=gpu if "eager" in options else None)
rank, world = dist.get_rank(), dist.get_world_size()
kind = getattr(pipelining, f"Schedule{name}")
single = name in ("1F1B", "GPipe")
own = [rank] if single else [rank, 2 * world - 1 - rank] if "V" in name else [rank, world + rank]
count = world * len(own)
torch.manual_seed(0)
layers = [nn.Sequential(nn.Linear(8, 8), nn.Tanh()) for _ in range(count)]
x, y = torch.randn(2, 8 * world, 8)
stages = [pipelining.PipelineStage(layers[k].to(gpu), k, count, gpu) for k in own]
keys = {"defer_pp_recv": True} if "defer" in options else {}
schedule = kind(stages[0] if single else stages, 2 * world, loss_fn=nn.MSELoss(), **keys)
optimizer = torch.optim.SGD([p for k in own for p in layers[k].parameters()], lr=0.1)
for _ in range(2):
    optimizer.zero_grad()
    schedule.step(*[x.to(gpu)] * (0 in own), target=y.to(gpu) if count - 1 in own else None)
    optimizer.step()
dist.destroy_process_group()
