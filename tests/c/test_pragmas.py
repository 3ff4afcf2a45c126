"""Every pragma, directive and clause is modelled, or is named with its line in an `unknown`."""

# Each case reads best on one line. In it, `@text;` stands for a line `#pragma omp text`.
# ruff: noqa: E501

import re

import pytest

import ordain

HEAD = "double a[1000], b[1000], c[100][100], g; int idx[1000];\n"
I = "for (i = 0; i < 100; i++)"  # noqa: E741
J = "for (j = 0; j < 100; j++)"
SAFE_LOOP = f"@parallel for; {I} a[i] = 0;"


@pytest.fixture
def check(tmp_path):
    def checked(code):
        top, _, body = code.rpartition("//f")
        text = f"{HEAD}{top}\nvoid f(int n, int m) {{ int i, j, k; double t, s; {body}\n}}\n"
        (tmp_path / "k.c").write_text(re.sub(r"@([^;]*);", r"\n#pragma omp \1\n", text))
        return ordain.check(tmp_path / "k.c", certify=False)

    return checked


@pytest.mark.parametrize("pragma", [
    "GCC diagnostic push", "GCC unroll 4", "unroll(2)", "nounroll", "clang loop vectorize(enable) unroll(full)", "pack(1)",
    "STDC FP_CONTRACT ON", 'message("x")', "vector always", "region", "", "omp declare simd uniform(n)", "omp nothing",
])  # fmt: skip
def test_a_harmless_pragma_changes_nothing(check, pragma):
    assert check(f"\n#pragma {pragma}\n//f {SAFE_LOOP}").status == "proved"


@pytest.mark.parametrize("pragma", [
    "acc parallel loop", "GCC ivdep", "ivdep", "simd", "clang loop vectorize(assume_safety)", "cilk grainsize = 4", "HLS pipeline",
    "vector always assert", "weak a = b", 'push_macro("N")', "OMP parallel for", "packed", "loop(ivdep)", "omp", "ompx parallel",
    "omp declare mapper(struct v w) map(w)", "omp begin declare variant match(device={kind(gpu)})", "omp allocate(g)", "omp assumes no_openmp",
])  # fmt: skip
@pytest.mark.parametrize("place", [
    "{}//f LOOP", "//f LOOP {} for (i = 0; i < n; i++) b[i + 1] = b[i];", "static void unused(void) {{ {} for (;;) g++; }} //f LOOP",
    "struct v {{ {} int x; }}; //f LOOP",
])  # fmt: skip
def test_any_other_pragma_is_named_wherever_it_stands(check, pragma, place):
    verdict = check(place.replace("LOOP", SAFE_LOOP).format(f"\n#pragma {pragma}\n"))
    assert verdict.status == "unknown"
    assert re.search(rf"line \d+: `(#pragma )?{re.escape(pragma)}", verdict.reason), verdict.reason


SAFE = {
    "one team": f"@teams distribute num_teams(1); {I} g += i;",
    "one team, apart": f"@target teams num_teams(1) map(g); @distribute; {I} g += i;",
    "one team of one": f"@teams distribute parallel for num_teams(1) thread_limit(1); {I} g += i;",
    "thread limit around": f"@teams num_teams(1) thread_limit(1); @parallel for; {I} g += i;",
    "critical in one team": f"@teams distribute parallel for num_teams(1); {I} {{ @critical; g += i; }}",
    "one thread in each team": f"@teams; {{ double own; @distribute parallel for num_threads(1); {I} {{ own = i; a[i] = own; }} }}",
    "lanes of one thread": "@parallel for simd num_threads(1) safelen(4); for (i = 4; i < 99; i++) a[i] = a[i - 4];",
    "neither threads nor lanes": "@parallel for simd if(n < 2); for (i = 0; i < n; i++) g += i;",
    "barrier of one thread": f"@parallel num_threads(1); {{ g = 1; @barrier; @for; {I} g += i; }}",
    "scalar in a target": f"@parallel for; {I} {{ @target map(from: a[i:1]); {{ k = i; a[i] = k; }} }}",
    "scalar after a target": f"k = 100; @target; k = 1; @parallel for; {I} a[i] = a[i + k];",
    "mapped scalar": f"k = 1; @target map(k); k = 100; @parallel for; {I} a[i] = a[i + k];",
    "sent scalar": f"k = 100; @target data map(to: k); @target teams distribute map(to: k); {I} a[i] = a[i + k];",
    "sent in a struct": f"struct {{ int o; }} v; v.o = 100; @target data map(to: v); @target teams distribute; {I} a[i] = a[i + v.o];",
    "teams reduce": f"@target teams reduction(+: g); @distribute parallel for reduction(+: g); {I} g += i;",
    "loop in a loop": f"@teams loop; {I} {{ @loop; for (int j = 0; j < 100; j++) c[i][j] = 0; }}",
    "loops of a team": f"@parallel; {{ @loop; {I} a[i] = 1; @loop bind(parallel); {I} b[i] = a[99 - i]; }}",
    "one element": f"@parallel for reduction(+: a[3]); {I} a[3] += b[i];",
    "element of a matrix": f"{I} {{ @parallel for reduction(+: c[i][0]); {J} c[i][0] += b[j]; }}",
    "rows": f"@parallel for reduction(+: c[2:3][0:100]); {I} c[2 + i % 3][i] += 1;",
    "rest of an array": f"@parallel for reduction(+: a[900:]); {I} a[900 + i] += 1;",
    "flat matrix": "@parallel for reduction(+: a[:n * m]); for (k = 0; k < 9; k++) for (int i = 0; i < n; i++) for (int j = 0; j < m; j++) a[i * m + j] += 1;",
    "declared reduction": f"@declare reduction(most: double: omp_out = fmax(omp_in, omp_out)) initializer(omp_priv = 0); //f @parallel for reduction(most: s); {I} if (a[i] > s) s = a[i];",
    "own copy by pointer": f"@threadprivate(g); //f @parallel for; {I} {{ double *p = &g; *p += 1; }}",
    "copied in twice": f"int o; @threadprivate(o); //f o = 100; @parallel for copyin(o); {I} a[i] = a[i + o]; @parallel for copyin(o); {I} a[i] = a[i + o];",
    "linear, new style": f"j = 0; @simd linear(j: step(2)); {I} {{ a[j++] = 0; a[j++] = 1; }}",
    "compare": f"@parallel for; {I} {{ @atomic compare; if (g < a[i]) {{ g = a[i]; }} }}",
    "compare and capture": f"@parallel for; {I} {{ @atomic compare capture; if (k == i) {{ k = 0; }} else {{ idx[i] = k; }} }}",
    "swap": f"@parallel for; {I} {{ @atomic capture; {{ a[i] = g; g = i; }} }}",
    "sum of three": f"@parallel for; {I} {{ @atomic; g = g + a[i] * 2; }}",
    "ordered lanes": f"@simd; {I} {{ @ordered simd; g += 1; }}",
    "filter": "@parallel; { @masked filter(1); g = 1; }",
    "chunk": f"@parallel for schedule(monotonic: dynamic, n > 9 ? n / 9 : 1) order(concurrent); {I} a[i] = 0;",
    "call in a clause": f"int two(void) {{ return 2; }} //f @parallel for num_threads(two()); {I} a[i] = 0;",
    "macro in the operator": f'\n#define W 4\n//f _Pragma("omp simd safelen(W)") {I} a[i + 4] = a[i];',
}  # fmt: skip

RACY = {
    "threads of one team": f"@teams num_teams(1); @distribute parallel for; {I} g += i;",
    "teams of one thread": f"@teams distribute parallel for num_threads(1); {I} g += i;",
    "a limit of the teams' own": f"@target thread_limit(1) map(g); @teams distribute parallel for num_teams(1) thread_limit(8); {I} g += i;",
    "up to two teams": f"@teams distribute num_teams(1: 2); {I} g += i;",
    "target's own if": f"@target parallel for if(target: 0); {I} g += i;",
    "lanes stay on": f"@parallel for simd if(parallel: 0); {I} a[i + 1] = a[i];",
    "bound to each thread": "@parallel; @loop bind(thread); for (int i = 0; i < 9; i++) a[i] = 0;",
    "a team's variable under loop": f"@teams; {{ double own; @loop; {I} {{ own = i; a[i] = own; }} }}",
    "inner team of one": f"@parallel; @parallel num_threads(1); @for; {I} a[i] = 0;",
    "reduction by teams of one": f"@parallel; @parallel for if(0) reduction(+: g); {I} g += i;",
    "lastprivate of teams of one": f"@parallel; @parallel for if(0) lastprivate(g); {I} g = i;",
    "target's scalar among teams": f"@target teams distribute; {I} {{ t = b[i]; a[i] = t; }}",
    "read by a clause": f"@parallel for; {I} {{ idx[i] = 2; @parallel for num_threads(idx[i + 1]); for (int j = 0; j < 9; j++) c[i][j] = 0; }}",
    "read by firstprivate": f"@parallel for; {I} {{ if (i == 0) g = 1; @parallel firstprivate(g); ; }}",
    "another pragma operator": f"__pragma(omp parallel for) {I} g += i;",
}  # fmt: skip

# Each with words of its reason.
UNDECIDED = {
    "beyond an element": (f"@parallel for reduction(+: a[0]); {I} {{ a[0] += 1; a[1] += 1; }}", "outside the part of a"),
    "beyond a moved section": (f"double *p = a + 5; @parallel for reduction(+: p[0:2]); {I} p[2] += 1;", "outside the part of a"),
    "beyond a part of a row": (f"@parallel for reduction(+: c[1][0:5]); {I} c[1][7] += 1;", "outside the part of c"),
    "before the rest": (f"@parallel for reduction(+: a[5:]); {I} a[4] += 1;", "outside the part of a"),
    "the original of a section": (f"double *p = a; @parallel for reduction(+: a[0:9]); {I} {{ a[0] += 1; b[i] = p[5]; }}", "uses the original"),
    "the original of a lastprivate": (f"double *p = &s; @parallel for lastprivate(s); {I} {{ s = i; b[i] = *p; }}", "uses the original"),
    "two reductions at once": (f"@parallel; {{ @for reduction(+: g) nowait; {I} g += 1; @for reduction(*: g); {I} g *= 2; }}", "no barrier"),
    "undeclared reduction": (f"@parallel for reduction(mine: s); {I} s = i;", "mine"),
    "reduction with effects": (f"@declare reduction(r: double: omp_out += g++); //f {SAFE_LOOP}", "declare reduction"),
    "inscan": (f"@parallel for reduction(inscan, +: s); {I} {{ s += a[i]; @scan inclusive(s); b[i] = s; }}", "inscan"),
    "task reduction": (f"@parallel for reduction(task, +: s); {I} s += 1;", "task"),
    "two loops of teams": (f"@teams; {{ @loop; {I} a[i] = 1; @loop; {I} b[i] = a[99 - i]; }}", "no barrier"),
    "teams do not reduce": (f"@teams; @distribute parallel for reduction(+: g); {I} g += i;", "each team"),
    "for in teams": (f"@teams; @for; {I} a[i] = 0;", "`omp for` inside `omp teams`"),
    "barrier in teams": (f"@teams; {{ @distribute; {I} a[i] = 0; @barrier; @distribute; {I} b[i] = a[0]; }}", "omp barrier"),
    "distribute in threads": (f"@parallel; @distribute; {I} a[i] = 0;", "omp distribute"),
    "for in a target": (f"@parallel; @target; @for; {I} a[i] = 0;", "`omp for` inside `omp target`"),
    "critical in targets": (f"@parallel for; {I} {{ @target map(g); @critical; g += 1; }}", "does not hold back"),
    "critical in teams": (f"@teams loop; {I} {{ @critical; g += 1; }}", "omp critical"),
    "critical in lanes": (f"@simd; {I} {{ @critical; g += 1; }}", "omp critical"),
    "ordered lanes of threads": (f"@parallel for simd ordered; {I} {{ @ordered simd; g += 1; }}", "does not hold back"),
    "ordered with no clause": (f"@parallel for; {I} {{ @ordered; g += 1; }}", "`ordered` clause"),
    "ordered in teams of one": (f"@parallel; @parallel for ordered if(0); {I} {{ @ordered; g += 1; }}", "does not hold back"),
    "two ordered loops": (f"@parallel; {{ @for ordered nowait; {I} {{ @ordered; g += 1; }} @for ordered; {I} {{ @ordered; g += 1; }} }}", "no barrier"),
    "bound otherwise": (f"@parallel loop bind(thread); {I} a[i] = 0;", "bind(thread)"),
    "filter of each thread": ("@parallel; { @masked filter(omp_get_thread_num()); g += 1; }", "filter"),
    "filter of no thread": (f"k = 1; @parallel; {{ @masked filter(99); k = 100; @barrier; @for; {I} a[i] = a[i + k]; }}", ""),
    "pointer to one thread's copy": (f"@threadprivate(g); //f double *p = &g; @parallel for; {I} *p += 1;", "pointer"),
    "pointer set by one thread": ("@threadprivate(g); //f double *p; @parallel; { @single; p = &g; *p += 1; }", "pointer"),
    "pointer to an inner thread's": ("@parallel; { double *p; @parallel; { double own; @single; p = &own; *p += 1; } }", "pointer"),
    "threadprivate in teams": (f"@threadprivate(g); //f @teams distribute; {I} g += 1;", "threadprivate g"),
    "default private is blank": (f"k = 100; @parallel for default(private) shared(a); {I} a[i] = a[i + k];", ""),
    "firstprivate among lanes": (f"@parallel for simd firstprivate(b); {I} {{ b[0] = i; a[i] = b[0]; }}", "firstprivate b"),
    "linear that stands still": (f"j = 0; @parallel for linear(j); {I} a[j] = 0;", "linear j"),
    "linear by another step": (f"j = 0; @parallel for linear(j: 2); {I} {{ a[j] = a[j + 1]; j++; }}", "linear j"),
    "bound that changes": ("@parallel for; for (i = 0; i < n; i++) if (i == 5) n = 9;", "bounds of this loop use n"),
    "start that changes": ("@parallel for; for (i = idx[0]; i < 9; i++) idx[i] = 0;", "bounds of this loop use idx"),
    "effect in a clause": (f"k = 100; @parallel for schedule(static, k -= 99); {I} b[i] = 0;", "schedule(k -= 99)"),
    "list of thread counts": (f"@parallel for num_threads(4, 1); {I} g += 1;", "num_threads"),
    "asks for one thread": (f"omp_set_num_threads(1); @parallel for; {I} g += 1;", ""),
    "write that reads": (f"@parallel for; {I} {{ @atomic write; g = g + 1; }}", "omp atomic"),
    "update that reads twice": (f"@parallel for; {I} {{ @atomic; g += g; }}", "omp atomic"),
    "two updates": (f"@parallel for; {I} {{ @atomic; {{ g += 1; g += 2; }} }}", "omp atomic"),
    "label after a pragma": ("@parallel; again: g += 1;", "which statement"),
    "shared allocator": (f"@parallel for private(t) allocate(omp_pteam_mem_alloc: t); {I} t = i;", "allocate"),
    "old value on the device": (f"k = 1; @target data map(to: k); {{ k = 100; @target teams distribute map(to: k); {I} a[i] = a[i + k]; }}", ""),
    "never sent": (f"int o = 1; @declare target(o); //f o = 100; @target teams distribute; {I} a[i] = a[i + o];", ""),
    "global of a helper": (f"int o = 1; int get(void) {{ return o; }} //f o = 100; @target teams distribute; {I} a[i] = a[i + get()];", ""),
    "changed on the device": (f"k = 100; @target data map(to: k); {{ @target map(k); k = 1; k = 100; @target teams distribute map(to: k); {I} a[i] = a[i + k]; }}", ""),
    "sent by an earlier step": (f"k = 100; @target data map(to: k); {J} {{ k = 100; @target teams distribute map(to: k); {I} a[i] = a[i + k]; k = 1; @target update to(k); }}", ""),
    "before a section, by pointer": (f"double *p = a; @parallel for reduction(+: p[1:2]); {I} *p += 1;", "outside the part of a"),
    "effect in a section": (f"k = 0; @target teams distribute map(a[k++:100]); {I} a[i] = 0;", "k++"),
    "default private among lanes": (f"@parallel for simd default(private) shared(a); {I} {{ b[0] = i; a[i] = b[0]; }}", "private b"),
    "allocated only": (f"k = 100; @target teams distribute map(alloc: k); {I} a[i] = a[i + k];", ""),
    "short section": ("@target teams distribute map(a[0:n - 1]); for (i = 0; i < n; i++) a[i] = 0;", "part of a that is mapped"),
    "copies beside threads": (f"@parallel for; {I} {{ @target map(tofrom: a[0:100]); a[i] = 0; }}", ""),
    "update beside threads": (f"@parallel for; {I} {{ a[i] = 0; @target update from(a); }}", "omp target update"),
    "loop at file scope": (f"@parallel for; //f {SAFE_LOOP}", "omp parallel for"),
    "scop at file scope": (f"\n#pragma scop\n//f {SAFE_LOOP}", "scop"),
    "cancel": (f"@parallel for; {I} {{ a[i] = 0; @cancel for; }}", "omp cancel"),
    "tile": (f"@parallel for; @tile sizes(4); {I} a[i] = 0;", "omp parallel for"),
    "unroll": (f"@unroll partial(2); {I} a[i] = 0;", "omp unroll"),
    "imperfect nest": (f"@parallel for collapse(2); {I} {{ a[i] = 0; {J} c[i][j] = 0; }}", "nest"),
    "copyprivate": ("@parallel private(t); { @single copyprivate(t); t = 1; }", "copyprivate"),
    "scope": ("@parallel; @scope private(t); t = 1;", "omp scope"),
    "last metadirective": ("@parallel; { t = 0; @metadirective default(barrier); }", "omp metadirective"),
    "clause of another construct": (f"@simd num_threads(1); {I} a[i] = 0;", "num_threads"),
}  # fmt: skip


@pytest.mark.parametrize("name", SAFE)
def test_a_safe_construct_is_proved(check, name):
    verdict = check(SAFE[name])
    assert verdict.status == "proved", verdict


@pytest.mark.parametrize("name", RACY)
def test_a_race_is_found(check, name):
    verdict = check(RACY[name])
    assert "race" in {finding.rule for finding in verdict.findings}, verdict


@pytest.mark.parametrize("name", UNDECIDED)
def test_what_is_not_modelled_is_named(check, name):
    code, words = UNDECIDED[name]
    verdict = check(code)
    assert verdict.status == "unknown", verdict
    assert "line" in verdict.reason and words in verdict.reason, verdict.reason


def test_a_section_that_other_sizes_decide_is_an_assumption(check):
    verdict = check("@target teams distribute map(a[0:m]); for (i = 0; i < n; i++) a[i] = 0;")
    assert verdict.status == "proved"
    assert any("mapped part of a" in assumption for assumption in verdict.assumptions)
