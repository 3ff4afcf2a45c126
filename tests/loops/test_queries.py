"""Questions about a new order, with counts, against running the loops."""

import itertools
import json
import random
from pathlib import Path

import pytest

import ordain
from oracles import loops as oracle

EXAMPLES = Path(__file__).parents[2] / "examples"
MATMUL = EXAMPLES / "c" / "matmul.c"
POINTS = list(itertools.product(range(4), repeat=3))


@pytest.mark.parametrize("seed", range(12))
def test_how_many_instances_follow_each_in_a_random_order(seed, tmp_path):
    rng = random.Random(seed)
    tree, text = oracle.random_program(rng)
    while len(oracle.statements(tree)) > 3:
        tree, text = oracle.random_program(rng)
    (path := tmp_path / "p.py").write_text(text)
    steps = [step for _ in range(2) if (step := oracle.random_step(tree, rng))]
    sizes = {"N": 4, "M": 3}
    counts = ordain.query(path, "new_order", apply=steps, defines=sizes).count_each()
    times = oracle.timetable(tree, sizes)
    formulas = {source.partition("[")[0]: formula for source, formula in counts.items()}
    for (statement, index), time in times.items():
        at = sizes | dict(zip(dict(statement.around), index))
        found = formulas[statement.name].subs(at) if statement.name in formulas else 0
        assert found == sum(oracle.in_order(time, other) for other in times.values())


@pytest.mark.parametrize(
    ("order", "time"),
    [
        ({"apply": ""}, lambda i, j, k: (i, j, k)),
        ({"schedule": "{ S0[i, j, k] -> [k, i, -j] }"}, lambda i, j, k: (k, i, -j)),
    ],
)
def test_reuse_distance(order, time):
    (formula,) = (
        ordain.query(MATMUL, "reuse", rules=EXAMPLES / "loops" / "reuse.rules", **order).count_each().values()
    )
    run, last = sorted(POINTS, key=lambda point: time(*point)), {}
    for now, (i, j, k) in enumerate(run):
        since = run[last.get((k, j), now) + 1 : now]
        cells = {cell for a, b, c in since for cell in (("C", a, b), ("A", a, c), ("B", c, b))}
        assert formula.subs({"n": 4, "i": i, "j": j, "k": k}) == len(cells)
        last[k, j] = now


def test_a_schedule_object_is_a_new_order():
    assert ordain.query(ordain.Schedule(MATMUL).reverse("k"), "raw \\ new_order").count().subs({"n": 3}) == 27


def test_a_step_with_no_time_is_in_no_order():
    half = ordain.query(MATMUL, "new_order", schedule="{ S0[i, j, k] -> [i, j, k] : i = 0 }")
    assert half.count().subs({"n": 3}) == 9 * 8 // 2
    waiting = EXAMPLES / "streams" / "prefetch_fixed.py"
    assert ordain.query(waiting, "new_order & new_order^-1", apply="").sample() is None


def test_a_macro_fixes_a_free_parameter():
    rows = "range([[r] -> { S0[i, j, k] : i < r }] ; writes)"
    assert ordain.query(MATMUL, rows, defines={"r": 2, "n": 5}).count() == 10


def test_a_tile_at_any_origin():
    formula = ordain.query(MATMUL, "range([[r] -> { S0[i, j, k] : r <= i < r + 2 }] ; writes)").count()
    assert [formula.subs({"n": 3, "r": r}) for r in range(-2, 4)] == [0, 3, 6, 6, 3, 0]


@pytest.mark.parametrize(("rows", "columns", "line"), [(5, 7, 4), (3, 10, 8), (4, 4, 16)])
def test_the_lines_of_a_finite_array(rows, columns, line, tmp_path):
    (path := tmp_path / "a.c").write_text(
        f"double A[{rows}][{columns}];\nvoid f(void) {{\n#pragma scop\n"
        f"for (int i = 0; i < {rows}; i++) A[i][{columns - 1}] = 0;\n#pragma endscop\n}}\n"
    )
    lines = {(i * columns + columns - 1) // line for i in range(rows)}
    cells = sum(place // line in lines for place in range(rows * columns))
    assert ordain.query(path, f"range(touches ; same_block({line}))").count() == cells
    box = {"buffer": "A", "lower": [0, columns - 1], "upper": [rows, columns]}
    steps = [
        {"kind": "buffer", "name": "A", "shape": [rows, columns]},
        {"kind": "op", "name": "fill", "stream": "s", "writes": [box]},
    ]
    (path := tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, steps)))
    assert ordain.query(path, f"range(touches ; same_block({line})) & {{ A[i, j] }}").count() == cells


@pytest.mark.parametrize(
    ("question", "message"),
    [
        (lambda: ordain.query(MATMUL, "[i] -> { S0[a, b, c] : a = i }"), "name of a loop"),
        (lambda: ordain.query(MATMUL, "raw", apply="", schedule="{ }"), "one new order"),
        (lambda: ordain.query(MATMUL, "instances").count_each(), "no sources"),
    ],
)
def test_refusals(question, message):
    with pytest.raises(ordain.InputError, match=message):
        question()
