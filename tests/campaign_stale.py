"""A long run of random traces and programs that name values, against every interleaving.

Run: python tests/campaign_stale.py [FIRST_SEED] LAST_SEED
"""

import sys
import tempfile
import textwrap
from collections import Counter
from pathlib import Path

from oracles.contents import compare_program, compare_trace, random_program

KINDS = ["trace"] * 7 + ["streams", "parallel", "actors"]
HEAD = "from ordain.lang import *\n@program\ndef p(N: size):\n"


def compare(seed, kind, path):
    if kind == "trace":
        return compare_trace(seed)
    body = random_program(seed, kind)
    path.write_text(HEAD + textwrap.indent(body, "    "), encoding="utf-8")
    return compare_program(path, body)


def main(seeds):
    tally = Counter()
    with tempfile.TemporaryDirectory() as folder:
        for seed in seeds:
            kind = KINDS[seed % len(KINDS)]
            try:
                tally[kind, compare(seed, kind, Path(folder, "p.py")).status] += 1
            except Exception as error:
                tally["FAILED",] += 1
                print(f"seed {seed}, {kind}: {error!r}", flush=True)
    for key, count in sorted(tally.items()):
        print(count, *key)
    return bool(tally["FAILED",])


if __name__ == "__main__":
    sys.exit(main(range(*map(int, sys.argv[1:]))))
