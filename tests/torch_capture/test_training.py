"""Real jobs: their values against Gloo's, and PyTorch's own wrappers with and without a wait."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import ordain
from oracles.ranks import outcome

JOBS = Path(__file__).with_name("jobs")
EXAMPLES = Path(__file__).parents[2] / "examples" / "torch"


def test_ranks_get_the_values_that_gloo_gives(tmp_path):
    (real := tmp_path / "real").mkdir()
    command = [sys.executable, JOBS / "values.py", real, "gloo"]
    environment = os.environ | {"WORLD_SIZE": "3", "GLOO_SOCKET_IFNAME": "lo"}
    ranks = [subprocess.Popen(command, env=environment | {"RANK": str(rank)}) for rank in range(3)]
    assert [rank.wait(300) for rank in ranks] == [0] * 3
    for backend in ("nccl", "gloo"):
        (folder := tmp_path / backend).mkdir()
        assert outcome(ordain.torch.check_script(JOBS / "values.py", [folder, backend], ranks=3)) == "proved"
        for name in ("0.pt", "1.pt", "2.pt"):
            torch.testing.assert_close(torch.load(folder / name), torch.load(real / name))


@pytest.mark.parametrize(
    ("ranks", "options"),
    [
        *((2, f"fsdp2 {options}") for options in ("", "bf16 prefetch", "offload accumulate", "clip eager")),
        *((4, f"fsdp2 layers=2 {options}") for options in ("hsdp eager", "tp")),
        *((2, f"fsdp1 {options}") for options in ("", "bf16 offload", "orig clip")),
        *(
            (2, f"ddp {options}")
            for options in ("", "bf16", "power steps=4", "builtin view", "unused", "static")
        ),
    ],
)
def test_the_wrappers_are_proved(ranks, options):
    assert outcome(ordain.torch.check_script(JOBS / "training.py", options.split(), ranks=ranks)) == "proved"


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        *((name, "proved") for name in ("1F1B", "1F1B eager", "Interleaved1F1B", "ZBVZeroBubble")),
        ("ZBVZeroBubble defer", {"mismatch", "deadlock"}),
    ],
)
def test_pipelines(options, expected):
    assert outcome(ordain.torch.check_script(JOBS / "pipeline.py", options.split(), ranks=2)) == expected


@pytest.mark.parametrize("name", ["reduced_grad_freed", "scatter_waits_default", "send_in_flight"])
def test_reported_faults(name):
    assert outcome(ordain.torch.check_script(EXAMPLES / f"{name}_faulty.py", ranks=2)) == {"race"}
    assert outcome(ordain.torch.check_script(EXAMPLES / f"{name}_fixed.py", ranks=2)) == "proved"


@pytest.mark.parametrize(
    ("file", "text", "options"),
    [
        (
            "_fully_shard/_fsdp_collectives.py",
            "all_gather_stream.wait_stream(all_gather_copy_in_stream)",
            "fsdp2",
        ),
        ("_fully_shard/_fsdp_param_group.py", "wait_event(oldest.event)", "fsdp2"),
        ("_runtime_utils.py", "state._post_backward_stream.wait_stream(", "fsdp1"),
    ],
)
def test_fsdp_races_without_a_wait(file, text, options):
    lines = (Path(torch.distributed.__file__).with_name("fsdp") / file).read_text().splitlines()
    target = f"fsdp/{file}:{next(number for number, line in enumerate(lines, 1) if text in line)}"
    assert outcome(ordain.torch.check_script(JOBS / "mutant.py", [target, options], ranks=2)) == {"race"}
