"""ONNX models as graphs. Weights kept in other files are never read."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import onnx
from google.protobuf.message import DecodeError

from ordain.model.errors import InputError, Position
from ordain.model.files import PathLike, opened
from ordain.model.graph import GraphData, Operator, Tensor
from ordain.readers.onnx.bodies import defined, external_files, given, initializers, reads
from ordain.readers.onnx.effects import Purities, Purity
from ordain.readers.onnx.roles import with_roles
from ordain.readers.onnx.sizes import dimension_values, sized

MAX_MODEL_BYTES = 2**31  # protobuf's own limit

DEFAULTS_SINCE = 4
"""From this IR version on, an initializer that is also an input is only its default."""


def load_onnx(path: PathLike) -> onnx.ModelProto:
    place = Position(os.fspath(path))
    with opened(path) as file:
        size = os.fstat(file.fileno()).st_size
        if size >= MAX_MODEL_BYTES:
            raise InputError("the file is over ONNX's limit of 2 GiB", place)
        data = file.read(size or MAX_MODEL_BYTES)
    try:
        return onnx.ModelProto.FromString(data)
    except (DecodeError, UnicodeDecodeError):
        raise InputError("this is not an ONNX model, or it is cut short", place) from None


def graph_of(
    model: onnx.ModelProto, defines: Mapping[str, int | str] | None = None, file: str = "", sizes: bool = True
) -> GraphData:
    """Operator `i` is `model.graph.node[i]`. Without `sizes`, no shape is inferred."""
    place = Position(file) if file else None
    if not model.HasField("graph"):
        raise InputError("this is not an ONNX model: it has no graph", place)
    main = model.graph
    weights, names = _weights(model), dict.fromkeys(defined(main))
    inputs = tuple(name for name in dict.fromkeys(given(main)) if name not in weights)
    outputs = tuple(value.name for value in main.output)
    operators = [_operator(index, node, names) for index, node in enumerate(main.node)]
    texts = [main.name, *given(main), *outputs, *(node.domain for node in main.node)]
    texts += (text for op in operators for text in (op.name, op.op_type, *op.inputs, *op.outputs))
    for text in texts:
        if isinstance(text, bytes):
            raise InputError(f"the name {text!r} is not UTF-8 text", place)
    origin = dict.fromkeys([*inputs, *given(main)], "the graph")
    for op in operators:
        for name in op.outputs:
            if name in origin:
                raise InputError(f"{op.name} produces {name!r}, which {origin[name]} gives already", place)
            origin[name] = op.name
    for reader, wanted in [*((op.name, op.inputs) for op in operators), ("the graph's output", outputs)]:
        for name in wanted:
            if name not in origin:
                raise InputError(f"{reader} reads {name!r}, which nothing produces", place)

    graph = GraphData(tuple(operators), (), inputs, outputs, main.name, file)
    constants, purities = set(weights), Purities(model)
    latest: tuple[int, ...] = ()
    pure = set[int]()
    for index in graph.order:
        node, op = main.node[index], operators[index]
        try:
            purity = purities.of(node)
        except RecursionError:
            raise InputError(f"the functions that {op.name} calls nest too deeply", place) from None
        pure.update([index] * (purity is Purity.PURE))
        if purity is Purity.UNKNOWN:  # No node can change a tensor, but two of these may share a state.
            operators[index], latest = replace(op, after=latest), (index,)
        elif (
            purity is Purity.PURE
            and constants.issuperset(op.inputs)
            and (node.input or node.op_type == "Constant")
        ):
            operators[index] = replace(op, constant=True)
            constants.update(op.outputs)
    tensors = tuple(Tensor(name, constant=name in constants) for name in origin)
    graph = replace(graph, operators=tuple(operators), tensors=tensors)
    values = dimension_values(main, defines or {}, graph)
    if not sizes:
        return graph
    graph, inferred = sized(graph, model, values)
    return with_roles(graph, model, pure, inferred)


def known_op_types() -> set[str]:
    return {schema.name for schema in onnx.defs.get_all_schemas()}


def weight_files(model: onnx.ModelProto, file: PathLike) -> list[str]:
    """The paths at which a model that is saved as `file` looks for its external data."""
    folders = {os.path.dirname(file), os.path.dirname(os.path.realpath(file)) if file else ""}
    names = (name for name in external_files(model) if "\0" not in name)
    return [os.path.join(folder, name) for name in names for folder in folders]


def _weights(model: Any) -> set[str]:
    """The initializers that neither a caller nor a step of training can replace."""
    weights = set(initializers(model.graph))
    if model.ir_version >= DEFAULTS_SINCE:
        weights.difference_update(value.name for value in model.graph.input)
    for training in model.training_info:
        weights.difference_update(b.key for b in (*training.initialization_binding, *training.update_binding))
    return weights


def _operator(index: int, node: Any, names: Mapping[str, object]) -> Operator:
    return Operator(
        name=node.name or f"{node.op_type}_{index}",
        op_type=node.op_type,
        inputs=tuple(dict.fromkeys(reads(node, names))),
        outputs=tuple(name for name in node.output if name),
        aliases=(f"{node.domain}.{node.op_type}",) if node.domain else (),
    )
