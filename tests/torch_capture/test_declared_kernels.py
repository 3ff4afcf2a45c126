"""`ordain.torch.kernel`."""

import pytest
import torch

import ordain

START = """
from ordain.torch import kernel; x, y = torch.ones(8).cuda(), torch.ones(8).cuda(); launch = lambda *_: None
"""
LAUNCH = """
with kernel("scale", reads=x[:4], writes=[y], stream=side):
    launch(x.data_ptr(), y.data_ptr(), y.untyped_storage().data_ptr(), side.cuda_stream)
"""


@pytest.mark.parametrize(
    ("after", "status"),
    [
        ("x.sum(); x[4:].zero_()", "proved"),
        ("x.zero_()", "violated"),
        ("y.sum()", "violated"),
        ("del x; torch.ones(8, device='cuda')", "violated"),
        ("main.wait_stream(side); y.sum(); x.zero_()", "proved"),
    ],
)
def test_a_declared_kernel_is_checked_like_any_other(judge, after, status):
    verdict = judge(START, LAUNCH, after)
    assert verdict.status == status, verdict
    assert any("script.py:3: the kernel scale uses just" in text for text in verdict.assumptions)
    assert all("scale" in finding.message for finding in verdict.findings)


def test_the_default_stream_is_the_current_one_of_the_tensors_device(judge):
    code = """
        z = torch.ones(8, device=1)
        with side, kernel("k", writes=z): launch(z.data_ptr(), torch.cuda.current_stream(1).cuda_stream)
        z.sum()
        """
    assert judge(START, code).status == "proved"


@pytest.mark.parametrize(
    ("body", "doubt"),
    [
        ("y.data_ptr()", "raw pointer"),
        ("x[4:].data_ptr()", "raw pointer"),
        ("pass\nx.data_ptr()", "raw pointer"),
        ("side.cuda_stream", "raw stream handle"),
        ("main.record_event(); x.data_ptr()", "within the kernel k"),
        ("x.data_ptr(); torch.cuda.synchronize()", "within the kernel k"),
    ],
)
def test_what_is_not_declared_stays_a_doubt(judge, body, doubt):
    verdict = judge(START, f"with kernel('k', writes=x[:4]): {body}")
    assert verdict.status == "unknown" and doubt in verdict.reason


@pytest.mark.parametrize(
    ("reads", "after", "status"),
    [("x", "main.wait_stream(side); z.sum()", "proved"), ("x", "z.sum()", "violated"), ("y", "", "unknown")],
)
def test_a_compiled_operator_writes_its_result_on_the_declared_stream(judge, reads, after, status):
    call = "z = torch.ops.quantization._FloatToBfloat16Quantized(x.view(2, 4))"
    assert judge(START, f"with kernel('k', reads={reads}, stream=side): {call}", after).status == status


@pytest.mark.parametrize(
    ("after", "status"),
    [("host.zero_()", "violated"), ("del host", "unknown"), ("main.synchronize(); host.zero_()", "proved")],
)
def test_pinned_memory_is_used_on_the_stream(judge, after, status):
    code = "host = torch.ones(8).pin_memory()\nwith kernel('k', reads=host, writes=x): host.data_ptr()"
    assert judge(START, code, after).status == status


def test_a_launch_that_is_skipped_leaves_invented_values(judge):
    verdict = judge(START, "with kernel('k', writes=x) as runs: assert not runs\nif x.sum() > 0: pass")
    assert verdict.status == "proved"
    assert any("script.py:4: bool was given invented values" in text for text in verdict.assumptions)


@pytest.mark.parametrize("arguments", ["'k', reads=[1]", "'k', writes=None", "'k', stream=0", "x"])
def test_a_wrong_declaration_raises(judge, arguments):
    with pytest.raises(TypeError, match=r"must|needs"):
        judge(START, f"with kernel({arguments}): pass")


def test_it_does_nothing_without_a_capture():
    with ordain.torch.kernel("k", reads=torch.ones(1)) as runs:
        assert runs is True
