"""No output replaces an input, a folder check names what it skips, and exit status 1 means `violated`."""

import json
import os
import resource
import shutil
import subprocess
import sys

import pytest

import ordain
from oracles.sources import STREAM_CASES

FAULTY, FIXED = (STREAM_CASES / f"double_buffer_{kind}.py" for kind in ("faulty", "fixed"))
LOOP = "double a[9];\nvoid f(void) {\nPAR\nfor (int i = 0; i < 8; i++) a[i] = a[i + 1];\n}\n"


@pytest.mark.parametrize("limit", [[], ["--timeout", "300"]])
@pytest.mark.parametrize(
    "command",
    [
        ["fix", FAULTY, "--rules", "outer.txt", "-o", "outer.txt"],
        ["fix", FAULTY, "--rules", "outer.txt", "-o", "link"],
        ["check", FAULTY, "--rules", "outer.txt", "--sarif", "inner.txt"],
        ["check", "loop.c", "--html", "par.inc"],
        ["groups", "loop.c", "--dot", "par.inc"],
    ],
)
def test_no_output_replaces_a_file_that_the_job_read(run, tmp_path, command, limit):
    files = {
        "outer.txt": 'include "inner.txt"\n',
        "inner.txt": "let mine = reads\n",
        "par.inc": '#define PAR _Pragma("omp parallel for")\n',
        "loop.c": f'#include "par.inc"\n{LOOP}',
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    (tmp_path / "link").symlink_to("inner.txt")
    done = run(*command, *limit)
    assert done.returncode == 2 and "is an input" in done.stderr
    assert {name: (tmp_path / name).read_text() for name in files} == files


def test_a_folder_check_decides_after_preprocessing_and_names_what_it_skips(tmp_path):
    shutil.copy(FIXED, tmp_path)
    skipped = {
        "par.h": '#define PAR _Pragma("omp parallel for")\n',
        "off.c": "#if 0\n#pragma omp parallel\n#endif\n",
        "helper.py": "import ordain\n",
        "data.jsonl": '{"text": 1}\n',
        "kernel.cu": "",
        "printout.log": "@0 = check_context -> float_type, {}, {}\n",
        ".hidden/p.py": "",
    }
    (tmp_path / ".hidden").mkdir()
    late = "#" * 2**20 + "\n" + FIXED.read_text()
    inputs = {"racy.c": f'#include "par.h"\n{LOOP}', "empty.jsonl": "", "late.py": late}
    for name, text in {**skipped, **inputs, "notes.txt": "plain words"}.items():
        (tmp_path / name).write_text(text)
    verdict = ordain.check(tmp_path, certify=False)
    statuses = {os.path.basename(part.file): part.status for part in verdict.parts}
    assert statuses == {
        FIXED.name: "proved",
        "late.py": "proved",
        "racy.c": "violated",
        "empty.jsonl": "unknown",
    }
    said = " ".join(verdict.assumptions)
    assert all(name.split("/")[0] in said for name in skipped) and "notes.txt" not in said


def run_with_fault(fault, *args, **options):
    """The command line, with a statement run in place of the engine."""
    script = (
        "import os, signal, ordain.analyses.check as check\n"
        f"def judge(*args, **more): {fault}\n"
        "check.judge = judge\n"
        "from ordain.cli.supervisor import main; main()"
    )
    command = [sys.executable, "-c", script, "check", FIXED, *args]
    return subprocess.run(command, capture_output=True, text=True, **options)


def without_memory_limit():
    for kind in (resource.RLIMIT_DATA, resource.RLIMIT_AS):
        resource.setrlimit(kind, (resource.getrlimit(kind)[1],) * 2)


@pytest.mark.parametrize("limit", [[], ["--timeout", "300"]])
@pytest.mark.parametrize("fault", ["raise MemoryError", "os.kill(os.getpid(), signal.SIGKILL)"])
def test_running_out_of_memory_is_unknown(fault, limit):
    done = run_with_fault(fault, "--json", *limit)
    assert done.returncode == 3 and "memory" in json.loads(done.stdout)["reason"]


@pytest.mark.parametrize(
    "fault", ["1 / 0", "raise EOFError", "raise SystemExit(1)", "os._exit(1)", "os.abort()"]
)
def test_an_internal_error_has_its_own_status(fault):
    if "os." in fault and resource.getrlimit(resource.RLIMIT_DATA)[1] != resource.RLIM_INFINITY:
        pytest.skip("under a memory limit, a sudden end is put down to memory")
    done = run_with_fault(fault, preexec_fn=without_memory_limit)
    assert done.returncode == 4 and "Please report it" in done.stderr and "Traceback" not in done.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces RLIMIT_DATA")
@pytest.mark.parametrize("megabytes", [24, 40, 64])
def test_a_real_memory_limit_never_looks_like_a_finding(megabytes):
    def limit():
        resource.setrlimit(resource.RLIMIT_DATA, (megabytes << 20,) * 2)

    command = [sys.executable, "-m", "ordain", "check", FIXED]
    assert subprocess.run(command, capture_output=True, preexec_fn=limit).returncode in (0, 3)


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_a_closed_pipe_is_not_a_finding(flags):
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([sys.executable, "-m", "ordain", "check", FIXED, *flags], stdout=writer)
    os.close(writer)
    assert done.returncode == 141
