"""The key of a plan: all that its answer depends on."""

from __future__ import annotations

import hashlib
from functools import cache
from importlib import metadata
from importlib.resources import files
from pathlib import Path

from ordain.algebra.rules import builtin_files
from ordain.model import version
from ordain.plans.structure import Omitted, digest

_LIBRARIES = ("islpy", "z3-solver", "onnx")


def engine() -> str:
    """The release, with a hash of its code, its built-in rules and its solvers' versions."""
    state = hashlib.sha256(_code())
    for path in _rule_files():  # read each time, as they are by each analysis
        with open(path, "rb", buffering=0) as file:
            state.update(hashlib.sha256(file.read()).digest())
    return f"{version.__version__}+{state.hexdigest()[:16]}"


def key_of(question: object, omitted: Omitted | None = None) -> str:
    return digest((engine(), question), omitted)


@cache
def _rule_files() -> list[str]:
    return [str(files("ordain.rules") / name) for name in builtin_files()]


@cache
def _code() -> bytes:
    # A checkout changes without a new version number, and must not trust the proofs of its former self.
    root = Path(__file__).parents[1]
    code = hashlib.sha256(repr([metadata.version(name) for name in _LIBRARIES]).encode())
    for path in sorted([*root.rglob("*.py"), *root.rglob("*.lark")]):
        code.update(path.read_bytes())
    return code.digest()
