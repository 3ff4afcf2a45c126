"""`ordain.legal` on what optimisers emit, against the answers that running the files gave.

    python benchmarks/optimised.py FOLDER [WORD...]    # with words, only the cases so named

FOLDER has an expected.json, which gives each case a `run` (the arguments of `ordain`) and a `verdict`.
Times are CPU time in one process, with reading and the certificate, and without Python's start.
"""

import argparse
import json
import os
import sys
import time
from collections import defaultdict
from pathlib import Path
from statistics import median

import ordain


def judged(arguments):
    parser = argparse.ArgumentParser()
    parser.add_argument("files", nargs=2)
    parser.add_argument("-I", action="append", default=[])
    parser.add_argument("--reductions", action="store_true")
    given = parser.parse_args(arguments[1:])
    start = time.process_time()
    verdict = ordain.legal(*given.files, include_dirs=given.I, reductions=given.reductions)
    return verdict, time.process_time() - start


def main(folder, *words):
    os.chdir(folder)
    groups = defaultdict(list)
    for name, case in json.loads(Path("expected.json").read_text()).items():
        if not words or any(word in name for word in words):
            verdict, seconds = judged(case["run"])
            groups[case["verdict"]].append((verdict, seconds))
            remark = verdict.reason or verdict.uncertified or ""
            print(f"{name:32} {verdict.status:9} {seconds:5.2f} s  {remark}", file=sys.stderr, flush=True)
    groups["all"] = [result for results in groups.values() for result in results]
    print("| Expected | Files | proved | violated | unknown | certified | Median | Longest |")
    print("|---" * 8 + "|")
    for expected, results in groups.items():
        verdicts, times = zip(*results)
        counts = [sum(v.status == status for v in verdicts) for status in ("proved", "violated", "unknown")]
        cells = [expected, len(results), *counts, sum(v.certified for v in verdicts)]
        print("|", " | ".join(map(str, cells)), f"| {median(times):.2f} s | {max(times):.1f} s |")


if __name__ == "__main__":
    main(*sys.argv[1:])
