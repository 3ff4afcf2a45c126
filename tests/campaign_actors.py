"""A long run of random programs with actors against an oracle that tries every interleaving.

Run: python tests/campaign_actors.py [FIRST_SEED] LAST_SEED
"""

import random
import sys
import tempfile
from collections import Counter
from pathlib import Path

from oracles.random_actors import compare, compare_proof


def main(seeds):
    tally = Counter()
    with tempfile.TemporaryDirectory() as folder:
        for seed in seeds:
            try:
                verdict = compare(random.Random(seed), Path(folder, "f.py"), certify=seed % 4 == 0)
                if seed % 20 == 1:
                    tally["proofs alone"] += compare_proof(random.Random(seed), Path(folder, "f.py"))
            except Exception as error:
                tally["FAILED"] += 1
                print(f"seed {seed}: {error!r}", flush=True)
                continue
            tally[verdict.status + ", not certified" * (seed % 4 == 0 and not verdict.certified)] += 1
            if verdict.reason:
                print(f"seed {seed}: {verdict.status}: {verdict.reason}", flush=True)
    for outcome, count in sorted(tally.items()):
        print(count, outcome)
    return bool(tally["FAILED"])


if __name__ == "__main__":
    sys.exit(main(range(*map(int, sys.argv[1:]))))
