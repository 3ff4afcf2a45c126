"""Freed blocks, and host memory."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import ordain
from oracles.capture import SIZE, races

LENT = """
x = torch.ones(8, device="cuda")
side.wait_stream(main)
with side: y = x * 2
"""


@pytest.mark.parametrize(
    ("lines", "status"),
    [
        ("del x; z = torch.ones(8, device='cuda')", "violated"),
        ("del x; z = torch.ones(3, device='cuda')", "violated"),
        ("del x; a = torch.empty(8, device='cuda'); z = torch.ones(999, device='cuda')", "violated"),
        ("x.untyped_storage().resize_(0); z = torch.ones(8, device='cuda')", "violated"),
        ("x.resize_(64); z = torch.ones(8, device='cuda')", "violated"),
        ("x.record_stream(torch.cuda.Stream()); del x; z = torch.ones(8, device='cuda')", "violated"),
        ("x.record_stream(side); del x; z = torch.ones(8, device='cuda')", "proved"),
        ("x[2:].record_stream(s=side); del x; z = torch.ones(8, device='cuda')", "proved"),
        ("main.wait_stream(side); del x; z = torch.ones(8, device='cuda')", "proved"),
        ("del x; main.wait_stream(side); z = torch.ones(8, device='cuda')", "proved"),
        ("view = x[1:]; del x; z = torch.ones(8, device='cuda')", "proved"),
        ("z = torch.empty(8, device='cuda'); del x; z.zero_()", "proved"),
        ("del x\nwith torch.cuda.Stream(): z = torch.ones(8, device='cuda')", "proved"),
    ],
)
def test_reuse_of_a_block_that_another_stream_reads(judge, lines, status):
    assert judge(LENT, lines).status == status


def test_reuse_names_the_tensor_and_record_stream(judge):
    (finding,) = judge(LENT, "del x", "z = torch.ones(8, device='cuda')").findings
    assert (finding.kind, [i.line for i in finding.instances]) == ("WAR", [4, 6])
    assert "the freed memory of x" in finding.message
    assert "`x.record_stream(side)`" in finding.suggestion


def test_record_stream_orders_nothing_else(judge):
    verdict = judge(LENT, "x.record_stream(side); del x; z = torch.ones(8, device='cuda'); y.sum()")
    assert [finding.element.buffer for finding in verdict.findings] == ["y"]


def test_an_empty_tensor_may_still_be_in_use_on_its_own_stream(judge):
    start = "torch.ones(8, device='cuda')", "fresh = torch.empty(8, device='cuda')"
    (finding,) = judge(*start, "with side: fresh.zero_()").findings
    assert "side.wait_stream(" in finding.suggestion
    assert judge(*start, "side.wait_stream(main)", "with side: fresh.zero_()")


UPLOAD = """
host = torch.zeros(8, pin_memory=True); array = host.numpy(); plain = np.asarray(array)
x = host[:4].cuda(non_blocking=True)
"""


@pytest.mark.parametrize(
    "write",
    [
        "host.fill_(0)",
        "host[3] = 1",
        "host.copy_(torch.ones(8))",
        "host.numpy()[:] = 0",
        "array[0] = 0",
        "array[::-1][-1] = 0",
        "array += 0",
        "array.fill(0)",
        "np.copyto(array, np.zeros(8, 'f4'))",
        "np.add(1, np.ones(8, 'f4'), out=array)",
        "torch.from_numpy(plain).zero_()",
        "plain[1] = 5",
        "memoryview(array)[1] = 5.0",
    ],
)
def test_a_host_write_races_with_an_upload(judge, write):
    assert "WAR" in [finding.kind for finding in judge(UPLOAD, write, "main.synchronize()").findings]
    assert judge(UPLOAD, "main.synchronize()", write)


@pytest.mark.parametrize(
    "line", ["host[4:] = 1", "array[4:] = 1", "plain[5] = 1", "host.sum()", "array.sum()"]
)
def test_reading_or_writing_elsewhere_does_not(judge, line):
    assert judge(UPLOAD, line)


@pytest.mark.parametrize(
    ("target", "source", "status"),
    [
        ("x.t()", "host.t()", "violated"),
        ("x.t()[None]", "host.t()", "violated"),
        ("x.t()[:, None]", "host.as_strided((4, 1, 4), (1, 7, 4))", "violated"),
        ("x", "host.t()", "proved"),
        ("x[:, :2]", "host[:, :2]", "proved"),
        ("x", "host[0]", "proved"),
    ],
)
def test_an_upload_reads_pinned_memory_late_unless_the_host_must_rearrange_it(judge, target, source, status):
    start = "host, x = torch.zeros(4, 4).pin_memory(), torch.empty(4, 4, device='cuda')"
    assert judge(start, f"{target}.copy_({source}, non_blocking=True)", "host.zero_()").status == status


def test_a_proof_says_that_plain_arrays_are_only_compared(judge):
    assert "only where it changes a byte" in judge(UPLOAD, "plain[0] = 0").assumptions[1]


def test_pageable_memory_is_staged_before_the_upload_returns(judge):
    assert judge("host = torch.zeros(8); x = host.cuda(non_blocking=True); host.fill_(1)")


def test_a_freed_pinned_block_is_held_for_its_copies(judge):
    assert judge("for i in range(3): x = torch.full((8,), i).pin_memory().cuda(non_blocking=True)")


@pytest.mark.parametrize(
    ("part", "before", "status"),
    [
        ("host[4:]", "pass", "proved"),
        ("torch.from_numpy(host.numpy())", "pass", "proved"),
        ("torch.from_numpy(host.numpy()[4:])", "pass", "unknown"),
        ("torch.from_numpy(host.numpy())[4:]", "pass", "unknown"),
        ("torch.from_dlpack(host[4:])", "pass", "unknown"),
        ("torch.from_numpy(host.numpy()[4:])", "main.synchronize()", "proved"),
    ],
)
def test_it_is_held_only_where_the_allocator_can_find_it(judge, part, before, status):
    start = "host = torch.zeros(8).pin_memory()", f"x = {part}.cuda(non_blocking=True)"
    verdict = judge(*start, before, "del host; main.synchronize()")
    assert verdict.status == status
    assert status == "proved" or "script.py:3: the reuse of pinned memory" in verdict.reason


@pytest.mark.parametrize(
    "read",
    ["host.sum()", "host.tolist()", "host.numpy()", "repr(host)", "host[0].item()", "host.resize_(99)"],
)
@pytest.mark.parametrize(
    "download",
    [
        "host = x.to('cpu', non_blocking=True)",
        "host = torch.empty(8, pin_memory=True).copy_(x, non_blocking=True)",
        "host = torch.empty(8).copy_(x, True)",
    ],
)
def test_a_host_read_races_with_a_download(judge, download, read):
    start = "x = torch.ones(8, device='cuda')", download
    assert {finding.kind for finding in judge(*start, read).findings} == {"RAW"}
    assert judge(*start, "main.synchronize()", read)


def test_positions_to_split_at_are_read_by_the_host(judge):
    download = "cuts = torch.arange(2, device='cuda').to('cpu', non_blocking=True)"
    assert judge(download, "torch.ones(3).tensor_split(cuts)").status == "violated"


stream, small = st.integers(0, 2), st.integers(0, 1)
steps = st.one_of(
    st.tuples(st.just("new"), small, small),
    st.tuples(st.just("del"), small),
    *[
        st.tuples(st.just(kind), stream, small, st.integers(0, 2), st.integers(3, SIZE), st.integers(1, 3))
        for kind in ("read", "write", "write")
    ],
    st.tuples(st.just("record_stream"), small, stream),
    st.tuples(st.sampled_from(["record", "wait"]), stream, small),
    st.tuples(st.just("wait_stream"), stream, stream),
    st.tuples(st.just("synchronize"), stream),
)


def run_in_pytorch(program):
    streams = [torch.cuda.default_stream(), torch.cuda.Stream(), torch.cuda.Stream()]
    events, live = [torch.cuda.Event(), torch.cuda.Event()], {}
    sinks = torch.empty(len(program), SIZE, device="cuda")
    for time, (kind, a, *rest) in enumerate(program):
        if kind == "new":
            live.pop(rest[0], None)
            with streams[a]:
                live[rest[0]] = torch.empty(SIZE, device="cuda")
        elif kind == "del":
            live.pop(a, None)
        elif kind in ("read", "write") and rest[0] in live:
            part = slice(*rest[1:])
            with streams[a]:
                if kind == "read":
                    sinks[time, part] = live[rest[0]][part]
                else:
                    live[rest[0]][part].zero_()
        elif kind == "record_stream" and a in live:
            live[a].record_stream(streams[rest[0]])
        elif kind in ("record", "wait"):
            getattr(events[rest[0]], kind)(streams[a])
        elif kind == "wait_stream":
            streams[a].wait_stream(streams[rest[0]])
        elif kind == "synchronize":
            streams[a].synchronize()


@settings(max_examples=150)
@given(st.lists(steps, min_size=4, max_size=16))
def test_random_programs_agree_with_brute_force(rest):
    program = [("new", 0, 0), ("write", 0, 0, 0, 3, 2), ("new", 1, 1), *rest]
    with ordain.torch.capture() as trace:
        run_in_pytorch(program)
    verdict = ordain.check(trace, allow="unrecorded_wait", certify=False)
    assert verdict.status == ("violated" if races(program) else "proved")
