"""`capture --kernels` on scripts as users write them."""

import json
import random
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

pytest.importorskip("torch")
triton = pytest.importorskip("triton")

import ordain.torch  # noqa: E402
from oracles import launchers  # noqa: E402
from ordain.model.errors import InputError, OrdainError  # noqa: E402

EXAMPLES = Path(__file__).parents[2] / "examples" / "kernels"
PRELUDE = """\
import math, torch, triton, triton.language as tl

@triton.jit
def add(x, y, out, n, BLOCK: tl.constexpr = 64):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, tl.load(x + at, mask=at < n) + tl.load(y + at, mask=at < n), mask=at < n)

@triton.jit
def rows(src, dst, cols, src_row, src_col, BLOCK: tl.constexpr):
    col = tl.arange(0, BLOCK)
    values = tl.load(src + tl.program_id(0) * src_row + col * src_col, mask=col < cols)
    tl.store(dst + tl.program_id(0) * cols + col, values, mask=col < cols)

def cuda(*shape):
    return torch.rand(*shape, device="cuda")

def added(x, y):
    out = torch.empty_like(x)
    add[lambda meta: (triton.cdiv(x.numel(), meta["BLOCK"]),)](x, y, out, x.numel())
    return out

def copied(x):
    out = x.new_empty(x.shape)
    rows[(len(x),)](x, out, x.shape[1], *x.stride(), BLOCK=triton.next_power_of_2(x.shape[1]))
    return out
"""
FIRST = PRELUDE.count("\n") + 1


@pytest.fixture
def judge(tmp_path):
    def verdict(text, edit=("", ""), **options):
        path = tmp_path / "script.py"
        path.write_text(PRELUDE.replace(*edit) + textwrap.dedent(text).strip("\n") + "\n")
        return ordain.torch.check_script(path, kernels=True, **options)

    return verdict


def says(verdict, *pieces):
    notes = "\n".join(verdict.assumptions)
    assert all(piece in notes for piece in pieces), notes


@pytest.mark.parametrize(
    ("name", "arch", "rule", "least"),
    [
        *((name, 80, None, None) for name in ("scale", "rows", "product", "copy_ring")),
        ("barrier_ring", 90, None, None),
        ("scale_mask_faulty", 80, "out_of_bounds", {"n": 1}),
        ("rows_step_faulty", 80, "race", {"rows": 2, "cols": 1}),
        ("barrier_ring_release_faulty", 90, "race", {"steps": 4}),
    ],
)
def test_the_examples(name, arch, rule, least):
    if "ring" in name and not triton.__version__.startswith("3.9"):
        pytest.skip("the example uses the names of Gluon 3.9")
    verdict = ordain.torch.check_script(EXAMPLES / f"{name}.py", kernels=True, arch=arch)
    assert verdict.status == ("violated" if rule else "proved"), verdict.reason
    says(verdict, "covers all", f"sm_{arch}")
    if rule:
        finding = verdict.findings[0]
        assert finding.rule == rule and least.items() <= finding.params.items()
        assert all(instance.file.endswith(f"{name}.py") and instance.source for instance in finding.instances)
    json.dumps([verdict.to_json(), verdict.to_sarif(), verdict.to_html()])


def test_formulas_hold_at_other_sizes(tmp_path):
    source = random.Random(0)
    cases = [launchers.generated(source) for _ in range(17)]
    cases += [("x.reshape(-1)[None][:, :2]", (6, 2, 3)), ("x[0, :, ::2].reshape(-1)", (3, 4, 5))]
    pairs = zip(cases, launchers.launches(tmp_path, cases), strict=True)
    covered = [(seen, launchers.compare(text, launch, 6)) for (text, seen), launch in pairs]
    assert all(seen in sizes for seen, sizes in covered)
    assert sum(len(sizes) > 20 for _, sizes in covered) >= 13


def test_an_operand_whose_size_is_never_read_follows_the_other(judge):
    verdict = judge("added(cuda(256), cuda(256))")
    assert verdict.status == "proved"
    says(verdict, "covers all n from 1 up", "x[n], y[n], out[n]", "sizes of y that equal others")
    (finding,) = judge("added(cuda(256), cuda(256))", ("y + at, mask=at < n", "y + at")).findings
    assert (finding.rule, finding.element.buffer, finding.params) == ("out_of_bounds", "y", {"n": 1})


@pytest.mark.parametrize(
    ("text", "note"),
    [
        ("added(cuda(256), cuda(300))", "x.shape[0] is fixed at 256, as nothing says how the sizes of y"),
        ("x = cuda(256); add[(triton.cdiv(len(x), 64),)](x, x, x, 256)", "the argument n is a plain 256"),
        ("x = cuda(256); [0] * x.numel(); added(x, x)", f"script.py:{FIRST} uses it as a plain number"),
        ("x = cuda(256); x = x[x >= 0]; added(x, x)", "whose result has no formula"),
        ("x = cuda(64); add[(1,)](x, x, x, 64)", "covers the sizes of this run only"),
    ],
)
def test_what_has_no_formula_is_fixed_and_said(judge, text, note):
    verdict = judge(text)
    assert verdict.status == "proved", verdict.findings
    says(verdict, note, "covers the sizes of this run only")


def test_a_launchers_plain_argument_may_stand_for_a_size(judge):
    verdict = judge("""
        def launch(x, count):
            add[(triton.cdiv(len(x), 64),)](x, x, x, count - 1)
        launch(cuda(200), 200)
    """)
    assert verdict.status == "proved"
    says(verdict, "the argument count is a plain 200", "with fewer sizes fixed, line 6 has out_of_bounds at")


def test_a_fault_at_the_sizes_of_the_run_is_never_explained_away(judge):
    (finding,) = judge("for x in (cuda(100), cuda(256)): added(x, cuda(200))").findings
    assert (finding.rule, finding.element.buffer) == ("out_of_bounds", "y")


def test_an_axis_that_is_not_passed_does_not_excuse_a_fault_along_another(judge):
    verdict = judge("""
        x = cuda(16, 32)
        add[(triton.cdiv(len(x), 2),)](x, x, x, triton.cdiv(len(x), 2) * 64)
    """)
    assert [dict(finding.params) for finding in verdict.findings][:1] == [{"x_size0": 1}]


def test_a_launchers_own_constant_is_no_size(judge):
    verdict = judge("""
        def launch(x):
            room = 256
            out = torch.empty(room, device="cuda")
            add[(triton.cdiv(len(x), 64),)](x, x, out, len(x))
        launch(cuda(200))
    """)
    assert [(finding.element.buffer, finding.params) for finding in verdict.findings] == [("out", {"n": 257})]


def test_a_literal_that_sizes_a_tensor_is_free(judge):
    verdict = judge("""
        def test(half):
            x, y = torch.rand(2 * half, device="cuda"), torch.rand(half).cuda()
            add[(math.ceil(half / 64),)](x, x[half:], y, half)
        for size in (100, 1000):
            test(size)
    """)
    assert verdict.status == "proved"
    says(verdict, "covers all n from 1 up", "x[2 * n], y[n], out[n]", "y is in the storage of x")


def test_branches_bound_the_sizes(judge):
    verdict = judge("""
        def launch(x):
            if x.numel() <= 64:
                add[(1,)](x, x, x, x.numel())
            else:
                add[(max(1, x.numel() // 64),)](x, x, x, x.numel())
        launch(cuda(10)), launch(cuda(100))
    """)
    assert [part.status for part in verdict.parts] == ["proved", "proved"]
    says(verdict.parts[0], "where n <= 64")
    says(verdict.parts[1], "where 65 <= n")


def test_a_view_keeps_its_strides(judge):
    verdict = judge("copied(cuda(40, 9).t()), copied(cuda(9, 50)[1:, ::2])")
    assert verdict.status == "proved"
    says(verdict, "33 <= cols", "cols <= 64")
    faulty = judge("copied(cuda(40, 9).t())", ("col * src_col", "col * cols"))
    assert faulty.findings[0].element.buffer == "src"


def test_a_backward_pass_is_followed(judge):
    verdict = judge("""
        class Copy(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x):
                ctx.save_for_backward(out := copied(x))
                return out

            @staticmethod
            def backward(ctx, grad):
                return added(grad.contiguous(), ctx.saved_tensors[0])
        Copy.apply(cuda(5, 12).requires_grad_()).sum().backward()
    """)
    assert [(part.name, part.status) for part in verdict.parts] == [("rows", "proved"), ("add", "proved")]
    says(verdict.parts[1], "covers all")


def test_custom_operators_and_compiled_functions_are_followed(judge):
    verdict = judge("""
        @torch.library.triton_op("ordain_tests::twice", mutates_args=())
        def twice(x: torch.Tensor) -> torch.Tensor:
            out = torch.empty_like(x)
            torch.library.wrap_triton(add)[(triton.cdiv(x.numel(), 64),)](x, x, out, x.numel())
            return out
        torch.compile(lambda x: copied(twice(x)))(cuda(5, 12))
    """)
    assert [(part.name, part.status) for part in verdict.parts] == [("add", "proved"), ("rows", "proved")]
    assert all(part.assumptions[1].startswith("covers all") for part in verdict.parts)


def test_sizes_are_integers_to_ordinary_code(judge):
    verdict = judge("""
        import copy, numpy
        width = 12
        layer = torch.nn.Linear(width, 20).cuda()
        x = layer(torch.rand(5, width, device="cuda")).detach()
        count, cols = copy.deepcopy(x.shape)
        assert isinstance(cols, int) and f"{cols:3d} {x.shape}" == " 20 torch.Size([5, 20])"
        assert numpy.int64(2) * cols == 40 and (x / cols + cols**-0.5 * x).shape == (count, cols)
        copied(torch.full((count, cols), 1 / cols, device="cuda"))
    """)
    assert verdict.status == "proved", verdict.reason
    says(verdict, "covers all src_size0")


TUNED = """
    @triton.autotune([triton.Config({"BLOCK": size}) for size in (32, 64, 128, 256)], key=["n"])
    @triton.heuristics({"EVEN": lambda args: args["n"] %% %s == 0})
    @triton.jit
    def fill(x, n, BLOCK: tl.constexpr, EVEN: tl.constexpr):
        tl.static_assert(BLOCK < 256)
        at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        tl.store(x + at, 0.0, mask=None if EVEN else at < n)
    x = cuda(1024)
    fill[lambda meta: (triton.cdiv(len(x), meta["BLOCK"]),)](x, len(x))
"""


def test_each_configuration_has_its_own_heuristics(judge):
    verdict = judge(TUNED % 'args["BLOCK"]')
    assert verdict.status == "proved"
    assert [re.search("n % (.*?) ", part.assumptions[1])[1] for part in verdict.parts] == ["32", "64", "128"]
    (finding,) = judge(TUNED % 64).findings
    assert finding.params == {"n": 64} and finding.message.endswith("(with BLOCK=128)")


def test_a_kernel_that_was_warmed_up_is_checked_when_it_is_launched(judge):
    verdict = judge("""
        x = cuda(100)
        kernel = add.warmup(torch.float32, torch.float32, torch.float32, len(x), 64, grid=(1,))
        assert kernel.n_regs and kernel.metadata.shared
        kernel[(len(x) // 64 + 1, 1, 1)](x, x, x[1:].clone(), len(x), 64)
    """)
    assert [finding.element.buffer for finding in verdict.findings] == ["out"]
    says(verdict, "registers and shared memory was invented")


@pytest.mark.parametrize("arch", [80, 90])
def test_descriptors_and_tuples_line_up_with_the_parameters(judge, arch):
    text = """
        from triton.tools.tensor_descriptor import TensorDescriptor

        @triton.jit
        def move(tiles, pair, scale):
            tile = tiles.load([tl.program_id(0) * 16, 0])
            tl.store(pair[0] + tl.program_id(0) %s, tl.sum(tile) * scale, mask=tl.program_id(0) < pair[1])
        x = cuda(64, 32)
        count = triton.cdiv(len(x), 16)
        move[(count,)](TensorDescriptor.from_tensor(x, [16, 32]), (x.new_empty(count), count), 1 / len(x))
    """
    verdict = judge(text % "", arch=arch)
    assert verdict.status == "proved", verdict.reason
    says(verdict, "covers all tiles_size0, tiles_size1")
    assert judge(text % "+ 1", arch=arch).findings[0].element.buffer == "pair[0]"


def test_checks_of_results_and_benchmarks_do_not_end_the_script(judge):
    verdict = judge("""
        x = cuda(256)
        assert (added(x, x) - 2 * x).abs().max() < 1e-6
        torch.testing.assert_close(added(x, x), 2 * x)
        sweep = triton.testing.Benchmark(["n"], [5, 2**40], "count", [3], ["ours"], "copy", {})
        timed = lambda n, count: 1 / triton.testing.do_bench(lambda: copied(cuda(count, n)))
        triton.testing.perf_report(sweep)(timed).run(show_plots=True)
    """)
    assert [(part.name, part.status) for part in verdict.parts] == [("add", "proved"), ("rows", "proved")]
    says(
        verdict,
        f"script.py:{FIRST + 1}: this assert failed only because no kernel was run",
        "at its first size only",
    )


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("cuda(4)", "launched no Triton kernel"),
        ("x = cuda(4); added(x, x); assert len(x) == 5", "stopped early with AssertionError"),
        ("added(torch.ones(4), cuda(4))", "cannot be accessed from Triton"),
        ("x = cuda(4); add[4](x, x, x, 4)", "a grid is a tuple"),
        ("x = cuda(4); add[(1,)](x, x, x)", "missing 1 required"),
        ("x = cuda(4); add[(1,)](x, x, triton.reinterpret(x, tl.float16), 4)", "another item size"),
    ],
)
def test_what_is_not_checked_is_unknown(judge, text, reason):
    verdict = judge(text)
    assert verdict.status == "unknown" and reason in verdict.reason


def test_a_kernel_that_does_not_compile_is_bad_input(judge, capsys):
    with pytest.raises(InputError, match=r"script\.py:5: Triton cannot compile add .* power of 2"):
        judge("x = cuda(4); add[(1,)](x, x, x, 4, BLOCK=3)")
    assert "stopped" not in capsys.readouterr().err
    assert judge("""
        x = cuda(4)
        try:
            add[(1,)](x, x, x, 4, BLOCK=3)
        except triton.CompilationError:
            added(x, x)
    """)


def test_overflow_is_a_finding_only_where_it_is_denied(judge):
    assert judge("copied(cuda(5, 12))").status == "proved"
    assert {finding.rule for finding in judge("copied(cuda(5, 12))", deny="overflow").findings} == {
        "overflow"
    }
    assert judge("added(cuda(256), cuda(200))", allow="out_of_bounds").status == "proved"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"arch": 75}, "--arch is one of"),
        ({"ranks": 2}, "does not go with --ranks"),
        ({"deny": "overflw"}, "did you mean 'overflow'"),
        ({"rules": "my.rules"}, "takes no --rules"),
    ],
)
def test_bad_options(judge, options, message):
    with pytest.raises(InputError, match=message):
        judge("", **options)


def test_the_command(tmp_path):
    reports = [word for kind in ("html", "sarif") for word in (f"--{kind}", tmp_path / kind)]
    command = [
        "capture",
        EXAMPLES / "scale_mask_faulty.py",
        "--kernels",
        "--json",
        "--timeout",
        "200",
        *reports,
    ]
    done = subprocess.run(
        [Path(sys.executable).with_name("ordain"), *command], capture_output=True, text=True
    )
    assert done.returncode == 1, done.stderr
    assert json.loads(done.stdout)["findings"][0]["params"] == {"n": 1}
    assert "out_of_bounds" in (tmp_path / "html").read_text()


def test_another_version_of_triton_is_named(judge, monkeypatch, tmp_path):
    monkeypatch.setattr(triton, "__version__", "3.1.0")
    with pytest.raises(OrdainError, match=r"Triton 3\.1\.0 cannot be hooked"):
        judge("x = cuda(4); added(x, x)")
    verdict = ordain.torch.check_script(tmp_path / "script.py")
    assert verdict.status == "unknown" and "Triton 3.1.0 cannot be hooked" in verdict.reason


def test_triton_is_left_as_it_was(judge):
    def state():
        kinds = (triton.JITFunction, triton.runtime.Autotuner, triton.runtime.driver, triton.next_power_of_2)
        return [dict(vars(kind)) for kind in kinds]

    before = state()
    assert judge("copied(cuda(5, 12))")
    assert state() == before


@pytest.mark.parametrize(
    ("split", "status"), [("at // H, at % H", "proved"), ("at % H, at // H", "violated")]
)
def test_sizes_that_are_equal_by_chance_hide_no_fault(judge, split, status):
    verdict = judge(f"""
        @triton.jit
        def scale(x, weights, H):
            at = tl.program_id(0)
            batch, head = {split}
            tl.store(x + batch * H + head, tl.load(weights + at // H))
        x = cuda(8, 8)
        scale[(x.shape[0] * x.shape[1],)](x, cuda(8), x.shape[1])
    """)
    assert verdict.status == status
    assert {finding.element.buffer for finding in verdict.findings} <= {"x"}


def test_a_size_that_is_rounded_with_a_mask_stays_free(judge):
    verdict = judge("added(cuda(64), cuda(64))", ("out, x.numel())", "out, (x.numel() + 3) & ~3)"))
    assert verdict.status == "violated" and set(verdict.findings[0].params.values()) == {1}
