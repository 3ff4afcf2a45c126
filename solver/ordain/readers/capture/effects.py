"""What an ATen operator reads and writes, and whether it makes the host wait."""

from __future__ import annotations

import re
from typing import Any

import torch

from ordain.readers.capture.device import Call
from ordain.readers.capture.memory import PLAIN, Memory, tensors

_UNINITIALISED = {"empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided"}
_METADATA = {"is_same_size", "is_set_to", "is_pinned", "_has_same_storage_numel", "_assert_tensor_metadata"}
_VIEWS = {
    *("t", "transpose", "permute", "view", "_unsafe_view", "expand", "as_strided", "squeeze", "unsqueeze"),
    *("detach", "alias", "select", "slice", "split", "split_with_sizes", "unbind"),
}
# These take only the shape and type of `self`.
SHAPED_LIKE = {
    *("empty_like", "zeros_like", "ones_like", "full_like", "rand_like", "randn_like", "randint_like"),
    *("new_empty", "new_empty_strided", "new_zeros", "new_ones", "new_full"),
    "_new_zeros_with_same_feature_meta",
}
# These replace every element of `self` without reading it.
_OVERWRITING = {
    *("copy_", "fill_", "zero_", "_foreach_copy_", "_foreach_zero_", "normal_", "uniform_", "random_"),
    *("bernoulli_", "exponential_", "cauchy_", "geometric_", "log_normal_"),
}
# In training these write the running statistics, which their schemas leave out.
_UPDATING = {"native_batch_norm", "batch_norm_update_stats", "batch_norm_gather_stats_with_counts"}
# These read the storage of `self` through strides of their own.
_RESTRIDING = {"as_strided_copy", "_reshape_alias_copy"}
# These must tell the host a size before they can write their result.
_COUNTING = {"nonzero", "masked_select", "_unique2", "unique_dim", "unique_consecutive", "bincount"}
_WAITING = {
    *_COUNTING,
    "_local_scalar_dense",
    "index_put_",
    "equal",
    "allclose",
    "index",
    "repeat_interleave",
}
# Functions that wait for a value on CUDA too. Others, such as `one_hot`, call `item` in their CPU code only.
_WAITING_CALLS = {
    *("__contains__", "__getitem__", "is_nonzero", "equal", "allclose", "nonzero", "argwhere", "where"),
    *("masked_select", "bincount", "unique", "unique_consecutive", "repeat_interleave"),
    *("item", "__bool__", "__int__", "__float__", "__complex__", "__index__"),
}


def fills_new_memory() -> bool:
    """Whether `torch.empty` and `resize_` launch a kernel, as they do for deterministic algorithms."""
    return (
        torch._C._get_deterministic_algorithms() and torch._C._get_deterministic_fill_uninitialized_memory()
    )


class Operator:
    """What the schema and the tables say of an operator, whatever its arguments."""

    def __init__(self, func: Any) -> None:
        name, arguments = func.overloadpacket.__name__, func._schema.arguments
        self.func, self.name, self.label = func, name, f"{func.namespace}.{name}"
        self.arguments = tuple(argument.name for argument in arguments)
        self.takes_device, self.resizes = "device" in self.arguments, name.startswith("resize")
        self.only_allocates = name in _UNINITIALISED
        self.may_wait = name in _WAITING
        self.is_foreign = func.namespace not in ("aten", "prims", "prim", "profiler")
        self.has_out = any(argument.is_out for argument in arguments)
        self._operands = [
            (argument.name, *_access(func, name, argument))
            for argument in arguments
            if re.search(r"Tensor|Any|\bt\b", str(argument.type))
        ]
        self.is_view = not any(written for *_, written in self._operands) and (
            torch.Tag.inplace_view in func.tags or any(each.alias_info for each in func._schema.returns)
        )
        self._varies = (
            name in {*_RESTRIDING, "as_strided_scatter"}
            or name.startswith("_fused_")
            or "running_mean" in self.arguments
        )
        self.only_views = func.namespace == "aten" and name in _VIEWS
        self.positions = [(self.arguments.index(key), *access) for key, *access in self._operands]
        in_place = any(written for *_, written in self._operands)
        self.returns = returns = func._schema.returns
        self.is_in_place = not returns or (
            not self.has_out and len(returns) == 1 and bool(returns[0].alias_info)
        )
        """Whether all that it gives is in the tensors that it writes, whose shapes then stay as they are."""
        self.is_ordinary = not (
            self.is_foreign
            or self.is_view
            or self.takes_device
            or self.only_allocates
            or self.has_out
            or self.may_wait
            or self._varies
            or name.startswith(("_nested_", "_lazy_"))
            or any(
                arguments[position].kwarg_only or not read + written
                for position, read, written in self.positions
            )
            or (in_place and not (torch.Tag.pointwise in func.tags or name.startswith("_foreach_")))
        )
        """Whether, given the tensors of one GPU, it is just a kernel there, which resizes none of them."""

    def uses(self, given: dict[str, Any]) -> tuple[list[torch.Tensor], ...]:
        """The tensors among the arguments, those that it reads, and those that it writes."""
        inputs: list[torch.Tensor] = []
        reads: list[torch.Tensor] = []
        writes: list[torch.Tensor] = []
        for key, read, written in self._operands:
            value = given.get(key)
            found = [value] if type(value) in PLAIN else tensors(value)
            inputs += found
            if self._varies:
                found, written = _this_time(self.name, key, given, found, written)
            if read:
                reads += found
            if written:
                writes += found
        return inputs, reads, writes


def _access(func: Any, name: str, argument: Any) -> tuple[bool, bool]:
    """Whether an argument is read, and whether it is written."""
    if name in _METADATA or torch.Tag.inplace_view in func.tags:
        return False, False
    written = bool(argument.alias_info and argument.alias_info.is_write)
    shape_only = name in SHAPED_LIKE and argument.name in ("self", "other")
    return not (shape_only or argument.is_out or (written and name in _OVERWRITING)), written


def _this_time(name: str, key: str, given: dict[str, Any], found: Any, written: bool) -> tuple[Any, bool]:
    """What is used of an argument, and whether it is written, where other arguments decide."""
    if key in ("running_mean", "running_var"):
        if given.get("train"):  # the backward pass then uses the batch's own statistics
            return [], False
        return found, written or (name in _UPDATING and given.get("training", True))
    if name.startswith("_fused_") and key == "grads" and given.get("grad_scale") is None:
        return found, False  # an optimizer writes them only to unscale them
    if name in _RESTRIDING and key == "self":
        return [found[0].as_strided(given["size"], given["stride"], given.get("storage_offset"))], written
    if name == "as_strided_scatter" and key == "self":  # it copies the whole storage
        return [
            found[0].as_strided([found[0].untyped_storage().nbytes() // found[0].itemsize], [1], 0)
        ], written
    return found, written


def waits(name: str, given: dict[str, Any], call: Call, memory: Memory) -> bool:
    """Whether the CUDA kernel is sure to make the host wait for the current stream."""
    if name == "_local_scalar_dense" and call.was_given(given["self"]):
        return True  # a tensor given as a number, as in `torch.zeros(n)`
    if name == "index_put_" and call.name == "__setitem__" and given["values"].numel() > 1:
        return _has_mask(given, memory)  # one value is a masked fill, which counts nothing
    if call.name not in _WAITING_CALLS or not all(tensor.numel() for tensor in tensors(given)):
        return False
    match name:
        case "equal" | "allclose":
            first, second = given["self"], given["other"]
            return first.shape == second.shape and memory.block(first) is not memory.block(second)
        case "index":
            return _has_mask(given, memory)
        case "repeat_interleave":
            return given.get("output_size") is None and call.name == name
    return name == "_local_scalar_dense" or name in _COUNTING


def _has_mask(given: dict[str, Any], memory: Memory) -> bool:
    masks = [index for index in tensors(given["indices"]) if index.dtype in (torch.bool, torch.uint8)]
    return any(mask.numel() and memory.on_device(mask) for mask in masks)
