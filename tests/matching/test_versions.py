"""`legal BEFORE AFTER` on versions of a source that someone might write."""

# Each case reads best on one line.
# ruff: noqa: E501

import json
import textwrap
from pathlib import Path

import pytest

import ordain

EXAMPLES = Path(__file__).parents[2] / "examples" / "c"
C = "void f(int n, int T, double a[], double b[], double c[n][n], int *at, double *out) {{\nint i, j, k, t; double s, w;\n{}\n}}\n"
PYTHON = """from ordain.lang import *
@program
def f(N: size, T: size):
    a, b, at, c, s = buffer(N + 1), buffer(N + 1), buffer(N), buffer(N, N), buffer()
{}
"""
OMP = "#pragma omp parallel for"
EACH = "for (i = 0; i < n; i++)"
ROW = "for (j = 0; j < n; j++)"
COPY = f"{EACH} b[i] = 2 * a[i];"
STENCIL = "for (t = 0; t < T; t++) for (i = 1; i < n; i++) a[i] = a[i - 1] + a[i + 1];"
SUMS = f"{EACH} {{ s = 0.0; {ROW} s += c[i][j]; b[i] = s; }}"
GUARDED = f"{EACH} if (a[i] > 0) b[i] = a[i];"
DOWN = "for (i = n - 1; i >= 0; i--)"
SQUARE = "{ double x = a[i]; double y = x * x; b[i] = y; }"
CLAMP = f"{EACH} {{ double x = a[i]; if (x < 0) {{ double y = -x; x = y; }} b[i] = x; }}"
SQUARES = f"{EACH} {SQUARE}"


@pytest.fixture
def legal(tmp_path):
    def judged(before, after, **options):
        paths = []
        for name, body in (("before", before), ("after", after)):
            in_c = ";" in body
            paths.append(tmp_path / f"{name}.{'c' if in_c else 'py'}")
            paths[-1].write_text(C.format(body) if in_c else PYTHON.format(textwrap.indent(body, "    ")))
        return ordain.legal(*paths, **options)

    return judged


SAME = {
    "renamed and reversed": (COPY, "for (k = n; k > 0; k--) b[k - 1] = 2 * a[k - 1];"),
    "unrolled": (COPY, "for (i = 0; i + 1 < n; i += 2) { b[i] = 2 * a[i]; b[i + 1] = 2 * a[i + 1]; } for (; i < n; i++) b[i] = 2 * a[i];"),
    "peeled": (COPY, "if (n > 0) b[0] = 2 * a[0]; for (i = 1; i < n; i++) b[i] = 2 * a[i];"),
    "tiled with min": (COPY, "for (t = 0; t <= floord(n - 1, 8); t++) { k = min(8 * t + 7, n - 1); for (i = 8 * t; i <= k; i++) b[i] = 2 * a[i]; }"),
    "tiled through floor": (COPY, "for (t = 0; t <= floor((double) (n - 1) / (double) 8); t++) for (i = 8 * t; i < 8 * t + 8 && i < n; i++) b[i] = 2 * a[i];"),
    "tiles overlap": (COPY, "for (t = 0; t < n; t += 4) for (i = t; i <= t + 4 && i < n; i++) b[i] = 2 * a[i];"),
    "peeled twice": (COPY, f"if (n > 0) b[0] = 2 * a[0]; {COPY}"),
    "made parallel": (COPY, f"{OMP}\n{COPY}"),
    "spelled out": (f"{EACH} b[i] += a[i];", f"{EACH} b[i] = b[i] + a[i];"),
    "fused with a shift": (f"{EACH} a[i] = 1.0; for (i = 0; i < n - 1; i++) b[i] = a[i + 1];", f"{EACH} {{ a[i] = 1.0; if (i > 0) b[i - 1] = a[i]; }}"),
    "flat subscripts": (f"{EACH} {ROW} a[i * n + j] = b[j * n + i];", f"{ROW} {EACH} a[n * i + j] = b[i + n * j];"),
    "time loop, skewed": (STENCIL, "for (k = 1; k < n + 2 * T; k++) for (t = 0; t < T; t++) if (k - 2 * t >= 1 && k - 2 * t < n) a[k - 2 * t] = a[k - 2 * t - 1] + a[k - 2 * t + 1];"),
    "time loop, renamed": (STENCIL, "for (k = 1; k <= T; k++) for (i = 1; i < n; i++) a[i] = a[i - 1] + a[i + 1];"),
    "time loop, counting down": (STENCIL, STENCIL.replace("t = 0; t < T; t++", "t = T; t > 0; t--")),
    "temporaries, reversed": (SQUARES, SQUARES.replace(EACH, DOWN)),
    "temporaries, unrolled": (SQUARES, f"for (i = 0; i + 1 < n; i += 2) {{ {SQUARE} {SQUARE.replace('[i]', '[i + 1]')} }} if (i < n) {SQUARE}"),
    "a test on a temporary": (f"{EACH} {{ double x = a[i]; if (x > 0) b[i] = x; }}", f"{DOWN} {{ double x = a[i]; if (x > 0) b[i] = x; }}"),
    "a temporary set under a test": (CLAMP, f"{OMP}\n{CLAMP.replace(EACH, DOWN)}"),
    "a test in a time loop": (f"for (t = 0; t < T; t++) {GUARDED}", f"{EACH} for (t = 0; t < T; t++) if (a[i] > 0) b[i] = a[i];"),
    "scalar made private": (SUMS, f"{OMP} private(j, s)\n{SUMS}"),
    "scalar moved inside": (SUMS, SUMS.replace("s = 0.0", "double s = 0.0")),
    "under a test": (GUARDED, "for (j = n - 1; j >= 0; j--) if (a[j] > 0) b[j] = a[j];"),
    "gather": (f"{EACH} b[i] = a[at[i]];", "for (j = n - 1; j >= 0; j--) b[j] = a[at[j]];"),
    "python, tiled": ("for i in range(N):\n b[i] = a[i] + i", "for t in range(0, N, 4):\n for j in range(t, min(t + 4, N)):\n  b[j] = a[j] + j"),
    "python, rows": ("for i in range(N):\n op('f', reads=[a[i]], writes=[c[i, :]])", "for j in parallel(N):\n op('f', reads=[a[j]], writes=[c[j, 0:N]])"),
    "python, under a test": ("for i in range(N):\n if a[i] > 0:\n  b[i] = a[i]", "for j in parallel(N):\n if a[j] > 0:\n  b[j] = a[j]"),
}  # fmt: skip

# Each with the rule that is broken, and the least size at which it is.
BROKEN = {
    "no remainder": (COPY, "for (i = 0; i + 1 < n; i += 2) { b[i] = 2 * a[i]; b[i + 1] = 2 * a[i + 1]; }", "lost_instance", 1),
    "off by one": (COPY, "for (i = 1; i <= n; i++) b[i] = 2 * a[i];", "lost_instance", 1),
    "statement dropped": (f"{COPY} {EACH} a[i] = 0.0;", COPY, "lost_instance", 1),
    "updates overlap": (f"{EACH} b[i] += a[i];", "for (t = 0; t < n; t += 4) for (i = t; i <= t + 4 && i < n; i++) b[i] += a[i];", "repeated_instance", 5),
    "fused": (f"{EACH} a[i] = 1.0; {EACH} b[i] = a[i + 1];", f"{EACH} {{ a[i] = 1.0; b[i] = a[i + 1]; }}", "broken_dependence", 2),
    "made parallel": (f"{EACH} a[i] = a[i + 3];", f"{OMP}\n{EACH} a[i] = a[i + 3];", "broken_dependence", 4),
    "time loop inside": (STENCIL, "for (i = 1; i < n; i++) for (t = 0; t < T; t++) a[i] = a[i - 1] + a[i + 1];", "broken_dependence", 3),
    "fewer steps": (STENCIL, STENCIL.replace("t < T", "t < T - 1"), "lost_instance", 2),
    "time tiles with no remainder": (STENCIL, STENCIL.replace("for (t = 0; t < T; t++)", "for (k = 0; k + 4 <= T; k += 4) for (t = k; t < k + 4; t++)"), "lost_instance", 2),
    "fused, with temporaries": (f"{EACH} a[i] = 1.0; {SQUARES.replace('a[i]', 'a[i + 1]')}", SQUARES.replace("a[i]", "a[i + 1]").replace("{", "{ a[i] = 1.0;"), "broken_dependence", 2),
    "scalar left shared": (SUMS, f"{OMP} private(j)\n{SUMS}", "broken_dependence", 2),
    "counter left shared": (f"{EACH} {ROW} c[i][j] = 0.0;", f"{OMP}\n{EACH} {ROW} c[i][j] = 0.0;", "race", 2),
    "accumulator made private": (f"s = 0.0; {EACH} {{ s += a[i]; b[i] = s; }}", f"s = 0.0;\n{OMP} private(s)\n{EACH} {{ s += a[i]; b[i] = s; }}", "broken_dependence", 1),
    "python, no remainder": ("for i in range(N):\n b[i] = a[i]", "for t in range(N // 4):\n for j in range(4):\n  b[4 * t + j] = a[4 * t + j]", "lost_instance", 1),
    "python, past the end": ("for i in range(N):\n b[i] = a[i]", "for t in range(0, N, 4):\n for j in range(t, t + 4):\n  b[j] = a[j]", "out_of_bounds", 1),
}  # fmt: skip

UNDECIDED = {
    "rewritten": (COPY, f"{EACH} b[i] = a[i] + a[i];"),
    "private and never set": (f"{EACH} b[i] = s;", f"{OMP} private(s)\n{EACH} b[i] = s;"),
    "a copy that starts blank": (f"{OMP} firstprivate(s)\n{EACH} {{ if (a[i] < 0) s = 0.5; b[i] = s; }}", f"{OMP} private(s)\n{EACH} {{ if (a[i] < 0) s = 0.5; b[i] = s; }}"),
    "other gather": (f"{EACH} b[i] = a[at[i]];", f"{EACH} b[i] = a[at[i] + 1];"),
    "unknown call": (COPY, f"{COPY} mystery(b);"),
    "handed to a library": (COPY, "scale(n, a, b);"),
    "python, narrower sizes": ("for i in range(N):\n b[i] = a[i]", "assume(N % 2 == 0)\nfor i in range(N // 2 * 2):\n b[i] = a[i]"),
    "python, other gather": ("for i in range(N):\n b[i] = a[at[i]]", "for i in range(N):\n b[i] = a[at[i] + 1]"),
    "python, slice reversed": ("b[0:N] = a[0:N]", "b[0:N] = a[N - 1:-1:-1]"),
}  # fmt: skip

OTHER = {
    "another constant": (COPY, f"{EACH} b[i] = 3 * a[i];"),
    "another subscript": (COPY, f"{EACH} b[i] = 2 * a[i + 1];"),
    "past the end": (COPY, "for (i = 0; i <= n; i++) b[i] = 2 * a[i];"),
    "added statement": (COPY, f"{COPY} *out = 1.0;"),
    "every other step": (STENCIL, STENCIL.replace("t++", "t += 2")),
    "unsigned arithmetic": (f"{EACH} b[i] = i - 1;", f"{EACH} b[i] = i - 1u;"),
    "unsigned comparison": (f"{EACH} b[i] = at[i] < 1;", f"{EACH} b[i] = at[i] < 1u;"),
    "only a declaration": (f"double x = 1; {EACH} b[i] = x;", f"double x = 2; {EACH} b[i] = x;"),
    "a type used only before": (f"double x; x = a[0]; *out = x; {COPY}", f"float x; x = a[0]; *out = x;\n{OMP}\n{COPY}"),
    "a constant used only before": (f"enum {{ K = 1 }}; *out = K; {COPY}", f"enum {{ K = 2 }}; *out = K;\n{OMP}\n{COPY}"),
    "narrower temporary": (SQUARES, SQUARES.replace("double x", "float x")),
    "clamped too late": (CLAMP, f"{EACH} {{ double x = a[i]; b[i] = x; if (x < 0) {{ double y = -x; x = y; }} }}"),
    "tests swapped": (f"{EACH} {{ double x = a[i]; if (x > 0) b[i] = 1.0; x = -x; if (x > 0) c[i][0] = 1.0; }}", f"{EACH} {{ double x = a[i]; if (x > 0) c[i][0] = 1.0; x = -x; if (x > 0) b[i] = 1.0; }}"),
    "more steps": (STENCIL, STENCIL.replace("t < T", "t <= T")),
    "other branch": (GUARDED, f"{EACH} if (a[i] > 0); else b[i] = a[i];"),
    "other test": (GUARDED, GUARDED.replace(">", "<")),
    "no test": (GUARDED, f"{EACH} {{ if (a[i] > 0); b[i] = a[i]; }}"),
    "other choice": (f"{EACH} b[i] = a[i] > 0 ? c[i][0] : 0.0;", f"{EACH} b[i] = a[i] > 0 ? c[0][i] : 0.0;"),
    "private copy hoisted": (f"{EACH} {{ double w = a[i]; b[i] = w; }}", f"{EACH} w = a[i]; {EACH} b[i] = w;"),
    "python, other mode": ("op('f', reads=[a], writes=[b])", "op('f', writes=[a, b])"),
    "python, other branch": ("if a[0] > 0:\n b[0] = a[1]", "if not a[0] > 0:\n b[0] = a[1]"),
}  # fmt: skip


@pytest.mark.parametrize("name", SAME)
def test_a_new_order_for_the_same_work_is_proved(legal, name):
    verdict = legal(*SAME[name])
    assert verdict.status == "proved", verdict


@pytest.mark.parametrize("name", BROKEN)
def test_lost_repeated_and_misordered_instances_are_found(legal, name):
    before, after, rule, size = BROKEN[name]
    verdict = legal(before, after)
    assert {finding.rule for finding in verdict.findings} - {"different_result"} == {rule}, verdict
    assert min(finding.params.get("n", finding.params.get("N")) for finding in verdict.findings) == size


@pytest.mark.parametrize("name", OTHER)
def test_other_work_is_refuted_by_its_results(legal, name):
    verdict = legal(*OTHER[name])
    assert [finding.rule for finding in verdict.findings] == ["different_result"], verdict


@pytest.mark.parametrize("name", UNDECIDED)
def test_what_is_not_followed_is_unknown(legal, name):
    verdict = legal(*UNDECIDED[name])
    assert verdict.status == "unknown", verdict


FILE = """const double weights[2] = {1, 2};
double total;
double half(double x) { return x / 2; }
void prepare(int n, double *a) { a[0] = 1; }
void kernel(int n, double *a, double *b) {
  int i, tile = 4, last = b[0];
  double s, scale = 1.5;
  prepare(n, a);
#pragma scop
  for (i = 0; i < last; i++) { s = half(a[i]); b[i] = scale * s * weights[i % 2] + total; }
#pragma endscop
  a[1] = s + i;
}
"""
EDITS = {
    "double *b": ("float *b", "the type of b"),
    "(int n, double *a, double *b)": ("(int n, double *b, double *a)", "another order"),
    "{1, 2}": ("{1, 3}", "the initial value of weights"),
    "double total;": ("double total = 1;", "the initial value of total"),
    "double s,": ("double total, s,", "the storage of total"),
    "1.5": ("2.5", "outside the regions differs, at line 7"),
    "b[0];": ("b[1];", "outside the regions differs, at line 6"),
    "a[0] = 1": ("a[0] = 2", "outside the regions differs, at line 4"),
    "s + i": ("s - i", "outside the regions differs, at line 12"),
    "  for (i": (f"{OMP} private(s)\nfor (i", "s is read after the region"),
    "for (i = 0; i < last; i++)": ("for (int i = 0; i < last; i++)", "i is read after the region"),
    "tile = 4": ("ii, jj = n / 2, tile = 8", None),
    "kernel": ("tiled_kernel", None),
}


@pytest.mark.parametrize("old", EDITS)
def test_what_a_region_relies_on_is_compared_too(tmp_path, old):
    new, reason = EDITS[old]
    (tmp_path / "before.c").write_text(FILE)
    (tmp_path / "after.c").write_text(FILE.replace(old, new))
    verdict = ordain.legal(tmp_path / "before.c", tmp_path / "after.c", certify=False)
    assert verdict.status == ("unknown" if reason else "proved"), verdict
    assert not reason or reason in verdict.reason


WHOLE = """#include <stdio.h>
double a[100], b[100];
void show(void) { for (int i = 0; i < 100; i++) printf("%f", b[i]); }
int main(int argc, char **argv) {
  int i, n = atoi(argv[1]);
  for (i = 0; i < 100; i++) a[i] = rand();
  for (i = 0; i < n; i++) b[i] = a[i];
  show();
  return 0;
}
"""


@pytest.mark.parametrize(
    "header, status",
    [
        (f"\n{OMP}\n{EACH}", "proved"),
        ("int t; for (t = 0; t < n; t += 4) for (i = t; i < t + 4 && i < n; i++)", "proved"),
        ("int t; for (t = 0; t + 4 <= n; t += 4) for (i = t; i < t + 4; i++)", "violated"),
        (f"a[0] = 1; {EACH}", "unknown"),
        (EACH, "unknown"),
    ],
)
def test_whole_programs_are_compared_where_they_differ(tmp_path, header, status):
    (tmp_path / "before.c").write_text(WHOLE)
    (tmp_path / "after.c").write_text(WHOLE.replace(EACH, header))
    assert ordain.legal(tmp_path / "before.c", tmp_path / "after.c", certify=False).status == status


def test_a_reduction_needs_both_the_option_and_the_clause(legal):
    total = f"{EACH} s += a[i];"
    reduced = f"{OMP} reduction(+: s)\n{total}"
    assert legal(total, reduced).status == "violated"
    assert any("reductions" in note for note in legal(total, reduced, reductions=True).assumptions)
    assert legal(total, reduced, reductions=True).status == "proved"
    assert {finding.rule for finding in legal(total, f"{OMP}\n{total}", reductions=True).findings} == {"race"}


@pytest.mark.parametrize(
    "update, clause, proved",
    [
        ("s > a[i] ? s : a[i]", "max", True),
        ("a[i] <= s ? s : a[i]", "max", True),
        ("s > a[i] ? a[i] : s", "min", True),
        ("s > a[i] ? a[i] : s", "max", False),
        ("s > a[i] ? s : b[i]", "max", False),
    ],
)
def test_a_choice_of_the_greater_or_less_is_a_reduction(legal, update, clause, proved):
    loop = f"{EACH} s = {update};"
    verdict = legal(loop, f"{OMP} reduction({clause}: s)\n{loop}", reductions=True, certify=False)
    assert (verdict.status == "proved") == proved, verdict


def test_a_loop_in_main_is_compared_beside_the_other_functions(tmp_path):
    text = "double a[9];\nvoid fill() {{ for (int i = 0; i < 9; i++) a[i] = i; }}\nint main() {{ fill(); for ({}) a[i] = a[i + 1]; }}"
    (tmp_path / "before.c").write_text(text.format("int i = 0; i < 8; i++"))
    (tmp_path / "after.c").write_text(text.format("int i = 7; i >= 0; i--"))
    assert ordain.legal(tmp_path / "before.c", tmp_path / "after.c").status == "violated"


def test_the_examples_from_the_command_line(run):
    right = run("legal", EXAMPLES / "matmul.c", EXAMPLES / "matmul_tiled.c", "--json")
    assert (right.returncode, json.loads(right.stdout)["certified"]) == (0, True)
    wrong = run("legal", EXAMPLES / "matmul.c", EXAMPLES / "matmul_no_remainder.c", "--json")
    finding, result = json.loads(wrong.stdout)["findings"]
    assert (result["rule"], result["found"]) == ("different_result", "C[0, 0]")
    assert (wrong.returncode, finding["rule"], finding["params"]) == (1, "lost_instance", {"n": 1})
    whole_tiles = run("legal", EXAMPLES / "matmul.c", EXAMPLES / "matmul_no_remainder.c", "-D", "n=64")
    assert whole_tiles.returncode == 0
