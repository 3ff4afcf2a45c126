"""Captures in which large tensors have no memory."""

import os

import pytest
import torch
from torch import nn
from torch.nn import functional

import ordain
from ordain.readers.capture import values

BIG = 'x = torch.randn(2**20, 2**16, device="cuda")'  # 256 GiB
RESIDENT = """
import mmap, pathlib
resident = lambda: int(pathlib.Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE
before = resident()
"""


def invented(verdict):
    return [
        text.partition("script.py:")[2].partition(" was")[0]
        for text in verdict.assumptions
        if "given invented" in text
    ]


class Attention(nn.Module):
    def __init__(self, width=64):
        super().__init__()
        self.embed, self.norm = nn.Embedding(100, width), nn.RMSNorm(width)
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, 100)

    def forward(self, tokens):
        q, k, v = self.qkv(self.norm(self.embed(tokens))).unflatten(2, (3, 4, -1)).permute(2, 0, 3, 1, 4)
        mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2)
        return functional.cross_entropy(self.out(functional.silu(mixed)).flatten(0, 1), tokens.flatten())


def convolutions():
    layers = nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(inplace=True), nn.MaxPool2d(2), nn.Dropout()
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(36, 5), nn.LayerNorm(5))


MODELS = {
    "attention": (Attention, lambda: torch.randint(100, (2, 16))),
    "convolutions": (convolutions, lambda: torch.randn(2, 3, 8, 8)),
    "transformer": (lambda: nn.TransformerEncoderLayer(16, 2, 32), lambda: torch.randn(5, 2, 16)),
}


@pytest.mark.parametrize("options", [{}, {"foreach": True}, {"fused": True}], ids=str)
@pytest.mark.parametrize("name", MODELS)
def test_the_steps_are_those_of_a_real_run(monkeypatch, name, options):
    monkeypatch.setattr(values, "FLOATS", 8)
    build, batch = MODELS[name]

    def steps(meta):
        with ordain.torch.capture(meta=meta) as trace:
            model, side = build().cuda(), torch.cuda.Stream()
            optimizer = torch.optim.AdamW(model.parameters(), **options)
            for _ in range(2):
                with side:
                    data = batch().pin_memory().cuda(non_blocking=True)
                with torch.autocast("cuda", torch.bfloat16, enabled=bool(options)):
                    loss = model(data).float().mean()
                loss.backward()
                nn.utils.clip_grad_norm_(model.parameters(), 1.0)
                optimizer.step()
                optimizer.zero_grad()
                loss.item()
        records = [record for record in trace if record["kind"] != "assumption"]
        for record in records:  # autocast empties its cache in the order of addresses
            record.get("meta", {}).pop("died", None)
        return records

    real, dry = map(steps, (False, True))
    assert dry == real and len(real) > 100


@pytest.mark.parametrize(
    "build",
    [
        "model = layers().cuda()",
        "with torch.device('cuda'): model = layers()",
        "with torch.device('meta'): model = layers()\nmodel.to_empty(device=0)[0].reset_parameters()",
        "import copy; model = copy.deepcopy(layers()).to('cuda', torch.bfloat16).float()",
    ],
)
@pytest.mark.skipif(not os.path.exists("/proc/self/statm"), reason="needs Linux")
def test_a_model_beyond_the_machines_memory_trains(judge, build):
    verdict = judge(
        RESIDENT,
        "layers = lambda: nn.Sequential(nn.Linear(2**14, 2**15), nn.GELU(), nn.Linear(2**15, 2**14))",
        build,
        """
        optimizer = torch.optim.Adam(model.parameters())
        loss = model(torch.randn(2**22, 2**14).cuda()).sum()
        loss.backward(); optimizer.step()
        assert resident() - before < 2**28
        """,
        meta=True,
    )
    assert verdict.status == "proved", verdict


@pytest.mark.parametrize(("wait", "status"), [("", "violated"), ("side.wait_stream(main)", "proved")])
def test_races_are_found_without_memory(judge, wait, status):
    verdict = judge(BIG, wait, "with side: x[5:].mul_(2)", meta=True)
    assert verdict.status == status and not invented(verdict)
    assert any("were given no memory" in text for text in verdict.assumptions)


@pytest.mark.parametrize(
    ("code", "listed"),
    [
        ("assert 1 / x.mean().item()", ["3: item"]),
        ("assert not x.isnan().any() and x.sum().isfinite()", ["3: bool"]),
        ("assert (x > 0).all()", ["3: bool"]),
        ("assert torch.equal(x, x + 0)", ["3: equal"]),
        ("(x.sum().cpu() * 2).item()", ["3: item"]),
        ("nn.parallel.comm.broadcast(x, [0, 1])[1][0, 0].item()", ["3: item"]),
        ("nn.parallel.comm.broadcast(x.sum(), [0, 1])[1].item()", ["3: item"]),
        ("x[0, :2].tolist()", ["3: tolist"]),
        ("x[0, :2].cpu().numpy()", ["3: numpy"]),
        ("torch.zeros(x.argmax())", ["3: zeros"]),
        ("assert len(x[x[:, 0] > 0]) == 2**20", ["3: a mask"]),
        ("assert len((x > 0).nonzero()) == 2**36", ["3: nonzero"]),
        ("assert len(x.masked_select(x[0] > 0)) == 2**36", ["3: masked_select"]),
        ("assert len(x[torch.arange(2**20, device='cuda', dtype=torch.uint8)[:1].long()]) == 1", []),
        ("assert x[:, torch.arange(2**16, device='cuda') < 5].shape == (2**20, 5)", []),
        ("print(x.mean()); x[x > 0] = 1; torch.multinomial(x[0, :4], 1)", []),
        ("assert (torch.arange(5).cuda() * 2).tolist() == [0, 2, 4, 6, 8]", []),
        ("y = x.sum(); y.fill_(3); assert y.item() == 3", []),
    ],
)
def test_each_look_at_an_invented_value_is_listed(judge, code, listed):
    verdict = judge(BIG, code, meta=True)
    assert verdict.status == "proved", verdict
    assert invented(verdict) == listed


def test_a_shape_that_invented_values_make_empty_is_a_doubt(judge):
    assert judge(BIG, "torch.repeat_interleave(x[0, :4].long())", meta=True).status == "unknown"


def test_storages_are_resized_without_memory(judge):
    verdict = judge(
        BIG,
        """
        storage, size = x.untyped_storage(), x.nbytes
        storage.resize_(0); storage.resize_(size); x.zero_()
        y = torch.arange(4.0, device="cuda").resize_(2**36)
        assert y[:4].tolist() == [0, 1, 2, 3]
        assert torch.add(x, 1, out=x.new_empty(0)).shape == x.shape
        torch.split_with_sizes_copy(x, [1, 2**20 - 1], out=[x[:1].clone(), x[1:].clone()])
        torch.empty(x.shape).copy_(x, non_blocking=True)
        """,
        meta=True,
    )
    assert verdict.status == "proved", verdict


def test_wrong_shapes_still_raise(judge):
    with pytest.raises(RuntimeError, match="cannot be multiplied"):
        judge(BIG, "x @ x", meta=True)


def test_a_batch_from_a_worker_may_be_invented(judge):
    verdict = judge(
        """
        data = torch.utils.data.TensorDataset(torch.randn(4, 2**16), torch.randn(4, 2**16).argmax(1))
        for batch, labels in torch.utils.data.DataLoader(data, 2, num_workers=1, pin_memory=True):
            batch.cuda(non_blocking=True).sum()
            labels.tolist()
        """,
        meta=True,
    )
    assert verdict.status == "proved" and invented(verdict) == ["5: tolist"], verdict


def test_a_graph_is_replayed_without_memory(judge):
    verdict = judge(
        BIG,
        """
        graph, count = torch.cuda.CUDAGraph(), torch.zeros(1, device="cuda")
        with torch.cuda.graph(graph): total = (x * 2).sum(); count += 1
        graph.replay(); graph.replay()
        total.item()
        count.item()
        """,
        meta=True,
    )
    assert verdict.status == "proved" and invented(verdict) == ["6: item", "7: item"], verdict
