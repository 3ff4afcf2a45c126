"""A Triton launch in a plain capture."""

import textwrap

import pytest

pytest.importorskip("torch")
pytest.importorskip("triton")

import ordain.torch
from ordain.model.errors import InputError

PRELUDE = """\
import torch, triton, triton.language as tl

@triton.autotune([triton.Config({"BLOCK": 32}), triton.Config({"BLOCK": 64})], key=["n"])
@triton.jit
def move(src, dst, unused, first, n, BLOCK: tl.constexpr):
    at = first + tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(dst + at, tl.load(src + at, mask=at < first + n), mask=at < first + n)

def copy(src, dst, unused=None, first=0, n=100):
    move[lambda meta: (triton.cdiv(n, meta["BLOCK"]),)](src, dst, unused, first, n)

x, y, z = (torch.ones(100, device="cuda") for _ in range(3))
main, side = torch.cuda.current_stream(), torch.cuda.Stream()
side.wait_stream(main)
"""


@pytest.fixture
def judge(tmp_path):
    def verdict(text, **options):
        (tmp_path / "script.py").write_text(PRELUDE + textwrap.dedent(text).strip("\n") + "\n")
        return ordain.torch.check_script(tmp_path / "script.py", certify=False, **options)

    return verdict


@pytest.mark.parametrize(
    ("on_side", "on_main", "kind"),
    [
        ("copy(x, y)", "y.sum()", "RAW"),
        ("copy(x, y)", "x.zero_()", "WAR"),
        ("copy(x, y)", "x.sum()", None),
        ("copy(x, y, z)", "z.zero_()", None),
        ("copy(x, y)", "main.wait_stream(side); y.sum()", None),
        ("copy(x, y, n=50)", "copy(x, y, first=50, n=50)", None),
        ("copy(x, y, n=51)", "copy(x, y, first=50, n=50)", "WAW"),
        ("copy(x, y[40:], n=20)", "y[:40].zero_(), y[60:].zero_()", None),
        ("copy(x, y[40:], n=20)", "y[59].sum()", "RAW"),
        ("copy(x, y, n=0)", "y.sum()", None),
    ],
)
def test_a_launch_has_its_own_reads_and_writes(judge, on_side, on_main, kind):
    verdict = judge(f"with torch.cuda.stream(side): {on_side}\n{on_main}\ntorch.cuda.synchronize()")
    assert verdict.status == ("violated" if kind else "proved"), verdict.reason
    assert [finding.kind for finding in verdict.findings] == [kind] * bool(kind)
    for finding in verdict.findings:
        assert (finding.instances[0].stage, finding.instances[0].line) == ("move", 10)


@pytest.mark.parametrize("target", ["y[:1], n=100", "y.view(50, 2)[:, 0], n=50"])
def test_a_launch_that_leaves_its_tensor_proves_nothing(judge, target):
    verdict = judge(
        f"with torch.cuda.stream(side): copy(x, {target})\ny[1].zero_()\ntorch.cuda.synchronize()"
    )
    assert verdict.status == "unknown" and "line 7 does not stay within dst" in verdict.reason


def test_a_tensor_that_is_freed_too_early_is_found(judge):
    verdict = judge("""
        import gc; gc.set_threshold(0)  # so that no collection happens to free it
        with torch.cuda.stream(side): copy(x, y)
        del x
        torch.zeros(100, device="cuda")
    """)
    assert verdict.status == "violated" and verdict.findings[0].instances[0].stage == "move"


def test_a_graph_replays_a_launch(judge):
    verdict = judge("""
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()): copy(x, y)
        with torch.cuda.stream(side): graph.replay()
        y.sum()
    """)
    assert [finding.kind for finding in verdict.findings] == ["RAW"]


def test_what_a_kernel_writes_is_invented(judge):
    verdict = judge("copy(x, y); y[0].item()")
    assert verdict and any("item was given invented values" in text for text in verdict.assumptions)


def test_an_address_from_memory_is_unknown(judge):
    verdict = judge("""
        @triton.jit
        def chase(table):
            tl.store(tl.load(table).to(tl.pointer_type(tl.float32)), 0.0)
        chase[(1,)](torch.zeros(1, dtype=torch.int64, device="cuda"))
    """)
    assert verdict.status == "unknown" and "in the kernel chase" in verdict.reason


def test_the_architecture_decides_what_compiles(judge):
    text = "copy(x, y.to(torch.float8_e4m3fn)); assert torch.cuda.get_device_capability() == (9, 0)"
    with pytest.raises(InputError, match="cannot compile move for sm_80"):
        judge(text)
    assert judge(text, arch=90)
