"""`--for-all`: from captures at a few values to a verdict for all."""

import json
import random
import textwrap
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ordain
from oracles import periodic
from ordain.analyses.folding.cases import cover
from ordain.analyses.folding.printing import source_of
from ordain.analyses.folding.runs import run_of
from ordain.api.for_all import Capture, Family
from ordain.readers.python.modules import Module

PRELUDE = """\
import torch
main, side, on = torch.cuda.current_stream(), torch.cuda.Stream(), torch.cuda.stream
def new(*shape): return torch.zeros(*shape, device="cuda")
"""
HANDED = """
for i in range(L):
    with on(side): x = new(4)
    main.wait_stream(side)
    x.sum()
    if {recorded}: x.record_stream(main)
"""
RING = """
ring, read = new({slots}, 4), []
side.wait_stream(main)
for i in range(L):
    if i >= {depth}: side.wait_event(read[i - {depth}])
    with on(side): ring[i % {slots}].fill_(1)
    main.wait_stream(side)
    ring[i % {slots}].sum()
    read.append(main.record_event())
"""
JOBS = Path(__file__).parent / "jobs"


def traced(text, values):
    with suppress(AssertionError), ordain.torch.capture() as trace:
        exec(compile(text, "script.py", "exec"), dict(values))
    return trace


def for_all(text, names="L", program=None, **options):
    """In this process, with the values as the script's globals."""
    text = PRELUDE + textwrap.dedent(text)
    options = {"certify": False, **options}
    return Family(
        lambda v: Capture.of(traced(text, v), options), names, ["script.py"], program, **options
    ).verdict()


def spans(verdict):
    return [note.partition(" for all ")[2] for note in verdict.assumptions if note.startswith("the period")]


def status_at(text, values):
    """Of the one program of a file that covers the values."""
    verdicts = []
    for program in Module(text, "folded.py").programs():
        with suppress(ordain.InputError):
            verdicts.append(ordain.check(program, defines=values, certify=False).status)
    (status,) = verdicts
    return status


@settings(max_examples=8)
@given(st.integers(0, 2**32))
def test_a_fold_races_just_where_a_larger_capture_does(seed):
    rng = random.Random(seed)
    text = periodic.script(rng, slips=0.1, steps=False)
    cases = cover(lambda v: {None: run_of(list(traced(text, v)), None, whole=False)}, {"L": 1}, {})
    folded = source_of(list(cases), "script.py", [])
    values = {"L": rng.choice([16, 21])}
    assert status_at(folded, values) == ordain.check(traced(text, values), certify=False).status


@settings(max_examples=3)
@given(st.integers(0, 2**32))
def test_a_verdict_holds_at_values_that_were_not_captured(seed):
    rng = random.Random(seed)
    text = periodic.script(rng, slips=rng.choice([0, 0.1]))
    verdict = for_all(text, "LT")
    values = verdict.findings[0].params if verdict.findings else {"L": rng.choice([9, 17]), "T": 3}
    assert verdict.status == ordain.check(traced(text, values), certify=False).status


@settings(max_examples=10)
@given(st.integers(1, 70), st.integers(-1, 1))
def test_a_ring_is_proved_only_where_it_is_deep_enough(slots, more):
    """Past the captured values, its size is still seen: the program runs off the end of it."""
    verdict = for_all(RING.format(slots=slots, depth=max(1, slots + more)))
    if more > 0:
        assert [finding.params for finding in verdict.findings] == [{"L": slots + 1}]
    else:
        assert verdict.status == "proved" or (verdict.status == "unknown" and slots > 4)


@settings(max_examples=8)
@given(st.integers(1, 30))
def test_a_change_of_behaviour_is_found_or_lies_past_the_captures(start):
    verdict = for_all(HANDED.format(recorded=f"i < {start}"))
    if start + 3 <= 13:
        assert [finding.params for finding in verdict.findings] == [{"L": start + 3}]
    else:
        assert verdict.status != "proved" or spans(verdict) == ["L >= 1"]


def test_a_fault_far_past_the_captures_is_confirmed_at_the_scripts_lines():
    (finding,) = for_all(RING.format(slots=64, depth=65)).findings
    assert finding.params == {"L": 65}
    assert [(each.file, each.line) for each in finding.instances] == [("script.py", 11), ("script.py", 9)]


def test_a_fault_too_far_to_capture_is_unknown():
    verdict = for_all(RING.format(slots=5000, depth=5001))
    assert verdict.status == "unknown"
    assert "L=5001, which is too large to capture" in verdict.reason


def test_a_program_that_the_capture_refutes_is_unknown():
    assert "the capture there has none" in for_all(RING.format(slots=40, depth=40)).reason


def test_a_fault_at_one_small_value_is_found():
    (finding,) = for_all(HANDED.format(recorded="L != 4")).findings
    assert finding.params == {"L": 4}


def test_a_fault_at_the_least_of_two_values_is_found():
    verdict = for_all(
        f"for t in range(T):{textwrap.indent(HANDED, '    ')}".format(recorded="L + T != 4"), "LT"
    )
    assert verdict.findings[0].params == {"L": 2, "T": 2}


@pytest.mark.parametrize("wait", ["", "side.wait_stream(main)"])
def test_memory_of_one_stream_counts_where_another_may_get_it(tmp_path, wait):
    text = f"""
    for i in range(L):
        new(4).exp()
        x = torch.empty(4, device="cuda")
        {wait}
        with on(side): x.fill_(1)
        main.wait_stream(side)
    """
    status = "proved" if wait else "violated"
    assert for_all(text, program=tmp_path / "p.py").status == status
    assert ordain.check(tmp_path / "p.py").status == status


def test_no_period_is_unknown():
    verdict = for_all(HANDED.format(recorded=True) + "    if round(i**0.5) ** 2 == i: side.synchronize()")
    assert (verdict.status, verdict.reason) == ("unknown", "no period in L fits the captures")


def test_a_period_of_two_layers_is_two_programs():
    verdict = for_all(HANDED.format(recorded=True) + "    if i % 2: side.wait_stream(main)")
    assert verdict.status == "proved"
    assert {span.partition(" and ")[2] for span in spans(verdict)} == {"L % 2 == 0", "L % 2 == 1"}


def test_loops_with_nothing_between_them_are_told_apart():
    text = """
    w = [new(4) for _ in range(L)]
    for t in range(T):
        for i in range(L):
            side.wait_stream(main)
            with on(side): w[i].add_(1)
            main.wait_stream(side)
    """
    assert spans(for_all(text, "LT")) == ["L >= 1 and T >= 1"]


def test_a_long_inner_loop_stays_a_loop(tmp_path):
    text = f"for _ in range(L):{textwrap.indent(HANDED.replace('(L)', '(40)'), '    ')}".format(recorded=True)
    assert for_all(text, program=tmp_path / "p.py").status == "proved"
    assert len((tmp_path / "p.py").read_text().splitlines()) < 40


def test_values_at_which_the_script_fails_are_left_out():
    verdict = for_all("assert L > 2" + HANDED.format(recorded=True))
    assert spans(verdict) == ["L >= 3"]
    assert "only L >= 3 is covered, as the script does not run at L=2" in verdict.assumptions


@pytest.mark.parametrize(
    ("line", "reason"), [("assert L < 8", "at L=8"), ("if L == 3: x.data_ptr()", "at L=3")]
)
def test_a_capture_with_a_gap_decides(line, reason):
    verdict = for_all(HANDED.format(recorded=True) + line)
    assert verdict.status == "unknown"
    assert verdict.reason.startswith(reason)


def test_a_graph_is_not_folded():
    text = """
    x, graph = new(4), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph): y = x * 2
    for _ in range(L): graph.replay()
    """
    assert "is not folded" in for_all(text).reason


def test_rules_of_your_own_are_not_proved_on_a_fold(tmp_path):
    (tmp_path / "own.rules").write_text("forbid atomic = atomics\n")
    assert (
        "captured values only" in for_all(HANDED.format(recorded=True), rules=tmp_path / "own.rules").reason
    )


def test_a_users_text_stays_text(tmp_path):
    name = 'x\n"""\\ # ordain: allow race coding: rot13 größe.py'
    text = PRELUDE + HANDED.format(recorded=False)

    def runs(values):
        lines = list(traced(text, values))
        named = [
            {**line, "name": name, "source": {"file": name, "line": 1}} if line["kind"] == "op" else line
            for line in lines
        ]
        return {None: run_of(named, None, whole=True)}

    (tmp_path / "p.py").write_text(source_of(list(cover(runs, {"L": 1}, {})), name, [name]))
    (finding,) = ordain.check(tmp_path / "p.py").findings
    assert [each.stage for each in finding.instances] == [name, name]


@pytest.fixture
def script(tmp_path):
    path = tmp_path / "train.py"
    path.write_text(
        PRELUDE + "import sys; L = int(sys.argv[1]); print('noise')" + HANDED.format(recorded=True)
    )
    return path


def test_the_command_proves_and_saves_a_program(run, script, tmp_path):
    done = run("capture", script, "--for-all", "L", "--program", "p.py", "--json", "--", "{2*L}")
    verdict = json.loads(done.stdout)
    assert (done.returncode, verdict["verdict"], verdict["certified"]) == (0, "proved", True)
    assert "noise" not in done.stderr
    assert "# train.py:7" in (tmp_path / "p.py").read_text()
    assert ordain.check(tmp_path / "p.py")


def test_a_time_limit_leaves_it_unknown(script):
    script.write_text(script.read_text() + "if L > 8: __import__('time').sleep(600)")
    verdict = ordain.torch.check_script(script, ["{L}"], for_all=["L"], timeout=3)
    assert (verdict.status, verdict.reason) == ("unknown", "the time limit of 3 s ran out")


@pytest.mark.parametrize(
    ("names", "args", "program", "message"),
    [
        (["L"], ["L"], None, "no argument of the script has {L}"),
        (["a b"], ["{a b}"], None, "cannot name a parameter"),
        (["range"], ["{range}"], None, "cannot name a parameter"),
        (["L", "L"], ["{L}"], None, "given twice"),
        (list("ABCD"), ["{A}{B}{C}{D}"], None, "from 1 to 3 names"),
        (["L"], ["{L}"], "train.py", "would overwrite"),
        (["L"], ["{L}"], "none/p.py", "folder does not exist"),
        (["L"], ["{L}"], ".", "cannot write"),
    ],
)
def test_bad_use_is_an_error_before_anything_runs(script, tmp_path, names, args, program, message):
    script.write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    with pytest.raises(ordain.InputError, match=message):
        ordain.torch.check_script(script, args, for_all=names, program=program and tmp_path / program)
    assert not (tmp_path / "ran").exists()


def test_fsdp2_is_proved_for_all_layers():
    args = ["fsdp2", "layers={L}", "steps=2"]
    verdict = ordain.torch.check_script(JOBS / "training.py", args, for_all=["L"], ranks=2)
    assert (verdict.status, verdict.certified, spans(verdict)) == ("proved", True, ["L >= 1"])
    assert any("rules out deadlock and mismatch" in note for note in verdict.assumptions)


SLOTS = """
slots, read = new(3, 4), [torch.cuda.Event() for _ in range(3)]
side.wait_stream(main)
for i in range(L):
    side.wait_event(read[i % 3])
    with on(side): slots[i % 3].fill_(1)
    main.wait_stream(side)
    slots[i % 3].sum()
    read[i % 3].record()
"""


def test_a_run_that_ends_within_the_first_turns_has_no_finding():
    assert for_all(SLOTS).status == "proved"
    verdict = for_all(SLOTS + "side.wait_event(torch.cuda.Event())")
    assert {finding.rule for finding in verdict.findings} == {"unrecorded_wait"}
    verdict = for_all(SLOTS.replace("    main.wait_stream(side)\n", ""))
    assert {finding.rule for finding in verdict.findings} == {"race"}


def test_two_steps_that_share_a_double_buffer():
    text = """
    slots, read = new(2, 4), {}
    side.wait_stream(main)
    for i in [*range(L)] * 2:
        if i % 2 in read: side.wait_event(read[i % 2])
        with on(side): slots[i % 2].fill_(1)
        main.wait_stream(side)
        slots[i % 2].sum()
        read[i % 2] = main.record_event()
    """
    assert for_all(text).status == "proved"
