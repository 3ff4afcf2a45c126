"""A long differential run of the C reader against gcc.

Run: python tests/campaign_c.py [FIRST_SEED] LAST_SEED
"""

import sys
import tempfile
from collections import Counter
from pathlib import Path

from oracles.compiled import outcomes

BATCH = 100


def main(seeds):
    tally = Counter()
    with tempfile.TemporaryDirectory() as folder:
        for first in range(0, len(seeds), BATCH):
            for outcome in outcomes("gcc", seeds[first : first + BATCH], Path(folder)):
                if failed := isinstance(outcome, AssertionError):
                    print(outcome, flush=True)
                tally["FAILED" if failed else outcome] += 1
    for outcome, count in sorted(tally.items()):
        print(count, outcome)
    return bool(tally["FAILED"])


if __name__ == "__main__":
    sys.exit(main(range(*map(int, sys.argv[1:]))))
