import pickle

import islpy as isl
import pytest
import z3
from hypothesis import given, settings
from hypothesis import strategies as st

import ordain
from oracles.programs import execute
from oracles.random_programs import SIZES, programs
from oracles.relations import base_relations, random_expression
from oracles.sources import STREAM_CASES, parsed, program_text

FAULTY = STREAM_CASES / "double_buffer_faulty.py"


def members(relation, program, params, steps):
    """An isl relation between instances at fixed sizes, as pairs of positions in a run."""
    names = {}
    for statement, name in zip(program.statements, program.tuple_names):
        names[statement.line, statement.kind == "mark"] = name
    place = {(names[s.line, s.kind == "mark"], s.index): k for k, s in enumerate(steps)}
    sizes = isl.Set(f"[N, M, k] -> {{ : {' and '.join(f'{n} = {v}' for n, v in params.items())} }}")
    pairs = set()

    def note(block):
        first, second = (block.get_tuple_name(side) for side in (isl.dim_type.in_, isl.dim_type.out))
        rank, points = block.dim(isl.dim_type.in_), block.wrap().flatten()

        def add(point):
            axes = range(points.dim(isl.dim_type.set))
            index = tuple(point.get_coordinate_val(isl.dim_type.set, k).to_python() for k in axes)
            pairs.add((place.get((first, index[:rank])), place.get((second, index[rank:]))))

        points.foreach_point(add)

    relation.intersect_params(sizes).foreach_map(note)
    return pairs


@settings(max_examples=40)
@given(programs(faults=False) | programs(data=True, faults=False), st.randoms(use_true_random=True))
def test_any_expression_lies_between_its_bounds(source, random):
    text, value = random_expression(random, 2)
    program = parsed(source)
    relation = ordain.query(program, text)
    for params in random.sample(SIZES[:27], 2):
        steps = execute(source, params, random.randrange)
        truth = value(base_relations(steps))
        assert members(relation.lower, program, params, steps) <= truth, text
        assert members(relation.upper, program, params, steps) >= truth, text


def test_the_racing_pairs_with_their_sample_count_and_formula():
    relation = pickle.loads(pickle.dumps(ordain.query(FAULTY, "conflict \\ hb")))
    wanted = "[N, M] -> { gemm[i] -> load[j] : M > 0 and 0 <= i < j < N and (j - i) mod 2 = 0 }"
    assert relation.isl.is_equal(isl.UnionMap(wanted))
    assert str(relation.sample()) == "gemm[0] -> load[2] at N=3, M=1"
    assert [relation.count().subs({"N": n, "M": 4}) for n in range(1, 7)] == [0, 0, 1, 2, 4, 6]
    solver = z3.Solver()
    solver.add(relation.to_z3())
    assert [solver.check(z3.Int("N") == n) for n in (2, 3)] == [z3.unsat, z3.sat]


def test_a_footprint_is_a_region():
    written = ordain.query(FAULTY, "writes", defines={"N": 5, "M": 3})
    assert written.region("ring") == ordain.Region.full((2, 3))
    assert written.region("src").is_empty


def test_an_inexact_relation_has_only_bounds():
    relation = ordain.query(parsed(program_text("x = buffer(N)\nx[x[0] % 2] = 1")), "writes")
    assert relation.lower.is_empty() and relation.sample() is None
    assert relation.upper.is_equal(isl.UnionMap("[N] -> { S0[] -> x[c] : 0 <= c <= 1 and N > 0 }"))
    for ask in (lambda: relation.isl, relation.count):
        with pytest.raises(ordain.UndecidedError, match="depends on data"):
            ask()


def test_every_statement_and_buffer_has_its_own_tuple_name():
    body = "min = buffer()\n" + "op('aten.mm', writes=[min])\n" * 2 + "op('aten_mm', writes=[min])"
    wanted = "{ aten_mm_2[] -> min_[]; aten_mm_3[] -> min_[]; aten_mm[] -> min_[] }"
    assert ordain.query(parsed(program_text(body, "")), "writes").isl.is_equal(isl.UnionMap(wanted))
