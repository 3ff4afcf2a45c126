"""The search, `verify` and `why` against every partition of small graphs. ORDAIN_FUSION_CASES runs more."""

import os
from itertools import permutations
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ordain
from oracles import fusion as oracle
from ordain.analyses.fuse.rules import fusion_rules
from ordain.analyses.fuse.verify import broken
from ordain.engines.partition import links, sweep
from ordain.engines.partition.relations import Nodes

MODES = ["connected", "any", "kernel"]
randoms = st.integers(0, 2**32).map(Random)
many = settings(max_examples=int(os.environ.get("ORDAIN_FUSION_CASES", 40)))


def graph_of(case):
    graph = ordain.Graph()
    for number, (size, _, _) in enumerate(case.tensors):
        graph.tensor(f"t{number}", size)
    for n in case.nodes:
        made, used = (
            [f"t{k}" for k, tensor in enumerate(case.tensors) if n in tensor[side]] for side in (1, 2)
        )
        graph.op(f"n{n}", case.types[n], used, made, after=[a for a, b in case.ordered if b == n])
    return graph


def ask(case, mode, **options):
    return ordain.fuse(graph_of(case), lambda op: int(op.name[1:]) in case.supported, mode=mode, **options)


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    path = tmp_path_factory.mktemp("rules") / "mine.rules"

    def write(rules):
        path.write_text("\n".join(text for text, _ in rules))
        return path

    return write


def agrees(case, mode, extra=(), path=None, ordered=True):
    legal = oracle.legal_partitions(case, mode, extra, ordered)
    options = {"rules": path, "allow": [] if ordered else ["group_cycle"]}
    if not legal:
        with pytest.raises(ordain.ViolationError, match=r"no partition satisfies the rules; \w+:"):
            ask(case, mode, **options)
        return
    result = ask(case, mode, **options)
    assert sorted(n for group in result.groups for n in group) == sorted(case.supported)
    assert oracle.is_legal(case, result.groups, mode, extra, ordered)
    least = min(oracle.cost(case, groups, mode) for groups in legal)
    assert result.cost == oracle.cost(case, result.groups, mode) == least == result.lower_bound
    if ordered:
        assert all(result.order.index(a) < result.order.index(b) for a, b in [*case.feeds, *case.ordered])
        assert [n for n in result.order if n in case.supported] == [n for g in result.groups for n in g]


@pytest.mark.filterwarnings("ignore:.*no known operator")
@pytest.mark.parametrize("mode", MODES)
class TestEachMode:
    @many
    @given(random=randoms)
    def test_the_optimum(self, mode, random):
        agrees(oracle.random_case(random, 8), mode)

    @many
    @given(random=randoms)
    def test_the_optimum_under_a_users_rules(self, mode, written, random):
        case = oracle.random_case(random, 6)
        extra = [oracle.telling_rule(random, case, f"mine{k}") for k in range(random.randint(1, 2))]
        agrees(case, mode, extra, written(extra))

    @many
    @given(random=randoms)
    def test_the_optimum_with_cycles_allowed(self, mode, written, random):
        case = oracle.random_case(random, 6)
        extra = [oracle.telling_rule(random, case, "mine")] * random.randint(0, 1)
        agrees(case, mode, extra, written(extra), ordered=False)

    @settings(max_examples=many.max_examples // 4)
    @given(random=randoms, most=st.sampled_from([None, 3, 5]))
    def test_larger_graphs_against_dynamic_programming(self, mode, written, random, most):
        case = oracle.narrow_case(random, 26)
        result = ask(case, mode, rules=most and written([(f"at_most {most} mine = same_group", None)]))
        assert result.cost == result.lower_bound == oracle.least_cost(case, mode, most)

    @many
    @given(random=randoms)
    def test_verify(self, mode, written, random):
        case = oracle.random_case(random, 6)
        extra = [oracle.telling_rule(random, case, "mine")] * random.randint(0, 1)
        every = list(oracle.partitions(sorted(case.supported)))
        for groups in random.sample(every, min(len(every), 4)):
            verdict = ask(case, mode, rules=written(extra), verify=groups)
            assert verdict.status == ("proved" if oracle.is_legal(case, groups, mode, extra) else "violated")

    @many
    @given(random=randoms)
    def test_why(self, mode, written, random):
        case = oracle.random_case(random, 6)
        if len(case.supported) < 2:
            return
        extra = [oracle.telling_rule(random, case, "mine")] * random.randint(0, 1)
        pair = tuple(random.sample(sorted(case.supported), 2))
        legal = oracle.legal_partitions(case, mode, extra)
        costs = [oracle.cost(case, p, mode) for p in legal if pair in oracle.together(case, p)]
        explanation = ask(case, mode, rules=written(extra), why=pair)
        if not costs:
            assert explanation.answer == "impossible" and explanation.reasons
            return
        least = min(oracle.cost(case, groups, mode) for groups in legal)
        assert (explanation.cost, explanation.cost_together) == (least, min(costs))
        assert explanation.answer in (["costlier"] if min(costs) > least else ["fused", "tie"])


@many
@given(random=randoms)
def test_kernels_with_cycles_cut_lazily(random):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(links, "_MAX_TRIANGLES", -1)
        patch.setattr(sweep, "_MAX_STATES", 0)
        agrees(oracle.random_case(random, 7), "kernel")


@settings(max_examples=many.max_examples // 4)
@given(random=randoms, mode=st.sampled_from(["connected", "kernel"]))
def test_z3_agrees_with_the_sweep(random, mode):
    case = oracle.narrow_case(random, 50)
    swept = ask(case, mode)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sweep, "_MAX_STATES", 0)
        solved = ask(case, mode)
    assert swept.cost == swept.lower_bound == solved.cost == solved.lower_bound


@many
@given(random=randoms)
def test_the_order_as_listed(random):
    case = oracle.random_case(random, 6)
    groups = [
        random.sample(g, len(g)) for g in random.choice(list(oracle.partitions(sorted(case.supported))))
    ]
    groups = sorted(map(sorted, groups)) if random.random() < 0.6 else groups
    edges, listed = [*case.feeds, *case.ordered], [node for group in groups for node in group]
    runs = any(
        [node for node in order if node in case.supported] == listed
        and all(order.index(a) < order.index(b) for a, b in edges)
        and all(order.index(group[-1]) - order.index(group[0]) < len(group) for group in groups)
        for order in permutations(case.nodes)
    )
    assert bool(ask(case, "any", verify=groups, in_order=True)) == runs


@many
@given(random=randoms)
def test_the_linear_checks_equal_plain_evaluation(random):
    case = oracle.random_case(random)
    graph = graph_of(case)._data
    nodes = Nodes(graph, case.supported)
    labels = nodes.labels(random.choice(list(oracle.partitions(sorted(case.supported)))))
    for rule in (rule for mode in ("connected", "kernel") for rule in fusion_rules(graph, mode).rules):
        assert bool(list(broken(nodes, [rule], labels))) == bool(
            list(nodes.evaluator(labels).witnesses(rule))
        )
