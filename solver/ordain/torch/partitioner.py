"""Fusing the nodes of an fx graph into submodules."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from torch.fx import GraphModule, Node
from torch.fx.node import _get_qualified_name
from torch.fx.passes.infra.partitioner import CapabilityBasedPartitioner, Partition

from ordain.analyses.fuse.results import Fusion, Mode
from ordain.analyses.fuse.rules import fusion_rules
from ordain.analyses.fuse.verify import verify
from ordain.api.fuse import fuse
from ordain.api.graphs import Source, open_fx
from ordain.api.inputs import Names, Paths
from ordain.model.progress import without_collection
from ordain.readers import fx

_NEVER_COMPUTE = ("torch.ops.aten.view", "_operator.getitem")


class Partitioner(CapabilityBasedPartitioner):
    """Stands in for torch.fx's `CapabilityBasedPartitioner`, with the fewest groups and in-place order kept.

    `operator_support` may also be a list of operator types or a predicate on nodes. The mode is `any`, or
    `connected` with `skip_horizontal_fusion`. `result` is the Fusion behind the latest proposal.
    """

    def __init__(
        self,
        graph_module: GraphModule,
        operator_support: Any,
        allows_single_node_partition: bool = False,
        non_compute_ops: Sequence[str] | None = None,
        allowed_single_node_partition_ops: Sequence[str] | None = None,
        skip_horizontal_fusion: bool = False,
        *,
        mode: Mode | None = None,
        defines: dict[str, int] | None = None,
        rules: Paths = None,
        allow: Names = None,
        deny: Names = None,
        timeout: float | None = None,
    ) -> None:
        # The base class's constructor builds a table of all pairs of nodes, which only its own search needs.
        self.graph_module = graph_module
        self.operator_support = operator_support
        self.allows_single_node_partition = allows_single_node_partition
        self.non_compute_ops = non_compute_ops or []
        self.allowed_single_node_partition_ops = allowed_single_node_partition_ops or []
        self.skip_horizontal_fusion = skip_horizontal_fusion
        self.result: Fusion | None = None
        self._mode: Mode = mode or ("connected" if skip_horizontal_fusion else "any")
        self._defines = defines
        self._options: dict[str, Any] = {"rules": rules, "allow": allow, "deny": deny, "timeout": timeout}

    @without_collection()
    def propose_partitions(self) -> list[Partition]:
        source = self._source()
        self.result = fuse(source, self.operator_support, mode=self._mode, fold=False, **self._options)
        partitions = []
        for number, group in enumerate(self.result.groups):
            calls = [source.nodes[index] for index in group]
            members = [node for call in calls for node in (call, *fx.parts_of(call))]
            if self.allows_single_node_partition or self._work(members) > 1:
                partitions.append(Partition(number, members))
        return partitions

    def fuse_partitions(self, partitions: list[Partition], prefix: str = "fused_") -> GraphModule:
        """Raises ViolationError, with the module unchanged, where the partitions form a cycle."""
        source = self._source()
        graph, position = source.graph, {node: index for index, node in enumerate(source.nodes)}
        groups = [[position[node] for node in partition.nodes] for partition in partitions]
        groups = [[index for index in group if not graph.operators[index].constant] for group in groups]
        members = [index for group in groups for index in group]
        verify(graph, members, groups, fusion_rules(graph, "any").rules).raise_for_status()
        # torch.fx orders a fused graph by its data alone, but moves nothing that is in order already.
        output = self.graph_module.graph.output_node()
        for step in graph.steps(groups):
            for index in step.operators:
                if not graph.operators[index].constant:
                    for node in (source.nodes[index], *fx.parts_of(source.nodes[index])):
                        output.prepend(node)
        position = {node: index for index, node in enumerate(self.graph_module.graph.nodes)}
        ordered = [Partition(p.id, sorted(p.nodes, key=position.__getitem__)) for p in partitions if p.nodes]
        while any(hasattr(self.graph_module, f"{prefix}{number}") for number in range(len(ordered))):
            prefix += "_"  # torch.fx would replace the submodules of an earlier round
        fused = super().fuse_partitions(ordered, prefix)
        fused.recompile()
        return fused

    def _source(self) -> Source:
        return open_fx(self.graph_module, self._defines, fold=False)

    def _work(self, nodes: Iterable[Node]) -> int:
        """How many nodes compute, as torch.fx counts them: functions only, and those allowed alone twice."""
        names = [_get_qualified_name(node.target) for node in nodes if node.op == "call_function"]
        idle = (*_NEVER_COMPUTE, *self.non_compute_ops)
        return sum((name not in idle) + (name in self.allowed_single_node_partition_ops) for name in names)
