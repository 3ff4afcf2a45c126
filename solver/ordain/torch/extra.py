"""PyTorch and Triton are optional extras."""

from importlib import import_module
from importlib.util import find_spec

from ordain.model.errors import OrdainError
from ordain.readers.kernels.versions import INSTALL, unsupported


class MissingExtraError(OrdainError, ImportError):
    """An optional dependency is not installed."""


def require_torch() -> None:
    if find_spec("torch") is None:
        raise MissingExtraError("this needs the torch extra; install it with: pip install torch==2.13.0")


def require_triton() -> None:
    if find_spec("triton") is None:
        raise MissingExtraError(f"this needs the triton extra; install it with: {INSTALL}")
    if problem := unsupported(import_module("triton")):
        raise MissingExtraError(problem)
