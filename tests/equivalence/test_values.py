"""`legal BEFORE AFTER` where the new version computes in another way."""

# Each case reads best on one line.
# ruff: noqa: E501

import json
import textwrap

import islpy as isl
import pytest

import ordain
from ordain.analyses.equivalence import walk
from ordain.analyses.matching import sources

L, J, K = (f"for (int {v} = 0; {v} < n; {v}++)" for v in "ijk")
TWICE = f"{L} b[i] = 2 * a[i];"
THROUGH = f"{L} t[i] = a[i]; {L} b[i] = 2 * t[i];"
INTS = "int n, int *a, int *b"
FLAT = "int n, float *A, float *B, float *C"
PRODUCT = f"{L} {J} {K} C[i * n + j] += A[i * n + k] * B[k * n + j];"
ACCUMULATED = f"{L} {J} {{ @ s = C[i * n + j]; {K} s += B[k * n + j] * A[i * n + k]; C[i * n + j] = s; }}"
TABLE = "static const double w[2] = {0.5, 0.25};"
NAMESAKES = " ".join(f"{L} {{{{ {{}} t = {x}[i]; {y}[i] = t * 3.0; }}}}" for x, y in ("ab", "ba"))
STATIC = "static double t[2];"
CLEAR = "memset(b, 0, n * sizeof(double));"
SUM = f"b[0] = 0; {L} b[0] += a[i];"
BACKWARDS = "b[0] = 0; for (int i = n - 1; i >= 0; i--) b[0] += a[i];"
PYTHON = """from ordain.lang import *
@program
def f(N: size):
    a, b, t, u = buffer(N + 2), buffer(N + 2), buffer(N + 2, scratch=True), buffer(N + 2)
"""


def c(body, head="int n, double *a, double *b", top="", result="void"):
    return f"#include <stdlib.h>\n{top}\n{result} f({head}) {{\n{body}\n}}\n"


def scop(body, before="", after="", **rest):
    return c(f"{before}\n#pragma scop\n{body}\n#pragma endscop\n{after}", **rest)


def py(body):
    return PYTHON + textwrap.indent(body, "    ")


def no_sources(read, writes, earlier):
    return [isl.Map.empty(some.get_space()) for some in earlier], read.cells


@pytest.fixture
def write(tmp_path):
    def written(*texts):
        paths = [
            tmp_path / f"{name}.{'py' if '@program' in text else 'c'}"
            for name, text in zip(("old", "new"), texts)
        ]
        for path, text in zip(paths, texts):
            path.write_text(text)
        return paths

    return written


@pytest.fixture
def legal(write):
    return lambda before, after, **options: ordain.legal(*write(before, after), **options)


EQUAL = {
    "allocated scratch": (c(TWICE), c(f"double *t = malloc(n * sizeof(double)); {THROUGH} free(t);")),
    "scratch of variable length": (c(TWICE), c(f"double t[n]; {THROUGH}")),
    "static scratch": (c(TWICE), c(f"static double t[1]; {L} {{ t[0] = a[i]; b[i] = 2 * t[0]; }}")),
    "static scratch, laid out anew": (c(f"static double t[2]; {L} {{ t[0] = a[i]; b[i] = 2 * t[0]; }}"), c(f"static double t[2]; {L} {{ t[1] = a[i]; b[i] = 2 * t[1]; }}")),
    "the file's static scratch, unused": (c(f"{L} {{ t[0] = a[i]; b[i] = 2 * t[0]; }}", top=STATIC), c(TWICE, top=STATIC)),
    "a number as a test": (c(f"{L} if (a[i]) b[i] = 1;", INTS), c(f"{L} if (a[i] != 0) b[i] = 1;", INTS)),
    "a number as a negated test": (c(f"{L} if (!a[i]) b[i] = 1;"), c(f"{L} if (a[i] == 0) b[i] = 1;")),
    "python, a whole number": (py("b[0] = 0.5 + 0.5"), py("b[0] = 1")),
    "cleared by its initialiser": (c(f"{L} b[i] = 0.0 + a[i];"), c(f"{L} {{ double t[2] = {{0}}; t[1] += a[i]; b[i] = t[1]; }}")),
    "a table of constants": (c(f"{L} b[i] = 0.25 * a[i];"), c(f"{L} b[i] = w[1] * a[i];", top=TABLE)),
    "a function": (c(TWICE), c(f"{L} b[i] = twice(a[i]);", top="static double twice(double x) { return x * 2; }")),
    "if and else as a choice": (c(f"{L} b[i] = a[i] > 0 ? a[i] : 0;"), c(f"{L} if (a[i] > 0) b[i] = a[i]; else b[i] = 0;")),
    "a variable under a test": (c(f"{L} if (a[i] > 0) b[i] = a[i] * 2;"), c(f"{L} if (0 < a[i]) {{ double t = 2 * a[i]; b[i] = t; }}")),
    "an accumulator": (c(PRODUCT, FLAT), c(ACCUMULATED.replace("@", "float"), FLAT)),
    "a counter as a number": (c(f"{L} b[i] = i;"), c("if (n > 0) b[0] = 0.0; for (int i = 1; i < n; i++) b[i] = i;")),
    "a constant set before the region": (scop(f"{L} b[i] = a[i] * s;", "double s = 2;"), scop(TWICE, "double s = 2;")),
    "overwritten after the region": (scop(f"{TWICE} a[0] = 1;", after="a[0] = 3;"), scop(TWICE, after="a[0] = 3;")),
    "only outside the declared length": (c("b[n - 1] = 1;", "int n, double b[9]"), c("if (n > 0 && n < 10) b[n - 1] = 1;", "int n, double b[9]")),
    "sizes that are assumed": (c(f"__builtin_assume(n % 2 == 0); {TWICE}"), c("__builtin_assume(n % 2 == 0); for (int i = 0; i < n / 2 * 2; i++) b[i] = a[i] * 2;")),
    "commuted inside inlined copies": (c(f"double t[n + 2]; for (int j = 0; j < n + 2; j++) t[j] = a[j] * a[j + 1]; {L} b[i] = t[i] + t[i + 1];"), c(f"{L} b[i] = a[i + 2] * a[i + 1] + a[i] * a[i + 1];")),
    "python, inlined": (py("for i in range(N + 1):\n t[i] = 2 * a[i]\nfor i in range(N):\n b[i] = t[i] + t[i + 1]"), py("for i in parallel(N):\n x = a[i] * 2.0\n x += 2 * a[i + 1]\n b[i] = x")),
    "python, slices": (py("b[0:N] = a[1:N + 1] * 3"), py("t[2:N + 2] = a[1:N + 1]\nfor i in range(N):\n b[i] = 3 * t[i + 2]")),
    "python, a test": (py("for i in range(N):\n b[i] = a[i] if a[i] > 0 else 0"), py("for i in range(N):\n if 0 < a[i]:\n  b[i] = a[i]\n else:\n  b[i] = 0")),
    "python, an op on a copy": (py("op('f', reads=[a[0:N]], writes=[b[0:N]])"), py("t[1:N + 1] = a[0:N]\nop('f', reads=[t[1:N + 1]], writes=[b[0:N]])")),
}  # fmt: skip

# Each with its rule and its smallest size.
FAULTY = {
    "a buffer too short": (c(TWICE), c(f"double t[64]; {THROUGH}"), "out_of_bounds", 65),
    "an allocation too short": (c(TWICE), c(f"double *t = malloc((n - 1) * sizeof(double)); {THROUGH} free(t);"), "out_of_bounds", 1),
    "a cell never set": (c(TWICE), c(f"{L} {{ double t; if (i < 3) t = a[i]; b[i] = 2 * t; }}"), "different_result", 4),
    "a narrow argument": (c(TWICE), c(f"{L} b[i] = twice(a[i]);", top="static double twice(float x) { return x * 2; }"), "different_result", 1),
    "a wide accumulator": (c(PRODUCT, FLAT), c(ACCUMULATED.replace("@", "double"), FLAT), "different_result", 2),
    "a counter that wraps": (c(f"{L} b[i] = i;"), c(f"{L} {{ unsigned char k = i; b[i] = k; }}"), "different_result", 257),
    "data that wraps": (c(f"{L} b[i] = a[i] + 1;", INTS), c(f"{L} {{ short t = a[i]; b[i] = t + 1; }}", INTS), "different_result", 1),
    "a variable that hides another": (c(f"{L} {{ double t = a[i]; {{ double t = 2; }} b[i] = t; }}"), c(f"{L} b[i] = 2;"), "different_result", 1),
    "written through a pointer": (c(TWICE), c(f"{L} {{ double t = a[i], *p = &t; *p = 3; b[i] = 2 * t; }}"), "different_result", 1),
    "else reads what then wrote": (c(f"{L} if (a[i] > 0) b[i] = 1; else b[i] = b[i] * 2;"), c(f"{L} {{ b[i] = 1; if (a[i] > 0) ; else b[i] = b[i] * 2; }}"), "different_result", 1),
    "the result": (c(f"{TWICE} return 0;", result="int"), c(f"{TWICE} return n == 3;", result="int"), "different_result", 3),
    "a local that later code reads": (scop("s = 1;", "double s;", "b[n] = s;"), scop("s = 1 + (n == 2);", "double s;", "b[n] = s;"), "different_result", 2),
    "only with no iterations": (c(f"{L} b[0] += a[i];"), c("double s = b[0] + a[0]; for (int i = 1; i < n; i++) s += a[i]; b[0] = s;"), "different_result", 0),
    "a local that hides an argument": (c(TWICE), c(f"{L} {{ double b[n]; b[i] = 2 * a[i]; }}"), "different_result", 1),
    "an argument that a local hid": (c(f"{L} {{ double b[n]; b[i] = 2 * a[i]; }}"), c(TWICE), "different_result", 1),
    "a static that the next call reads": (c("b[0] = t[n > 5]; t[1] = a[0];", top=STATIC), c("b[0] = t[n > 5]; t[1] = a[1];", top=STATIC), "different_result", 0),
    "a static that bounds the next call": (c("static int m; for (int i = 0; i < m; i++) b[i] = 1; m = n;"), c("static int m; for (int i = 0; i < m; i++) b[i] = 1; m = n + 1;"), "different_result", 0),
    "a static that other code can reach": (c(f"{L} t[0] = a[i];", top=f"{STATIC} double *p = t;"), c(f"{L} t[1] = a[i];", top=f"{STATIC} double *p = t;"), "different_result", 1),
    "python, an input made scratch": (py("b[0] = u[0]"), py("b[0] = u[0]").replace("True), buffer(N + 2", "True), buffer(N + 2, scratch=True"), "different_result", 1),
    "namesakes that exchange types": (c(NAMESAKES.format("double", "float")), c(NAMESAKES.format("float", "double")), "different_result", 1),
    "a static no longer set": (c("static double s; b[n] = s; s = a[0];"), c("static double s; b[n] = s;"), "different_result", 0),
    "functions that exchange names": (c(TWICE) + c(f"{L} b[i] = 1;").replace(" f(", " g("), c(TWICE).replace(" f(", " g(") + c(f"{L} b[i] = 1;"), "different_result", 1),
    "far out": (c(TWICE), c(f"{L} b[i] = (i == 700 ? 3 : 2) * a[i];"), "different_result", 701),
    "a shared temporary": (c(TWICE), c(f"double t;\n#pragma omp parallel for\n{L} {{ t = a[i]; b[i] = 2 * t; }}"), "race", 2),
    "python, another window": (py("op('f', reads=[a[0:N]], writes=[b[0:N]])"), py("op('f', reads=[a[1:N + 1]], writes=[b[0:N]])"), "different_result", 1),
    "python, a load hoisted": (py("for i in range(N):\n op('load', writes=[t[0]])\n b[i] = t[0]"), py("op('load', writes=[t[0]])\nfor i in range(N):\n b[i] = t[0]"), "different_result", 2),
}  # fmt: skip

UNDECIDED = {
    "equal by algebra": (c(TWICE), c(f"{L} b[i] = a[i] + a[i];")),
    "equal where the assert holds": (c(f"{L} {{ assert(a[i] > 0); b[i] = fabs(a[i]); }}"), c(f"{L} {{ assert(a[i] > 0); b[i] = a[i]; }}")),
    "equal where a copy is as assumed": (c(f"{L} {{ double v = a[i]; __builtin_assume(v > 0); b[i] = fabs(v); }}"), c(f"{L} b[i] = a[i];")),
    "equal past an early return": (scop("b[0] = a[0] * a[1];", "if (a[0] != 1) return;"), scop("b[0] = a[1];", "if (a[0] != 1) return;")),
    "equal after a memset": (c(f"{CLEAR} {L} b[i] += a[i];"), c(f"{CLEAR} {L} b[i] = 0 + a[i];")),
    "overwritten by a memset": (c(f"{TWICE} {CLEAR}"), c(f"{L} b[i] = a[i]; {CLEAR}")),
    "a static that stays zero": (c(f"{L} b[i] = t[1];", top=STATIC), c(f"{L} b[i] = 0;", top=STATIC)),
    "python, the sign of a zero": (py("b[0] = -0.0"), py("b[0] = 0.5 - 0.5")),
    "equal where the old one does not trap": (c("b[0] = a[0] ? 1 : 2; b[1] = 9 / a[0];", INTS), c("b[0] = 1; b[1] = 9 / a[0];", INTS)),
    "freed too early": (c(TWICE), c(f"double *t = malloc(n * 8); {L} t[i] = a[i]; free(t); {L} b[i] = 2 * t[i];")),
    "continue": (c(f"{L} if (a[i] > 0) b[i] = 2;"), c(f"{L} if (a[i] > 0) {{ if (a[i] > 1) continue; b[i] = 2; }}")),
    "a loop on data under a test": (c(f"{L} if (a[i] > 0) b[i] = 2;"), c(f"{L} if (a[i] > 0) for (int j = 0; j < a[i] - 5; j++) b[i] = 2;")),
    "never ends": (c(TWICE), c(f"{TWICE} while (n == 7) ;")),
    "volatile": (c(f"{L} {{ *b = 1; *b = 2; }}", "int n, volatile double *b"), c(f"{L} *b = 2;", "int n, volatile double *b")),
    "arguments exchanged": (c(TWICE), c(f"{L} b[i] = a[i] * 2;", "int n, double *b, double *a")),
    "arguments exchanged in a second function": (c(TWICE) + f"void g(int n, double *a, double *b) {{ {TWICE} }}", c(f"{L} {{ {TWICE[len(L):]} }}") + f"void g(int n, double *b, double *a) {{ {L} {{ {TWICE[len(L):]} }} }}"),
    "called with one array": (c(TWICE) + "void g(double *x) { f(4, x, x); }", c(f"{L} {{ b[i] = 0; b[i] = 2 * a[i]; }}") + "void g(double *x) { f(4, x, x); }"),
    "python, broadcast": (py("b[0:N] = a[0:N]"), py("b[0:N] = a[0:1]")),
}  # fmt: skip


@pytest.mark.parametrize("name", EQUAL)
def test_equal_results_are_proved(legal, name):
    verdict = legal(*EQUAL[name])
    assert verdict.status == "proved" and verdict.certified, verdict


@pytest.mark.parametrize("name", FAULTY)
def test_a_fault_is_found_at_its_smallest_size(legal, name):
    before, after, rule, size = FAULTY[name]
    verdict = legal(before, after, certify=False)
    assert min((sum(f.params.values()) for f in verdict.findings if f.rule == rule), default=None) == size, (
        verdict
    )


@pytest.mark.parametrize("name", UNDECIDED)
def test_what_is_not_followed_is_unknown(legal, name):
    verdict = legal(*UNDECIDED[name], certify=False)
    assert verdict.status == "unknown", verdict


def test_a_finding_has_the_cell_and_both_values(write, run):
    done = run("legal", *write(c(TWICE), c(f"{L} b[i] = 2 * a[i % 3];")), "--json")
    finding = json.loads(done.stdout)["findings"][-1]
    assert (done.returncode, finding["params"], finding["element"]) == (
        1,
        {"n": 4},
        {"buffer": "b", "index": [3]},
    )
    assert (finding["wanted"], finding["found"]) == ("2.0 * a[3]", "2.0 * a[0]")
    assert finding["instances"][1]["file"].endswith("new.c")


def test_a_verdict_by_value_is_exported(write, run, tmp_path):
    for after, status in ((f"double t[n]; {THROUGH}", 0), (f"{L} b[i] = a[i];", 1)):
        done = run(
            "legal",
            *write(c(TWICE), c(after)),
            "--html",
            tmp_path / "a.html",
            "--sarif",
            tmp_path / "a.sarif",
        )
        assert done.returncode == status, done.stderr
        assert all(
            ("different_result" in (tmp_path / name).read_text()) == status for name in ("a.html", "a.sarif")
        )


def test_a_workspace_is_a_result_until_it_is_called_scratch(legal):
    head = "int n, double *a, double *b, double *t"
    versions = c(TWICE, head), c(THROUGH, head)
    assert legal(*versions).findings[-1].element.buffer == "t"
    assert legal(*versions, scratch="t").status == "proved"
    assert "--scratch t" in legal(c(TWICE), versions[1]).reason
    with pytest.raises(ordain.InputError, match="has a buffer 'tt'"):
        legal(*versions, scratch="tt")


def test_sums_are_regrouped_only_on_request(legal):
    halves = f"double p[2] = {{0}}; {L} p[i % 2] += a[i]; b[0] = p[0] + p[1];"
    for after in (BACKWARDS, halves):
        assert "--reductions" in legal(c(SUM), c(after)).findings[-1].suggestion
        assert "reductions" in " ".join(legal(c(SUM), c(after), reductions=True).assumptions)
    assert legal(c(SUM), c(halves), reductions=True).status == "proved"
    assert legal(c(SUM), c(halves.replace("+ p[1]", "+ p[0]")), reductions=True).status == "violated"


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (
            f"{L} C[0] += 0.1 * A[i];",
            "float s = C[0]; for (int i = n - 1; i >= 0; i--) s += 0.1 * A[i]; C[0] = s;",
        ),
        (f"{L} C[i] = (double) A[i] * B[i];", f"{L} C[i] = A[i] * B[i];"),
    ],
)
def test_a_casts_rounding_does_not_refute_a_regrouping(legal, before, after):
    assert legal(c(before, FLAT), c(after, FLAT), reductions=True).status == "unknown"


STRUCTS = "struct P { int u, v; }; struct Q { int v, u; }; struct R { long u, v; };"
ALIKE_IN_TEXT = {
    "bits or value": (c(f"{L} b[i] = @;"), "*(long *)&a[i]", "(long)a[i]"),
    "brackets round an assignment": (c(f"{L} b[i] = @;"), "(a[i] = 2) + 1", "(a[i] = 2 + 1)"),
    "brackets round a comma": (c(f"{L} b[i] = @;"), "(a[i], 2)", "a[i], 2"),
    "an assignment inside a known integer": (c(f"{L} b[i] = (a[i] = @) > 0;", INTS), "1", "2"),
    "an assignment inside a subscript": (c(f"{L} b[(a[i] = @, i)] = 1;"), "1", "2"),
    "an assignment behind &&": (c(f"{L} i > 2 && (a[i] = @);", INTS), "1", "2"),
    "size of a value": (c(f"@ t = 0; {L} b[i] = sizeof(t + 1);"), "int", "long"),
    "size of a variable": (c(f"@ t; {L} b[i] = sizeof(t);"), "long double", "float _Complex"),
    "size of a struct": (c(f"struct @ t; {L} b[i] = sizeof(t);", top=STRUCTS), "P", "R"),
    "padding": (c(f"{L} b[i] = sizeof(struct P);", top="struct @ P { char u; int v; };"), "", "__attribute__((packed))"),
    "another struct": (c(f"{L} b[i] = p[i].u;", "int n, struct @ *p, int *b", STRUCTS), "P", "Q"),
    "a member's length": (c(f"{L} b[i] = p[i].v;", "int n, struct P *p, int *b", "enum { K = @ }; struct P { int u[K], v; };"), "1", "2"),
    "a constant behind another": (c(f"{L} b[i] = w[0];", top="enum { A = @ }; enum { K = A }; double w[1] = {K};"), "1", "2"),
    "a prototype": (scop(f"{L} b[i] = s;", "double s = g(a[0]);", top="double g(@);"), "float", "double"),
    "the types of max": (c(f"{L} b[i] = max(a[i], b[i]);", top="@ max(@, @);"), "int", "double"),
}  # fmt: skip


@pytest.mark.parametrize("name", ALIKE_IN_TEXT)
def test_statements_that_only_look_alike_are_not_proved(legal, name):
    text, old, new = ALIKE_IN_TEXT[name]
    assert legal(text.replace("@", old), text.replace("@", new)).status != "proved"


@pytest.mark.parametrize("choice", ["b[0] > a[i] ? b[0] : a[i]", "min(b[0], a[i])"])
@pytest.mark.parametrize(("type", "proved"), [("signed char", True), ("int", False)])
def test_an_extremum_that_is_cut_when_stored_is_no_reduction(legal, choice, type, proved):
    loops = L, "for (int i = n - 1; i >= 0; i--)"
    versions = (c(f"{loop} b[0] = {choice};", f"int n, {type} *a, signed char *b") for loop in loops)
    assert (legal(*versions, reductions=True).status == "proved") == proved


def test_a_buffer_that_becomes_a_result_is_named(legal):
    old, new = (py(f"v = buffer(N, scratch={k == 1})\nfor i in range(N): v[i] = a[i] + {k}") for k in (1, 2))
    assert "v is scratch in the old version only" in legal(old, new).reason
    assert legal(old, new, scratch=["v"])


def test_a_proof_by_value_passes_over_no_option(legal, tmp_path):
    versions = py("b[0] = t[0] * 2"), py("t[1] = t[0]\nb[0] = 2 * t[1]")
    assert "a proof by value writes no SMT-LIB files" in legal(*versions, smt2=tmp_path).assumptions
    assert [f.rule for f in legal(*versions, deny=["uninitialised_read"]).findings] == ["uninitialised_read"]
    (rules := tmp_path / "own.rules").write_text("")
    assert "rules need a pairing" in legal(*versions, rules=[rules]).reason
    with pytest.raises(ordain.InputError, match="there is no rule 'typo'"):
        legal(*versions, allow=["typo"])


def test_a_global_that_a_local_hid_is_listed(legal):
    body = f"{L} {{{{ {{}} t = a[i]; b[i] = t; }}}}"
    verdict = legal(c(body.format("double"), top="double t;"), c(body.format(""), top="double t;"))
    assert "t is no longer private, so other code is assumed not to use it" in verdict.assumptions


@pytest.mark.parametrize(
    ("before", "cell", "after"),
    [
        ("double s[1] = {0};", "s[0]", "use(s);"),
        ("double s, *p = &s;", "s", "use(p);"),
        ("double s = 0;", "s", "use(&s);"),
        ("static double s; b[n] = s;", "s", ""),
    ],
)
def test_what_other_code_sees_cannot_become_private(legal, before, cell, after):
    own = f"double {cell.replace('0', '1')};"
    versions = (c(f"{before} {L} {{ {inner} {cell} = a[i]; b[i] = {cell}; }} {after}") for inner in ("", own))
    assert legal(*versions).status != "proved"


def test_a_narrower_size_and_a_changed_main_are_listed(legal):
    main = "int main(void) {{ double a[4] = {{ {} }}, b[4]; f(4, a, b); return b[0]; }}"
    verdict = legal(
        c(TWICE, "long n, double *a, double *b") + main.format(1), c(f"{L} b[i] = a[i] * 2;") + main.format(2)
    )
    notes = {"n is assumed to fit its narrower type in the new version", "other functions are not compared"}
    assert verdict and notes <= set(verdict.assumptions)


def test_private_copies_do_not_trust_a_wrong_dataflow(legal, monkeypatch):
    monkeypatch.setattr(sources, "_by_isl", no_sources)
    body = f"{L} {{ s = a[i]; b[(int) s] = s; }}"
    assert legal(c(f"double s; {body}"), c(body.replace("s =", "double s ="))).status == "proved"
    monkeypatch.setattr(sources, "_are_last", lambda *_: True)
    assert legal(c(f"double s; {body}"), c(body.replace("s =", "double s ="))).status == "unknown"


def test_a_product_too_long_to_run_is_refuted_in_one_cell(legal):
    fixed = PRODUCT.replace("< n", "< 512").replace("* n", "* 512")
    finding = legal(c(fixed, FLAT), c(fixed.replace("k < 512", "k < 511"), FLAT)).findings[-1]
    assert finding.rule == "different_result" and "A[511]" in finding.wanted and "A[511]" not in finding.found


def test_the_loops_that_are_printed_are_proved_against_their_source(write):
    head = (
        PYTHON.replace("N + 2", "N + 4, N + 4")
        .replace("N: size", "T: size, N: size")
        .replace(", scratch=True", "")
    )
    nest = "for s in range(0, T, 2):\n for i in range(2, N, 2):\n  for j in range(2, N, 2):\n" + "".join(
        f"   {x}[i, j] = {y}[i - 2, j] + {z}[i, j + 2]\n" for x, y, z in ("aba", "bat", "tbu", "uta")
    )
    (source,) = write(head + textwrap.indent(nest, "    "))
    loops = ordain.legal(source, apply="skew(i, s, 1); skew(j, s, 1); tile(s=4, i=8, j=8)").loops
    assert ordain.legal(*write(source.read_text(), head + textwrap.indent(loops, "    "))).certified


TVM = """#include "tvm/runtime/c_backend_api.h"
TVM_DLL int32_t __tvm_ffi_f(void* self_handle, void* args, int32_t num_args, void* result) {{
  if (!((num_args == 2))) {{
    return -1;
  }}
  void* A_handle = (((TVMFFIAny*)args)[0].v_ptr);
  void* B_handle = (((TVMFFIAny*)args)[1].v_ptr);
  int32_t dev_id = (((DLTensor*)A_handle)[0].device.device_id);
  float* A = ((float*)((float*)(((DLTensor*)A_handle)[0].data)));
  float* B = ((float*)((float*)(((DLTensor*)B_handle)[0].data)));
{}
  return 0;
}}
"""
WORKSPACE = """  float* T = ((float*)((float*)TVMBackendAllocWorkspace(1, dev_id, (uint64_t)256ULL, 2, 32)));
  if (T == NULL) {
    return -1;
  }
  for (int32_t i = 0; i < 64; ++i) T[i] = (A[i] * 2.000000e+00f);
  for (int32_t i = 0; i < 64; ++i) B[i] = T[i];
  if (TVMBackendFreeWorkspace(1, dev_id, T) != 0) {
    return -1;
  }"""


def test_tvms_wrapper_is_seen_through(legal):
    inlined = TVM.format("  for (int32_t i = 0; i < 64; ++i) B[i] = (A[i] * 2.000000e+00f);")
    assert legal(inlined, TVM.format(WORKSPACE)).status == "proved"
    short = legal(inlined, TVM.format(WORKSPACE.replace("256", "252")))
    assert [(f.rule, f.instances[0].line) for f in short.findings] == [
        ("out_of_bounds", 15),
        ("out_of_bounds", 16),
    ]


def test_plutos_macros(legal):
    macros = "#define floord(n,d) floor(((double)(n))/((double)(d)))\n#define min(x,y) ((x) < (y)? (x) : (y))"
    tiles = "for (t1=0;t1<=floord(n-1,32);t1++) { lbv=32*t1; ubv=min(n-1,32*t1+31);\n#pragma ivdep\n#pragma vector always\nfor (t2=lbv;t2<=ubv;t2++) { b[t2] = a[t2] * 2;; } }"
    after = c(
        f"int t1, t2; register int lbv, ubv; if (n >= 1) {{ {tiles} }}", top=f"#include <math.h>\n{macros}"
    )
    verdict = legal(c(TWICE), after)
    assert verdict.status == "proved" and "ivdep" in " ".join(verdict.assumptions)


def test_z3_catches_a_walk_that_skips_the_inputs(legal, monkeypatch):
    monkeypatch.setattr(walk, "agreement", lambda a, b: True)
    versions = c(TWICE), c(f"{L} b[i] = 2 * a[i == 99 ? 0 : i];")
    assert legal(*versions, certify=False).status == "proved"
    assert "THE ENGINES DISAGREE" in legal(*versions).reason


def test_a_wrong_dataflow_is_found_again_and_z3_would_catch_it(legal, monkeypatch):
    monkeypatch.setattr(sources, "_by_isl", no_sources)
    versions = c(TWICE), c(f"{L} b[i] = 2 * a[i == 99 ? 0 : i];")
    assert legal(*versions, certify=False).status == "violated"
    monkeypatch.setattr(sources, "_are_last", lambda *_: True)
    assert "THE ENGINES DISAGREE" in legal(*versions).reason
