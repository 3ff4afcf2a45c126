import json
import random
from pathlib import Path

import pytest

import ordain
from ordain.analyses.fuse.rules import fusion_rules
from ordain.analyses.fuse.search import best_fusion
from ordain.api.fuse import read_graph
from ordain.model import progress

CASES = Path(__file__).parent.parent / "cases" / "graphs"
SMALL, MODELS = (json.loads((CASES / name).read_text()) for name in ("small.json", "onnx_optima.json"))


@pytest.mark.parametrize("mode", ["any", "connected"])
@pytest.mark.parametrize("name", SMALL)
def test_graphs_that_trip_greedy_partitioners(graph_from, name, mode):
    case = SMALL[name]
    graph = graph_from(case["nodes"], case["edges"], [f"T{n}" for n in range(case["nodes"])])
    result = ordain.fuse(graph, [f"T{n}" for n in case["supported"]], mode=mode)
    assert len(result.groups) == result.lower_bound == case[mode] and result.optimal


@pytest.mark.parametrize("name", MODELS)
def test_the_fewest_groups_of_real_models(light, name):
    case = MODELS[name]
    for mode in ("any", "connected"):
        result = ordain.fuse(light / case["model"], case["supported"], mode=mode)
        assert len(result.groups) == result.lower_bound == case[mode] and result.optimal


@pytest.mark.parametrize(
    ("name", "least"), [("resnet50", 41_654_272), ("inception_v1", 15_017_024), ("densenet121", 54_169_088)]
)
def test_the_fewest_bytes_of_real_models(light, name, least):
    result = ordain.fuse(light / f"light_{name}.onnx", mode="kernel")
    crossing = {name for names in result.outputs for name in names} - set(result._graph.outputs)
    assert sum(result._graph.tensor[name].bytes for name in crossing) == result.lower_bound == least
    assert result.optimal and max(map(len, result.groups)) <= 8


def test_the_proof_of_any_is_a_path(graph_from):
    graph = graph_from(6, [(0, 1), (1, 2), (2, 3), (3, 4), (0, 5)], ["A", "X", "A", "X", "A", "A"])
    assert ordain.fuse(graph, "A", mode="any").chain == (0, 2, 4)


def test_a_chain_is_cut_into_eights_at_its_lightest_tensors():
    graph = ordain.Graph()
    for n in range(20):
        graph.op(f"n{n}", "Relu", f"t{n}", graph.tensor(f"t{n + 1}", 1 if n + 1 in (3, 6, 14) else 100))
    assert ordain.fuse(graph, mode="kernel").groups == tuple(
        map(tuple, [range(6), range(6, 14), range(14, 20)])
    )


def test_a_long_chain_of_residual_blocks_takes_a_few_turns(graph_from):
    count = 1200
    edges = [(n - back, n) for n in range(count) for back in (1, 4)[: 1 + (n % 4 == 3)] if n >= back]
    graph = read_graph(graph_from(count, edges, ["MatMul", "Relu", "MatMul", "Add"] * (count // 4)))
    result = best_fusion(graph, graph.active, "kernel", fusion_rules(graph, "kernel"), checks=3)
    assert result.optimal and result.cost == count // 2 - 1


def test_a_users_rules_replace_the_kernel_defaults(light, tmp_path):
    (rules := tmp_path / "two.rules").write_text("at_most 2 two = [heavy] ; same_group ; [heavy]")
    result = ordain.fuse(light / "light_vgg19.onnx", mode="kernel", rules=rules, allow="heavy_operators")
    kinds = [[result._graph.operators[index].op_type for index in group] for group in result.groups]
    assert max(group.count("Conv") + group.count("Gemm") for group in kinds) == 2 and result.optimal


@pytest.mark.parametrize("mode", ["any", "connected"])
def test_a_users_limit_on_a_real_model(light, tmp_path, mode):
    (rules := tmp_path / "small.rules").write_text("at_most 10 small = same_group \\ id")
    result = ordain.fuse(light / "light_resnet50.onnx", mode=mode, rules=rules)
    assert (len(result.groups), result.optimal) == (176 // 11, True)


def test_a_long_graph_needs_no_recursion(graph_from):
    count = 5000
    edges = [(n, n + step) for n in range(count) for step in (1, 2) if n + step < count]
    graph = graph_from(count, edges, ["X" if n % 1000 == 500 else "A" for n in range(count)])
    assert len(ordain.fuse(graph, "A").groups) == len(ordain.fuse(graph, "A", mode="any").groups) == 6


@pytest.fixture(scope="module")
def hard(graph_from):
    choose = random.Random(0)
    return graph_from(
        300, [(choose.randrange(max(n - 12, 0), n), n) for n in range(1, 300) for _ in range(2)]
    )


def test_a_limit_on_work_gives_a_legal_partition_and_its_gap(hard):
    graph, published = read_graph(hard), []
    with progress.watching(on_partial=published.append):
        result = best_fusion(graph, graph.active, "kernel", fusion_rules(graph, "kernel"), checks=20)
    assert result == best_fusion(graph, graph.active, "kernel", fusion_rules(graph, "kernel"), checks=20)
    assert not result.optimal and result.gap == result.cost - result.lower_bound > 0
    assert published and all(ordain.fuse(hard, mode="kernel", verify=each) for each in [*published, result])


@pytest.mark.parametrize("timeout", [1e-6, 0.5])
def test_the_time_limit_gives_a_legal_partition_and_its_gap(hard, timeout):
    result = ordain.fuse(hard, mode="kernel", timeout=timeout)
    assert not result.optimal and result.gap > 0 and ordain.fuse(hard, mode="kernel", verify=result)


def test_a_block_too_tangled_for_z3_keeps_its_gap(graph_from):
    choose = random.Random(1)
    edges = [(choose.randrange(n), n) for n in range(1, 2000) for _ in range(2)]
    graph = graph_from(2000, edges, choose.choices("AX", [9, 1], k=2000))
    result = ordain.fuse(graph, "A", timeout=20)
    assert result.gap > 0 and ordain.fuse(graph, "A", verify=result)


def test_no_partition_in_time_is_unknown(hard, tmp_path):
    (rules := tmp_path / "pairs.rules").write_text("forbid alone = instances \\ domain(same_group \\ id)")
    with pytest.raises(ordain.UndecidedError):
        ordain.fuse(hard, mode="kernel", rules=rules, timeout=1e-6)
