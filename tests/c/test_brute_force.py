"""Random OpenMP loops: the races that `check` reports are those that running them shows."""

import random

import pytest

import ordain
from oracles import c


def agrees(seed, folder):
    body = c.function(random.Random(seed))
    (folder / "f.c").write_text(c.text(body))
    verdict = ordain.check(folder / "f.c", certify=False)
    assert verdict.reason is None, c.text(body)
    reported = {finding.element.buffer.partition("_")[0] for finding in verdict.findings}
    assert reported >= set().union(*(c.races(body, n) for n in range(1, 6))), c.text(body)
    for finding in verdict.findings:
        assert finding.element.buffer.partition("_")[0] in c.races(body, finding.params.get("n", 1)), c.text(
            body
        )
    return verdict.status


@pytest.mark.parametrize("first", range(0, 60, 20))
def test_random_loops(first, tmp_path):
    assert {agrees(seed, tmp_path) for seed in range(first, first + 20)} == {"proved", "violated"}
