import os
import random
from pathlib import Path

import pytest

import ordain
from oracles.traces import mutated
from ordain.readers.migraphx import read_migraphx

REUSE = Path(__file__).parents[2] / "examples" / "traces" / "scratch_reuse.txt"
HEAD = """\
@0 = hip::hip_allocate_memory[shape=float_type, {64}, {1},id=scratch] -> float_type, {64}, {1}
x = @param:x -> float_type, {4, 8}, {8, 1}
@1 = load[offset=0,end=128](@0) -> float_type, {4, 8}, {8, 1}
@2 = load[offset=128,end=256](@0) -> float_type, {4, 8}, {8, 1}
"""
OTHER = "gpu::set_stream[stream=1]"


@pytest.fixture
def printout(tmp_path):
    """Instructions from @3 on, which is line 5."""

    def write(*instructions):
        shaped = (
            text if "->" in text or "@return" in text else f"{text} -> float_type, {{4, 8}}, {{8, 1}}"
            for text in instructions
        )
        (tmp_path / "p.txt").write_text(
            HEAD + "".join(f"@{k} = {text}\n" for k, text in enumerate(shaped, 3))
        )
        return tmp_path / "p.txt"

    return write


def half(start):
    return f"slice[axes={{1}},starts={{{start}}},ends={{{start + 4}}}](@1) -> float_type, {{4, 4}}, {{8, 1}}"


@pytest.mark.parametrize(
    ("instructions", "expected"),
    [
        (["gpu::a(x,@1)", OTHER, "gpu::b(x,@2)"], []),
        (["gpu::a(x,@1)", OTHER, "gpu::b(@3,@2)"], [("RAW", 5, 7)]),
        (
            ["gpu::a(x,@1)", OTHER, "reshape[dims={-1, 4}](@3)", "transpose(@5)", "gpu::b(@6,@2)"],
            [("RAW", 5, 9)],
        ),
        (
            [
                "gpu::a(x,@1)",
                "gpu::record_event[event=2]",
                OTHER,
                "gpu::wait_event[event=2]",
                "gpu::b(@3,@2)",
            ],
            [],
        ),
        (["gpu::a(x,@1)", OTHER, "gpu::wait_event[event=2]"], [(None, 7)]),
        (["gpu::a(x,@1)", "hip::sync_stream(@3)", OTHER, "gpu::b(@4,@2)"], []),
        (["gpu::a(x,@1)", OTHER, "gpu::code_object[symbol_name=k,output_arg=0,](@2,x)"], []),
        (["gpu::a(x,@1)", OTHER, "gpu::code_object[symbol_name=k,](@2,x)"], [("WAR", 5, 7)]),
        ([half(0), half(4), "gpu::a(x,@3)", OTHER, "gpu::b(x,@4)"], []),
        ([half(0), half(3), "gpu::a(x,@3)", OTHER, "gpu::b(x,@4)"], [("WAW", 7, 9)]),
        ([half(0), "slice[axes={1}](@1,x)", "gpu::a(x,@3)", OTHER, "gpu::b(x,@4)"], [("WAW", 7, 9)]),
        (["gpu::a(x,@1)", OTHER, "identity(@1,@3)", "@return(@5)"], [("RAW", 5, 8)]),
        (["gpu::a(x,@1)", OTHER, "hip::sync_stream(@3)", "@return(@5)"], [("RAW", 5, 8)]),
        (["gpu::a(x,@1)", OTHER, "hip::sync_stream(x,@3)", "@return(@5)"], [("RAW", 5, 8)]),
        (["gpu::a(x,@1)", "hip::sync_stream(@3)", OTHER, "@return(@4)"], []),
        (["gpu::a(x,@1)", OTHER, "hip::copy_to_gpu(@3)", "@return(@5)"], [("RAW", 5, 8)]),
        (["gpu::a(x,@1)", OTHER, "load[offset=0,end=8](@3)", "@return(@5)"], [("RAW", 5, 8)]),
        (["load[offset=128,end=260](@0)", "gpu::a(x,@3)"], [(None, 6)]),
    ],
)
def test_what_a_printout_means(printout, instructions, expected):
    verdict = ordain.check(printout(*instructions))
    assert [(f.kind, *(i.line for i in f.instances)) for f in verdict.findings] == expected
    assert verdict.reason is None


def test_unsafe_scratch_reuse_is_found_and_mended(tmp_path):
    (finding,) = ordain.check(REUSE).findings
    assert (finding.kind, [i.line for i in finding.instances]) == ("WAR", [11, 14])
    assert str(finding.element) == "main:scratch[512]"
    text = ordain.fix(REUSE).text
    added = [line for line in text.splitlines() if line not in REUSE.read_text()]
    assert [line.split()[2] for line in added] == ["gpu::record_event[event=1]", "gpu::wait_event[event=1]"]
    (tmp_path / "fixed.txt").write_text(text)
    assert ordain.check(tmp_path / "fixed.txt")


def test_streams_without_a_return_may_be_cut_off(printout):
    assert "no @return" in ordain.check(printout(OTHER, "gpu::a(x,@1)")).assumptions[0]
    assert not ordain.check(printout(OTHER, "gpu::a(x,@1)", "@return(@4)")).assumptions


def test_a_submodule_beside_streams_is_unknown(printout):
    assert ordain.check(printout("if(x), [then, else]"))
    verdict = ordain.check(printout(OTHER, "if(x), [then, else]"))
    assert verdict.status == "unknown" and "line 6" in verdict.reason


def test_the_printouts_of_the_manual_are_proved(outside_cases):
    paths = sorted((outside_cases / "migraphx").glob("*.txt"))
    assert [(len(read_migraphx(path)), ordain.check(path).status) for path in paths] == [
        (7, "proved"),
        (6, "proved"),
    ]


@pytest.mark.parametrize(
    ("instruction", "message"),
    [
        ("gpu::a(x,@9)", "'@9' is not defined"),
        ("gpu::set_stream[stream=one]", "needs an integer stream"),
        ("gpu::record_event", "needs an integer event"),
        ("load[offset=8,end=4](@0)", "before its offset"),
        ("gpu::a[output_arg=2](x,@1)", "there are 2 arguments"),
    ],
)
def test_a_bad_instruction_is_an_error_with_its_line(printout, instruction, message):
    with pytest.raises(ordain.InputError, match=rf"p\.txt:5: .*{message}"):
        ordain.check(printout(instruction))


def test_a_line_cut_anywhere_is_an_error(tmp_path):
    line = "@3 = gpu::gemm[alpha=1](x,@1) -> float_type, {4, 8}, {8, 1}"
    for length in range(1, len(line)):
        (tmp_path / "p.txt").write_text(HEAD + line[:length])
        with pytest.raises(ordain.InputError, match=r"p\.txt:5"):
            read_migraphx(tmp_path / "p.txt")


def test_mutated_printouts_raise_only_input_errors(printout):
    rng, path, outcomes = (
        random.Random(0),
        printout(half(0), half(4), "gpu::a(x,@3)", OTHER, "gpu::b(x,@4)"),
        set(),
    )
    texts = REUSE.read_text(), path.read_text()
    for _ in range(int(os.environ.get("ORDAIN_FUZZ", 300))):
        path.write_bytes(mutated(rng, rng.choice(texts)))
        try:
            outcomes.add(ordain.check(path, certify=False).status)
        except ordain.InputError:
            outcomes.add("refused")
    assert outcomes == {"proved", "violated", "unknown", "refused"}


@pytest.mark.parametrize(
    ("kernel", "kinds"),
    [
        ("gpu::convolution(x,x,@2,{})", ["WAW"]),
        ("gpu::quant_convolution(x,x,@2,{})", ["WAW"]),
        ("gpu::convolution_backwards(x,x,@2,{})", ["WAW"]),
        ("gpu::hip_gemm(x,x,@2,{})", ["WAW"]),
        ("gpu::hip_quant_gemm(x,x,x,@2,{})", ["WAW"]),
        ("gpu::conv_bias_relu(x,x,@2,x,{})", ["WAW"]),
        ("gpu::hip_gemm(x,x,@2,{0},{0})", []),
        ("gpu::gemm(x,x,@2,{})", []),
    ],
)
def test_a_workspace_is_written(printout, kernel, kinds):
    verdict = ordain.check(
        printout("hip::allocate", kernel.format("@1"), OTHER, kernel.format("@3"), "@return(@6)")
    )
    assert [finding.kind for finding in verdict.findings] == kinds
    assert not verdict.assumptions and verdict.reason is None


@pytest.mark.parametrize("text", [": dot problem={a: [1, (x)} -> b = c solution=3", ": ", "[text=a]"])
def test_a_comment_runs_nothing(printout, text):
    comment = f"@comment{text} -> float_type, {{}}, {{}}"
    assert ordain.check(printout(comment, OTHER, "gpu::gemm(x,x,@1)", "@return(@5)"))
    assert ordain.check(printout("gpu::gemm(x,x,@1)", comment, OTHER, "@return(@3)")).status == "violated"


def test_a_returned_buffer_waits_for_all_that_writes_it(printout):
    verdict = ordain.check(printout("gpu::gemm(x,x,@1)", OTHER, "@return(@1)"))
    assert [(f.kind, *(i.line for i in f.instances)) for f in verdict.findings] == [("RAW", 5, 7)]


def test_a_kernel_that_is_not_known_is_named_where_it_matters(printout):
    verdict = ordain.check(printout("gpu::gemm(x,x,@1)", OTHER, "gpu::novel(x,@2)", "@return(@5)"))
    assert verdict and [text[:18] for text in verdict.assumptions] == ["line 7: gpu::novel"]


@pytest.mark.parametrize(
    "instruction",
    [
        "nonmaxsuppression(x,@1)",
        "gpu::join_streams",
        "as_shape(@3)",
        "gpu::gemm(x,x,@2) -> float_type, {4, 8}, {8, 1}, target_id=1",
    ],
)
def test_what_is_not_modelled_beside_streams_is_unknown(printout, instruction):
    verdict = ordain.check(printout(half(0), OTHER, instruction))
    assert verdict.status == "unknown" and "line 7" in verdict.reason


def test_an_instruction_behind_other_text_is_not_skipped(tmp_path):
    line = "@3 = gpu::gemm(x,x,@1) -> float_type, {4, 8}, {8, 1}"
    (path := tmp_path / "p.txt").write_text(f"{HEAD}Compiling ... {line}")
    assert len(read_migraphx(path)) == 1
    path.write_text(HEAD + line.replace("@3", "@4") + line)
    with pytest.raises(ordain.InputError, match=r"p\.txt:5: this line holds two"):
        read_migraphx(path)


def test_a_load_reaches_as_far_as_its_shape(printout):
    short = "load[offset=64,end=128](@0) -> float_type, {{{}}}, {{1}}"
    for items, status in ((16, "proved"), (17, "violated")):
        path = printout(short.format(items), "gpu::gemm(x,x,@3)", OTHER, "gpu::gemm(x,x,@2)")
        assert ordain.check(path).status == status


def test_a_step_touches_only_its_own_bytes(printout):
    even_rows = "step[axes={0},steps={2}](@1) -> float_type, {2, 8}, {16, 1}"
    for row, status in ((1, "proved"), (2, "violated")):
        one = f"slice[axes={{0}},starts={{{row}}},ends={{{row + 1}}}](@1) -> float_type, {{1, 8}}, {{8, 1}}"
        path = printout(even_rows, one, "gpu::gemm(x,x,@3)", OTHER, "gpu::gemm(x,x,@4)")
        assert ordain.check(path).status == status


def test_a_shape_that_outgrows_its_input_is_unknown(printout):
    verdict = ordain.check(printout("as_shape(@1) -> float_type, {64}, {1}", OTHER, "gpu::gemm(x,x,@3)"))
    assert verdict.status == "unknown" and "line 5: as_shape" in verdict.reason


def test_a_slice_of_unknown_bytes_is_named(printout):
    path = printout("slice[axes={1}](@1,x)", "gpu::gemm(x,x,@3)", OTHER, "gpu::gemm(x,x,@2)", "@return(@6)")
    assert "line 5: slice is taken for all of its input" in ordain.check(path).assumptions[0]
