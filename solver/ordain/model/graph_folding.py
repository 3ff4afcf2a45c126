"""A graph at fixed sizes, without the operators that need no kernel: shape arithmetic and views."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from functools import cached_property

from ordain.model.graph import GraphData


@dataclass(frozen=True)
class Folded:
    """In `graph` those operators are constant, and whatever read a view reads the tensor beneath it."""

    graph: GraphData
    source: GraphData
    views: frozenset[int] = frozenset()
    """The operators that were taken out as views."""

    @cached_property
    def _place(self) -> dict[int, int]:
        return {index: place for place, index in enumerate(self.source.order)}

    def with_views(self, operators: Iterable[int]) -> tuple[int, ...]:
        """These operators and the views through which they read and write, in a runnable order."""
        if not self.views:
            return tuple(operators)
        found = set(operators) - self.views
        running = (index for index in found if not self.graph.operators[index].constant)
        stack = [
            name for i in running for name in self.source.operators[i].inputs if name not in self._results
        ]
        stack += (name for index in found for name in self.graph.operators[index].outputs)
        while stack:
            for index in self.views.intersection(self.source.producers.get(stack.pop(), ())) - found:
                found.add(index)
                stack += (name for name in self.source.operators[index].inputs if name not in self._results)
        return tuple(sorted(found, key=self._place.__getitem__))

    @cached_property
    def _results(self) -> frozenset[str]:
        return frozenset(self.source.outputs)

    def bytes_read(self, operators: Iterable[int], inputs: Iterable[str]) -> int:
        """Of a tensor that operators read only through views, no more counts than those show."""
        graph, shown = self.source, dict[str, int]()
        names = {name for index in operators for name in graph.operators[index].inputs}
        for name in names if self.views else ():
            base, size = name, graph.tensor[name].bytes
            while base not in self._results and self.views.intersection(graph.producers.get(base, ())):
                base = graph.operators[graph.producers[base][0]].inputs[0]
            shown[base] = shown.get(base, 0) + (graph.tensor[base].bytes or 0 if size is None else size)
        sizes = ((name, graph.tensor[name].bytes or 0) for name in inputs)
        return sum(min(size, shown.get(name, size)) for name, size in sizes)


def folded(graph: GraphData, supported: Collection[int] | None = None) -> Folded:
    """Only views that are `supported` are taken out, as each runs in the groups that use it.

    A view that is a result of the graph is written by the operator that makes the tensor beneath it.
    """
    operators, results = list(graph.operators), set(graph.outputs)
    free = set(range(len(operators)) if supported is None else supported)
    pinned = {index for edge in graph.ordered for index in edge}
    constants = {tensor.name for tensor in graph.tensors if tensor.constant}
    beneath: dict[str, tuple[str, ...]] = {}  # the tensor, and then the constants that say how it is seen
    makers = {name: indices[0] for name, indices in graph.producers.items() if len(indices) == 1}
    reindexing, views = set[str](), set[int]()
    for index in graph.active:
        op = operators[index]
        if op.static:
            operators[index] = replace(
                op, constant=True, inputs=tuple(n for n in op.inputs if n in constants)
            )
            constants.update(op.outputs)
            continue
        inputs = tuple(dict.fromkeys(base for name in op.inputs for base in beneath.get(name, (name,))))
        shuffled = tuple(beneath.get(name, (name,))[0] for name in op.inputs if name in reindexing)
        written = tuple(name for name in op.outputs if name in results)
        if (
            op.view
            and op.inputs
            and index in free
            and index not in pinned
            and constants.issuperset(op.inputs[1:])
            and all(name in makers for name in op.outputs)
            and (not written or (makers.get(inputs[0]) in free and len(written) == len(op.outputs)))
        ):
            views.add(index)
            operators[index] = replace(op, constant=True, inputs=(), outputs=())
            if written:
                maker = operators[at := makers[inputs[0]]]
                needs = tuple(dict.fromkeys(maker.inputs + inputs[1:]))
                operators[at] = replace(maker, inputs=needs, outputs=maker.outputs + written)
                makers.update(dict.fromkeys(written, at))
            else:
                beneath.update(dict.fromkeys(op.outputs, inputs))
            reindexing.update(op.outputs if shuffled or not op.along_rows else ())
        elif inputs != op.inputs or shuffled:
            operators[index] = replace(op, inputs=inputs, reindexed=shuffled)
    tensors = tuple(replace(t, constant=True) if t.name in constants else t for t in graph.tensors)
    return Folded(replace(graph, operators=tuple(operators), tensors=tensors), graph, frozenset(views))
