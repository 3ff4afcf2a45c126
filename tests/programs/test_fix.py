import pytest
from hypothesis import given, settings

import ordain
from oracles.programs import execute, happens_before, violations
from oracles.random_programs import SIZES, programs
from oracles.sources import STREAM_CASES, parsed

MENDABLE = [p for p in sorted(STREAM_CASES.glob("*_faulty.py")) if not p.name.startswith("short_event")]
PAIR = "x, y, a, b, e = buffer(N), buffer(N), stream(), stream(), event()\n"


def sizes_for(text):
    names = parsed(text).params
    return [dict(zip(names, values)) for values in [(1, 1), (2, 1), (5, 2), (7, 3), (44, 1)]]


def order_of(steps):
    """Happens-before among the steps that do work, by their places among those."""
    work = [k for k, step in enumerate(steps) if step.kind in ("op", "alloc", "free")]
    before = happens_before(steps)
    return work, {(m, n) for n, k in enumerate(work) for m, j in enumerate(work) if before[k] >> j & 1}


def least_safe_order(steps):
    work, order = order_of(steps)
    earlier = []
    for n, b in enumerate(steps[k] for k in work):
        direct = {
            m
            for m, a in enumerate(steps[k] for k in work[:n])
            if (m, n) in order
            or a.writes & (b.reads | b.writes | b.atomics)
            or a.reads & (b.writes | b.atomics)
            or a.atomics & (b.reads | b.writes)
        }
        earlier.append(direct.union(*(earlier[m] for m in direct)))
    return {(m, n) for n, before in enumerate(earlier) for m in before}


def added(repair):
    return [row[1:].strip() for row in repair.diff.splitlines() if row.startswith("+ ")]


@pytest.mark.parametrize("path", MENDABLE, ids=lambda path: path.stem)
def test_a_fix_is_safe_and_orders_no_more_than_it_must(path):
    repair = ordain.fix(path)
    assert repair and repair.verdict.certified
    for params in sizes_for(repair.text):
        if (steps := execute(repair.text, params)) is not None:
            assert not violations(steps)
            assert order_of(steps)[1] == least_safe_order(execute(repair.original, params))


@settings(max_examples=15)
@given(programs(streams=True, faults=False))
def test_random_programs_are_mended_or_have_a_parallel_race(source):
    repair = ordain.fix(parsed(source), allow="out_of_bounds")
    if not repair:
        assert "parallel loop" in repair.reason
        assert repair.text == source
        return
    for params in SIZES[::7]:
        assert {rule for rule, _, _ in violations(execute(repair.text, params))} <= {"out_of_bounds"}


def test_the_double_buffer_waits_two_iterations_back():
    repair = ordain.fix(STREAM_CASES / "double_buffer_faulty.py")
    assert repair.text == (STREAM_CASES / "double_buffer_fixed.py").read_text()
    assert repair.changes == ("line 13: added `if i >= 2: wait(empty[i % 2])`",)


def test_a_ring_of_any_depth_gets_a_wait_in_terms_of_the_depth(tmp_path):
    rows = (STREAM_CASES / "any_depth_fixed.py").read_text().splitlines(keepends=True)
    (path := tmp_path / "p.py").write_text("".join(rows[:12] + rows[14:]))
    assert added(ordain.fix(path)) == ["if i >= D:", "wait(empty[i % D])"]


def test_one_wait_that_covers_two_races_stands_alone(written):
    body = "with a:\n    x[0] = 1\n    y[0] = 1\nwith b:\n    op('k', reads=[y])\n    op('l', reads=[x])"
    assert added(ordain.fix(written(PAIR + body))) == ["wait(a)"]


def test_a_distance_that_grows_gets_an_event_for_each_iteration(written):
    body = "with a:\n for i in range(N):\n  x[i] = 1\nwith b:\n for j in range(N):\n  y[j] = x[j]"
    assert added(ordain.fix(written(PAIR + body))) == [
        "S0_done = event(N)",
        "record(S0_done[i])",
        "wait(S0_done[j])",
    ]


def test_waits_stand_outside_parallel_loops_and_conditions_on_data(written):
    body = "with a:\n if y[0] > 0:\n  x[0] = 1\nwith b:\n for i in parallel(N):\n  op('k', reads=[x[i]])"
    repair = ordain.fix(written(PAIR + body))
    assert repair
    assert "\n     wait(a)\n     for i in parallel(N):" in repair.text


def test_the_host_waits_for_the_last_step_of_each_stream(written):
    body = (
        "x, s = buffer(N), stream(2)\nfor i in range(N):\n with s[i % 2]:\n  x[i] = 1\nwith host:\n x[0] = x"
    )
    wanted = ["synchronize(s[(N - 1) % 2])", "if N >= 2:", "synchronize(s[N % 2])"]
    assert added(ordain.fix(written(body))) == wanted


def test_layout_comments_and_line_endings_stay(tmp_path):
    text = (
        "\ufefffrom ordain.lang import (\n\tbuffer, program, stream,\n)\n@program\ndef p():\n"
        "\tx, a, b = buffer(), stream(), stream()  # größe\n"
        "\twith a: x[()] = 1\n\twith b:\n\t\t# late\n\t\tx[()] = 2\n"
    )
    (path := tmp_path / "p.py").write_bytes(text.replace("\n", "\r\n").encode())
    assert ordain.fix(path, output=path)
    wanted = text.replace(")\n@", ")\nfrom ordain.lang import wait\n@").replace("with a: ", "with a:\n\t\t")
    assert path.read_bytes().decode() == wanted.replace("# late", "wait(a)\n\t\t# late").replace("\n", "\r\n")


def test_where_no_synchronisation_helps_it_says_so_and_writes_nothing(written, tmp_path):
    repair = ordain.fix(
        written("s = buffer()\nfor i in parallel(N):\n    s[()] += 1"), output=tmp_path / "out.py"
    )
    assert (repair.verdict.status, repair.diff) == ("violated", "")
    assert repair.reason.startswith("no synchronisation helps")
    assert not (tmp_path / "out.py").exists()
    assert "out_of_bounds" in ordain.fix(STREAM_CASES / "short_event_array_faulty.py").reason


def test_a_suggestion_that_is_not_found_quickly_is_left_out(monkeypatch):
    faulty = STREAM_CASES / "double_buffer_faulty.py"
    assert "wait(empty[i % 2])" in ordain.check(faulty).findings[0].suggestion
    for effort in (1, 1000, 20_000):
        monkeypatch.setattr("ordain.analyses.fix.suggest._EFFORT", effort)
        assert [finding.suggestion for finding in ordain.check(faulty).findings] == [None]


def test_of_two_waits_that_cover_each_other_one_stays(written):
    body = "with a:\n x[0] = 1\n record(e)\nwith b:\n wait(e)\n wait(a)  # twice\n x[0] = 2\nsynchronize()"
    repair = ordain.fix(written(PAIR + body), prune=True)
    assert repair
    assert repair.text == repair.original.replace("wait(a)  ", "")


def test_a_wait_that_only_large_sizes_need_stays():
    assert ordain.fix(STREAM_CASES / "late_wrap_fixed.py", prune=True).diff == ""
    assert (
        "-                wait(taken"
        in ordain.fix(STREAM_CASES / "late_wrap_fixed.py", prune=True, defines={"N": 40}).diff
    )


@pytest.mark.parametrize("rules", ["forbid mine = conflict \\ (hb | hb^-1)", 'let records = stage("load")'])
def test_a_users_rules_do_not_get_in_the_way(tmp_path, rules):
    (tmp_path / "my.rules").write_text(rules)
    path = STREAM_CASES / "double_buffer_faulty.py"
    repair = ordain.fix(path, rules=tmp_path / "my.rules")
    assert repair and repair.text == ordain.fix(path).text
