"""`legal_many`, users' rules, and the command line."""

import json
import multiprocessing
import os
import signal
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import islpy as isl
import pytest

import ordain
from ordain.analyses.legal import checker

EXAMPLES = Path(__file__).parents[2] / "examples" / "loops"
BLUR, MATMUL = EXAMPLES / "blur.py", EXAMPLES / "matmul.py"


def assert_judges_each(executor=None, **options):
    start = ordain.Schedule(BLUR)
    cases = [
        ("fuse(i, j)", "violated"),
        (start.shift("j", 1).fuse("i", "j"), "proved"),
        ("fuse(i, q)", "unknown"),
        (["shift(j, 2)", "fuse(i, j)"], "proved"),
        (lambda: None, "unknown"),
        ("{ S0[i] -> [i] }", "violated"),
        ("{ S0[i -> ", "unknown"),
        (isl.UnionMap("{ S0[i] -> [0]; S1[j] -> [1] }"), "proved"),
        (EXAMPLES / "blur.tree", "proved"),
        (ordain.Schedule(MATMUL), "unknown"),
    ]
    verdicts = ordain.legal_many(start, (candidate for candidate, _ in cases * 4), executor, **options)
    assert [verdict.status for verdict in verdicts] == [status for _, status in cases * 4]
    assert [bool(verdict.error) for verdict in verdicts] == [status == "unknown" for _, status in cases * 4]
    assert "no loop 'q'" in verdicts[2].reason
    assert verdicts[0].findings == ordain.legal(BLUR, apply="fuse(i, j)").findings


def test_here():
    assert_judges_each()
    assert_judges_each(timeout=60, witnesses=True)


def test_on_threads():
    with ThreadPoolExecutor(4) as pool:
        assert_judges_each(pool)


def test_on_processes():
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        assert_judges_each(pool)


def test_on_dask():
    distributed = pytest.importorskip("distributed")
    local = {"host": "127.0.0.1", "dashboard_address": None, "n_workers": 1, "threads_per_worker": 2}
    with distributed.LocalCluster(**local) as cluster, distributed.Client(cluster) as client:
        assert_judges_each(client.get_executor())
        assert_judges_each(client)


def test_witnesses_and_certificates_wait_until_they_are_asked_for(monkeypatch):
    calls, judge = [], checker.judge_schedule
    monkeypatch.setattr(checker, "judge_schedule", lambda *a, **k: calls.append(a) or judge(*a, **k))
    broken, kept = ordain.legal_many(BLUR, ["fuse(i, j)", "reverse(i)"])
    assert "violated" in repr(broken) and kept and not kept.certified and not calls
    with pytest.raises(ordain.ViolationError, match="may now read"):
        broken.raise_for_status()
    assert broken.to_json()["findings"][0]["params"] == {"N": 1} and len(calls) == 1
    assert ordain.legal_many(BLUR, ["reverse(i)"], certify=True)[0].certified


@pytest.fixture
def sabotage(monkeypatch):
    """Makes `unroll(i)` run a function in the process that judges it."""

    def install(action):
        real = checker.applied
        monkeypatch.setattr(
            checker, "applied", lambda nest, step: action() if step.name == "unroll" else real(nest, step)
        )

    return install


def test_a_candidate_that_hangs_loses_no_other(sabotage):
    sabotage(lambda: time.sleep(600))
    verdicts = ordain.legal_many(BLUR, ["reverse(i)", "unroll(i)", "fuse(i, j)"], timeout=2)
    assert [verdict.status for verdict in verdicts] == ["proved", "unknown", "violated"]
    assert "time limit" in verdicts[1].reason


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_candidate_that_kills_its_worker_loses_no_other(sabotage):
    sabotage(lambda: os.kill(os.getpid(), signal.SIGKILL))
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        for _ in range(2):  # the second time, the pool is broken from the start
            verdicts = ordain.legal_many(BLUR, ["reverse(i)", "unroll(i)", "fuse(i, j)"], pool)
            assert [verdict.status for verdict in verdicts] == ["proved", "unknown", "violated"]


@pytest.mark.parametrize(
    ("rule", "statuses"),
    [
        ("forbid apart = ((reads ; reads^-1) & issued_before) \\ new_order", ["proved", "violated"]),
        ("forbid backwards = new_order & issued_before^-1", ["proved", "violated"]),
        ("forbid any_conflict = conflict", ["violated", "violated"]),
    ],
)
def test_a_user_s_rules_hold_on_the_quick_path_too(tmp_path, rule, statuses):
    (tmp_path / "own.rules").write_text(rule)
    candidates = ["unroll(j)", "reverse(j)"]
    for verdicts in (
        ordain.legal_many(BLUR, candidates, rules=tmp_path / "own.rules"),
        [ordain.legal(BLUR, apply=steps, rules=tmp_path / "own.rules") for steps in candidates],
    ):
        assert [verdict.status for verdict in verdicts] == statuses
        assert verdicts[1].findings[0].rule == rule.split()[1]


def test_a_rule_can_be_allowed():
    assert ordain.legal_many(BLUR, ["fuse(i, j)"], allow="broken_dependence")[0]
    assert ordain.legal(BLUR, schedule="{ S0[i] -> [i] }", allow="lost_instance")


def test_legal_on_the_command_line(run):
    done = run("legal", BLUR, "--apply", "fuse(i, j)")
    assert done.returncode == 1
    assert all(
        text in done.stdout for text in ("for i in range(N + 1):", "broken by: fuse(i, j)", "shift(j, 1)")
    )
    done = run("legal", BLUR, "--schedule", EXAMPLES / "blur.tree", "--json", "--timeout", 60)
    assert (done.returncode, json.loads(done.stdout)["certified"]) == (0, True)
    assert run("legal", BLUR).returncode == 2
    assert run("legal", BLUR, BLUR, "--apply", "reverse(i)").returncode == 2


def test_deps_on_the_command_line(run):
    found = json.loads(run("deps", MATMUL, "--json").stdout)
    distances = {
        basis: [d["distances"] for d in found[basis] if (d["kind"], d["source"]) == ("RAW", "S1")]
        for basis in ("memory", "value")
    }
    assert distances == {"memory": [[[0, 0, "+"]]], "value": [[[0, 0, 1]]]}
    assert (found["parallel"], found["permutable"]) == (["i", "j"], [["i", "j"]])
    done = run("deps", MATMUL, "--apply", "distribute(i); reorder(k, i, j)")
    assert done.returncode == 0
    assert "parallel only with --reductions" in done.stdout and "permutable: k, S1.i, S1.j" in done.stdout


def test_deps_does_not_call_a_loop_parallel_on_a_guess(source):
    found = ordain.deps(source("for i in range(N):\n    x[y[i]] = i"))
    assert [loop.parallel for loop in found.loops] == [None]
    assert [dependence.exact for dependence in found.memory] == [False]


def test_every_verdict_has_a_repair_or_none():
    verdicts = ordain.legal_many(BLUR, ["fuse(i, j)", "reverse(i)", "fuse(", "fuse(i, q)"])
    assert [verdict.repair for verdict in verdicts] == ["shift(j, 1); fuse(i, j)", None, None, None]
    assert ordain.legal(BLUR, BLUR, certify=False).repair is None
