"""Each construct is modelled, or is named by `unknown`, or is listed as an assumption."""

# Each case reads best on one line.
# ruff: noqa: E501

import pytest

import ordain

FOR = "\n#pragma omp parallel for\nfor (int i = 0; i < 3; i++)"


def loop(body, top="", before="", head="void", name="f"):
    return f"{top}\ndouble a[99], b[99];\nint {name}({head}) {{ {before}{FOR} {{\n{body}\n}}\n}}\n"


def scop(body, top="", before="", after="", head="void"):
    return f"{top}\ndouble a[99], b[99];\nint f({head}) {{ {before}\n#pragma scop\n{body}\n#pragma endscop\n{after}\n}}\n"


def assert_verdict(verdict, status, words):
    assert verdict.status == status, verdict.reason
    said = "; ".join(verdict.assumptions) if status == "proved" else verdict.reason or ""
    assert words in said if words else not (status == "proved" and said)


EITHER = "\na[0] += 1;\n#else\na[i] += 1;\n#endif"
VIEW = "view.p[i] = a[i + 1];"
CALLED = "void k({}) {{\n#pragma scop" + FOR + " {};\n#pragma endscop\n}}\nint main() {{ {} }}"
CHECKS = {
    "a double rounds": (loop("a[(long)(9007199254740992.0 - 1 + i) - 9007199254740991L] = 1;"), "unknown", ""),
    "remainder in #if": (loop("#if -7 % 2 == -1" + EITHER), "unknown", "division in #if"),
    "a header's macro in #if": (loop("#ifndef INT_MAX" + EITHER), "proved", "INT_MAX (line 6) to be defined"),
    # Loops
    "!= already passed": (loop("for (int j = 3; j < 9 && j != i; j++) a[j] += 1;"), "violated", ""),
    "!= ends it early": (loop("for (int j = 4 * i; j < 99 && j != 4 * i + 4; j++) a[j] = 1;"), "proved", ""),
    "!= on a size": (loop("for (int j = 0; j != n; j++) a[i] = 1;", head="int n"), "proved", "not to start past"),
    "!= left by break": (loop("for (int j = 3; j != i; j++) { a[0] += 1; break; }"), "unknown", ""),
    "step of either sign": (loop("for (int j = 5; j < 9 && j > 0; j += i - 3) a[j] = 1;"), "unknown", ""),
    "step of a size": (loop("for (int j = 0; j < 9; j += n) a[i] = 1;", head="int n"), "proved", "step towards"),
    "step with an effect": (loop("int k = 0; for (int j = 0; j < 1; j += (k = 1)) a[i * k] = 1;"), "unknown", ""),
    "work after the step": (loop("for (int j = 0; j < 1; j++, a[i * (1 - j)] = 1);"), "violated", ""),
    "unsigned step wraps": (loop("for (unsigned j = 1; j < 9; j += -1u) a[i * j] = 1;"), "unknown", ""),
    "bound changed outside": (loop("if (k == 1) a[0] = i;", before="int k, go = 1; for (k = 0; k < 9 && go; k++) go = 0;"), "violated", ""),
    "case in dead code": (loop("a[i * k] = 1;", "int k; void g(int x) { switch (x) { if (0) { case 1: k = 0; } } }", "k = 1; g(1);"), "violated", ""),
    "goto into a block": (loop("a[i] = 1;") + f"void g() {{ goto in; if (0) {{ in:;{FOR} a[0] = i; }} }}", "unknown", "goto"),
    # Values
    "unsigned to int": (loop("if ((int) 4294967295u < 0) a[0] = i;"), "violated", ""),
    "byte to signed": (loop("unsigned char c = 200; if ((signed char) c < 0) a[0] = i;"), "violated", ""),
    "long to int": (loop("a[i] = m;", before="int m = n;", head="long n"), "proved", "fit int32_t"),
    "long hexadecimal": (loop("if (-1 < 0xFFFFFFFFL) a[0] = i;"), "violated", ""),
    "type of ?:": (loop("if ((1 ? -1 : 0u) > 0) a[0] = i;"), "violated", ""),
    "enum is unsigned": (loop("enum e x = A; if (x - 1 > 0) a[0] = i;", "enum e { A, B };"), "violated", ""),
    "escapes": (loop("a[i * ('\\n' - 9) * ('\\x41' - '\\100')] = 1;"), "proved", ""),
    "__int128": (loop("if (sizeof(__int128) == 16) a[0] = i;"), "violated", ""),
    "sizeof evaluates": (loop("a[i * k] = 1;", before="int k = 1; double v[2][n]; sizeof(v[k--]);", head="int n"), "violated", ""),
    "volatile": (loop("a[i * k] = 1;", "typedef volatile int V;", "V k = 1;"), "proved", "volatile k"),
    "address in a number": (loop("(*(double **) &x)[i] = a[i + 1];", before="long x = (long) a;"), "unknown", "pointer"),
    # Aliases
    "struct initialiser": (loop(VIEW, "extern double a[]; struct { double *p; } view = {a};"), "unknown", "pointer"),
    "designated": (loop(VIEW, "extern double a[]; struct { int n; double *p; } view = {.p = &a[0]};"), "unknown", "pointer"),
    "table of rows": (loop("r[0][i] = a[i + 1];", "extern double a[]; double *r[] = {a};"), "unknown", "pointer"),
    "static local": (loop(VIEW, before="static struct { double *p; } view = {a};"), "unknown", "pointer"),
    "compound literal": (loop("r[0][i] = a[i + 1];", before="double **r = (double *[]) {a};"), "unknown", "pointer"),
    "field set elsewhere": (loop(VIEW, "struct { double *p; } view;") + "void g() { view.p = a; }", "unknown", "pointer"),
    "field allocated elsewhere": (loop(VIEW, "struct { double *p; } view;") + "void g() { view.p = malloc(8); }", "proved", "alias"),
    "row set elsewhere": (loop("r[i][0] = 1;", "double **r;") + "void g() { r[1] = r[0]; }", "unknown", "pointer"),
    "returned elsewhere": (loop("p[i] = a[i + 1];", "double *p;") + "double *h() { return a; } void g() { p = h(); }", "unknown", "pointer"),
    "set through its address": (loop("p[i] = a[i + 1];", "double *p;") + "void h(double **q) { *q = a; } void g() { h(&p); }", "unknown", "pointer"),
    "rows copied": (loop("r[i][0] = 1;", before="double *s[3] = {a, a, a}, *r[3]; memcpy(r, s, 24);"), "unknown", "pointer"),
    "rows reallocated": (loop("r[i][0] = 1;", before="double **r = malloc(24); r[0] = r[1] = a; r = realloc(r, 32);"), "unknown", "pointer"),
    "scalar only read": (loop("p[i] = *q;", head="double *p, double *q"), "proved", "p, q"),
    "argument is a global": ("double a[9];" + CALLED.format("double *p", "p[i] = a[i + 1]", "k(a);"), "unknown", "global"),
    "argument hides a global": ("double a[9];" + CALLED.format("double *a", "a[i] = 1", "k(a);"), "proved", ""),
    "argument in a struct": ("struct V { double *p; };" + CALLED.format("struct V *v, double *q", "v->p[i] = q[i + 1]", "double x[9]; struct V v = {x}; k(&v, x);"), "unknown", "two pointers"),
    "argument with one row": (CALLED.format("double **r", "r[i][0] = 1", "double x[1], *r[3] = {x, x, x}; k(r);"), "unknown", "rows"),
    # The library
    "second result is shared": (loop("a[i] = frexp(b[i], &e);", before="int e;"), "violated", ""),
    "second result is private": (loop("double s, c; sincos(b[i], &s, &c); a[i] = s;"), "proved", ""),
    "hidden state": (loop("a[i] = rand();"), "unknown", "rand"),
    "errno": (loop("a[i] = errno;"), "unknown", "errno"),
    "%n": (loop("a[i * k] = 1;", before='int k = 1; printf("%n", &k);'), "violated", ""),
    "printing unknown memory": (loop('a[i] = 1; printf("%s", s);', before="char *s = strchr((char *) a, 0);"), "unknown", "pointer"),
    "printing constants": (loop('a[i] = 1; printf(s, i); fprintf(stderr, "x");', before='const char *s = "%d";'), "proved", ""),
    "filling what is not declared": (loop("memset(buffer, 0, 8);"), "unknown", "pointer"),
    "filling a struct": (loop("if (i == 0) memset(p, 0, 99); else p[i].x = 1;", "struct S { int x; };", head="struct S *p"), "unknown", ""),
    "realloc frees": (loop("if (i == 0) realloc(p, 8); else p[i] = 1;", head="double *p"), "unknown", ""),
    "redefined": (loop("sqrt(1);", "double g; double sqrt(double x) { return g = x; }"), "violated", ""),
    "thread": (loop("a[i] = 1;", "void *work(void *);", "pthread_create(0, 0, work, 0);"), "unknown", "pthread_create"),
    "setjmp": (loop("a[i] = 1;", before="setjmp(0);"), "unknown", "setjmp"),
    "callback": (loop("a[i] = 1;", "void work(void) {}", "spawn(work);"), "proved", "not to run work"),
    "pointer across a call": (loop("p[i] = a[i + 1];", "double *p;", "p = b; setup();"), "proved", "setup is assumed not to change p"),
    "table across a call": (loop("a[t[i]] = 1;", "int t[] = {0, 1, 2};", "setup();", name="main"), "proved", "not to change t"),
    "struct of another file": (loop("a[i * s.k] = 1;", "struct { int k; } s = {1};"), "violated", ""),
    "static across a call": (loop("a[i * k] = 1;", "static int k; void reset(void) { k = 0; }", "k = 1; ext();"), "proved", "ext is assumed not to change k"),
    "filling past a field": (loop("a[i * s.k] = 1;", before="struct { int j, k; } s = {1, 1}; memset(&s.j, 0, 8);"), "violated", ""),
    "filling one field": (loop("memset(&s[i].j, 0, sizeof(int));", "struct { int j, k; } s[3];"), "proved", ""),
    "aliases through a function pointer": (loop("p[i] = q[i + 1];", head="double *p, double *q") + "int main() { int (*h)() = f; h(a, a); }", "unknown", "two pointers"),
    "new memory that is kept": (loop("r[0][i] = p[i + 1];", "double *p; double *g() { return p = malloc(99); }", "double *r[1]; r[0] = g();"), "unknown", "pointer"),
    "max from elsewhere": (loop("a[i * max(0, 1)] = 1;", "int max(int, int);"), "proved", "max is assumed"),
    "static starts at 0": (loop("a[i * !k] = 1;", "static int k;"), "proved", ""),
    "global starts at 0": (loop("a[i * !k] = 1;", "int k;", name="main"), "proved", ""),
    "declared twice": (loop("if (k) a[0] = i;", "int k = 1; int k;", name="main"), "violated", ""),
    "rounded to double": (loop("a[i * k] = 1;", before="int k = (double) 9007199254740993L - 9007199254740992L;"), "violated", ""),
    # Attributes
    **{word: (loop("a[i] = 1;", f"int x __attribute__((aligned(8), {word}));"), "unknown", f"line 1: the attribute {word.strip('_').split('(')[0]}")
       for word in ('alias("a")', "cleanup(g)", "constructor", "__weak__", "vector_size(16)", "mode(QI)", "novel")},
    "packed enum": (loop("a[i] = 1;", "enum __attribute__((packed)) e { A };"), "unknown", "packed"),
    "harmless": (loop("a[i] = 1;", 'struct __attribute__((packed, aligned(2 * (4)))) s { int x; };\nvoid g() __attribute__((target("avx"), __noinline__));'), "proved", ""),
    # The preprocessor
    "NDEBUG": (loop("if (i < n) a[0] += 1;", "#define NDEBUG\n#include <assert.h>", "assert(n < 2);", "int n"), "violated", ""),
    "NDEBUG drops effects": (loop("a[i * k] = 1;", "#define NDEBUG\n#include <assert.h>", "int k = 0; assert(++k);"), "violated", ""),
    "assert": (loop("if (i < n) a[0] += 1;", "#include <assert.h>", "assert(n < 2);", "int n"), "proved", "assert at line 3"),
    "idle assert": (loop("a[i] = 1;", "#include <assert.h>", "assert(n < 2);", "int n"), "proved", ""),
    "#ifdef": (loop("#ifdef __GNUC__" + EITHER), "proved", "__GNUC__ (line 6)"),
    "#if": (loop("#if LEVEL > 1 || defined(FAST)" + EITHER), "proved", "FAST (line 6), LEVEL (line 6)"),
    "#elif": (loop("#if 0\n#elif WIDE(2)" + EITHER), "proved", "WIDE (line 7)"),
    "#elifdef": (loop("#if 0\n#elifdef X" + EITHER, "#define X"), "violated", ""),
    "__has_include": (loop("#if __has_include(<omp.h>)" + EITHER), "proved", "__has_include(<omp.h>)"),
    "version": (loop("#if _OPENMP > 201800" + EITHER), "proved", "_OPENMP (line 6) to be 201511"),
    "guards and defaults": (loop("a[i] = N;", "#ifndef _K_H\n#define _K_H\n#ifndef N\n#define N 1\n#endif\n#ifdef __cplusplus\n#endif\n#endif"), "proved", ""),
    "a system's default": (loop("a[i] = 1;", "#ifndef PATH_MAX\n#define PATH_MAX 1\n#endif"), "proved", "PATH_MAX"),
    "a default with an #else": (loop("#ifndef W\n#define W\n#if 1\n#endif\na[i] = 1;\n#else\na[0] = i;\n#endif"), "proved", "W (line 6)"),
    "__LINE__ after #line": (loop("a[i] = __LINE__;", "#line 100"), "unknown", "line 1: #line"),
    "absent header": (loop("a[i] = 1;", "#include <config.h>\n#include <sys/time.h>"), "proved", "<config.h> (line 1)"),
    "#include_next": (loop("a[i] = 1;", "#include_next <x.h>"), "unknown", "line 1: #include_next"),
    "pop_macro": (loop("a[i] = 1;", '#pragma pop_macro("i")'), "unknown", "pop_macro"),
    "#line": (loop("a[i] = rand();", "#line 100"), "unknown", "line 6"),
    "spliced comment": (loop("int k = 0; // \\\nk = i;\na[k] = 1;"), "violated", ""),
    "spliced word": (loop("#ifdef X\\\nY" + EITHER, "#define XY"), "violated", ""),
    "digraphs": (loop("%:if 0\n%:else\n<% a<:0:> = i; %>\n%:endif"), "violated", ""),
    "trigraph": (loop("a??(i??) = 1; // ??/\n;"), "unknown", "trigraph"),
}  # fmt: skip


@pytest.mark.parametrize("name", CHECKS)
def test_check(name, tmp_path):
    text, status, words = CHECKS[name]
    (tmp_path / "k.c").write_text(text)
    assert_verdict(ordain.check(tmp_path / "k.c", certify=False), status, words)


def test_ndebug_from_the_command_line(tmp_path):
    (tmp_path / "k.c").write_text(CHECKS["assert"][0])
    assert ordain.check(tmp_path / "k.c", defines={"NDEBUG": 1}).status == "violated"


UP, DOWN = "for (int i = 0; i < 9; i++)", "for (int i = 8; i >= 0; i--)"
NEST = UP + " for (k = 0; k < i; k++) a[9 * i + k] = 1;"
LATER = "\n#pragma scop\nb[k] = 1;\n#pragma endscop"
ORDERS = {
    "returned": (scop(NEST, before="int k;", after="return k;"), "unknown", "k is read after its loop"),
    "perhaps set again": (scop(NEST, before="int k;", after="if (n) k = 0; return k;", head="int n"), "unknown", "k is read after its loop"),
    "set again": (scop(NEST, before="int k;", after="for (k = 0; k < 2; k++) b[k] = 0; return k;"), "proved", ""),
    "read by a later region": (scop(NEST, before="int k;", after=LATER), "unknown", "k is read after its loop"),
    "read in the next round": (scop(NEST, before="int k = 0; for (int t = 0; t < 2; t++) { b[t] = k;", after="}"), "unknown", "k is read after its loop"),
    "address taken": (scop(NEST, before="int k;", after="show(&k);"), "unknown", "address of the counter k"),
    "global": (scop(NEST, "int k;"), "proved", "leave in k"),
    "global that the caller reads": (scop(NEST, "int k;") + "int main() { f(); return k; }", "unknown", "k is read after its loop"),
    "helper": (scop(UP + " { k = i; a[k] = 1; }", before="int k;", after="return k;"), "violated", ""),
    "helper of a later region": (scop(UP + " { k = i; a[k] = 1; }", before="int k;", after=LATER), "violated", ""),
    "field of a struct that is copied": (scop(UP + " { s.k = i; a[s.k] = 1; }", before="struct { int k; } s, t;", after="t = s; return t.k;"), "violated", ""),
    "in a block expression": (scop(UP + " { k = i; a[k] = 1; }", before="int k;", after="return ({ k; });"), "violated", ""),
    "read in the region": (scop(NEST + " b[0] = k;", before="int k;"), "violated", ""),
    "set in a header": (scop(UP + " for (k = 0, *q = i; k < 1; k++) a[i] = 1;", before="int k;", head="int *q"), "violated", ""),
    "atomic store": (scop(UP + " x = i;", "_Atomic int x;"), "unknown", "protected writes to x"),
    "volatile": (scop(UP + " p[i] = 1;", head="volatile int *p"), "unknown", "volatile p"),
    "cast to volatile": (scop(UP + " ((volatile double *) a)[i] = 1;"), "unknown", "volatile a"),
    "clock": (scop(UP + " a[i] = clock();"), "unknown", "clock"),
}  # fmt: skip


@pytest.mark.parametrize("name", ORDERS)
def test_a_new_order(name, tmp_path):
    text, status, words = ORDERS[name]
    before, after = tmp_path / "before.c", tmp_path / "after.c"
    before.write_text(text)
    after.write_text(text.replace(UP, DOWN))
    assert_verdict(ordain.legal(before, apply="reverse(i)", certify=False), status, words)
    assert ordain.legal_many(before, ["reverse(i)"])[0].status == status
    if name != "global that the caller reads":  # of two versions, only the regions' functions are run
        assert (ordain.legal(before, after, certify=False).status == "proved") == (status == "proved")


def test_a_counter_that_is_read_later_is_no_obstacle_to_check_or_to_the_same_value(tmp_path):
    before, after = tmp_path / "before.c", tmp_path / "after.c"
    before.write_text(text := scop("for (k = 0; k < 9; k++) a[k] = 1;", before="int k;", after="return k;"))
    after.write_text(text.replace("a[k]", "a[8 - k]"))
    assert ordain.check(before).status == ordain.legal(before, after).status == "proved"


DIFFERENT = {
    "sign of zero": (scop(UP + " a[i] = @b[i];"), "-", "0 - "),
    "minus zero": (scop(UP + " a[i] = @0.0;"), "-", "0 - "),
    "type of the other side": (scop(UP + " a[i] = (1 ? c[i] : @) / 2;", "int c[9];"), "0", "0.0"),
    "sign of the other side": (scop(UP + " a[i] = 1 ? c[i] : @;", "int c[9];"), "0", "0u"),
    "a static that hides a global": (scop(UP + " a[i] = 1;", before="@"), "", "static double a[99];"),
    "typedef used later": (scop(UP + " a[i] = 1;", "typedef @ T;", after="return (T)b[0];"), "char", "long"),
    "extent used later": (scop(UP + " a[i] = 1;", before="char w[@];", after="return sizeof w;"), "2", "3"),
    "scope": (scop(UP + " a[i] = s;", before="double s = 0; { @ s = 1; }"), "", "double s;"),
    "callee's result": (scop(UP + " a[i] = 1;", "@ h(int z) { return z; }", after="return h(300);"), "int", "char"),
    "callee's parameters": (scop(UP + " a[i] = 1;", "int h(@) { return z; }", after="return h(1, 2);", head="int n"), "int n, int z", "int z, int n"),
    "size of a struct": (scop(UP + " a[i] = sizeof(T);", "typedef struct { @ x; } T;"), "int", "long"),
    "order of fields": (scop(UP + " a[i] = s[i].x;", "struct S { double @; };", head="struct S *s"), "x, y", "y, x"),
    "stored pointer": (scop(UP + " r[i] = @;", "double *r[9];"), "i ? a : 0", "a"),
    "allocator": (scop(UP + " { double *t = @; a[i] = t[0]; }"), "calloc(1, 8)", "malloc(8)"),
    "designator": (scop(UP + " { double t[2] = {[@] = 1}; a[i] = t[0]; }"), "0", "1"),
    "punned read": (scop(UP + " a[i] = ((@ *) c)[i];", "int c[9];"), "int", "float"),
    "punned write": (scop(UP + " ((@ *) c)[i] = 1;", "int c[9];"), "int", "float"),
}  # fmt: skip


@pytest.mark.parametrize("name", DIFFERENT)
def test_versions_that_compute_something_else(name, tmp_path):
    text, *parts = DIFFERENT[name]
    paths = [tmp_path / "before.c", tmp_path / "after.c"]
    for path, part in zip(paths, parts):
        path.write_text(text.replace("@", part))
    assert ordain.legal(*paths, certify=False).status != "proved"


NEVER = "`b[0] = 1` runs at no size"
DROPPED = {
    "if (0)": (loop("a[i] = 1; if (0) b[0] = 1;"), f"line 6: {NEVER}"),
    "else of a constant": (loop("if (on) a[i] = 1; else { b[0] = 1; }", before="int on = 1;"), NEVER),
    "while (0)": (loop("a[i] = 1; while (0) b[0] = 1;"), NEVER),
    "an empty range": (loop("a[i] = 1; for (int j = 3; j < 3; j++) b[0] = 1;"), "runs at no size"),
    "after continue": (loop("a[i] = 1; continue; b[0] = 1;"), NEVER),
    "a declaration": (loop("a[i] = 1; continue; double t = b[0]++;"), "`double t = b[0]++` runs at no size"),
    "in a callee": (loop("g(i, 0);", top="void g(int i, int on) { a[i] = 1; if (on) b[0] = 1; }"), NEVER),
    "a whole construct": (loop("a[i] = 1;", before=f"if (0) {{ {FOR} b[0] = 1; }}"), "`#pragma omp parallel for` runs at no size"),
    "in a scop": (scop("a[0] = 1; if (sizeof(long) == 4) b[0] = 1;"), NEVER),
    "run by another call": (loop("g(i, 0); g(i, 1);", top="void g(int i, int on) { if (on) a[i] = 1; }"), ""),
    "outside the regions": (loop("a[i] = 1;", before="if (0) b[0] = 1;"), ""),
    "only a jump": (loop("a[i] = 1; if (0) continue;"), ""),
}  # fmt: skip


@pytest.mark.parametrize("name", DROPPED)
def test_work_that_constants_rule_out_is_named(tmp_path, name):
    code, words = DROPPED[name]
    (tmp_path / "k.c").write_text(code)
    assert_verdict(ordain.check(tmp_path / "k.c", certify=False), "proved", words)
