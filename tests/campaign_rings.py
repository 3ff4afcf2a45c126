"""Mutants of kernels with rings against an oracle that tries every interleaving. It needs Triton 3.9.

Run: python tests/campaign_rings.py [MUTANTS_OF_EACH [SEED [KERNEL...]]]
"""

import random
import sys
from collections import Counter

from kernels.ring_kernels import HANDWRITTEN, PIPELINED, kernel_of
from oracles.ring_mutants import compare, mutations


def main(many="10", seed="0", *names):
    tally = Counter()
    for name in names or (*PIPELINED, *HANDWRITTEN):
        count = len(list(mutations(kernel_of(name).function)))
        for number in random.Random(seed + name).sample(range(count), min(count, int(many))):
            kernel = kernel_of(name)
            what, mutate = list(mutations(kernel.function))[number]
            mutate()
            try:
                verdict, runs = compare(kernel)
            except Exception as error:
                tally["FAILED"] += 1
                print(f"{name}, {what}: FAILED: {error!r}", flush=True)
                continue
            tally[
                verdict.status + ", too large for the oracle" * (verdict.status != "unknown" and not runs)
            ] += 1
            if verdict.reason:
                print(f"{name}, {what}: {verdict.status}: {verdict.reason}", flush=True)
        print(f"after {name}: {dict(tally)}", flush=True)
    return bool(tally["FAILED"])


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
