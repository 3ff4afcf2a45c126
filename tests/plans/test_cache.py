import json
import re
from dataclasses import replace
from pathlib import Path

import onnx
import pytest

import ordain
from ordain import InputError, PlanRepository
from ordain.lang import buffer, parallel, program, size

CASES = Path(__file__).parent.parent / "cases"
LIGHT = Path(onnx.__file__).parent / "backend" / "test" / "data" / "light"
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
    from ordain.analyses import solve
    from ordain.model import progress

    real, left = solve.check_model, [10.0]

    def slow(*args, **options):
        verdict = real(*args, **options)
        left[0] = 0.0
        return replace(verdict, certified=False)

    monkeypatch.setattr(solve, "check_model", slow)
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


def test_the_suggestions_and_notes_of_a_hit_name_the_new_lines_and_leave_names_alone(write, plans):
    steps = [
        {"kind": "op", "name": "a", "stream": "line 1", "writes": ["x"]},
        {
            "kind": "op",
            "name": "b",
            "stream": "t",
            "reads": ["x", {"buffer": "y", "lower": [2], "upper": [2]}],
        },
    ]
    for gap in ("", "\n\n"):
        path = write("".join(f"{gap}{json.dumps(step)}\n" for step in steps), "trace.jsonl")
        verdict = ordain.check(path, cache=plans)
    assert counts(plans) == (1, 1)
    assert verdict.findings[0].suggestion == (
        "record an event on stream line 1 after line 3, and wait for it on stream t before line 6"
    )
    assert verdict.assumptions == ("line 6: b has an access that touches no cell of y",)


def test_fuse_keeps_an_optimal_partition_for_the_same_graph_support_mode_and_rules(write, plans, tmp_path):
    model = LIGHT / "light_squeezenet.onnx"
    options = [
        {},
        {"unsupported": "Relu"},
        {"unsupported": "Relu", "mode": "any"},
        {"mode": "kernel"},
        {
            "mode": "kernel",
            "rules": write('forbid alone = [op_type("Concat")] ; same_group \\ id', "a.rules"),
        },
    ]
    first = [ordain.fuse(model, cache=plans, **each) for each in options]
    (copy := tmp_path / "copy.onnx").write_bytes(model.read_bytes())
    again = [ordain.fuse(copy, cache=plans, timeout=100, **each) for each in options]
    assert [fusion.to_json() for fusion in again] == [fusion.to_json() for fusion in first]
    assert len({fusion.groups for fusion in first}) >= 4 and counts(plans) == (5, 5)


def test_fuse_does_not_keep_a_partition_with_a_gap(plans, monkeypatch):
    monkeypatch.setattr("ordain.api.fuse.DEFAULT_SECONDS", 0)
    assert not ordain.fuse(LIGHT / "light_inception_v2.onnx", mode="kernel", cache=plans).optimal
    assert plans.entries() == []


LOOPS = json.loads((CASES / "loops" / "expected.json").read_text())


@pytest.mark.parametrize("name", ["shift_left.py", "column_walk.py", "anti_diagonal.py", "blur_shifted.py"])
@pytest.mark.parametrize("form", ["apply", "schedule"])
def test_legal_is_a_hit_after_new_comments_and_a_proof_answers_a_definition(name, form, write, plans):
    original, order = CASES / "loops" / name, {form: LOOPS[name][form]}
    first = ordain.legal(original, cache=plans, **order)
    moved = write(commented(original.read_text()))
    again, fresh = (ordain.legal(moved, cache=cache, **order) for cache in (plans, None))
    assert again == fresh and again.subject == fresh.subject and counts(plans) == (1, 1)
    fixed = [ordain.legal(moved, cache=cache, defines={"N": 5}, **order) for cache in (plans, None)]
    assert fixed[0] == fixed[1] and counts(plans) == ((1, 2) if first else (2, 1))


def test_legal_misses_with_another_order_or_option(write, plans):
    text = (
        "def total(N: size):\n    a, s = buffer(N), buffer()\n    for i in range(N):\n        s[()] += a[i]\n"
    )
    path = write(HEAD + text)
    orders = [
        {"schedule": "{ S0[i] -> [i] }"},
        {"schedule": "{ S0[i] -> [-i] }", "reductions": True},
        {"schedule": "{ S0[i] -> [-i] }", "allow": "broken_dependence"},
        {"schedule": "{ S0[i] -> [-i] }"},
        {"schedule": "{ S0[i] -> [-i] }", "defines": {"N": 2}},
    ]
    assert [bool(ordain.legal(path, cache=plans, **order)) for order in orders] == [True] * 3 + [False] * 2
    assert counts(plans) == (5, 0)


C_KERNEL = """#ifndef SHIFT
#define SHIFT 0
#endif
void f(int n, double a[n + 1]) {
#pragma omp parallel for
  for (int i = 0; i < n; i++)
    a[i] = a[i + SHIFT];
}
"""


def test_a_proof_does_not_answer_a_macro_that_changes_the_code(write, plans):
    path = write(C_KERNEL, "kernel.c")
    assert ordain.check(path, cache=plans) and ordain.check(path, cache=plans, defines={"n": 9})
    assert counts(plans) == (1, 1)
    for defines in ({"SHIFT": 1}, {"SHIFT": 1, "n": 9}):
        assert ordain.check(path, cache=plans, defines=defines).status == "violated"
    moved = write("/* a\n note */\n" + C_KERNEL.replace("a[i] =", "/* here */ a[i] = /* and */"), "kernel.c")
    assert ordain.check(moved, cache=plans, defines={"SHIFT": 1}) == ordain.check(moved, defines={"SHIFT": 1})
    assert counts(plans) == (3, 2)


def test_two_versions_of_a_source_are_kept_and_still_compared(write, plans):
    def kernel(loop, value):
        body = f"#pragma scop\nfor ({loop}) a[i] = {value};\n#pragma endscop"
        return f"void f(int n, double a[n]) {{\n{body}\n}}\n"

    before, backwards = write(kernel("int i = 0; i < n; i++", 1), "before.c"), "int i = n - 1; i >= 0; i--"
    for _ in range(2):
        assert ordain.legal(before, write(kernel(backwards, 1), "after.c"), cache=plans)
    assert counts(plans) == (1, 1)
    assert not ordain.legal(before, write(kernel(backwards, 2), "after.c"), cache=plans)


def test_a_decorated_program_counts_by_the_constants_that_it_uses(plans):
    def copying(distance):
        @program
        def copy(N: size):
            a = buffer(N + 1)
            for i in parallel(N):
                a[i] = a[i + distance]

        return copy

    assert [bool(ordain.check(copying(distance), cache=plans)) for distance in (0, 1, 0)] == [
        True,
        False,
        True,
    ]
    assert counts(plans) == (2, 1)


def test_another_process_reads_what_this_one_kept(run, tmp_path):
    """It must find each class of a stored plan without having built one."""
    plans, model = PlanRepository(tmp_path / "cache" / "plans.sqlite"), LIGHT / "light_squeezenet.onnx"
    kept = [
        ordain.plan(model, 2, cache=plans),
        ordain.plan(ordain.FFT(6), cache=plans),
        ordain.check(CASES / "streams" / "double_buffer_faulty.py", cache=plans),
    ]
    for entry, result in zip(reversed(plans.entries()), kept, strict=True):
        shown = json.loads(run("plans", "show", entry.key, "--json").stdout)["plan"]
        assert shown == result.to_json()


def test_a_key_is_the_same_in_another_process(run, tmp_path):
    for seed in "12":
        run("check", CASES / "streams" / "double_buffer_fixed.py", "--cache", env={"PYTHONHASHSEED": seed})
    entries = PlanRepository(tmp_path / "cache").entries()
    assert len(entries) == len({entry.engine for entry in entries}) > 0
