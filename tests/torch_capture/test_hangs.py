"""Ranks that wait for each other, disagree or die."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings

import ordain
from oracles import nccl
from oracles.ranks import PRELUDE, job, outcome

ENDLESS = "\nx.sum().item()\nwhile True: dist.barrier()"
EAGER = "'nccl', device_id=gpu"
TWO = "a, b = dist.new_group(), dist.new_group()\n"
WARM = "for g in (a, b): dist.all_reduce(x, group=g)\n"
DDP = "model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(6, 2).cuda())\n"
OPPOSITE = "for g, t in [(a, x), (b, y)][:: 1 - 2 * rank]: "


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("if rank: dist.all_reduce(x)", {"deadlock"}),
        ("dist.barrier()\nif rank: dist.all_reduce(x)", {"deadlock"}),
        ("dist.barrier()\nif rank: dist.all_reduce(x, async_op=True)", {"deadlock"}),
        (
            "dist.barrier()\nif rank:\n    dist.all_reduce(x); x.sum().item(); os.system('sleep 1000')",
            {"deadlock"},
        ),
        ("dist.send(x, right); dist.recv(y, left)", {"deadlock"}),
        ("dist.recv(y, left); dist.send(x, right)" + ENDLESS, {"deadlock"}),
        ("[w.wait() for w in (dist.isend(x, right), dist.irecv(y, left))]", {"deadlock"}),
        (TWO + WARM + OPPOSITE + "dist.all_reduce(t, group=g)", {"deadlock"}),
        (TWO + OPPOSITE + "dist.all_reduce(t, group=g, async_op=True)", {"deadlock"}),
        (TWO + WARM + OPPOSITE + "dist.all_reduce(t, group=g, async_op=True)", "proved"),
        ("if rank: dist.new_group([1])\ndist.all_reduce(x, group=dist.new_group())", {"deadlock"}),
        ("dist.all_reduce(x[rank:])", {"mismatch"}),
        ("dist.all_reduce(x.int() if rank else x)", {"mismatch"}),
        ("dist.all_reduce(x, dist.ReduceOp.MAX if rank else dist.ReduceOp.SUM)", {"mismatch"}),
        ("dist.broadcast(x, rank)", {"mismatch"}),
        ("dist.broadcast(x, 0) if rank else dist.all_reduce(x)", {"mismatch"}),
        ("dist.recv(x[1:], 0) if rank else dist.send(x, 1)", {"mismatch"}),
        ("dist.recv(x, 0, tag=1) if rank else dist.send(x, 1, tag=2)", "proved"),
        ("for t in (1, 2): dist.recv(x, 0, tag=t) if rank else dist.send(x, 1, tag=3 - t)", {"mismatch"}),
        ("dist.broadcast(x.view(2, 3).t() if rank else x.view(3, 2), 0)", {"mismatch"}),
        ("dist.broadcast(x.view(2, 1, 3).transpose(0, 2), 0)", "proved"),
        ("dist.all_to_all_single(x, x)", {"race"}),
        (
            "dist.all_to_all([x[:3], y[3:]], [x[:3], x[3:]]) if rank else dist.all_to_all_single(y, x)",
            {"race"},
        ),
        ("dist.all_to_all_single(x[:2], x[2:4])", "proved"),
        ("dist.all_gather_single(x, x.chunk(2)[0])", {"race"}),
        ("dist.all_gather_single(x, x.chunk(2)[rank])", "proved"),
        ("dist.all_gather(list(x.chunk(2)), x.chunk(2)[0])", "proved"),
        ("dist.reduce_scatter_single(x.chunk(2)[0], x)", {"race"}),
        ("dist.reduce_scatter_single(x.chunk(2)[rank], x)", "proved"),
        (DDP + "for _ in range(1 + rank): model(x).sum().backward()\ndist.barrier()", {"mismatch"}),
        ("dist.all_to_all_single(y, x, [2, 4], [3, 3], async_op=True)", {"mismatch"}),
        ("dist.all_to_all_single(y, x, *[[2 + 2 * rank, 4 - 2 * rank]] * 2)", "proved"),
        ("dist.all_reduce(x.view(2, 3) if rank else x)", "proved"),
        (
            """
            g = dist.new_group(backend="gloo")
            if rank: [dist.recv(torch.ones(n), 0, g, tag=n) for n in (1, 2)]
            else: [w.wait() for w in [dist.isend(torch.ones(n), 1, g, tag=n) for n in (2, 1)]]""",
            "proved",
        ),
    ],
)
def test_two_ranks(text, expected, tmp_path):
    assert outcome(job(tmp_path, text)) == expected


def test_the_first_message_of_a_pair_blocks_the_host_unless_the_group_is_eager(tmp_path):
    ring = "ops = [dist.isend(x, right), dist.irecv(y, left)]"
    assert outcome(job(tmp_path, ring, ranks=3)) == {"deadlock"}
    turns = "ops = [lambda: dist.isend(x, right), lambda: dist.irecv(y, left)]\n"
    assert job(tmp_path, turns + "[op().wait() for op in ops[:: 1 if rank else -1]]", ranks=3, init=EAGER)


def test_the_calls_of_a_communicator_meet_in_turn(tmp_path):
    text = "w = rank or dist.isend(x, 1)\ndist.all_reduce(y)\ndist.recv(x, 0) if rank else w.wait()"
    assert outcome(job(tmp_path, text, init=EAGER)) == {"deadlock"}
    assert job(tmp_path, "dist.recv(x, 0) if rank else dist.send(x, 1)\n" + text)


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("dist.all_reduce(x[::2])", "dense"),
        ("dist.recv(x, 0) if rank else dist.send(x[:1].expand(6), 1)", "dense"),
        ("dist.all_reduce(x.int(), dist.ReduceOp.BOR)", "BOR"),
        (
            """
            g = dist.new_group(backend="gloo")
            if rank: dist.barrier()
            f = dist.all_reduce(torch.ones(2), group=g, async_op=True).get_future().then(lambda _: 0)
            if not rank: dist.barrier()""",
            "only later",
        ),
    ],
)
def test_calls_that_get_no_verdict(text, reason, tmp_path):
    verdict = job(tmp_path, text)
    assert verdict.status == "unknown" and reason in verdict.reason


@pytest.mark.parametrize(("device", "said"), [("0", True), ("rank", False)])
def test_two_ranks_on_one_gpu(device, said, tmp_path):
    verdict = job(tmp_path, f"dist.all_reduce(torch.ones(2, device={device}))")
    assert any("set_device" in note for note in verdict.assumptions) == said


def test_a_collective_does_not_hold_up_the_host(tmp_path):
    lines = [
        f"import time; flag = {str(tmp_path / 'flag')!r}; dist.barrier()",
        "while rank and not os.path.exists(flag): time.sleep(0.05)",
        "dist.all_reduce(x); open(flag, 'w'); assert x[0] == 2",
    ]
    assert job(tmp_path, "\n".join(lines))


def test_a_length_that_was_invented(tmp_path):
    text = "dist.recv(x, 0)\nz = torch.empty(int(x[0]), device=gpu)\ndist.irecv(z, 0)\nz + 1"
    assert "its size was invented" in outcome(job(tmp_path, text, rank=1))


def test_an_eager_group_is_split_by_all_its_ranks(tmp_path):
    text = "if rank: dist.new_group([1], use_local_synchronization=True)\ndist.barrier()"
    assert job(tmp_path, text)
    assert outcome(job(tmp_path, text, init=EAGER)) == {"deadlock"}


def test_a_hang_shows_the_line_of_each_rank_also_from_the_saved_trace(tmp_path):
    text = "dist.barrier()\nif rank: dist.recv(x, 0)\nelse: dist.recv(x, 1)" + ENDLESS
    (finding,) = job(tmp_path, text, output=tmp_path / "t.jsonl", init=EAGER).findings
    assert [instance.line for instance in finding.instances] == [7, 6]
    assert ordain.check(tmp_path / "t.jsonl").findings[0].message == finding.message


def test_a_host_runs_ahead_of_values_that_come_later(tmp_path):
    lines = [
        "torch.cuda.synchronize()",
        "dist.all_reduce(y if rank else x, group=b if rank else a)",
        "with main if rank else side: dist.all_reduce(x if rank else y, group=a if rank else b)",
        "assert x[0] == 8",
    ]
    assert outcome(job(tmp_path, TWO + WARM + "\n".join(lines))) == "proved"


def test_a_hang_is_not_proved_where_deadlock_is_allowed(tmp_path):
    assert "hung" in outcome(job(tmp_path, "dist.recv(y, left); y[0].item()", allow="deadlock"))


@pytest.mark.parametrize(
    ("death", "reason"),
    [
        ("1 / 0", "ZeroDivisionError"),
        ("os.kill(os.getpid(), 9)", "rank1 was ended by SIGKILL"),
        ("sys.exit(7)", "SystemExit: 7"),
    ],
)
def test_a_rank_that_dies_ends_the_rest_and_their_children(death, reason, tmp_path):
    verdict = job(
        tmp_path,
        f"""
        import subprocess, time
        child = subprocess.Popen(["sleep", "1000"])
        with open({str(tmp_path / "pids")!r}, "a") as file: print(os.getpid(), child.pid, file=file)
        dist.barrier()
        if rank == 1: {death}
        time.sleep(1000) if rank else dist.barrier()""",
        ranks=3,
    )
    assert verdict.status == "unknown" and reason in verdict.reason
    states = [Path(f"/proc/{pid}/stat") for pid in (tmp_path / "pids").read_text().split()]
    assert len(states) == 6 and not [s for s in states if s.exists() and s.read_text().split()[2] != "Z"]


def test_a_key_that_nobody_sets(tmp_path):
    verdict = job(tmp_path, "dist.barrier()\ndist.TCPStore('localhost', 1).get('key')")
    assert verdict.status == "unknown" and "store" in verdict.reason


@pytest.mark.parametrize("first", ["import os; os.environ['RANK']", "dist.init_process_group('nccl')"])
def test_without_ranks_the_flag_is_named(first, tmp_path):
    (tmp_path / "job.py").write_text(f"import torch.distributed as dist\n{first}")
    verdict = ordain.torch.check_script(tmp_path / "job.py")
    assert verdict.status == "unknown" and "--ranks N" in verdict.reason


@pytest.mark.parametrize("launch", [{"ranks": 0}, {"rank": 0}, {"ranks": 2, "rank": 2}, {"ranks": 65}])
def test_a_launch_that_cannot_be(launch):
    with pytest.raises(ordain.InputError, match="--rank"):
        ordain.torch.check_script(__file__, **launch)


def test_one_rank_alone_says_what_it_invented(tmp_path):
    text = "w = dist.all_reduce(x, async_op=True)\nw.wait()\nassert x[0].item() == 4096 and gpu.index == 5"
    verdict = job(tmp_path, text, ranks=4096, rank=5)
    assert verdict and any("ran alone" in note for note in verdict.assumptions)
    assert any("job.py:7" in note and "invented" in note for note in verdict.assumptions)
    assert outcome(job(tmp_path, text.replace("w.wait()", ""), ranks=4096, rank=5)) == {"race"}


def test_the_command_keeps_what_ranks_print_out_of_its_json(tmp_path):
    (tmp_path / "job.py").write_text(
        PRELUDE.format(init="'nccl'") + "print('hello')\nrank and dist.barrier()"
    )
    command = [sys.executable, "-m", "ordain", "capture", "job.py", "--ranks", "2", "--json"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, env=os.environ)
    assert (done.returncode, done.stderr.count("hello")) == (1, 2)
    assert json.loads(done.stdout)["findings"][0]["rule"] == "deadlock"


@settings(max_examples=30)
@given(nccl.jobs())
def test_random_jobs_against_a_search(tmp_path_factory, drawn):
    verdict, faults = job(tmp_path_factory.mktemp("job"), nccl.script(drawn), init=EAGER), nccl.faults(drawn)
    found = {finding.rule for finding in verdict.findings}
    assert verdict.status != "unknown" and (found - {"race"} if "deadlock" in faults else found) == faults
