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
    if verdict.status == "proved":
        assert not any(matching.faults(*bodies, size) for size in range(1, 6)), "\n".join(bodies)
    for finding in verdict.findings:
        found = matching.faults(*bodies, finding.params["N"])
        if finding.rule == "race":
            assert matching.has_race(bodies[1], finding.params["N"]), "\n".join(bodies)
        else:  # where instances are lost or repeated, the brute force does not look at the order
            assert found and finding.rule in (*found, "broken_dependence"), "\n".join(bodies)
    if verdict.status == "unknown":
        assert "determine" in verdict.reason, "\n".join(bodies)
    return verdict.status


@pytest.mark.parametrize("first", range(0, 60, 20))
def test_random_rewritings(first, tmp_path):
    statuses = [agrees(seed, tmp_path) for seed in range(first, first + 20)]
    assert {"proved", "violated"} <= set(statuses)
    assert statuses.count("unknown") < 8


def test_a_race_refutes_where_the_pairing_does_not(tmp_path):
    assert agrees(263, tmp_path) == "violated"
