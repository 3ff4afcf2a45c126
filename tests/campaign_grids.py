"""Compares generated kernels with Triton's interpreter: python tests/campaign_grids.py COUNT SEED"""

import random
import sys
import tempfile
from collections import Counter
from pathlib import Path

from oracles import grids

if __name__ == "__main__":
    outcomes = Counter()
    with tempfile.TemporaryDirectory() as folder:
        for number in range(int(sys.argv[1])):
            source, family = random.Random(f"{sys.argv[2]} {number}"), (grids.wild, grids.tiled)[number % 2]
            path = Path(folder) / f"kernel{number}.py"
            try:
                outcomes[family.__name__, grids.compare(path, *family(source), source)] += 1
            except AssertionError as error:
                outcomes["wrong"] += 1
                print(f"wrong: {number}, {str(error)[:300]}\n{path.read_text()}", flush=True)
    print(dict(outcomes))
    sys.exit(bool(outcomes["wrong"]))
