"""The kernels of `SyncBatchNorm`, which PyTorch has for CUDA alone."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor


def _wide(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))


def _others(x: Tensor) -> list[int]:
    return [0, *range(2, x.dim())]


def _along(channels: Tensor, x: Tensor) -> Tensor:
    return channels.view(-1, *[1] * (x.dim() - 2))


def _stats(x: Tensor, eps: float) -> Any:
    variance, mean = torch.var_mean(_wide(x), _others(x), correction=0)
    return mean, (variance + eps).rsqrt()


def _gather_stats_with_counts(
    _: Tensor,
    means: Tensor,
    invstds: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    momentum: float,
    eps: float,
    counts: Tensor,
) -> Any:
    total = _wide(counts).sum()
    shares = _wide(counts).view(-1, 1) / total
    mean = (shares * means).sum(0)
    variances = torch.where(shares > 0, invstds**-2 - eps, 0)
    variance = (shares * (variances + (means - mean) ** 2)).sum(0)
    for running, now in ((running_mean, mean), (running_var, variance * total / (total - 1))):
        if running is not None:
            running.lerp_(now.to(running.dtype), momentum)
    return mean, (variance + eps).rsqrt()


def _elemt(x: Tensor, weight: Any, bias: Any, mean: Tensor, invstd: Tensor, _: float) -> Tensor:
    y = (x - _along(mean, x)) * _along(invstd if weight is None else invstd * weight, x)
    return (y if bias is None else y + _along(bias, x)).to(x.dtype)


def _backward_reduce(grad: Tensor, x: Tensor, mean: Tensor, invstd: Tensor, weight: Any, *_: bool) -> Any:
    plain, centred = _wide(grad).sum(_others(x)), (grad * (x - _along(mean, x))).sum(_others(x))
    dtype = mean.dtype if weight is None else weight.dtype
    return plain, centred, (centred * invstd).to(dtype), plain.to(dtype, copy=True)


def _backward_elemt(
    grad: Tensor,
    x: Tensor,
    mean: Tensor,
    invstd: Tensor,
    weight: Any,
    plain: Tensor,
    centred: Tensor,
    counts: Tensor,
) -> Tensor:
    shift = (_along(plain, x) + (x - _along(mean, x)) * _along(centred * invstd**2, x)) / counts.sum()
    return ((grad - shift) * _along(invstd if weight is None else invstd * weight, x)).to(x.dtype)


@contextmanager
def batch_norm_kernels() -> Iterator[None]:
    with torch.library._scoped_library("aten", "IMPL") as library:
        for kernel in (_stats, _gather_stats_with_counts, _elemt, _backward_reduce, _backward_elemt):
            for key in ("CPU", "Meta"):
                library.impl(f"batch_norm{kernel.__name__}", kernel, key)
        yield
