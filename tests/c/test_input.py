"""The preprocessor, scop regions, and files that are malformed."""

# Each case reads best on one line.
# ruff: noqa: E501

import random
import re
from pathlib import Path

import pytest

import ordain
from ordain.model import terms
from ordain.readers.c import read_c
from ordain.readers.load import load

EXAMPLES = sorted((Path(__file__).parents[2] / "examples" / "c").glob("*.c"))
SHIFT = "double a[99];\nvoid f(void) {\n#pragma omp parallel for\nfor (int i = 0; i < N; i++)\n a[i] = a[i + 8];\n}\n"


@pytest.fixture
def file(tmp_path):
    def written(text, name="k.c"):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return path

    return written


def scop(body, head="int n, int m, double a[n][m], double *b", tail=""):
    return f"void f({head}) {{\nint i, j; double s, t;\n#pragma scop\n{body}\n#pragma endscop\n}}\n{tail}"


def test_macros_come_from_headers_and_the_command_line(file, tmp_path):
    file("#define N 8\n", "include/size.h")
    path = file("#include <stdio.h>\n#include <size.h>\n" + SHIFT)
    assert ordain.check(path, include_dirs=tmp_path / "include").status == "proved"
    assert ordain.check(path, include_dirs=tmp_path / "include", defines={"N": 9}).status == "violated"
    assert ordain.check(path).findings[0].params == {"N": 9}  # undeclared, it is a parameter


def test_macros_expand_in_pragmas_and_do_not_join_operators(file):
    text = (
        "#define W 4\n#define BACK -4\ndouble a[99];\nvoid f() {\n#pragma omp simd \\\n safelen(W) // lanes\n"
    )
    assert ordain.check(file(text + "for (int i = 0; i < 50; i++) a[i-BACK] = a[i];\n}")).status == "proved"


@pytest.mark.parametrize(
    "encode",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace("größe", "a").replace("double", "/* é\f */ double").encode("latin-1"),
    ],
)
def test_lines_and_names_are_the_users_own(file, encode):
    text = "/* two\nlines */\n#define LONG \\\n 1\n" + SHIFT.replace("a[", "größe[")
    (finding,) = ordain.check(file(encode(text))).findings
    assert [instance.line for instance in finding.instances] == [9, 9]
    assert finding.element.buffer in ("größe", "a")


def test_types_of_absent_system_headers_and_gnu_words_parse(file):
    text = "#include <mpi.h>\nstatic __inline__ uint8_t g(MPI_Comm c, foo_t *__restrict__ p) __attribute__((pure));\n"
    assert ordain.check(file(text + SHIFT), defines={"N": 8}).status == "proved"


def test_a_scop_has_its_statements_scalars_and_reductions(file):
    body = """for (i = n - 1; i >= 0; i -= 2) {
        s = t = 0;
        for (j = max(0, i - 3); j < (i < m ? i : m); j++) s += sqrt(a[i][j]);
        b[i] = s > t ? s : t;
        s += s;
    }"""
    program = read_c(file(scop(body)))
    assert (program.params, program.gaps) == (("n", "m"), ())
    assert [(s.name, s.line, s.variables, s.body.reduction) for s in program.statements] == [
        ("S0", 5, ("i",), ""), ("S1", 6, ("i", "j"), "+"), ("S2", 7, ("i",), ""), ("S3", 8, ("i",), ""),
    ]  # fmt: skip
    assert [(a.mode, a.array) for a in program.statements[0].accesses] == [("write", "t"), ("write", "s")]
    points = [(i, j) for i in range(-2, 9) for j in range(-2, 9)]
    inside = [
        p
        for p in points
        if terms.substitute(program.statements[1].domain, {"n": 7, "m": 5, "i": p[0], "j": p[1]})
    ]
    assert inside == [(2, 0), (2, 1), (4, 1), (4, 2), (4, 3), (6, 3), (6, 4)]


def test_a_dependence_runs_from_the_end_of_one_row_into_the_next(file):
    nest = "for (i = 0; i < n; i++) for (j = 0; j < {}; j++) a[i][j] = a[i][j + 1];"
    assert ordain.legal(file(scop(nest.format("m - 1"))), apply="parallel(i)").status == "proved"
    assert ordain.legal(file(scop(nest.format("m"))), apply="parallel(i)").status == "violated"


@pytest.mark.parametrize(("passed", "status"), [(100, "proved"), (101, "violated")])
def test_a_size_is_taken_to_fit_its_row_unless_the_file_passes_more(file, passed, status):
    nest = "for (i = 0; i < 9; i++) for (j = 0; j < m; j++) a[i][j] = 0;"
    text = scop(nest, "int m, double a[][100]", f"double x[10][100]; int main() {{ f({passed}, x); }}")
    verdict = ordain.legal(file(text), apply="parallel(i)")
    assert verdict.status == status
    assert any("m <= 100" in note for note in verdict.assumptions) == (status == "proved")


def test_a_call_that_aliases_a_scops_arguments_forbids_a_proof(file):
    text = scop(
        "for (i = 0; i < 9; i++) a[i] = b[i];",
        "double *a, double *b",
        "double x[10]; int main() { f(x, x + 1); }",
    )
    assert "line 7" in ordain.legal(file(text), apply="reverse(i)").reason


@pytest.mark.parametrize(
    "body",
    ["if (b[i] > 0) break; b[i] = 0;", "while (b[i] > 1) b[i] /= 2;", 'printf("%d", i);', "if (b[i] > 0) return;",
     "update(b, i);", "switch (i) { case 0: b[i] = 0; }"],
)  # fmt: skip
def test_other_constructs_in_a_scop_are_unknown_with_their_line(file, body):
    verdict = ordain.legal(
        file(scop(f"for (i = 0; i < n; i++) {{ b[i] = 1; {body} }}")), apply="unroll(i, 2)"
    )
    assert (verdict.status, "line 4" in verdict.reason) == ("unknown", True)


def test_no_step_moves_work_past_code_between_regions(file):
    loop = "#pragma omp parallel for\nfor (int {0} = 0; {0} < n; {0}++) a[{0}] += 1;\n"
    text = f"void f(int n, double *a) {{\n{loop.format('i')}a[0] = a[1];\n{loop.format('j')}}}"
    assert (
        ordain.legal(file(text), schedule="{ S0[i] -> [0, i]; S1[j] -> [1, j]; outside0[] -> [2, 0] }").status
        == "unknown"
    )
    assert ordain.check(file(text)).status == "proved"


BAD = {
    "syntax": ("void f() {\nint x = ;\n}", 2, "parsed"),
    "an operator is no type": ("void f(_Complex double z) {\n{ __real__ z = 1; }\n}", 2, "parsed"),
    "missing header": ("#include <polybench.h>\nvoid f(DATA POLY(a, 1)) {\n}", 2, "-I"),
    "error directive": ("\n#error no size\n", 2, "no size"),
    "open if": ("\n#if 1\nint x;\n", 2, "nterminated"),
    "empty define": ("\n\n#define\n", 3, "malformed"),
    "includes itself": ('#include "k.c"\n', 1, "nest"),
    "macro bomb": ("".join(f"#define m{k} m{k + 1} m{k + 1}\n" for k in range(40)) + "m0\n", 40, "tokens"),
    "open scop": ("void f() {\n#pragma scop\n;\n}", 2, "endscop"),
    "dangling pragma": ("void f() {\n#pragma omp parallel for\n}", 2, "no statement"),
    "open clause": ("void f() {\n#pragma omp parallel private(x\n;\n}", 2, "not closed"),
    "undeclared": ("void f() {\n#pragma omp parallel private(x)\n;\n}", 2, "no variable"),
    "collapse": ("void f(int n) {\n#pragma omp simd collapse(n)\nfor (int i = 0; i < n; i++);\n}", 2, "constant"),
    "long sum": ("void f() {\nint x = " + "1 + " * 300 + "1;\n}", 2, "nests"),
    "deep brackets": ("int x = " + "(" * 5000 + "1" + ")" * 5000 + ";", 0, "nests"),
}  # fmt: skip


@pytest.mark.parametrize("name", BAD)
def test_bad_input_is_refused_at_its_line(file, name):
    text, line, words = BAD[name]
    with pytest.raises(ordain.InputError, match=words) as caught:
        read_c(file(text))
    assert caught.value.position.line == line


def mutated(text, rng):
    words = re.findall(r"\w+|\s+|.", text)
    spare = [
        *words,
        "*",
        "&",
        "(",
        ")",
        "[",
        "]",
        "->",
        "0",
        "#",
        "break;",
        "struct",
        "sizeof",
        "?",
        ":",
        ",",
        '"',
    ]
    for _ in range(rng.randint(1, 2)):
        at = rng.choice([k for k, word in enumerate(words) if not word.isspace()])
        alike = [word for word in spare if word[0].isalnum() == words[at][0].isalnum()]
        words[at : at + rng.choice([0, 1, 1, 1, 2])] = [rng.choice(alike)] * rng.choice([0, 1, 1, 1])
    return "".join(words)


def test_mutated_files_load_or_are_refused(file):
    rng, loaded = random.Random(0), 0
    for _ in range(200):
        try:
            loaded += bool(read_c(file(mutated(rng.choice(EXAMPLES).read_text(), rng))).statements)
        except (ordain.InputError, ordain.UndecidedError):
            continue
    assert 20 < loaded < 200


def test_a_statement_knows_the_calls_that_lead_to_it(tmp_path):
    text = "double a[9];\nvoid g(int i) { a[i] = 1; }\nvoid f() {\n#pragma scop\ng(2);\n#pragma endscop\n}"
    (tmp_path / "k.c").write_text(text)
    assert [s.calls for s in load(tmp_path / "k.c").statements] == [(("g", 5),)]
