"""CUDA graphs."""

import pytest
import torch

import ordain

X = "x = torch.ones(4, device='cuda'); g, h = torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()"
ONE = X, "with torch.cuda.graph(g): y = x * 2"
TWO = (
    X,
    "pool = torch.cuda.graph_pool_handle()",
    "with torch.cuda.graph(g, pool): y = x.sin().cos()",
    "with torch.cuda.graph(h, pool): z = x.exp().log()",
)


def test_a_capture_runs_nothing_and_a_replay_runs_all(judge):
    assert judge(
        X,
        """
        count, scale, host = torch.zeros((), device="cuda"), torch.tensor(3.0), torch.zeros(4).pin_memory()
        out = torch.zeros(4, device="cuda")
        with torch.cuda.graph(g):
            assert torch.cuda.is_current_stream_capturing()
            count += 1; scale += 1
            y = (x[1:] * scale).sum() + count
            torch.add(x, y, out=out)
            host.copy_(out, non_blocking=True)
        assert not torch.cuda.is_current_stream_capturing() and isinstance(g, torch.cuda.CUDAGraph)
        assert count.item() == 0 and not host.any() and not out.any() and scale.item() == 4
        scale.zero_()
        for turn in (1, 2):
            x.fill_(turn); g.replay()
            assert (count.item(), y.item(), host[0].item()) == (turn, 13 * turn, 14 * turn)
        """,
    )


MODEL = """
import copy
def make(): return nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Linear(8, 4)).cuda()
model = make(); twin = copy.deepcopy(model)
def train(model, optimizer, batch):
    optimizer.zero_grad(); model(batch).square().mean().backward(); optimizer.step()
def same(a, b): return all(map(torch.allclose, a.state_dict().values(), b.state_dict().values()))
batches = torch.randn(3, 5, 4, device="cuda")
"""


@pytest.mark.parametrize("optimizer", ["SGD(p, 0.1, 0.9)", "Adam(p, capturable=True)"])
def test_a_whole_step_trains_as_it_does_eagerly(judge, optimizer):
    assert judge(
        X,
        MODEL,
        f"ours, theirs = (torch.optim.{optimizer} for p in (model.parameters(), twin.parameters()))",
        """
        static = batches[0].clone(); side.wait_stream(main)
        with side: train(model, ours, static)
        main.wait_stream(side)
        with torch.cuda.graph(g): train(model, ours, static)
        for batch in batches[1:]: static.copy_(batch); g.replay()
        for batch in batches: train(twin, theirs, batch)
        assert same(model, twin)
        """,
    )


def test_graphed_callables_train_as_they_do_eagerly(judge):
    verdict = judge(
        MODEL,
        """
        samples = (batches[0].clone(),), (torch.randn(5, 8, device="cuda", requires_grad=True),)
        model[0], model[3] = torch.cuda.make_graphed_callables((model[0], model[3]), samples)
        for each in (model, twin):
            optimizer = torch.optim.SGD(each.parameters(), 0.1)
            for batch in batches: train(each, optimizer, batch)
        assert same(model, twin)
        """,
    )
    assert verdict.status == "proved", verdict


@pytest.mark.parametrize(
    ("lines", "status"),
    [
        ("g.replay(); y.sum()", "proved"),
        ("with side: y.sum(); x.zero_()", "proved"),
        ("g.replay()\nwith side: y.sum()", "violated"),
        ("g.replay()\nwith side: x.zero_()", "violated"),
        ("x.zero_()\nwith side: g.replay()", "violated"),
        ("x.zero_(); side.wait_stream(main)\nwith side: g.replay()", "proved"),
        ("g.replay()\nwith side: g.replay(); y.sum()", "proved"),
        ("g.replay(); y.sum()\nwith side: g.replay()", "violated"),
        ("del y; g.replay()\nwith torch.cuda.graph.default_capture_stream: torch.ones(4).cuda()", "proved"),
        ("with side: g.replay()\ndel x; torch.ones(4, device='cuda')", "violated"),
        ("with side: g.replay()\nx.record_stream(side); del x; torch.ones(4, device='cuda')", "proved"),
    ],
)
def test_a_replay_follows_the_current_stream_and_the_last_replay(judge, lines, status):
    assert judge(*ONE, lines).status == status


FORK = """
with torch.cuda.graph(g):
    own = torch.cuda.current_stream()
    a = x + 1
    side.wait_stream(own)
    with side: b = a * 2
    {}
    own.wait_stream(side)
    c = b + 1
g.replay(); c.sum()
"""


@pytest.mark.parametrize(
    ("line", "status"),
    [
        ("d = a + 1", "proved"),
        ("a.zero_()", "violated"),
        ("own.wait_event(side.record_event()); a.zero_()", "proved"),
        ("del a; d = x + 1", "violated"),
        ("a.record_stream(side); del a; d = x + 1", "proved"),
    ],
)
def test_streams_in_a_graph_run_at_once(judge, line, status):
    verdict = judge(X, FORK.format(line))
    assert verdict.status == status
    for finding in verdict.findings:
        assert "captured at line 7" in finding.message and "captured at line 8" in finding.message
        assert "in the graph's capture" in finding.suggestion


def test_the_stream_that_was_forked_takes_no_part_in_a_replay(judge):
    assert judge(X, FORK.format("pass"), "with side: b.sum()").status == "violated"


@pytest.mark.parametrize(
    ("lines", "rules"),
    [
        ("for _ in range(3): g.replay(); h.replay(); y + z", []),
        ("h.replay(); kept = z.clone(); g.replay(); y + kept", []),
        ("g.replay(); side.wait_stream(main)\nwith side: h.replay()", []),
        ("g.replay()\nwith side: h.replay()", ["race"]),
        ("h.replay()\nwith side: g.replay()", ["race"]),
        ("h.replay(); z.sum(); side.wait_stream(main); z.sum()\nwith side: g.replay()", ["race"]),
        ("h.replay(); g.replay(); z.sum()", ["use_after_free"]),
        ("h.replay(); g.replay(); z[0] = 0; z.sum()", ["use_after_free"]),
        ("h.replay(); g.replay(); z.zero_(); z.sum()", []),
    ],
)
def test_graphs_that_share_a_pool(judge, lines, rules):
    verdict = judge(*TWO, lines)
    assert sorted({finding.rule for finding in verdict.findings}) == rules and verdict.status != "unknown"
    assert judge(*(line.replace(", pool", "") for line in TWO), lines)


def test_a_pool_is_shared_through_a_graph_too(judge):
    start = (
        X,
        "with torch.cuda.graph(g): y = x.sin().cos()",
        "with torch.cuda.graph(h, g.pool()): z = x.exp()",
    )
    assert judge(*start, "g.replay()\nwith side: h.replay()").status == "violated"


@pytest.mark.parametrize("free", ["del x", "x = x + 1", "x.untyped_storage().resize_(0)"])
def test_a_graph_does_not_keep_its_inputs(judge, free):
    (finding,) = judge(*ONE, free, "g.replay()").findings
    assert (finding.rule, [each.line for each in finding.instances]) == ("use_after_free", [4, 5])
    assert "keep `x`" in finding.suggestion
    assert judge(*ONE, "g.replay()", free)


def test_a_pool_lasts_as_long_as_its_graphs(judge):
    start = *ONE, "with torch.cuda.graph(h): z = y + 1", "g.replay(); del y"
    assert judge(*start, "h.replay()")
    for end in ("g.reset()", "del g"):
        assert judge(*start, end, "h.replay()").findings[0].rule == "use_after_free"


@pytest.mark.parametrize(
    ("line", "error"),
    [
        ("x.sum().item()", "during capture"),
        ("x.nonzero()", "during capture"),
        ("torch.cuda.synchronize()", "during capture"),
        ("torch.cuda.current_stream().query()", "during capture"),
        ("torch.cuda.current_stream().record_event().synchronize()", "during capture"),
        ("torch.cuda.current_stream().wait_stream(side)", "during capture"),
        ("main.wait_stream(torch.cuda.current_stream())", "during capture"),
        ("torch.ones(4).cuda()", "unless the CPU tensor is pinned"),
        ("side.wait_stream(torch.cuda.current_stream()); torch.cuda.set_stream(side)", "same stream"),
        ("side.wait_stream(torch.cuda.current_stream())\n    with side: x + 1", "unjoined work"),
    ],
)
def test_what_cuda_refuses_in_a_capture(judge, line, error):
    with pytest.raises(RuntimeError, match=error):
        judge(X, f"with torch.cuda.graph(g):\n    {line}")
    assert torch._C._len_torch_dispatch_stack() == 0


@pytest.mark.parametrize(
    ("lines", "error"),
    [
        ("h.replay()", "without a preceding"),
        ("g.reset(); g.replay()", "without a preceding"),
        ("h.capture_begin()", "non-default stream"),
        ("with side: g.capture_begin()", "already owns"),
    ],
)
def test_what_pytorch_refuses(judge, lines, error):
    with pytest.raises(RuntimeError, match=error):
        judge(*ONE, lines)


def test_only_the_context_manager_waits_for_the_device(judge):
    by_hand = "with side: g.capture_begin(); y = x * 2; g.capture_end()"
    assert judge(X, by_hand, "with side: g.replay()").status == "violated"
    assert judge(*ONE, "with side: g.replay()")


def test_work_on_another_stream_is_not_captured(judge):
    assert judge(X, "with torch.cuda.graph(g):\n    with side: x.add_(1)", "side.synchronize(); g.replay()",
                 "assert x[0].item() == 2")  # fmt: skip


@pytest.mark.parametrize(
    ("lines", "named"),
    [
        ("e = torch.cuda.Event(external=True)\nwith torch.cuda.graph(g): e.record()", "external event"),
        (
            "e = torch.cuda.Event()\nwith torch.cuda.graph(g): e.record()\ne.wait()",
            "recorded in a CUDA graph",
        ),
        ("with torch.cuda.graph(g): side.synchronize()", "may refuse"),
        ("g.raw_cuda_graph()", "raw handle"),
        (
            "p = torch.ones(4).pin_memory()\nwith torch.cuda.graph(g): x.copy_(p, True)\ndel p; g.replay()",
            "freed pinned memory",
        ),
        (
            "p = torch.ones(4).pin_memory()\nwith torch.cuda.graph(g): x.copy_(p, True)\n"
            "g.replay(); np.asarray(p.numpy())[0] = 5",
            "NumPy",
        ),
    ],
)
def test_what_is_not_modelled_is_named(judge, lines, named):
    verdict = judge(X, lines)
    assert verdict.status == "unknown" and named in verdict.reason


def test_a_graph_reads_pinned_memory_when_it_is_replayed(judge):
    start = X, "p = torch.ones(4).pin_memory()", "with torch.cuda.graph(g): x.copy_(p, True)", "g.replay()"
    assert judge(*start, "p.zero_()").status == "violated"
    assert judge(*start, "main.synchronize(); p.zero_()")


def test_a_capture_that_never_ends_leaves_nothing_behind():
    with ordain.torch.capture(), torch.cuda.Stream():
        torch.cuda.CUDAGraph().capture_begin()
    assert torch._C._len_torch_dispatch_stack() == 0


def test_the_graph_of_any_accelerator(judge):
    start = X, "g = torch.accelerator.Graph()\nwith side, g: y = x * 2", "x += 1; g.replay()"
    assert judge(*start, "assert y[0].item() == 4")
    assert judge(*start, "with side: y.sum()").status == "violated"


def test_a_graph_without_memory(judge):
    start = "x = torch.ones(4096, 4096, device='cuda'); g = torch.cuda.CUDAGraph()", ONE[1], "g.replay()"
    assert "results of CUDA graphs may be invented" in judge(*start, meta=True).assumptions[-1]
    assert judge(*start, "with side: y.sum()", meta=True).status == "violated"
