from pathlib import Path

import pytest
from hypothesis import given, settings

import ordain
from oracles.certificates import assert_agrees, cvc5_says, each_program, pipelines

PROGRAMS = each_program(Path(__file__).parent / "programs" / "nonlinear.py")
RING = Path(__file__).parent.parent / "cases" / "streams" / "any_depth_fixed.py"


def program(signature, *lines):
    body = "".join(f"    {line}\n" for line in lines)
    return f"from ordain.lang import *\n@program\ndef example({signature}):\n{body}"


@pytest.mark.parametrize("name", PROGRAMS)
def test_each_program_is_decided_and_agrees_with_brute_force(check, name):
    verdict = check(PROGRAMS[name])
    assert verdict.status == ("violated" if name.startswith("bad_") else "proved")
    assert (verdict.certified, verdict.reason) == (True, None)
    assert all(finding.condition is None for finding in verdict.findings)
    assert_agrees(PROGRAMS[name], verdict, (1, 2, 3, 5))


@pytest.mark.parametrize("name", ["relay", "ragged_chunks", "strided_view", "prefetch_ring"])
def test_cvc5_confirms_proofs_with_products(check, tmp_path, name):
    check(PROGRAMS[name], smt2=tmp_path)
    assert {cvc5_says(file.read_text()) for file in tmp_path.iterdir()} == {"unsat"}


@pytest.mark.parametrize("name", ["round_robin", "bad_round_robin"])
def test_only_the_certificate_depends_on_certify(check, name):
    alone, both = (check(PROGRAMS[name], certify=certify) for certify in (False, True))
    assert (alone.status, alone.certified) == (both.status, False)
    assert [finding.params for finding in alone.findings] == [finding.params for finding in both.findings]


@settings(max_examples=4)
@given(pipelines(symbolic=True))
def test_a_pipeline_of_any_depth_agrees_with_brute_force(check, source):
    verdict = check(source)
    assert (verdict.certified, verdict.reason) == (True, None)
    assert_agrees(source, verdict, (1, 2, 3, 4, 6))


@pytest.mark.parametrize(
    ("source", "params"),
    [
        (
            program(
                "N: size, C: size",
                "data = buffer(2 * N * C)",
                "for i in parallel(N):",
                '    op("copy", writes=[data[i * C : (i + 1) * C + C // 500]])',
            ),
            {"N": 2, "C": 500},
        ),
        (program("N: size", "a = buffer(1000000)", "for i in range(N):", "    a[i * i] = 0"), {"N": 1001}),
        (RING.read_text().replace("i >= D", "i >= D and D < 100"), {"N": 101, "D": 100}),
    ],
)
def test_a_fault_at_large_values_gets_its_least_witness(check, source, params):
    verdict = check(source)
    assert [finding.params for finding in verdict.findings] == [params]
    assert (verdict.certified, verdict.reason) == (True, None)


@pytest.mark.parametrize(
    ("condition", "status"),
    [
        ("i % k == 0", "unknown"),
        ("i // (N - 1) == 0", "unknown"),
        ("i % k == 0 or k == 0", "unknown"),
        ("k != 0 and i % k == 0", "proved"),
        ("k == 0 or i % k == 0", "proved"),
        ("(i % k if k > 0 else 0) == 0", "proved"),
        ("N % (i + 1) == 0", "proved"),
    ],
)
def test_a_divisor_that_may_be_zero_is_never_proved(check, condition, status):
    loop = ("a = buffer(N)", "for i in range(N):", f"    if {condition}:", "        a[i] = 0")
    verdict = check(program("N: size, k: int", *loop))
    assert verdict.status == status
    assert status == "proved" or "may divide by zero" in verdict.reason


def test_a_step_that_may_be_zero_is_never_proved(check):
    verdict = check(program("N: size, k: int", "a = buffer(N)", "for i in range(0, N, k):", "    a[i] = 0"))
    assert "may divide by zero" in verdict.reason


def test_what_cannot_be_decided_names_the_term(check):
    cubes = ("a = buffer()", "for i in parallel(2):", "    if A*A*A + B*B*B == C*C*C:", "        a[()] = 0")
    verdict = check(program("A: size, B: size, C: size", *cubes))
    assert (verdict.status, verdict.certified) == ("unknown", False)
    assert "A * A" in verdict.reason


def test_a_record_that_depends_on_data_proves_nothing(check):
    guarded = "if ring[i % D] > 0:\n                record(empty[i % D])"
    assert check(RING.read_text().replace("record(empty[i % D])", guarded)).status == "unknown"


def test_contradictory_assumptions_are_bad_input(check):
    with pytest.raises(ordain.InputError, match="no values"):
        check(program("N: size, M: size", "assume(N * M < N)", "a = buffer(N)", "a[N] = 0"))


def test_the_rule_text_decides_here_too(check):
    for order, status in (("hb | hb^-1", "proved"), ("(stream_order | host_order)+", "violated")):
        verdict = check(RING.read_text(), f"forbid extra = conflict \\ ({order})")
        assert (verdict.status, verdict.certified) == (status, True)


@pytest.mark.parametrize(("columns", "least"), [("M", {"N": 2, "M": 1}), ("8 * M", None)])
def test_blocks_of_a_buffer_with_a_symbolic_shape(check, columns, least):
    rows = (f"a = buffer(N, {columns})", "for i in parallel(N):", '    op("row", writes=[a[i, :]])')
    rule = "forbid sharing = ((writes ; same_block(8) ; writes^-1) & issued_before) \\ hb"
    verdict = check(program("N: size, M: size", *rows), rule)
    assert [finding.params for finding in verdict.findings] == ([least] if least else [])
    assert verdict.certified
