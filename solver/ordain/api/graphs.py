"""Turning what users pass to `fuse` into a graph, its supported operators and a partition."""

from __future__ import annotations

import json
import os
import sys
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from functools import cached_property
from numbers import Integral
from typing import Any

from ordain.api.inputs import is_path
from ordain.model.errors import InputError, Position, nearest
from ordain.model.files import depends_on, read_text
from ordain.model.graph import GraphData
from ordain.model.graph_builder import Graph, byte_count

Defines = Mapping[str, int | str]


class FusionWarning(UserWarning):
    """Something that `fuse` went on with, but that may be a mistake."""


@dataclass(frozen=True)
class Source:
    """A graph, with what its own framework knows of it."""

    graph: GraphData
    nodes: Sequence[Any]
    """What a predicate is given for each operator."""
    onnx: Any = None
    module: Any = None

    @cached_property
    def owners(self) -> dict[int, int]:
        """For each `getitem` that unpacks a tuple, the call that made the tuple."""
        if self.module is None:
            return {}
        from ordain.readers.fx import parts_of

        position = {node: index for index, node in enumerate(self.nodes)}
        return {position[part]: index for index in self.graph.active for part in parts_of(self.nodes[index])}


def open_graph(model: Any, defines: Defines | None = None, sizes: bool = True) -> Source:
    if isinstance(model, Source):
        return model
    if isinstance(model, Graph | GraphData):
        if defines:
            raise InputError("a Graph has no symbolic dimensions to define")
        graph = model._data if isinstance(model, Graph) else model
        return Source(graph, graph.operators)
    if is_path(model) or ("onnx" in sys.modules and isinstance(model, sys.modules["onnx"].ModelProto)):
        from ordain.readers.onnx import graph_of, load_onnx, weight_files

        proto, file = (load_onnx(model), os.fspath(model)) if is_path(model) else (model, "")
        depends_on(*weight_files(proto, file))
        return Source(graph_of(proto, defines, file, sizes), proto.graph.node, onnx=proto)
    torch = sys.modules.get("torch")
    if torch and isinstance(model, torch.fx.GraphModule | torch.export.ExportedProgram):
        return open_fx(model, defines)
    kinds = "an ONNX file or model, a torch.fx GraphModule, an ExportedProgram or an ordain.Graph"
    raise InputError(f"expected {kinds}, not {type(model).__name__}")


def open_fx(model: Any, defines: Defines | None, fold: bool = True) -> Source:
    from ordain.readers import fx

    module = fx.module_of(model)
    return Source(fx.graph_of(model, defines, fold), list(module.graph.nodes), module=module)


def with_sizes(graph: GraphData, sizes: Mapping[str, Any]) -> GraphData:
    for name in sizes.keys() - graph.tensor.keys():
        raise graph.error(f"there is no tensor {name!r}{nearest(name, graph.tensor)}")
    given = {name: replace(graph.tensor[name], bytes=byte_count(name, size)) for name, size in sizes.items()}
    return replace(graph, tensors=tuple(given.get(tensor.name, tensor) for tensor in graph.tensors))


def require_shapes(graph: GraphData) -> None:
    """Refuses an fx graph that was traced with no example, with the remedy for it."""
    if graph.producers and all(tensor.bytes is None and not tensor.needs for tensor in graph.tensors):
        raise InputError(
            f"the size of {next(iter(graph.producers))!r} is unknown, as the graph records no shapes;"
            " use torch.export, or run torch.fx.passes.shape_prop.ShapeProp on it"
        )


def supported_operators(source: Source, supported: Any, unsupported: Any) -> list[int]:
    """With neither given, all are supported."""
    if supported is not None and unsupported is not None:
        raise InputError("give the supported operators or the unsupported ones, not both")
    calls = [i for i in source.graph.active if source.module is None or source.nodes[i].op != "get_attr"]
    if supported is None:
        refused = _predicate(source, () if unsupported is None else unsupported)
        return [index for index in calls if not refused(index)]
    return list(filter(_predicate(source, supported), calls))


def _predicate(source: Source, given: Any) -> Callable[[int], bool]:
    if hasattr(given, "is_node_supported") and source.module is not None:
        submodules = dict(source.module.named_modules())
        return lambda index: given.is_node_supported(submodules, source.nodes[index])
    if callable(given):
        return lambda index: given(source.nodes[index])
    if not isinstance(given, Iterable):
        raise InputError(f"support is a list of operator types or a predicate, not {given!r}")
    names: set[str] = set()
    for entry in [given] if isinstance(given, str) else given:
        if isinstance(entry, str):
            names.update(filter(None, map(str.strip, entry.split(","))))
        elif source.module is not None and callable(entry):
            from ordain.readers.fx import spellings

            names.add(spellings(entry)[-1])
        else:
            raise InputError(f"an operator type is a string, not {entry!r}")
    warn_of_unknown_types(source, names)
    return lambda index: not names.isdisjoint(source.graph.operators[index].types)


def warn_of_unknown_types(source: Source, names: Iterable[str]) -> None:
    known = {name for operator in source.graph.operators for name in operator.types}
    strangers = set(names) - known
    if strangers and source.onnx is not None:
        from ordain.readers.onnx import known_op_types

        known |= known_op_types()
    elif strangers and source.module is not None:
        from ordain.readers.fx import is_known

        strangers = {name for name in strangers if not is_known(name)}
    spelled = {name.lower(): name for name in sorted(known)}
    for name in sorted(strangers - known):
        # A plain Graph has no list of all operators, so there only a near miss is worth a word.
        plain = source.onnx is None and source.module is None
        for close in get_close_matches(name.lower(), spelled, n=1, cutoff=0.8 if plain else 0):
            warn(f"{name!r} is no known operator; did you mean {spelled[close]!r}?")


def warn(message: str) -> None:
    warnings.warn(message, FusionWarning, stacklevel=2)


def read_groups(source: Source, given: Any, in_order: bool = False) -> list[list[int]]:
    """Lists of operators' indices or names: bare, under `groups`, in a JSON file, or from a Fusion.

    A group may also be one of torch.fx's partitions, which list a `getitem` beside the call that it unpacks.
    """
    place = Position(os.fspath(given)) if is_path(given) else None
    if place:
        text = read_text(given)
        try:
            given = json.loads(text)
        except json.JSONDecodeError as error:
            place = Position(place.file, error.lineno, error.colno)
            raise InputError(f"this is not JSON: {error.msg}", place) from None
        except (RecursionError, ValueError):
            raise InputError(
                "this nests too deeply, or has too long a number, to list groups", place
            ) from None
    groups = given.get("groups") if isinstance(given, Mapping) else getattr(given, "groups", given)
    lists = (list, tuple, set, frozenset)
    unordered = isinstance(groups, set | frozenset)
    if isinstance(groups, lists):
        groups = [list(group.nodes) if hasattr(group, "nodes") else group for group in groups]
    if not isinstance(groups, lists) or not all(isinstance(group, lists) for group in groups):
        raise InputError('expected {"groups": [[operator, ...], ...]}, or that list alone', place)
    if in_order and (unordered or any(isinstance(group, set | frozenset) for group in groups)):
        raise InputError("a set has no order to check; give the groups as lists")
    found = []
    for number, group in enumerate(groups):
        try:
            members = [find_operator(source.graph, member) for member in group]
        except InputError as error:
            raise InputError(f"group {number}: {error.message}", place) from None
        inside = set(members)
        found.append([index for index in members if source.owners.get(index) not in inside])
    return found


def find_operator(graph: GraphData, given: Any) -> int:
    """An operator from its index, its name, or a node that has its name."""
    if isinstance(given, Integral) and not isinstance(given, bool):
        return graph.find(int(given))
    if not isinstance(name := getattr(given, "name", given), str):
        raise InputError(f"an operator is given by its index or its name, not by {str(given)[:40]}")
    return graph.find(name)
