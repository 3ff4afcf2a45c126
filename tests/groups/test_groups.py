"""Stage graphs, from programs and from isl notation."""

import itertools
import json
import random
from pathlib import Path

import islpy as isl
import pytest

import ordain
from oracles import groups as oracle
from ordain import Stage, StageGraph
from ordain.algebra import rules as rule_files

PIPELINE = Path(__file__).parents[2] / "examples" / "groups" / "pipeline.py"
LINE = "[N] -> { [i] : 0 <= i < N }"


@pytest.mark.parametrize("seed", range(40))
def test_groups_keep_every_dependence_and_no_linked_pair_could_still_merge(seed, tmp_path):
    stages = oracle.pipeline(random.Random(seed))
    (tmp_path / "f.py").write_text(oracle.source(stages))
    graph = ordain.groups(tmp_path / "f.py")

    def numbered(groups):
        return [[int(name[1:]) for name in group] for group in groups]

    assert oracle.keeps_everything(stages, numbered(graph.groups))
    split = {link for link in graph.links if graph.group_of(link[0]) != graph.group_of(link[1])}
    assert {refusal.stages for refusal in graph.apart} == split
    for link in split:
        orders = itertools.permutations(numbered(graph.merge(*link, force=True).groups))
        assert not any(oracle.keeps_everything(stages, order) for order in orders)


def test_inputs_that_are_not_stages_and_links_to_self_are_ignored():
    a, c = Stage("a", LINE, inputs=["image", "a"]), Stage("c", LINE)
    graph = StageGraph([Stage("b", LINE, inputs=a), a, c], [("b", c), (c, c)])
    assert (graph.stages, graph.links) == (("a", "b", "c"), (("a", "b"), ("b", "c")))
    assert graph.linked(a, "b") and graph.linked("b", a) and not graph.linked(a, c)
    assert graph.groups == (("a",), ("b",), ("c",))
    assert graph.grouped().group_of(c) == ("a", "b", "c")


def test_domains_are_compared_after_their_transforms_and_without_tuple_names():
    wide = Stage("[N, M] -> { wide[i, j] : 0 <= i < N and 0 <= j < M }")
    tall = Stage("[M, N] -> { tall[j, i] : 0 <= i < N and 0 <= j < M }")
    turned = Stage("turned", tall.domain, "{ tall[j, i] -> other[i, j] }")
    graph = StageGraph([wide, tall, turned, Stage("line", LINE)], context="[N, M] -> { : N > 0 and M > 0 }")
    assert graph.same_domain(wide, turned)
    sometimes = graph.same_domain(wide, tall)
    assert not sometimes and sometimes.when in ("N == M", "M == N")
    assert "false" in graph.same_domain(wide, "line").condition


def test_an_input_that_says_what_it_reads_is_kept_in_order():
    def apart(read, transform=None):
        stages = [Stage("a", LINE), Stage("b", LINE, transform, inputs=[f"{{ [i] -> a[{read}] }}"])]
        return [refusal.rule for refusal in ordain.groups(stages).apart]

    assert apart("i") == apart("i - 1") == []
    assert apart("i + 1") == ["broken_dependence"]
    assert apart("i", "{ [i] -> [N - 1 - i] }") == ["broken_dependence"]
    assert apart("i + 1", "{ [i] -> [i + 1] }") == ["unequal_domains"]


def test_a_merge_that_makes_a_cycle_is_refused_unless_it_is_forced():
    stages = [
        Stage("a", LINE),
        Stage("b", "{ [0] }", inputs="a"),
        Stage("c", LINE, inputs=["a", "b"]),
        Stage("d", LINE),
    ]
    graph = StageGraph(stages)
    with pytest.raises(ordain.ViolationError, match=r"group_cycle.*a\+c -> b -> a\+c"):
        graph.merge("a", "c")
    assert graph.merge("a", "c", force=True).group_of("a") == ("a", "c")
    assert graph.merge("a", "d").group_of("d") == ("a", "d")
    assert graph.group_of("a") == ("a",)


def test_a_loop_around_every_stage_makes_no_cycle(tmp_path):
    body = "for i in range(N):\n   b[i] = a[i]\n  for j in range(N):\n   c[j] = b[j]\n"
    body += "  for k in range(N - 1):\n   a[k] = c[k]"
    head = (
        "from ordain.lang import *\n@program\ndef f(N: size):\n a, b, c = buffer(N), buffer(N), buffer(N)\n"
    )
    (tmp_path / "f.py").write_text(f"{head} for t in range(N):\n  {body}\n")
    assert ordain.groups(tmp_path / "f.py").groups == (("S0", "S1"), ("S2",))


def test_steps_give_the_transforms():
    assert ordain.groups(PIPELINE).groups == (("S0", "S1"), ("S2",), ("S3",))
    assert ordain.groups(PIPELINE, apply="shift(i, 1)").groups == (("S0",), ("S1",), ("S2",), ("S3",))


def test_the_rule_text_is_what_runs(monkeypatch, tmp_path):
    (tmp_path / "own.rules").write_text(
        'forbid lonely = [stage("S0")] ; (same_group \\ id) "{first} stays alone"'
    )
    assert ordain.groups(PIPELINE, rules=tmp_path / "own.rules").apart[0].message == "S0 stays alone"
    assert ordain.groups(PIPELINE, allow="broken_dependence").group_of("S2") == ("S0", "S1", "S2")
    text = rule_files.builtin_text
    monkeypatch.setattr(
        rule_files, "builtin_text", lambda name: text(name).replace("\\ same_domain", "\\ same_group")
    )
    assert ordain.groups(PIPELINE).group_of("S2") == ("S2", "S3")


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: Stage("a", "{ [i] : "), "isl notation"),
        (lambda: Stage("a", "{ A[i]; B[i] }"), "one set"),
        (lambda: Stage("a", "[N] -> { : N > 0 }"), "one set"),
        (lambda: Stage(LINE), "name"),
        (lambda: Stage("a"), "needs a domain"),
        (lambda: Stage("a", LINE, "{ [i, j] -> [j] }"), "coordinates"),
        (lambda: Stage("a", LINE, "{ [i] -> [i] : i > 0 }"), "exactly one"),
        (lambda: Stage("a", LINE, inputs="{ [i] -> [i] }"), "named tuple"),
        (lambda: StageGraph([Stage("a", LINE)] * 2), "two stages"),
        (lambda: StageGraph([Stage("blur", LINE)], [("blur", "blurr")]), "did you mean"),
        (
            lambda: StageGraph([Stage("a", LINE), Stage("b", LINE, inputs="{ [i] -> a[i, i] }")]),
            "coordinates",
        ),
        (lambda: StageGraph([Stage("a", LINE)], context="{ [i] }"), "condition"),
        (lambda: StageGraph([]).group_of("a"), "no stage"),
    ],
)
def test_bad_stages_are_refused(make, words):
    with pytest.raises(ordain.InputError, match=words):
        make()


def test_names_stay_text_in_dot():
    drawing = ordain.groups([Stage('a"b', LINE), Stage("größe", LINE, inputs='a"b')]).to_dot()
    assert '"a\\"b" -> "größe";' in drawing


def test_the_command(run, tmp_path):
    done = run("groups", PIPELINE, "--json", "--dot", "out.dot", "--timeout", "60")
    graph = json.loads(done.stdout)
    assert (done.returncode, graph["groups"]) == (0, [["S0", "S1"], ["S2"], ["S3"]])
    assert [(r["stages"], r["rule"]) for r in graph["apart"]] == [
        (["S1", "S2"], "broken_dependence"),
        (["S2", "S3"], "unequal_domains"),
    ]
    assert '"S1" -> "S2" [label="broken_dependence"' in (tmp_path / "out.dot").read_text()


def test_the_command_is_unknown_where_the_input_is_not_all_modelled(run, tmp_path):
    (tmp_path / "k.c").write_text("void f(double *a) {\n#pragma scop\na[0] = g(a);\n#pragma endscop\n}")
    done = run("groups", "k.c")
    assert (done.returncode, "line 3" in done.stdout) == (3, True)
    assert run("groups", "k.c", "--dot", "k.c").returncode == 2


def test_stages_and_links_are_taken_in_any_natural_form():
    first = Stage("a", "[N] -> { [i] : 0 <= i < N }", inputs=None)
    second = Stage("b", isl.Set("[M] -> { [i] : 0 <= i < M }"), inputs=isl.Map("{ [i] -> a[i] }"))
    assert ordain.groups(iter([first, second]), links=None).groups == (("a",), ("b",))
    graph = ordain.groups([first, second], [("image", "a"), ("b", "b")], context="[N, M] -> { : N = M }")
    assert (graph.links, graph.groups) == ((("a", "b"),), (("a", "b"),))
    with pytest.raises(ordain.InputError, match="no stage 'c'"):
        ordain.groups([first, second], [("a", "c")])


@pytest.mark.parametrize("loop, offset, count", [("range", 1, 1), ("parallel", 0, 1), ("parallel", 1, 2)])
def test_a_parallel_loop_keeps_no_dependence_between_its_iterations(tmp_path, loop, offset, count):
    (path := tmp_path / "two.py").write_text(
        "from ordain.lang import *\n@program\ndef f(N: size):\n    a, b = buffer(N + 1), buffer(N)\n"
        f"    for i in {loop}(N): a[i + {offset}] = 1\n    for j in {loop}(N): b[j] = a[j]\n"
    )
    assert len(ordain.groups(path).groups) == count
    assert bool(ordain.legal(path, apply="fuse(i, j)")) == (count == 1)
