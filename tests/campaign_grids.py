"""Compares generated kernels with Triton's interpreter: python tests/campaign_grids.py COUNT SEED"""

import random
import sys
import tempfile
from collections import Counter
from pathlib import Path

from oracles import grids

FAMILIES = (grids.wild, grids.tiled, grids.narrow)

if __name__ == "__main__":
    outcomes = Counter()
    with tempfile.TemporaryDirectory() as folder:
        for number in range(int(sys.argv[1])):
            source, family = random.Random(f"{sys.argv[2]} {number}"), FAMILIES[number % len(FAMILIES)]
            path = Path(folder) / f"kernel{number}.py"
            try:
                status, compared = grids.compare(path, *family(source), source)
                outcomes.update({f"{family.__name__} {status}": 1, "sizes compared": compared})
            except AssertionError as error:
                outcomes["wrong"] += 1
                print(f"wrong: {number}, {str(error)[:300]}\n{path.read_text()}", flush=True)
    print(dict(outcomes))
    sys.exit(bool(outcomes["wrong"]))
