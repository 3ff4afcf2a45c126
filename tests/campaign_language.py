"""A long differential run of the program language's reader against NumPy.

Run: python tests/campaign_language.py [FIRST_SEED] LAST_SEED
"""

import random
import sys

from oracles.array_agreement import assert_same_cells
from oracles.arrays import random_program


def main(seeds):
    failures = 0
    for seed in seeds:
        try:
            assert_same_cells(random_program(rng := random.Random(seed)), rng)
        except Exception as error:
            failures += 1
            print(f"seed {seed}: {error!r}", flush=True)
    print(f"{len(seeds) - failures} agree, {failures} do not")
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main(range(*map(int, sys.argv[1:]))))
