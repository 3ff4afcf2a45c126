"""Runs PyTorch's own samples of operators and modules, and compares what happens with the fx reader."""

import copy
import inspect
import operator
import warnings
from collections import Counter
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

import torch
from torch import fx, nn
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

from ordain.torch import Partitioner

# Some of their results hold whatever was in memory.
UNINITIALISED = ("empty", "resize", "_ctc_loss")


class Call(NamedTuple):
    """`target` is a function, a method's name or a module."""

    target: object
    args: tuple
    kwargs: dict

    def __str__(self):
        shown = pytree.tree_map_only(torch.Tensor, lambda t: t.shape, (self.args, self.kwargs))
        return f"{self.target!r:.200} on {shown}"

    def copied(self):
        target = copy.deepcopy(self.target) if isinstance(self.target, nn.Module) else self.target
        return Call(target, *copy.deepcopy((self.args, self.kwargs)))

    def run(self):
        if isinstance(self.target, str):
            return getattr(self.args[0], self.target)(*self.args[1:], **self.kwargs)
        return self.target(*self.args, **self.kwargs)

    def tensors(self):
        """Its arguments, then its module's parameters and buffers."""
        state = self.target.state_dict(keep_vars=True).values() if isinstance(self.target, nn.Module) else ()
        return [*tensors_in((self.args, self.kwargs)), *state]


def tensors_in(value):
    return [leaf for leaf in pytree.tree_leaves(value) if isinstance(leaf, torch.Tensor)]


def _content(tensor):
    """Its layout and all the bytes of its storage."""
    if tensor.layout != torch.strided:
        return _content(tensor.to_dense())
    data = torch.empty(0, dtype=torch.uint8).set_(tensor.untyped_storage())
    return tensor.shape, tensor.stride(), tensor.storage_offset(), data.clone().numpy().tobytes()


def _memory(tensor):
    parts = (
        [tensor]
        if tensor.layout == torch.strided
        else [tensor._values() if tensor.is_sparse else tensor.values()]
    )
    return {part.untyped_storage().data_ptr() for part in parts if part.untyped_storage().nbytes()}


def _graph(call):
    """An unfinished graph with an attribute for each tensor of a call, and what adds the call to it."""
    root, graph = nn.Module(), fx.Graph()
    nodes = {}
    for tensor in call.tensors():
        if id(tensor) not in nodes:
            setattr(root, name := f"t{len(nodes)}", tensor)
            nodes[id(tensor)] = graph.get_attr(name)
    args, kwargs = pytree.tree_map_only(torch.Tensor, lambda t: nodes[id(t)], (call.args, call.kwargs))

    def add():
        if isinstance(call.target, nn.Module):
            root.layer = call.target
            return graph.call_module("layer", args, kwargs)
        return (graph.call_method if isinstance(call.target, str) else graph.call_function)(
            call.target, args, kwargs
        )

    return root, graph, [nodes[id(tensor)] for tensor in call.tensors()], add


def assert_recorded(call):
    """Each changed byte lies in a recorded write, as does each draw, and each alias is recorded.

    Returns whether the reader knows the call.
    """
    from ordain.readers.fx.effect import GENERATOR
    from ordain.readers.fx.effects import Effects

    call = call.copied()
    root, graph, nodes, add = _graph(call)
    node = add()
    graph.output(graph.call_method("zero_", (node,)))  # with no write at all, nothing is located
    effects = Effects(fx.GraphModule(root, graph), list(graph.nodes))
    effect = effects.effects[list(graph.nodes).index(node)]
    if effect.opaque:
        return False
    tensors = call.tensors()
    before, generator = list(map(_content, tensors)), torch.get_rng_state()
    results = tensors_in(call.run())
    written = effects.places(effect.writes)
    assert GENERATOR in written or torch.equal(generator, torch.get_rng_state()), f"it draws: {call}"
    for k, (tensor, old, given) in enumerate(zip(tensors, before, nodes)):
        places = effects.places([given])
        assert _content(tensor) == old or places & written, f"it writes tensor {k}: {call}"
        if any(_memory(result) & _memory(tensor) for result in results):
            assert places & effects.places([node]), f"its result aliases tensor {k}: {call}"
    return True


def _trap(call, result, watched):
    """A module, and the nodes to fuse, such that the call jumps a witness unless the reader forbids it.

    The witnesses copy the `watched` tensor or, with None, draw. They stand before the call, and between
    it and a write to each of its results.
    """
    root, graph, nodes, add = _graph(call)

    def witness():
        if watched is None:
            return graph.call_function(torch.rand, (2,))
        return graph.call_function(torch.clone, (nodes[watched],))

    anchor = graph.call_function(torch.zeros, (1,))
    witnesses, node = [witness()], add()
    witnesses.append(witness())
    parts = []
    for path, leaf in pytree.tree_leaves_with_path(result):
        if isinstance(leaf, torch.Tensor) and leaf.layout == torch.strided:
            parts.append(node)
            for key in path:
                index = key.idx if hasattr(key, "idx") else None
                parts[-1] = (
                    graph.call_function(operator.getitem, (parts[-1], index))
                    if index is not None
                    else graph.call_function(getattr, (parts[-1], key.name))
                )
    results = [graph.call_function(torch.clone, (part,)) for part in parts]
    for part in parts:
        graph.call_method("fill_", (part, 3))
    graph.output((anchor, witnesses, results))
    return fx.GraphModule(root, graph), set(graph.nodes) - set(witnesses)


def _observed(module, call):
    torch.manual_seed(0)
    _, witnesses, results = module()
    name = str(getattr(call.target, "__name__", call.target))
    if any(word in name for word in UNINITIALISED):
        return witnesses[0], torch.get_rng_state()
    return witnesses, results, call.tensors(), torch.get_rng_state()


def assert_same_when_partitioned(call, rng):
    """Results, arguments, buffers and the generator end as they do without partitioning."""
    result = call.copied().run()
    choices = [k for k, tensor in enumerate(call.tensors()) if not nn.parameter.is_lazy(tensor)]
    for watched in [None, *choices[:2], *rng.sample(choices[2:], min(2, len(choices[2:])))]:
        plain, other = call.copied(), call.copied()
        expected = _observed(_trap(plain, result, watched)[0], plain)
        module, chosen = _trap(other, result, watched)
        fused = Partitioner(module, chosen.__contains__, True).partition_and_fuse()
        torch.testing.assert_close(
            _observed(fused, other),
            expected,
            equal_nan=True,
            msg=lambda text: f"partitioning changes {call}, watching {watched}: {text}",  # noqa: B023
        )


class _Dispatched(TorchDispatchMode):
    """Collects the ATen calls that a call comes to."""

    def __init__(self):
        super().__init__()
        self.calls = {}

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func not in self.calls:
            with suppress(Exception):
                cloned = pytree.tree_map_only(torch.Tensor, torch.clone, (args, kwargs or {}))
                self.calls[func] = Call(func, *cloned)
        return func(*args, **(kwargs or {}))


def _spellings(info, sample):
    """A sample as a function, a method, in place, by keyword, with `out=`, and as an ATen operator."""
    args, kwargs = (sample.input, *sample.args), sample.kwargs
    name = info.name.rpartition(".")[2]
    try:
        function = operator.attrgetter(info.name)(torch)
    except AttributeError:
        function = getattr(operator, name, None)
    for target in (function, name, f"{name}_", getattr(torch.ops.aten, info.aten_name or name, None)):
        yield Call(target, args, kwargs)
    yield Call(function, (), {"input": sample.input, **kwargs}) if not sample.args else Call(None, (), {})
    yield Call(function, args, {**kwargs, "inplace": True})
    if info.supports_out:
        with suppress(Exception):
            out = pytree.tree_map_only(
                torch.Tensor, torch.ones_like, Call(function, args, kwargs).copied().run()
            )
            yield Call(function, args, {**kwargs, "out": tuple(out) if isinstance(out, tuple) else out})


def operator_calls(info, rng, count):
    dtypes = info.supported_dtypes("cpu")
    if not dtypes:
        return
    dtype = torch.float32 if torch.float32 in dtypes else min(dtypes, key=str)
    samples = list(islice(info.sample_inputs("cpu", dtype), 200))
    lowered = _Dispatched()
    for sample in rng.sample(samples, min(count, len(samples))):
        for call in filter(_runs, _spellings(info, sample)):
            yield call
            call = call.copied()
            with suppress(Exception), lowered:
                call.run()
    yield from filter(_runs, lowered.calls.values())


def module_calls(info, rng, count):
    for training in (False, True):
        samples = info.module_inputs_func(
            info, device="cpu", dtype=torch.float32, requires_grad=False, training=training
        )
        samples = [sample for sample in samples if sample.forward_input is not None]
        for sample in rng.sample(samples, min(count, len(samples))):
            made, given = sample.constructor_input, sample.forward_input
            options = [{}, {"inplace": True}, {"max_norm": 0.1}, {"dropout": 0.5}, {"_random_samples": None}]
            for option in options:
                try:
                    module = info.module_cls(*made.args, **made.kwargs | option).train(training)
                except (TypeError, ValueError):
                    continue
                keywords = dict(zip(inspect.signature(module.forward).parameters, given.args))
                calls = [Call(module, given.args, given.kwargs), Call(module, (), keywords | given.kwargs)]
                yield from filter(_runs, calls)


def _runs(call):
    """Whether PyTorch takes this spelling, and torch.fx can write its arguments as code."""
    plain = (torch.Tensor, int, float, complex, str, slice, torch.dtype, torch.device, torch.layout)
    plain += (torch.memory_format, type(None), type(...))
    if not all(isinstance(leaf, plain) for leaf in pytree.tree_leaves((call.args, call.kwargs))):
        return False
    try:
        call.copied().run()
        root, graph, _, add = _graph(call.copied())
        graph.output(add())
        fx.GraphModule(root, graph).forward()
    except Exception:
        return False
    return True


def infos():
    from torch.testing._internal.common_methods_invocations import op_db
    from torch.testing._internal.common_modules import module_db

    return [*op_db, *module_db]


def compare(info, rng, count):
    """Checks up to `count` samples of an entry of `infos()` in each spelling, and counts the calls."""
    tally = Counter()
    torch.manual_seed(rng.getrandbits(32))
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        for call in (module_calls if hasattr(info, "module_cls") else operator_calls)(info, rng, count):
            tally["known" if assert_recorded(call) else "kept in place"] += 1
            assert_same_when_partitioned(call, rng)
    return tally
