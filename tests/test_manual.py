"""Runs the manual: each page's Python blocks in one script, and each `$` line of its console blocks."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(
        rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL
    )


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "(?:python|console)")], ids=lambda page: page.name
)
def test_examples_run_and_print_what_the_page_shows(page, tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    options = {
        "cwd": tmp_path,
        "env": {**os.environ, "PATH": path},
        "capture_output": True,
        "encoding": "utf-8",
    }
    if script := "\n".join(blocks(page, "python")):
        (tmp_path / "page.py").write_text(script, encoding="utf-8")
        done = subprocess.run([sys.executable, "page.py"], **options)
        assert done.returncode == 0, done.stderr
    for block in blocks(page, "console"):
        for entry in re.split(r"^\$ ", block.replace("\\\n", ""), flags=re.MULTILINE)[1:]:
            command, *shown = entry.splitlines()
            if "--kernels" in command and not find_spec("triton"):  # it is built for Linux only
                continue
            done = subprocess.run(command, shell=True, **options)
            assert done.returncode in (0, 1, 3) and "Traceback" not in done.stderr, (command, done.stderr)
            for piece in (piece.strip() for row in shown for piece in row.split("...")):
                assert piece in done.stdout + done.stderr, (command, done.stdout)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    for file, _, anchor in (link.partition("#") for link in re.findall(r"\]\((?!http)([^)]+)\)", prose)):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in {re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings}


def test_the_index_lists_every_page():
    index = (ROOT / "docs" / "README.md").read_text(encoding="utf-8")
    assert [page.name for page in PAGES[2:] if f"({page.name})" not in index] == ["README.md"]


@pytest.mark.parametrize(
    ("word", "status", "shown"),
    [
        ("fix", 0, "wait(empty[i % 2])"),
        ("overlapping_slices", 1, "wait_stream"),
        ("fsdp2.py", 0, "proved"),
        ("--kernels", 1, "n=1"),
        ("pipeline_hung", 1, "P=2, M=2"),
        ("matmul_tiled", 0, "proved"),
        ("--apply", 1, "shift(j, 1)"),
        ("plan", 0, "proved"),
        ("query", 0, "3*n**2"),
        ("--rules", 1, "N % 64"),
    ],
)
def test_the_readmes_commands(word, status, shown, tmp_path):
    if word == "--kernels":
        pytest.importorskip("triton")
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    commands = re.findall(r"\| `(ordain .*?)` \|", PAGES[0].read_text(encoding="utf-8"))
    (command,) = (command for command in commands if word in command)
    done = subprocess.run(
        [sys.executable, "-m", *shlex.split(command)], cwd=tmp_path, capture_output=True, encoding="utf-8"
    )
    assert done.returncode == status and shown in done.stdout
