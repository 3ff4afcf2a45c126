"""A fused ONNX model: each group is a local function, called once."""

from __future__ import annotations

from itertools import count
from typing import Any

import onnx
from onnx import helper

from ordain.analyses.fuse.results import Fusion
from ordain.model.errors import InputError
from ordain.model.files import PathLike, replacing
from ordain.readers.onnx import MAX_MODEL_BYTES
from ordain.readers.onnx.sizes import opsets_of

DOMAIN = "ordain.fused"

_FUNCTIONS_SINCE = 8  # ONNX's IR version
_OVERRIDING_SINCE = 4


def write_onnx(model: onnx.ModelProto, fusion: Fusion, path: PathLike) -> None:
    fused = with_functions(model, fusion)
    if fused.ByteSize() >= MAX_MODEL_BYTES:
        raise InputError("the fused model is over ONNX's limit of 2 GiB; keep its weights in external files")
    with replacing(path) as file:
        file.write(fused.SerializeToString())


def with_functions(model: onnx.ModelProto, fusion: Fusion) -> onnx.ModelProto:
    fused = onnx.ModelProto()
    fused.CopyFrom(model)
    graph, main = fusion._graph, fused.graph
    if model.ir_version < _OVERRIDING_SINCE:
        # These were listed only because they had to be. From here on it would make them inputs.
        del main.input[:]
        main.input.extend(value for value in model.graph.input if value.name in graph.inputs)
    fused.ir_version = max(model.ir_version, _FUNCTIONS_SINCE)
    del fused.opset_import[:]
    fused.opset_import.extend(opsets_of(model))
    if all(entry.domain != DOMAIN for entry in model.opset_import):
        fused.opset_import.append(helper.make_opsetid(DOMAIN, 1))
    taken = {function.name for function in model.functions} | {node.name for node in model.graph.node}
    names = (name for number in count() if (name := f"group_{number}") not in taken)
    del main.node[:]
    hidden = set()
    for step in graph.steps(fusion.groups):
        nodes = [model.graph.node[index] for index in step.operators]
        if step.group is None:
            main.node.extend(nodes)
            continue
        name = next(names)
        outputs = step.outputs or graph.operators[step.operators[-1]].outputs  # a call needs an output
        fused.functions.append(
            helper.make_function(DOMAIN, name, step.inputs, outputs, nodes, opsets_of(model))
        )
        main.node.append(helper.make_node(name, step.inputs, outputs, name=name, domain=DOMAIN))
        hidden.update({tensor for node in nodes for tensor in node.output}.difference(outputs))
    del main.value_info[:]
    main.value_info.extend(value for value in model.graph.value_info if value.name not in hidden)
    return fused


def external_files(model: Any) -> list[str]:
    """The files that hold a model's weights, named relative to its folder."""
    entries = (entry for weight in model.graph.initializer for entry in weight.external_data)
    return sorted({str(entry.value) for entry in entries if entry.key == "location"})
