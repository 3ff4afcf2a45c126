"""Random rewritings of a loop nest: the verdict on the two sources is what running both shows."""

import random

import pytest

import ordain
from oracles import matching


def agrees(seed, folder):
    bodies = matching.versions(random.Random(seed))
    for name, body in zip(("before.py", "after.py"), bodies):
        (folder / name).write_text(matching.source(body))
    verdict = ordain.legal(folder / "before.py", folder / "after.py", certify=False)
    shown = "\n".join(bodies)
    differ = [size for size in range(1, 6) if len({matching.results(body, size) for body in bodies}) > 1]
    if verdict.status == "proved":
        assert not differ and not any(matching.has_race(bodies[1], size) for size in range(1, 6)), shown
    for finding in verdict.findings:
        size = finding.params["N"]
        if finding.rule == "different_result":
            assert size == min(differ), shown
        else:
            shows = matching.results(bodies[0], size) != matching.results(bodies[1], size)
            assert shows or matching.has_race(bodies[1], size), shown
    return verdict.status


@pytest.mark.parametrize("first", range(0, 60, 20))
def test_random_rewritings(first, tmp_path):
    statuses = [agrees(seed, tmp_path) for seed in range(first, first + 20)]
    assert {"proved", "violated"} <= set(statuses)
    assert statuses.count("unknown") < 4


def test_a_race_refutes_where_the_pairing_does_not(tmp_path):
    assert agrees(263, tmp_path) == "violated"
