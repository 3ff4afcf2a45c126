"""The examples, the command and the pytest fixture."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import ordain

EXAMPLES = Path(__file__).parents[2] / "examples" / "torch"
FAULTS = {
    "prefetcher": ("WAR", "loss.backward()", "images.cuda(", "self.batch.record_stream("),
    "gradient_buckets": ("WAR", "reduced[i].add_(", "bucket.copy_(", ".wait_stream(comm)"),
    "overlapping_slices": ("WAW", "x[:60]", "x[40:]", "right.wait_stream(left)"),
    "pinned_refill": ("WAR", "staging.to(", "staging.fill_(", ".synchronize()"),
}


@pytest.mark.parametrize("name", FAULTS)
def test_the_examples(name, tmp_path):
    kind, first, second, suggestion = FAULTS[name]
    assert ordain.torch.check_script(EXAMPLES / f"{name}_fixed.py").status == "proved"
    script, saved = EXAMPLES / f"{name}_faulty.py", tmp_path / "trace.jsonl"
    (finding,) = ordain.torch.check_script(script, output=saved).findings
    lines = [script.read_text().splitlines()[instance.line - 1] for instance in finding.instances]
    assert finding.kind == kind and first in lines[0] and second in lines[1]
    assert suggestion in finding.suggestion
    assert [again.message for again in ordain.check(saved).findings] == [finding.message]


@pytest.mark.parametrize(
    ("ending", "status", "reason"),
    [
        ("raise SystemExit(0)", "proved", ""),
        ("raise SystemExit(5)", "unknown", "SystemExit: 5"),
        ("import os; os._exit(1)", "unknown", "SystemExit: 1"),
        ("import os\ntry: os._exit(1)\nexcept BaseException: pass", "unknown", "SystemExit: 1"),
        ("import os; os.execlp('false', 'false')", "unknown", "os.execv"),
        ("import atexit, os; atexit.register(os._exit, 1)", "unknown", "SystemExit: 1"),
        ("import atexit, os; atexit.unregister(atexit.register(os._exit, 1))", "proved", ""),
        ("raise MemoryError", "unknown", "MemoryError"),
        ("raise GeneratorExit", "unknown", "GeneratorExit"),
        ("1 / 0", "unknown", "script.py:3: the code stopped early with ZeroDivisionError"),
        ("x.numpy()", "unknown", "can't convert cuda:0"),
    ],
)
def test_how_a_script_ends_is_in_the_saved_trace_too(tmp_path, ending, status, reason):
    script, saved = tmp_path / "script.py", tmp_path / "trace.jsonl"
    script.write_text(f"import torch\nx = torch.ones(2, device='cuda')\n{ending}\n")
    for verdict in (ordain.torch.check_script(script, output=saved), ordain.check(saved)):
        assert verdict.status == status and reason in (verdict.reason or "")


def test_a_script_that_never_ends_meets_the_time_limit(tmp_path):
    (tmp_path / "script.py").write_text("while True: pass\n")
    assert "time limit" in ordain.torch.check_script(tmp_path / "script.py", timeout=0.5).reason


def test_bad_input_is_refused_before_anything_runs(tmp_path):
    script = tmp_path / "script.py"
    with pytest.raises(ordain.InputError, match="cannot read"):
        ordain.torch.check_script(script)
    script.write_text("x = 1\ndef (\n")
    with pytest.raises(ordain.InputError, match=r"script\.py:2:"):
        ordain.torch.check_script(script)
    script.write_text(f"open({str(tmp_path / 'ran')!r}, 'w').close()\n")
    for options in ({"output": script}, {"output": tmp_path / "no" / "t.jsonl"}, {"allow": "rase"}):
        with pytest.raises(ordain.InputError):
            ordain.torch.check_script(script, **options)
    assert not (tmp_path / "ran").exists()


def test_the_command_passes_arguments_and_keeps_stdout_for_json(run, tmp_path):
    (tmp_path / "sizes.py").write_text("WIDTH = 100\n")
    (tmp_path / "script.py").write_text(
        "import atexit, os, sys, torch\n"
        "from sizes import WIDTH\n"
        "assert __name__ == '__main__' and sys.argv[1] == '--cut'\n"
        "print('said'); os.write(1, b'written'); atexit.register(print, 'last'); os.chdir('..')\n"
        "x = torch.empty(WIDTH, device='cuda')\n"
        "x[:int(sys.argv[2])] = 1\n"
        "with torch.cuda.Stream(): x[40:] = 2\n"
    )
    done = run("capture", "script.py", "--json", "-o", "t.jsonl", "--", "--cut", "60")
    (finding,) = json.loads(done.stdout)["findings"]
    assert done.returncode == 1 and all(word in done.stderr for word in ("said", "written", "last"))
    assert [instance["line"] for instance in finding["instances"]] == [6, 7]
    assert finding["element"] == {"buffer": "x", "index": [40]}
    assert ordain.check(tmp_path / "t.jsonl").status == "violated"


def python(*args, cwd):
    return subprocess.run([sys.executable, *args], cwd=cwd, capture_output=True, text=True)


def test_without_pytorch_the_error_names_the_extra(tmp_path):
    program = "import sys; sys.modules['torch'] = None; from ordain.cli.app import main; main()"
    done = python("-c", program, "capture", str(EXAMPLES / "prefetcher_fixed.py"), cwd=tmp_path)
    assert done.returncode == 2 and "pip install torch==2.13.0" in done.stderr


def test_the_plugin_imports_nothing_heavy(tmp_path):
    program = "import sys, ordain.pytest_plugin; print(*sys.modules)"
    loaded = set(python("-c", program, cwd=tmp_path).stdout.split())
    assert "pytest" in loaded and not loaded & {"torch", "numpy", "islpy", "z3", "rich", "lark", "typer"}


def test_the_fixture_fails_a_test_that_is_not_proved(tmp_path):
    (tmp_path / "test_mine.py").write_text(
        "import pytest, torch\n"
        "def work(wait):\n"
        "    x, side = torch.ones(4, device='cuda'), torch.cuda.Stream()\n"
        "    if wait: side.wait_stream(torch.cuda.current_stream())\n"
        "    with side: x.zero_()\n"
        "def test_safe(ordain_capture): work(True)\n"
        "def test_racy(ordain_capture): work(False)\n"
        "def test_late(request): request.getfixturevalue('ordain_capture'); work(False)\n"
        "def test_idle(ordain_capture): pass\n"
        "@pytest.mark.ordain(allow='race')\n"
        "def test_allowed(ordain_capture): work(False)\n"
        "def test_afterwards(): assert torch._C._len_torch_dispatch_stack() == 0\n"
    )
    output = python("-m", "pytest", "-q", "--strict-markers", cwd=tmp_path).stdout
    assert "3 failed, 3 passed" in output, output
    assert "FAILED test_mine.py::test_racy" in output and "FAILED test_mine.py::test_idle" in output
    assert "with side: x.zero_()" in output


@pytest.mark.parametrize(
    ("line", "status"),
    [
        ("try: x.view(3)\nexcept RuntimeError: pass", "proved"),
        ("try: x.numpy()\nexcept TypeError: pass", "proved"),
        ("try: torch.fft.fft(x.half())\nexcept RuntimeError: pass", "unknown"),
        ("try: side.wait_stream(7)\nexcept Exception: pass", "unknown"),
    ],
)
def test_a_caught_error_that_a_gpu_may_not_raise_is_named(judge, line, status):
    assert judge("x = torch.ones(2, device='cuda')", line).status == status


@pytest.mark.parametrize("handler", ["pass", "raise", "raise ValueError", "raise SystemExit(1)"])
@pytest.mark.parametrize(
    ("method", "line"),
    [("allocator.Allocator.first_write", "x + 1"), ("timeline.Timeline.issue", "e.record()")],
)
def test_an_internal_error_is_neither_swallowed_nor_the_scripts(tmp_path, monkeypatch, method, line, handler):
    monkeypatch.setattr(f"ordain.readers.capture.{method}", None)
    (tmp_path / "script.py").write_text(
        "import torch\nx, e = torch.empty(2, device='cuda'), torch.cuda.Event()\n"
        f"try: {line}\nexcept: {handler}\n"
    )
    with pytest.raises(RuntimeError, match="the capture failed with TypeError"):
        ordain.torch.check_script(tmp_path / "script.py")


def test_the_trace_does_not_replace_a_file_that_the_script_read(tmp_path):
    script, data = tmp_path / "s.py", tmp_path / "data.txt"
    script.write_text("import sys; open(sys.argv[1]).read()")
    data.write_text("kept")
    with pytest.raises(ordain.InputError, match="this is an input"):
        ordain.torch.check_script(script, [data], output=data)
    assert data.read_text() == "kept"
