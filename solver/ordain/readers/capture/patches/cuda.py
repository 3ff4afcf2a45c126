"""`torch.cuda` and `torch.accelerator`, answering for the capture's GPUs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from types import ModuleType, SimpleNamespace
from typing import Any

import torch

from ordain.readers.capture.current import cuda
from ordain.readers.capture.device import Device
from ordain.readers.capture.faults import guarded
from ordain.readers.capture.memory import contents
from ordain.readers.capture.patches.base import MEMORY, Inert, Patches, class_for, nothing
from ordain.readers.capture.pointers import caller
from ordain.readers.capture.sites import is_users
from ordain.readers.capture.streams import Event, Stream, Streams

_CUDA_VERSION = "13.0"
_PROPERTIES = {
    **{"name": "Ordain capture", "multi_processor_count": 108, "warp_size": 32},
    **{"regs_per_multiprocessor": 2**16, "max_threads_per_multi_processor": 2048},
    **{"shared_memory_per_block": 48 * 1024, "shared_memory_per_block_optin": 163 * 1024},
    **{"shared_memory_per_multiprocessor": 164 * 1024, "L2_cache_size": 40 * 2**20},
}


class _Generator(torch.Generator):
    """A CUDA generator keeps its state on the host, so only its `device` differs."""

    index = 0

    @property
    def device(self) -> torch.device:
        return cuda(self.index) if Streams.active else torch.device("cpu")


def _generator(device: Any = "cpu") -> Any:
    device = cuda(device) if isinstance(device, int) else torch.device(device)
    if device.type != "cuda":
        return torch._C.Generator()
    made = _Generator()
    made.index = device.index or 0
    return made


class _Generators(Sequence[Any]):
    """`torch.cuda.default_generators`, for a count of devices that may grow."""

    def __init__(self, device: Device) -> None:
        self._device, self._of = device, cache(_generator)

    def __len__(self) -> int:
        return self._device.count

    def __getitem__(self, index: Any) -> Any:
        return self._of(range(len(self))[index])


class Cuda(Patches):
    def apply(self) -> None:
        self._set(Streams, active=self._streams)
        self._runtime()
        self._build()
        self._queues()
        self._tensor_types()
        self._profiler()

    def _runtime(self) -> None:
        device = self._device

        def exchange(index: int) -> int:
            if index < 0:
                return -1
            outer, device.index = device.index, index
            return outer

        major, minor = divmod(device.arch, 10)
        properties = SimpleNamespace(total_memory=MEMORY, major=major, minor=minor, **_PROPERTIES)
        self._set(
            torch.cuda,
            _is_compiled=lambda: True,
            _lazy_init=nothing,
            _cached_device_count=None,
            _device_count_nvml=lambda: device.count,
            _device_count_amdsmi=lambda: device.count,
            _exchange_device=exchange,
            _maybe_exchange_device=exchange,
            _get_device_properties=lambda _: properties,
            _queued_calls=[],
            _lazy_seed_tracker=type(torch.cuda._lazy_seed_tracker)(),
            default_generators=_Generators(device),
        )
        self._set(torch.cuda, memory_summary=lambda *_, **__: "no memory figures are kept")
        for module in (torch.cuda.random, torch.cuda.memory):
            self._set(module, _lazy_init=nothing)
        self._set(torch.backends.cudnn.m, is_acceptable=lambda _: False)
        self._set(torch.cuda.nvtx, _nvtx=Inert())
        self._set(
            torch._C,
            _cuda_getDeviceCount=lambda: device.count,
            _cuda_getDevice=lambda: device.index,
            _cuda_canDeviceAccessPeer=lambda one, other: one != other,
            _cuda_setDevice=exchange,
            _cuda_resetPeakMemoryStats=nothing,
            _cuda_resetAccumulatedMemoryStats=nothing,
            _cuda_sleep=nothing,
            _cuda_setMemoryFraction=nothing,
            _cuda_getArchFlags=lambda: f"sm_{device.arch}",
            _cuda_ipc_collect=nothing,
            _cuda_set_sync_debug_mode=nothing,
            _host_emptyCache=nothing,
            _get_accelerator=lambda *_: torch.device("cuda"),
            _accelerator_getAccelerator=lambda: torch.device("cuda"),
            _accelerator_getDeviceIndex=lambda: device.index,
            _accelerator_setDeviceIndex=exchange,
            _accelerator_exchangeDevice=exchange,
            _accelerator_maybeExchangeDevice=exchange,
            _accelerator_isAllocatorInitialized=lambda: False,
            _accelerator_resetPeakStats=nothing,
        )
        self._set(torch, Generator=class_for(torch.Generator, _generator))
        torch.get_device_module.cache_clear()
        self._undo.callback(torch.get_device_module.cache_clear)

    def _build(self) -> None:
        """The user's code sees a CUDA build. Libraries would go on to load its missing parts."""

        def answer(original: Any) -> bool:
            return is_users(caller()) or original()

        class Version(ModuleType):
            @property
            def cuda(self) -> Any:
                return vars(self)["cuda"] or (_CUDA_VERSION if is_users(caller()) else None)

        self._wrap(torch.backends.cuda, "is_built", answer)
        self._wrap(torch.backends.cudnn.m, "is_available", answer)
        self._undo.callback(setattr, torch.version, "__class__", type(torch.version))
        torch.version.__class__ = Version

    def _queues(self) -> None:
        device, streams = self._device, self._streams

        def construct(base: type, make: Callable[..., Any]) -> None:
            def new(cls: type, *args: Any, **kwargs: Any) -> Any:
                if cls is base:
                    return make(*args, **kwargs)
                device.timeline.lose_track(f"the subclass {cls.__name__} of {base.__name__} is not modelled")
                return make()

            self._set(base, __new__=staticmethod(guarded(new)))

        def record_stream(
            tensor: torch.Tensor, s: Stream | None = None, stream: Stream | None = None
        ) -> None:
            if not (stream := s or stream):  # PyTorch's manual has one name for it, and its code the other
                raise TypeError("record_stream needs a stream")
            if not device.memory.on_device(tensor):
                raise NotImplementedError("record_stream needs a CUDA tensor")
            for block in map(device.memory.block, contents(tensor)):
                if block and device.timeline.may_issue():
                    block.recorded |= {streams.queue_of(stream)}

        def numbers(stream: Stream) -> tuple[int, int, int]:
            return stream.stream_id, stream.device_index, stream.device_type

        construct(torch.cuda.Stream, streams.stream)
        construct(torch.cuda.Event, lambda *_, **__: streams.event())
        self._set(torch.cuda.Stream, priority_range=staticmethod(Stream.priority_range))
        self._set(torch.Tensor, record_stream=record_stream)
        self._set(
            torch,
            Stream=class_for(torch.Stream, streams.stream, lambda value: type(value) is Stream),
            Event=class_for(
                torch.Event, lambda *_, **__: streams.event(), lambda value: type(value) is Event
            ),
        )
        self._set(
            torch._C,
            _cuda_getCurrentStream=lambda index: numbers(streams.current(index)),
            _cuda_getDefaultStream=lambda index: numbers(streams.default(index)),
            _cuda_setStream=lambda **named: streams.make_current(streams.stream(**named)),
            _cuda_synchronize=lambda: device.timeline.synchronize_device(device.index),
            _accelerator_getStream=streams.current,
            _accelerator_setStream=streams.make_current,
            _accelerator_synchronizeDevice=lambda index: device.timeline.synchronize_device(
                device.named(index)
            ),
        )

    def _profiler(self) -> None:
        """It times the CPU only. Otherwise it prints a stack for each operator, having no CUDA events."""

        def make(original: Any, profile: Any, *args: Any, **kwargs: Any) -> None:
            original(profile, *args, **kwargs)
            if profile.enabled:
                profile.profiler_kind = torch.autograd.ProfilerState.KINETO

        self._wrap(torch.autograd.profiler.profile, "__init__", make)

    def _tensor_types(self) -> None:
        """The old constructors, such as `torch.cuda.FloatTensor`."""

        def replacement(name: str) -> type:
            host = getattr(torch, name)
            return class_for(
                getattr(torch.cuda, name),
                lambda *args, device="cuda": host(*args).to(device, non_blocking=True),
                lambda value: isinstance(value, host) and self._device.memory.on_device(value),
            )

        kinds = ("Float", "Double", "Half", "BFloat16", "Long", "Int", "Short", "Char", "Byte", "Bool")
        self._set(torch.cuda, **{f"{kind}Tensor": replacement(f"{kind}Tensor") for kind in kinds})
