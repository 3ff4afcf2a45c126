"""PyTorch's own parallel wrappers on a small model: training.py KIND [OPTION...] [layers=N] [steps=N]."""

import os
import sys
from contextlib import suppress
from functools import partial

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed import fsdp
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks, powerSGD_hook
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp.sharded_grad_scaler import ShardedGradScaler
from torch.distributed.fsdp.wrap import ModuleWrapPolicy
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

kind, options = sys.argv[1], set(sys.argv[2:])
numbers = {"layers": 4, "steps": 3} | {k: int(v) for k, _, v in (o.partition("=") for o in options) if v}
gpu = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
torch.cuda.set_device(gpu)
dist.init_process_group("nccl", device_id=gpu if "eager" in options else None)
world = dist.get_world_size()


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = nn.Linear(8, 16), nn.Linear(16, 8)

    def forward(self, x):
        return x + self.down(self.up(x).relu())


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(Layer() for _ in range(numbers["layers"]))
        self.head = nn.Linear(8, 4)
        self.spare = nn.Linear(2, 2) if "unused" in options else None

    def forward(self, x):
        for layer in self.layers:
            if "unshard" in options and layer is not self.layers[-1]:
                ahead = self.layers[list(self.layers).index(layer) + 1]
                (ahead.unshard if kind == "fsdp2" else ahead._unshard)(async_op=True).wait()
            recomputed = "checkpoint" in options
            x = torch.utils.checkpoint.checkpoint(layer, x, use_reentrant=False) if recomputed else layer(x)
        return x if "chunked" in options else self.head(x)


def fsdp2(model):
    keys = {"mesh": init_device_mesh("cuda", (world,))}
    if "hsdp" in options:
        keys["mesh"] = init_device_mesh("cuda", (2, world // 2), mesh_dim_names=("replicate", "shard"))
    if "tp" in options:
        mesh = init_device_mesh("cuda", (world // 2, 2), mesh_dim_names=("dp", "tp"))
        keys["mesh"] = mesh["dp"]
        for layer in model.layers:
            parallelize_module(layer, mesh["tp"], {"up": ColwiseParallel(), "down": RowwiseParallel()})
    if "bf16" in options:
        keys["mp_policy"] = fsdp.MixedPrecisionPolicy(torch.bfloat16, torch.float32)
    if "reduce16" in options:
        keys["mp_policy"] = fsdp.MixedPrecisionPolicy(torch.bfloat16, torch.bfloat16)
    if "offload" in options:
        keys["offload_policy"] = fsdp.CPUOffloadPolicy()
    if "keep" in options or "partly" in options:
        keys["reshard_after_forward"] = False if "keep" in options else 2
    last = [model.layers[-1], model.head] if "chunked" in options else model.layers[-1]
    for module in (*model.layers[:-1], last, model):
        fsdp.fully_shard(module, **keys)
    if "prefetch" in options:
        for k, layer in enumerate(model.layers):
            layer.set_modules_to_forward_prefetch(list(model.layers[k + 1 : k + 3]))
    if "hook" in options:
        for layer in model.layers:
            layer.set_all_reduce_hook(lambda output: output.mul_(1))
    if "mistarget" in options:
        model.layers[0].set_modules_to_backward_prefetch([model.layers[-1]])
    if "async" in options:
        model._set_unshard_async_op(True)
    return model


def fsdp1(model):
    hybrid = "hsdp" in options
    strategy = "HYBRID_SHARD" if hybrid else "SHARD_GRAD_OP" if "keep" in options else "FULL_SHARD"
    return fsdp.FullyShardedDataParallel(
        model,
        auto_wrap_policy=ModuleWrapPolicy({Layer}),
        device_id=gpu,
        sharding_strategy=fsdp.ShardingStrategy["NO_SHARD" if "whole" in options else strategy],
        device_mesh=init_device_mesh("cuda", (2, world // 2)) if hybrid else None,
        mixed_precision=fsdp.MixedPrecision(torch.bfloat16, torch.bfloat16) if "bf16" in options else None,
        cpu_offload=fsdp.CPUOffload("offload" in options),
        use_orig_params="orig" in options,
        forward_prefetch="prefetch" in options,
        limit_all_gathers="unlimited" not in options,
    )


def ddp(model):
    model = nn.parallel.DistributedDataParallel(
        model,
        device_ids=[gpu.index],
        bucket_cap_mb=0.001,
        find_unused_parameters="unused" in options,
        gradient_as_bucket_view="view" in options,
        static_graph="static" in options,
    )
    if "bf16" in options:
        model.register_comm_hook(None, default_hooks.bf16_compress_hook)
    if "hook" in options:
        model.register_comm_hook(None, default_hooks.allreduce_hook)
    if "builtin" in options:
        model._register_builtin_comm_hook(dist.BuiltinCommHookType.FP16_COMPRESS)
    if "power" in options:
        state = powerSGD_hook.PowerSGDState(
            None, start_powerSGD_iter=2, min_compression_rate=0.5, use_error_feedback="feedback" in options
        )
        model.register_comm_hook(state, powerSGD_hook.powerSGD_hook)
    return model


torch.manual_seed(0)
model = {"fsdp2": fsdp2, "fsdp1": fsdp1, "ddp": ddp}[kind](Model().to(gpu))
optimizer = torch.optim.Adam(model.parameters(), foreach=False if "tp" in options else None)
torch.manual_seed(dist.get_rank() // (2 if "tp" in options else 1))
batch = partial(torch.randn, 4, 8, device="cpu" if "host" in options else gpu)
scaler = ShardedGradScaler(enabled="scaler" in options)


def fail(*_):
    raise InterruptedError


def interrupt():
    """A forward and a backward pass that each end in an error."""
    layer = model.layers[1].down
    for register in (layer.register_forward_hook, layer.register_full_backward_hook):
        with register(fail), suppress(InterruptedError):
            model(batch()).sum().backward()
        model.reset_iter_state()


def in_chunks(hidden):
    """The head runs by itself on each part, as for a loss that never holds all the logits."""
    cut = hidden.detach().requires_grad_()
    for part in cut.chunk(2):
        model.head(part).square().mean().backward()
    return (hidden * cut.grad).sum()


def save_and_load():
    with model.summon_full_params(model):
        [p.sum() for p in model.parameters()]
    model.load_state_dict(model.state_dict())
    optimizer.load_state_dict(
        model.optim_state_dict_to_load(model, optimizer, model.optim_state_dict(model, optimizer))
    )


for _ in range(numbers["steps"]):
    if "eval" in options:
        with torch.no_grad():
            [model(batch()) for _ in range(2)]
    if "interrupt" in options:
        interrupt()
    if "accumulate" in options:
        model(batch()).sum().backward()
    if "nosync" in options and kind == "fsdp2":
        model.set_requires_gradient_sync(False)
        model(batch()).sum().backward()
        model.set_requires_gradient_sync(True)
    elif "nosync" in options:
        with model.no_sync():
            model(batch()).sum().backward()
    loss = in_chunks(model(batch())) if "chunked" in options else model(batch()).square().mean()
    scaler.scale(loss).backward()
    if "clip" in options:
        model.clip_grad_norm_(1.0) if kind == "fsdp1" else nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    scaler.step(optimizer)
    scaler.update()
    if "event" in options:
        model.set_post_optim_event(torch.cuda.current_stream().record_event())
    if "state" in options:
        save_and_load()
    optimizer.zero_grad(set_to_none="zeros" not in options)
dist.destroy_process_group()
