"""Saves what every kind of call gives: values.py FOLDER BACKEND. On Gloo it is a real job on the CPU."""

import os
import sys

import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from torch import nn
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import Replicate, Shard, distribute_tensor, init_device_mesh

folder, backend = sys.argv[1:]
rank, world = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
side = "cuda" if backend == "nccl" else "cpu"
if side == "cuda":
    torch.cuda.set_device(rank)
dist.init_process_group(backend, f"file://{folder}/rendezvous", rank=rank, world_size=world)
torch.manual_seed(rank)
results, ops = {}, dist.ReduceOp


def new(name, *shape):
    results[name] = torch.randint(1, 9, shape).float().to(side)
    return results[name]


for op in ("SUM", "PRODUCT", "MIN", "MAX"):
    dist.all_reduce(new(op, 2, 3), getattr(ops, op))
dist.all_reduce(bits := new("bits", 4).long(), ops.SUM)
results["bits"] = bits
dist.reduce(new("reduce", 3), 1)
results["reduce"] *= rank == 1  # Gloo uses the others' for scratch
dist.broadcast(new("broadcast", 3), 2, async_op=True).wait()
dist.all_gather(list(new("all_gather", world, 2)), new("a", 2))
dist.all_gather_single(new("all_gather_single", 2 * world), new("b", 2))
dist.reduce_scatter_single(new("reduce_scatter", 2), new("c", 2 * world))
dist.gather(new("d", 2), list(new("gather", world, 2)) if rank == 1 else None, 1)
dist.scatter(new("scatter", 2), list(new("e", world, 2)) if rank == 2 else None, 2)
sizes = list(range(1, world + 1))
dist.all_to_all_single(
    new("all_to_all", (rank + 1) * world, 2), new("f", sum(sizes), 2), [rank + 1] * world, sizes
)
halo = new("halo", 2, 4)
ring = [
    dist.P2POp(dist.irecv, halo[0], (rank - 1) % world),
    dist.P2POp(dist.isend, halo[1], (rank + 1) % world),
]
for work in dist.batch_isend_irecv(ring):
    work.wait()
ends = dist.new_group([0, 2])
if rank != 1:
    dist.all_reduce(new("subgroup", 2), group=ends)
    dist.send(new("sent", 2), 0, ends) if rank else dist.recv(new("received", 2), 2, ends)
results["future"] = (
    dist.all_reduce(new("g", 2), async_op=True).get_future().then(lambda f: f.value()[0] * 2).wait()
)
results["functional"] = functional.all_gather_tensor(new("h", 2), 0, dist.group.WORLD) + 0
dist.all_gather_object(objects := [None] * world, {"é": "x" * rank})
dist.broadcast_object_list(more := [rank], 1)
results["objects"] = torch.tensor([len(each["é"]) for each in objects] + more)
mesh = init_device_mesh(side, (world,))
product = distribute_tensor(new("i", 4, 6), mesh, [Shard(1)]) @ distribute_tensor(
    new("j", 6, 2), mesh, [Shard(0)]
)
results["DTensor"] = product.redistribute(mesh, [Replicate()]).to_local() + 0
for name, wrap in {
    "DDP": nn.parallel.DistributedDataParallel,
    "FSDP": lambda m: fully_shard(m, mesh=mesh),
}.items():
    model = wrap(nn.Sequential(nn.Linear(4, 6), nn.Tanh(), nn.Linear(6, 3)).to(side))
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    for _ in range(3):
        optimizer.zero_grad()
        (loss := model(new("k", 2, 4)).square().mean()).backward()
        optimizer.step()
    results[name] = loss.detach()
torch.save({name: value.cpu().clone() for name, value in results.items()}, f"{folder}/{rank}.pt")
dist.destroy_process_group()
