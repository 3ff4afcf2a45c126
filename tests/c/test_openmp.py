"""What `check` says of OpenMP code. Each case is a function body, or a whole file if it has a `//file` line."""

# Each case reads best on one line.
# ruff: noqa: E501

import pytest

import ordain

HEAD = "#include <stdio.h>\ndouble a[1000], b[1000], c[100][100]; int idx[1000];\n"
FOR = "\n#pragma omp parallel for"
I = "\nfor (i = 0; i < 100; i++)"  # noqa: E741


def omp(text):
    return f"\n#pragma omp {text}\n"


@pytest.fixture
def check(tmp_path):
    def checked(code, **options):
        body = code if "//file" in code else f"void f(int n, int m) {{ int i, j, k; double t, s; {code}\n}}"
        (tmp_path / "k.c").write_text(f"{HEAD}{body}\n", encoding="utf-8")
        return ordain.check(tmp_path / "k.c", **options)

    return checked


SAFE = {
    "independent": f"{FOR}{I} a[i] = a[i] + b[i + 1];",
    "complex": f"\n#include <complex.h>\ndouble complex z[100]; {FOR}{I} z[i] = cexp(I * i);",
    "a variable called complex": f"int complex = 100; {FOR}{I} a[i] = a[i + complex];",
    "even and odd": f"{FOR}{I} a[2 * i] = a[2 * i + 1];",
    "stride": f"{FOR}\nfor (i = 0; i < 100; i += 2) a[i] = a[i + 1];",
    "down": f"{FOR}\nfor (i = 99; i >= 0; i -= 3) a[i] = a[i + 1] + a[i + 2];",
    "unequal bound": f"{FOR}\nfor (i = 0; i != 100; ++i) a[i] = a[i + 100];",
    "plain constant": f"int len = 100; {FOR}\nfor (i = 0; i < len; i++) a[i] = a[i + 100];",
    "related sizes": f"k = n + 1; {FOR}\nfor (i = 0; i <= n; i++) a[i] = a[i + k];",
    "either constant": f"if (b[0] > 0) k = 100; else k = 200; {FOR}{I} a[i] = a[i + k];",
    "guarded": f"if (n > 100) return; {FOR}\nfor (i = 0; i < n; i++) a[i] = a[i + 100];",
    "private": f"{FOR} private(t){I} {{ t = a[i]; a[i] = t * t; }}",
    "firstprivate": f"k = 100; {FOR} firstprivate(k){I} a[i] = a[i + k];",
    "lastprivate": f"{FOR} lastprivate(k){I} k = i; printf(\"%d\", k);",
    "default private": f"{FOR} default(private) shared(a){I} {{ t = a[i]; a[i] = t; }}",
    "declared inside": f"{FOR}{I} {{ double w[4]; int o = i + 1; w[idx[i]] = a[o]; a[o] = w[0]; }}",
    "reduction": f"{FOR} reduction(+:s){I} s = s + a[i];",
    "max reduction": f"{FOR} reduction(max:s){I} if (a[i] > s) s = a[i];",
    "array reduction": f"{FOR} reduction(+:b[0:10]){I} b[idx[i]] += 1;",
    "pointer reduction": f"double *p = b; {FOR} reduction(+:p[:10]){I} p[i % 10] += 1;",
    "nested reductions": f"{FOR} reduction(+:s){I} {{{FOR} reduction(+:s)\nfor (j = 0; j < 9; j++) s += j;}}",
    "inner private": f"{FOR} private(j){I} for (j = 1; j < 100; j++) c[i][j] = c[i][j - 1];",
    "inner parallel": f"for (i = 1; i < 100; i++) {FOR}\nfor (j = 1; j < 100; j++) c[i][j] = c[i - 1][j - 1];",
    "collapse": f"{FOR} collapse(2){I} {{ for (j = 0; j < 100; j++) c[i][j] += 1; }}",
    "safelen": omp("simd safelen(4)") + "for (i = 4; i < 100; i++) a[i] = a[i - 4];",
    "safelen, strided": omp("simd safelen(2)") + "for (i = 90; i > 0; i -= 3) a[i] = a[i + 6];",
    "linear": f"j = 5; {FOR} linear(j:2){I} {{ a[j] = a[j + 1]; j += 2; }}",
    "atomic": f"{FOR}{I} {{{omp('atomic')} a[idx[i]] += 1; }}",
    "critical": f"{FOR}{I} {{{omp('critical')} if (a[i] > s) s = a[i]; b[i] = a[i]; }}",
    "ordered": f"{FOR} ordered{I} {{{omp('ordered')} s++; }}",
    "if clause": f"{FOR} if(n < 2)\nfor (i = 0; i < n; i++) s += a[i];",
    "one thread": f"{FOR} num_threads(1){I} s += a[i];",
    "truncation": f"{FOR}\nfor (i = -3; i < 4; i += 3) a[5 + i % 2] = 0;",
    "continue": f"{FOR}{I} {{ if (i % 2) continue; a[i] = a[i + 1]; }}",
    "break": f"{FOR} private(j){I} for (j = 0; j < 100; j++) {{ if (c[i][j] < 0) break; c[i][j] = 1; }}",
    "while": f"{FOR}{I} {{ while (a[i] > 1) a[i] /= 2; }}",
    "switch": f"{FOR}{I} switch (idx[i]) {{ case 0: a[i] = 1; break; default: b[i] = 2; }}",
    "sparse rows": f"{FOR} private(j){I} for (j = idx[i]; j < idx[i + 1]; j++) a[i] += b[idx[j]];",
    "bound from memory": f"{FOR}\nfor (i = idx[0]; i < idx[1]; i++) a[i] = 0;",
    "printf": f'{FOR}{I} printf("%f\\n", sqrt(a[i]));',
    "derived pointer": f"double *p = a + 100; {FOR}{I} p[i] = a[i];",
    "row pointer": f"{FOR}{I} {{ double *row = c[i]; *(row + 3) = row[99]; }}",
    "flattened view": f"double *p = (double *) c; {FOR}{I} p[100 * i] = c[i][1];",
    "two allocations": f"double *p = malloc(800), *q = malloc(800); {FOR}{I} p[i] = q[i + 1];",
    "allocation inside": f"{FOR}{I} {{ double *p = malloc(80); memset(p, 0, 80); p[1] = a[i]; free(p); }}",
    "allocated rows": f"double **p = malloc(800); {I} p[i] = malloc(80); {FOR}{I} p[i][0] = p[i][1];",
    "struct fields": f"struct {{ int x, y; }} v[101]; {FOR}{I} v[i].x = v[i + 1].y;",
    "table": f"int at[4] = {{9, 2, 7, 0}}; {FOR}\nfor (i = 0; i < 4; i++) a[at[i]] = a[at[i] + 1];",
    "vla": f"double v[n][m]; {FOR} private(j)\nfor (i = 0; i < n; i++) for (j = 1; j < m; j++) v[i][j] = v[i][j - 1];",
    "flat with a size": f"{FOR} private(j)\nfor (i = 0; i < n; i++) for (j = 0; j < m; j++) a[i * m + j] = 0;",
    "size_t": f"size_t len = n; {FOR}\nfor (size_t u = 1; u < len; u++) a[u - 1] = b[u];",
    "parallel then for": omp("parallel private(t)") + "{" + omp("for") + f"{I} {{ t = b[i]; a[i] = t; }}"
    + omp("for") + f"{I} b[i] = a[99 - i]; }}",
    "nowait apart": omp("parallel") + "{" + omp("for nowait") + f"{I} a[i] = 0;" + omp("for") + f"{I} b[i] = 0; }}",
    "steps in a team": omp("parallel private(k)") + "for (k = 0; k < n; k++) {" + omp("for") + f"{I} a[i] = b[i + 1];"
    + omp("single") + "s = a[0];" + omp("for") + f"{I} b[i] = a[i + 1] + s; }}",
    "partial sums": omp("parallel") + "{ double own = 0;" + omp("for nowait") + f"{I} own += a[i];"
    + omp("critical") + "s += own; }",
    "team reduction": omp("parallel reduction(+:s)") + "{ s += 1;" + omp("for") + f"{I} s += a[i]; }}",
    "for reduction": omp("parallel") + "{" + omp("for reduction(+:s)") + f"{I} s += a[i]; }}",
    "master and barrier": omp("parallel") + "{" + omp("master") + "s = 1;" + omp("barrier") + "double own = s; }",
    "sections": omp("parallel sections") + "{" + omp("section") + "a[0] = 1;" + omp("section") + "a[1] = 2; }",
    "target": omp("target map(tofrom: a[0:100])") + omp("teams distribute parallel for") + f"{I} a[i] += 1;",
    "threadprivate": f"//file\nint own;{omp('threadprivate(own)')}int main() {{ int i; {FOR}{I} own += i; }}",
    "helper": f"//file\nvoid set(double *p, int k) {{ double w = k; p[k] = w; }}\nint main() {{ int i; {FOR}{I} set(a, i); }}",
    "index helper": f"//file\nint twice(int k) {{ return 2 * k; }}\nint main() {{ int i; {FOR}{I} a[twice(i)] = a[2 * i + 1]; }}",
    "argument from main": f"//file\nvoid g(int k) {{ int i; {FOR}{I} a[i] = a[i + k]; }}\nint main() {{ g(100); }}",
    "orphan": f"//file\nvoid g() {{ int i; double t;{omp('for')}{I} {{ t = a[i]; a[i] = t; }} }}\n"
    f"int main() {{{omp('parallel')} g(); }}",
    "pointer arguments": f"//file\nvoid g(double *p, double *q) {{ int i; {FOR}{I} p[i] = q[i + 1]; }}",
    "struct argument": "//file\ntypedef struct { int n; double *x; } V;\n"
    f"void g(V *v) {{ {FOR}\nfor (int i = 0; i < v->n; i++) v->x[i] = v->x[i + v->n]; }}",
    "atomic type": f"_Atomic int count = 0; {FOR}{I} count += i;",
    "every assignment": f"{FOR} reduction(^:k){I} {{ k ^= i; idx[i] <<= 1; idx[i] |= 2; idx[i] %= 3; }}",
    "unsigned, down": f"{FOR}\nfor (unsigned u = n; u > 0; u--) a[u - 1] = 0;",
    "counter of inner lanes": f"{FOR}{I} {{{omp('simd')}for (j = 0; j < 100; j++) c[i][j] = 0; }}",
    "generated bounds": f"{FOR} private(j)\nfor (i = 0; i <= ((n - 1) * 8 < 0 ? -((-(n - 1) + 7) / 8) : (n - 1) / 8); i++)"
    " for (j = 8 * i; j <= (8 * i + 7 < n - 1 ? 8 * i + 7 : n - 1); j++) a[j] = 0;",
    "pragma operator": f'_Pragma("omp parallel for"){I} a[i] = 0;',
}  # fmt: skip

# Each with the array that is raced on.
RACY = {
    "anti": (f"{FOR}{I} a[i] = a[i + 1];", "a"),
    "one cell": (f"{FOR}{I} a[i] = a[i] + a[0];", "a"),
    "far apart": (f"{FOR}\nfor (i = 0; i < n; i++) a[i] = a[i + 500];", "a"),
    "changed constant": (f"int len = 100; len++; {FOR}\nfor (i = 0; i < len; i++) a[i] = a[i + 100];", "a"),
    "scanned": (f'k = 100; scanf("%d", &k); {FOR}{I} a[i] = a[i + k];', "a"),
    "through a pointer": (f"int *p = &k; k = 100; *p = 1; {FOR}{I} a[i] = a[i + k];", "a"),
    "changed by a later step": (f"k = 100; for (j = 0; j < 2; j++) {{ {FOR}{I} a[i] = a[i + k]; k = 1; }}", "a"),
    "shared scalar": (f"{FOR}{I} {{ t = a[i]; a[i] = t * t; }}", "t"),
    "shared integer": (f"{FOR}{I} {{ k = i; a[k] = 0; }}", "k"),
    "no lastprivate": (f"{FOR}{I} k = i;", "k"),
    "no reduction": (f"{FOR}{I} s += a[i];", "s"),
    "carried": (f"{FOR}{I} a[k++] = 0;", "k"),
    "shared inner counter": (f"{FOR}{I} for (j = 0; j < 100; j++) c[i][j] = 0;", "j"),
    "static local": (f"{FOR}{I} {{ static int own; own = i; a[i] = own; }}", "own"),
    "inner reduction only": (f"{FOR}{I} {{{FOR} reduction(+:s)\nfor (j = 0; j < 9; j++) s += j;}}", "s"),
    "outer reduction only": (f"{FOR} reduction(+:s){I} {{{FOR}\nfor (j = 0; j < 9; j++) s += j;}}", "s"),
    "outer private only": (f"{FOR} private(t){I} {{{omp('simd')}for (j = 0; j < 9; j++) t = j;}}", "t"),
    "collapse": (f"{FOR} collapse(2){I} for (j = 1; j < 100; j++) c[i][j] = c[i][j - 1];", "c"),
    "safelen": (omp("simd safelen(4)") + "for (i = 3; i < 100; i++) a[i] = a[i - 3];", "a"),
    "safelen with threads": (f"{FOR} simd safelen(4)\nfor (i = 4; i < 100; i++) a[i] = a[i - 4];", "a"),
    "previous row": (f"{FOR} private(j)\nfor (i = 1; i < 100; i++) for (j = 0; j < 100; j++) c[i][j] = c[i][j - 1];", "c"),
    "next row of a vla": (f"double v[n][m]; {FOR} private(j)\nfor (i = 0; i < n - 1; i++) for (j = 0; j < m; j++) v[i][j] = v[i][j + 1];", "v"),
    "long rows": (f"{FOR} private(j)\nfor (i = 0; i < 9; i++) for (j = 0; j < m; j++) c[i][j] = 0;", "c"),
    "flat, too wide": (f"{FOR} private(j)\nfor (i = 0; i < n; i++) for (j = 0; j <= m; j++) a[i * m + j] = 0;", "a"),
    "truncation": (f"{FOR}\nfor (i = -1; i < 1; i++) a[i / 2] = 0;", "a"),
    "narrow wrap": (f"{FOR}\nfor (i = 0; i < 257; i++) a[(unsigned char) i] = 0;", "a"),
    "unsigned wrap": (f"{FOR}\nfor (unsigned u = 0; u < 3; u++) a[(u * 0x80000000u) >> 31] = 0;", "a"),
    "derived pointer": (f"double *p = &a[1]; {FOR}{I} p[i] = a[i];", "a"),
    "shared pointer": (f"double *p; {FOR}{I} {{ p = c[i]; p[0] = 0; }}", "p"),
    "private pointer": (f"double *p = a; {FOR} firstprivate(p){I} *p = i;", "a"),
    "struct copy": (f"struct {{ int x, y; }} v[101]; {FOR}{I} v[i] = v[i + 1];", "v.x"),
    "table": (f"int at[4] = {{9, 2, 7, 1}}; {FOR}\nfor (i = 0; i < 4; i++) a[at[i]] = a[at[i] + 1];", "a"),
    "atomic beside a read": (f"{FOR}{I} {{{omp('atomic')} s += 1; a[i] = s; }}", "s"),
    "operand of an atomic": (f"{FOR}{I} {{{omp('atomic')} a[i] += a[i + 1]; }}", "a"),
    "result of an atomic": (f"{FOR}{I} {{{omp('atomic capture')} {{ j = k; k += 1; }} }}", "j"),
    "counter after lanes": (f"k = 100;{omp('simd')}for (k = 0; k < 1; k++) b[k] = 0; {FOR}{I} a[i] = a[i + k];", "a"),
    "counter of inner lanes, read": (f"{FOR}{I} {{{omp('simd')}for (j = 0; j < i; j++) c[i][j] = 0; a[i] = j; }}", "j"),
    "shifted out": (f"{FOR}\nfor (unsigned u = 0; u <= 4096; u += 4096) {{ int h = u << 20; a[h] = 0; }}", "a"),
    "if clause": (f"{FOR} if(n > 50)\nfor (i = 0; i < n; i++) s += a[i];", "s"),
    "in a while loop": (f"while (b[0] > 1) {{ {FOR}{I} a[i] = a[i + 1]; }}", "a"),
    "beside a call": (f"{FOR}{I} a[i] = a[i + 1] + mystery(i);", "a"),
    "every thread": (omp("parallel") + "s += 1;", "s"),
    "in a team": (omp("parallel") + "{" + omp("for") + f"{I} a[i] = a[i + 1]; }}", "a"),
    "sections": (omp("parallel sections") + "{" + omp("section") + "k = 1;" + omp("section") + "k = 2; }", "k"),
    "target": (omp("target") + FOR + f"{I} a[i] = a[i + 1];", "a"),
    "from argv": (f"//file\nint main(int argc, char **argv) {{ int i, len = 9; if (argc > 1) len = atoi(argv[1]); {FOR}\n"
                  "for (i = 0; i < len; i++) a[i] = a[i + 9]; }", "a"),
    "global": (f"//file\nint k = 100;\nvoid g() {{ k = 1; }}\nint main() {{ int i; g(); {FOR}{I} a[i] = a[i + k]; }}", "a"),
    "aliased arguments": (f"//file\nvoid g(double *p, double *q) {{ int i; {FOR}{I} p[i] = q[i]; }}\nint main() {{ g(a, a + 1); }}", "a"),
    "helper": (f"//file\nint calls;\nvoid count() {{ calls++; }}\nint main() {{ int i; {FOR}{I} count(); }}", "calls"),
    "never called": (f"//file\nstatic void g() {{ int i; {FOR}{I} a[0] = i; }}\nint main() {{ }}", "a"),
}  # fmt: skip

UNDECIDED = {
    "indirect": f"{FOR}{I} a[idx[i]] = 0;",
    "past the reduced part": f"{FOR} reduction(+:b[0:10]){I} b[i % 20] += 1;",
    "indirect column": f"{FOR}{I} c[i][idx[i]] = 0;",
    "changed table": f"int at[2] = {{0, 1}}; at[n] = 0; {FOR}\nfor (i = 0; i < 2; i++) a[at[i]] = 0;",
    "on data": f"{FOR}{I} if (a[i] > 0) k = i;",
    "carried firstprivate": f"k = 0; {FOR} firstprivate(k){I} a[k++] = 0;",
    "unknown call": f"{FOR}{I} a[i] = mystery(i);",
    "lock": f"omp_lock_t l; {FOR}{I} {{ omp_set_lock(&l); s += 1; omp_unset_lock(&l); }}",
    "two locks": f"{FOR}{I} {{{omp('critical(x)')} s += 1;{omp('critical(y)')} s += 1; }}",
    "atomic and critical": f"{FOR}{I} {{{omp('atomic')} s += 1;{omp('critical')} s += 1; }}",
    "ticket": f"{FOR} private(j){I} {{{omp('atomic capture')} j = k++; a[j] = 0; }}",
    "value from a lock": f"{FOR} private(j){I} {{{omp('atomic write')} k = i;{omp('atomic read')} j = k; a[j] = 0; }}",
    "around ordered": f"{FOR} ordered{I} {{ a[i + 1] = 0;{omp('ordered')} s++; b[i] = a[i]; }}",
    "doacross": f"{FOR} ordered(1){I} {{{omp('ordered depend(sink: i - 1)')} a[i + 1] = a[i];{omp('ordered depend(source)')} }}",
    "spin": f"{FOR}{I} {{ while (idx[0] != i) {{{omp('flush')}}} s += 1; }}",
    "counter assigned": f"{FOR}{I} {{ a[i] = a[i + 1]; i++; }}",
    "goto": f"{FOR}{I} {{ if (i) goto next; s = 1; next: ; }}",
    "after a break": f"{FOR} private(j){I} for (j = 0; j < 2; j++) {{ c[i][100 * j] = 0; break; }}",
    "either pointer": f"double *p = n ? a : b; {FOR}{I} p[i] = a[i + 1];",
    "shared rows": f"double *p[100]; {I} p[i] = a; {FOR}{I} p[i][0] = 0;",
    "bytes": f"char *p = (char *) a; {FOR}{I} a[i] = p[i];",
    "union": f"union {{ int x[100]; char y[400]; }} u; {FOR}{I} u.x[i] = u.y[i];",
    "nowait": omp("parallel") + "{" + omp("for nowait") + f"{I} a[i] = 0;" + omp("single") + "s = a[9]; }",
    "nowait round a loop": omp("parallel private(k)") + "for (k = 0; k < 9; k++) {" + omp("for nowait") + f"{I} a[i + k] = 0; }}",
    "master": omp("parallel") + "{" + omp("master") + "s = 1; double own = s; }",
    "variant": f"//file\nvoid h();{omp('declare variant(h) match(construct={parallel})')}void g() {{ a[0] = 1; }}\n"
    f"int main() {{{omp('parallel')} g(); }}",
    "master in a scop": "\n#pragma scop\nint own;" + omp("parallel") + "{" + omp("master") + "own = 1; int seen = own; }\n#pragma endscop",
    "pragma in an expression": f"k = ({{ {FOR}{I} s += 1; 0; }}); {FOR}{I} a[i] = 0;",
    "unsigned, down for ever": f"{FOR}{I} for (unsigned u = 1; u >= 0; u--) c[i][u] = 0;",
    "thread number": omp("parallel") + "a[omp_get_thread_num()] = 1;",
    "task": omp("parallel") + omp("single") + "{" + omp("task") + "s = 1;" + omp("task") + "s = 2; }",
    "target nowait": omp("target nowait") + "s = 1; s = 2;",
    "orphan": omp("for") + f"{I} a[i] = a[i + 1];",
    "unknown construct": omp("metadirective default(parallel for)") + f"{I} s += 1;",
    "wrong operator": f"{FOR} reduction(*:s){I} s += a[i];",
    "missing header": f'\n#include "absent.h"{FOR}{I} a[i] = 0;',
}  # fmt: skip


@pytest.mark.parametrize("name", SAFE)
def test_a_safe_loop_is_proved(check, name):
    verdict = check(SAFE[name])
    assert verdict.status == "proved", verdict


@pytest.mark.parametrize("name", RACY)
def test_a_race_is_found(check, name):
    code, array = RACY[name]
    verdict = check(code)
    assert array in {finding.element.buffer for finding in verdict.findings if finding.rule == "race"}, (
        verdict
    )


@pytest.mark.parametrize("name", UNDECIDED)
def test_what_is_not_modelled_is_unknown_with_its_line(check, name):
    verdict = check(UNDECIDED[name])
    assert verdict.status == "unknown", verdict
    assert "line" in verdict.reason


@pytest.mark.parametrize("code", [f"{I} a[i] = a[i + 1];", "s = 1;", f"if (0) {{ {FOR}{I} s += 1; }}"])
def test_nothing_to_check_is_not_a_proof(check, code):
    assert check(code).status == "unknown"


def test_a_finding_has_the_lines_sizes_and_cell(check):
    (finding,) = check(f"{FOR}\nfor (i = 0; i < n; i++)\n a[i] = a[i + 500];").findings
    assert (finding.kind, finding.params, finding.element.index) == ("WAR", {"n": 501}, (500,))
    assert [(instance.line, instance.index) for instance in finding.instances] == [(6, (0,)), (6, (500,))]


def test_a_subscript_past_its_row_names_the_cell_that_it_lands_in(check):
    (finding,) = check(RACY["previous row"][0]).findings
    assert finding.element.index == (1, 99)


def test_the_verdict_states_what_it_assumes(check):
    assert "assumed not to alias" in check(SAFE["pointer arguments"]).assumptions[0]
    assert check(SAFE["independent"]).assumptions == ()


def test_an_array_is_held_to_its_own_length(check):
    (finding,) = check(f"double v[n]; {FOR}\nfor (i = 0; i <= n; i++) v[i] = 0;").findings
    assert (finding.rule, finding.element.index) == ("out_of_bounds", (1,))


def test_a_define_fixes_a_parameter(check):
    code = RACY["far apart"][0]
    assert check(code, defines={"n": 500}).status == "proved"
    assert check(code, defines={"n": 501}).status == "violated"
