"""Races between a kernel's programs, stray accesses, and integers that wrap."""

import random
from dataclasses import replace
from pathlib import Path

import pytest

pytest.importorskip("torch")
triton = pytest.importorskip("triton")

from oracles import grids  # noqa: E402
from ordain.analyses.kernels.grid import check_grid  # noqa: E402
from ordain.model.launch import Integer, Pointer, Tensor  # noqa: E402
from ordain.readers.kernels.effects import effects  # noqa: E402
from ordain.readers.kernels.reach import reach  # noqa: E402
from ordain.torch.sightings import sighted  # noqa: E402

SCRIPT = Path(__file__).with_name("grids.py")
STRAY, RACE = "out_of_bounds", "race"


@pytest.fixture(scope="module")
def launches():
    found = (sighting.reading().launch for sighting in sighted(SCRIPT).launches)
    return {(launch.kernel, int(launch.constants["FAULT"])): launch for launch in found}


@pytest.mark.parametrize(
    "kernel",
    [
        "banded",
        "heads",
        "permuted",
        "shares",
        "summed",
        "shifted",
        "windowed",
        "early",
        "counted",
        "boxes",
        "described",
        "words",
        "locked",
        "data",
        "padded",
        "pooled",
        "calling",
        "assumed",
        "divided",
        "relocked",
        "reflected",
    ],
)
def test_a_right_kernel_is_proved(launches, kernel):
    verdict = check_grid(launches[kernel, 0])
    assert verdict.status == "proved", verdict


@pytest.mark.parametrize(
    ("kernel", "fault", "rules", "words"),
    [
        ("banded", 1, {RACE}, "program=3"),
        ("heads", 1, {STRAY, RACE}, "outside that tensor of shape [1, 2, 2, 1]"),
        ("shares", 1, {RACE}, "store (program=0, turn=1, lane=0) writes x + "),
        ("summed", 1, {RACE}, "reads total + 0"),
        ("summed", 2, {RACE}, "atomic_rmw (program=1) updates it"),
        ("summed", 3, {RACE}, "atomic_rmw (program=0)"),
        ("shifted", 1, {RACE}, "reads src + 15 and store (program=1, lane=0)"),
        ("windowed", 1, {STRAY}, "between the elements"),
        ("early", 1, {STRAY}, "writes y + "),
        ("counted", 1, {RACE}, "store (program=0, turn=1) writes x + 7"),
        ("boxes", 1, {RACE}, "descriptor_store (program0=0, program1=0, lane0=15"),
        ("described", 1, {STRAY}, "lane0=1"),
        ("words", 1, {STRAY}, "writes x + 0"),
        ("locked", 1, {RACE}, "program=4"),
        ("locked", 5, {RACE}, "program=4"),
        ("padded", 1, {STRAY, RACE}, "store (program=0, turn="),
        ("pooled", 1, {STRAY}, "reads x + 4, outside that tensor of shape [1, 1, 2, 2]"),
        ("calling", 1, {STRAY}, "writes y + "),
        ("assumed", 1, {STRAY}, "writes x + 1"),
        ("asserted", 2, {STRAY}, "outside that tensor of shape [4]"),
        ("asserted", 5, {STRAY}, "outside that tensor of shape [1]"),
        ("relocked", 1, {RACE}, "program=2"),
        ("reflected", 1, {STRAY}, "reads x + 1, outside that tensor of shape [1]"),
    ],
)
def test_a_slip_is_found(launches, kernel, fault, rules, words):
    verdict = check_grid(launches[kernel, fault])
    assert {finding.rule for finding in verdict.findings} == rules
    assert words in verdict.findings[0].message
    lines = SCRIPT.read_text().splitlines()
    for instance in (instance for finding in verdict.findings for instance in finding.instances):
        assert instance.source == lines[instance.line - 1]
        assert any(call in instance.source for call in (".store(", ".load(", ".atomic_add("))


@pytest.mark.parametrize(
    ("kernel", "fault", "words"),
    [
        ("data", 1, "depends on a value loaded from memory"),
        ("data", 2, "programs do not race on x at line"),
        ("data", 3, "tt.elementwise_inline_asm at line"),
        ("locked", 2, "the loop at line"),
        ("locked", 3, "may overwrite"),
        ("locked", 4, "the loop at line"),
        ("relocked", 2, "no known lock"),
        *(("asserted", fault, "depends on an assertion") for fault in (1, 3, 4, 6)),
        ("divided", 1, "the divisor at line"),
        ("narrow", 1, "integers wrap at the sizes of this run"),
    ],
)
def test_what_is_not_known_is_named(launches, kernel, fault, words):
    verdict = check_grid(launches[kernel, fault])
    assert verdict.status == "unknown"
    assert words in verdict.reason


@pytest.mark.skipif(not triton.__version__.startswith("3.7."), reason="this Triton has no block pointers")
def test_block_pointers(launches):
    assert check_grid(launches["pointed", 0])
    assert [finding.rule for finding in check_grid(launches["pointed", 1]).findings] == [STRAY]


def test_a_proof_lists_what_it_takes_on_trust(launches):
    assert "starts as 0" in check_grid(launches["locked", 0]).assumptions[0]
    assert "`tl.assume`" in check_grid(launches["assumed", 0]).assumptions[0]
    assert "`tl.multiple_of`" in check_grid(launches["shares", 0]).assumptions[0]
    launch = launches["shifted", 0]
    empty = replace(launch, arguments=(*launch.arguments[:2], Integer("n", 0)))
    assert "touches no element" in check_grid(empty).assumptions[0]


def test_a_proof_gives_its_range_and_the_first_line_to_wrap(launches):
    [note] = check_grid(launches["wide", 1]).assumptions
    assert "while x spans at most 2**31 elements" in note
    assert "`tl.program_id(0).to(tl.int64)`" in note
    [finding] = check_grid(launches["wide", 1], deny_overflow=True).findings
    assert (finding.rule, list(finding.params.values())) == ("overflow", [2**31 // 13 + 1, 13])
    assert "start + tl.arange" in finding.instances[0].source
    assert check_grid(launches["wide", 0], deny_overflow=True)
    assert "<= 128; line" in check_grid(launches["narrow", 0]).assumptions[0]


def test_an_unsigned_value_has_the_whole_of_its_type(launches):
    assert "<= 128; line" in check_grid(launches["unsigned", 0]).assumptions[0]
    [finding] = check_grid(launches["unsigned", 0], deny_overflow=True).findings
    assert "reaches 256, which wraps in 8 bits" in finding.message


def test_an_allowed_rule_is_not_checked(launches):
    verdict = check_grid(launches["counted", 1], allow=[RACE])
    assert verdict and "2**31" in verdict.assumptions[0]


def test_a_grid_that_cuda_refuses_proves_nothing(launches):
    verdict = check_grid(replace(launches["assumed", 1], grid=(1, 70000, 1)))
    assert verdict.reason == "CUDA refuses a grid of (1, 70000, 1)"


def test_effects_follow_pointers_through_loops_branches_and_calls(launches):
    def of(kernel, fault=0):
        return tuple(sorted(part) for part in effects(launches[kernel, fault]))

    assert of("shifted") == (["src"], ["dst"], [], [])
    assert of("summed") == (["x"], [], ["total"], [])
    assert of("early") == of("calling") == ([], ["x", "y"], [], [])
    assert of("heads") == of("described") == ([], ["x"], [], [])
    assert "inline_asm" in of("data", 3)[3][0]


def test_reach_respects_masks(launches):
    src, dst = (Pointer(name, Tensor((100,), (1,), 0, 4, name, 100)) for name in ("src", "dst"))
    launch = replace(launches["shifted", 0], arguments=(src, dst, Integer("n", 21)), grid=(2, 1, 1), sizes={})
    assert reach(launch) == {("src", False): range(84), ("dst", True): range(84)}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("family", [grids.wild, grids.tiled, grids.narrow])
def test_generated_kernels_do_what_the_interpreter_does(tmp_path, family, seed):
    source = random.Random(seed)
    status, compared = grids.compare(tmp_path / "generated.py", *family(source), source)
    assert status != "unknown" and compared
