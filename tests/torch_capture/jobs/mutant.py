"""Runs training.py with one wait or record_stream of FSDP's taken out: mutant.py FILE:LINE ARGS...

With a folder in place of FILE:LINE, it takes out none, and lists there the lines that the run reaches.
"""

import os
import runpy
import sys
import traceback
from pathlib import Path

import torch
import torch.distributed as dist

target, reached = sys.argv.pop(1), set()
FOLDER = os.path.dirname(dist.__file__) + os.sep


def skipping(original):
    def method(*args, **kwargs):
        frames = traceback.walk_stack(sys._getframe())
        lines = (f"{frame.f_code.co_filename.removeprefix(FOLDER)}:{line}" for frame, line in frames)
        line = next((each for each in lines if each.startswith("fsdp/") and "_common" not in each), "")
        reached.add(line)
        return None if line == target else original(*args, **kwargs)

    return method


for owner, names in {
    type(torch.cuda.current_stream()): ("wait_stream", "wait_event", "synchronize"),
    type(torch.cuda.Event()): ("wait", "synchronize"),
    torch.Tensor: ("record_stream",),
    torch.cuda: ("synchronize",),
}.items():
    for name in names:
        setattr(owner, name, skipping(getattr(owner, name)))
for work in dist.Work.__subclasses__():
    wait = work.wait
    skips = skipping(wait)
    work.wait = lambda self, *args, skips=skips, wait=wait: (
        wait if sys._getframe(1).f_code.co_filename.endswith("c10d.py") or args else skips
    )(self, *args)
runpy.run_path(str(Path(__file__).with_name("training.py")))
if os.path.isdir(target):
    Path(target, os.environ["RANK"]).write_text("\n".join(reached - {""}))
