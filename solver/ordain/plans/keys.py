"""The key of a plan: all that its answer depends on."""

from __future__ import annotations

import hashlib
from functools import cache
from importlib import metadata
from pathlib import Path

import ordain
from ordain.algebra.rules import builtin_files, builtin_text
from ordain.plans.structure import Omitted, digest

_LIBRARIES = ("islpy", "z3-solver", "onnx")


def engine() -> str:
    """The release, with a hash of its code, its built-in rules and its solvers' versions."""
    rules = [(name, builtin_text(name)) for name in builtin_files()]
    return f"{ordain.__version__}+{digest((_code(), rules))[:16]}"


def key_of(question: object, omitted: Omitted | None = None) -> str:
    return digest((engine(), question), omitted)


@cache
def _code() -> str:
    # A checkout changes without a new version number, and must not trust the proofs of its former self.
    root = Path(ordain.__file__).parent
    code = hashlib.sha256(repr([metadata.version(name) for name in _LIBRARIES]).encode())
    for path in sorted([*root.rglob("*.py"), *root.rglob("*.lark")]):
        code.update(path.read_bytes())
    return code.hexdigest()
