"""The C that TVM prints, as plain functions of their tensors. Every line keeps its number."""

from __future__ import annotations

import re

ASSUMPTION = (
    "TVM's code that unpacks and checks the arguments is left out: the tensors are taken as distinct "
    "arguments, and a workspace is taken to be granted"
)

_HEADER = re.compile(r'(?m)^#include "tvm/(?:runtime|ffi)/[\w/]+\.h"$')
_ENTRY = re.compile(r"(?ms)^// CodegenC: NOTE: Auto-generated entry function$.*?^}$")
_PACKED = r"^TVM_DLL int32_t (\w+)\((?:void\* self_handle, )?void\* args, [^()\n]*\)"
_FUNCTION = re.compile(rf"(?ms){_PACKED} {{\n(.*?)^}}$")
_STATEMENT = re.compile(r"(?ms)^  \S[^\n]*(?<={)\n.*?^  }\n|^[^\n]*\n")
_UNPACKS = re.compile(r"\b(DLTensor|TVMValue|TVMFFIAny|num_args|arg_type_ids)\b|\*\)\w+_(shape|strides)\)\[")
_DECLARATION = re.compile(r"  (\w+\*?) (\w+)\b")
_WORKS = re.compile(r"\b(for|while)\b|\] = (?!{)")
_FAILS = r" {\n\s*return -1;\n\s*}"
_ALLOCATION = re.compile(
    r"(\w+)( = [(\w*) ]*)TVMBackendAllocWorkspace\(1, \w+, (.*), \d+, \d+\)(\)*;\n)"
    rf"\s*if \(\1 == NULL\){_FAILS}"
)
_RELEASE = re.compile(rf"if \(TVMBackendFreeWorkspace\(1, \w+, (\w+)\) != 0\){_FAILS}")


def plain(text: str) -> str | None:
    """None if TVM did not print the text. What is not recognised stays as it is."""
    if not _HEADER.search(text):
        return None
    text = _ENTRY.sub(lambda found: _blank(found[0]), _HEADER.sub("", text))
    text = _ALLOCATION.sub(lambda found: "{}{}malloc({}){}\n\n".format(*found.groups()), text)
    text = _RELEASE.sub("free(\\1);\n\n", text)
    text = re.sub(rf"(?m){_PACKED};$", "", _FUNCTION.sub(_unpacked, text))
    return re.sub(r"(?m)^TVM_DLL ", "", text)


def _unpacked(function: re.Match[str]) -> str:
    """Whatever the first statements take from the packed arguments becomes an argument itself."""
    statements = _STATEMENT.findall(function[2])
    count = max((k + 1 for k, statement in enumerate(statements) if _UNPACKS.search(statement)), default=0)
    head, work = statements[:count], "".join(statements[count:])
    if _WORKS.search(re.sub(r'".*"', "", "".join(head))):
        return function[0]
    arguments, kept = [], []
    for statement in head:
        declared = _DECLARATION.match(statement)
        used = declared and re.search(rf"\b{declared[2]}\b", work)
        if declared and used and _UNPACKS.search(statement):
            arguments.append(declared[0].strip())
        elif used:
            return function[0]
        kept.append(_blank(statement))
    return f"int32_t {function[1]}({', '.join(arguments) or 'void'}) {{\n{''.join(kept)}{work}}}"


def _blank(text: str) -> str:
    return "\n" * text.count("\n")
