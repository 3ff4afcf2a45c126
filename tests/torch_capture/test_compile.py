"""`torch.compile`, as its eager run."""

import pytest
import torch

import ordain

X = "x = torch.ones(2, 4, device='cuda'); net = nn.Linear(4, 4).cuda(); x += 1"


@pytest.mark.parametrize(
    "lines",
    [
        "f = torch.compile(torch.sin)",
        "f = torch.compile(lambda t: t + 1, fullgraph=True, dynamic=True)",
        "@torch.compile\ndef f(t): return t + 1",
        "@torch.compile(mode='max-autotune-no-cudagraphs')\ndef f(t): return torch.compiler.disable(abs)(t)",
        "net.compile(); f = net",
        "f = torch.compile(net); assert f._orig_mod is net and '_orig_mod.bias' in f.state_dict()",
        "f = torch.compile(net); f(x).sum().backward()",
        "f = torch.compile(net, backend=lambda *_: 1 / 0)",
    ],
)
def test_compiled_code_is_checked_with_an_assumption(judge, lines):
    verdict = judge(X, lines, "f(x)")
    assert verdict.status == "proved" and "eager run" in verdict.assumptions[1]
    assert not any("CUDA graph" in text for text in verdict.assumptions)
    assert judge(X, lines, "with side: f(x)").status == "violated"


@pytest.mark.parametrize("how", ["mode='reduce-overhead'", "options={'triton.cudagraphs': True}"])
def test_the_compilers_own_graphs_are_an_assumption(judge, how):
    verdict = judge(X, f"torch.compiler.cudagraph_mark_step_begin(); torch.compile(net, {how})(x)")
    assert verdict.status == "proved" and "CUDA graph" in verdict.assumptions[2]


def test_compiled_functions_pass_in_and_out_of_a_capture():
    graphs = []

    def backend(graph, _):
        graphs.append(graph)
        return graph

    before = torch.compile(lambda t: t + 1, backend=backend)
    with ordain.torch.capture() as trace:
        within = torch.compile(lambda t: t * 2, backend=backend)
        within(before(torch.ones(2, device="cuda")))
    assert ordain.check(trace) and not graphs
    within(before(torch.ones(2)))
    assert len(graphs) == 2
