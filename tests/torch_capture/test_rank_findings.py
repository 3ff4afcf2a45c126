"""Findings of a job of several ranks: one for each fault, with each rank's line."""

import textwrap

import pytest

import ordain

pytest.importorskip("torch")

PRELUDE = """\
import torch, torch.distributed as dist; dist.init_process_group("nccl"); rank = dist.get_rank()
torch.cuda.set_device(rank); x, side = torch.ones(4, device="cuda"), torch.cuda.Stream(); dist.barrier()
"""


@pytest.fixture
def findings(tmp_path):
    """Those of some lines that follow the prelude, so that the first is line 3."""

    def run(code):
        (path := tmp_path / "job.py").write_text(PRELUDE + textwrap.dedent(code).lstrip("\n"))
        return ordain.torch.check_script(path, ranks=2).findings

    return run


def leads(findings):
    return [finding for finding in findings if finding.cause is None]


def test_a_race_on_each_rank_is_one_finding_in_the_order_of_the_code(findings):
    script = """
        for _ in range(2):
            side.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(side): dist.all_reduce(x)
            {}
            x.sum()
            x.mean()
    """
    found = findings(script.format("pass"))
    (lead,) = leads(found)
    assert (lead.kind, [instance.line for instance in lead.instances]) == ("RAW", [5, 7])
    assert (len(found), lead.actors) == (2, ("rank0", "rank1"))
    assert "writing x[0] when" in lead.message
    assert lead.suggestion == "call `torch.cuda.default_stream().wait_stream(side)` just before line 7"
    assert not findings(script.format(lead.suggestion.split("`")[1]))


def test_a_race_on_one_rank_names_it(findings):
    (finding,) = findings("""
        work = dist.all_reduce(x, async_op=True)
        if rank == 1: x.sum()
        work.wait()
    """)
    assert finding.actors == ("rank1",)
    assert finding.suggestion.startswith("call `wait()` on the work of line 3")


def test_a_skipped_call_is_one_finding(findings):
    found = findings("""
        for step in range(3):
            if (rank, step) != (1, 1): dist.all_reduce(x)
            dist.broadcast(x, 0)
    """)
    (lead,) = leads(found)
    assert sorted(finding.rule for finding in found) == ["deadlock", "mismatch", "mismatch"]
    assert [instance.line for instance in lead.instances] == [4, 5]
    assert lead.suggestion.startswith("rank1 skips the call at job.py:4")


def test_swapped_calls_are_one_finding_and_a_wrong_size_is_another(findings):
    found = findings("""
        for _ in range(2):
            if rank == 1: dist.broadcast(x, 0)
            dist.all_reduce(x)
            if rank == 0: dist.broadcast(x, 0)
        dist.all_reduce(x[rank:])
    """)
    assert len(found) == 3
    assert [[instance.line for instance in lead.instances] for lead in leads(found)] == [[5, 4], [7, 7]]


def test_a_deadlock_says_where_the_absent_rank_left_off(findings):
    (finding,) = findings("""
        dist.broadcast(x, 0)
        if rank == 0: dist.all_reduce(x)
    """)
    assert finding.suggestion.startswith(
        "rank1 never makes this call, and its last call on this group is at job.py:3"
    )
