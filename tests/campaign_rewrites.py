"""A long differential run of `legal` on random rewrites of C kernels, and their mutants, against gcc.

Run: python tests/campaign_rewrites.py [FIRST_SEED] LAST_SEED
"""

import random
import sys
import tempfile
from collections import Counter
from pathlib import Path

import ordain
from oracles import rewrites


def main(seeds):
    tally = Counter()
    with tempfile.TemporaryDirectory() as folder:
        for seed in seeds:
            case = rewrites.case(random.Random(seed))
            status, fault = rewrites.disagreement("gcc", case, ordain.legal, Path(folder))
            if fault or status == "unknown":
                print(f"seed {seed}: {status} {fault}", flush=True)
            tally["FAILED" if fault else f"{'mutants' if case.mutated else 'rewrites'} {status}"] += 1
    for outcome, count in sorted(tally.items()):
        print(count, outcome)
    return bool(tally["FAILED"])


if __name__ == "__main__":
    sys.exit(main(range(*map(int, sys.argv[1:]))))
