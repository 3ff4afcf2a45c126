"""A sample of tests/campaign_capture.py."""

import random
from collections import Counter

import pytest
import torch

import ordain
from oracles.operator_samples import MODULES, OPERATORS, compare, module_cases, operator_cases
from ordain.readers.capture import effects
from ordain.readers.capture.operators import Kernels

pytestmark = pytest.mark.filterwarnings("ignore")

# These write what their schemas leave out, or go another way under a dispatch mode.
ALWAYS = {
    "native_batch_norm",
    "nn.functional.instance_norm",
    "nn.functional.rrelu",
    "sgn",
    "linalg.matrix_rank",
}


def outcomes(cases):
    return Counter(map(compare, cases))


def test_operators_use_only_the_recorded_bytes():
    chosen = random.Random(0).sample(OPERATORS, 60) + [op for op in OPERATORS if op.name in ALWAYS]
    tally = outcomes(case for op in chosen for case in operator_cases(op, 2))
    assert tally["checked"] > 0.8 * tally.total()


def test_modules_use_only_the_recorded_bytes():
    chosen = random.Random(0).sample(MODULES, 10)
    tally = outcomes(case for info in chosen for case in module_cases(info, 1))
    assert tally["checked"] > 0.8 * tally.total()


@pytest.mark.parametrize(
    ("table", "wrong", "operator", "message"),
    [
        ("_UPDATING", set(), "native_batch_norm", "changes outside the writes"),
        ("SHAPED_LIKE", {"sin"}, "sin", "a read is missed"),
        ("_UNINITIALISED", {"sin"}, "sin", "a result is not written"),
    ],
)
def test_the_comparison_catches_a_wrong_table(monkeypatch, table, wrong, operator, message):
    monkeypatch.setattr(effects, table, wrong)
    with pytest.raises(AssertionError, match=message):
        outcomes(operator_cases(next(op for op in OPERATORS if op.name == operator)))


def test_the_quick_way_records_what_the_general_one_does(monkeypatch):
    def records():
        with ordain.torch.capture() as trace:
            model = torch.nn.TransformerEncoderLayer(8, 2, 16).cuda()
            optimizer, side = torch.optim.AdamW(model.parameters()), torch.cuda.Stream()
            for _ in range(2):
                with side:
                    x = torch.randn(6, 2, 8).cuda()[::2].mul_(2)
                model(x).max(1).values.sum().backward()
                optimizer.step()
        return list(trace)

    def on_no_gpu(*_):
        return None

    quick, general = (
        monkeypatch.setattr(Kernels, "_on_one_gpu", way) or records()
        for way in (Kernels._on_one_gpu, on_no_gpu)
    )
    assert quick == general
