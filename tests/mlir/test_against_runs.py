"""Random functions: the model computes what they do when MLIR compiles them."""

from collections import Counter

import pytest

from oracles import mlir_models
from ordain.readers.mlir import integers


@pytest.mark.parametrize("first", range(0, 60, 20))
def test_random_functions(first, toolchain, tmp_path):
    seeds = range(first, first + 20)
    tally = Counter(outcome for seed in seeds for outcome in mlir_models.outcomes(toolchain, seed, tmp_path))
    assert tally["equal"] > 30


def test_a_reader_that_rounds_down_for_up_is_caught(toolchain, tmp_path, monkeypatch):
    monkeypatch.setattr(integers, "ceiling", integers.terms.div)
    with pytest.raises(AssertionError, match="in the model"):
        for seed in range(20):
            mlir_models.outcomes(toolchain, seed, tmp_path)
