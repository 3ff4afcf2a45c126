"""The effects of calling one of torch.nn's modules."""

from __future__ import annotations

from collections.abc import Hashable

from torch import nn
from torch.fx import Node

from ordain.readers.fx.effect import GENERATOR, OPAQUE, Effect, storages

# The files of torch.nn.modules whose classes are known. Those of the first make new results.
_FRESH = ("activation", "batchnorm", "conv", "instancenorm", "normalization", "pooling", "sparse")
_OTHERS = (
    *("adaptive", "channelshuffle", "container", "distance", "dropout", "flatten", "fold", "linear", "loss"),
    *("padding", "pixelshuffle", "rnn", "transformer", "upsampling"),
)
_ACTIVATIONS = (nn.functional.relu, nn.functional.gelu)
_RANDOM_IN_TRAINING = (nn.modules.dropout._DropoutNd, nn.RReLU, nn.MultiheadAttention, nn.RNNBase)
_ALWAYS_RANDOM = (nn.FractionalMaxPool2d, nn.FractionalMaxPool3d)
_SEVERAL_RESULTS = (
    *(nn.RNNBase, nn.LSTMCell, nn.MultiheadAttention, nn.AdaptiveLogSoftmaxWithLoss),
    *(nn.Identity, nn.Sequential),
)


def is_intercepted(module: nn.Module) -> bool:
    """Whether a call runs anything but the `forward` of its class."""
    everywhere = nn.modules.module._global_forward_pre_hooks or nn.modules.module._global_forward_hooks
    return bool(everywhere or module._forward_pre_hooks or module._forward_hooks or "forward" in vars(module))


def layer_effect(node: Node, module: nn.Module) -> Effect:
    if not all(map(_is_known, module.modules())):
        return OPAQUE
    inputs, state = tuple(node.all_input_nodes), tuple(storages(module))
    in_place = any(getattr(inner, "inplace", False) for inner in module.modules())
    writes: list[Hashable] = list(inputs) if in_place else []
    for inner in module.modules():
        if inner.training or not getattr(inner, "track_running_stats", True):
            writes += storages(list(inner.buffers(recurse=False)))
        if getattr(inner, "max_norm", None) is not None:
            writes += storages(inner)
        if isinstance(inner, _ALWAYS_RANDOM) or (inner.training and isinstance(inner, _RANDOM_IN_TRAINING)):
            writes.append(GENERATOR)
    fresh = type(module) is nn.Linear or _home(module) in _FRESH
    return Effect(
        writes=tuple(writes),
        shares=() if fresh and not in_place else inputs,
        reads=state,
        sequence=isinstance(module, _SEVERAL_RESULTS) or getattr(module, "return_indices", False),
    )


def _home(module: nn.Module) -> str:
    package, _, file = type(module).__module__.rpartition(".")
    return file if package == "torch.nn.modules" else ""


def _is_known(module: nn.Module) -> bool:
    """A subclass is not, nor a module that holds a function of the user's or talks to other processes."""
    return (
        _home(module) in _FRESH + _OTHERS
        and not is_intercepted(module)
        and all(held in _ACTIVATIONS for held in vars(module).values() if callable(held))
        and not (isinstance(module, nn.SyncBatchNorm) and module.training)
    )
