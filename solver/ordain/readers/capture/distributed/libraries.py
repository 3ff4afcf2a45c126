"""What DDP does in C++, and what pipelining knows of its messages."""

from __future__ import annotations

import itertools
from contextlib import ExitStack
from functools import partial
from typing import Any
from unittest.mock import patch

import torch
import torch.distributed as dist
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks
from torch.distributed.pipelining.stage import _PipelineStageBase

from ordain.readers.capture.distributed.futures import Future
from ordain.readers.capture.distributed.network import Network
from ordain.readers.capture.functions import as_users
from ordain.readers.capture.patches.base import Patches, nothing

_FIRST_LABEL = 2**30
# For each method of a stage: the pass, and how far the sender's stage is from this one.
_MESSAGES = {
    "get_fwd_send_ops": ("F", 0),
    "get_fwd_recv_ops": ("F", -1),
    "get_bwd_send_ops": ("B", 0),
    "get_bwd_recv_ops": ("B", 1),
}


class Libraries(Patches):
    def __init__(self, network: Network, undo: ExitStack) -> None:
        super().__init__(network.streams, undo)
        self._network = network
        self._reducers: dict[int, tuple[Any, int | None]] = {}
        """By the `id` of each: its group, and the GPU of its buckets."""
        self._finalising = False

    def apply(self) -> None:
        self._reducer()
        self._hooks()
        tags = itertools.count(_FIRST_LABEL)

        def labelled(kind: str, offset: int, original: Any, stage: Any, *args: Any, **kwargs: Any) -> Any:
            """Messages of one size may meet the wrong receive, and no transport would notice."""
            (microbatch,) = (*args, *kwargs.values())
            ops = original(stage, microbatch)
            for op in ops:
                op.tag = next(tags)
                self._network.labels[op.tag] = f"the result of {stage.stage_index + offset}{kind}{microbatch}"
            return ops

        for name, meaning in _MESSAGES.items():
            self._wrap(_PipelineStageBase, name, partial(labelled, *meaning))

    def _reducer(self) -> None:
        network, memory = self._network, self._device.memory

        def with_buckets(original: Any, reducer: Any, *args: Any, **kwargs: Any) -> Any:
            network.buckets_on = self._reducers[id(reducer)][1]
            try:
                return original(reducer, *args, **kwargs)
            finally:
                network.buckets_on = None

        def rebuild(original: Any, reducer: Any) -> Any:
            with patch.object(network, "rebuilding", True):
                return with_buckets(original, reducer)

        def construct(original: Any, reducer: Any, params: Any, *args: Any, **kwargs: Any) -> None:
            if len(gpus := memory.gpus_of(params)) > 1:
                self._device.timeline.lose_track("DDP of a module on several GPUs is not modelled")
            group = next(arg for arg in (*args, *kwargs.values()) if isinstance(arg, dist.ProcessGroup))
            self._reducers[id(reducer)] = (group, gpus[0] if gpus else None)
            with_buckets(original, reducer, params, *args, **kwargs)
            with torch.enable_grad():  # it keeps the accumulators, and so the stream that is current now
                self._device.backward.note([param.view_as(param).grad_fn for param in params])

        def finalising(original: Any, reducer: Any) -> None:
            self._finalising = True
            try:
                original(reducer)
            finally:
                self._finalising = False

        self._set(dist.Logger, set_construction_data_and_log=nothing)  # it would ask Gloo for its threads
        self._wrap(dist.Reducer, "__init__", construct)
        self._wrap(dist.Reducer, "_rebuild_buckets", rebuild)
        self._wrap(dist.Reducer, "_delay_all_reduce", finalising)

    def _hooks(self) -> None:
        def register(original: Any, reducer: Any, state: Any, hook: Any) -> None:
            run = as_users(self._device, hook)
            original(reducer, state, lambda state, bucket: self._awaited(run(state, bucket)))

        def register_builtin(reducer: Any, comm_hook_type: Any) -> None:
            compresses = comm_hook_type == dist.BuiltinCommHookType.FP16_COMPRESS
            hook = default_hooks.fp16_compress_hook if compresses else default_hooks.allreduce_hook
            dist._register_comm_hook(reducer, self._reducers[id(reducer)][0], hook)

        def sum_bucket(reducer: Any, bucket: Any) -> Any:
            group = self._reducers[id(reducer)][0]
            return dist.all_reduce(bucket.buffer(), group=group, async_op=True).get_future()

        def check_hook(original: Any, *args: Any) -> None:
            with patch.dict(vars(torch.version), cuda=torch.version.cuda or "13.0"):  # the bf16 hooks ask
                original(*args)

        self._wrap(torch.nn.parallel.DistributedDataParallel, "_check_comm_hook", check_hook)
        self._set(dist.Reducer, _run_allreduce_hook=sum_bucket)  # C++'s future would order no stream
        self._network.on_cpp_future = self._awaited
        self._wrap(dist, "_register_comm_hook", register)
        self._set(dist, _register_builtin_comm_hook=register_builtin)

    def _awaited(self, future: Any) -> Any:
        """`Reducer::finalize_backward` waits for each bucket. It is queued once the last has started."""
        if isinstance(future, Future):
            if self._finalising or torch._C._current_graph_task_id() < 0:
                future.wait()
            else:
                torch.autograd.Variable._execution_engine.queue_callback(future.wait)
        return future
