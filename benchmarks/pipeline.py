"""Proving a ring pipeline for all sizes, beside PyTorch's CUDA Sanitizer on one run of a million steps.

Run: python benchmarks/pipeline.py [STEPS]
"""

import resource
import statistics
import sys
import tempfile
import time
from pathlib import Path

from sanitizer import sanitizer_seconds

import ordain


def ring(streams: int, fault: str = "", depths: tuple[int, ...] = (2,)) -> str:
    """Each stage hands the next a slot of a ring. The middle one may lack its wait, or start it late."""
    depth = [depths[k % len(depths)] for k in range(streams)]
    rows = [
        f"ring{k}, full{k}, empty{k} = buffer({d}, M), event({d}), event({d})" for k, d in enumerate(depth)
    ]
    rows += [f"s{k} = stream()" for k in range(streams)] + ["for i in range(N):"]
    for k, d in enumerate(depth):
        slot = f"[i % {depth[k - 1]}]"
        wrong = fault if k == streams // 2 else ""
        steps = [f"wait(full{k - 1}{slot})"] * (k > 0)
        if k < streams - 1 and wrong != "missing":
            steps += [f"if i {'>' if wrong == 'late' else '>='} {d}:", f"    wait(empty{k}[i % {d}])"]
        steps += [f'op("stage{k}", reads=[{f"ring{k - 1}{slot}" * (k > 0)}], writes=[ring{k}[i % {d}]])']
        steps += [f"record(full{k}[i % {d}])"] * (k < streams - 1) + [f"record(empty{k - 1}{slot})"] * (k > 0)
        rows += [f"    with s{k}:", *(f"        {step}" for step in steps)]
    return "@program\ndef ring(N: size, M: size):\n" + "".join(f"    {row}\n" for row in rows)


def seconds(text: str, status: str, certify: bool) -> float:
    """The median CPU time of `ordain.check`, reading and parsing the file included."""
    times = []
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder) / "ring.py").write_text(text)
        for _ in range(7):
            start = time.process_time()
            verdict = ordain.check(path, certify=certify)
            times.append(time.process_time() - start)
            if (verdict.status, verdict.certified) != (status, certify):
                raise SystemExit(f"expected {status}, got {verdict}")
    return statistics.median(times)


def main() -> None:
    steps = int(sys.argv[1]) if sys.argv[1:] else 10**6
    three, plain = {}, 0.0
    for label, depths in (("equal rings", (2,)), ("rings of depths 2 to 9", tuple(range(2, 10)))):
        for certify in (False, True):
            fixed = {n: seconds(ring(n, depths=depths), "proved", certify) for n in (3, 16)}
            worst = max(
                seconds(ring(n, fault, depths), "violated", certify) / fixed[n]
                for n in fixed
                for fault in ("missing", "late")
            )
            three.setdefault(certify, fixed[3])
            print(
                f"{label}, {'certified' if certify else 'uncertified'}: 3 streams {fixed[3]:.3f} s, "
                f"16 streams {fixed[16]:.3f} s ({fixed[16] / fixed[3]:.1f} times); "
                f"faulty at most {worst:.1f} times its fixed twin"
            )
            if certify:
                print(f"  certified / uncertified at 16 streams: {fixed[16] / plain:.1f}")
            plain = fixed[16]
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    print(f"peak memory: {peak:.0f} MB")
    peer = sanitizer_seconds(steps)
    print(f"CUDA Sanitizer, {steps:,} steps: {peer:.1f} s")
    print(f"sooner by {peer / three[False]:.0f} times uncertified, {peer / three[True]:.0f} times certified")


if __name__ == "__main__":
    main()
