"""ONNX models as graphs. Weights kept in other files are never read."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import onnx
from google.protobuf.message import DecodeError

from ordain.model.errors import InputError, Position
from ordain.model.files import PathLike, opened
from ordain.model.graph import GraphData, Operator, Tensor
from ordain.readers.onnx.sizes import dimension_values, sized

MAX_MODEL_BYTES = 2**31  # protobuf's own limit

_RANDOM = frozenset(
    {"RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike", "Bernoulli", "Multinomial"}
)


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
    weights = _weights(main)
    inputs = tuple(value.name for value in main.input if value.name not in weights)
    outputs = tuple(value.name for value in main.output)
    operators = [_operator(index, node) for index, node in enumerate(main.node)]
    texts = [main.name, *weights, *inputs, *outputs, *(node.domain for node in main.node)]
    texts += (text for op in operators for text in (op.name, op.op_type, *op.inputs, *op.outputs))
    for text in texts:
        if isinstance(text, bytes):
            raise InputError(f"the name {text!r} is not UTF-8 text", place)
    origin = dict.fromkeys([*inputs, *weights], "the graph")
    for op in operators:
        for name in op.outputs:
            if name in origin:
                raise InputError(f"{op.name} produces {name!r}, which {origin[name]} gives already", place)
            origin[name] = op.name
    for reader, names in [*((op.name, op.inputs) for op in operators), ("the graph's output", outputs)]:
        for name in names:
            if name not in origin:
                raise InputError(f"{reader} reads {name!r}, which nothing produces", place)

    graph = GraphData(tuple(operators), (), inputs, outputs, main.name, file)
    constants = set(weights)
    for index in graph.order:
        if constants.issuperset(operators[index].inputs) and _repeatable(main.node[index]):
            operators[index] = replace(operators[index], constant=True)
            constants.update(operators[index].outputs)
    tensors = tuple(Tensor(name, constant=name in constants) for name in origin)
    graph = replace(graph, operators=tuple(operators), tensors=tensors)
    values = dimension_values(main, defines or {}, graph)
    return sized(graph, model, values) if sizes else graph


def known_op_types() -> set[str]:
    return {schema.name for schema in onnx.defs.get_all_schemas()}


def subgraphs(node: Any) -> Iterator[Any]:
    for attribute in node.attribute:
        if attribute.HasField("g"):
            yield attribute.g
        yield from attribute.graphs


def _weights(graph: Any) -> dict[str, None]:
    return dict.fromkeys(
        [*(t.name for t in graph.initializer), *(t.values.name for t in graph.sparse_initializer)]
    )


def _operator(index: int, node: Any) -> Operator:
    return Operator(
        name=node.name or f"{node.op_type}_{index}",
        op_type=node.op_type,
        inputs=tuple(dict.fromkeys(_reads(node))),
        outputs=tuple(name for name in node.output if name),
        aliases=(f"{node.domain}.{node.op_type}",) if node.domain else (),
    )


def _reads(node: Any) -> Iterator[str]:
    """Its inputs, then what its bodies take from outside. Protobuf bounds how deep bodies nest."""
    yield from filter(None, node.input)
    for body in subgraphs(node):
        local = {*_weights(body), *(value.name for value in body.input)}
        local.update(name for inner in body.node for name in inner.output)
        used = [*(name for inner in body.node for name in _reads(inner)), *(v.name for v in body.output)]
        yield from (name for name in used if name and name not in local)


def _repeatable(node: Any) -> bool:
    """Whether equal inputs give equal outputs. An unknown operator with no input is taken for a source."""
    if node.op_type in _RANDOM or (node.op_type == "Dropout" and any(node.input[2:])):
        return False
    if not node.input:
        return node.op_type == "Constant"
    return all(_repeatable(inner) for body in subgraphs(node) for inner in body.node)
