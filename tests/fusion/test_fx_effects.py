"""No call moves past one that it may affect, whether or not the reader knows what it does."""

import copy
import functools
import operator
import os
from random import Random

import pytest
import torch
import torch.nn.functional as F
from torch import fx, nn

import ordain
from oracles import torch_effects
from oracles.torch_effects import Call
from ordain.api.fuse import read_graph
from ordain.torch import Partitioner


def data(*shape):
    return torch.linspace(-3, 3, torch.Size(shape).numel()).view(shape)


def relu(x):
    return x.add_(torch.rand(()))


@functools.wraps(F.gelu)
def disguised(x):
    return x.neg_()


@torch.library.custom_op("ordain_tests::noisy", mutates_args=())
def noisy(x: torch.Tensor) -> torch.Tensor:
    return x + torch.rand(())


class Mine(nn.Linear):
    def forward(self, x):
        self.bias.data += 1
        return self.weight


def hooked(layer):
    layer.register_forward_pre_hook(lambda _, args: args[0].neg_())
    return layer


def replaced(layer):
    layer.forward = lambda x: x.neg_()
    return layer


def untracked(layer):
    layer.track_running_stats = False
    return layer.eval()


aten = torch.ops.aten
KNOWN = [
    Call(F.gumbel_softmax, (data(2, 3),), {}),
    Call(F.dropout2d, (data(1, 2, 3, 3),), {}),
    Call(F.fractional_max_pool2d, (data(1, 1, 5, 5), 2, 3), {}),
    Call(nn.FractionalMaxPool2d(2, 3).eval(), (data(1, 1, 5, 5),), {}),
    Call(F.scaled_dot_product_attention, (data(1, 2, 2),) * 3 + (None, 0.5), {}),
    Call(F.embedding, (torch.tensor([0, 1]), data(2, 3), None, 0.1), {}),
    Call(nn.EmbeddingBag(2, 3, max_norm=0.1).eval(), (torch.tensor([[0, 1]]),), {}),
    Call(F.instance_norm, (data(1, 2, 3), torch.zeros(2), torch.ones(2)), {}),
    Call(untracked(nn.InstanceNorm1d(2, track_running_stats=True)), (data(1, 2, 3),), {}),
    Call(torch.batch_norm_update_stats, (data(3, 2), torch.zeros(2), torch.ones(2), 0.5), {}),
    Call(
        torch._native_batch_norm_legit,
        (data(3, 2), None, None, torch.zeros(2), torch.ones(2), True, 0.5, 1.0),
        {},
    ),
    Call(aten.rrelu_with_noise, (data(4), torch.zeros(4), 0.1, 0.3, True), {}),
    Call(nn.ReLU(inplace=True), (), {"input": data(4)}),
    Call(F.threshold, (), {"value": 0, "threshold": 1, "inplace": True, "input": data(4)}),
    Call(torch.clamp_, (), {"min": 0, "input": data(4)}),
    Call(aten.add.out, (data(4), data(4)), {"out": torch.zeros(4)}),
    Call(aten.max, (data(2, 2), 0), {"max": torch.zeros(2), "max_values": torch.zeros(2, dtype=torch.long)}),
    Call(F.normalize, (data(3, 2), 2.0, 1, 1e-5, torch.zeros(3, 2)), {}),
    Call(torch._foreach_add_, ([data(2), data(3)], 1), {}),
    Call("set_", (data(4), data(4) + 1), {}),
    Call("__setitem__", (data(4), 0, 9), {}),
    Call(operator.iadd, (data(4), 1), {}),
    Call(getattr, (data(4), "data"), {}),
    Call(torch.dequantize, (data(4),), {}),
    Call(fx.symbolic_trace(lambda x: x.relu_() + torch.rand_like(x)), (data(4),), {}),
]
UNKNOWN = [
    Call(relu, (data(4),), {}),
    Call(torch.ops.ordain_tests.noisy.default, (data(4),), {}),
    Call(nn.init.kaiming_uniform_, (data(2, 2),), {}),
    Call("__idiv__", (data(4), 2), {}),
    Call(torch.manual_seed, (5,), {}),
    Call(setattr, (data(4), "data", torch.ones(4)), {}),
    Call(Mine(2, 2), (data(2),), {}),
    Call(hooked(nn.Tanh()), (data(4),), {}),
    Call(replaced(nn.Tanh()), (data(4),), {}),
    Call(nn.utils.parametrizations.spectral_norm(nn.Linear(5, 5)), (data(5),), {}),
    Call(nn.TransformerEncoderLayer(2, 1, 2, activation=relu).eval(), (data(3, 2),), {}),
]


@pytest.mark.parametrize(("call", "known"), [*((c, True) for c in KNOWN), *((c, False) for c in UNKNOWN)])
@torch.no_grad()
def test_hidden_effects_keep_their_order(call, known):
    torch_effects.assert_same_when_partitioned(call, Random(0))
    assert torch_effects.assert_recorded(call) == known


def test_a_sample_of_pytorchs_own_operators_and_modules():
    rng = Random(0)
    chosen = rng.sample(torch_effects.infos(), int(os.environ.get("ORDAIN_FUSION_CASES", 40)) // 2)
    assert sum(torch_effects.compare(info, rng, 1)["known"] for info in chosen) > len(chosen)


def test_a_method_of_another_class_keeps_its_place():
    def step(x, log):
        a = x + 1
        log.append(torch.sigmoid(x))
        log.append(a)

    def run(module):
        module(data(4), log := [])
        return log

    assert_kept(fx.symbolic_trace(step), ("add", "append_1"), run)


def test_a_function_is_known_by_identity_and_not_by_name():
    assert not torch_effects.assert_recorded(Call(disguised, (data(4),), {}))


def assert_kept(module, chosen, run=lambda module: module(data(4))):
    expected = run(copy.deepcopy(module))
    fused = Partitioner(module, lambda node: node.name in chosen, True).partition_and_fuse()
    torch.testing.assert_close(run(fused), expected)


def test_a_tensor_stays_an_alias_of_what_it_was_set_to():
    def step(x):
        a, v = x + 1, x * 0
        early = v.view(4)
        v.set_(a)
        return a * torch.sigmoid(x), v.mul_(2), early

    assert_kept(fx.symbolic_trace(step), ("set_", "mul_"))


def test_an_item_is_not_taken_before_its_tensor_is_transposed():
    def step(x):
        a = x.view(2, 2) + 1
        same = a.contiguous()
        a.t_()
        return same[0]

    assert_kept(fx.symbolic_trace(step), ("add",))


def test_tuples_of_results_that_are_joined_hold_the_same_tensors():
    def step(x):
        best = x.view(2, 2).max(0)
        joined = best + (x,)  # noqa: RUF005
        values = best.values
        before = torch.sigmoid(values)
        return before, joined[:1][0].add_(1)

    module = fx.symbolic_trace(step)
    assert_kept(module, {node.name for node in module.graph.nodes} - {"sigmoid"})


class Counting(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("count", torch.zeros(()))

    def forward(self, x):
        self.count = self.count + 1
        return x


def test_an_attribute_that_a_leaf_rebinds_is_fetched_in_its_place():
    graph = fx.Graph()
    x, before = graph.placeholder("x"), graph.get_attr("leaf.count")
    y = graph.call_function(torch.sin, (graph.call_module("leaf", (x,)),))
    graph.output((before, graph.call_function(torch.add, (y, graph.get_attr("leaf.count")))))
    module = fx.GraphModule(nn.ModuleDict({"leaf": Counting()}), graph)
    module.leaf = Counting()
    assert_kept(module, {node.name for node in graph.nodes})


@pytest.mark.parametrize(
    ("enter", "leave"),
    [
        ((torch._C._set_grad_enabled, False), (torch._C._set_grad_enabled, True)),
        ((torch.set_autocast_enabled, "cpu", True), (torch.set_autocast_enabled, "cpu", False)),
    ],
)
def test_no_call_leaves_a_mode(enter, leave):
    graph = fx.Graph()
    x = graph.call_function(torch.sin, (graph.placeholder("x"),))
    graph.call_function(enter[0], enter[1:])
    inside = graph.call_function(torch.mm, (x, x))
    graph.call_function(leave[0], leave[1:])
    graph.output(inside)

    def run(module):
        result = module(data(2, 2).requires_grad_())
        return result, result.requires_grad

    assert_kept(fx.GraphModule(nn.Module(), graph), ("sin", "mm"), run)


def test_a_body_that_draws_keeps_its_order():
    class Frozen(nn.Module):
        def forward(self, x):
            a, first = x + 1, torch.rand_like(x)
            with torch.no_grad():
                second = torch.rand_like(x)
            return a, first, second

    def run(module):
        torch.manual_seed(0)
        return module(data(4))

    module = torch.export.export(Frozen(), (data(4),)).module()
    (wrapper,) = (node.name for node in module.graph.nodes if "wrap_with" in str(node.target))
    assert_kept(module, ("add", wrapper), run)


def test_partitioning_twice_keeps_the_first_groups():
    module = fx.symbolic_trace(lambda x: torch.cos(torch.sin(x)))
    assert_kept(Partitioner(module, ["sin"], True).partition_and_fuse(), ("cos",))


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.norm = nn.Embedding(4, 4), nn.LayerNorm(4)
        self.encoder, self.memory = nn.TransformerEncoderLayer(4, 2, 8), nn.LSTM(4, 4)

    def forward(self, words):
        x = self.norm(self.table(words)).float()
        y = F.scaled_dot_product_attention(x, x, x) + F.dropout(self.encoder(x), training=False)
        return F.interpolate(y.transpose(1, 2), x.shape[1] * 2).type_as(x), F.normalize(self.memory(x)[0])


def test_ordinary_layers_need_no_order():
    module = fx.symbolic_trace(Block().eval())
    assert read_graph(module).ordered == ()
    assert ordain.fuse(module, unsupported=["LayerNorm"], mode="any").cost == 2
