"""The autograd engine's use of streams, which it skips for the CPU tensors that stand in here.

A node runs on the stream of its forward op. A gradient that crosses streams is waited for and given to
`record_stream`, and at the end the caller's stream on each device waits for the streams of the leaves there.
Each device has a thread of the engine, in which the other devices have their default streams.
"""

from __future__ import annotations

import threading
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch

from ordain.readers.capture.current import Current
from ordain.readers.capture.faults import guarded
from ordain.readers.capture.memory import Memory, storage_of, tensors, without_functions
from ordain.readers.capture.sites import TEMPORARY
from ordain.readers.capture.steps import Block, Marker, Queue
from ordain.readers.capture.timeline import Timeline

_KEY = "ordain streams"
_GPU = "ordain device"
_THREADS = "backward runs the nodes of different GPUs in one order, although each GPU has a thread of its own"


def _stream(node: Any, index: int) -> Queue:
    """`Node::stream`: that of its first result on a device. Where none was noted, `index` is that device."""
    return node.metadata[_KEY].on(node.metadata.setdefault(_GPU, index))


@dataclass(eq=False)
class _Pass:
    """One run of the engine."""

    caller: Current
    outer: Any
    """The node whose backward started this pass, if any."""
    task: int = -1
    """The engine's number for it, once it has issued work."""
    node: Any = None
    queue: Queue | None = None
    """The node's stream, unless it runs on the CPU."""
    over: bool = False
    slots: dict[tuple[Any, int], Queue] = field(default_factory=dict)
    """The inputs of nodes that hold a gradient already, and the stream on which more are added to it."""
    currents: dict[Queue, Current] = field(default_factory=dict)
    """What is current for a node of each stream."""
    gpus: set[int] = field(default_factory=set)
    ready: dict[Any, dict[int, Marker | None]] = field(default_factory=lambda: defaultdict(dict))
    """For each node yet to run that has device gradients, the event after which each is there."""
    sums: list[tuple[Block | None, Any, int]] = field(default_factory=list)
    """Gradients that the node has returned, and that the engine is about to add to earlier ones."""
    unrecorded: list[tuple[Marker, Queue]] = field(default_factory=list)
    """The events that follow the node's sums on other devices than their consumers'."""
    leaves: dict[Queue, None] = field(default_factory=dict)


class Backward(threading.local):
    """Each thread has its own passes, and its own numbers for nodes."""

    def __init__(self, timeline: Timeline, memory: Memory, state: Any) -> None:
        self._timeline, self._memory, self._state = timeline, memory, state
        self._passes: list[_Pass] = []
        self._numbers, self._currents = [0], [Current()]

    @property
    def on_device(self) -> bool:
        return bool(self._passes) and self._passes[-1].queue is not None

    def switch(self, current: Current) -> None:
        """Makes streams current. Nodes are numbered as they are made, so the number tells their streams."""
        if current.chosen != self._state.current.chosen:
            self._numbers.append(torch.autograd._get_sequence_nr())
            self._currents.append(current)
        self._state.current = current

    def note_results(self, results: Sequence[torch.Tensor]) -> None:
        self.note([result.grad_fn for result in results])
        for result in results if len(results) > 1 else ():
            if result.grad_fn and (index := self._memory.gpu_of(result)) is not None:
                result.grad_fn.metadata.setdefault(_GPU, index)

    def note(self, roots: Iterable[Any]) -> None:
        """Gives new nodes their streams. A leaf's accumulator keeps that of its first use while it lives."""
        fresh: dict[Any, None] = {}
        stack = list(roots)
        while stack:
            node = stack.pop()
            if node is not None and node not in fresh and _KEY not in node.metadata:
                fresh[node] = None
                stack += [child for child, _ in node.next_functions]
        # Accumulators have the greatest number, so each is met as a child before it is met itself.
        for node in sorted(fresh, key=lambda node: node._sequence_nr()):
            made_on = self._currents[bisect_right(self._numbers, node._sequence_nr()) - 1]
            current = node.metadata.setdefault(_KEY, made_on)
            for child, _ in node.next_functions:
                if isinstance(child, torch._C._functions.AccumulateGrad):
                    child.metadata.setdefault(_KEY, current)

    def run(self, outputs: Sequence[Any], grads: Sequence[Any], engine: Callable[[], Any]) -> Any:
        self.catch_up()
        edges = [
            torch.autograd.graph.get_gradient_edge(output) if isinstance(output, torch.Tensor) else output
            for output in outputs
            if not isinstance(output, torch.Tensor) or output.requires_grad
        ]
        self.note(edge.node for edge in edges)
        nodes = _reachable(edge.node for edge in edges)
        this = _Pass(self._state.current, torch._C._current_autograd_node())
        hooks = [node.register_hook(partial(self._returned, this)) for node in nodes]
        self._passes.append(this)
        try:
            gpus = self._memory.gpus_of(tensors(grads))  # `GraphRoot` has the stream of the first
            for edge, grad in zip(edges, grads):
                self._send(this, grad, edge.node, edge.output_nr, this.caller.on(gpus[0]) if gpus else None)
            result = engine()
            self._finish(this)
            return result
        finally:
            self._passes.pop()
            self.switch(this.caller)
            for hook in hooks:
                hook.remove()

    def catch_up(self) -> None:
        """Follows the engine to the node that it is at. Asked for on demand, as no hook runs early enough."""
        if not self._passes or self._passes[-1].over:
            return
        this, node = self._passes[-1], torch._C._current_autograd_node()
        if node is this.outer:
            if this.node is not None:
                self._finish(this)
        elif node is not None and node is not this.node and _KEY in node.metadata:
            self._enter(this, node)

    def check_followed(self) -> None:
        """Notices work of a pass that did not start in `run`, as one from C++ does not."""
        task = torch._C._current_graph_task_id()
        if task < 0:
            return
        if self._passes and self._passes[-1].task < 0:
            self._passes[-1].task = task
        if not self._passes or self._passes[-1].task != task:
            self._timeline.lose_track("a backward pass that starts outside torch.autograd is not modelled")

    def summing(self, operands: Sequence[Any]) -> Queue | None:
        """Where an addition is the engine's sum of two gradients, orders it and gives its stream."""
        self.catch_up()
        if not self._passes or not self._passes[-1].sums:
            return None
        this, block = self._passes[-1], self._memory.block(tensors(operands)[-1])
        entry = next((entry for entry in this.sums if entry[0] is block), None)
        if entry is None or block is None:
            return None
        this.sums.remove(entry)
        _, node, slot = entry
        queue = this.slots[node, slot]
        self._timeline.wait(queue, this.queue or this.caller.on(block.home.device))
        block.recorded |= {queue}
        if earlier := this.ready[node].get(slot):
            self._timeline.wait(queue, earlier)
        this.ready[node][slot] = None
        if queue is not _stream(node, queue.device):  # the sum is yet to be issued
            event = this.ready[node][slot] = Marker("gradient ready")
            this.unrecorded.append((event, queue))
        return queue

    def _enter(self, this: _Pass, node: Any) -> None:
        this.node, this.sums = node, []
        while this.unrecorded:
            self._timeline.record(*this.unrecorded.pop())
        if node not in this.ready:
            this.queue = None
            self.switch(this.caller)
            return
        queue = this.queue = _stream(node, self._state.current.device)
        threaded = torch._C._is_multithreading_enabled()
        if queue not in this.currents:
            this.currents[queue] = (Current() if threaded else this.caller).using(queue)
            this.gpus.add(queue.device)
        if self._state.current is not this.currents[queue]:
            self.switch(this.currents[queue])
        if threaded and len(this.gpus) > 1:
            self._timeline.assumptions[_THREADS] = None
        for event in this.ready.pop(node).values():
            if event:
                self._timeline.wait(queue, event)
        if not node.next_functions:
            this.leaves[queue] = None

    @guarded
    def _returned(self, this: _Pass, grads: Sequence[Any], _: Any) -> None:
        if this not in self._passes:
            return  # another thread's pass runs the same node
        self.catch_up()
        if isinstance(this.node, torch._C._functions.AccumulateGrad):
            with without_functions():
                self._name_gradient(this.node.variable)
        for grad, (node, slot) in zip(grads, this.node.next_functions):
            if node is not None and _is_needed(node):
                self._send(this, grad, node, slot, this.queue)

    def _name_gradient(self, leaf: torch.Tensor) -> None:
        owner, block = self._memory.block(leaf), leaf.grad is not None and self._memory.block(leaf.grad)
        if owner and block and block.size == owner.size:
            block.name = f"{owner.name}.grad"

    def _name_arriving(self, leaf: torch.Tensor, gradient: Block) -> None:
        """A hook may drop `leaf.grad` before the accumulator has returned."""
        if gradient.name.startswith(TEMPORARY) and (owner := self._memory.block(leaf)):
            gradient.name = f"{owner.name}.grad" if leaf.grad is None else f"the gradient of {owner.name}"

    def _send(self, this: _Pass, grad: Any, node: Any, slot: int, producer: Queue | None) -> None:
        """`InputBuffer::add`. A node on the CPU has no stream, and produces on the caller's."""
        if not isinstance(grad, torch.Tensor):
            if this.queue and node.next_functions:
                this.ready.setdefault(node, {})  # it runs on its own stream all the same, with no wait
            return
        block = self._memory.block(grad)
        index = block.home.device if block and block.kind == "device" else self._memory.gpu_of(grad)
        if block is None and storage_of(grad) is None:
            index = self._state.current.device if index is None else index
            if this.queue or self._memory.on_device(grad):
                this.ready.setdefault(node, {})
            if _stream(node, index) is not (producer or this.caller.on(index)):
                self._timeline.lose_track(
                    "a batched, sparse or wrapper gradient between streams is not modelled"
                )
        if block is None or index is None or block.kind != "device":
            return
        if isinstance(node, torch._C._functions.AccumulateGrad):
            self._name_arriving(node.variable, block)
        if (node, slot) in this.slots:
            this.sums.append((block, node, slot))
            return
        producer, consumer = producer or this.caller.on(index), _stream(node, index)
        adder = consumer if consumer.device == index else producer
        if adder.device != index:
            adder = self._state.current.on(index)
        this.slots[node, slot], event = adder, None
        if adder is consumer is not producer:
            block.recorded |= {consumer}
        if not consumer is adder is producer:
            event = Marker("gradient ready")
            self._timeline.record(event, producer)
        this.ready[node][slot] = event

    def _finish(self, this: _Pass) -> None:
        if this.over:
            return
        this.over = True
        for node in list(this.ready):  # `torch.autograd.grad` takes the inputs of these without running them
            self._enter(this, node)
            this.leaves[self._state.current.on(self._state.current.device)] = None
        for queue in this.leaves:
            self._timeline.wait(this.caller.on(queue.device), queue)
        this.queue = None
        self.switch(this.caller)


def _reachable(roots: Iterable[Any]) -> dict[Any, None]:
    nodes: dict[Any, None] = {}
    stack = list(roots)
    while stack:
        node = stack.pop()
        if node is not None and node not in nodes:
            nodes[node] = None
            stack += [child for child, _ in node.next_functions]
    return nodes


def _is_needed(node: Any) -> bool:
    try:
        return torch._C._will_engine_execute_node(node)
    except RuntimeError:  # PyTorch refuses to say for a leaf whose gradient `torch.autograd.grad` returns
        return True
