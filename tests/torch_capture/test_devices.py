"""Several GPUs in one process."""

import pytest

START = """
x = torch.ones(4, device="cuda:1")
first, second = torch.cuda.current_stream(1), torch.cuda.Stream(1)
"""


def test_devices_and_streams_answer_as_on_cuda(judge):
    verdict = judge(
        "assert torch.cuda.device_count() == 1",
        START,
        """
        assert torch.cuda.device_count() == 2 and torch.cuda.current_device() == 0
        assert str(x.device) == str((x + 1).device) == str(x.new_zeros(1).device) == "cuda:1"
        assert x.get_device() == 1 and x.untyped_storage().device == x.device
        assert x.cuda().get_device() == x.to("cuda").get_device() == 0 and x.to(1) is x
        assert torch.zeros_like(x, device=0).get_device() == 0 and torch.tensor(1.0).to(x).get_device() == 1
        assert first == torch.cuda.default_stream(1) != main and second.device == x.device
        for guard in (second, torch.cuda.stream(second)):
            with guard:
                assert torch.cuda.current_device() == 1 and torch.cuda.current_stream() == second
                assert torch.cuda.current_stream(0) == main and torch.ones(1).cuda().device == x.device
            assert torch.cuda.current_device() == 0 and torch.cuda.current_stream(1) == first
        with torch.cuda.device(1):
            assert torch.cuda.Stream().device == x.device
        torch.cuda.manual_seed_all(0); torch.cuda.get_rng_state(1); torch.cuda.get_device_name(1)
        """,
    )
    assert verdict.status == "proved", verdict
    assert any("each GPU that the code names" in text for text in verdict.assumptions)


@pytest.mark.parametrize(
    ("code", "status"),
    [
        ("with side: x.add_(1)", "proved"),  # a stream of another device is not the tensor's
        ("with second: x.add_(1)", "violated"),
        ("torch.cuda.synchronize()\nwith second: x.add_(1)", "violated"),
        ("torch.cuda.synchronize(1)\nwith second: x.add_(1)", "proved"),
        ("torch.accelerator.synchronize(1)\nwith second: x.add_(1)", "proved"),
        ("torch.ones(1).cuda().item()\nwith second: x.add_(1)", "violated"),
        ("x.sum().item()\nwith second: x.add_(1)", "proved"),
        ("x.cpu()\nwith second: x.add_(1)", "proved"),
        ("second.wait_event(main.record_event())\nwith second: x.add_(1)", "violated"),
        ("second.wait_event(first.record_event())\nwith second: x.add_(1)", "proved"),
    ],
)
def test_work_goes_to_the_current_stream_of_its_tensors_device(judge, code, status):
    assert judge(START, code).status == status


@pytest.mark.parametrize(
    ("code", "status"),
    [
        ("x.to(0).sum()", "proved"),
        ("y = torch.ones(4, device=0); y.sum(); y.copy_(x, non_blocking=True); y.sum(); x.zero_()", "proved"),
        ("with side: y = x.to(0)\ny.sum()", "violated"),
        ("with side: y = x.to(0)\nmain.wait_stream(side); y.sum()", "proved"),
        ("with second: x.to(0)", "violated"),
        ("torch.ones(4, device=0)[:2] = x[0]\nwith second: x.zero_()", "violated"),
        ("torch.ones(4, device=0).fill_(x[0])\nwith second: x.zero_()", "proved"),  # it calls `item`
        ("y = x.to(0)\nwith second: x.zero_()", "violated"),  # the host does not wait
        ("y = x.to(0); second.wait_stream(main)\nwith second: x.zero_()", "proved"),
    ],
)
def test_a_peer_copy_joins_the_current_streams_of_both_devices(judge, code, status):
    assert judge(START, code).status == status


@pytest.mark.parametrize(
    ("fix", "index", "status"),
    [("", 1, "violated"), ("", 0, "proved"), ("x.record_stream(second)", 1, "proved")],
)
def test_each_device_reuses_its_own_memory(judge, fix, index, status):
    use = "second.wait_stream(first)\nwith second: y = x * 2"
    assert judge(START, use, fix, f"del x; torch.ones(4, device={index})").status == status


def test_operands_of_two_devices(judge):
    verdict = judge(
        START,
        """
        import pytest
        y = torch.ones(4, device=0)
        with pytest.raises(RuntimeError, match="cuda:1 and cuda:0"): x + y
        with pytest.raises(RuntimeError, match="same device"): torch.cat([x, y])
        assert [t.get_device() for t in torch._foreach_add([x, y], [x, y])] == [1, 0]
        y.fill_(x[0]); y[:2] = x[:2]
        event = first.record_event()
        with pytest.raises(RuntimeError, match="Event device 1"): event.record(main)
        """,
    )
    assert verdict.status == "proved", verdict
    assert judge(START, "x[torch.zeros(1, device=0).long()]").status == "unknown"


MODEL = """
a, b = nn.Linear(4, 4).cuda(0), nn.Linear(4, 4).cuda(1)
optimizer = torch.optim.Adam([*a.parameters(), *b.parameters()])
"""


def test_a_model_on_two_devices_trains(judge):
    verdict = judge(
        START,
        MODEL,
        """
        for _ in range(2):
            h = a(x.to(0))
            (b(h.to(1)) + h.to(1)).sum().backward()
            assert a.weight.grad.get_device() == 0 and b.weight.grad.get_device() == 1
            nn.utils.clip_grad_norm_([*a.parameters(), *b.parameters()], 1.0)
            optimizer.step(); optimizer.zero_grad()
        """,
    )
    assert verdict.status == "proved", verdict


@pytest.mark.parametrize(("wait", "status"), [("", "violated"), ("main.wait_stream(side)", "proved")])
def test_backward_joins_the_callers_stream_of_each_device(judge, wait, status):
    verdict = judge(
        START,
        MODEL,
        """
        side.wait_stream(main)
        with side: b(a(x.to(0)).to(1)).sum().backward()
        b.weight.grad.sum()
        """,
        wait,
        "a.weight.grad.sum()",
    )
    assert verdict.status == status


def test_a_process_on_its_second_device_alone(judge):
    verdict = judge(
        """
        torch.cuda.set_device(1)
        model = nn.Linear(4, 4).cuda()
        optimizer = torch.optim.AdamW(model.parameters(), fused=True)
        model(torch.ones(2, 4, device="cuda")).sum().backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0); optimizer.step()
        assert {p.grad.get_device() for p in model.parameters()} == {1}
        torch.cuda.synchronize()
        with torch.cuda.Stream(): model.weight.data.zero_()
        """
    )
    assert verdict.status == "proved", verdict


@pytest.mark.parametrize(("use", "status"), [("", "proved"), ("with second: x.zero_()", "violated")])
def test_replicas_give_the_gradient_of_the_whole_batch(judge, use, status):
    verdict = judge(
        START,
        """
        from torch.nn.parallel import gather, replicate, scatter
        model, batch = nn.Linear(4, 2).cuda(), torch.randn(6, 4)
        outputs = [m(part) for m, part in zip(replicate(model, [0, 1]), scatter(batch, [0, 1]))]
        assert [y.get_device() for y in outputs] == [0, 1]
        gather(outputs, 0).sum().backward()
        assert torch.allclose(model.weight.grad.cpu(), batch.sum(0).expand(2, 4), atol=1e-5)
        torch.cuda.synchronize(1); nn.parallel.comm.broadcast(x, [1, 0])
        """,
        use,
    )
    assert verdict.status == status, verdict


def test_data_parallel_trains_on_two_devices(judge):
    verdict = judge(
        """
        torch.cuda.set_device(1); torch.cuda.set_device(0)
        model = nn.DataParallel(nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Linear(4, 1))).cuda()
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        assert model.device_ids == [0, 1]
        for place in ("cpu", "cuda"):
            model(torch.randn(6, 4, device=place)).sum().backward()
            optimizer.step(); optimizer.zero_grad()
        """
    )
    assert verdict.status == "proved", verdict
