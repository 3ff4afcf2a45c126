"""A long run of OpenMP verdicts against ThreadSanitizer, and against offloading to a separate memory.

Run: python tests/campaign_openmp.py [FIRST_SEED] LAST_SEED
"""

import random
import shutil
import sys
import tempfile
from collections import Counter
from pathlib import Path

import ordain
from oracles import openmp

BATCH = 50
RETRIES = 8
"""The sanitiser remembers few accesses to a cell, so one run may miss a race."""


def races(clang, folder, seeds):
    """Yields each program's seed, its verdict, what a run shows, and whether the two are at odds."""
    writers = [openmp.Racer(random.Random(seed)) for seed in seeds]
    bodies = [writer.body() for writer in writers]
    is_racy = openmp.sanitised(clang, folder, bodies)
    for number, (seed, writer) in enumerate(zip(seeds, writers)):
        (folder / "f.c").write_text(openmp.racer_source(bodies[number]))
        verdict = ordain.check(folder / "f.c", certify=False)
        if verdict.status == "violated":
            sizes = [finding.params.get("n", openmp.LARGEST) for finding in verdict.findings]
            seen = is_racy(number, sizes) or (
                writer.shows and any(is_racy(number, sizes) for _ in range(RETRIES))
            )
            wrong = writer.shows and not seen
        else:
            seen = is_racy(number, range(openmp.LARGEST + 1))
            wrong = bool(seen) and verdict.status == "proved"
        yield seed, verdict.status, {True: "a race", False: "no race", None: "Archer crashed"}[seen], wrong


def transfers(clang, folder, seeds):
    """The same for `legal`, between a program that offloads and that program without its pragmas."""
    bodies = [openmp.random_offload(random.Random(seed)) for seed in seeds]
    agrees = openmp.offloaded(clang, folder, bodies)
    for number, seed in enumerate(seeds):
        for name, pragmas in (("before.c", False), ("after.c", True)):
            (folder / name).write_text(openmp.offload_source(bodies[number], pragmas=pragmas))
        status = ordain.legal(folder / "before.c", folder / "after.c", certify=False).status
        same = agrees(number)
        wrong = status == ("violated" if same else "proved")
        yield seed, status, "the same results" if same else "other results", wrong


def main(seeds):
    tally = Counter()
    with tempfile.TemporaryDirectory() as folder:
        for start in range(0, len(seeds), BATCH):
            batch = seeds[start : start + BATCH]
            kind = transfers if batch[0] // BATCH % 4 == 3 else races
            for seed, status, seen, wrong in kind(shutil.which("clang"), Path(folder), batch):
                tally[kind.__name__, status, seen, "FAILED" * wrong] += 1
                if wrong:
                    print(f"seed {seed}, {kind.__name__}: {status}, but a run shows {seen}", flush=True)
    for key, count in sorted(tally.items()):
        print(count, *key)
    return any(key[-1] for key in tally)


if __name__ == "__main__":
    sys.exit(main(range(*map(int, sys.argv[1:]))))
