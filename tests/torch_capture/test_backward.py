"""The autograd engine's streams."""

import pytest

START = """
a, b = nn.Linear(4, 4).cuda(), nn.Linear(4, 4).cuda()
x = torch.ones(2, 4).cuda()
"""


def test_backward_runs_on_the_forward_stream_and_the_caller_waits(judge):
    verdict = judge(
        START,
        """
        seen = []
        with side: y = a(x)
        y.register_hook(lambda grad: seen.append((torch.cuda.current_stream(), grad.is_cuda)))
        main.wait_stream(side)
        y.sum().backward()
        assert seen == [(side, True)] and torch.cuda.current_stream() == main
        a.weight.grad.sum()
        """,
    )
    assert verdict.status == "proved", verdict


@pytest.mark.parametrize(("wait", "status"), [("pass", "violated"), ("main.wait_stream(side)", "proved")])
def test_gradients_are_ready_on_the_callers_stream_only(judge, wait, status):
    verdict = judge(START, "with side: a(x).sum().backward()", wait, "a.weight.grad.sum()")
    assert verdict.status == status
    assert all(finding.element.buffer == "a.weight.grad" for finding in verdict.findings)


@pytest.mark.parametrize(
    "backward",
    [
        "loss.backward(); w.grad.sum(); a.bias.grad.sum()",
        "sum(g.sum() for g in torch.autograd.grad(loss, [w, a.bias]))",
        "loss.backward(inputs=[a.bias]); a.bias.grad.sum()",
        "(g,) = torch.autograd.grad(loss, h); g.sum()",
    ],
)
def test_branches_on_two_streams_are_joined_by_the_engine(judge, backward):
    verdict = judge(
        START,
        """
        w = x.clone().requires_grad_()
        h = w.tanh()
        side.wait_stream(main)
        with side: left = a(h)
        right = b(h)
        main.wait_stream(side)
        loss = (left + right).sum()
        """,
        backward,
    )
    assert verdict.status == "proved", verdict


def test_the_engine_does_not_wait_for_an_unrelated_stream(judge):
    verdict = judge(START, "loss = a(x).sum()", "with side: y = x * 2", "loss.backward()", "y.sum()")
    assert [finding.element.buffer for finding in verdict.findings] == ["y"]


def test_a_saved_tensor_is_freed_by_backward(judge):
    lines = """
        with side: scale = x * 2
        main.wait_stream(side)
        loss = (a(x) * scale).sum()
        {}
        del scale
        loss.backward()
        with side: x * 3
    """
    assert "the freed memory of scale" in judge(START, lines.format("pass")).findings[0].message
    assert judge(START, lines.format("scale.record_stream(main)"))


@pytest.mark.parametrize(("wait", "status"), [("pass", "violated"), ("side.wait_stream(main)", "proved")])
def test_a_hook_that_reduces_on_a_side_stream(judge, wait, status):
    verdict = judge(
        START,
        f"""
        def reduce(parameter):
            {wait}
            with torch.cuda.stream(side): parameter.grad.div_(2)
        a.weight.register_post_accumulate_grad_hook(reduce)
        a(x).sum().backward()
        """,
    )
    assert verdict.status == status


@pytest.mark.parametrize("reentrant", [True, False])
def test_checkpoints_recompute_on_the_forward_stream(judge, reentrant):
    verdict = judge(
        START,
        f"""
        from torch.utils.checkpoint import checkpoint
        seen = []
        def block(h):
            seen.append(torch.cuda.current_stream())
            return a(h).relu()
        with side: y = checkpoint(block, x.requires_grad_(), use_reentrant={reentrant})
        main.wait_stream(side)
        y.sum().backward()
        a.weight.grad.sum()
        assert seen == [side, side]
        """,
    )
    assert verdict.status == "proved", verdict


def test_a_gradient_returns_to_the_side_of_its_leaf(judge):
    assert judge("""
        near, far = torch.ones(3, requires_grad=True), torch.ones(3, device="cuda", requires_grad=True)
        (near.cuda() * far).cpu().sum().backward()
        assert near.grad.device.type == "cpu" and far.grad.device.type == "cuda"
    """)


@pytest.mark.parametrize(("wait", "status"), [("pass", "violated"), ("side.wait_stream(main)", "proved")])
def test_activations_offloaded_by_saved_tensor_hooks(judge, wait, status):
    verdict = judge(
        START,
        f"""
        def pack(tensor):
            {wait}
            tensor.record_stream(side)
            with side: return tensor.to("cpu", non_blocking=True)
        def unpack(saved):
            assert saved.is_pinned()
            main.wait_stream(side)
            return saved.cuda(non_blocking=True)
        with torch.autograd.graph.saved_tensors_hooks(pack, unpack):
            loss = b(a(x)).sum()
        loss.backward()
        """,
    )
    assert verdict.status == status


def test_pytorchs_own_offloading_is_proved(judge):
    assert judge(
        START, "with torch.autograd.graph.save_on_cpu(True): loss = b(a(x)).sum()", "loss.backward()"
    )
