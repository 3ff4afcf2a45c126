"""Ordain for PyTorch: checking CUDA code without a GPU, and partitioning FX graphs."""

from importlib import import_module
from typing import Any

# Loaded on first use, so that this package imports where PyTorch is absent.
_EXPORTS = {
    "capture": ("capturing", "capture"),
    "check_script": ("script", "check_script"),
    "kernel": ("declaring", "kernel"),
    "Partitioner": ("partitioner", "Partitioner"),
    "CapabilityBasedPartitioner": ("partitioner", "Partitioner"),
}
__all__ = sorted(_EXPORTS)


def __getattr__(name: str) -> Any:
    if name not in _EXPORTS:
        raise AttributeError(f"module 'ordain.torch' has no attribute {name!r}")
    from ordain.torch.extra import require_torch

    require_torch()
    module, attribute = _EXPORTS[name]
    return getattr(import_module(f"ordain.torch.{module}"), attribute)


def __dir__() -> list[str]:
    return __all__
