import json
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import ordain
from oracles.sources import STREAM_CASES, parsed, program_text
from ordain.api.limits import limited, limited_verdict
from ordain.model import progress
from ordain.model.files import MAX_TEXT_BYTES, replacing

# A race that is found at once, and then a subset-sum problem that keeps isl busy for minutes.
STRIDES = tuple(pow(7, k, 2**61 - 1) for k in range(30, 70))
ENDLESS = program_text(
    f"""
    s, flat, a, b = buffer(), buffer({sum(STRIDES) + 1}), stream(), stream()
    wide = view(flat, shape={(2,) * len(STRIDES)}, strides={STRIDES})
    with a:
        s[()] = 1
        op("scatter", writes=[wide])
    with b:
        op("peek", reads=[s])
        op("pick", reads=[flat[{sum(STRIDES) // 2}]])
    """
)


def processes_naming(path):
    def names(entry):
        try:
            return str(path).encode() in entry.read_bytes()
        except OSError:
            return False

    return [entry for entry in Path("/proc").glob("[0-9]*/cmdline") if names(entry)]


@pytest.fixture
def endless(tmp_path):
    (path := tmp_path / "endless.py").write_text(ENDLESS)
    return path


def test_a_timeout_inside_isl_is_unknown_and_keeps_the_findings(run, endless):
    done = run("check", endless, "--timeout", "4", "--json")
    result = json.loads(done.stdout)
    assert (done.returncode, result["verdict"]) == (3, "unknown")
    assert "time limit" in result["reason"]
    assert [finding["element"]["buffer"] for finding in result["findings"]] == ["s"]
    assert not processes_naming(endless)


@pytest.mark.parametrize("flags", [[], ["--timeout", "600"]])
def test_ctrl_c_ends_it_and_leaves_no_child(endless, flags):
    process = subprocess.Popen(
        [sys.executable, "-m", "ordain", "check", endless, *flags], stderr=subprocess.PIPE
    )
    try:
        time.sleep(3)
        process.send_signal(signal.SIGINT)
        _, errors = process.communicate(timeout=30)
    finally:
        process.kill()
    assert process.returncode in (130, -signal.SIGINT)
    assert b"Traceback" not in errors
    assert not processes_naming(endless)


def test_errors_and_partial_results_cross_from_the_child():
    with pytest.raises(ordain.InputError) as caught:
        ordain.check("absent.py", timeout=60)
    assert caught.value.position.file == "absent.py"
    assert limited(lambda: (progress.publish("half"), time.sleep(60)), 1, lambda partial: partial) == "half"


@pytest.mark.parametrize(
    "slow", ["analyses.certify.review.Review.certified", "analyses.solve.with_suggestions"]
)
def test_a_whole_verdict_stands_at_the_limit_and_half_of_one_does_not(monkeypatch, tmp_path, slow):
    fixed = STREAM_CASES / "double_buffer_fixed.py"
    (two := tmp_path / "two.py").write_text(fixed.read_text() * 2)
    assert ordain.check(fixed)  # loads the solvers
    monkeypatch.setattr(f"ordain.{slow}", lambda *args: time.sleep(60))
    verdict = ordain.check(fixed, timeout=2)
    assert (verdict.status, verdict.certified) == ("proved", "suggestions" in slow)
    assert ordain.check(two, timeout=0.5).status == "unknown"


def test_a_child_that_dies_proves_nothing():
    verdict = limited_verdict(lambda: os.kill(os.getpid(), signal.SIGKILL), 60)
    assert verdict.status == "unknown"


def test_calls_from_several_threads_agree_with_one():
    paths = sorted(STREAM_CASES.glob("*.py"))[2:14]
    alone = [ordain.check(path).to_json() for path in paths]
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(lambda path: ordain.check(path).to_json(), paths)) == alone
        assert list(pool.map(lambda path: ordain.check(path, timeout=120).to_json(), paths)) == alone


def test_threads_that_switch_while_parsing_do_not_disturb_each_other():
    class Yielding:
        """Garbage whose collection, in the middle of a parse, hands over to another thread."""

        def __init__(self):
            self.cycle = self

        def __del__(self):
            time.sleep(0.001)

    def read(depth):
        Yielding()
        return read(depth - 1) if depth else len(parsed(text).statements)

    text = program_text("x = buffer(N)\n" + "x[0] = x[1] + 1\n" * 200)
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(read, [1, 5, 9, 13] * 3)) == {200}


def test_an_oversized_file_is_refused(tmp_path):
    with open(path := tmp_path / "big.py", "wb") as file:
        file.truncate(MAX_TEXT_BYTES + 1)
    with pytest.raises(ordain.InputError, match="16 MiB"):
        ordain.check(path)


def test_a_failed_write_leaves_the_old_file(tmp_path):
    (path := tmp_path / "out").write_text("old")
    with pytest.raises(KeyboardInterrupt), replacing(path) as file:
        file.write(b"half")
        raise KeyboardInterrupt
    assert [(entry.name, entry.read_text()) for entry in tmp_path.iterdir()] == [("out", "old")]


def test_a_small_file_has_a_time_limit_by_default(tmp_path):
    (path := tmp_path / "p.py").write_text(
        "@program\ndef p(N: size):\n    x, a, b, e = buffer(N), stream(), stream(), event(97)\n"
        "    for i in range(N):\n        for j in range(N):\n"
        "            with a: x[(7919*i + 104729*j) % 1009 + (31*i + 17*j) // 1013] = 0\n"
        "            with a: record(e[(13*i + 29*j) % 97])\n"
        "            with b: wait(e[(5*i + 7*j) % 89]); x[(1299709*i + j // 7) % 1021] = 1\n"
    )
    program = "from ordain.cli import budget, supervisor; budget.SECONDS = 2; supervisor.main()"
    done = subprocess.run(
        [sys.executable, "-c", program, "check", path], capture_output=True, text=True, timeout=120
    )
    assert done.returncode == 3 and "no answer in 2 s" in done.stdout + done.stderr
