"""Actors in traces."""

import itertools
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ordain
from oracles.random_actors import random_program
from oracles.sources import parsed
from ordain.analyses.actors.unrolling import Unroller
from ordain.engines.machine.barriers import Barrier
from ordain.engines.machine.execution import Execution
from ordain.readers.jsonl import encoded, records


def ring(turns, hands_back=True):
    trace = ordain.Trace()
    full, empty, producer, consumer = trace.barrier("full"), trace.barrier("empty"), *map(trace.actor, "pc")
    for turn in range(turns):
        if hands_back:
            producer.wait(barrier=empty, parity=(turn + 1) % 2)
        producer.arrive(full, expect=8)
        producer.op("load", writes="x", signals=full, nbytes=8)
    for turn in range(turns):
        consumer.wait(barrier=full, parity=turn % 2)
        consumer.op("use", reads="x")
        consumer.arrive(empty)
    return trace


def exchange(fenced):
    """Each rank receives on one stream and sends on another, and computes on a third."""
    trace = ordain.Trace()
    for name, peer in ("ab", "ba"):
        rank = trace.actor(name)
        rank.recv("halo", f"in {name}", peer, stream="in")
        rank.record("in", "arrived")
        rank.send("halo", f"out {name}", peer, stream="out")
        if fenced:
            rank.wait("compute", "arrived")
        rank.op("stencil", "compute", reads=f"in {name}")
    return trace


def rules_of(verdict):
    assert verdict.certified
    return {finding.rule for finding in verdict.findings}


def test_barriers_order_actors():
    assert rules_of(ring(5).check()) == set() and "overrun" in rules_of(ring(5, hands_back=False).check())


def test_streams_and_events_are_each_actors_own():
    assert rules_of(exchange(True).check()) == set()
    races = exchange(False).check().findings
    assert {(f.rule, f.element.buffer) for f in races} <= {("race", "in a"), ("race", "in b")} and races
    stranger = exchange(True)
    stranger.actor("c").wait("compute", "arrived")
    assert rules_of(stranger.check()) == {"unrecorded_wait"}


def test_a_send_to_oneself_hangs_unless_it_is_in_a_group():
    for first, second in itertools.product((None, "g", "queue"), repeat=2):
        alone = ordain.Trace().actor("a")
        alone.group("g")
        alone.group("queue", ordered=True)
        alone.send("x", "x", "a", group=first)
        alone.recv("x", "y", "a", group=second)
        hangs = first is None or first == second == "queue"
        assert rules_of(alone.check()) == ({"deadlock"} if hangs else set())


def test_with_an_overrun_allowed_nothing_is_proved():
    verdict = ring(5, hands_back=False).check(allow=["overrun", "deadlock"])
    assert verdict.status == "unknown" and "overrun" in verdict.reason


@settings(max_examples=40)
@given(st.integers(0, 10**6))
def test_a_trace_is_saved_and_read_whole(seed):
    text, box = random_program(random.Random(seed))
    trace = Unroller(parsed(text)).trace(dict.fromkeys(box, 3))
    saved = b"".join(encoded(record for _, record in records(trace))).decode()
    again = ordain.Trace.from_jsonl(saved)
    assert again.to_jsonl() == saved and '"version": 2' in saved
    assert again._data.syncs == trace.syncs and again._data.owners == trace.owners


def test_a_trace_without_actors_is_still_of_version_one():
    trace = ordain.Trace()
    trace.op("k", "s")
    assert '"version": 1' in trace.to_jsonl()


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ({"kind": "barrier", "name": "b", "count": 0}, "at least 1"),
        ({"kind": "arrive", "actor": "a", "barrier": "ful"}, "no barrier 'ful'"),
        ({"kind": "wait", "actor": "a", "barrier": "full", "parity": 2}, "0 or 1"),
        ({"kind": "wait", "actor": "a", "barrier": "full", "phase": 0, "event": "e"}, "only that one's keys"),
        ({"kind": "op", "name": "k", "actor": "a", "stream": "s", "signals": "full"}, "own thread"),
        ({"kind": "send", "name": "x", "stream": "host", "to": "a"}, 'needs an "actor"'),
        ({"kind": "collective", "name": "x", "actor": "a", "among": ["b"]}, "not in its team"),
    ],
)
def test_misuse(line, words):
    with pytest.raises(ordain.InputError, match=words):
        ring(1).add(line)


def test_the_replay_notices_a_broken_machine(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Barrier, "orders", lambda *_: iter(()))
        assert "disagree" in ring(3, hands_back=False).check().reason
    crossed = ordain.Trace()
    for name, peer in ("ab", "ba"):
        crossed.actor(name).send("x", name, peer)
        crossed.actor(name).recv("x", f"from {peer}", peer)
    real = Execution.__init__
    monkeypatch.setattr(Execution, "__init__", lambda self, graph, buffered: real(self, graph, True))
    assert crossed.check(certify=False) and "disagree" in crossed.check().reason
