"""What nests inside an ONNX model: the bodies of `If` and `Loop`, their scopes, and tensors."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import count
from typing import Any

import onnx
from google.protobuf.message import Message


def subgraphs(node: Any) -> Iterator[Any]:
    for attribute in node.attribute:
        if attribute.HasField("g"):
            yield attribute.g
        yield from attribute.graphs


def nested(graph: Any) -> Iterator[Any]:
    """A graph or a function, and every body in it. Protobuf bounds how deep they nest."""
    yield graph
    for node in graph.node:
        for body in subgraphs(node):
            yield from nested(body)


def initializers(graph: Any) -> list[str]:
    return [*(t.name for t in graph.initializer), *(t.values.name for t in graph.sparse_initializer)]


def given(graph: Any) -> list[str]:
    """The names that a graph has before its first node."""
    return [*(value.name for value in graph.input), *initializers(graph)]


def defined(graph: Any) -> list[str]:
    return [*given(graph), *(name for node in graph.node for name in node.output if name)]


def reads(node: Any, outer: Mapping[str, object]) -> Iterator[str]:
    """Its inputs, then what its bodies take from outside. It hides an `outer` name once it defines it."""
    yield from filter(None, node.input)
    for body in subgraphs(node):
        own = dict.fromkeys(defined(body))
        local = {*given(body), *(name for name in own if name not in outer)}
        for inner in body.node:
            yield from (name for name in reads(inner, ChainMap(own, outer)) if name not in local)  # type: ignore[arg-type]
            local.update(inner.output)
        yield from (value.name for value in body.output if value.name and value.name not in local)


def unshadow(graph: Any) -> None:
    """Renames each value of a body that has the name of one around it, so that nodes may be reordered."""
    taken = {name for each in nested(graph) for name in defined(each)}

    def visit(body: Any, around: Collection[str], renamed: dict[str, str]) -> None:
        def define(names: Iterable[str]) -> None:
            for name in dict.fromkeys(names):
                if name in around:
                    renamed[name] = next(new for k in count(1) if (new := f"{name}_{k}") not in taken)
                    taken.add(renamed[name])

        visible = {*around, *defined(body)} if any(any(subgraphs(node)) for node in body.node) else set()
        define(given(body))
        for value in (*body.input, *body.initializer, *(t.values for t in body.sparse_initializer)):
            value.name = renamed.get(value.name, value.name)
        for node in body.node:
            node.input[:] = [renamed.get(name, name) for name in node.input]
            for inner in subgraphs(node):
                visit(inner, visible, dict(renamed))
            define(node.output)
            node.output[:] = [renamed.get(name, name) for name in node.output]
        for value in (*body.output, *body.value_info):
            value.name = renamed.get(value.name, value.name)
        for note in body.quantization_annotation:
            note.tensor_name = renamed.get(note.tensor_name, note.tensor_name)
            for entry in note.quant_parameter_tensor_names:
                entry.value = renamed.get(entry.value, entry.value)

    names = set(defined(graph))
    for body in (body for node in graph.node for body in subgraphs(node)):
        visit(body, names, {})


def tensors(message: Any) -> Iterator[Any]:
    """Every tensor in a model or a part of one, found by its type so that no field is missed."""
    if isinstance(message, onnx.TensorProto):
        yield message
    elif not isinstance(message, onnx.ValueInfoProto):
        for field in message.DESCRIPTOR.fields:
            if field.message_type:
                value = getattr(message, field.name)
                for part in [value] * message.HasField(field.name) if isinstance(value, Message) else value:
                    yield from tensors(part)


def external_files(message: Any) -> list[str]:
    """The files that hold its tensors' data, named relative to the model's folder."""
    entries = (entry for tensor in tensors(message) for entry in tensor.external_data)
    return sorted({str(entry.value) for entry in entries if entry.key == "location"})
