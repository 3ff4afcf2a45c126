import json
import shutil
import signal
from pathlib import Path
from types import SimpleNamespace

import onnx
import pytest

from ordain import FFT, PlanRepository
from ordain.cli.app import main
from plans.toy_plans import Tiling, repository

MODEL = Path(onnx.__file__).parent / "backend" / "test" / "data" / "light" / "light_squeezenet.onnx"
FAULTY = Path(__file__).parent.parent / "cases" / "streams" / "double_buffer_faulty.py"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """The command line within this process, which saves loading the solvers for each call."""
    monkeypatch.chdir(tmp_path)
    interrupt = signal.getsignal(signal.SIGINT)

    def command(*args):
        monkeypatch.setattr("sys.argv", ["ordain", *map(str, args)])
        with pytest.raises(SystemExit) as end:
            main()
        stdout, stderr = capsys.readouterr()
        return SimpleNamespace(returncode=end.value.code, stdout=stdout, stderr=stderr)

    yield command
    signal.signal(signal.SIGINT, interrupt)


def listed(run):
    return json.loads(run("plans", "list", "--json").stdout)["plans"]


def test_a_plan_is_written_proved_kept_shown_and_deleted(run, tmp_path):
    first = run("plan", MODEL, "--streams", 2, "-o", "plan.jsonl", "--json")
    result = json.loads(first.stdout)
    assert (first.returncode, result["verdict"], result["streams"]) == (0, "proved", 2)
    assert run("check", "plan.jsonl").returncode == 0
    (entry,) = listed(run)
    assert f"scratch: {result['scratch_bytes']:,} bytes" in run("plan", MODEL, "--streams", 2).stdout
    assert listed(run) == [entry]
    assert json.loads(run("plans", "show", entry["key"][:6], "--json").stdout)["plan"] == result
    assert run("plans", "delete", entry["key"]).returncode == 0
    assert PlanRepository(tmp_path / "cache").entries() == []


def test_results_and_other_kinds_are_shown_and_pruned(run, tmp_path):
    assert run("check", FAULTY).returncode == 1 and not (tmp_path / "cache").exists()
    assert run("check", FAULTY, "--cache").returncode == 1
    plans = repository(tmp_path / "cache")
    shown = {plans.entries()[0].key: '"verdict": "violated"'}
    shown |= {plans.create(FFT(6)).key: "└─ butterfly_0", plans.create(Tiling(9)).key: '"tiles": 2'}
    for key, text in shown.items():
        assert text in run("plans", "show", key).stdout
    assert "deleted 0 plans" in run("plans", "prune").stdout
    assert "deleted 3 plans" in run("plans", "delete", "--all").stdout


@pytest.mark.parametrize(
    ("args", "status", "message"),
    [
        (["plan", MODEL, "--streams", 0], 2, "streams takes whole numbers from 1"),
        (["plan", "absent.onnx"], 2, "cannot read it"),
        (["plan", MODEL, "--timeout", 0.001], 3, "time limit"),
        (["plans", "show", "abc"], 2, "no plans have a key"),
        (["plans", "delete"], 2, "--all"),
    ],
)
def test_refusals(run, args, status, message):
    done = run(*args)
    assert done.returncode == status and message in done.stdout + done.stderr


@pytest.mark.parametrize("output", ["model", "other.onnx", "mine", "cache/plans.sqlite", "absent/plan.jsonl"])
def test_the_trace_replaces_nothing_but_a_trace(run, tmp_path, output):
    for name in ("model", "other.onnx"):
        shutil.copy(MODEL, tmp_path / name)
    (tmp_path / "mine").write_text("let mine = feeds\n")
    (tmp_path / "old.jsonl").touch()
    assert run("plan", "model", "--rules", "mine", "-o", "old.jsonl").returncode == 0
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    assert run("plan", "model", "--rules", "mine", "-o", output).returncode == 2
    assert before == {path: path.read_bytes() for path in before}


def test_a_damaged_repository_is_an_error_and_stays_as_it_is(run, tmp_path):
    (tmp_path / "cache").mkdir()
    (file := tmp_path / "cache" / "plans.sqlite").write_bytes(b"notes" * 500)
    for args in (["plan", MODEL], ["check", FAULTY, "--cache"], ["plans", "prune"]):
        done = run(*args)
        assert done.returncode == 2 and "damaged" in done.stderr and str(file) in done.stderr
    assert run("plan", MODEL, "--no-cache").returncode == 0
    assert file.read_bytes() == b"notes" * 500
