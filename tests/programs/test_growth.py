"""Large inputs of plain kinds: the work that is skipped changes no answer."""

import pytest

import ordain
from oracles.sources import parsed

HEAD = "@program\ndef f(N: size):\n    a, s, t, pair, e = buffer(N), stream(), stream(), stream(2), event()\n"
OPS = "".join(f"            op('s{k}', writes=[a[0]])\n" for k in range(3))


@pytest.mark.parametrize(
    ("loop", "stream", "status"),
    [
        ("range", "s", "proved"),
        ("range", "pair[1]", "proved"),
        ("range", "pair[i % 2]", "violated"),
        ("parallel", "s", "violated"),
    ],
)
def test_statements_on_one_queue(loop, stream, status, tmp_path):
    heads = (f"for i in {loop}(N)", f"with {stream}")[:: 1 if loop == "range" else -1]
    program = parsed(f"{HEAD}    {heads[0]}:\n        {heads[1]}:\n{OPS}")
    for verdict in (ordain.check(program), ordain.check(program, smt2=tmp_path)):
        assert (verdict.status, verdict.certified) == (status, True)
    assert len(list(tmp_path.glob("race*"))) == 9 * (status == "proved")


def test_a_deep_nest_is_certified():
    loops = "".join(f"{'    ' * (k + 1)}for i{k} in range(N):\n" for k in range(10))
    body = ("with s: op('w', writes=[x[{0}]]); record(e)", "with t: wait(e); op('r', reads=[x[{0}]])")
    index = ", ".join(f"i{k}" for k in range(10))
    lines = "".join(f"{'    ' * 11}{line.format(index)}\n" for line in body)
    assert ordain.check(parsed(f"{HEAD}    x = buffer({'N, ' * 10})\n{loops}{lines}")).certified


def test_pruning_keeps_the_one_wait_that_is_needed_among_many(tmp_path):
    stages = (
        f"    with {'st'[k > 6]}:\n        wait({'ts'[k > 6]})\n        op('k{k}', writes=[a[:]])\n"
        for k in range(12)
    )
    (path := tmp_path / "p.py").write_text(HEAD + "".join(stages))
    repair = ordain.fix(path, prune=True)
    assert repair.verdict and repair.text.count("wait(") == 1 and "wait(s)\n        op('k7'" in repair.text


def test_a_parallel_loop_under_a_random_condition_ends(tmp_path):
    (path := tmp_path / "a.c").write_text(
        "#include <stdlib.h>\nint main(void) {\n  int a[100] = {0}; srand(7);\n"
        "#pragma omp parallel for if (rand() % 2)\n"
        "  for (int i = 0; i < 99; i++) a[i + 1] = a[i] + 1;\n  return a[50];\n}\n"
    )
    assert [finding.rule for finding in ordain.check(path).findings] == ["race"]
