import copy
import operator
from random import Random

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import fx, nn
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.passes.infra.partitioner import CapabilityBasedPartitioner, Partition
from torch.fx.passes.operator_support import create_op_support
from torch.fx.passes.shape_prop import ShapeProp

import ordain
from ordain.api.fuse import read_graph
from ordain.torch import Partitioner

STEPS = [
    lambda g, a, b: g.call_function(operator.add, (a, b)),
    lambda g, a, b: g.call_function(torch.mul, (a, b)),
    lambda g, a, b: g.call_function(torch.sin, (a,)),
    lambda g, a, b: g.call_method("view", (a, 4)),
    lambda g, a, b: g.call_method("float", (a,)),
    lambda g, a, b: g.call_function(operator.getitem, (a, slice(None))),
    lambda g, a, b: g.call_function(operator.getitem, (g.call_method("split", (a, 4)), 0)),
    lambda g, a, b: g.call_method("add_", (a, b)),
    lambda g, a, b: g.call_function(operator.imul, (a, 0.5)),
    lambda g, a, b: g.call_function(torch.sub, (a, 1), {"out": b}),
    lambda g, a, b: g.call_function(nn.functional.relu, (a, True)),
    lambda g, a, b: g.call_function(torch.ops.aten.cos_.default, (a,)),
    lambda g, a, b: g.call_function(nn.functional.dropout, (a, 0.5, False)),
    lambda g, a, b: g.call_function(torch.rand_like, (a,)),
    lambda g, a, b: g.call_module("clamp", (a,)),
    lambda g, a, b: g.call_module("same", (a,)),
    lambda g, a, b: g.get_attr("state"),
]


def random_module(random, steps):
    root = nn.ModuleDict({"clamp": nn.Hardtanh(inplace=True), "same": nn.Identity()})
    root.register_buffer("state", torch.linspace(-2, 2, 4))
    graph = fx.Graph()
    values = [graph.placeholder("x")]
    for _ in range(14):
        values.append(random.choice(steps)(graph, *random.choices(values[-5:], k=2)))
    graph.output(random.sample(values, 4))
    return fx.GraphModule(root, graph)


def observed(module):
    torch.manual_seed(0)
    x = torch.tensor([-1.5, -0.25, 0.75, 3.0])
    return [*module(x), x, *module.buffers()]


@settings(max_examples=120)
@given(st.integers(0, 2**32).map(Random), st.sampled_from(["any", "connected"]), st.booleans())
def test_fused_modules_with_effects_do_as_the_original(random, mode, lowered):
    module = random_module(random, STEPS)
    if lowered:
        module = make_fx(module)(torch.ones(4))
    expected = observed(copy.deepcopy(module))
    chosen = {node for node in module.graph.nodes if random.random() < 0.7}
    fused = Partitioner(module, chosen.__contains__, random.random() < 0.7, mode=mode).partition_and_fuse()
    torch.testing.assert_close(observed(fused), expected, rtol=0, atol=0)


@settings(max_examples=30)
@given(st.integers(0, 2**32).map(Random))
def test_never_more_groups_than_torch_fx(random):
    module = random_module(random, STEPS[:3])
    support = create_op_support(lambda _, node: node.target in (operator.add, torch.mul))
    ours, theirs = (
        kind(module, support, True).propose_partitions() for kind in (Partitioner, CapabilityBasedPartitioner)
    )
    assert len(ours) <= len(theirs)
    assert {node for p in ours for node in p.nodes} == {node for p in theirs for node in p.nodes}


def overwriting(x):
    a = x + 1
    b = torch.sigmoid(a)
    a.add_(1)
    return b * 2, a


def test_an_in_place_operator_waits_for_earlier_readers():
    module = fx.symbolic_trace(overwriting)
    assert ordain.fuse(module, unsupported=[torch.sigmoid], mode="any").names == (("add",), ("add_", "mul"))
    nodes = {node.name: node for node in module.graph.nodes}
    with pytest.raises(ordain.ViolationError, match="add -> sigmoid"):
        Partitioner(module, []).fuse_partitions([Partition(0, [nodes["add"], nodes["add_"]])])


def test_single_nodes_and_bookends_go_as_in_torch_fx():
    module = fx.symbolic_trace(lambda x: torch.neg(torch.sigmoid(torch.t(torch.abs(torch.exp(x))))))
    support = create_op_support(lambda _, node: node.op == "call_function" and node.target != torch.sigmoid)
    found = []
    for kind in (Partitioner, CapabilityBasedPartitioner):
        partitioner = kind(module, support, non_compute_ops=["torch.t"])
        partitioner.remove_bookend_non_compute_ops(partitions := partitioner.propose_partitions())
        found.append([[node.name for node in partition.nodes] for partition in partitions])
    assert found[0] == found[1] == [["exp", "abs_1"]]


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.norm, self.second = nn.Conv2d(2, 4, 1), nn.BatchNorm2d(4), nn.Conv2d(4, 2, 1)
        self.scale = nn.Parameter(torch.ones(1))

    def forward(self, x):
        y = self.second(self.norm(self.first(x)).relu_()) * self.scale.exp()
        return y.max(1)[0] + 1


def test_kernels_of_a_traced_module_need_shapes():
    module, x = fx.symbolic_trace(Net().eval()), torch.rand(3, 2, 5, 5)
    with pytest.raises(ordain.InputError, match=r"size of 'first'.*ShapeProp"):
        ordain.fuse(module, mode="kernel")
    ShapeProp(module).propagate(x)
    result = ordain.fuse(module, mode="kernel")
    assert result.cost == 4 * 3 * 5 * 5 * (4 + 1) and "exp" not in sum(result.names, ())
    assert ordain.fuse(module, [nn.Conv2d, "BatchNorm2d"]).names == (("first", "norm"), ("second",))
    expected = module(x)
    torch.testing.assert_close(
        Partitioner(module, lambda _: True, True, mode="kernel").partition_and_fuse()(x), expected
    )


def test_an_exported_program_with_a_symbolic_batch():
    program = torch.export.export(
        Net().eval(), (torch.rand(3, 2, 5, 5),), dynamic_shapes=[{0: torch.export.Dim.DYNAMIC}]
    )
    (batch,) = read_graph(program).tensor["x"].needs
    with pytest.raises(ordain.InputError, match=f"-D {batch}="):
        ordain.fuse(program, mode="kernel")
    assert ordain.fuse(program, mode="kernel", defines={batch: 7}).cost == 4 * 7 * 5 * 5 * (4 + 1)
    for spelling in (
        "conv2d",
        "aten.conv2d",
        "aten.conv2d.default",
        torch.ops.aten.conv2d,
        torch.ops.aten.conv2d.default,
    ):
        assert ordain.fuse(program, [spelling]).names == (("conv2d",), ("conv2d_1",))
    with pytest.warns(UserWarning, match="did you mean 'aten.conv2d'"):
        ordain.fuse(program, ["aten.cnov2d", "aten.tanh"])
    x, module = torch.rand(4, 2, 5, 5), program.module()
    expected = module(x)
    torch.testing.assert_close(
        Partitioner(module, ["conv2d", "relu_", "max"], True).partition_and_fuse()(x), expected
    )


def test_running_statistics_keep_their_order():
    class Twice(nn.Module):
        def __init__(self):
            super().__init__()
            self.norm = nn.BatchNorm1d(1)

        def forward(self, x):
            return self.norm(torch.sin(x).view(4, 1)), self.norm(x.view(4, 1))

    for module in (fx.symbolic_trace(Twice()), make_fx(Twice())(torch.ones(4))):
        expected = observed(copy.deepcopy(module))
        fused = Partitioner(module, lambda node: "sin" not in node.name, True).partition_and_fuse()
        torch.testing.assert_close(observed(fused), expected, rtol=0, atol=0)


@pytest.mark.parametrize(
    "view",
    [
        torch.conj_physical,
        lambda a: a.unsafe_split(2)[0],
        lambda a: (a.split(2)[:1] + a.chunk(2))[0],
        lambda a: (a.split(2) * 2)[0],
    ],
)
def test_views_that_no_schema_declares(view):
    def step(x):
        a = x + 1
        part, before = view(a), torch.sigmoid(a)
        part.add_(1)
        return before * 2, a

    partitioner = Partitioner(fx.symbolic_trace(step), lambda node: node.target != torch.sigmoid, True)
    torch.testing.assert_close(partitioner.partition_and_fuse()(torch.ones(4)), step(torch.ones(4)))


def test_the_partitions_of_torch_fx_can_be_verified():
    module = fx.symbolic_trace(lambda x: torch.sigmoid(x.split(2)[0]) + torch.max(x, 0)[0])
    support = create_op_support(lambda _, node: node.op.startswith("call") and node.target != torch.sigmoid)
    theirs = CapabilityBasedPartitioner(module, support, True).propose_partitions()
    assert ordain.fuse(module, support, mode="any", verify=theirs)
    assert not ordain.fuse(module, support, mode="any", verify=[["split"], ["getitem", "max_1", "add"]])
    assert ordain.fuse(module, support, why=("getitem_1", "add")).answer == "fused"
