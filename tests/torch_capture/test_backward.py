"""The autograd engine's streams."""

import pytest
import torch

import ordain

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


def sums_in_place(first, device, **options):
    """Whether the sum of two gradients takes the memory of the one that came first."""
    seen, kept = [], []

    class First(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x.clone()

        @staticmethod
        def backward(ctx, grad):
            mine = first(grad, kept)
            seen.append(mine.data_ptr())
            return mine

    leaf = torch.ones(4, 4, device=device, requires_grad=True)
    h = leaf * 2
    h.register_hook(lambda grad: seen.append(grad.data_ptr()))
    second = h * 3
    torch.autograd.grad(((second + First.apply(h)) * leaf).sum(), leaf, **options)
    return seen[0] == seen[1]


@pytest.mark.parametrize(
    ("first", "options", "expected"),
    [
        (lambda grad, kept: grad * 1, {}, True),
        (lambda grad, kept: (grad * 1).detach(), {}, True),
        (lambda grad, kept: grad.t().contiguous().t().clone(), {}, True),
        (lambda grad, kept: grad * 1, {"create_graph": True}, False),
        (lambda grad, kept: kept.append(grad * 1) or kept[0], {}, False),
        (lambda grad, kept: kept.append(grad * 1) or kept[0].detach(), {}, False),
        (lambda grad, kept: (grad * 1).view(4, 4), {}, False),
        (lambda grad, kept: (grad * 1)[0].expand(4, 4).detach(), {}, False),
    ],
)
def test_gradients_are_summed_in_place_just_where_the_real_engine_does(first, options, expected):
    assert sums_in_place(first, "cpu", **options) == expected
    with ordain.torch.capture():
        assert sums_in_place(first, "cuda", **options) == expected


def is_stolen(keep, device):
    seen, leaf = [], torch.ones(4, device=device, requires_grad=True)
    leaf.register_hook(lambda grad: seen.extend([grad.data_ptr(), keep(grad)]))
    (leaf * 2).sum().backward()
    return leaf.grad.data_ptr() == seen[0]


@pytest.mark.parametrize(("keep", "expected"), [(id, True), (torch.detach, True), (lambda g: g, False)])
def test_a_leaf_steals_its_gradient_just_where_the_real_engine_does(keep, expected):
    assert is_stolen(keep, "cpu") == expected
    with ordain.torch.capture():
        assert is_stolen(keep, "cuda") == expected


@pytest.mark.parametrize(("wait", "status"), [("pass", "violated"), ("main.wait_stream(side)", "proved")])
def test_a_sum_in_place_races_with_a_reader_of_the_first_gradient(judge, wait, status):
    verdict = judge(f"""
        def watch(grads, _):
            side.wait_stream(main)
            grads[0].record_stream(side)
            with side: grads[0].norm()
            {wait}
        h = torch.ones(4, device="cuda", requires_grad=True) * 2
        second, first = h * 3, h * 4
        first.grad_fn.register_hook(watch)
        (first + second).sum().backward()
    """)
    assert verdict.status == status


@pytest.mark.parametrize(
    "backward",
    [
        "torch.autograd.backward([y], [g])",
        "torch.autograd.grad(y, x, g)",
        "torch.autograd.grad(torch.autograd.grad(y, x, g, create_graph=True), x, g)",
        "torch.autograd.graph._engine_run_backward((y,), (g,), False, False, (), True, True)",
        "torch.autograd.Variable._execution_engine.run_backward((y,), (g,), False, False, (), True, True)",
        "pullback(g)",
    ],
)
def test_every_way_into_backward_follows_the_forward_stream(judge, backward):
    verdict = judge(
        """
        x, g, seen = torch.ones(4).cuda().requires_grad_(), torch.ones(4).cuda(), []
        def forward(t):
            h = t.sin()
            h.register_hook(lambda _: seen.append(torch.cuda.current_stream()))
            return h.sin()
        with side: y, (_, pullback) = forward(x), torch.func.vjp(forward, x.detach())
        """,
        backward,
        "assert set(seen) == {side}",
    )
    assert verdict.status == "proved", verdict
