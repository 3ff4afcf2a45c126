"""A script of several ranks from a few lines."""

import textwrap

import ordain.torch.ranks  # once, and not in the child of each time limit

PRELUDE = """\
import os, sys, torch, torch.distributed as dist, torch.distributed._functional_collectives as functional
rank, world = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]); gpu = torch.device("cuda", rank)
torch.cuda.set_device(gpu); dist.init_process_group({init}); right, left = (rank + 1) % world, (rank - 1) % world
main, side = torch.cuda.current_stream(), torch.cuda.Stream(); x, y = torch.ones(6).cuda(), torch.ones(6).cuda()
"""


def job(folder, text, ranks=2, init="'nccl'", **options):
    """The text starts at line 5."""
    path = folder / "job.py"
    path.write_text(PRELUDE.format(init=init) + textwrap.dedent(text).strip("\n") + "\n")
    return ordain.torch.check_script(path, ranks=ranks, timeout=120, **options)


def outcome(verdict):
    return {finding.rule for finding in verdict.findings} or verdict.reason or verdict.status
