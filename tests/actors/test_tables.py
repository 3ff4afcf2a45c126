"""The action tables of torch.distributed.pipelining."""

import csv
import random
from types import SimpleNamespace

import pytest

import ordain

GPIPE = "0F0,0F1,0B0,0B1\n1F0,1F1,1B0,1B1\n"
WHOLE = "0F0,0SEND_F0,0RECV_B0,0I0,0W0\n1RECV_F0,1F0,1I0,1SEND_B0,1W0\n"


@pytest.fixture
def check(tmp_path):
    def verdict(text, **options):
        (tmp_path / "table.csv").write_bytes(text.encode())
        return ordain.check(tmp_path / "table.csv", **options)

    return verdict


def built(name, ranks, microbatches, **options):
    """One of PyTorch's schedules, with stages that are never run."""
    schedules = pytest.importorskip("torch.distributed.pipelining.schedules")
    last = 2 * ranks - 1
    own = (0, last) if name in ("ScheduleZBVZeroBubble", "ScheduleDualPipeV") else (0, ranks)
    group = {"num_stages": last + 1, "group_size": ranks, "group_rank": 0, "submod": None}
    stages = [SimpleNamespace(stage_index=k, is_first=k == 0, is_last=k == last, **group) for k in own]
    return getattr(schedules, name)(stages, microbatches, **options)


@pytest.mark.parametrize(("ranks", "microbatches"), [(2, 4), (4, 8), (8, 16)])
@pytest.mark.parametrize(
    "name", ["LoopedBFS", "Interleaved1F1B", "InterleavedZeroBubble", "ZBVZeroBubble", "DualPipeV"]
)
def test_pytorchs_schedules_are_proved(name, ranks, microbatches, tmp_path):
    schedule = built(f"Schedule{name}", ranks, microbatches)
    for transport in ("none", "pair", "rank"):
        verdict = ordain.check(schedule, transport=transport)
        assert verdict and verdict.certified, verdict
    for form in ("compute_only", "compute_comms"):
        schedule._dump_csv(tmp_path / "table.csv", form)
        assert ordain.check(tmp_path / "table.csv")


@pytest.mark.parametrize("transport", ["none", "pair", "rank"])
def test_deferred_receives_meet_the_wrong_sends(transport):
    verdict = ordain.check(built("ScheduleZBVZeroBubble", 2, 4, defer_pp_recv=True), transport=transport)
    assert verdict.certified and "mismatch" in [finding.rule for finding in verdict.findings]


def test_proved_tables_give_the_right_gradients_on_gloo(tmp_path):
    def saved(rows):
        with (path := tmp_path / f"{len(list(tmp_path.iterdir()))}.csv").open("w", newline="") as file:
            csv.writer(file).writerows([a for a in row if a.microbatch_index is not None] for row in rows)
        return path

    rng, tables = random.Random(0), []
    for name in ("ScheduleInterleaved1F1B", "ScheduleZBVZeroBubble") * 60:
        rows = list(built(name, 2, 4).pipeline_order_with_comms.values())
        for row in rng.choices(rows, k=3):
            k = rng.randrange(len(row) - 1)
            row[k : k + 2] = row[k + 1], row[k]
        tables.append(saved(rows))
    proved = [table for table in tables if ordain.check(table, transport="none")]
    deferred = built("ScheduleZBVZeroBubble", 2, 4, defer_pp_recv=True).pipeline_order_with_comms
    from oracles.gloo_tables import gradient_errors

    *errors, mismatched = gradient_errors([*proved, saved(deferred.values())], tmp_path)
    assert 20 < len(proved) < 100 and max(errors) < 1e-4 and mismatched > 0.1


@pytest.mark.parametrize(
    "text", [GPIPE, WHOLE, "\ufeff" + GPIPE.replace("\n", "\r\n").replace(",", ", ,"), "0F0\n1F0"]
)
def test_a_table_that_is_right(check, text):
    assert check(text).certified and check(text)


@pytest.mark.parametrize(
    ("text", "rule", "words"),
    [
        ("0F0,0B0,0F1,0B1\n1F0,1F1,1B0,1B1", "deadlock", "rank 0 waits at 0RECV_B0 for rank 1 to send"),
        (WHOLE.replace("0F0,0SEND_F0", "0SEND_F0,0F0"), "deadlock", "an earlier 0F0"),
        (WHOLE.replace("1RECV_F0,1F0,1I0,1SEND_B0", "1SEND_B0,1RECV_F0,1F0,1I0"), "deadlock", "1SEND_B0"),
        (WHOLE.replace("0I0,0W0", "0W0,0I0"), "deadlock", "an earlier 0I0"),
        (WHOLE.replace("1SEND_B0,", ""), "deadlock", "which it never does"),
        ("0UNSHARD,0F0,0RESHARD,0B0", "deadlock", "an earlier 0UNSHARD"),
        ("0F0,0REDUCE_GRAD,0B0", "deadlock", "0REDUCE_GRAD"),
    ],
)
def test_a_table_that_is_wrong(check, text, rule, words):
    finding = check(text).findings[0]
    assert finding.rule == rule and words in finding.message


def test_the_transport_decides_whether_crossed_messages_hang(check):
    text = "0F0,0SEND_F0,0F1,0SEND_F1,0RECV_B0,0B0,0RECV_B1,0B1\n"
    text += "1RECV_F0,1F0,1B0,1SEND_B0,1RECV_F1,1F1,1B1,1SEND_B1"
    assert check(text, transport="none") and check(text).findings[0].rule == "deadlock"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (GPIPE[:-5], r"table.csv:2: rank 1: 1B1 is missing"),
        (GPIPE[:-2], "'1B', in column 4, is no action"),
        (WHOLE.split("\n")[0], "needs stage 1"),
        (GPIPE + "1F2", "stage 1 is on rank 1 already"),
        ("0F0,0F0", "done twice"),
        ("0F999999999", "0F0 is missing"),
        ("", "no rows"),
    ],
)
def test_a_table_that_is_not_whole(check, text, words):
    with pytest.raises(ordain.InputError, match=words):
        check(text)
