"""Reads of the wrong data in programs, for all sizes."""

import textwrap

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ordain
from oracles.contents import DENY, RULES, compare_program, random_program

RING = """
ring = buffer(D)
loader, math, full, empty = actor(), actor(), barrier(D), barrier(D)
with math:
    for k in range(N):
        wait(full[k % D], parity=k // D % 2)
        op("mma", reads=[ring[{slot}].value("tile", {tile})])
        arrive(empty[k % D])
with loader:
    for k in range(N):
        wait(empty[k % D], parity=(k // D + 1) % 2)
        arrive(full[k % D], expect=16)
        op("load", writes=[ring[k % D].value("tile", k)], signals=full[k % D], nbytes=16)
"""


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    def write(body, params="N: size"):
        path = tmp_path_factory.mktemp("program") / "p.py"
        head = f"from ordain.lang import *\n@program\ndef p({params}):\n"
        path.write_text(head + textwrap.indent(textwrap.dedent(body), "    "), encoding="utf-8")
        return path

    return write


@pytest.mark.parametrize("kind", ["streams", "parallel", "actors"])
@settings(max_examples=12)
@given(st.integers(0, 2**32))
def test_verdicts_and_smallest_sizes_are_those_of_every_interleaving(written, kind, seed):
    body = random_program(seed, kind)
    compare_program(written(body), body)


def test_a_warp_specialised_ring_of_any_depth(written):
    def check(slot="k % D", tile="k"):
        return ordain.check(written(RING.format(slot=slot, tile=tile), "N: size, D: size"))

    assert (right := check()) and right.certified
    (wrong,) = check(slot="(k + 1) % D").findings
    assert (wrong.kind, wrong.params) == ("unwritten", {"N": 1, "D": 2})
    (late,) = check(tile="min(k, 6)").findings
    assert (late.wanted, late.found, late.params) == ("tile[6]", "tile[7]", {"N": 8, "D": 1})


def test_a_fault_beyond_the_sampled_runs_is_found_by_the_proof(written):
    body = "D = 2" + RING.format(slot="k % D", tile="min(k, 40)")
    assert [finding.params for finding in ordain.check(written(body)).findings] == [{"N": 42}]


def test_a_write_that_depends_on_data_neither_proves_nor_refutes(written):
    body = """
        x, flag = buffer(), buffer()
        op("first", writes=[x.value("{}")])
        if flag[()] > 0:
            op("second", writes=[x.value("{}")])
        op("use", reads=[x.value("a")])
    """
    statuses = [ordain.check(written(body.format(*names))).status for names in ("aa", "ab", "ba")]
    assert statuses == ["proved", "unknown", "unknown"]
    inside = textwrap.indent(textwrap.dedent(body), "    ").replace("    x, flag", "#")
    actors = f"x, flag, a, b = buffer(), buffer(), actor(), barrier()\nwith a:{inside}    arrive(b)"
    assert [ordain.check(written(actors.format(*names), "")).status for names in ("ab", "ba")] == statuses[1:]


def test_an_allowed_race_leaves_the_read_open(written):
    body = """
        x, y = buffer(), buffer()
        for i in parallel(N):
            op("fill", writes=[{}.value("t", i)])  # ordain: allow race
        op("last", writes=[y.value("t", 0)])
        op("use", reads=[{}])
    """
    assert ordain.check(written(body.format("x", 'x.value("t", N - 1)'))).status == "unknown"
    assert ordain.check(written(body.format("x", 'y.value("t", 0)')))


def test_values_go_through_views_names_choices_and_assignments(written):
    body = """
        base, ping, pong, out = buffer(8), buffer(), buffer(), buffer(N)
        odd = view(base, shape=[4], strides=[2], offset=1)
        for i in range(N):
            slot = (ping if i % 2 else pong).value("t", i)
            cell = odd[i % 4]
            op("fill", writes=[slot, cell.value("u", i)])
            out.value("out")[i] = f(slot, base[2 * (i % 4) + 1].value("u", {}))
        op("use", reads=[out.value("out")])
    """
    assert ordain.check(written(body.format("i"))).certified
    (finding,) = ordain.check(written(body.format("i % 4"))).findings
    assert finding.message == "S0 (i=4) reads base[1] as u[0], but fill (i=4) has left u[4] there"


def test_memory_from_a_pool_holds_nothing(written):
    body = """
        x, s = buffer(), stream()
        with s:
            op("fill", writes=[x.value("a")])
            alloc(x, pool=s)
            op("use", reads=[x.value("a")])
    """
    assert {finding.rule for finding in ordain.check(written(body), deny=DENY).findings} == RULES


def test_a_proof_names_the_memory_that_it_takes_to_be_initialised(written, tmp_path):
    path = written("x, y = buffer(scratch=True), buffer()\nx[()] = y[()]")
    assert not ordain.check(path).assumptions
    for _ in ("afresh", "cached"):
        verdict = ordain.check(path, deny=DENY, cache=tmp_path / "plans.sqlite")
        assert verdict.assumptions == ("all memory starts with a value, except x",)
    (note,) = ordain.check(written("x = buffer()\nx[()] += 1"), deny=DENY).assumptions
    assert "knows of no scratch or allocated buffer" in note


def test_the_cache_tells_values_apart(written, tmp_path):
    body = 'x = buffer()\nop("fill", writes=[x.value("t", 0)])\nop("use", reads=[x.value("t", {})])'
    statuses = [ordain.check(written(body.format(k)), cache=tmp_path / "plans.sqlite").status for k in (0, 1)]
    assert statuses == ["proved", "violated"]


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ('op("a", reads=[x.value()])', "write a name"),
        ('op("a", reads=[x.value(f"t{N}")])', "constant"),
        ('op("a", reads=[x.value("t", x[0])])', "cannot depend on data"),
        ('op("a", reads=[x.value("t").value("u")])', "names a value already"),
        ('alloc(x.value("t"))', "leaves no value"),
    ],
)
def test_a_bad_value_is_an_error(written, line, complaint):
    with pytest.raises(ordain.InputError, match=complaint):
        ordain.check(written(f"x = buffer(N)\n{line}"))


def test_the_examples_with_fix_query_and_reports(request, written):
    faulty, fixed = (
        request.config.rootpath / f"examples/streams/prefetch_{k}.py" for k in ("faulty", "fixed")
    )
    assert ordain.check(fixed, deny=DENY).certified
    verdict = ordain.check(faulty)
    assert [(f.wanted, f.found, f.when) for f in verdict.findings] == [
        ("tile[1]", "tile[0]", "N >= 2"),
        ("tile[2]", "tile[1]", "N >= 3"),
    ]
    assert "as tile[1]" in verdict.to_html() and len(verdict.to_sarif()["runs"][0]["results"]) == 2
    assert "first[] -> gemm[" in str(ordain.query(faulty, "stale_flow(writes, wants, writes)"))
    assert not ordain.fix(faulty)
    racy = written("").with_name("racy.py")
    racy.write_text(fixed.read_text().replace("wait(copy)", "pass"))
    assert ordain.fix(racy)
