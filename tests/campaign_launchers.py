"""Compares the formulas of generated launchers with PyTorch: python tests/campaign_launchers.py COUNT SEED"""

import random
import sys
import tempfile
from pathlib import Path

from oracles.launchers import compare, generated, launches

if __name__ == "__main__":
    count, source = int(sys.argv[1]), random.Random(sys.argv[2])
    cases, wrong, points, single = [generated(source) for _ in range(count)], 0, 0, 0
    with tempfile.TemporaryDirectory() as folder:
        for (text, seen), launch in zip(cases, launches(Path(folder), cases), strict=True):
            try:
                covered = compare(text, launch)
                assert seen in covered, (text, seen)
            except AssertionError as error:
                wrong += 1
                print("wrong:", error, seen, launch.assumptions)
                continue
            points, single = points + len(covered), single + (len(covered) == 1)
    print(f"{count} launchers, {wrong} wrong, {points} sizes compared, {single} fixed to one size")
    sys.exit(bool(wrong))
