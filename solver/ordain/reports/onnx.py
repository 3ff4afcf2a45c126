"""A fused ONNX model: each group is a local function, called once."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import count
from typing import Any

import onnx
from onnx import helper, numpy_helper

from ordain.analyses.fuse.results import Fusion
from ordain.model.errors import InputError
from ordain.model.files import PathLike, replacing
from ordain.model.graph_folding import Folded
from ordain.readers.onnx import DEFAULTS_SINCE, MAX_MODEL_BYTES
from ordain.readers.onnx.bodies import initializers, nested, unshadow
from ordain.readers.onnx.roles import MEASURES
from ordain.readers.onnx.sizes import fix_dimensions, measured, opsets_of

DOMAIN = "ordain.fused"

_FUNCTIONS_SINCE = 8  # ONNX's IR version
_GRADIENT = ("ai.onnx.preview.training", "Gradient")


def check_writable(model: onnx.ModelProto) -> None:
    if model.training_info or any(
        (node.domain, node.op_type) == _GRADIENT for each in nested(model.graph) for node in each.node
    ):
        raise InputError(
            "the model's training step names tensors that groups would hide, so it is not written"
        )


def write_onnx(
    model: onnx.ModelProto, fusion: Fusion, folding: Folded, dimensions: Mapping[str, int], path: PathLike
) -> None:
    fused = with_functions(model, fusion, folding)
    if any(op.static and op.constant for op in folding.graph.operators):
        fix_dimensions(fused.graph, dimensions)  # so that a runtime refuses the sizes that were not folded
    if fused.ByteSize() >= MAX_MODEL_BYTES:
        raise InputError("the fused model is over ONNX's limit of 2 GiB; keep its weights in external files")
    with replacing(path) as file:
        file.write(fused.SerializeToString())


def with_functions(model: onnx.ModelProto, fusion: Fusion, folding: Folded) -> onnx.ModelProto:
    fused = onnx.ModelProto()
    fused.CopyFrom(model)
    graph, main = fusion._graph, fused.graph
    if model.ir_version < DEFAULTS_SINCE:
        # Initializers were listed only because they had to be. From here on it would make them inputs.
        for each in nested(main):
            stored = set(initializers(each))
            _keep(each.input, [value for value in each.input if value.name not in stored])
    unshadow(main)
    ordered = list(main.node)
    for index, op in enumerate(graph.operators):
        if op.static and op.constant and op.op_type in MEASURES and not op.inputs:
            node = ordered[index]
            value = numpy_helper.from_array(measured(node, graph.tensor[node.input[0]].shape or ()))
            ordered[index] = helper.make_node("Constant", [], node.output, node.name, value=value)
    annotated = {
        name
        for note in main.quantization_annotation
        for name in (note.tensor_name, *(entry.value for entry in note.quant_parameter_tensor_names))
    }
    fused.ir_version = max(model.ir_version, _FUNCTIONS_SINCE)
    del fused.opset_import[:]
    fused.opset_import.extend(opsets_of(model))
    if all(entry.domain != DOMAIN for entry in model.opset_import):
        fused.opset_import.append(helper.make_opsetid(DOMAIN, 1))
    taken = {function.name for function in model.functions} | {node.name for node in model.graph.node}
    names = (name for number in count() if (name := f"group_{number}") not in taken)
    calls: list[Any] = []
    hidden = {name for index in folding.views for name in folding.source.operators[index].outputs}
    outside = set[int]()
    for step in graph.steps(fusion.groups):
        members = folding.with_views(step.operators)
        if step.group is None:
            calls += (ordered[index] for index in members if index not in outside)
            outside.update(members)
            continue
        nodes = [ordered[index] for index in members]
        name = next(names)
        made = [tensor for index in step.operators for tensor in graph.operators[index].outputs]
        outputs = [*step.outputs, *(t for t in made if t in annotated and t not in step.outputs)]
        outputs = outputs or made[-1:]  # a call needs an output
        fused.functions.append(
            helper.make_function(DOMAIN, name, step.inputs, outputs, nodes, opsets_of(model))
        )
        calls.append(helper.make_node(name, step.inputs, outputs, name=name, domain=DOMAIN))
        hidden.update(set(made).difference(outputs))
    _keep(main.node, calls)
    _keep(main.value_info, [value for value in main.value_info if value.name not in hidden])
    return fused


def _keep(field: Any, items: list[Any]) -> None:
    """Makes a repeated field hold just these items, which may be its own."""
    before = len(field)
    field.extend(items)
    del field[:before]
