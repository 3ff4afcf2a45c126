"""`legal BEFORE AFTER` between a kernel with OpenMP's pragmas and the same kernel without them."""

# Each case reads best on one line. In it, `@text;` stands for a line `#pragma omp text`.
# ruff: noqa: E501

import re

import pytest

import ordain

SIGNATURE = "double f(int n, int m, int T, double alpha, double *a, double *b, double *c, double A[n][m], double B[n][m], double F[64][64])"
I = "for (i = 0; i < n; i++)"  # noqa: E741
J = "for (int j = 0; j < m; j++)"
INNER = "for (i = 1; i < n - 1; i++)"
GPU = "@target teams distribute parallel for"
STEPS = f"for (int t = 0; t < T; t++) {{ {GPU}; {INNER} b[i] = a[i - 1] + a[i + 1]; {GPU}; {INNER} a[i] = b[i]; }}"


def source(code, pragmas=True):
    top, _, body = code.rpartition("//f")
    text = f"double x[100], y[100], g;\n{top}\n{SIGNATURE} {{\nint i, k; double s = 0, w;\n{body}\n}}\n"
    return re.sub(r"@([^;]*);", r"\n#pragma omp \1\n" if pragmas else "\n", text)


@pytest.fixture
def legal(tmp_path):
    def judged(code, before=None):
        (tmp_path / "before.c").write_text(source(before) if before else source(code, pragmas=False))
        (tmp_path / "after.c").write_text(source(code))
        return ordain.legal(tmp_path / "before.c", tmp_path / "after.c", reductions=True, certify=False)

    return judged


SAME = {
    "axpy": f"@parallel for simd schedule(static, m); {I} a[i] += alpha * b[i];",
    "dot": f"@parallel for reduction(+: s) if(n > 1000); {I} s += a[i] * b[i]; return s;",
    "histogram of rows": f"@parallel for reduction(+: a[:m]); {I} {J} a[j] += A[i][j];",
    "temporary": f"@parallel for private(w) default(none) shared(a, b) firstprivate(n); {I} {{ w = a[i]; b[i] = w * w; }}",
    "two phases": f"@parallel; {{ @for; {I} a[i] = b[i]; @for nowait; {I} c[i] = a[n - 1 - i]; }}",
    "sections": "@parallel sections; { @section; a[0] = 1.5; @section; b[0] = 2.5; }",
    "atomic sum": f"@parallel for; {I} {{ @atomic; s += a[i]; }} return s;",
    "vector sum": f"{GPU} map(to: a[0:n], b[0:n]) map(from: c[0:n]); {I} c[i] = a[i] + b[i];",
    "offloaded axpy": f"{GPU} simd map(to: b[:n]) map(a[:n]); {I} a[i] += alpha * b[i];",
    "apart": f"@target map(to: b[:n]) map(tofrom: a[:n]); @teams; @distribute parallel for; {I} a[i] += alpha * b[i];",
    "serial on the device": f"@target map(to: b[:n]) map(from: a[:n]); {I} {{ w = b[i]; a[i] = w * w; }}",
    "globals": f"{GPU}; for (i = 0; i < 100; i++) x[i] = g * y[i];",
    "whole globals": "@target teams loop map(to: y) map(from: x); for (i = 0; i < 100; i++) x[i] = y[i];",
    "all of a global": f"{GPU} map(x[0:100]); {I} x[i] += 1;",
    "all of an argument": f"{GPU} map(F[0:64][0:64]); {I} F[i][0] += 1;",
    "offloaded dot": f"{GPU} map(to: a[:n]) reduction(+: s); {I} s += a[i]; return s;",
    "mapped dot": f"@target map(to: a[:n]) map(s); @teams distribute parallel for reduction(+: s); {I} s += a[i]; return s;",
    "matrix": f"{GPU} collapse(2) map(to: A[0:n][0:m]) map(from: B[0:n]); {I} {J} B[i][j] = A[i][j];",
    "flat product": f"{GPU} collapse(2) map(to: a[0:n * T], b[0:T * m]) map(from: c[0:n * m]); {I} {J} {{ c[i * m + j] = 0; for (int l = 0; l < T; l++) c[i * m + j] += a[i * T + l] * b[l * m + j]; }}",
    "flat square": f"{GPU} map(to: a[0:n * n]) map(from: c[:n * n]); {I} for (int j = 0; j < n; j++) c[i * n + j] = a[j * n + i];",
    "interior": f"{GPU} map(to: a[0:n]) map(from: b[1:n - 2]); {INNER} b[i] = a[i - 1] + a[i + 1];",
    "time steps": f"@target data map(a[0:n], b[0:n]); {STEPS}",
    "enter and exit": f"@target enter data map(to: a[0:n], b[0:n]); {STEPS} @target exit data map(from: a[0:n], b[0:n]);",
    "mapped twice": f"@target data map(to: b[0:n]) map(from: a[0:n]); {{ {GPU} map(to: b[0:n]) map(from: a[0:n]); {I} a[i] = b[i]; }}",
    "updates": f"@target data map(to: a[0:n]); {{ {GPU}; {I} a[i] *= 2; @target update from(a[0:n]); {I} a[i] += 1; @target update to(a[0:n]); {GPU} map(from: b[0:n]); {I} b[i] = a[i]; }}",
    "scratch": f"double tmp[n]; @target data map(alloc: tmp) map(a[:n]); {{ {GPU}; {I} tmp[i] = a[i]; {GPU}; {I} a[i] = tmp[n - 1 - i]; }}",
    "large ones only": f"{GPU} if(target: n > 1000) map(a[0:n]); {I} a[i] += 1;",
    "either side of a test": f"{GPU} map(to: a[:n]) map(from: b[:n]); {I} if (a[i] > 1) b[i] = 1.5; else if (a[i] < 0 && alpha > 0) b[i] = 0.5; else b[i] = a[i];",
    "a size from a header": f"{GPU} map(a[:SIZE]); for (i = 0; i < SIZE; i++) a[i] += 1;",
    "a field": f"struct {{ double *p; }} v; //f {GPU} map(v.p[:n]); {I} v.p[i] += 1;",
    "a declared pointer": f"double *p; @declare target(p); //f {GPU} map(p[:n]); {I} p[i] += 1;",
    "one memory": f"@requires unified_shared_memory; //f {GPU}; {I} a[i] += 1;",
    "row by row": f"{I} {{ {GPU} map(A[i][0:m]); {J} A[i][j] += 1; }}",
    "helper": f"@declare target; double sq(double v) {{ return v * v; }} @end declare target; //f {GPU} map(a[:n]); {I} a[i] = sq(a[i]);",
}  # fmt: skip

# Each with words of its reason.
CHANGED = {
    "not copied back": (f"{GPU} map(to: a[0:n], b[0:n]); {I} a[i] = b[i];", "a is never copied back"),
    "not copied in": (f"{GPU} map(from: a[0:n]); {I} a[i] += 1;", "reads a"),
    "scalar not copied in": (f"{GPU} map(a[0:n]) map(alloc: alpha); {I} a[i] = alpha;", "reads alpha"),
    "not mapped": (f"{GPU}; {I} a[i] = 1;", "memory of a"),
    "device pointer": (f"{GPU} is_device_ptr(a); {I} a[i] = 1;", "memory of a"),
    "short": (f"{GPU} map(a[0:n / 2]); {I} a[i] = 1;", "part of a"),
    "another size": (f"{GPU} map(a[0:m]); {I} a[i] = 1;", "part of a"),
    "a constant size": (f"{GPU} map(a[0:100]); {I} a[i] = 1;", "part of a"),
    "late start": (f"{GPU} map(a[1:n]); {I} a[i] = 1;", "part of a"),
    "one row of a flat matrix": (f"{GPU} map(a[0:n]); {I} {J} a[i * m + j] = 1;", "part of a"),
    "edges overwritten": (f"{GPU} map(from: a[0:n]); {INNER} a[i] = 1;", "never set"),
    "a column overwritten": (f"{GPU} map(from: a[0:n * m]); {I} for (int j = 1; j < m; j++) a[i * m + j] = 1;", "never set"),
    "written on data": (f"{GPU} map(to: b[0:n]) map(from: a[0:n]); {I} if (b[i] > 0) a[i] = 1;", "never set"),
    "written on two tests": (f"{GPU} map(to: b[0:n + 1]) map(from: a[0:n]); {I} {{ if (b[i] > 0) a[i] = 1; if (b[i + 1] > 0) ; else a[i] = 2; }}", "never set"),
    "read only, and copied back": (f"@target data map(from: x); {{ {GPU}; for (i = 0; i < 100; i++) y[i] = 1; }}", "never set"),
    "by default not back": (f"{GPU} defaultmap(to: aggregate); for (i = 0; i < 100; i++) x[i] = 1;", "never copied back"),
    "global left on the device": (f"@target map(to: a[:n]); {I} g += a[i];", "of g"),
    "mapped again, and longer": (f"@target data map(a[0:n]); {GPU} map(a[0:n + 1]); {I} a[i] = 1;", "more of a"),
    "no exit": (f"@target enter data map(to: a[0:n]); {GPU} map(a[0:n]); {I} a[i] = 1;", "left on the device"),
    "released": (f"@target enter data map(to: a[0:n]); {GPU}; {I} a[i] = 1; @target exit data map(release: a[0:n]);", "never copied back"),
    "half comes back": (f"@target enter data map(to: a[0:n]); {GPU}; {I} a[i] = 1; @target exit data map(from: a[0:n / 2]);", "never copied back"),
    "exit only sometimes": (f"@target enter data map(to: a[0:n]); {GPU}; {I} a[i] = 1; if (m > 0) {{ @target exit data map(from: a[0:n]); }}", "left on the device"),
    "outer map decides": (f"@target data map(to: a[0:n]); {GPU} map(tofrom: a[0:n]); {I} a[i] = 1;", "never copied back"),
    "host reads early": (f"@target data map(a[0:n]); {{ {GPU}; {I} a[i] = 1; b[0] = a[0]; }}", "without a copy"),
    "host writes late": (f"@target data map(a[0:n]); {{ {GPU}; {I} a[i] = 1; a[0] = 2.5; }}", "without a copy"),
    "host writes for the next step": (f"@target data map(to: a[0:n]); for (k = 0; k < T; k++) {{ {GPU} map(b[:n]); {I} b[i] += a[i]; a[0] = 2.5; }}", "without a copy"),
    "stale update": (f"@target data map(a[0:n]); {{ {GPU}; {I} a[i] = 1; @target update to(a[0:n]); }}", "copies a over"),
    "host or device": (f"@target data map(a[0:n]); {GPU} if(target: m > 0); {I} a[i] = 1;", "may run on the host"),
    "two devices": (f"@target data map(a[0:n]) device(0); {GPU} device(1) map(to: a[0:n]); {I} a[i] = 1;", "more than one device"),
    "declared global": (f"@declare target(x); //f {GPU} map(x); for (i = 0; i < 100; i++) x[i] = 1;", "memory of x"),
    "global of a helper": (f"double get(void) {{ return g; }} //f {GPU} map(a[:n]); {I} a[i] = get();", "memory of g"),
    "scratch that is used": (f"double tmp[n]; {GPU} map(alloc: tmp); {I} tmp[i] = 1; return tmp[0];", "never copied back"),
    "a share is read": (f"@parallel for reduction(+: alpha); {I} a[i] = alpha;", "part of its reduction"),
    "a running sum of one thread": (f"@parallel for num_threads(1) reduction(+: alpha); {I} {{ alpha += b[i]; a[i] = alpha; }}", "part of its reduction"),
    "thread number": (f"@parallel for; {I} a[i] = omp_get_thread_num();", "omp_get_thread_num"),
}  # fmt: skip


@pytest.mark.parametrize("name", SAME)
def test_an_ordinary_kernel_keeps_its_results(legal, name):
    verdict = legal(SAME[name])
    assert verdict.status == "proved", verdict


@pytest.mark.parametrize("name", CHANGED)
def test_a_result_that_may_change_is_not_proved(legal, name):
    code, words = CHANGED[name]
    verdict = legal(code)
    assert verdict.status == "unknown" and words in verdict.reason, verdict


def test_a_sum_that_is_left_on_the_device_changes_the_result(legal):
    code = f"@target map(to: a[:n]); @teams distribute parallel for reduction(+: s); {I} s += a[i]; return s;"
    assert [finding.rule for finding in legal(code).findings] == ["different_result"]


@pytest.mark.parametrize(
    "directives", ["@parallel for num_threads(1) private(s);", "@parallel private(s, i); @single;"]
)
def test_a_blank_copy_of_one_thread_changes_the_result(legal, directives):
    assert legal(f"{directives} {I} {{ s += b[i]; a[i] = s; }}").status == "violated"


def test_data_that_the_caller_maps_may_stay_on_the_device_in_both_versions(legal):
    before = f"{GPU}; {I} a[i] = b[i];"
    assert legal(before.replace(I, "for (i = n - 1; i >= 0; i--)"), before).status == "proved"


def test_code_under_a_directive_outside_the_regions_is_compared(legal):
    code = f"\n#pragma scop\n{I} a[i] = 0;\n#pragma endscop\n@critical; g = 1.5;"
    assert legal(code, code).status == "proved"
    assert legal(code.replace("1.5", "2.5"), code).status != "proved"
