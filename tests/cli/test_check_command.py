import json
import shutil
import subprocess
import sys

import pytest

from oracles.sources import STREAM_CASES, program_text

FIXED, FAULTY = (STREAM_CASES / f"double_buffer_{state}.py" for state in ("fixed", "faulty"))


def test_a_race_shows_both_lines(run):
    done = run("check", FAULTY)
    assert done.returncode == 1
    assert "load (i=2) overwrites it. Happens when N >= 3." in done.stdout
    assert '17 | op("gemm"' in done.stdout and '13 | op("load"' in done.stdout
    assert "\x1b" not in done.stdout


def test_json_has_the_documented_keys(run):
    result = json.loads(run("check", FAULTY, "--json").stdout)
    assert (result["version"], result["verdict"], result["certified"]) == (1, "violated", True)
    wanted = {
        "rule": "race",
        "kind": "WAR",
        "params": {"N": 3, "M": 1},
        "instances": [
            {"stage": "gemm", "line": 17, "index": [0]},
            {"stage": "load", "line": 13, "index": [2]},
        ],
        "element": {"buffer": "ring", "index": [0, 0]},
    }
    assert wanted.items() <= result["findings"][0].items()


@pytest.mark.parametrize(
    ("args", "status", "text"),
    [
        (["check", FAULTY, "-D", "N=2"], 0, "for all M at N=2"),
        (["check", FAULTY, "-DN=two"], 2, "takes an integer"),
        (["check", "absent.py"], 2, "absent.py: cannot read"),
        (["check", STREAM_CASES / "expected.json"], 2, "cannot tell the format"),
        (["check", FAULTY, "--timeout", "0"], 2, "positive"),
        (["query", FAULTY, "conflict \\ hb", "--count"], 0, "sample: gemm[0] -> load[2]"),
        (["query", FAULTY, "hb | reads"], 2, "<expression>:1:1: type error"),
        (["query", STREAM_CASES / "any_depth_fixed.py", "raw"], 3, "`i % D` is not affine"),
        (["fix", FAULTY], 0, "+                wait(empty[i % 2])"),
        (["rules", "race"], 0, "let hb ="),
    ],
)
def test_exit_status(run, args, status, text):
    done = run(*args)
    assert done.returncode == status
    assert text in (done.stderr if status == 2 else done.stdout)


@pytest.mark.parametrize("jobs", [1, 2])
def test_one_bad_file_in_a_folder_loses_no_other(run, tmp_path, jobs):
    (folder := tmp_path / "src").mkdir()
    for path in (FIXED, FAULTY):
        shutil.copy(path, folder)
    (folder / "broken.py").write_text(program_text("while N: pass"))
    (folder / "helper.py").write_text("print('no program here')")
    done = run("check", "src", "--jobs", jobs, "--json")
    assert done.returncode == 2
    assert "broken.py:4:5" in done.stderr
    assert [part["verdict"] for part in json.loads(done.stdout)["parts"]] == ["unknown", "violated", "proved"]


def test_users_text_is_neither_markup_nor_a_control_sequence(run, tmp_path):
    (tmp_path / "p.py").write_text(
        program_text('x = buffer(N)\nop("[red]\\x1b[2J", writes=[x[N]])  # \x1b[2J')
    )
    shown = run("check", "p.py").stdout
    assert "[red]\\x1b[2J uses x[1]" in shown and "\x1b" not in shown


def test_no_color_is_honoured_where_colour_is_forced(run):
    assert "31m" in run("check", FAULTY, env={"FORCE_COLOR": "1", "TERM": "xterm"}).stdout
    assert (
        "31m" not in run("check", FAULTY, env={"FORCE_COLOR": "1", "TERM": "xterm", "NO_COLOR": "1"}).stdout
    )


@pytest.mark.parametrize(
    ("args", "absent"),
    [(["--help"], {"islpy", "z3", "lark"}), (["check", FAULTY], set())],
)
def test_heavy_libraries_load_only_on_use(args, absent):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "ordain", *args], capture_output=True, text=True
    )
    loaded = {row.rpartition("|")[2].strip() for row in done.stderr.splitlines()}
    assert "typer" in loaded
    assert not loaded & {"sympy", "onnx", "torch", "numpy", *absent}


def test_help_gives_a_flag_no_type():
    command = [sys.executable, "-m", "ordain", "check", "--help"]
    shown = subprocess.run(command, capture_output=True, text=True).stdout
    assert "--json" in shown and "bool" not in shown.lower()
