import json

import pytest

import ordain
from oracles.agreement import holds_at
from oracles.sources import STREAM_CASES

EXPECTED = json.loads((STREAM_CASES / "expected.json").read_text())


@pytest.mark.parametrize("name", EXPECTED)
def test_known_answer(name):
    verdict, expected = ordain.check(STREAM_CASES / name), EXPECTED[name]
    assert (verdict.status, verdict.certified) == (expected["verdict"], True)
    least = {}
    for finding in sorted(verdict.findings, key=lambda f: -sum(f.params.values())):
        least[finding.rule, tuple(i.line for i in finding.instances)] = finding.params
    assert least == {(f["rule"], tuple(f["lines"])): f["smallest"] for f in expected["findings"]}


def test_a_finding_says_what_when_and_how_to_mend_it():
    (finding,) = ordain.check(STREAM_CASES / "double_buffer_faulty.py").findings
    assert finding.message == "gemm (i=0) may still be reading ring[0, 0] when load (i=2) overwrites it"
    assert (finding.kind, finding.when) == ("WAR", "N >= 3")
    assert [holds_at(finding.condition, {"N": n, "M": 1}) for n in (2, 3, 10**9)] == [False, True, True]
    assert finding.suggestion == "add `if i >= 2: wait(empty[i % 2])` before load"


@pytest.mark.parametrize(("size", "status"), [(2, "proved"), (3, "violated"), (10**30, "violated")])
def test_a_fixed_size_is_not_unrolled(size, status):
    verdict = ordain.check(STREAM_CASES / "double_buffer_faulty.py", defines={"N": size})
    assert verdict.status == status
    assert all(finding.params == {"N": size, "M": 1} for finding in verdict.findings)


def test_fixing_a_factor_makes_a_product_affine():
    (finding,) = ordain.check(STREAM_CASES / "chunked_copy_faulty.py", defines={"C": 8}).findings
    assert (finding.element.index, finding.when) == ((8,), "N >= 2")
    assert holds_at(finding.condition, {"N": 2, "C": 8})
