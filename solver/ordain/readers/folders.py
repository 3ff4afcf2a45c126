"""Which files of a folder hold something to check, and why each other one of a known format is skipped."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ordain.model.errors import InputError, Position
from ordain.model.files import MAX_TEXT_BYTES, PathLike, read_text
from ordain.readers.load import Defines, format_by_content, format_by_name, head_of

_VERSION_CONTROL = (".git", ".hg", ".svn")
_MARK = r"""(?i)(#\s*pragma\s|_pragma\s*\(\s*L?"?)\s*(scop|omp|acc)\b|\[\[\s*(using\s+)?omp\s*:"""
_NOT_READ = r"\.(cc|cpp|cxx|cu|cuh|hip|hpp|f|f90)$"


class Contents(NamedTuple):
    inputs: list[str]
    skipped: list[str]
    """A sentence for each reason, with every file or folder that it applies to."""


def contents(folder: PathLike, defines: Defines, include_dirs: Sequence[PathLike]) -> Contents:
    inputs: list[str] = []
    skipped: dict[str, list[str]] = {}
    for path, why in _entries(os.fspath(folder)):
        try:
            reason = why or _reason_to_skip(path, defines, include_dirs)
        except InputError:
            reason = ""  # checking it reports the error
        if reason is not None:
            (skipped.setdefault(reason, []) if reason else inputs).append(path)
    notes = [f"skipped ({reason}): {', '.join(paths)}" for reason, paths in skipped.items()]
    if not inputs:
        message = "; ".join(["there is nothing to check in this folder", *notes])
        raise InputError(message, Position(os.fspath(folder)))
    return Contents(inputs, notes)


def _entries(top: str) -> Iterator[tuple[str, str]]:
    """Each file; and each folder that is not entered, with the reason."""
    unreadable: list[OSError] = []
    for root, folders, files in os.walk(top, onerror=unreadable.append):
        reasons = {name: _reason_not_to_enter(os.path.join(root, name)) for name in sorted(folders)}
        folders[:] = [name for name, why in reasons.items() if not why]
        yield from ((os.path.join(root, name), "") for name in sorted(files))
        named = (name for name, why in reasons.items() if why and name not in _VERSION_CONTROL)
        yield from ((os.path.join(root, name), reasons[name]) for name in named)
    yield from ((error.filename, "a folder that cannot be read") for error in unreadable)


def _reason_not_to_enter(path: str) -> str:
    if os.path.exists(os.path.join(path, "pyvenv.cfg")):
        return "a virtual environment"
    if os.path.basename(path).startswith("."):
        return "a hidden folder"
    return "a link to a folder" if os.path.islink(path) else ""


def _reason_to_skip(path: str, defines: Defines, include_dirs: Sequence[PathLike]) -> str | None:
    """Empty for an input, and None for a file of no known format."""
    kind = format_by_name(path)
    if not os.path.isfile(path):
        return "not a regular file" if kind else None
    if kind == "c":
        return _unmarked_c(path, defines, include_dirs)
    if kind == "python":
        return _unmarked_python(path)
    if kind == "jsonl":
        return "" if format_by_content(path) == kind or not head_of(path, 64).strip() else "not a trace"
    if kind == "pipelining":
        return (
            ""
            if re.match(r"[\s,\"(]*\d+(F|UNSHARD|RECV_F)\d*\b", head_of(path, 4096))
            else "not a pipeline table"
        )
    if kind:
        return ""
    if path.lower().endswith(".onnx"):
        return "a model, for `fuse` or `plan`"
    if re.search(_NOT_READ, path.lower()):
        return "a language that is not read"
    if not os.access(path, os.R_OK) or not (kind := format_by_content(path)):
        return None
    return "" if kind == "migraphx" and path.endswith(".txt") else "checked only when named"


def _unmarked_python(path: str) -> str:
    from ordain.readers.python.modules import Module

    text = head_of(path, MAX_TEXT_BYTES)
    may_be_ours = re.search(r"ordain|^\s*@(lang\.)?program\b", text, re.MULTILINE)
    return "" if may_be_ours and Module(read_text(path), path).has_programs() else "no @program"


def _unmarked_c(path: str, defines: Defines, include_dirs: Sequence[PathLike]) -> str:
    from ordain.readers.c.preprocess import preprocess, source_text

    text = source_text(path)
    try:
        expanded = preprocess(path, text, defines, [os.fspath(folder) for folder in include_dirs])
    except InputError:
        return "" if re.search(_MARK, text) else "cannot be preprocessed, and shows no pragma"
    if re.search(_MARK, expanded.text):
        return ""
    missing = any(not system for _, _, system in expanded.absent)
    return "no scop or OpenMP pragma after preprocessing" + ", with a header not found" * missing
