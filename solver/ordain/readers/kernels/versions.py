"""The versions of Triton whose private names Ordain knows."""

from __future__ import annotations

from types import ModuleType

_KNOWN = ("3.7", "3.8", "3.9")
INSTALL = "pip install triton==3.9.0"


def unsupported(triton: ModuleType) -> str | None:
    version = str(getattr(triton, "__version__", "of an unknown version"))
    if ".".join(version.split(".")[:2]) in _KNOWN:
        return None
    return f"Triton {version} cannot be hooked; Ordain knows {_KNOWN[0]} to {_KNOWN[-1]}: {INSTALL}"
