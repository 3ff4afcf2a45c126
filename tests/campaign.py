"""A long differential run of the symbolic, smt and indexed engines against brute force.

Run: python tests/campaign.py [FIRST_SEED] LAST_SEED
"""

import random
import sys
import time
import traceback
from collections import Counter

import ordain
from oracles.agreement import assert_exact, assert_sound, key_of
from oracles.certificates import assert_agrees, assert_possible, random_pipeline
from oracles.programs import execute, violations
from oracles.random_programs import SIZES, random_program
from oracles.sources import parsed
from oracles.traces import unrolled
from ordain.algebra.rules import RuleOptions
from ordain.analyses.check import check_model
from ordain.model import progress


def judged(source, rng):
    """One program in four is certified too, with a second for Z3."""
    if rng.random() < 0.75:
        return check_model(parsed(source), RuleOptions())
    with progress.watching(deadline=time.monotonic() + 1):
        return check_model(parsed(source), RuleOptions(), certify=True)


def affine(rng):
    source = random_program(rng, faults=rng.random() < 0.5)
    verdict = judged(source, rng)
    if verdict.reason:
        assert "ran out of steps" in verdict.reason, verdict.reason
        assert_sound(source, verdict, SIZES, rng.randrange)
    else:
        assert_exact(source, verdict, rng.sample(SIZES, 3))
    for finding in [f for f in verdict.findings if f.interleaving][:2]:
        assert_possible(source, finding)
    assert_indexed(source, rng.choice(SIZES))
    return verdict


def assert_indexed(source, sizes):
    """A run of the program as a trace, which has no parallel loops, and no views to be out of bounds of."""
    steps, trace, n = execute(source, sizes), ordain.Trace(), sizes["N"]
    for step in steps:
        step.lanes.clear()
    for line in unrolled(steps, {"x": [n + 2], "ring": [3, sizes["M"]], "flat": [2 * n + 8], "s": []}):
        trace.add(line)
    verdict = ordain.check(trace, allow="out_of_bounds", certify=False)
    assert set(map(key_of, verdict.findings)) == {
        key for key in violations(steps) if key[0] != "out_of_bounds"
    }


def on_data(rng):
    source = random_program(rng, data=True, faults=False)
    verdict = judged(source, rng)
    assert_sound(source, verdict, rng.sample(SIZES, 3), rng.randrange)
    return verdict


def pipeline(rng, symbolic=False):
    source = random_pipeline(rng, symbolic)
    verdict = judged(source, rng)
    assert symbolic or verdict.reason is None or "ran out of steps" in verdict.reason, verdict.reason
    if verdict.reason is None:
        assert_agrees(source, verdict, (1, 2, 4))
    return verdict


def beyond_affine(rng):
    return pipeline(rng, symbolic=True)


KINDS = [affine] * 75 + [pipeline] * 15 + [on_data] * 9 + [beyond_affine]


def main(seeds):
    tally = Counter()
    for seed in seeds:
        kind = KINDS[seed % len(KINDS)]
        try:
            verdict = kind(random.Random(seed))
            assert "DISAGREE" not in (verdict.reason or ""), verdict.reason
            remark = "certified" if verdict.certified else "not all decided" if verdict.reason else ""
            tally[kind.__name__, verdict.status, remark] += 1
        except Exception:
            tally["FAILED",] += 1
            print(f"seed {seed}, {kind.__name__}:\n{traceback.format_exc()}", flush=True)
    for key, count in sorted(tally.items()):
        print(count, *key)
    return bool(tally["FAILED",])


if __name__ == "__main__":
    sys.exit(main(range(*map(int, sys.argv[1:]))))
