"""`ordain check` on a file of Triton's IR."""

from __future__ import annotations

from dataclasses import replace

from ordain.algebra.rules import RuleOptions
from ordain.analyses.actors.search import spelled
from ordain.analyses.rings.judge import judge_kernel
from ordain.model.errors import InputError, Position, nearest
from ordain.model.files import PathLike
from ordain.model.verdict import Verdict
from ordain.readers.load import Defines
from ordain.readers.rings.saved import read_kernel

_NO_GRID = (
    "the grid and the tensors' extents are not covered, as saved IR lacks them; `capture --kernels` has them"
)
_NO_RINGS = "this IR is from before the compiler adds rings in shared memory; its .ttgir has those"


def check_saved(
    path: str, defines: Defines, lenient: bool, options: RuleOptions, certify: bool, smt2: PathLike | None
) -> Verdict:
    """With `lenient`, spare definitions are no error."""
    kernel, values = read_kernel(path), {}
    for name, value in defines.items():
        if name not in kernel.integers and not lenient:
            message = f"{kernel.name} has no integer argument {name!r}{nearest(name, kernel.integers)}"
            raise InputError(message, Position(path))
        if name in kernel.integers:
            if not hasattr(value, "__index__"):
                raise InputError(f"the argument {name} takes an integer, not {value!r}", Position(path))
            values[name] = int(value)
    verdict = judge_kernel(kernel, values, None, options, certify, smt2)
    notes = [f"this is for {spelled(values)}"] * bool(values) + [_NO_RINGS] * (not kernel.has_layouts)
    findings = tuple(replace(f, params={**values, **f.params}) for f in verdict.findings)
    return replace(
        verdict, findings=findings, file=path, assumptions=(*notes, *verdict.assumptions, _NO_GRID)
    )
