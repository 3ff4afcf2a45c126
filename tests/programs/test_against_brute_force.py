from hypothesis import given, settings
from hypothesis import strategies as st

from oracles.agreement import assert_exact, assert_sound
from oracles.random_programs import SIZES, programs
from oracles.sources import parsed
from ordain.algebra.rules import RuleOptions
from ordain.analyses.check import check_model

randoms = st.randoms(use_true_random=True)


@settings(max_examples=60)
@given(programs() | programs(faults=False), randoms)
def test_conditions_and_witnesses_are_exact(source, random):
    assert_exact(source, check_model(parsed(source), RuleOptions()), random.sample(SIZES, 8))


@settings(max_examples=40)
@given(programs(data=True, faults=False), randoms)
def test_no_data_makes_an_answer_wrong(source, random):
    verdict = check_model(parsed(source), RuleOptions())
    assert_sound(source, verdict, random.sample(SIZES, 8), random.randrange)
