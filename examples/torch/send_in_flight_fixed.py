"""A pipeline stage waits for the asynchronous send of its output before it reuses the memory."""

import os

import torch
import torch.distributed as dist
from torch import nn

rank, world = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)))
dist.init_process_group("nccl", rank=rank, world_size=world)

stage = nn.Linear(8, 8).cuda()
outgoing = torch.empty(4, 8, device="cuda")
incoming = [torch.empty(4, 8, device="cuda") for _ in range(4)]
requests = []
with torch.no_grad():
    for micro in range(4):
        result = stage(torch.randn(4, 8, device="cuda"))
        while requests:
            requests.pop().wait()
        outgoing.copy_(result)
        requests += dist.batch_isend_irecv(
            [
                dist.P2POp(dist.isend, outgoing, (rank + 1) % world),
                dist.P2POp(dist.irecv, incoming[micro], (rank - 1) % world),
            ]
        )
for request in requests:
    request.wait()
print(torch.stack(incoming).sum().item())
dist.destroy_process_group()
