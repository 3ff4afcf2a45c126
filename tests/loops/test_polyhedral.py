"""JSCoP, OpenScop, isl relations and schedule trees, well formed and not."""

import contextlib
import json
import os
import random
import re
from pathlib import Path

import pytest

import ordain

EXAMPLES = Path(__file__).parents[2] / "examples" / "loops"
BLUR, ROWS, SUM, TREE = (EXAMPLES / name for name in ("blur.py", "rows.jscop", "sum.scop", "blur.tree"))
ROUNDS = int(os.environ.get("ORDAIN_SEEDS", 30)) * 3
TIMES = "-> [i0, i1] }"
SCATTERING = "0  -1  1  0  0"


@pytest.fixture
def edited(tmp_path):
    def write(original, *changes):
        text = original.read_text()
        for old, new in zip(changes[::2], changes[1::2]):
            assert old in text
            text = text.replace(old, new)
        (path := tmp_path / f"edited{len(list(tmp_path.iterdir()))}{original.suffix}").write_text(text)
        return path

    return write


def rules(verdict):
    return sorted({finding.rule for finding in verdict.findings})


@pytest.mark.parametrize(
    ("times", "broken"),
    [
        ("-> [i0] }", []),
        ("-> [i0 + i1, i0] }", []),
        ("-> [i0] : i1 < 2; Stmt_body[i0, i1] -> [i0, 0, 7] : i1 >= 2 }", []),
        ("-> [i1, i0] }", ["broken_dependence"]),
        ("-> [] }", ["broken_dependence"]),
        ("-> [i0, i1] : i1 != 5 }", ["lost_instance"]),
        ("-> [i0, t] : 0 <= t < 2 }", ["repeated_instance"]),
    ],
)
def test_jscop_schedules(edited, times, broken):
    verdict = ordain.legal(ROWS, edited(ROWS, TIMES, times))
    assert (rules(verdict), bool(verdict), verdict.certified) == (broken, not broken, True)


@pytest.mark.parametrize(
    ("original", "old", "new", "reason"),
    [
        (ROWS, "i1 + 1]", "i1]", "accesses of Stmt_body to MemRef_A differ"),
        (ROWS, '"read"', '"write"', "accesses"),
        (ROWS, "n >= 0", "n >= 1", "contexts differ"),
        (ROWS, "0 < i0", "0 <= i0", "domains of Stmt_body differ"),
        (ROWS, "0 < i0", "1 < i0", "domains of Stmt_body differ"),
        (ROWS, "Stmt_body", "Stmt_other", "statements differ"),
        (ROWS, '"*", "n"', '"*", "7"', "shape or type of MemRef_A"),
        (ROWS, "double", "float", "shape or type of MemRef_A"),
        (SUM, "s += i", "s += 2 * i", "bodies of S1 differ"),
        (SUM, "1 s", "1 r", "accesses"),
        (SUM, "\nN\n", "\nK\n", "parameters differ"),
    ],
)
def test_a_pair_that_changes_more_than_the_order_is_not_proved(edited, original, old, new, reason):
    verdict = ordain.legal(original, edited(original, old, new))
    assert not verdict and reason in verdict.reason


@pytest.mark.parametrize(
    ("original", "old", "new", "message"),
    [
        (ROWS, '"accesses"', '"acesses"', "accesses"),
        (ROWS, '"read"', '"load"', "kind"),
        (ROWS, '"name": "rows",', '"context": "{ : }",', "same key twice"),
        (ROWS, TIMES, TIMES + " junk", "after the closing brace"),
        (ROWS, "{ Stmt_body[i0, i1] -> [", "{ Stmt_body[i0, i1, i2] -> [", "2 coordinates"),
        (ROWS, "{ Stmt_body[i0, i1] -> [", "{ Other[i0, i1] -> [", "must start from"),
        (ROWS, "MemRef_A[i0, i1]", "MemRef_A[i0]", "subscripts"),
        (ROWS, "MemRef_A[i0, i1]", "[i0, i1]", "named array"),
        (ROWS, "{ : n >= 0 }", "{ [n] }", "parameter values"),
        (ROWS, "n >= 0", "n < n", "with a member"),
        (ROWS, TIMES, "-> [i0, i1] : i1 > 0 }", "exactly one time"),
        (SUM, "2 4 1 0 0 1", "2 5 1 0 0 1", r"scop:13: expected six counts"),
        (SUM, "1  -1  1 -1", "1  -1  1", r"scop:16: a row"),
        (SUM, "1  -1  1 -1", "2  -1  1 -1", "0 or 1"),
        (SUM, "\nN\n", "\n2N\n", "parameter names"),
        (SUM, "READ", "REED", "expected DOMAIN"),
        (SUM, "</body>", "", "never closed"),
        (SUM, "</OpenScop>", "", "no more"),
        (SUM, "0  -1  0  0  1", "0  -1  1  0  1", "array's number"),
    ],
)
def test_malformed_files_are_refused(edited, original, old, new, message):
    with pytest.raises(ordain.InputError, match=message):
        ordain.deps(edited(original, old, new))


def test_a_file_whose_conflicts_share_a_time_proves_nothing(edited):
    tied = edited(ROWS, TIMES, "-> [0] }")
    assert ordain.legal(tied, ROWS).status == ordain.check(tied).status == "unknown"


def test_every_command_reads_these_files_whatever_they_are_called(tmp_path):
    for original in (ROWS, SUM):
        (path := tmp_path / "input").write_bytes(
            b"\xef\xbb\xbf" + original.read_bytes().replace(b"\n", b"\r\n")
        )
        assert ordain.check(path) and ordain.legal(original, path) and ordain.deps(path).memory


def test_definitions_apply_to_a_pair():
    pair = ROWS, EXAMPLES / "rows.jscop.interchanged"
    assert [bool(ordain.legal(*pair, defines={"n": n})) for n in (2, 3)] == [True, False]


def test_openscop_reductions_may_writes_and_loop_directives(edited):
    reverse = edited(SUM, SCATTERING, "0  -1 -1  0  0")
    assert not ordain.legal(SUM, reverse) and ordain.legal(SUM, reverse, reductions=True)
    assert ordain.legal(edited(SUM, "WRITE", "MAY_WRITE"), apply="reverse(i)").status == "unknown"
    for iterator, directive, status in (("t1", 1, "violated"), ("t1", 0, "proved"), ("t9", 4, "unknown")):
        loop = f"<loop>\n1\n{iterator}\n1\n1\n(null)\n{directive}\n</loop>\n</OpenScop>"
        assert ordain.legal(SUM, edited(SUM, "</OpenScop>", loop)).status == status


def test_openscop_local_dimensions(edited):
    rows = "2 4 1 0 0 1\n# e/i  i  N  1\n   1   1  0  0\n   1  -1  1 -1"
    even = edited(SUM, rows, "3 5 1 0 1 1\n1 1 0 0 0\n1 -1 0 1 -1\n0 1 -2 0 0")
    assert ordain.legal(even, apply="reverse(i)").findings[0].params == {"N": 3}


def test_several_regions_run_in_sequence(edited, tmp_path):
    reverse = edited(SUM, SCATTERING, "0  -1 -1  0  0")
    (before := tmp_path / "before.scop").write_text(SUM.read_text() * 2)
    (after := tmp_path / "after.scop").write_text(SUM.read_text() + reverse.read_text())
    assert {i.stage for finding in ordain.legal(before, after).findings for i in finding.instances} == {"S2"}


@pytest.mark.parametrize(
    ("old", "new", "broken"),
    [
        ("", "", []),
        ("j + 1", "j", ["broken_dependence"]),
        ("sequence", "set", ["broken_dependence"]),
        ("0 <= j < N", "1 <= j < N", ["lost_instance"]),
        ('    - filter: "{ S1[j] }"', '    - filter: "{ S1[j] : j < 9 }"', ["lost_instance"]),
        (
            '    - filter: "{ S1[j] }"',
            '    - filter: "{ S1[j] }"\n    - filter: "{ S1[0] }"',
            ["repeated_instance"],
        ),
        ("  child:\n    seq", "  coincident: [ 1 ]\n  child:\n    seq", []),
    ],
)
def test_schedule_trees(edited, old, new, broken):
    verdict = ordain.legal(BLUR, schedule=edited(TREE, old, new).read_text())
    assert (rules(verdict), bool(verdict)) == (broken, not broken)
    assert bool(verdict.assumptions) == ("coincident" in new)


def test_a_mark_makes_the_band_below_it_parallel():
    band = '{ schedule: "[{ Stmt_body[i, j] -> [(%s)] }]", child: %s }'
    tree = '{ domain: "{ Stmt_body[i, j] }", child: %s }'
    marked = '{ mark: "parallel", child: %s }'
    inner = '{ schedule: "[{ Stmt_body[i, j] -> [(j)] }]" }'
    assert ordain.legal(ROWS, schedule=tree % (band % ("i", marked % inner)))
    assert not ordain.legal(ROWS, schedule=tree % (marked % (band % ("i", inner))))


@pytest.mark.parametrize(
    ("schedule", "message"),
    [
        ("{ S9[i] -> [i] }", "no statement 'S9'"),
        ("{ S0[i, j] -> [i] }", r"S0 is S0\[i\]"),
        ("[K] -> { S0[i] -> [K] }", "no parameter 'K'"),
        ("{ S0[i] }", "maps instances to times"),
        ("{ S0[i] -> [i * i] }", "isl notation"),
        ("missing.tree", "neither a file"),
        ('domain: "{ S0[i] }"\nchild:\n  shedule: "[]"', "not a schedule tree"),
        ('{ domain: "{ S0[i]; S1[j] }" } { sequence: [] }', "schedule tree"),
        ('{ domain: "{ S0[i] }", ' + 'child: { mark: "m", ' * 5000, "at most"),
    ],
)
def test_bad_schedules_are_refused(schedule, message):
    with pytest.raises(ordain.InputError, match=message):
        ordain.legal(BLUR, schedule=schedule)


def mutated(text, rng):
    words = re.findall(r"\s+|\w+|.", text)
    for _ in range(rng.randint(1, 3)):
        k = rng.randrange(len(words))
        odd = [
            "",
            "0",
            "1",
            "-1",
            "2",
            "9" * 25,
            "é",
            "\0",
            "[",
            "}",
            '"',
            ";",
            "\n",
            "false",
            "/2",
            "=",
            ".",
        ]
        words[k] = rng.choice([rng.choice(odd), rng.choice(words), words[k] * 2])
    return "".join(words)


@pytest.mark.parametrize("original", [ROWS, SUM])
def test_mutated_files_give_a_verdict_or_an_error(original, tmp_path):
    rng, path = random.Random(0), tmp_path / original.name
    for _ in range(ROUNDS):
        path.write_text(mutated(original.read_text(), rng))
        for pair in ((original, path), (path, original)):
            with contextlib.suppress(ordain.InputError):
                assert ordain.legal(*pair, certify=False).status


@pytest.mark.parametrize(
    ("how", "text"),
    [
        (
            "apply",
            "shift(j, N - 1); fuse(i, S1.j); tile(i=4); skew(i, i_tile, 2); vectorize(i, 2); distribute(i)",
        ),
        ("schedule", "[N] -> { S0[i] -> [floor(i/2), i, 0]; S1[j] -> [j + 1, 1] : j < N }"),
        ("schedule", TREE.read_text()),
    ],
)
def test_mutated_orders_give_a_verdict_or_an_error(how, text):
    rng, start = random.Random(0), ordain.Schedule(BLUR)
    for _ in range(ROUNDS):
        with contextlib.suppress(ordain.InputError):
            assert ordain.legal(start, certify=False, loops=True, **{how: mutated(text, rng)}).status


@pytest.mark.parametrize(
    ("body", "status"),
    [
        ("s = s + i * (i - 1);", "proved"),
        ("s = s * (i + 1);", "proved"),
        ("s = s * i + 1;", "violated"),
        ("s = s + i > 2 ? 1 : 0;", "violated"),
        ("s = s + s;", "violated"),
        ("s = s2 + i;", "violated"),
    ],
)
def test_a_body_that_spells_out_its_reduction(edited, body, status):
    assert ordain.legal(edited(SUM, "s += i;", body), apply="parallel(i)", reductions=True).status == status


def test_endless_loops_have_a_verdict_and_are_not_printed():
    verdict = ordain.legal(BLUR, schedule="{ S0[i] -> [0, t] : t >= i; S1[j] -> [1, j] }", loops=True)
    assert [finding.rule for finding in verdict.findings] == ["repeated_instance"] and verdict.loops is None


def test_a_test_with_no_time_is_printed_ahead_of_what_it_decides(source):
    path = source("for i in range(N):\n    if x[i] > 0:\n        for j in range(N):\n            a[i, j] = 1")
    loops = ordain.legal(path, schedule="{ S0[i, j] -> [j, i] }", loops=True, certify=False).loops
    assert loops.index("test(x[") < loops.index("] = 1")


def test_a_statement_distributed_out_of_a_loop_that_it_only_shares_a_level_with(tmp_path):
    statements = [
        {
            "name": "A",
            "domain": "[n] -> { A[i] : 0 <= i < n }",
            "schedule": "{ A[i] -> [i, 0] }",
            "accesses": [],
        },
        {"name": "B", "domain": "{ B[] }", "schedule": "{ B[] -> [0, 1] }", "accesses": []},
    ]
    path = tmp_path / "peeled.jscop"
    path.write_text(json.dumps({"context": "[n] -> { : n > 0 }", "statements": statements}))
    assert [loop.statements for loop in ordain.deps(path, apply="distribute(i)").loops] == [("A",)]


def extension(text):
    return "</OpenScop>", f"{text}\n</OpenScop>"


def loop(private, directive, more=""):
    return extension(f"<loop>\n1\nt1\n1\n1\n{private}\n{directive}\n{more}</loop>")


@pytest.mark.parametrize(
    ("original", "change", "named"),
    [
        (ROWS, ('"context"', '"parallel": [0], "context"'), "the key 'parallel'"),
        (ROWS, ('"relation"', '"may": true, "relation"'), "the key 'may'"),
        (SUM, extension("<irregular>\n1\n</irregular>"), "<irregular>"),
        (SUM, extension("<pluto_unroll>\n1\nt1\n1\n4\n0\n</pluto_unroll>"), "<pluto_unroll>"),
        (SUM, extension("<clay>\nreverse([0], 1);\n</clay>"), "<clay>"),
        (SUM, ("1\n<body>", "2\n<annotation>\n1\n</annotation>\n<body>"), "<annotation>"),
        (SUM, loop("(null)", "8 omp parallel for"), "the directive 8"),
        (SUM, loop("lb,s", 1), "the private copy of s"),
        (SUM, ("WRITE", "READ"), "what it writes"),
    ],
)
def test_what_a_file_says_and_is_not_modelled_is_named(edited, original, change, named):
    changed = edited(original, *change)
    verdict = ordain.legal(changed, changed)
    assert verdict.status == "unknown" and re.search(rf"line [1-9]\d*: .*{named}", verdict.reason)


def test_extensions_that_only_describe_are_no_obstacle(edited):
    notes = "<comment>\nhello\n</comment>\n<clay>\nreverse([0], 1);\n</clay>"
    assert ordain.legal(edited(SUM, *extension(notes)), SUM)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (loop("(null)", 0, "t1\n1\n1\n(null)\n1\n"), "more here than the number of the loops"),
        (extension("<scatnames>\nt2\n</scatnames>"), "<scatnames> twice"),
        (("</arrays>", "</arrays> <irregular>"), "must end its line"),
        (("</OpenScop>", "</OpenScop>\n<OpenScop> C"), "a line of its own"),
        (("1\n1 s", "2\n1 s\n1 t"), "the same number"),
    ],
)
def test_no_part_of_an_openscop_file_is_passed_over(edited, change, message):
    with pytest.raises(ordain.InputError, match=message):
        ordain.check(edited(SUM, *change))


def test_marks_and_leaves_of_a_tree_are_not_passed_over():
    def tree(child):
        return f'{{ domain: "{{ S1[i] }}", child: {{ schedule: "[{{ S1[i] -> [(i)] }}]", child: {child} }} }}'

    verdict = ordain.legal(SUM, schedule=tree('{ mark: "tile" }'))
    assert verdict and any("'tile'" in text for text in verdict.assumptions)
    with pytest.raises(ordain.InputError, match="holds nothing"):
        ordain.legal(SUM, schedule=tree('{ leaf: { mark: "parallel" } }'))
    assert "'omp for' is not modelled" in ordain.legal(SUM, schedule=tree('{ mark: "omp for" }')).reason


def test_an_empty_access_is_named(edited):
    path = edited(ROWS, "i1 + 1] }", "i1 + 1] : 1 = 0 }")
    for verdict in (ordain.check(path), ordain.legal(path, path)):
        assert any("Stmt_body has a read that touches no cell" in note for note in verdict.assumptions)
