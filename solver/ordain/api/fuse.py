"""`ordain.fuse`: splitting a model into groups of operators."""

from __future__ import annotations

import json
import os
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, TypeVar, overload

from ordain.algebra.expr import parts
from ordain.algebra.rules import RuleSet
from ordain.analyses.fuse.results import BY_BYTES, Explanation, Fusion, Mode
from ordain.analyses.fuse.rules import fusion_rules
from ordain.analyses.fuse.search import Task, listing, with_views
from ordain.analyses.fuse.verify import verify as verify_groups
from ordain.analyses.fuse.why import explain
from ordain.api import graphs
from ordain.api.cache import CacheOption, caching
from ordain.api.graphs import Defines, Source
from ordain.api.inputs import Names, Paths, rule_options
from ordain.api.limits import limited, limited_verdict
from ordain.engines.partition.patterns import orders_groups
from ordain.engines.partition.relations import Nodes
from ordain.model import progress
from ordain.model.errors import InputError, Position, UndecidedError
from ordain.model.files import PathLike, check_outputs, depends_on, job, write_text
from ordain.model.graph import GraphData
from ordain.model.graph_builder import Graph
from ordain.model.graph_folding import Folded, folded
from ordain.model.verdict import Verdict
from ordain.reports.fusion import fusion_dot

__all__ = ["Graph", "fuse", "read_graph"]

DEFAULT_SECONDS = 30.0

_T = TypeVar("_T")


@overload
def fuse(
    model: Any, supported: Any = ..., *, verify: None = ..., why: None = ..., **options: Any
) -> Fusion: ...
@overload
def fuse(model: Any, supported: Any = ..., *, why: Sequence[Any], **options: Any) -> Explanation: ...
@overload
def fuse(model: Any, supported: Any = ..., *, verify: Any, **options: Any) -> Verdict: ...
@job()  # type: ignore[misc]
def fuse(
    model: Any,
    supported: Any = None,
    *,
    unsupported: Any = None,
    mode: Mode = "connected",
    defines: Defines | None = None,
    sizes: Mapping[str, int] | None = None,
    rules: Paths = None,
    allow: Names = None,
    deny: Names = None,
    fold: bool | None = None,
    verify: Any = None,
    in_order: bool = False,
    why: Sequence[Any] | None = None,
    output: PathLike | None = None,
    dot: PathLike | None = None,
    cache: CacheOption = False,
    timeout: float | None = None,
) -> Fusion | Verdict | Explanation:
    """The best legal partition of a model's supported operators, with a lower bound that proves it so.

    `model` is an ONNX file or model, a torch.fx GraphModule, an ExportedProgram or a Graph. `supported` or
    `unsupported` is a list of operator types or a predicate on nodes; with neither, all are supported.
    With `verify` the answer is a Verdict on that partition, and with `why` an Explanation for that pair.
    `verify` takes each group as a set, unless `in_order` has it check the order as listed too. `fold` takes
    out shape arithmetic and views, as the mode `transformer` does by default.
    The search stops after `timeout` seconds, or about 30, with the best partition found and its gap.
    Raises ViolationError where no partition satisfies the rules.
    """
    if sum(asked is not None for asked in (verify, why, output or dot)) > 1:
        raise InputError("verifying, asking why and writing a result are done one at a time")
    if in_order and verify is None:
        raise InputError("only a partition that is verified has an order to check")
    fold = mode == "transformer" if fold is None else fold
    shaped = fold or mode == "transformer" or (mode in BY_BYTES and verify is None)
    source = graphs.open_graph(model, defines, sizes=shaped)
    graph = graphs.with_sizes(source.graph, sizes) if sizes else source.graph
    if dot is not None and graph.file and os.path.exists(dot) and os.path.samefile(dot, graph.file):
        raise InputError("the drawing would overwrite the model; give it another name", Position(graph.file))
    ruleset = fusion_rules(graph, mode, rule_options(rules, allow, deny))
    if rules:
        builtin = set[str]().union(*(_types_named(fusion_rules(graph, each)) for each in BY_BYTES))
        graphs.warn_of_unknown_types(source, _types_named(ruleset) - builtin)
    chosen = graphs.supported_operators(source, supported, unsupported)
    folding = folded(graph, chosen) if fold else Folded(graph, graph)
    graph = folding.graph
    if verify is not None:
        given = graphs.read_groups(source, verify, in_order)
        groups = [[index for index in group if index not in folding.views] for group in given]
        return limited_verdict(lambda: verify_groups(graph, chosen, groups, ruleset.rules, in_order), timeout)
    if mode in BY_BYTES and source.module is not None:
        graphs.require_shapes(graph)
    task = Task(Nodes(graph, chosen), mode, ruleset.rules)
    if why is not None:
        if isinstance(why, str) or len(why) != 2:
            raise InputError("`why` takes two operators")
        pair = (graphs.find_operator(graph, given) for given in why)
        first, second = (source.owners.get(index, index) for index in pair)
        return _in_time(lambda: explain(task, first, second), timeout, _no_answer)
    save = _writer(source, folding, defines, ruleset, output) if output is not None else None
    check_outputs(output, dot)
    solve = partial(task.solve, report=progress.publish if timeout else None)
    with caching(cache) as store:
        if store:
            from ordain.api.cached import fused

            solve = partial(fused, store, task, ruleset, solve)
        fusion = with_views(_in_time(solve, timeout, task.unfused), folding)
    if fusion.unsized:
        graphs.warn(
            f"the size of {listing(fusion.unsized)} is unknown and not counted; it crosses in any case"
        )
    check_outputs(output, dot)  # the plan repository is an input too
    if save:
        save(fusion)
    if dot is not None:
        write_text(dot, fusion_dot(fusion))
    return fusion


def read_graph(model: Any, defines: Defines | None = None) -> GraphData:
    """The graph of anything that `fuse` takes, with its tensors' sizes."""
    return graphs.open_graph(model, defines).graph


def _in_time(work: Callable[[], _T], timeout: float | None, otherwise: Callable[[], _T]) -> _T:
    if timeout is not None:
        return limited(work, timeout, lambda so_far: so_far or otherwise())
    # The search looks at the clock between short turns, so the default limit needs no child process.
    with progress.watching(deadline=time.monotonic() + min(DEFAULT_SECONDS, progress.remaining())):
        return work()


def _no_answer() -> Explanation:
    raise UndecidedError("the time limit came before it was known whether they can share a group")


def _types_named(ruleset: RuleSet) -> set[str]:
    exprs = [*(rule.expr for rule in ruleset.rules), *(e for named in ruleset.names.values() for e in named)]
    leaves = (part.leaf for expr in exprs for part in parts(expr))
    return {str(name) for leaf in leaves if leaf.name == "op_type" for name in leaf.args}


def _writer(
    source: Source, folding: Folded, defines: Defines | None, ruleset: RuleSet, path: PathLike
) -> Callable[[Fusion], None]:
    """What saves a result in the format that a file's name asks for. It is chosen before the search."""
    suffix = os.path.splitext(path)[1].lower()
    if suffix in (".dot", ".gv"):
        return lambda fusion: write_text(path, fusion_dot(fusion))
    if suffix == ".json":
        return lambda fusion: write_text(path, json.dumps(fusion.to_json()) + "\n")
    if source.onnx is None:
        raise InputError(
            "only an ONNX model is written back to a file; for torch, see ordain.torch.Partitioner"
        )
    if not any(map(orders_groups, ruleset.rules)):
        raise InputError("with the rule group_cycle off, the groups may have no order to be written in")
    from ordain.readers.onnx import weight_files
    from ordain.readers.onnx.bodies import external_files
    from ordain.reports.onnx import check_writable, write_onnx

    check_writable(source.onnx)
    depends_on(*weight_files(source.onnx, path))
    home, target = (os.path.dirname(os.path.abspath(file)) for file in (source.graph.file, path))
    if source.graph.file and home != target and (files := external_files(source.onnx)):
        graphs.warn(f"the model keeps weights in {listing(files)}; copy them beside {os.fspath(path)}")
    dimensions = {name: int(value) for name, value in (defines or {}).items()}
    return lambda fusion: write_onnx(source.onnx, fusion, folding, dimensions, path)
