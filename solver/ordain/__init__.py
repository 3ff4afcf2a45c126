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
    if name in ("torch", "lang"):
        return import_module(f"ordain.{name}")
    if (
        name not in _HOME
        and not name.startswith("_")
        and name in (lang := import_module("ordain.lang")).__all__
    ):
        return getattr(lang, name)  # for `import ordain as o`
    if name not in _HOME:
        raise AttributeError(f"module 'ordain' has no attribute {name!r}")
    return getattr(import_module(f"ordain.{_HOME[name]}"), name)


def __dir__() -> list[str]:
    return __all__
