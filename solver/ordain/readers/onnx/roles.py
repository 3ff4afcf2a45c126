"""What shapes say of ONNX nodes: which are shape arithmetic, which are views, and which work along rows."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any

from ordain.model.graph import GraphData, Operator, reduces_rows
from ordain.readers.onnx.bodies import initializers, subgraphs

MEASURES = ("Shape", "Size")

_RESHAPES = frozenset({"Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity", "Expand"})
_VIEWS = _RESHAPES | {"Transpose", "Slice", "Split"}
_ONE_AXIS_SINCE = 13  # Before this opset, Softmax takes every axis from its own on.


def with_roles(graph: GraphData, model: Any, pure: Collection[int], inferred: Collection[str]) -> GraphData:
    """`pure` operators are functions of their inputs. `inferred` shapes follow from the inputs' alone."""
    return replace(graph, operators=tuple(op for _, op in sorted(_roles(graph, model, pure, inferred))))


def _roles(
    graph: GraphData, model: Any, pure: Collection[int], inferred: Collection[str]
) -> Iterator[tuple[int, Operator]]:
    main = model.graph
    opset = max((entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")), default=0)
    annotated = {note.tensor_name for note in main.quantization_annotation}
    fixed = {tensor.name for tensor in graph.tensors if tensor.constant}
    # A caller may replace a default, and onnx believes what a body declares, so no shape after one is sure.
    doubtful = set(initializers(main)) - fixed
    for index in graph.order:
        node, op = main.node[index], graph.operators[index]
        standard = index in pure and node.domain in ("", "ai.onnx") and not any(subgraphs(node))
        if not standard or not doubtful.isdisjoint(op.inputs):
            doubtful.update(op.outputs)
        if op.constant or index not in pure or not (op.inputs and op.outputs):
            yield index, op
            continue
        before, after = graph.tensor[op.inputs[0]].shape, graph.tensor[op.outputs[0]].shape
        measures = op.op_type in MEASURES and op.inputs[0] in inferred and op.outputs[0] not in doubtful
        if measures or fixed.issuperset(op.inputs):
            fixed.update(op.outputs)
            op = replace(op, static=True)
        elif standard and op.op_type in _VIEWS and annotated.isdisjoint(op.outputs):
            same_rows = op.op_type in _RESHAPES and before and after and before[-1] == after[-1]
            op = replace(op, view=True, along_rows=bool(same_rows))
        elif standard and op.op_type == "Softmax" and before:
            axis = next((a.i for a in node.attribute if a.name == "axis"), -1)
            op = replace(op, along_rows=opset < _ONE_AXIS_SINCE or axis in (-1, len(before) - 1))
        elif standard and reduces_rows(before, after):
            op = replace(op, along_rows=True)
        yield index, op
