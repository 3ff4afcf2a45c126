"""Runs training.py with one wait or record_stream of PyTorch's taken out: mutant.py FILE:LINE ARGS..."""

import runpy
import sys
import traceback
from pathlib import Path

import torch
import torch.distributed as dist

file, line = sys.argv.pop(1).split(":")


def skipping(original):
    def method(*args, **kwargs):
        for frame, at in traceback.walk_stack(sys._getframe()):
            if at == int(line) and frame.f_code.co_filename.endswith(file):
                return None
        return original(*args, **kwargs)

    return method


stream, event = type(torch.cuda.current_stream()), type(torch.cuda.Event())
for owner, names in {
    stream: ("wait_stream", "wait_event", "synchronize"),
    event: ("wait", "synchronize"),
    torch.Tensor: ("record_stream",),
    **dict.fromkeys(dist.Work.__subclasses__(), ("wait",)),
}.items():
    for name in names:
        setattr(owner, name, skipping(getattr(owner, name)))
runpy.run_path(str(Path(__file__).with_name("training.py")))
