"""Runs pipeline tables in PyTorch's own runtime, on two Gloo ranks, and compares the gradients."""

import copy
import json
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist
from torch.distributed.pipelining import PipelineStage
from torch.distributed.pipelining.schedules import _PipelineScheduleRuntime

STAGES, MICROBATCHES = 4, 4


def gradient_errors(tables, folder):
    """For each file, the largest error in any gradient. A table that hangs or raises fails the call."""
    torch.multiprocessing.spawn(_rank, (tables, folder), nprocs=2)
    return list(map(max, *(json.loads(Path(folder, f"{rank}.json").read_text()) for rank in range(2))))


def _loss(output, target):
    return (output - target).square().sum()


def _rank(rank, tables, folder):
    torch.set_num_threads(1)
    store = dist.FileStore(str(Path(folder, "store")), 2)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=2, timeout=timedelta(seconds=60))
    torch.manual_seed(0)
    layers = [torch.nn.Linear(3, 3) for _ in range(STAGES)]
    x, target = torch.randn(2, 2 * MICROBATCHES, 3)
    reference = torch.nn.Sequential(*copy.deepcopy(layers))
    _loss(reference(x), target).backward()
    errors = []
    for table in tables:
        rows = [row.split(",") for row in Path(table).read_text().split()]
        homes = {int(cell[0]): home for home, row in enumerate(rows) for cell in row}
        own = {k: copy.deepcopy(layers[k]) for k in sorted(homes) if homes[k] == rank}
        stages = [PipelineStage(layer, k, STAGES, torch.device("cpu")) for k, layer in own.items()]
        schedule = _PipelineScheduleRuntime(stages, MICROBATCHES, loss_fn=_loss, scale_grads=False)
        schedule._load_csv(str(table), "compute_comms")
        schedule.step(*[x] * (0 in own), target=target if STAGES - 1 in own else None)
        errors.append(max((own[k].weight.grad - reference[k].weight.grad).abs().max().item() for k in own))
    Path(folder, f"{rank}.json").write_text(json.dumps(errors))
    dist.destroy_process_group()
