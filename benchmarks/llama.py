"""FSDP2 on a model of Llama-8B's shapes, as one rank of eight with no memory: `python benchmarks/llama.py`.

With RANK set, as under torchrun or `ordain capture --ranks 8`, this file is the training job itself.
"""

import os
import resource
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

LAYERS, WIDTH, HIDDEN, KV_HEADS, HEAD, VOCABULARY = 32, 4096, 14336, 8, 128, 128256
SEQUENCE, STEPS = 8192, 2


def memory(process):
    """The bytes of a process and its descendants, with each shared page counted once. Needs Linux."""
    with suppress(OSError, StopIteration):
        folder = Path(f"/proc/{process}")
        own = next(line for line in (folder / "smaps_rollup").read_text().splitlines() if line[:4] == "Pss:")
        children = " ".join(path.read_text() for path in folder.glob("task/*/children")).split()
        return int(own.split()[1]) * 1024 + sum(map(memory, children))
    return 0


def measure():
    started, most = time.perf_counter(), 0
    options = "--meta", "--ranks", "8", "--rank", "0"
    with subprocess.Popen([sys.executable, "-m", "ordain", "capture", __file__, *options]) as command:
        while command.poll() is None:
            most = max(most, memory(command.pid))
            time.sleep(0.1)
    wall, used = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN)
    print(f"{wall:.1f} s, {used.ru_utime + used.ru_stime:.1f} s of CPU")
    print(f"{most / 1e6:.0f} MB in all, {used.ru_maxrss * 1024 / 1e6:.0f} MB in the largest process")
    return command.returncode


if "RANK" not in os.environ:
    sys.exit(measure())

import torch  # noqa: E402
from torch import nn  # noqa: E402
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard  # noqa: E402
from torch.nn import functional  # noqa: E402


def rotated(x, turns):
    pairs = torch.view_as_complex(x.float().unflatten(-1, (-1, 2)))
    return torch.view_as_real(pairs * turns).flatten(-2).type_as(x)


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.q, self.out = (nn.Linear(WIDTH, WIDTH, bias=False) for _ in range(2))
        self.k, self.v = (nn.Linear(WIDTH, KV_HEADS * HEAD, bias=False) for _ in range(2))
        self.gate, self.up = (nn.Linear(WIDTH, HIDDEN, bias=False) for _ in range(2))
        self.down = nn.Linear(HIDDEN, WIDTH, bias=False)
        self.before_attention, self.before_mlp = nn.RMSNorm(WIDTH), nn.RMSNorm(WIDTH)

    def forward(self, x, turns):
        h = self.before_attention(x)
        q, k, v = (part(h).unflatten(-1, (-1, HEAD)).transpose(1, 2) for part in (self.q, self.k, self.v))
        q, k = rotated(q, turns), rotated(k, turns)
        mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        h = self.before_mlp(x)
        return x + self.down(functional.silu(self.gate(h)) * self.up(h))


class Llama(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(VOCABULARY, WIDTH)
        self.layers = nn.ModuleList(Layer() for _ in range(LAYERS))
        self.norm, self.head = nn.RMSNorm(WIDTH), nn.Linear(WIDTH, VOCABULARY, bias=False)

    def forward(self, tokens):
        rates = 500_000 ** -torch.linspace(0, 1, HEAD // 2, device=tokens.device)
        angles = torch.outer(torch.arange(tokens.size(1), device=tokens.device), rates)
        x, turns = self.embed(tokens), torch.polar(torch.ones_like(angles), angles)
        for layer in self.layers:
            x = layer(x, turns)
        return self.head(self.norm(x))


torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
torch.distributed.init_process_group("nccl")
with torch.device("meta"):
    model = Llama()
for module in (*model.layers, model):
    fully_shard(module, mp_policy=MixedPrecisionPolicy(torch.bfloat16, torch.float32))
model.to_empty(device="cuda")
for parameter in model.parameters():
    nn.init.constant_(parameter, 0.02)
optimizer = torch.optim.AdamW(model.parameters())
for _ in range(STEPS):
    tokens = torch.randint(VOCABULARY, (1, SEQUENCE + 1)).pin_memory().cuda(non_blocking=True)
    loss = functional.cross_entropy(model(tokens[:, :-1]).flatten(0, 1).float(), tokens[:, 1:].flatten())
    loss.backward()
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    optimizer.zero_grad()
    print(f"loss {loss.item():.3f}")
torch.distributed.destroy_process_group()
