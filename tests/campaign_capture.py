"""Compares the capture's reads and writes with real runs of all of PyTorch's operator and module samples.

Run: python tests/campaign_capture.py [MOST_SAMPLES_OF_EACH]
"""

import sys
import warnings
from collections import Counter

import torch

from oracles.operator_samples import MODULES, OPERATORS, compare, module_cases, operator_cases


def main(most=None):
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    tally = Counter()
    for entries, cases in ((OPERATORS, operator_cases), (MODULES, module_cases)):
        for entry in entries:
            for case in cases(entry, most):
                try:
                    tally[compare(case)] += 1
                except Exception as error:
                    tally["FAILED"] += 1
                    print(case.name, repr(error)[:200], flush=True)
    for outcome, count in sorted(tally.items()):
        print(count, outcome)
    return bool(tally["FAILED"])


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
