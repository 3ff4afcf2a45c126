"""The size in bytes of each tensor of an ONNX model."""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper, shape_inference

from ordain.model.errors import nearest
from ordain.model.graph import GraphData
from ordain.readers.onnx.bodies import initializers, reads, tensors

_SMALL = 1024  # Values of more elements than this are not shapes, and are never computed.
_SHAPE_ARITHMETIC = frozenset(
    {"Abs", "Add", "And", "Cast", "Ceil", "Clip", "Concat", "Constant", "ConstantOfShape", "Div", "Equal"}
    | {"Expand", "Flatten", "Floor", "Gather", "Greater", "Identity", "Less", "Max", "Min", "Mod", "Mul"}
    | {"Neg", "Not", "Or", "Range", "ReduceProd", "Reshape", "Slice", "Split", "Sqrt", "Squeeze", "Sub"}
    | {"Tile", "Transpose", "Unsqueeze", "Where"}
)
_PACKED_BITS = {"INT4": 4, "UINT4": 4, "FLOAT4E2M1": 4, "INT2": 2, "UINT2": 2}


def dimension_values(main: Any, defines: Mapping[str, int | str], graph: GraphData) -> dict[str, int]:
    """`defines`, checked against the model's symbolic dimensions."""
    known = {name for value in _declared(main) for name, _ in _open_dimensions(value)} if defines else set()
    values = {}
    for name, value in defines.items():
        if name not in known:
            raise graph.error(f"the model has no symbolic dimension {name!r}{nearest(name, known)}")
        if not isinstance(value, int | np.integer) or not 0 <= value < 2**62:
            raise graph.error(f"the dimension {name} must be a whole number below 2**62, not {value!r}")
        values[name] = int(value)
    return values


def sized(graph: GraphData, model: Any, dimensions: Mapping[str, int]) -> tuple[GraphData, set[str]]:
    """The graph with every size that can be inferred, and for the rest the open dimensions upstream.

    With it come the tensors whose shapes follow from the inputs' alone.
    """
    slim = _without_weights(model, graph)
    fix_dimensions(slim.graph, dimensions)
    needs = {value.name: {name for name, _ in _open_dimensions(value)} for value in slim.graph.input}
    # A declared shape is often stale, as after a batch size was edited. It counts only where none follows.
    declared = list(slim.graph.value_info)
    del slim.graph.value_info[:]
    types = _inferred(slim)
    shapes = _shapes(types)
    inferred = set(shapes)
    if wanted := [value for value in declared if value.name not in inferred]:
        slim.graph.value_info.extend(wanted)
        types = _inferred(slim) | {name: kind for name, kind in types.items() if name in inferred}
        shapes = _shapes(types)
    sizes = {name: _bytes(types[name], shape) for name, shape in shapes.items()}
    for index in graph.order:
        operator = graph.operators[index]
        upstream = set().union(*(needs.get(name, ()) for name in operator.inputs))
        needs.update(dict.fromkeys(operator.outputs, upstream))
    known = (
        replace(t, bytes=size, shape=shapes[t.name]) if (size := sizes.get(t.name)) is not None
        else replace(t, needs=tuple(sorted(needs.get(t.name, ()))))
        for t in graph.tensors
    )  # fmt: skip
    return replace(graph, tensors=tuple(known)), {name for name in inferred if sizes[name] is not None}


def fix_dimensions(main: Any, dimensions: Mapping[str, int]) -> None:
    for value in _declared(main):
        for name, dimension in _open_dimensions(value):
            if name in dimensions:
                dimension.dim_value = dimensions[name]
            elif dimension.dim_value < 0:
                dimension.Clear()


def measured(node: Any, shape: Sequence[int]) -> Any:
    """What a `Shape` or a `Size` gives for an input of this shape."""
    ends = {attribute.name: attribute.i for attribute in node.attribute}
    picked = shape[ends.get("start") : ends.get("end")]
    return np.array(picked if node.op_type == "Shape" else math.prod(shape), np.int64)


def _shapes(types: Mapping[str, Any]) -> dict[str, tuple[int, ...]]:
    return {name: tuple(shape) for name, kind in types.items() if (shape := _shape(kind)) is not None}


def _inferred(model: Any) -> dict[str, Any]:
    """Each value's type, as far as it can be had."""
    # Here and below: onnx refuses a model that it cannot infer with errors of many classes, and
    # all mean that the sizes in question stay unknown.
    with suppress(Exception):
        model = shape_inference.infer_shapes(model)
    main = model.graph
    types = {value.name: value.type for value in _declared(main)}
    types.update({t.name: helper.make_tensor_type_proto(t.data_type, t.dims) for t in main.initializer})
    for node in main.node:
        if node.op_type == "Dropout" and node.input and node.input[0] in types:
            # Before opset 10 the mask has the input's type, and onnx does not infer it.
            types.update({mask: types[node.input[0]] for mask in node.output[1:] if mask not in types})
    if any(_shape(types.get(name)) is None for node in main.node for name in node.output if name):
        _follow_shape_arithmetic(model, types)
    return types


def opsets_of(model: Any) -> list[Any]:
    """The operator sets that it imports. ONNX's own is also called `ai.onnx`, which functions may not say."""
    versions = {
        "" if entry.domain == "ai.onnx" else entry.domain: entry.version for entry in model.opset_import
    }
    return [onnx.OperatorSetIdProto(domain=domain, version=version) for domain, version in versions.items()]


def _declared(main: Any) -> list[Any]:
    return [*main.value_info, *main.output, *main.input]


def _open_dimensions(value: Any) -> Iterator[tuple[str, Any]]:
    """The dimensions with no value. One with no name either is called `TENSOR:AXIS`."""
    for axis, dimension in enumerate(value.type.tensor_type.shape.dim):
        if not dimension.HasField("dim_value") or dimension.dim_value < 0:
            yield str(dimension.dim_param or f"{value.name}:{axis}"), dimension


def _without_weights(model: Any, graph: GraphData) -> Any:
    """A copy in runnable order, in which large and external weights are inputs and no value is an output."""
    main = model.graph
    slim = onnx.ModelProto(ir_version=max(model.ir_version, 4), opset_import=opsets_of(model))
    slim.functions.extend(model.functions)
    slim.graph.node.extend(main.node[index] for index in graph.order)
    stored = set(initializers(main))  # An input that has a default has the size of that.
    slim.graph.input.extend(value for value in main.input if value.name not in stored)
    slim.graph.value_info.extend(
        value for value in (*main.value_info, *main.output) if value.name in graph.producers
    )
    large = [(t.values.name, t.values.data_type, t.dims) for t in main.sparse_initializer]
    for weight in main.initializer:
        if weight.data_location == onnx.TensorProto.EXTERNAL or math.prod(weight.dims) > _SMALL:
            large.append((weight.name, weight.data_type, weight.dims))
        else:
            slim.graph.initializer.append(weight)
    slim.graph.input.extend(helper.make_tensor_value_info(*weight) for weight in large)
    return slim


def _follow_shape_arithmetic(model: Any, types: dict[str, Any]) -> None:
    """Infers node by node while computing the small values, which is how exporters spell dynamic shapes."""
    opsets = {entry.domain: entry.version for entry in model.opset_import}
    values = {weight.name: weight for weight in model.graph.initializer}
    for node in model.graph.node:
        with suppress(Exception):
            if any(_shape(types.get(name)) is None for name in node.output if name):
                schema = onnx.defs.get_schema(node.op_type, opsets[node.domain], node.domain)
                given = {name: types[name] for name in reads(node, types)}
                data = {name: values[name] for name in given if name in values}
                inferred = shape_inference.infer_node_outputs(
                    schema, node, given, data, opset_imports=list(model.opset_import)
                )
                types.update({name: new for name, new in inferred.items() if _shape(types.get(name)) is None})
            for name, value in zip(node.output, _computed(node, types, values, opsets)):
                values[name] = numpy_helper.from_array(np.asarray(value), name)


def _computed(node: Any, types: Mapping[str, Any], values: Mapping[str, Any], opsets: dict[str, int]) -> Any:
    """A node's outputs where they are small and follow from what is known, else nothing."""
    if node.domain or any(t.data_location == onnx.TensorProto.EXTERNAL for t in tensors(node)):
        return []
    if node.op_type in ("Shape", "Size") and (shape := _shape(types[node.input[0]])) is not None:
        return [measured(node, shape)]
    if node.op_type not in _SHAPE_ARITHMETIC or any(name not in values for name in node.input if name):
        return []
    # The sizes are inferred afresh, as a declared one could hide a vast value.
    data = {name: values[name] for name in node.input if name}
    schema = onnx.defs.get_schema(node.op_type, opsets[""])
    given = {name: helper.make_tensor_type_proto(t.data_type, t.dims) for name, t in data.items()}
    shapes = [_shape(kind) for kind in shape_inference.infer_node_outputs(schema, node, given, data).values()]
    if not shapes or any(shape is None or math.prod(shape) > _SMALL for shape in shapes):
        return []
    from onnx.reference import ReferenceEvaluator

    alone = helper.make_function(
        "", "alone", list(data), node.output, [node], [helper.make_opsetid("", opsets[""])]
    )
    with warnings.catch_warnings(action="ignore"):
        arrays = {name: numpy_helper.to_array(tensor) for name, tensor in data.items()}
        return ReferenceEvaluator(alone).run(None, arrays, attributes={})


def _shape(kind: Any) -> list[int] | None:
    if kind is None or not kind.tensor_type.HasField("shape"):
        return None
    dimensions = kind.tensor_type.shape.dim
    known = all(d.HasField("dim_value") and d.dim_value >= 0 for d in dimensions)
    return [d.dim_value for d in dimensions] if known else None


def _bytes(kind: Any, shape: Sequence[int]) -> int | None:
    element = kind.tensor_type.elem_type
    if element == onnx.TensorProto.STRING or element not in helper.get_all_tensor_dtypes():
        return None
    bits = _PACKED_BITS.get(onnx.TensorProto.DataType.Name(element))
    return -(-math.prod(shape) * (bits or 8 * helper.tensor_dtype_to_np_dtype(element).itemsize) // 8)
