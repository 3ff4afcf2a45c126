import json
import re
from dataclasses import replace
from pathlib import Path

import pytest

import ordain
from ordain import InputError, PlanRepository

CASES = Path(__file__).parent.parent / "cases"
HEAD = "from ordain.lang import *\n\n@program\n"
SHIFT = (
    HEAD
    + """def shift(N: size, k: int):
    assume(0 <= k and k < N and N < 50)
    a, b = buffer(2 * N), buffer(N)
    for i in parallel(N):
        b[i] = a[i + k]
"""
)


@pytest.fixture
def plans():
    return PlanRepository()


@pytest.fixture
def write(tmp_path):
    def written(text, name="program.py"):
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return written


def counts(plans):
    return plans.stats().builds, plans.stats().hits


def commented(text, mark="#"):
    return f"{mark} a heading\n\n" + "".join(
        f"{row}  {mark} note\n{mark} more\n" for row in text.splitlines()
    )


@pytest.mark.parametrize(
    "name", ["double_buffer_faulty", "double_buffer_fixed", "early_wait_faulty", "freed_early_faulty"]
)
def test_new_comments_are_a_hit_with_findings_at_the_new_lines(name, write, tmp_path):
    original = CASES / "streams" / f"{name}.py"
    first = ordain.check(original, cache=tmp_path)
    assert first == ordain.check(original)
    moved, later = write(commented(original.read_text())), PlanRepository(tmp_path)
    again = ordain.check(moved, cache=later)
    assert counts(later) == (0, 1)
    assert again == ordain.check(moved) and again.subject.file == str(moved)
    assert bool(again) or again.findings[0].instances[0].line > first.findings[0].instances[0].line


def test_no_edit_of_the_code_gets_a_stale_answer(write, plans):
    text = (CASES / "streams" / "double_buffer_fixed.py").read_text()
    assert ordain.check(write(text), cache=plans, certify=False)
    edits = [(m.span(), str(int(m[0]) + 1)) for m in re.finditer(r"\b\d+\b", text)]
    edits += [(m.span(), "pass") for m in re.finditer(r"\b(wait|record)\(.*\)", text)]
    edits += [(m.span(), "compute") for m in re.finditer(r"(?<=with )copy", text)]
    statuses = set()
    for (start, end), new in edits:
        path = write(text[:start] + new + text[end:])
        verdict = ordain.check(path, cache=plans, certify=False)
        assert verdict == ordain.check(path, certify=False)
        statuses.add(verdict.status)
    assert statuses == {"proved", "violated"}


def test_every_option_and_the_text_of_included_rules_count(write, plans):
    path, rules = write(SHIFT), write('include "inner.rules"', "outer.rules")
    write("optional forbid reading = reads", "inner.rules")
    options = [
        {},
        {"certify": False},
        {"allow": "race"},
        {"rules": rules},
        {"rules": rules, "deny": "reading"},
    ]
    assert [bool(ordain.check(path, cache=plans, **each)) for each in options] == [True] * 4 + [False]
    write("forbid reading = reads", "inner.rules")
    assert not ordain.check(path, cache=plans, rules=rules)
    assert counts(plans) == (6, 0)


def test_a_proof_for_all_sizes_answers_any_valid_definition(write, plans):
    path = write(SHIFT)
    ordain.check(path, cache=plans)
    for defines in ({"N": 8}, {"k": 3}, {"N": 9, "k": 0}):
        assert ordain.check(path, defines=defines, cache=plans) == ordain.check(path, defines=defines)
    for defines in ({"N": 0}, {"k": 60}, {"M": 1}):
        with pytest.raises(InputError):
            ordain.check(path, defines=defines, cache=plans)
    assert counts(plans) == (1, 3)


def test_nothing_else_carries_over_between_sizes(plans):
    path = CASES / "streams" / "double_buffer_faulty.py"
    sizes = [{"N": 2}, None, {"N": 1}, {"N": 5}]
    verdicts = [ordain.check(path, defines=defines, cache=plans) for defines in sizes]
    assert [bool(verdict) for verdict in verdicts] == [True, False, True, False]
    assert verdicts[-1].findings[0].params["N"] == 5 and counts(plans) == (4, 0)


def test_unknown_is_never_kept(write, plans):
    path = write(SHIFT.replace("b[i] = a[i + k]", "b[a[i]] = 1"))
    assert [ordain.check(path, cache=plans).status for _ in range(2)] == ["unknown"] * 2
    assert ordain.check(write(SHIFT), cache=plans, timeout=1e-4).status == "unknown"
    assert plans.entries() == []


def test_a_verdict_that_time_may_have_cut_short_is_not_kept(write, plans, monkeypatch):
    from ordain.api import check
    from ordain.model import progress

    real, left = check.check_program, [10.0]

    def slow(*args, **options):
        verdict = real(*args, **options)
        left[0] = 0.0
        return replace(verdict, certified=False)

    monkeypatch.setattr(check, "check_program", slow)
    monkeypatch.setattr(progress, "remaining", lambda: left[0])
    assert ordain.check(write(SHIFT), cache=plans) and plans.entries() == []


def test_child_processes_fill_the_callers_repository(write, plans):
    paths = [write(SHIFT), CASES / "streams" / "double_buffer_faulty.py"]
    first = ordain.check(paths, cache=plans, jobs=2)
    assert ordain.check(paths, cache=plans, timeout=100) == first
    assert counts(plans) == (2, 2)


def test_a_trace_is_a_hit_at_other_lines_and_a_miss_with_other_cells(write, plans):
    def trace(lower, gap=""):
        place = {"buffer": "x", "lower": [0], "upper": [4]}
        steps = [
            {"kind": "op", "name": "a", "stream": "s", "writes": [place], "meta": gap},
            {"kind": "op", "name": "b", "stream": "t", "reads": [{**place, "lower": [lower], "upper": [9]}]},
        ]
        return write("".join(f"{gap}{json.dumps(step)}\n" for step in steps), f"trace{len(gap)}.jsonl")

    assert ordain.check(trace(4), cache=plans) and not ordain.check(trace(3), cache=plans)
    assert ordain.check(spaced := trace(3, "\n\n"), cache=plans) == ordain.check(spaced)
    assert counts(plans) == (2, 1)
