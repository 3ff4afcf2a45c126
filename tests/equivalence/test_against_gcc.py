"""Random rewrites and their mutants: the verdict is what running gcc's builds of both shows."""

import random

from hypothesis import given, settings
from hypothesis import strategies as st

import ordain
from oracles import rewrites


def test_random_rewrites_and_mutants(tool, tmp_path):
    gcc, seen = tool("gcc"), set()

    @settings(max_examples=25)
    @given(st.integers(0, 2**32))
    def agrees(seed):
        case = rewrites.case(random.Random(seed))
        status, fault = rewrites.disagreement(gcc, case, ordain.legal, tmp_path)
        assert not fault, case.before + case.after
        seen.add((case.mutated, status))

    agrees()
    assert {(False, "proved"), (True, "violated")} <= seen


def test_a_wrong_verdict_is_caught(tool, tmp_path):
    case = rewrites.case(random.Random(3))
    _, fault = rewrites.disagreement(tool("gcc"), case, lambda *_, **__: ordain.Verdict("proved"), tmp_path)
    assert fault.startswith("the results differ")
