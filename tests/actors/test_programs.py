"""Programs with actors, for all sizes."""

import json
import random
import textwrap
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ordain
from oracles.random_actors import HEAD, compare, compare_proof
from ordain.analyses.actors import counting, guessing, proof
from ordain.model import terms

CASES = Path(__file__).parents[1] / "cases" / "actors"
EXPECTED = json.loads((CASES / "expected.json").read_text())
RING = (CASES / "ring.py").read_text()


@pytest.fixture
def check(tmp_path):
    def verdict(text, params="N: size", **options):
        if "@program" not in text:
            text = f"{HEAD}@program\ndef f({params}):\n{textwrap.indent(textwrap.dedent(text), '    ')}"
        (tmp_path / "f.py").write_text(text)
        return ordain.check(tmp_path / "f.py", **options)

    return verdict


@pytest.mark.parametrize("name", EXPECTED)
def test_the_cases(name):
    verdict, expected = ordain.check(CASES / name), EXPECTED[name]
    assert (verdict.status, verdict.certified, verdict.reason) == (expected["verdict"], True, None)
    for finding in verdict.findings:
        assert finding.rule in expected["rules"] and finding.params == expected["smallest"]


@settings(max_examples=40)
@given(st.integers(0, 10**9))
def test_verdicts_agree_with_every_interleaving(tmp_path_factory, seed):
    verdict = compare(random.Random(seed), tmp_path_factory.mktemp("actors") / "f.py", certify=seed % 4 == 0)
    assert verdict.status != "unknown" or verdict.reason


def test_the_proof_alone_doubts_every_size_that_fails(tmp_path):
    assert sum(compare_proof(random.Random(seed), tmp_path / "f.py") for seed in range(40)) > 30


@pytest.mark.parametrize("pending", [1, 3])
def test_each_commit_counts_once(check, pending):
    text = f"""
        x, one, g = buffer(), actor(), group()
        with one:
            op("load", writes=[x], group=g)
            for i in range({pending} + (N != 20)):
                commit(g)
            wait(g, pending={pending})
            op("use", reads=[x])
    """
    assert check(text).findings[0].params == {"N": 20}


def test_an_index_out_of_bounds_makes_no_other_finding(check):
    text = RING.replace("wait(empty[slot]", "wait(empty[slot + 3 * (i == 4)]")
    assert [(f.rule, f.params) for f in check(text).findings] == [("out_of_bounds", {"N": 5})]
    assert check(text, allow=["out_of_bounds"], timeout=5).status == "unknown"


def test_a_step_that_is_never_reached_touches_nothing(check):
    verdict = check(
        "x, b, one = buffer(1), barrier(), actor()\nwith one:\n    wait(b, phase=0)\n    x[N] = 0"
    )
    assert [f.rule for f in verdict.findings] == ["deadlock"] and verdict.certified


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("ring_consumer_parity", "the other parity"),
        ("ring_no_empty_wait", "add `wait(empty[i % 3], parity=(i // 3 + 1) % 2)`"),
        ("ring_short_expect", "expect=96"),
        ("two_consumers_count_high", "count=2"),
        ("cp_async_off_by_one", "pending=2"),
        ("one_f_one_b_blocking", "group="),
    ],
)
def test_suggestions(name, words):
    assert words in ordain.check(CASES / f"{name}.py").findings[0].suggestion


def test_a_deadlock_shows_who_waits_for_whom():
    verdict = ordain.check(CASES / "one_f_one_b_blocking.py")
    (finding,) = verdict.findings
    assert "rank[0] waits at act (r=0, t=1) for rank[1] to receive" in finding.message
    assert [(i.stream, i.line, i.index) for i in finding.instances] == [
        ("rank[0]", 21, (0, 1)),
        ("rank[1]", 28, (1, 0)),
    ]
    assert "<svg" in (page := verdict.to_html()) and ">rank[1]<" in page


@pytest.mark.parametrize(
    ("old", "new", "rule", "size"),
    [
        ("arrive(empty[slot])", "arrive(empty[slot], count=0 if i == 700 else 1)", "deadlock", 704),
        ("expect=96", "expect=96 + (i == 250)", "deadlock", 251),
        ("reads=[a[slot], b[slot]]", "reads=[a[0 if i == 500 else slot]]", "race", 502),
        ("reads=[a[slot], b[slot]]", "reads=[a[slot if i < 900 else 5]]", "out_of_bounds", 901),
    ],
)
def test_a_fault_far_beyond_any_sample(check, old, new, rule, size):
    text = RING.replace(old, new)
    verdict = check(text, certify=False)
    assert (verdict.findings[0].rule, verdict.findings[0].params, verdict.reason) == (rule, {"N": size}, None)


def test_an_index_that_no_run_can_reach(check):
    verdict = check(RING.replace("reads=[a[slot], b[slot]]", "reads=[a[slot if i < 10**8 else 5]]"))
    assert (verdict.findings[0].rule, verdict.findings[0].params) == ("out_of_bounds", {"N": 10**8 + 1})


def test_a_barrier_of_all_the_ranks(check):
    text = """
        x, rank, done = buffer(P), actor(P), barrier(count=P)
        for r in range(P):
            with rank[r]:
                op("write", writes=[x[r]])
                arrive(done)
                wait(done, phase=0)
                op("read", reads=[x])
    """
    assert check(text, "P: size").certified and check(text, "P: size")
    assert check(text.replace("count=P", "count=min(P, 40)"), "P: size").findings[0].params == {"P": 41}


def test_a_wrong_guess_proves_nothing(monkeypatch):
    real = guessing._solved
    monkeypatch.setattr(guessing, "_solved", lambda *given: terms.add(real(*given), 2))
    assert ordain.check(CASES / "ring.py", timeout=20).status == "unknown"


def test_z3_checks_the_ranking_and_the_counts(monkeypatch):
    monkeypatch.setattr(
        proof.Proof, "doubt", lambda self, hops, real=proof.Proof.doubt: real(self, hops) and False
    )
    with monkeypatch.context() as patch:
        patch.setattr(proof, "ranks_for", lambda *_: {})
        assert "DISAGREE" in ordain.check(CASES / "one_f_one_b.py", certify=True).reason
    monkeypatch.setattr(counting.Tally, "_divided", lambda *_: iter(()))
    assert "DISAGREE" in ordain.check(CASES / "ring.py", certify=True).reason


def test_fixed_sizes_rules_queries_and_the_cache(tmp_path):
    path = CASES / "ring_no_empty_wait.py"
    assert ordain.check(path, defines={"N": 3}).certified and not ordain.check(path, defines={"N": 4})
    assert ordain.check(path, allow=["overrun", "deadlock"], timeout=20).status == "unknown"
    (tmp_path / "my.rules").write_text('forbid late = product(stage("load_a"), stage("mma")) & hb')
    assert ordain.check(CASES / "ring.py", rules=tmp_path / "my.rules").findings[0].rule == "late"
    assert ordain.query(CASES / "ring.py", "conflict \\ (hb | hb^-1)").isl.is_empty()
    for name in ("ring.py", "overrun.py") * 2:
        assert ordain.check(CASES / name, cache=tmp_path / "plans") == ordain.check(CASES / name)
    for refusing in (ordain.fix, ordain.deps):
        with pytest.raises(ordain.InputError, match="actors"):
            refusing(path)


@pytest.mark.parametrize(
    ("lines", "words"),
    [
        ("c = barrier(count=0)", "at least 1"),
        ("op('k')", "under `with an_actor:`"),
        ("with a:\n    with a:\n        pass", "do not nest"),
        ("with a:\n    wait(b)", "parity= or phase="),
        ("with a:\n    wait(b, parity=2)", "0 or 1"),
        ("with a:\n    wait(b, parity=N)", "0 or 1.*N=2"),
        ("with a:\n    if x[0]:\n        arrive(b)", "depends on data"),
        ("with a:\n    op('k', signals=b, group=g)", "not both"),
        ("with a:\n    wait(g, pending=N)", "a constant"),
        ("with a:\n    send('m', x, to=b)", "not a declared actor"),
    ],
)
def test_misuse(check, lines, words):
    with pytest.raises(ordain.InputError, match=words):
        check(f"a, b, g, x = actor(), barrier(), group(), buffer(N)\n{lines}")


def test_the_new_words_are_free_without_actors(check):
    text = "from ordain.lang import *\n@program\ndef f(N: size):\n    c, group = buffer(N), buffer(N)\n"
    assert check(text + "    for i in range(N):\n        c[i] = barrier(group[i]) + actor(i)\n")
    assert check(RING.replace(RING[RING.index("from ordain") :].split("\n")[0], "from ordain.lang import *"))


TOKEN = """
    x, rank, turn = buffer(), actor(P), barrier(P)
    for r in range(P):
        with rank[r]:
            if r > 0:
                wait(turn[r], phase=0)
            op("add", writes=[x])
            if r < P - 1:
                arrive(turn[r + 1])
"""


def test_a_chain_as_long_as_the_number_of_ranks(check):
    verdict = check(TOKEN, "P: size")
    assert verdict and verdict.certified
    broken = check(TOKEN.replace("if r > 0", "if r > 0 and r != 60"), "P: size")
    assert (broken.findings[0].rule, broken.findings[0].params) == ("race", {"P": 61})


def test_z3_checks_a_chain_by_induction(check, monkeypatch):
    def too_many(*given, real=proof.relays):
        return [(number, terms.lt(terms.xs(1)[0], terms.ys(1)[0])) for number, _ in real(*given)]

    text = TOKEN.replace("if r < P - 1", "if r < P - 1 and r != 60").replace("r > 0:", "r > 0 and r != 61:")
    monkeypatch.setattr(proof, "relays", too_many)
    assert check(text, "P: size").findings[0].params == {"P": 62}
    monkeypatch.setattr(proof.Proof, "doubt", lambda s, _, real=proof.Proof.doubt: real(s, 8) and False)
    assert "DISAGREE on relaying" in check(text, "P: size", allow=["race"]).reason


def test_a_deadlock_that_hides_a_race_has_a_suggestion():
    (finding,) = ordain.check(Path(__file__).parents[2] / "examples" / "actors" / "gemm_hung.py").findings
    assert finding.suggestion == "wait for the other parity at line 16, and check again for races"


def test_a_ring_of_any_depth_with_a_prologue(check):
    text = """
        x, full, empty, p, q = buffer(D), barrier(D), barrier(D), actor(), actor()
        with p:
            for i in range(N):
                wait(empty[i % D], parity=i // D % 2)
                op("load", writes=[x[i % D]])
                arrive(full[i % D])
        with q:
            for i in range(D):
                arrive(empty[i])
            for i in range(N):
                wait(full[i % D], parity=i // D % 2)
                op("use", reads=[x[i % D]])
                arrive(empty[i % D])
    """
    verdict = check(text, "N: size, D: size")
    assert verdict and verdict.certified
    short = check(text.replace("range(D)", "range(min(D, 9))"), "N: size, D: size")
    assert short.findings[0].params == {"N": 10, "D": 10}


def test_a_fault_of_one_rank_at_many_buckets(check):
    extra = "if B >= 40 and r == 1: collective('all_reduce', among=rank, group=comm)\n            wait(comm)"
    verdict = check((CASES / "buckets.py").read_text().replace("wait(comm)", extra))
    assert verdict.findings[0].params == {"P": 2, "B": 40}


def test_a_comment_cannot_allow_a_deadlock(check):
    with pytest.raises(ordain.InputError, match="cannot allow deadlock"):
        check(RING.replace("parity=phase)", "parity=phase)  # ordain: allow deadlock"))
    verdict = check(RING.replace("with consumer:", "with consumer:  # ordain: allow race"))
    assert "allows nothing" in verdict.assumptions[0]


@pytest.mark.parametrize("seed", [5677, 5679])
def test_bytes_that_were_announced_keep_a_phase_open_for_more(seed, tmp_path):
    verdict = compare(random.Random(seed), tmp_path / "f.py")
    assert verdict.findings and "expect" not in {finding.kind for finding in verdict.findings}
