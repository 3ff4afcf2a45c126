from hypothesis import given, settings
from hypothesis import strategies as st

from oracles.array_agreement import assert_same_cells
from oracles.arrays import random_program


@settings(max_examples=150)
@given(st.randoms(use_true_random=True))
def test_each_op_touches_the_cells_that_numpy_gives_it(random):
    assert_same_cells(random_program(random), random)
