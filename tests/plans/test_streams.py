import itertools
import json
import random
from dataclasses import fields, replace
from pathlib import Path

import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ordain
from oracles.plans import interleaving, longest_path
from ordain import Inference, InputError, PlanRepository, UndecidedError
from ordain.model.graph import GraphData, Operator, Tensor
from ordain.plans.streams import planner
from ordain.plans.streams.plan import CostModel

LIGHT = Path(onnx.__file__).parent / "backend" / "test" / "data" / "light"
MODELS = "bvlc_alexnet densenet121 inception_v1 inception_v2 resnet50 shufflenet squeezenet vgg19 zfnet512"


def lines_of(plan):
    return [json.loads(line) for line in plan.trace.to_jsonl().splitlines()]


def assert_every_wait_is_needed(lines):
    for dropped in (line for line in lines if line["kind"] == "wait"):
        trace = ordain.Trace()
        for line in lines[1:]:
            if line is not dropped:
                trace.add(line)
        assert {finding.rule for finding in ordain.check(trace, certify=False).findings} == {"race"}


def graph_of(operators, sizes=None, outputs=None):
    """From (type, inputs, outputs) with one letter a tensor; x is the input."""
    made = tuple(Operator(f"n{k}", kind, tuple(a), tuple(b)) for k, (kind, a, b) in enumerate(operators))
    names = sorted({name for op in made for name in op.inputs + op.outputs})
    tensors = tuple(Tensor(name, (sizes or {}).get(name, 1000)) for name in names)
    return GraphData(made, tensors, ("x",), outputs or made[-1].outputs, "g")


TWO_CHAINS = graph_of([("Conv", a, b) for a, b in ["xa", "ab", "bc", "xd", "de", "ef", ("cf", "y")]])


@pytest.mark.parametrize("name", MODELS.split())
def test_the_light_models_are_proved_and_need_every_wait(name, tmp_path):
    plan = ordain.plan(LIGHT / f"light_{name}.onnx", streams=4)
    plan.save(tmp_path / "plan.jsonl")
    assert plan.verdict and ordain.check(tmp_path / "plan.jsonl")
    assert plan.critical_path == plan.makespan <= plan.serial_time
    assert plan.scratch_bytes < plan.unshared_bytes
    assert (plan.waits > 0) == (plan.makespan < plan.serial_time) >= ("inception" in name)
    assert_every_wait_is_needed(lines_of(plan))


@st.composite
def graphs(draw):
    """With several producers of a tensor, empty and unused tensors, and ordering edges."""
    operators, names, unread = [], ["x"], []
    for k in range(draw(st.integers(1, 10))):
        inputs = tuple(draw(st.lists(st.sampled_from(names), max_size=3, unique=True)))
        unread = [name for name in unread if name not in inputs]
        shared = unread[-1:] * (draw(st.integers(0, 5)) == 0)
        fresh = [f"t{k}", f"u{k}"][: draw(st.integers(1, 2))]
        after = (draw(st.integers(0, k - 1)),) if k and draw(st.integers(0, 5)) == 0 else ()
        operators.append(Operator(f"n{k}", "Conv", inputs, (*fresh, *shared), after))
        names, unread = names + fresh, unread + fresh
    tensors = tuple(Tensor(name, draw(st.sampled_from([0, 1, 256, 300, 5000]))) for name in names)
    return GraphData(tuple(operators), tensors, ("x",), (names[-1],))


@settings(max_examples=80)
@given(graphs(), st.integers(1, 4))
def test_every_interleaving_of_a_random_plan_hands_over_the_right_bytes(graph, streams):
    groups = [[index] for index in graph.order]
    plan = planner.plan_streams(graph, groups, True, streams, CostModel(10, 50))
    lines, rng = lines_of(plan), random.Random(0)
    assert_every_wait_is_needed(lines)
    for _ in range(10):
        memory, done = [None] * plan.scratch_bytes, set()
        for line in interleaving(lines, rng):
            (index,) = line["meta"]["operators"]
            needs = [a for a, b in graph.feeds + graph.ordered if b == index]
            assert done.issuperset(needs)
            done.add(index)
            for key, tensors in (("writes", "outputs"), ("reads", "inputs")):
                for box, name in zip(line.get(key, ()), line["meta"][tensors]):
                    if isinstance(box, dict):
                        (low,), (high,) = box["lower"], box["upper"]
                        assert high - low >= graph.tensor[name].bytes and low % 256 == 0
                        if key == "writes":
                            memory[low:high] = [name] * (high - low)
                        assert set(memory[low:high]) == {name}
        assert len(done) == len(graph.operators)

    # The stated times are those that its streams and waits give, so reuse has delayed nothing.
    kernels = plan.kernels
    times = [kernel.finish - kernel.start for kernel in kernels]
    held = [
        {*b.waits, *(j for j in range(k) if kernels[j].stream == b.stream)} for k, b in enumerate(kernels)
    ]
    assert longest_path(held, times) == plan.makespan
    assert plan.scratch_bytes <= plan.unshared_bytes
    assert plan.critical_path <= plan.makespan <= plan.critical_path + plan.serial_time / streams
    assert max(kernel.stream for kernel in kernels) < streams
    wide = planner.plan_streams(graph, groups, True, 10, CostModel(10, 50))
    assert wide.makespan == wide.critical_path


def test_reuse_stays_within_what_is_already_ordered():
    one, two = (ordain.plan(TWO_CHAINS, streams) for streams in (1, 2))
    assert (two.waits, two.makespan, one.makespan) == (1, 4 * 5002 + 1, 7 * 5002 + 1)
    offset = {placement.tensor: placement.offset for placement in two.placements}
    assert not {offset[name] for name in "abc"} & {offset[name] for name in "def"}
    assert (one.scratch_bytes, two.scratch_bytes) == (2 * 1024 + 1000, 3 * 1024 + 1000)


def test_the_longest_chain_goes_first():
    graph = graph_of([("Conv", a, b) for a, b in ["xa", "xb", "xc", "cd", ("abd", "y")]])
    plan = ordain.plan(graph, 2, bytes_per_ns=10**9)
    assert plan.kernels[0].outputs == ("c",) and plan.makespan == plan.critical_path


@pytest.mark.parametrize(
    ("streams", "part", "fault", "reason"),
    [
        (2, "synchronise", lambda real: lambda *a: ([[]] * 7, real(*a)[1]), "may still be writing"),
        (
            1,
            "place",
            lambda _: lambda sizes, *a: ([0] * len(sizes), 0),
            r"reads scratch\[0\] as \w+, but .* has left \w+ there",
        ),
    ],
)
def test_no_plan_is_returned_unproved(monkeypatch, streams, part, fault, reason):
    monkeypatch.setattr(planner, part, fault(getattr(planner, part)))
    with pytest.raises(UndecidedError, match=reason):
        ordain.plan(TWO_CHAINS, streams)


def test_sizes_that_are_not_known_are_named():
    chain = [("Conv", "x", "a"), ("Conv", "a", "y")]
    with pytest.raises(InputError, match="'a'"):
        ordain.plan(graph_of(chain, {"a": None}))
    assert "unknown size: x" in ordain.plan(graph_of(chain, {"x": None})).verdict.assumptions[0]


def test_a_graph_with_nothing_to_run():
    plan = ordain.plan(GraphData((), (Tensor("x", 4),), ("x",), ("x",)), 2)
    assert plan.verdict and (plan.kernels, plan.scratch_bytes, plan.critical_path) == ((), 0, 0)


def symbolic_model(path, op_type="Relu"):
    text = f"""<ir_version: 8, opset_import: ["" : 17]> g (float[n, 4] x, float[4, 4] w) => (float[n, 4] y) {{
        a = MatMul(x, w) b = {op_type}(a) y = MatMul(b, w) }}"""
    onnx.save(onnx.parser.parse_model(text), path)
    return path


def test_changing_any_one_field_misses(tmp_path):
    (rules := tmp_path / "my.rules").write_text('include "inner.rules"')
    (inner := tmp_path / "inner.rules").write_text("optional forbid apart = same_group & feeds")
    base = Inference(symbolic_model(tmp_path / "a.onnx"), 2, defines={"n": 1}, rules=rules)
    (other := tmp_path / "other.rules").write_text(inner.read_text())
    changes = {
        "model": symbolic_model(tmp_path / "b.onnx", "Tanh"), "streams": 3, "defines": {"n": 2},
        "sizes": {"a": 7},
        "rules": other, "allow": "apart", "deny": "apart", "launch_ns": 1, "bytes_per_ns": 1, "effort": 999,
        "mode": "transformer", "fold": True,
    }  # fmt: skip
    assert list(changes) == [field.name for field in fields(Inference)]
    plans, misses = PlanRepository(), itertools.count(1)
    for description in (base, *(replace(base, **{name: value}) for name, value in changes.items())):
        plans.create(description)
        assert plans.stats().builds == next(misses)
    assert len(plans.create(replace(base, model=symbolic_model(tmp_path / "copy.onnx"))).plan.kernels) == 2
    assert len(plans.create(replace(base, deny="apart")).plan.kernels) == 3
    assert plans.stats().hits == 2
    for edit in (lambda: symbolic_model(base.model, "Abs"), lambda: inner.write_text("")):
        edit()
        plans.create(base)
        assert plans.stats().builds == next(misses)


def test_a_file_that_changes_while_it_is_planned_is_not_kept(tmp_path, monkeypatch):
    path, real = symbolic_model(tmp_path / "a.onnx"), planner.prove
    monkeypatch.setattr(planner, "prove", lambda plan: symbolic_model(path, "Tanh") and real(plan))
    ordain.plan(path, defines={"n": 1}, cache=(plans := PlanRepository()))
    assert plans.entries() == []


def test_a_repository_learns_what_was_planned_under_a_time_limit():
    plans = PlanRepository()
    results = [ordain.plan(TWO_CHAINS, 2, cache=plans, timeout=limit) for limit in (60, 60, None)]
    assert results == [ordain.plan(TWO_CHAINS, 2)] * 3
    assert (plans.stats().builds, plans.stats().hits) == (1, 2)


def test_a_fusion_cut_short_by_time_is_proved_but_not_kept(monkeypatch):
    monkeypatch.setattr("ordain.api.plan._FUSION_SHARE", 0)
    plan = ordain.plan(LIGHT / "light_inception_v2.onnx", 2, cache=(plans := PlanRepository()), timeout=120)
    assert plan.verdict and not plan.fusion_optimal
    assert (plans.stats().builds, plans.stats().plans) == (1, 0)


def test_on_one_stream_short_branches_are_not_put_off_at_a_cost_in_scratch():
    # Each large tensor has one small consumer, whose result is needed only at the end.
    rounds = [("x", "a"), ("a", "b"), ("a", "p"), ("b", "c"), ("c", "d"), ("c", "q"), ("d", "e"), ("e", "f")]
    operators = [("Conv", a, b) for a, b in [*rounds, ("fpq", "y")]]
    plan = ordain.plan(graph_of(operators, dict.fromkeys("ace", 10**6)), bytes_per_ns=10**9)
    assert plan.scratch_bytes < 2 * 10**6


def test_a_description_takes_no_further_options():
    assert len({Inference(LIGHT / "light_vgg19.onnx", defines={"n": n}) for n in (1, 1, 2)}) == 2
    assert ordain.plan(Inference(TWO_CHAINS, 2)) == ordain.plan(TWO_CHAINS, 2)
    with pytest.raises(InputError, match="streams goes with a model"):
        ordain.plan(Inference(TWO_CHAINS), 2)
