"""Pools, against an allocator that tries every choice."""

import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ordain
from ordain.readers.python.modules import Module

HEAD = (
    "@program\ndef p(N: size):\n    x, y = buffer(N), buffer(N)\n    s = stream(3)\n    for i in range(N):\n"
)


def read(*lines):
    return Module(HEAD + "".join(f"        {line}\n" for line in lines), "p.py").programs()[0]


def turn(rng):
    """Steps of one turn: each of two blocks is allocated and used, and freed now or a turn later."""
    lives = []
    for name in "xy":
        pool, lag = rng.randrange(2), rng.randrange(2)
        first, second = (rng.choice([pool, rng.randrange(3)]) for _ in range(2))
        lives.append(
            [
                ("alloc", name, 0, pool),
                ("writes", name, 0, first),
                ("wait", second, first),
                (rng.choice(["reads", "writes"]), name, lag, second),
                ("free", name, lag, pool, [k for k in range(3) if rng.random() < 0.4]),
            ]
        )
    steps = []
    while any(lives):
        steps.append(rng.choice([life for life in lives if life]).pop(0))
        if rng.random() < 0.3:
            steps.append(("wait", *rng.sample(range(3), 2)))
    return steps


def lines_of(steps):
    for kind, *rest in steps:
        if kind == "wait":
            yield f"with s[{rest[0]}]: wait(s[{rest[1]}])"
            continue
        name, lag, stream, *recorded = rest
        cells = f"{name}[i - {lag}]"
        yield f"if i >= {lag}:"
        if kind in ("reads", "writes"):
            yield f"    with s[{stream}]: op('use', {kind}=[{cells}])"
        else:
            more = "".join(f", recorded=[{', '.join(f's[{k}]' for k in each)}]" for each in recorded)
            yield f"    {kind}({cells}, pool=s[{stream}]{more})"


def may_race(steps, turns):
    """Whether some block can go to an allocation that writes it while an old use has not ended."""
    ended = [set(), set(), set()]
    uses, pools, risks = {}, [set(), set()], {}
    for number, (i, (kind, *rest)) in enumerate((i, step) for i in range(turns) for step in steps):
        if kind == "wait":
            ended[rest[0]] |= ended[rest[1]]
        elif i >= rest[1]:
            block, stream = (rest[0], i - rest[1]), rest[2]
            if kind == "alloc":
                uses[block], risks[block] = set(), set(pools[stream])
            elif kind == "free":
                pools[stream] |= uses[block].difference(*(ended[k] for k in rest[3]))
            elif kind == "writes" and not risks[block] <= ended[stream]:
                return True
            else:
                uses[block].add(number)
                ended[stream].add(number)
    return False


@settings(max_examples=30)
@given(st.integers(0, 2**32))
def test_a_reuse_is_found_just_where_an_allocator_can_make_one(seed):
    steps = turn(random.Random(seed))
    verdict = ordain.check(read(*lines_of(steps)), certify=seed % 4 == 0)
    found = [finding.params["N"] for finding in verdict.findings if finding.kind == "reuse"]
    assert verdict.reason is None
    assert min(found, default=None) == next((n for n in range(1, 7) if may_race(steps, n)), None)


HANDED = [
    "alloc(x[i], pool=s[0])",
    "with s[0]: op('fill', writes=[x[i]])",
    "with s[1]: wait(s[0]); op('use', reads=[x[i]])",
]


def test_recording_a_stream_defers_the_reuse_and_is_certified():
    verdict = ordain.check(read(*HANDED, "free(x[i], pool=s[0], recorded=[s[1]])"))
    assert (verdict.status, verdict.certified) == ("proved", True)


def test_recording_another_stream_does_not():
    (finding,) = ordain.check(read(*HANDED, "free(x[i], pool=s[0], recorded=[s[2]])")).findings
    assert (finding.rule, finding.kind, finding.params) == ("race", "reuse", {"N": 2})


def test_a_pool_orders_nothing():
    lines = ["with s[0]: op('a', writes=[y[0]])", "free(x[i], pool=s[1], recorded=[s[0]])"]
    verdict = ordain.check(read(*lines, "with s[1]: op('b', reads=[y[0]])"))
    assert {finding.kind for finding in verdict.findings} == {"RAW", "WAR"}


@pytest.mark.parametrize("again", ["with s[0]: op('late', reads=[x[i]])", "free(x[i], pool=s[0])"])
def test_freed_cells_cannot_be_used(again):
    verdict = ordain.check(read("alloc(x[i], pool=s[0])", "free(x[i], pool=s[0])", again))
    assert [finding.rule for finding in verdict.findings] == ["use_after_free"]


def test_no_new_order_is_proved():
    program = read(*HANDED, "free(x[i], pool=s[0], recorded=[s[1]])")
    assert "what a pool reuses" in ordain.legal(program, apply="reverse(i)").reason


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("free(x, recorded=[s[0]])", "give pool= too"),
        ("free(x, pool=s[0], recorded=s)", "write the streams out"),
        ("alloc(x, pool=y)", "not a declared stream"),
        ("alloc(x, pool=s[0], recorded=[])", "unexpected argument"),
        ("alloc(x[y[0]], pool=s[0])", "cannot depend on data"),
        ("for j in parallel(N): alloc(x[j], pool=s[0])", "parallel loop"),
    ],
)
def test_bad_use_is_an_error(line, message):
    with pytest.raises(ordain.InputError, match=message):
        read(line)
