"""`ordain.check` on a 1F1B table of 64 ranks and 512 microbatches, against PyTorch's lowering of it."""

import csv
import resource
import sys
import tempfile
import time
from pathlib import Path

import ordain

RANKS, MICROBATCHES = 64, 512


def row(rank: int) -> list[str]:
    warm, actions = RANKS - 1 - rank, []
    for turn in range(MICROBATCHES + warm):
        actions += [f"{rank}F{turn}"] * (turn < MICROBATCHES) + [f"{rank}B{turn - warm}"] * (turn >= warm)
    return actions


def main() -> None:
    table = list(map(row, range(RANKS)))
    times = {}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "table.csv")
        with path.open("w", newline="") as file:
            csv.writer(file).writerows(table)
        for certify in (True, False):
            start = time.process_time()
            verdict = ordain.check(path, certify=certify)
            times[certify] = time.process_time() - start
            if not verdict or verdict.certified != certify:
                raise AssertionError(verdict)
            del verdict
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2 ** (
                20 if sys.platform == "darwin" else 10
            )
            print(
                f"{'certified' if certify else 'uncertified'}: {times[certify]:.1f} s, peak {peak:.0f} MB",
                flush=True,
            )

    from torch.distributed.pipelining.schedules import _Action, _add_send_recv

    start = time.process_time()
    actions = {rank: list(map(_Action.from_str, each)) for rank, each in enumerate(table)}
    _add_send_recv(actions, lambda stage: stage, RANKS)
    theirs = time.process_time() - start
    print(f"PyTorch adds sends and receives in {theirs:.1f} s, or 1/{times[True] / theirs:.0f} of the check")


if __name__ == "__main__":
    main()
