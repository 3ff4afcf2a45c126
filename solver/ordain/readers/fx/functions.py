"""The effects of functions, methods and operators: from PyTorch's schemas, and tables of what has none."""

from __future__ import annotations

import inspect
import math
import operator
from collections.abc import Iterator
from functools import cache
from typing import Any

import torch
from torch._ops import OpOverload, OpOverloadPacket
from torch.fx import Node
from torch.fx.passes.shape_prop import TensorMetadata
from torch.utils._pytree import tree_leaves

from ordain.readers.fx.effect import GENERATOR, OPAQUE, SETTINGS, WORLD, Effect, nodes_in, recorded


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


# A schema from any other library declares what the operator writes, but not whether it keeps state.
_LIBRARIES = ("aten", "quantized", "quantized_decomposed")
_PYTHON_HOMES = (torch, torch.nn.functional, torch.Tensor)

_ARITHMETIC = _words(
    "add sub mul truediv floordiv mod pow matmul neg abs invert inv and_ or_ xor lshift rshift"
    " eq ne lt le gt ge not_ truth is_ is_not contains index"
)
_UPDATES = _words(
    "setitem delitem iadd isub imul itruediv ifloordiv imod ipow imatmul"
    " iand ior ixor ilshift irshift iconcat"
)
_PLAIN: tuple[Any, ...] = (
    *(operator.getitem, operator.pos, operator.concat, getattr, isinstance, len, abs, min, max, sum, round),
    *(pow, divmod, int, float, bool, slice, range, tuple, list, torch.Size, torch.device, torch.finfo),
    *(torch.iinfo, torch._C._log_api_usage_once),
)
_SELF = ("input", "x", "a", "x1")  # the keywords that Python's bindings take for a schema's `self`
_SYNONYMS = {"dsmm": "mm", "spmm": "mm", "hsmm": "hspmm", "saddmm": "sspaddmm"}  # each pair compares equal
_PRIMS = _words("prims::convert_element_type prims::broadcast_in_dim prims::iota")

# PyTorch's functions and methods that have no operator of their name in the dispatcher.
_PURE = _words(
    "bfloat16 bool byte cdouble cfloat char double float half int long short type cpu cuda xpu tolist dim"
    " ndimension numel nelement element_size is_contiguous is_tensor get_device storage_offset new new_tensor"
    " tensor as_tensor asarray to_sparse_coo unique broadcast_shapes unravel_index"
    " sym_int sym_float sym_max sym_min sym_not sym_ite sym_sum sym_sqrt _sym_sqrt"
    " adaptive_max_pool1d_with_indices adaptive_max_pool2d_with_indices adaptive_max_pool3d_with_indices"
    " lp_pool1d lp_pool2d lp_pool3d max_unpool1d logsigmoid tanhshrink softsign softmin local_response_norm"
    " gaussian_nll_loss cross_entropy multilabel_soft_margin_loss triplet_margin_with_distance_loss normalize"
    " interpolate upsample upsample_nearest upsample_bilinear grid_sample affine_grid fold _threshold"
)
_RANDOM = _words(
    "dropout1d dropout2d dropout3d gumbel_softmax multi_head_attention_forward fractional_max_pool2d"
    " fractional_max_pool3d fractional_max_pool2d_with_indices fractional_max_pool3d_with_indices"
)
_CHECKS = (print, torch._assert, torch._check, torch._check_is_size)
_SWITCHES = (torch._C._set_grad_enabled, torch.amp._enter_autocast, torch.amp._exit_autocast)

# Where a schema does not tell the truth, or all of it.
_RUN_OTHER_CODE = _words("backward _backward")
_REBINDING = _words("set_ set_data")
_KEEP_STATISTICS = _words(
    "_native_batch_norm_legit_no_training _native_batch_norm_legit_functional _batch_norm_no_update"
    " _batch_norm_with_update_functional native_batch_norm_backward batch_norm_backward"
)
_SILENT_VIEWS = _words(
    "unsafe_split unsafe_split_with_sizes conj_physical resize_as resize dequantize lift set sparse_mask"
    " sparse_compressed_tensor sparse_coo_tensor from_file"
)
# Composite and private operators promise nothing about their results. These make new ones.
_FRESH = _words(
    "linear matmul conv1d conv2d conv3d conv_transpose1d conv_transpose2d softmax log_softmax layer_norm"
    " group_norm batch_norm max_pool2d adaptive_avg_pool2d sum mean add sub mul pow neg size dim numel item"
    " _native_batch_norm_legit _batch_norm_with_update"
)


def short_name(target: Any) -> str:
    target = getattr(target, "overloadpacket", target)
    return target if isinstance(target, str) else getattr(target, "__name__", type(target).__name__)


def function_effect(node: Node) -> Effect:
    """That of a `call_function` or a `call_method`."""
    target, inputs = _callee(node), tuple(node.all_input_nodes)
    name = short_name(target)
    if target is None:
        return OPAQUE
    if target in _SWITCHES:
        return Effect(writes=(SETTINGS,))
    if target in _CHECKS:
        return Effect(writes=(WORLD,))
    if any(callable(a) and not isinstance(a, Node | type) for a in tree_leaves((node.args, node.kwargs))):
        return OPAQUE
    if getattr(operator, name, None) is target and name in _ARITHMETIC:
        return Effect()
    if getattr(operator, name, None) is target and name in _UPDATES:
        updated = nodes_in(node.args[0])
        if isinstance(node.args[0], Node) and is_tensor(node.args[0]):
            return Effect(writes=updated, shares=updated)
        return Effect(writes=updated, shares=inputs, joins=inputs, reshapes=True)  # a list keeps its items
    if target in _PLAIN or getattr(math, name, None) is target or _is_named_tuple(target):
        return Effect(shares=inputs, sequence=isinstance(target, type) or target is operator.concat)
    if isinstance(target, OpOverload) and target._schema.name in _PRIMS:
        return Effect(shares=inputs)
    if not _is_pytorchs(target) or name in _RUN_OTHER_CODE:
        return OPAQUE
    if not _overloads(target) and name not in _PURE | _RANDOM:
        return OPAQUE
    return _operator_effect(node, target, name)


def is_tensor(node: Node) -> bool:
    return isinstance(recorded(node), torch.Tensor | TensorMetadata)


def gives_list(node: Node) -> bool:
    """Whether every operator that a call may come to gives a list or several results, as `split` does."""
    overloads = _overloads(_callee(node)) if node.op in ("call_function", "call_method") else ()
    return bool(overloads) and all(map(_gives_several, overloads))


def _operator_effect(node: Node, target: Any, name: str) -> Effect:
    overloads, inputs = _overloads(target), tuple(node.all_input_nodes)
    calls = list(_bindings(node, target))
    outs = nodes_in([call.get("out") for call in calls if inspect.isfunction(target)], node.kwargs.get("out"))
    results = nodes_in(
        outs,
        [_bound(node, op).get(formal) for op in overloads for formal in _written(op)],
        [call.get("input") for call in calls if call.get("inplace")],
    )
    writes: list[Any] = list(results)
    for call in calls:
        if call.get("max_norm") is not None:
            writes += inputs  # `embedding_bag` takes its indices and its weight in either order
        if name not in _KEEP_STATISTICS and not _is_off(call, "training", "train", "use_input_stats"):
            writes += nodes_in(call.get("running_mean"), call.get("running_var"))
    random = name in _RANDOM or any(map(_draws, overloads))
    if random and not (calls and all(_is_off(call, "training", "train", "dropout_p") for call in calls)):
        writes.append(GENERATOR)
    if any(not op._schema.returns and not _written(op) for op in overloads):
        writes.append(WORLD)
    pointwise = all(torch.Tag.pointwise in op.tags for op in overloads)
    return Effect(
        writes=tuple(writes),
        shares=results if _is_fresh(target) else inputs,
        joins=inputs if name in _REBINDING else (),
        reshapes=bool(results) and (bool(node.kwargs or outs) or not pointwise),
        sequence=not overloads or any(map(_gives_several, overloads)),
    )


def _callee(node: Node) -> Any:
    """A call's target, with a method of Tensor as its name, and `__iadd__` as `operator.iadd`, or None."""
    target = node.target
    if node.op == "call_method":
        value = recorded(node.args[0]) if node.args and isinstance(node.args[0], Node) else None
        if value is not None and not is_tensor(node.args[0]):
            return target if isinstance(value, torch.Size) and target == "numel" else None
    elif getattr(torch.Tensor, short_name(target), None) is not target:
        return target
    name = short_name(target)
    if name.startswith("__"):
        return getattr(operator, name, None) or getattr(operator, name.replace("__r", "__", 1), None)
    return name if hasattr(torch.Tensor, name) else None


def _is_named_tuple(target: Any) -> bool:
    return isinstance(target, type) and target.__bases__ == (tuple,) and hasattr(target, "_fields")


def _is_pytorchs(target: Any) -> bool:
    """By identity, as a user's function may bear any name."""
    if isinstance(target, OpOverload | OpOverloadPacket):
        return str(target).partition(".")[0] in _LIBRARIES
    if inspect.isbuiltin(target):
        return (target.__module__ or "").partition(".")[0] == "torch"
    name = short_name(target)
    return isinstance(target, str) or (
        inspect.isfunction(target) and any(getattr(home, name, None) is target for home in _PYTHON_HOMES)
    )


@cache
def _overloads(target: Any) -> tuple[OpOverload, ...]:
    """The dispatcher's operators that a call may come to. TorchScript's, as on lists, are none."""
    if not _is_pytorchs(target):
        return ()
    if isinstance(target, OpOverload):
        found = [target]
    else:
        name = short_name(target)
        packet = (
            target
            if isinstance(target, OpOverloadPacket)
            else getattr(torch.ops.aten, _SYNONYMS.get(name, name), None)
        )
        found = (
            [getattr(packet, each) for each in packet.overloads()]
            if isinstance(packet, OpOverloadPacket)
            else []
        )
    return tuple(op for op in found if torch._C._dispatch_has_kernel(op.name()))


def _bindings(node: Node, target: Any) -> Iterator[dict[str, Any]]:
    """Each way in which a call's arguments may meet parameters, with the defaults filled in."""
    if inspect.isfunction(target):
        formals = inspect.signature(target).parameters
        defaults = {
            name: formal.default for name, formal in formals.items() if formal.default is not formal.empty
        }
        yield defaults | dict(zip(formals, node.args)) | dict(node.kwargs)
    else:
        yield from (_bound(node, op) for op in _overloads(target))


def _bound(node: Node, op: OpOverload) -> dict[str, Any]:
    formals = op._schema.arguments
    defaults = {formal.name: formal.default_value for formal in formals if formal.has_default_value()}
    positional = dict(zip((formal.name for formal in formals if not formal.kwarg_only), node.args))
    renamed = {"self": [node.kwargs.get(key) for key in _SELF]}
    return defaults | renamed | positional | dict(node.kwargs)


def _is_off(call: dict[str, Any], *switches: str) -> bool:
    """A switch that is computed in the graph may be on."""
    return any(isinstance(call.get(switch), int | float) and not call[switch] for switch in switches)


@cache
def _written(op: OpOverload) -> tuple[str, ...]:
    return tuple(a.name for a in op._schema.arguments if a.alias_info and a.alias_info.is_write)


@cache
def _draws(op: OpOverload) -> bool:
    takes = any(
        "Generator" in str(a.type) or a.name in ("dropout", "dropout_p") for a in op._schema.arguments
    )
    return takes or torch.Tag.nondeterministic_seeded in op.tags


@cache
def _gives_several(op: OpOverload) -> bool:
    results = op._schema.returns
    return len(results) > 1 or any(isinstance(result.type, torch.ListType) for result in results)


@cache
def _is_fresh(target: Any) -> bool:
    """Whether its result is sure to share no memory with the arguments that it does not write."""
    name, overloads = short_name(target), _overloads(target)
    return (
        name in _FRESH
        or name in _KEEP_STATISTICS
        or (bool(overloads) and not any(map(_may_alias, overloads)))
    )


def _may_alias(op: OpOverload) -> bool:
    results = [r for r in op._schema.returns if "Tensor" in str(r.type)]
    results = [r for r in results if not (r.alias_info and r.alias_info.is_write)]
    if not results:
        return False
    name = short_name(op)
    if name in _SILENT_VIEWS or any(result.alias_info for result in results):
        return True
    if op.has_kernel_for_dispatch_key(torch._C.DispatchKey.CompositeImplicitAutograd):
        return torch.Tag.pointwise not in op.tags
    return name.startswith("_") and torch.Tag.core not in op.tags
