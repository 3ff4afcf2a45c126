"""Folded shape arithmetic, free views, and the mode `transformer`."""

from random import Random

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from onnx import helper
from torch.fx.passes.shape_prop import ShapeProp
from torch.nn import functional

import ordain

WEIGHTS = "<float[4, 4] w = {1,0,2,1, 0,1,1,3, 2,1,0,0, 1,1,1,0}, float two = {2}, int64[1] last = {-1}>"
LAYER_NORM = """
  m = ReduceMean<axes = [AXIS]>(a) d = Sub(a, m) s = Pow(d, two) v = ReduceMean<axes = [AXIS]>(s)
  e = Add(v, two) r = Sqrt(e) q = Div(d, r) g = Mul(q, two) n = Add(g, two)"""
SOFTMAX = "m = ReduceMax<axes = [-1]>(a) d = Sub(a, m) e = Exp(d) s = ReduceSum(e, last) n = Div(e, s)"


def parsed(body, signature="(float[4, 4] x) => (float[4, 4] y)", weights=WEIGHTS):
    return onnx.parser.parse_model(
        f'<ir_version: 8, opset_import: ["" : 17]> g {signature} {weights} {{ {body} }}'
    )


def run(model, feeds):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)


def kernels(model, **options):
    return [kernel.name.split()[1] for kernel in ordain.plan(model, **options).kernels]


def random_model(random):
    """Every tensor is [N, 4], reached by way of views, shape arithmetic and some work."""
    pieces = [
        "{o} = MatMul({a}, w)",
        "{o} = Add({a}, {b})",
        "{o} = Tanh({a})",
        "{o} = Identity({a})",
        "{o}m = ReduceMean<axes = [-1]>({a}) {o} = Sub({b}, {o}m)",
        "{o}s = Shape({b}) {o}t = Transpose({a}) {o} = Reshape({o}t, {o}s)",
        "{o}s = Shape<end = 1>({b}) {o}c = Concat<axis = 0>({o}s, last) {o} = Reshape({a}, {o}c)",
        "{o}n = Size({a}) {o}f = Cast<to = 1>({o}n) {o} = Div({b}, {o}f)",
        "{o}l, {o}r = Split<axis = 1>({a}) {o} = Concat<axis = 1>({o}r, {o}l)",
        "{o}t = Transpose({b}) {o}p = MatMul({a}, {o}t) {o}s = Softmax({o}p) {o} = MatMul({o}s, {b})",
    ]
    names, body = ["x"], []
    for k in range(8):
        a, b = random.choices(names[-3:], k=2)
        body.append(random.choice(pieces).format(o=f"t{k}", a=a, b=b))
        names.append(f"t{k}")
    results = ", ".join(f"float[N, 4] {name}" for name in ["t7", *random.sample(names[1:-1], 2)])
    return parsed(" ".join(body), f"(float[N, 4] x) => ({results})")


def by_kernels(model, plan, feeds):
    """Runs each kernel on its listed inputs alone. The constants come from a run on other data."""
    every = onnx.ModelProto()
    every.CopyFrom(model)
    names, nodes = [name for node in model.graph.node for name in node.output], model.graph.node
    every.graph.ClearField("output")
    every.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    planned = {name for kernel in plan.kernels for k in kernel.operators for name in nodes[k].output}
    values = {n: v for n, v in zip(names, run(every, {"x": feeds["x"] + 1})) if n not in planned} | feeds
    values |= {weight.name: onnx.numpy_helper.to_array(weight) for weight in model.graph.initializer}
    for kernel in plan.kernels:
        given = {name: values[name] for name in kernel.inputs}
        types = {name: helper.np_dtype_to_tensor_dtype(value.dtype) for name, value in given.items()}
        part = helper.make_graph(
            [nodes[k] for k in kernel.operators],
            "part",
            [helper.make_tensor_value_info(name, kind, None) for name, kind in types.items()],
            [onnx.ValueInfoProto(name=name) for name in kernel.outputs or nodes[kernel.operators[-1]].output],
        )
        made = run(helper.make_model(part, opset_imports=model.opset_import, ir_version=8), given)
        values.update(zip(kernel.outputs, made))
    return [values[output.name] for output in model.graph.output]


@pytest.mark.parametrize("seed", [*range(11), 267, 285])
def test_folded_models_and_their_plans_give_onnxruntimes_results(seed, tmp_path):
    model, random = random_model(Random(seed)), Random(seed)
    feeds = {"x": np.random.default_rng(seed).random((3, 4), np.float32)}
    options = {"mode": random.choice(["kernel", "transformer"]), "fold": True, "defines": {"N": 3}}
    unsupported = random.choice(["", "", "Tanh,Concat", "Reshape", "MatMul,Shape"])
    fusion = ordain.fuse(model, unsupported=unsupported, output=tmp_path / "fused.onnx", **options)
    onnx.checker.check_model(written := onnx.load(tmp_path / "fused.onnx"), full_check=True)
    assert sorted(fusion.order) == list(range(len(model.graph.node)))
    assert ordain.fuse(model, unsupported=unsupported, verify=fusion, in_order=True, **options)
    plan, wanted = ordain.plan(model, 2, **options), run(model, feeds)
    np.testing.assert_allclose(run(written, feeds), wanted, rtol=1e-4, atol=1e-5)
    np.testing.assert_allclose(by_kernels(model, plan, feeds), wanted, rtol=1e-4, atol=1e-5)
    assert not any(name in kernel.name for kernel in plan.kernels for name in ("Shape", "Size", "Split"))


def test_a_folded_model_refuses_other_sizes(tmp_path):
    model = parsed("n = Size(x) f = Cast<to = 1>(n) y = Div(x, f)", "(float[N, 4] x) => (float[N, 4] y)")
    ordain.fuse(model, fold=True, defines={"N": 3}, output=tmp_path / "fused.onnx")
    with pytest.raises(Exception, match="invalid dimensions"):
        run(onnx.load(tmp_path / "fused.onnx"), {"x": np.ones((5, 4), np.float32)})
    assert ordain.fuse(model, fold=True).groups == ((0, 1, 2),)


@pytest.mark.parametrize(
    ("inputs", "known", "body"),
    [
        ("float[4, 4] x", "<int64[2, 3] a>", "a = NonZero(x)"),
        ("float[4, 4] x, int64[2] to", "<int64[2] to = {2, 8}>", "a = Reshape(x, to)"),
    ],
)
def test_a_shape_that_is_only_declared_or_a_default_is_not_folded(inputs, known, body):
    model = parsed(f"{body} y = Shape(a)", f"({inputs}) => (int64[2] y)", known)
    assert ordain.fuse(model, fold=True).groups == ((0, 1),)


def test_views_cost_no_kernel_and_no_bytes():
    plain = parsed("a = ReduceMax<axes = [0]>(x) b = ReduceMin<axes = [0]>(a) y = Sub(x, b)")
    viewed = parsed(
        "u = Identity(x) a = ReduceMax<axes = [0]>(u) t = Flatten(a) b = ReduceMin<axes = [0]>(t)"
        " z = Sub(x, b) y = Transpose(z)"
    )
    first, second = ordain.plan(plain), ordain.plan(viewed)
    assert [kernel.operators for kernel in second.kernels] == [(0, 1), (2, 3), (4, 5)]
    assert (first.makespan, first.scratch_bytes) == (second.makespan, second.scratch_bytes)
    assert ordain.fuse(viewed, mode="transformer").to_json()["views"] == [[0], [2], [5]]


def test_a_slice_is_read_for_its_own_bytes():
    model = parsed("a, b = Split<axis = 1>(x) y = Relu(a)", "(float[4, 4] x) => (float[4, 2] y)")
    assert ordain.plan(model, launch_ns=1, bytes_per_ns=1).makespan == 1 + 32 + 32


def test_rule_files_see_views_and_shape_arithmetic_as_before(tmp_path):
    (rules := tmp_path / "alone.rules").write_text(
        'let attention = op_type("Shape", "Reshape")\nforbid alone = [attention] ; (same_group \\ id)'
    )
    model = parsed("a = Relu(x) s = Shape(a) b = Reshape(a, s) y = Tanh(b)")
    assert kernels(model, rules=rules) == ["Relu", "Shape", "Reshape", "Tanh"]
    assert kernels(model, rules=rules, fold=True) == kernels(model) == ["Relu+Tanh"]


@pytest.mark.parametrize("body", [LAYER_NORM.replace("AXIS", "-1"), SOFTMAX], ids=["LayerNorm", "softmax"])
def test_a_normalisation_is_one_kernel(body):
    model = parsed(f"a = Relu(x) {body} y = MatMul(n, w)")
    *normalisation, _ = (node.op_type for node in model.graph.node)
    assert kernels(model, mode="transformer") == ["+".join(normalisation), "MatMul"]
    assert len(kernels(model)) == 3


@pytest.mark.parametrize(
    ("body", "rule"),
    [
        (f"a = Relu(x) {LAYER_NORM.replace('AXIS', '0')} y = Relu(n)", "reduction_consumer"),
        ("m = ReduceMean(x) y = Sub(x, m)", "reduction_consumer"),
        ("m = ReduceMean<axes = [1]>(x) d = Sub(x, m) t = Transpose(d) y = Add(t, d)", "split_rows"),
        ("a = MatMul(x, w) m = ReduceMean<axes = [1]>(a) y = Sub(a, m)", "split_rows"),
        ("a = MatMul(x, w) p = Softmax<axis = 0>(a) y = MatMul(p, x)", "heavy_operators"),
        ("a = MatMul(x, w) p = Softmax(a) t = Transpose(p) y = MatMul(t, x)", "heavy_operators"),
        ("a = MatMul(x, w) p = Relu(a) y = MatMul(p, x)", "heavy_operators"),
    ],
)
def test_what_only_looks_like_one_is_not(body, rule):
    model = parsed(body)
    verdict = ordain.fuse(model, mode="transformer", verify=[list(range(len(model.graph.node)))])
    assert rule in {finding.rule for finding in verdict.findings}


@pytest.mark.parametrize("softmax", ["n = Softmax(a)", SOFTMAX])
def test_attention_spelt_out_is_one_product(softmax):
    body = f"k = MatMul(x, w) t = Transpose(k) p = MatMul(x, t) a = Div(p, two) {softmax} o = MatMul(n, k)"
    first, attention, last = kernels(parsed(f"{body} y = MatMul(o, w)"), mode="transformer")
    assert first == last == "MatMul" and attention.count("MatMul") == 2


class Block(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.project = torch.nn.Linear(8, 24)

    def forward(self, x):
        x = x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1)
        heads = self.project(x).view(x.size(0), x.shape[1], 3, 2, 4).permute(2, 0, 3, 1, 4)
        mixed = functional.scaled_dot_product_attention(heads[0], heads[1], heads[2])
        return mixed.transpose(1, 2).reshape(x.size(0), -1, 8)


def test_pytorchs_attention_views_and_sizes():
    x, wanted = torch.ones(2, 5, 8), ["pow+mean+add+rsqrt+mul", "linear", "scaled_dot_product_attention"]
    exported = torch.export.export(Block(), (x,), dynamic_shapes=[{0: torch.export.Dim("n")}])
    (size,) = map(str, exported.range_constraints)
    assert kernels(exported, mode="transformer", defines={size: 3}) == wanted
    ShapeProp(traced := torch.fx.symbolic_trace(Block())).propagate(x)
    assert kernels(traced, mode="transformer") == [name.replace("linear", "Linear") for name in wanted]
    pair = ("project", "scaled_dot_product_attention")
    assert ordain.fuse(traced, mode="kernel", fold=True, why=pair).answer == "fused"
    denied = ordain.fuse(traced, mode="kernel", fold=True, why=pair, deny="heavy_attention")
    assert [reason.rule for reason in denied.reasons] == ["heavy_attention"]


def test_a_view_that_is_written_through_stays():
    def step(x):
        a = x + 1
        a.view(-1).add_(1)
        return a * 2

    ShapeProp(traced := torch.fx.symbolic_trace(step)).propagate(torch.ones(2, 2))
    assert ordain.fuse(traced, fold=True).names == (("add", "view", "add_", "mul"),)


def test_a_read_listed_before_its_update_in_place():
    def step(x):
        a = x + 1
        a.add_(1)
        return a * 2

    module, groups = torch.fx.symbolic_trace(step), [["add", "mul", "add_"]]
    assert "is a set" in ordain.fuse(module, verify=groups).assumptions[0]
    (finding,) = ordain.fuse(module, verify=groups, in_order=True).findings
    assert finding.message == "mul is listed before add_, but has to run after it"
    with pytest.raises(ordain.InputError, match="a set has no order"):
        ordain.fuse(module, verify=[set(groups[0])], in_order=True)
