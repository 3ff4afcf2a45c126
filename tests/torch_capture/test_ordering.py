"""What orders work, and what only seems to."""

import pytest

from oracles.cuda_orders import CONSUME, ORDERS, ORDERS_NOTHING, PRODUCE


@pytest.mark.parametrize("line", ORDERS)
def test_this_orders_the_streams(judge, line):
    verdict = judge(PRODUCE, line, CONSUME)
    assert verdict.status == "proved", verdict


@pytest.mark.parametrize("line", ORDERS_NOTHING)
def test_this_leaves_the_race(judge, line):
    verdict = judge(PRODUCE, line, CONSUME)
    assert verdict.reason is None
    assert ("RAW", "x", [2, 5]) in [
        (f.kind, f.element.buffer, [i.line for i in f.instances]) for f in verdict.findings
    ]


def test_nonzero_writes_its_result_after_it_has_waited(judge):
    verdict = judge(PRODUCE, "found = y.nonzero()", "with side: found + 1")
    assert [(f.kind, f.element.buffer) for f in verdict.findings] == [("RAW", "found")]


def test_a_wait_on_an_unrecorded_event_is_reported_and_may_be_allowed(judge):
    lines = PRODUCE, "side.wait_event(torch.cuda.Event())"
    assert [finding.rule for finding in judge(*lines).findings] == ["unrecorded_wait"]
    assert judge(*lines, allow="unrecorded_wait")


@pytest.mark.parametrize(
    ("awaited", "depth", "rules"),
    [("i % 2", 2, set()), ("i % 2", 1, {"race"}), ("2", 2, {"race", "unrecorded_wait"})],
)
def test_the_first_turns_of_a_loop_may_wait_for_what_later_ones_record(judge, awaited, depth, rules):
    verdict = judge(f"""
        ring, free = torch.empty(2, 4, device="cuda"), [torch.cuda.Event() for _ in range(3)]
        for i in range(5):
            side.wait_event(free[{awaited}])
            with side: ring[i % {depth}].fill_(i)
            main.wait_stream(side)
            ring[i % {depth}].sum()
            free[i % 2].record()
    """)
    assert verdict.reason is None and {finding.rule for finding in verdict.findings} == rules


@pytest.mark.parametrize(
    "lines",
    [
        "tries = 0\nwhile tries < 5 and not event.query(): tries += 1",
        "tries = 0\nwhile not event.query():\n    tries += 1\n    if tries > 3: break",
        "left = 3\nwhile left: event.query(); left -= 1",
    ],
)
def test_a_poll_that_gives_up_is_not_a_wait(judge, lines):
    assert judge(PRODUCE, lines, CONSUME).status == "violated"


@pytest.mark.parametrize(
    ("first", "second", "overlap"),
    [
        ("x[:2]", "x[2:]", False),
        ("x[:3]", "x[2:]", True),
        ("x[:, ::2]", "x[:, 1::2]", False),
        ("x.t()[1]", "x[:, 1]", True),
        ("x.t()[1]", "x[:, 2]", False),
        ("x.diagonal()", "x[0, 1:]", False),
        ("x.diagonal()", "x[1, 1:]", True),
        ("x.view(torch.uint8)[0, :4]", "x[0, 1:]", False),
        ("x.view(torch.uint8)[0, :5]", "x[0, 1:]", True),
        ("x.view(torch.float64)[0, 0]", "x[0, 1]", True),
        ("x.data", "x.detach()[3, 3]", True),
        ("x.chunk(2)[0]", "x.unbind()[2]", False),
        ("x[2:2]", "x", False),
    ],
)
def test_views_race_exactly_where_they_share_bytes(judge, first, second, overlap):
    verdict = judge(
        "x = torch.empty(4, 4, device='cuda')", f"{first}.zero_()", f"with side: {second}.zero_()"
    )
    assert verdict.status == ("violated" if overlap else "proved")


@pytest.mark.parametrize(
    ("line", "status"),
    [
        ("torch.zeros_like(x)", "proved"),
        ("x.new_ones(3)", "proved"),
        ("x.view(2, 4).t().shape", "proved"),
        ("torch.ones(8, device='cuda', out=x)", "violated"),
        ("torch._foreach_mul_([x], 2)", "violated"),
        ("torch.cat([x, x])", "violated"),
        ("x.reshape(2, 4).t().contiguous()", "violated"),
        ("import copy; copy.deepcopy(x)", "violated"),
        ("x.tolist()", "violated"),
        ("torch.Tensor([x[0]])", "violated"),
        ("torch.tensor([x[0]])", "violated"),
        ("torch.full((2,), x[0])", "violated"),
    ],
)
def test_only_uses_of_the_values_count(judge, line, status):
    assert judge("x = torch.ones(8, device='cuda')", "with side:\n    " + line).status == status


@pytest.mark.parametrize(("mode", "status"), [("train", "violated"), ("eval", "proved")])
@pytest.mark.parametrize("context", ["no_grad", "inference_mode"])
def test_batch_norm_writes_its_statistics_in_training(judge, context, mode, status):
    verdict = judge(f"""
        norm = nn.BatchNorm1d(4).cuda().{mode}()
        with torch.{context}(): norm(torch.ones(3, 4, device="cuda"))
        with side: norm.running_mean.clone()
    """)
    assert verdict.status == status
    assert all(finding.element.buffer == "norm.running_mean" for finding in verdict.findings)


def test_autocast_shares_its_cast_weights_between_streams(judge):
    verdict = judge("""
        layer, x = nn.Linear(4, 4).cuda(), torch.ones(4, 4).cuda()
        with torch.autocast("cuda", torch.bfloat16):
            y = layer(x)
            with side: z = layer(x)
        assert y.dtype == torch.bfloat16
    """)
    assert "RAW" in [finding.kind for finding in verdict.findings]


@pytest.mark.parametrize(
    ("between", "priority", "same"),
    [(31, 0, True), (30, 0, False), (32, 0, False), (31, -1, False), (31, 1, True)],
)
def test_each_priority_has_a_pool_of_32_streams(judge, between, priority, same):
    verdict = judge(
        f"others = [torch.cuda.Stream(priority={priority}) for _ in range({between})]",
        f"last = torch.cuda.Stream(); assert (last == side) == {same}",
        "with side: x = torch.ones(8, device='cuda')",
        "with last: x.zero_()",
    )
    assert verdict.status == ("proved" if same else "violated")


@pytest.mark.parametrize(("steps", "status"), [(32, "proved"), (33, "violated")])
def test_a_stream_that_comes_round_again_gets_its_freed_blocks(judge, steps, status):
    verdict = judge(f"""
        for _ in range({steps}):
            with torch.cuda.Stream() as new: batch = torch.ones(4, device="cuda")
            main.wait_stream(new)
            batch.sum()
    """)
    assert verdict.status == status
