"""Ordain proves a schedule safe for every problem size, or shows the smallest case where it is not."""

from importlib import import_module
from typing import Any

from ordain.api import hooks
from ordain.model.display import Displayed
from ordain.model.version import __version__ as __version__

Displayed._hooks = hooks

# Loaded on first use, so that `import ordain` imports no solver.
_EXPORTS = {
    "api.check": ("check",),
    "api.query": ("query", "Relation"),
    "api.fix": ("fix",),
    "api.rules": ("rule_files",),
    "api.legal": ("legal", "legal_many"),
    "api.schedule": ("Schedule",),
    "api.deps": ("deps",),
    "api.groups": ("groups", "Stage", "StageGraph"),
    "api.fuse": ("fuse", "Graph"),
    "api.trace": ("Trace",),
    "api.plan": ("plan", "FFT", "Inference", "PlanRepository"),
    "regions": ("Region", "View", "Access"),
    "model.verdict": ("Verdict", "Finding"),
    "model.errors": ("OrdainError", "InputError", "ViolationError", "UndecidedError"),
}
_HOME = {name: module for module, names in _EXPORTS.items() for name in names}
__all__ = sorted(_HOME)


def __getattr__(name: str) -> Any:
    if name == "torch":
        return import_module("ordain.torch")
    if name not in _HOME:
        raise AttributeError(f"module 'ordain' has no attribute {name!r}")
    return getattr(import_module(f"ordain.{_HOME[name]}"), name)


def __dir__() -> list[str]:
    return __all__
