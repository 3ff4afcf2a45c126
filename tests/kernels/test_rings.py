"""Rings that Triton's compiler makes, and rings written in Gluon."""

import random

import pytest

pytest.importorskip("triton", minversion="3.9")

import ordain
from kernels import pipelined
from kernels.compiling import compiled
from kernels.ring_kernels import kernel_of
from oracles.ring_mutants import compare, mutations
from oracles.rings import broken
from ordain.analyses.rings.judge import judge_kernel


@pytest.mark.parametrize(
    "name",
    [
        *("matmul-80", "tma-100", "attention-90", "rows-80", "ragged-90", "nested-tma-90", "flat-tma-100"),
        *("flat-tma-100-split", "copies", "swapped", "halves", "stores", "dots", "segments", "tensor_core"),
    ],
)
def test_a_right_kernel_is_proved(name):
    verdict = judge_kernel(kernel_of(name), {}, certify=False)
    assert verdict.status == "proved", verdict


@pytest.mark.parametrize(
    ("name", "fault", "rule", "smallest", "source", "advice"),
    [
        ("copies", 1, "race", {"program_id(0)": 0, "steps": 1}, "async_load", "leave 2 pending"),
        ("copies", 2, "out_of_bounds", {"program_id(0)": 0, "steps": 2}, "async_load", ""),
        ("swapped", 1, "race", {"steps": 2}, "async_load", "leave 0 pending"),
        ("halves", 1, "race", {"steps": 1}, "async_load", ""),
        ("stores", 1, "race", {"steps": 3}, "async_store", "leave 1 pending"),
        ("stores", 2, "race", {"steps": 1}, "async_load", ""),
        ("stores", 3, "deadlock", {"steps": 2}, "mbarrier.wait", ""),
        ("stores", 4, "deadlock", {"steps": 7}, "mbarrier.wait", ""),
        ("stores", 5, "use_after_free", {"steps": 0}, "mbarrier.wait", ""),
        ("dots", 1, "race", {"count": 1, "steps": 3}, "warpgroup_mma", ""),
        ("tensor_core", 1, "overrun", {"count": 3, "steps": 0}, "mbarrier.wait", ""),
        ("tensor_core", 2, "race", {"count": 2, "steps": 2}, "tcgen05_mma", ""),
        ("tensor_core", 3, "race", {"count": 3, "steps": 1}, ".load()", ""),
    ],
)
def test_a_fault_is_found_at_its_least_size(name, fault, rule, smallest, source, advice):
    kernel = kernel_of(name, fault)
    first = judge_kernel(kernel, {}).findings[0]
    assert (first.rule, first.params) == (rule, smallest)
    assert source in first.instances[0].source and (first.suggestion or "").startswith(advice)
    assert rule in broken(kernel.function, smallest)


def test_a_fault_for_some_data_is_not_a_finding():
    verdict = judge_kernel(kernel_of("segments", 1), {})
    assert verdict.status == "unknown" and "depends on data" in verdict.reason


@pytest.mark.parametrize("name", ["matmul-90", "tma-100-split"])
def test_verdicts_on_mutants_agree_with_the_oracle(name):
    statuses = set()
    for number in random.Random(name).sample(range(len(list(mutations(kernel_of(name).function)))), 6):
        kernel = kernel_of(name)
        list(mutations(kernel.function))[number][1]()
        verdict, runs = compare(kernel, most=5)
        statuses |= {verdict.status} if runs else set()
    assert statuses == {"proved", "violated"}


def test_the_custom_form_is_read_through_triton(tmp_path):
    (file := tmp_path / "matmul.ttgir").write_text(text := compiled(pipelined.matmul, 90, generic=False))
    assert ordain.check(file).certified
    file.write_text(text.replace("{pendings = 1 ", "{pendings = 2 "))
    (finding, *_) = ordain.check(file).findings
    assert (finding.rule, finding.params) == ("race", {"K": 80}) and "tl.dot" in finding.instances[0].source
    file.write_text(text.replace("ttg.async_wait", "ttg.async_weight"))
    with pytest.raises(
        ordain.InputError, match=r"matmul.ttgir:\d+:\d+: Triton cannot read this IR: .*weight"
    ):
        ordain.check(file)


def test_ttir_has_no_rings_yet(tmp_path):
    (file := tmp_path / "matmul.ttir").write_text(compiled(pipelined.matmul, 90, stage="ttir"))
    verdict = ordain.check(file)
    assert verdict and "before the compiler adds rings" in verdict.assumptions[0]
