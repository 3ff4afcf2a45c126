"""Telling an input's format from its name or its content, and handing it to its reader."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from importlib import import_module
from typing import TYPE_CHECKING

from ordain.model.errors import InputError, Position
from ordain.model.files import PathLike, encoding_of, opened, read_text
from ordain.model.program import Program

if TYPE_CHECKING:
    from ordain.model.trace import TraceData

Defines = Mapping[str, int | str]

_HEAD_BYTES = 2**20
_BY_NAME = {
    "python": r"\.py$",
    "c": r"\.[chi]$",
    "mlir": r"\.mlir$",
    "triton": r"\.tt(g)?ir$",
    "jsonl": r"\.(jsonl|ndjson)$",
    "jscop": r"\.jscop(\.|$)",
    "openscop": r"\.scop$",
    "pipelining": r"\.csv$",
}
_BY_CONTENT = {
    "jsonl": r'\A\s*\{.*"kind"\s*:',
    "jscop": r'\A\s*\{[\s\S]*"(statements|context|arrays)"\s*:',
    "openscop": r"^[ \t]*<OpenScop>",
    "mlir": r'^[ \t]*(func\.func[ \t]+(private[ \t]+)?@|"func\.func"\()',
    "triton": r'^[ \t]*(tt\.func[ \t]+(public[ \t]+)?@|"tt\.func"\()',
    "migraphx": r"^[ \t]*[\w:]*@\d+ = ",
    "python": r"^[ \t]*@[\w.]*program\b",
    "c": r"^[ \t]*#[ \t]*pragma[ \t]+(scop|omp)\b",
}
_READERS = {
    "jsonl": "read_trace",
    "jscop": "read_jscop",
    "openscop": "read_openscop",
    "migraphx": "read_migraphx",
    "pipelining": "read_table",
}


def load_all(
    source: PathLike,
    defines: Defines | None = None,
    include_dirs: Sequence[PathLike] = (),
    *,
    lenient: bool = False,
    transport: str = "pair",
) -> list[Program | TraceData]:
    """What a file holds; `FILE::name` picks one program. With `lenient`, spare definitions are no error."""
    path, name = split_name(source)
    kind, defines = format_of(path), defines or {}
    if name is not None and kind not in ("python", "mlir"):
        raise InputError(
            "::name picks a program from a Python or MLIR file, and this is not one", Position(path)
        )
    if kind == "triton":
        raise InputError("only `check` takes Triton's IR", Position(path))
    if kind == "mlir":
        from ordain.readers.mlir.reader import read_mlir

        return [*specialised(read_mlir(path, name, defines), defines, lenient)]
    if kind == "c":
        return [import_module("ordain.readers.c").read_c(path, defines, include_dirs)]
    if kind == "python":
        from ordain.readers.python.modules import Module

        return [*specialised(Module(read_text(path), path).programs(name), defines, lenient)]
    read = getattr(import_module(f"ordain.readers.{kind}"), _READERS[kind])
    model = read(path, transport) if kind == "pipelining" else read(path)
    if isinstance(model, Program):
        return [*specialised([model], defines, lenient)]
    if defines and not lenient:
        raise InputError("a trace has no parameters for -D to fix", Position(path))
    return [model]


def load(
    source: PathLike, defines: Defines | None = None, include_dirs: Sequence[PathLike] = ()
) -> Program | TraceData:
    """The one program or trace of a file."""
    first, *others = load_all(source, defines, include_dirs)
    if others:
        names = ", ".join(model.name for model in (first, *others) if isinstance(model, Program))
        raise InputError(f"this file holds {names}; pick one with FILE::name", Position(os.fspath(source)))
    return first


def specialised(programs: Sequence[Program], defines: Defines, lenient: bool = False) -> Iterator[Program]:
    """Each program with those definitions that it has parameters for. Some program must have each."""
    spare = set() if lenient else set(defines).difference(*(program.params for program in programs))
    for program in programs:
        values = {name: value for name, value in defines.items() if name in program.params or name in spare}
        for name, value in values.items():
            if not hasattr(value, "__index__"):
                raise InputError(
                    f"the parameter {name} takes an integer, not {value!r}", Position(program.file)
                )
        yield program.specialise({name: int(value) for name, value in values.items()})


def split_name(source: PathLike) -> tuple[str, str | None]:
    path = os.fspath(source)
    file, separator, name = path.rpartition("::")
    return (file, name) if separator and not os.path.exists(path) else (path, None)


def format_of(path: str) -> str:
    if kind := format_by_name(path):
        return kind
    if os.path.exists(path) and not os.path.isfile(path):
        raise InputError("this is not a regular file", Position(path))
    if kind := format_by_content(path):
        return kind
    formats = (
        "@program files, C, MLIR, Triton's IR, JSON Lines traces, JSCoP, OpenScop, MIGraphX printouts and "
        "pipeline tables"
    )
    raise InputError(f"cannot tell the format of this file; Ordain reads {formats}", Position(path, 1))


def format_by_name(path: str) -> str:
    return _matching(_BY_NAME, os.path.basename(path).lower())


def format_by_content(path: str) -> str:
    return _matching(_BY_CONTENT, head_of(path, _HEAD_BYTES))


def head_of(path: str, size: int) -> str:
    """The start of a file, which need not be text."""
    with opened(path) as file:
        data = file.read(size)
    mark, encoding = encoding_of(data)
    return data[len(mark) :].decode(encoding, errors="replace").replace("\r", "\n")


def _matching(patterns: Mapping[str, str], text: str) -> str:
    return next((kind for kind, pattern in patterns.items() if re.search(pattern, text, re.MULTILINE)), "")
