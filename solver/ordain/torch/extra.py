"""PyTorch is an optional extra."""

from importlib.util import find_spec

from ordain.model.errors import OrdainError


class MissingExtraError(OrdainError, ImportError):
    """An optional dependency is not installed."""


def require_torch() -> None:
    if find_spec("torch") is None:
        raise MissingExtraError("this needs the torch extra; install it with: pip install torch==2.13.0")
