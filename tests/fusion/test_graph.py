import pytest

import ordain
from ordain.api.fuse import read_graph


def test_a_tensor_with_several_producers_follows_them_all_and_counts_once():
    graph = ordain.Graph()
    graph.tensor("sum", 100)
    graph.op("read", "Relu", "sum", "y")
    graph.op("left", "Conv", "x", "sum")
    graph.op("right", "Conv", "x", "sum")
    result = ordain.fuse(graph, mode="kernel")
    assert result.cost == 100 and result.order[-1] == 0
    assert "sum" in result.outputs[0] and "sum" in result.inputs[-1]
    assert ordain.fuse(graph).names == (("left", "right", "read"),)


def test_constant_operators_are_in_no_group_and_connect_none():
    graph = ordain.Graph()
    graph.op("turn", "Transpose", graph.tensor("w", constant=True), "wt")
    graph.op("a", "MatMul", ["x", "wt"], "p")
    graph.op("b", "MatMul", ["x", "wt"], "q")
    assert ordain.fuse(graph).groups == ((1,), (2,))
    assert ordain.fuse(graph, why=("turn", "a")).reasons[0].rule == "constant_operator"
    assert (read_graph(graph).inputs, read_graph(graph).outputs) == (("x",), ("p", "q"))


def test_marked_outputs_leave_their_group():
    graph = ordain.Graph()
    graph.op("a", "Relu", "x", "p")
    graph.op("b", "Relu", "p", "q")
    graph.output("p", "q")
    assert ordain.fuse(graph).outputs == (("p", "q"),)


def test_an_empty_graph_has_no_group():
    for mode in ("connected", "any", "kernel"):
        result = ordain.fuse(ordain.Graph(), mode=mode)
        assert (result.groups, result.optimal, result.lower_bound) == ((), True, 0)


def test_a_cycle_is_named(graph_from):
    with pytest.raises(ordain.InputError, match="cycle: n1 -> n2 -> n3 -> n1"):
        ordain.fuse(graph_from(5, [(0, 1), (1, 2), (2, 3), (3, 1), (3, 4)]))


def test_an_unknown_size_is_named_and_can_be_given():
    graph = ordain.Graph()
    graph.op("a", "Conv", "x", "p")
    graph.op("b", "Relu", "p", "q")
    graph.op("c", "Conv", graph.tensor("q", 5), "r")
    with pytest.raises(ordain.InputError, match="size of 'p' cannot be inferred"):
        ordain.fuse(graph, mode="kernel")
    assert ordain.fuse(graph, mode="kernel", sizes={"p": 3}).cost == 3
    with pytest.warns(UserWarning, match="size of 'p' is unknown"):
        assert ordain.fuse(graph, unsupported="Relu", mode="kernel").to_json()["unsized"] == ["p"]


@pytest.mark.parametrize(
    ("groups", "rules"),
    [
        ([[0, 1], [3]], []),
        ([["n0", "n1"]], ["missing_operator"]),
        ([[0, 1], [1], [3]], ["repeated_operator"]),
        ([[0, 1, 2, 3]], ["unsupported_operator"]),
        ([[0], [1, 3]], ["group_cycle", "disconnected_group"]),
    ],
)
def test_verify_names_each_fault(graph_from, groups, rules):
    graph = graph_from(4, [(0, 1), (1, 2), (2, 3)], ["A", "A", "X", "A"])
    assert [finding.rule for finding in ordain.fuse(graph, "A", verify=groups).findings] == rules


def test_why_cites_only_what_is_needed(graph_from):
    graph = graph_from(5, [(0, 1), (1, 2), (2, 3), (3, 4)], ["Conv", "Relu", "Conv", "MaxPool", "Relu"])
    reasons = ordain.fuse(graph, mode="kernel", why=("n0", "n2")).reasons
    assert [(r.rule, [i.stage for i in r.instances]) for r in reasons] == [("heavy_operators", ["n0", "n2"])]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mode": "kernal"}, "did you mean 'kernel'"),
        ({"supported": ["A"], "unsupported": ["B"]}, "not both"),
        ({"supported": 3}, "list of operator types or a predicate"),
        ({"supported": [3]}, "is a string"),
        ({"why": ("n0", "n9")}, "no operator 'n9'"),
        ({"why": ("n0", 0)}, "two different"),
        ({"why": "n0"}, "two operators"),
        ({"verify": [[0, 7]]}, "group 0: there is no operator 7"),
        ({"verify": [[True]]}, "index or its name"),
        ({"verify": [0, 1]}, "expected"),
        ({"verify": [], "why": (0, 1)}, "one at a time"),
        ({"sizes": {"t9": 1}}, "no tensor 't9'"),
        ({"sizes": {"t0": -1}}, "whole number of bytes"),
        ({"defines": {"N": 1}}, "no symbolic dimensions"),
        ({"output": "fused.onnx"}, "only an ONNX model"),
        ({"allow": "group_sise"}, "did you mean 'group_size'"),
    ],
)
def test_bad_arguments(graph_from, options, message):
    with pytest.raises(ordain.InputError, match=message):
        ordain.fuse(graph_from(2, [(0, 1)]), **options)


def test_names_stay_text_in_dot(tmp_path):
    graph = ordain.Graph('a "graph"')
    graph.op('x"]; evil [label="\\', "Relu", "in", "größe&amp;")
    graph.op("y", "Other", "größe&amp;", "out", after=[0])
    ordain.fuse(graph, "Relu", dot=tmp_path / "g.dot")
    text = (tmp_path / "g.dot").read_text(encoding="utf-8")
    assert r'"n0" [label="x\"]; evil [label=\"\\\nRelu"];' in text and "subgraph cluster_0 {" in text
    assert '"n0" -> "n1" [tooltip="größe&amp;amp;"];' in text and '[style="dashed"]' in text
