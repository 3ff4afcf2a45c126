"""What each step means, what is refused, and what is offered to mend it."""

import pickle
import textwrap
import time
from pathlib import Path

import pytest

import ordain

EXAMPLES = Path(__file__).parents[2] / "examples" / "loops"
BLUR, MATMUL, SEIDEL = (EXAMPLES / f"{name}.py" for name in ("blur", "matmul", "seidel"))
TWO = "for i in range(N):\n    x[i] = 1\nfor i in range(N):\n    y[i] = x[i + 1]"


def judge(path, steps, **options):
    return ordain.legal(path, apply=steps, certify=False, **options)


def test_methods_and_text_give_the_same_schedule():
    start = ordain.Schedule(MATMUL)
    chained = (
        start.distribute("j").interchange("S1.j", "k").tile({"S1.j": 8}, k=4).reverse("i").skew("S1.j", "k")
    )
    chained = (
        chained.shift("k", "N - 1").unroll("k", 2).vectorize("S1.j", 4).parallel("i").reorder("S1", "S0")
    )
    assert chained == start.apply(chained.steps) == pickle.loads(pickle.dumps(chained))
    assert chained != start and start.steps == ""
    assert [finding.step for finding in chained.legal().findings] == ["reorder(S1, S0)"] * 2


def test_an_imperfect_nest_is_distributed_as_far_as_the_step_needs():
    assert judge(MATMUL, "reorder(i, k, j)").loops == textwrap.dedent("""\
        for i in range(N):
            for j in range(N):
                c[i, j] = 0
            for k in range(N):
                for j in range(N):
                    c[i, j] += a[i, k] * b[k, j]""")


def test_loops_of_a_file_that_is_not_python_are_printed_in_c():
    assert judge(EXAMPLES / "rows.jscop", "vectorize(i1); unroll(i0, 2)").loops == textwrap.dedent("""\
        #pragma unroll 2
        for (int i0 = 1; i0 < n; i0 += 1) {
            #pragma omp simd
            for (int i1 = 0; i1 < n - 1; i1 += 1) {
                Stmt_body(i0, i1);
            }
        }""")


def test_only_the_final_schedule_is_judged():
    assert judge(BLUR, "fuse(i, j); shift(j, 1)")
    assert judge(BLUR, "shift(j, 1); fuse(j, i); reverse(j); reverse(i)")


def test_a_finding_names_the_step_after_which_it_stayed_broken():
    verdict = judge(SEIDEL, "reverse(t); reverse(t); unroll(i); parallel(i); shift(i, 3)")
    assert {finding.step for finding in verdict.findings} == {"parallel(i)"}


def test_a_mark_travels_with_its_loop(source):
    path = source("for i in range(1, N):\n    for j in range(1, N):\n        a[i, j] = a[i - 1, j - 1]")
    assert not judge(path, "parallel(i)")
    assert judge(path, "parallel(i); interchange(i, j)")


def test_a_parallel_loop_of_the_source_stays_parallel(source):
    path = source("for i in parallel(N):\n    x[i] = 1\nfor j in range(N):\n    y[j] = x[j - 1]")
    assert not judge(path, "fuse(i, j)")
    assert judge(path, "shift(j, -1); fuse(i, j)")


def test_a_width_keeps_longer_distances(source):
    path = source("for i in range(N):\n    x[i + 4] = x[i]")
    assert [bool(judge(path, f"vectorize(i{width})")) for width in (", 4", ", 5", "")] == [True, False, False]


def test_distribute_cuts_where_it_is_told(source):
    path = source("for i in range(N):\n    x[i] = y[i - 1]\n    y[i] = 1\n    a[i, 0] = x[i]")
    assert not judge(path, "distribute(i)")
    assert judge(path, "distribute(i, S2)")


@pytest.mark.parametrize(
    ("body", "steps", "repair"),
    [
        (TWO, "fuse(S0.i, S1.i)", "shift(S1.i, 1); fuse(S0.i, S1.i)"),
        (TWO.replace("+ 1", "+ 700"), "fuse(S1.i, S0.i)", "shift(S1.i, 700); fuse(S1.i, S0.i)"),
        (TWO.replace("+ 1", "+ M"), "fuse(S0.i, S1.i)", "shift(S1.i, M); fuse(S0.i, S1.i)"),
        (
            TWO + "\nfor k in range(N):\n    x[k] = y[k + 2]",
            "fuse(S0.i, S1.i, k)",
            "shift(S1.i, 1); shift(k, 3); fuse(S0.i, S1.i, k)",
        ),
        (
            "for t in range(M):\n    for i in range(N):\n        x[i] = x[i + 3]",
            "tile(t=32, i=32)",
            "skew(i, t, 3); tile(t=32, i=32)",
        ),
        (
            "for t in range(M):\n    for i in range(N):\n        y[i] = x[i - 1] + x[i + 1]\n"
            "    for j in range(N):\n        x[j] = y[j]",
            "fuse(i, j); tile(t=8, i=8)",
            "shift(j, 1); fuse(i, j); skew(i, t, 2); tile(t=8, i=8)",
        ),
        (
            "for t in range(M):\n    for i in range(N):\n        for j in range(N):\n"
            "            a[i, j] = a[i + 1, j + 1] + a[i - 1, j + 1] + a[i, j - 1]",
            "tile(t=4, i=4, j=4)",
            "skew(i, t, 1); skew(j, t, 1); skew(j, i, 1); tile(t=4, i=4, j=4)",
        ),
        (TWO, "fuse(S0.i, S1.i); parallel(i); reorder(S1, S0)", None),
    ],
)
def test_the_least_shift_or_skew_is_offered(source, body, steps, repair):
    verdict = judge(source(body), steps)
    assert (verdict.status, verdict.repair) == ("violated", repair)
    assert all((repair or "") in (finding.suggestion or "") for finding in verdict.findings)


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ("reverse(i)", "i is ambiguous; write S0.i or S1.i"),
        ("reverse(k)", "no loop 'k'; the loops are i"),
        ("reverse(S7.i)", "no statement 'S7'"),
        ("revers(i)", "did you mean 'reverse'"),
        ("interchange(S0.i, S1.i)", "one inside the other"),
        ("fuse(S0.i, S0.i)", "different loops"),
        ("tile(S0.i=0)", "at least 1"),
        ("tile(S0.i)", "one size"),
        ("tile(S0.i=N)", "one size"),
        ("shift(S0.i)", r"write it as shift\(j, 1\)"),
        ("shift(S0.i, N * M)", "affine"),
        ("shift(S0.i, K)", "no parameter 'K'"),
        ("shift(S0.i, 1.5)", "an integer"),
        ("reverse(S0.i) reverse(S1.i)", "; between steps"),
        ("reorder(S0, S0.i)", "around it"),
        ("distribute(S0.i, S1)", "not inside"),
        ("tile(S0.i=2);" * 70, "at most 64 deep"),
    ],
)
def test_bad_steps_are_refused(source, steps, message):
    with pytest.raises(ordain.InputError, match=message):
        judge(source(TWO), steps)


def test_reductions_are_reordered_only_on_request_and_the_verdict_says_so():
    assert not judge(MATMUL, "reverse(k)")
    for steps, relied in (("reverse(k)", True), ("parallel(k)", True), ("interchange(i, j)", False)):
        for verdict in (
            judge(MATMUL, steps, reductions=True),
            *ordain.legal_many(MATMUL, [steps], reductions=True),
        ):
            assert verdict
            assert any("reductions" in text for text in verdict.assumptions) == relied
    assert not judge(MATMUL, "reorder(k, S0)", reductions=True)


@pytest.mark.parametrize(
    ("body", "status"),
    [
        ("s[()] += x[i]; s[()] -= y[i]", "proved"),
        ("s[()] = max(s[()], x[i])", "proved"),
        ("x[y[i]] += 1", "proved"),
        ("s[()] += x[i]; s[()] *= y[i]", "violated"),
        ("s[()] += x[i]; y[i] = s[()]", "violated"),
        ("s[()] += s[()] * x[i]", "violated"),
        ("s[()] = x[i] - s[()]", "violated"),
        ("x[i] += x[i - 1]", "violated"),
        ("x[0] += x[i]", "violated"),
        ("x[0] += y[0]; y[0] += x[0]", "violated"),
    ],
)
def test_what_counts_as_a_reduction(source, body, status):
    assert judge(source(f"for i in range(N):\n    {body}"), "reverse(i)", reductions=True).status == status


def test_what_depends_on_data_is_not_proved(source):
    verdict = judge(source("for i in range(N):\n    x[y[i]] = i"), "parallel(i)")
    assert verdict.status == "unknown" and "depends on data" in verdict.reason


def test_a_test_stays_ahead_of_what_it_controls(source):
    path = source("for i in range(N):\n    if x[i] > 0:\n        x[i] = 0\n    y[i] = 1")
    assert judge(path, "distribute(i); parallel(S0.i)")
    assert ordain.legal(path, schedule="{ S0[i] -> [0]; S1[i] -> [-i] }").certified
    assert ordain.legal(path, schedule="{ S0[i] -> [0]; S1[i] -> [-i] }")
    test = ordain.deps(path).memory[0].source
    assert not judge(source("for i in range(N):\n    if x[i] > 0:\n        y[i] = 0"), f"reorder(S0, {test})")


def test_an_unnamed_test_is_not_ahead_of_other_iterations_at_its_time(source):
    path = source("for i in range(N):\n    if x[i + 1] > 0:\n        x[i] = 0")
    assert ordain.legal(path, schedule="{ S0[i] -> [i] }")
    assert not ordain.legal(path, schedule="{ S0[i] -> [0] }")


def test_a_test_that_controls_nothing_is_not_lost(source):
    path = source("for i in range(N):\n    if x[i] > 0:\n        for j in range(i):\n            a[i, j] = 0")
    assert ordain.legal(path, schedule="{ S0[i, j] -> [j, i] }")


def test_streams_and_events_need_no_times(source):
    path = source(
        "q, e = stream(), event()\nfor i in range(N):\n    with q:\n        if y[i] > 0:\n"
        "            record(e)\n        op('aten.mm', writes=[x[i]])"
    )
    assert judge(path, "reverse(aten.mm.i)")
    assert ordain.legal(path, schedule="{ aten_mm[i] -> [-i] }")


def test_a_product_of_parameters_is_left_to_z3(source):
    path = source("for i in range(N):\n    for j in range(M):\n        x[i * M + j] = x[i * M + j] + 1")
    assert judge(path, "interchange(i, j); parallel(j)")
    assert ordain.legal_many(path, ["parallel(i)"])[0]


def test_fixed_parameters_reach_steps_and_schedules(source):
    path = source(TWO.replace("+ 1", "+ M"))
    assert judge(path, "shift(S1.i, M); fuse(S0.i, S1.i)", defines={"M": 3})
    assert ordain.legal(path, schedule="{ S0[i] -> [i, 0]; S1[i] -> [i + M, 1] }", defines={"M": 3})
    (finding,) = judge(path, "shift(S1.i, 2); fuse(S0.i, S1.i)", defines={"M": 3}).findings
    assert (finding.params, finding.step) == ({"N": 4, "M": 3}, "fuse(S0.i, S1.i)")


def test_a_private_variable_is_expanded_and_the_verdict_says_so(source, tmp_path):
    (c := tmp_path / "f.c").write_text(
        "void f(int n, double *x, double *y) {\n#pragma scop\n"
        "for (int i = 0; i < n; i++) { double t = x[i]; y[i] = t; }\n#pragma endscop\n}\n"
    )
    for path in (c, source("for i in range(N):\n    t = x[i]\n    y[i] = t")):
        verdict = judge(path, "distribute(i); shift(S1.i, 1)")
        assert verdict and "y[i - 1] = t[i - 1]" in verdict.loops
        assert any("its own copy of t" in text for text in verdict.assumptions)


def test_a_verdict_survives_running_out_of_time_for_printing(monkeypatch):
    monkeypatch.setattr("ordain.analyses.legal.checker.loops_text", lambda *_: time.sleep(600))
    verdict = judge(BLUR, "reverse(i)", timeout=2)
    assert (verdict.status, verdict.loops) == ("proved", None)


@pytest.mark.parametrize(("distance", "status"), [(3, "violated"), (4, "proved")])
def test_a_safelen_of_the_source_is_kept(tmp_path, distance, status):
    (path := tmp_path / "f.c").write_text(
        "void f(int n, double *x) {\n#pragma omp simd safelen(4)\n"
        f"for (int i = 0; i < n; i++) x[i + {distance}] = x[i];\n}}\n"
    )
    for steps in ("shift(i, 1)", "tile(i=8)"):
        assert judge(path, steps).status == ordain.legal_many(path, [steps])[0].status == status
    assert not judge(path, "vectorize(i)")


def test_a_comment_in_one_of_several_steps_hides_no_later_one():
    steps = ["shift(j, 1); fuse(i, j)  # now legal", "reverse(i)"]
    assert judge(BLUR, steps).status == ordain.legal_many(BLUR, [steps])[0].status == "violated"
    assert ordain.legal(BLUR, steps).findings[0].step == "reverse(i)"
    assert ordain.Schedule(BLUR).apply(steps).steps == "shift(j, 1); fuse(i, j); reverse(i)"
    with pytest.raises(ordain.InputError, match="steps are text"):
        ordain.deps(BLUR, apply=[3])


def test_a_name_given_twice_means_both_of_two_loops(source):
    assert judge(source(TWO), "fuse(i, i)").repair == "shift(S1.i, 1); fuse(i, i)"
    with pytest.raises(ordain.InputError, match="ambiguous"):
        judge(source(f"{TWO}\n{TWO}"), "fuse(i, i)")


def test_tile_takes_its_sizes_in_each_way():
    start = ordain.Schedule(SEIDEL)
    assert start.tile(t=2, i=4) == start.tile("t", 2, "i", 4) == start.tile({"t": 2}, i=4)


def test_printed_subscripts_are_simplified_and_nothing_else_is(source):
    path = source(
        'for i in range(N):\n    op("x[i + 0]", writes=[a[i + 1, i - 1:2 * i]])\n    y[N - i] = i + 1.5'
    )
    assert judge(path, "shift(i, 1)").loops.splitlines()[1:] == [
        "    op('x[i + 0]', writes=[a[i, i - 2:2 * i - 2]])",
        "    y[N + 1 - i] = i - 1 + 1.5",
    ]


@pytest.mark.parametrize(
    ("value", "status"),
    [
        ("s[()] + x[i] + y[i]", "proved"),
        ("x[i] + (s[()] - y[i])", "proved"),
        ("x[i] * s[()] * y[i]", "proved"),
        ("x[i] - (s[()] + y[i])", "violated"),
        ("x[i] + s[()] * y[i]", "violated"),
        ("s[()] * x[i] / y[i] + 1", "violated"),
    ],
)
def test_a_reduction_may_be_a_chain_of_one_operator(source, value, status):
    path = source(f"for i in range(N):\n    s[()] = {value}")
    assert judge(path, "reverse(i)", reductions=True).status == status
