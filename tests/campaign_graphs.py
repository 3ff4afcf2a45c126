"""A long run of the fx and ONNX readers against PyTorch and onnxruntime.

Run: python tests/campaign_graphs.py [SAMPLES_OF_EACH_OPERATOR [ONNX_MODELS]]
"""

import random
import sys
import tempfile
import traceback
from collections import Counter
from pathlib import Path

import torch

from oracles import onnx_models, torch_effects


def main(samples=3, models=3000):
    tally = Counter()
    torch.set_num_threads(1)
    for seed, info in enumerate(torch_effects.infos() if samples else ()):
        try:
            tally += torch_effects.compare(info, random.Random(seed), samples)
            tally["operators and modules"] += 1
        except Exception:
            tally["FAILED"] += 1
            print(f"{info.name}:\n{traceback.format_exc(limit=-2)}", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        for seed in range(models):
            try:
                ran = onnx_models.compare(random.Random(seed), Path(folder))
                tally["models" if ran else "models that onnxruntime refuses"] += 1
            except Exception:
                tally["FAILED"] += 1
                print(f"model {seed}:\n{traceback.format_exc(limit=-2)}", flush=True)
    for key, count in sorted(tally.items()):
        print(count, key)
    return bool(tally["FAILED"])


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
