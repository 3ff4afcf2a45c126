import islpy as isl
from hypothesis import given, settings
from hypothesis import strategies as st

import ordain
from oracles.programs import execute
from oracles.random_programs import random_program
from oracles.relations import base_relations, random_relation
from oracles.sources import parsed


def compare_with_brute_force(random):
    source = random_program(random, data=random.random() < 0.6, faults=False)
    program, (text, value) = parsed(source), random_relation(random, 3)
    params = {"N": random.randint(1, 3), "M": random.randint(1, 2), "k": 0}
    relation = ordain.query(program, text, defines=params)
    steps = execute(source, params, random.randrange)
    names = {(s.line, s.kind == "mark"): name for s, name in zip(program.statements, program.tuple_names)}
    points = [f"{names[step.line, step.kind == 'mark']}{list(step.index)}" for step in steps]
    real = isl.UnionMap(
        "{" + "; ".join(f"{points[a]} -> {points[b]}" for a, b in value(base_relations(steps))) + "}"
    )
    assert relation.lower.project_out_all_params().is_subset(real), (source, text, params)
    assert real.is_subset(relation.upper.project_out_all_params()), (source, text, params)


@settings(max_examples=25)
@given(st.randoms(use_true_random=True))
def test_whatever_the_data_an_expression_lies_between_its_bounds(random):
    compare_with_brute_force(random)
