"""Everything that a capture replaces in PyTorch, and puts back.

The replacements go beneath PyTorch's own functions and into its own classes, so a name that was imported
before the capture, or during it, means the right thing at all times.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from multiprocessing.process import BaseProcess
from types import SimpleNamespace
from typing import Any

import torch
import torch._dynamo  # PyTorch imports it on demand, and its tables must not take in the replacements

from ordain.readers.capture.device import CUDA, Call, Device
from ordain.readers.capture.functions import Functions, intercepting
from ordain.readers.capture.operators import Operators
from ordain.readers.capture.streams import Event, Stream, Streams

_ABSENT = object()
_MEMORY = 2**36
_PROPERTIES = {"name": "Ordain capture", "major": 8, "minor": 0, "multi_processor_count": 108}


def _nothing(*_: Any, **__: Any) -> Any:
    return None


class _Inert:
    """Stands for an object that is not modelled: its methods do nothing."""

    def __getattr__(self, name: str) -> Any:
        return _nothing


class _Runtime:
    """Stands for `torch.cuda.cudart()`."""

    def __init__(self, doubting: Callable[..., Any]) -> None:
        self._doubting = doubting

    def __getattr__(self, name: str) -> Any:
        if name == "cudaMemGetInfo":
            return lambda _: (_MEMORY, _MEMORY)
        return self._doubting(f"a direct call of {name}", lambda *_: 0, orders=True)


class Patches:
    def __init__(self, device: Device, undo: ExitStack) -> None:
        self._device, self._undo, self._streams = device, undo, Streams(device)

    def apply(self) -> None:
        self._set(Streams, active=self._streams)
        self._runtime()
        self._queues()
        self._tensor_types()
        self._storages()
        self._training()
        self._unmodelled()
        self._threads()
        self._undo.enter_context(Functions(self._device))
        self._undo.enter_context(Operators(self._device))
        self._undo.callback(
            _restore_default_device, getattr(torch._GLOBAL_DEVICE_CONTEXT, "device_context", None)
        )

    def _set(self, owner: Any, **values: Any) -> None:
        for name, value in values.items():
            old = vars(owner).get(name, _ABSENT)
            setattr(owner, name, value)
            if old is _ABSENT:
                self._undo.callback(delattr, owner, name)
            else:
                self._undo.callback(setattr, owner, name, old)

    def _wrap(self, owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
        """Replaces a function or method by one that gets the original as its first argument."""
        original = getattr(owner, name)
        self._set(owner, **{name: lambda *args, **kwargs: wrapper(original, *args, **kwargs)})

    def _doubting(self, what: str, then: Callable[..., Any], orders: bool = False) -> Callable[..., Any]:
        timeline = self._device.timeline

        def function(*args: Any, **kwargs: Any) -> Any:
            (timeline.lose_track if orders else timeline.doubt)(f"{what} is not modelled")
            return then(*args, **kwargs)

        return function

    def _runtime(self) -> None:
        def exchange(index: int) -> int:
            self._device.select(index)
            return 0

        properties = SimpleNamespace(total_memory=_MEMORY, **_PROPERTIES)
        self._set(
            torch.cuda,
            _is_compiled=lambda: True,
            _lazy_init=_nothing,
            _cached_device_count=1,
            _exchange_device=exchange,
            _maybe_exchange_device=exchange,
            _get_device_properties=lambda _: properties,
            _queued_calls=[],
            _lazy_seed_tracker=type(torch.cuda._lazy_seed_tracker)(),
            default_generators=(torch.Generator(),),
        )
        self._set(torch.cuda.random, _lazy_init=_nothing)
        self._set(torch.backends.cudnn.m, is_acceptable=lambda _: False)
        self._set(torch.cuda.nvtx, _nvtx=_Inert())
        self._set(
            torch._C,
            _cuda_getDeviceCount=lambda: 1,
            _cuda_getDevice=lambda: 0,
            _cuda_setDevice=exchange,
            _cuda_resetPeakMemoryStats=_nothing,
            _cuda_resetAccumulatedMemoryStats=_nothing,
            _cuda_sleep=_nothing,
            _cuda_ipc_collect=_nothing,
            _cuda_set_sync_debug_mode=_nothing,
            _host_emptyCache=_nothing,
            _get_accelerator=lambda *_: torch.device("cuda"),
            _accelerator_getAccelerator=lambda: torch.device("cuda"),
            _accelerator_getDeviceIndex=lambda: 0,
            _accelerator_setDeviceIndex=exchange,
            _accelerator_exchangeDevice=exchange,
            _accelerator_maybeExchangeDevice=exchange,
            _accelerator_isAllocatorInitialized=lambda: False,
            _accelerator_resetPeakStats=_nothing,
        )
        self._set(torch, Generator=_class_for(torch.Generator, lambda *_, **__: torch._C.Generator()))
        torch.get_device_module.cache_clear()
        self._undo.callback(torch.get_device_module.cache_clear)

    def _queues(self) -> None:
        device, streams = self._device, self._streams

        def new_stream(cls: type, *args: Any, **kwargs: Any) -> Stream:
            if cls is not torch.cuda.Stream:
                device.timeline.lose_track(f"the stream class {cls.__name__} is not modelled")
                return streams.stream()
            return streams.stream(*args, **kwargs)

        def record_stream(tensor: torch.Tensor, stream: Stream) -> None:
            block = device.memory.block(tensor)
            if block is None or block.kind != "device":
                raise NotImplementedError("record_stream needs a CUDA tensor")
            if device.timeline.may_issue():
                block.recorded.add(streams.queue_of(stream))

        self._set(torch.cuda.Stream, __new__=staticmethod(new_stream))
        self._set(torch.cuda.Event, __new__=staticmethod(lambda *_, **__: streams.event()))
        self._set(torch.Tensor, record_stream=record_stream)
        self._set(
            torch,
            Stream=_class_for(torch.Stream, streams.stream, lambda value: type(value) is Stream),
            Event=_class_for(
                torch.Event, lambda *_, **__: streams.event(), lambda value: type(value) is Event
            ),
        )
        self._set(
            torch._C,
            _cuda_getCurrentStream=lambda _: (streams.current().stream_id, 0, 1),
            _cuda_getDefaultStream=lambda _: (0, 0, 1),
            _cuda_setStream=lambda **named: streams.make_current(streams.stream(**named)),
            _cuda_synchronize=device.timeline.synchronize,
            _accelerator_getStream=lambda _: streams.current(),
            _accelerator_setStream=streams.make_current,
            _accelerator_synchronizeDevice=lambda _: device.timeline.synchronize(),
        )

    def _tensor_types(self) -> None:
        """The old constructors, such as `torch.cuda.FloatTensor`."""

        def replacement(name: str) -> type:
            host = getattr(torch, name)
            return _class_for(
                getattr(torch.cuda, name),
                lambda *args, **_: host(*args).to(CUDA, non_blocking=True),
                lambda value: isinstance(value, host) and self._device.memory.on_device(value),
            )

        kinds = ("Float", "Double", "Half", "BFloat16", "Long", "Int", "Short", "Char", "Byte", "Bool")
        self._set(torch.cuda, **{f"{kind}Tensor": replacement(f"{kind}Tensor") for kind in kinds})

    def _storages(self) -> None:
        """Saving, loading, deep copies and resizing work on storages, beneath the tensors."""
        device = self._device

        def on_device(storage: Any) -> bool:
            block = device.memory.block_of(getattr(storage, "_untyped_storage", storage))
            return block is not None and block.kind == "device"

        def whole(storage: Any) -> torch.Tensor:
            with torch._C.DisableTorchFunction(), device.calling(Call()):
                return torch.empty(0, dtype=torch.uint8).set_(getattr(storage, "_untyped_storage", storage))

        def saved_from(original: Any, storage: Any) -> str:
            device.fetch("torch.save", [whole(storage)])
            return str(CUDA) if on_device(storage) else original(storage)

        def to(storage: Any, *, device: Any, non_blocking: bool = False) -> Any:
            with intercepting(self._device):
                return whole(storage).to(device, non_blocking=non_blocking).untyped_storage()

        def resize(original: Any, storage: Any, size: int) -> Any:
            original(storage, size)
            device.resized(storage)
            return storage

        self._wrap(torch.serialization, "location_tag", saved_from)
        self._wrap(torch.UntypedStorage, "resize_", resize)
        self._wrap(
            torch.UntypedStorage,
            "clone",
            lambda original, storage: (
                whole(storage).clone().untyped_storage() if on_device(storage) else original(storage)
            ),
        )
        self._set(torch.UntypedStorage, to=to, cpu=lambda storage: to(storage, device="cpu"))

    def _training(self) -> None:
        device, memory = self._device, self._device.memory

        def run_backward(original: Any, outputs: Any, *args: Any, **kwargs: Any) -> Any:
            def engine() -> Any:
                with intercepting(device):
                    return original(outputs, *args, **kwargs)

            with device.calling(None):
                if not device.timeline.is_own_thread():
                    return engine()
                return device.backward.run(outputs, args[0] if args else kwargs["grad_tensors"], engine)

        def as_users(hook: Callable[[Any], Any]) -> Callable[[Any], Any]:
            def run(value: Any) -> Any:
                with intercepting(device), device.calling(None):
                    return hook(value)

            return run

        def group(original: Any, lists: Any, with_indices: bool = False) -> Any:
            """Optimizers move tensors to the device in these keys, and "cpu" there would be a false wait."""
            groups = {}
            for (real, dtype), (_, indices) in original(lists, True).items():
                for place, remote in ((CUDA, True), (real, False)):
                    if chosen := [i for i in indices if memory.on_device(lists[0][i]) == remote]:
                        parts = [[each[i] for i in chosen] if each else [] for each in lists]
                        groups[place, dtype] = (parts, chosen if with_indices else [])
            return groups

        def apply(original: Any, module: torch.nn.Module, *args: Any, **kwargs: Any) -> Any:
            result, owner = original(module, *args, **kwargs), device.timeline.sites.here().name
            owner = owner.partition(".to(")[0].partition(".cuda(")[0]
            for name, tensor in (*module.named_parameters(), *module.named_buffers()):
                if block := memory.block(tensor):
                    block.name = f"{owner}.{name}" if owner and "(" not in owner else name
            return result

        self._wrap(torch.autograd, "_engine_run_backward", run_backward)
        self._wrap(
            torch._C._autograd,
            "_push_saved_tensors_default_hooks",
            lambda original, pack, unpack: original(as_users(pack), as_users(unpack)),
        )
        self._wrap(torch._C, "_group_tensors_by_device_and_dtype", group)
        self._wrap(torch.nn.Module, "_apply", apply)

    def _unmodelled(self) -> None:
        def uncompiled(model: Any = None, **_: Any) -> Any:
            return uncompiled if model is None else model

        def stance(original: Any, callback: Any) -> Any:
            return self._doubting("torch.compile", _nothing)() if callback else original(callback)

        graph = self._doubting("a CUDA graph", lambda *_, **__: _Inert(), orders=True)
        self._set(torch.cuda.CUDAGraph, __new__=staticmethod(graph))
        self._set(torch.cuda.graph, default_capture_stream=None)
        self._set(
            torch.cuda.graphs, _cuda_isCurrentStreamCapturing=lambda: False, _graph_pool_handle=lambda: (0, 0)
        )
        self._set(torch.cuda, cudart=lambda: _Runtime(self._doubting))
        self._set(torch, compile=self._doubting("torch.compile", uncompiled))
        self._wrap(torch._dynamo.eval_frame, "_callback_from_stance", stance)
        for owner in (torch._C.ScriptFunction, torch._C.ScriptMethod):
            self._set(owner, __call__=self._doubting("TorchScript", owner.__call__))
        for owner in (torch, torch.utils.dlpack):
            self._set(owner, to_dlpack=self._doubting("a raw pointer (to_dlpack)", owner.to_dlpack))

    def _threads(self) -> None:
        """PyTorch's modes belong to one thread. Others get them too, so that their CUDA work is noticed."""
        device = self._device

        def watched(work: Callable[..., Any]) -> Callable[..., Any]:
            def run(*args: Any, **kwargs: Any) -> Any:
                with _watching(device):
                    return work(*args, **kwargs)

            return run

        def start(original: Any, thread: threading.Thread) -> None:
            thread.run = watched(thread.run)  # type: ignore[method-assign]
            original(thread)

        def start_process(original: Any, process: Any) -> None:
            if getattr(process, "_target", None) is not torch.utils.data._utils.worker._worker_loop:
                device.timeline.doubt("a second process is not modelled")
            original(process)

        self._wrap(threading.Thread, "start", start)
        self._wrap(BaseProcess, "start", start_process)
        self._wrap(
            ThreadPoolExecutor,
            "submit",
            lambda original, pool, work, /, *args, **kwargs: original(pool, watched(work), *args, **kwargs),
        )


def _watching(device: Device) -> ExitStack:
    """Puts the modes on this thread. `with mode:` would also set flags that all threads share."""
    undo = ExitStack()
    undo.enter_context(intercepting(device))
    modes = torch.utils._python_dispatch._get_current_dispatch_mode_stack()
    if not any(isinstance(mode, Operators) and mode._device is device for mode in modes):
        torch._C._push_on_torch_dispatch_stack(Operators(device))
        undo.callback(torch._C._pop_torch_dispatch_stack, None)
    return undo


def _class_for(original: type, make: Callable[..., Any], holds: Callable[[Any], bool] = _nothing) -> type:
    """A class to put in the place of one that cannot be altered. After the capture it is the original."""
    capture = Streams.active

    class Meta(type):
        def __call__(cls, *args: Any, **kwargs: Any) -> Any:
            return (make if Streams.active is capture else original)(*args, **kwargs)

        def __instancecheck__(cls, instance: Any) -> bool:
            return holds(instance) or isinstance(instance, original)

    return Meta(original.__name__, (), {"__module__": original.__module__})


def _restore_default_device(context: Any) -> None:
    if getattr(torch._GLOBAL_DEVICE_CONTEXT, "device_context", None) is not context:
        torch.set_default_device(context and context.device)
