"""What a capture replaces in Triton: its driver, a kernel's launch, and the autotuner's choice."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import asdict
from functools import partial
from itertools import product
from types import SimpleNamespace
from typing import Any

import torch
import triton
import triton.testing
from triton.compiler.errors import CompileTimeAssertionFailure
from triton.runtime.autotuner import Autotuner
from triton.runtime.jit import JITFunction

from ordain.readers.capture.faults import forward, refuse
from ordain.readers.capture.kernels.compiler import Compiler, Variant
from ordain.readers.capture.kernels.launches import Launches
from ordain.readers.capture.kernels.sizes import Size
from ordain.readers.capture.memory import tensors
from ordain.readers.capture.patches.base import Patches, nothing
from ordain.readers.capture.streams import Streams

# No binary is made, so there are no true figures for a launcher that sizes its grid by them.
_REGISTERS, _SHARED = 32, 1024
_INVENTED = "a kernel's use of registers and shared memory was invented, as no binary is made"
_REPORTING = ("show_plots", "print_data", "save_path", "return_df", "diff_col", "save_precision")


class Hooks(Patches):
    def __init__(self, streams: Streams, undo: ExitStack, launches: Launches) -> None:
        super().__init__(streams, undo)
        self._launches, self._compiler = launches, Compiler(self._device.arch)

    def apply(self) -> None:
        driver = self._driver()
        self._set(triton.runtime.driver, _active=driver, _default=driver)
        self._set(JITFunction, run=lambda *args, **kwargs: self._run(*args, **kwargs))
        self._set(Autotuner, run=lambda *args, **kwargs: self._tune(*args, **kwargs))
        self._set(triton.testing, do_bench=_once, do_bench_cudagraph=_once)
        self._set(triton.testing.Mark, run=lambda *args, **kwargs: self._sweep(*args, **kwargs))
        self._wrap(torch.testing._comparison, "not_close_error_metas", self._compare)
        self._wrap(triton.next_power_of_2, "fn", _next_power_of_2)

    def _sweep(self, mark: Any, /, *_: Any, **options: Any) -> None:
        """A `perf_report` is run at its first size only, since there is nothing to time or to plot."""
        extra = {name: value for name, value in options.items() if name not in _REPORTING}
        for each in mark.benchmarks if isinstance(mark.benchmarks, list | tuple) else [mark.benchmarks]:
            for first, line in product(each.x_vals[:1], each.line_vals):
                sizes = first if isinstance(first, list | tuple) else [first] * len(each.x_names)
                forward(
                    mark.fn, **dict(zip(each.x_names, sizes)), **{each.line_arg: line}, **each.args, **extra
                )
        self._launches.assume(f"the perf_report of {mark.fn.__name__} was run at its first size only")

    def _compare(self, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """`assert_close` passes for what a kernel would have computed."""
        values, given = self._device.values, tensors([args, kwargs])
        errors = original(*args, **kwargs)  # it reads the tensors, as it would on a GPU
        if not self._launches.count or not any(map(values.is_invented, given)):
            return errors
        values.seen("assert_close", given)
        return []

    def _driver(self) -> Any:
        device = self._device

        def properties(index: int) -> dict[str, int]:
            own = torch.cuda.get_device_properties(index)
            return {
                "multiprocessor_count": own.multi_processor_count,
                "max_shared_mem": own.shared_memory_per_block_optin,
                "max_num_regs": own.regs_per_multiprocessor,
                "warpSize": own.warp_size,
                **{"sm_clock_rate": 1_410_000, "mem_clock_rate": 1_215_000, "mem_bus_width": 5120},
            }

        return SimpleNamespace(
            get_current_target=lambda: self._compiler.target,
            get_current_device=lambda: device.index,
            set_current_device=torch.cuda.set_device,
            get_current_stream=lambda index=None: torch.cuda.current_stream(index).cuda_stream,
            get_device_capability=torch.cuda.get_device_capability,
            get_active_torch_device=lambda: torch.device("cuda", device.index),
            get_device_interface=lambda: torch.cuda,
            get_benchmarker=lambda: _once,
            get_empty_cache_for_benchmark=lambda: torch.empty(1, device="cuda"),
            clear_cache=nothing,
            launcher_cls=lambda *_: self._launches.unseen,
            utils=SimpleNamespace(
                get_device_properties=properties,
                load_binary=lambda *_: (None, None, _REGISTERS, 0, 1024),
            ),
        )

    def _run(self, function: Any, /, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> Any:
        for hook in function.pre_run_hooks:
            forward(hook, *args, **kwargs)
        variant = self._compiler.variant(function, args, kwargs)
        self._launches.compile(variant)
        options = {name: value for name, value in kwargs.items() if name not in function.arg_names}
        if not warmup:
            self._launch(variant, grid, args, kwargs, options)
        return _Compiled(self, variant, options)

    def _launch(self, variant: Variant, grid: Any, args: Any, kwargs: Any, options: dict[str, Any]) -> None:
        signature: inspect.Signature = variant.function.signature
        bound = signature.bind(*args, **{name: kwargs[name] for name in kwargs if name not in options})
        bound.apply_defaults()
        grid = forward(grid, bound.arguments) if callable(grid) else grid
        if not isinstance(grid, tuple | list) or not grid:
            refuse(TypeError(f"a grid is a tuple of up to three integers, not {grid!r}"))
        counts = [n if type(n) is Size else forward(_index, n) for n in (*grid, 1, 1)[:3]]
        self._launches.add(variant, counts, bound.arguments, options)

    def relaunch(
        self, variant: Variant, options: dict[str, Any], grid: Any, *args: Any, stream: Any = None
    ) -> None:
        """Launches what `warmup` or an earlier launch has returned."""
        if stream is not None:
            self._device.timeline.lose_track("a raw stream handle, as for a custom kernel, is not modelled")
        if self._compiler.variant(variant.function, args, options) is not variant:
            self._launches.doubt(
                f"{variant.function.__name__} is given arguments that it was not compiled for"
            )
        else:
            self._launch(variant, grid, args, {}, options)

    def invent(self) -> None:
        self._launches.assume(_INVENTED)

    def _tune(self, tuner: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Launches every configuration, as any may be the fastest on some GPU."""
        given, result = dict(zip(tuner.arg_names, args)), None
        tuner.nargs, configs = given, tuner.configs
        if len(configs) > 1 and tuner.early_config_prune:
            configs = forward(tuner.early_config_prune, configs, given, **kwargs)
        for config in configs:
            try:
                with self._scope():
                    if config.pre_hook:
                        forward(config.pre_hook, {**given, **kwargs, **config.all_kwargs()})
                    result = forward(tuner.fn.run, *args, **kwargs, **config.all_kwargs())
                tuner.best_config = config
            except CompileTimeAssertionFailure:  # the autotuner passes over these
                if result is None and config is configs[-1]:
                    raise
        tuner.nargs = None
        return result

    def _scope(self) -> AbstractContextManager[Any]:
        return self._launches.layouts.sizes.scope() if self._launches.layouts else nullcontext()


class _Compiled:
    """Stands for a `CompiledKernel`."""

    n_spills, _init_handles = 0, nothing

    def __init__(self, hooks: Hooks, variant: Variant, options: dict[str, Any]) -> None:
        self._hooks, self._variant, self._options = hooks, variant, options
        self.name = variant.function.__name__

    @property
    def n_regs(self) -> int:
        self._hooks.invent()
        return _REGISTERS

    @property
    def metadata(self) -> Any:
        self._hooks.invent()
        return SimpleNamespace(**asdict(self._variant.options), name=self.name, shared=_SHARED)

    def __getitem__(self, grid: Any) -> Callable[..., None]:
        return partial(self._hooks.relaunch, self._variant, self._options, grid)


def _index(number: Any) -> int:
    return int(range(number).stop)


def _once(fn: Callable[[], Any], *_: Any, quantiles: Any = None, **__: Any) -> Any:
    """For `do_bench`. One call shows all that the function launches."""
    forward(fn)
    return [1.0] * len(quantiles) if quantiles and len(quantiles) > 1 else 1.0


def _next_power_of_2(original: Callable[[Any], Any], n: Any) -> Any:
    return 1 << (n - 1).bit_length() if type(n) is Size and n > 0 else original(n)
