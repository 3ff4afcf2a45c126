"""Long runs of the MLIR reader and of `legal` against MLIR's own tools.

Run: python tests/campaign_mlir.py reader|passes|mutants [FIRST_SEED] LAST_SEED

MLIR_OPT names the mlir-opt to use. The files of each pair that is not proved are kept, in a new folder.
"""

import os
import shutil
import sys
import tempfile
from collections import Counter
from pathlib import Path

from oracles import mlir_models, mlir_passes
from oracles.mlir_runs import Toolchain


def main(kind, seeds):
    toolchain, tally = Toolchain(shutil.which(os.environ.get("MLIR_OPT", "mlir-opt-19"))), Counter()
    folder = Path(tempfile.mkdtemp(prefix=f"mlir-{kind}-"))
    for seed in seeds:
        try:
            if kind == "reader":
                tally.update(mlir_models.outcomes(toolchain, seed, folder))
                continue
            name, outcome = mlir_passes.outcome(toolchain, seed, folder, kind == "mutants", timeout=20)
        except AssertionError as error:
            print(f"seed {seed}: FAILED: {error}", flush=True)
            tally["FAILED"] += 1
            continue
        tally[f"{name}: {outcome}"] += 1
        if outcome.startswith("proved"):
            for file in folder.glob(f"{seed}_*"):
                file.unlink()
        else:
            print(f"{folder}/{seed}_*.mlir: {name}: {outcome}", flush=True)
    for outcome, count in sorted(tally.items()):
        print(count, outcome)
    return bool(tally["FAILED"])


if __name__ == "__main__":
    if sys.argv[1:2] not in (["reader"], ["passes"], ["mutants"]) or len(sys.argv) < 3:
        sys.exit(__doc__)
    sys.exit(main(sys.argv[1], range(*map(int, sys.argv[2:]))))
