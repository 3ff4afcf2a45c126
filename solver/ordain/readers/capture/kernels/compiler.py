"""Triton's compiler, run up to TTGIR with no GPU. All that is private to it is here and in the hooks."""

from __future__ import annotations

import copy
import gc
import os
import re
import tempfile
import warnings
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from triton._C.libtriton import ir
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, CompilationError, make_backend
from triton.experimental.gluon._runtime import GluonASTSource
from triton.runtime import jit

from ordain.model.errors import Position
from ordain.model.progress import without_collection
from ordain.readers.capture.faults import KernelError, forward
from ordain.readers.capture.kernels.sizes import mapped, plain
from ordain.readers.capture.memory import without_functions

_WARP = 32


@dataclass
class _Address:
    """What Triton's binder needs of a tensor. An allocation is aligned, so its offset decides."""

    dtype: Any
    offset: int

    def data_ptr(self) -> int:
        return self.offset


def tensor_of(value: Any) -> torch.Tensor | None:
    base = value.base if isinstance(value, jit.TensorWrapper) else value
    return base if isinstance(base, torch.Tensor) else None


def is_descriptor(value: Any) -> bool:
    return type(value).__name__.startswith("TensorDescriptor")


def _concrete(value: Any) -> Any:
    if (tensor := tensor_of(value)) is not None:
        with without_functions():
            return _Address(value.dtype, tensor.storage_offset() * tensor.itemsize)
    if is_descriptor(value):
        value = copy.copy(value)
        vars(value).update(mapped(_concrete, vars(value)))
    return plain(value)


class Variant:
    """A kernel for one set of types, constants and options."""

    def __init__(self, function: Any, backend: Any, packed: tuple[Any, ...]) -> None:
        self.function, self._backend = function, backend
        self.options, self.signature, self.constants, self.attributes = packed
        self.is_gluon: bool = function.is_gluon()
        self.arch: int = backend.target.arch

    @property
    def position(self) -> Position:
        """Of its `def`."""
        function = self.function
        before = next(k for k, line in enumerate(function.raw_src) if re.match(r"\s*def\s", line))
        return Position(function.fn.__code__.co_filename, function.starting_line_number + before)

    @cached_property
    def ttir(self) -> str | None:
        module = self._module
        return None if self.is_gluon else _generic(module)

    @cached_property
    def ttgir(self) -> str:
        _ = self.ttir  # the passes change the module in place
        return _generic(forward(self._stages["ttgir"], self._module, {}))

    @cached_property
    def _stages(self) -> dict[str, Any]:
        stages: dict[str, Any] = {}
        self._backend.add_stages(stages, self.options, self._source.language)
        return stages

    @cached_property
    def _source(self) -> Any:
        kind = GluonASTSource if self.is_gluon else ASTSource
        return kind(self.function, self.signature, self.constants, self.attributes)

    @cached_property
    def _module(self) -> Any:
        backend, context = self._backend, ir.context()
        ir.load_dialects(context)
        backend.load_dialects(context)
        helpers = backend.get_codegen_implementation(self.options), backend.get_module_map()
        with without_collection():
            module = forward(self._source.make_ir, backend.target, self.options, *helpers, context)
            gc.collect(
                0
            )  # the generator's cycles hold a copy of the globals, and so keep freed tensors alive
        return module if self.is_gluon else forward(self._stages["ttir"], module, {})

    def refusal(self, error: Exception) -> KernelError:
        """Triton's message, at the kernel's line."""
        position, cause = self.position, error
        if isinstance(error, CompilationError):
            position = position._replace(line=position.line + getattr(error.node, "lineno", 1) - 1)
        while isinstance(cause, CompilationError) and cause.__cause__:
            cause = cause.__cause__
        message = getattr(cause, "error_message", None) or str(cause) or type(cause).__name__
        return KernelError(
            f"Triton cannot compile {self.function.__name__} for sm_{self.arch}: {message}", position
        )


def _generic(module: Any) -> str:
    """A module is printed in the generic form once it fails verification, so a copy is made to."""
    with tempfile.TemporaryDirectory() as folder:
        with open(path := os.path.join(folder, "kernel.mlir"), "w", encoding="utf-8") as file:
            file.write(module.str())
        twin = ir.parse_mlir_module(path, module.context)
    twin.set_attr("generic", ir.builder(module.context).get_int32_attr(1))
    return twin.str()


class Compiler:
    """It leaves Triton's own caches alone, which a real launch may use after the capture."""

    def __init__(self, arch: int) -> None:
        self.target = GPUTarget("cuda", arch, _WARP)
        self._backend = make_backend(self.target)
        self._binders: dict[int, tuple[Any, Any, dict[Any, str]]] = {}
        self._variants: dict[tuple[int, str], Variant] = {}

    def variant(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Variant:
        if id(function) not in self._binders:
            binder = jit.create_function_from_signature(function.signature, function.params, self._backend)
            self._binders[id(function)] = function, binder, {}
        _, binder, keys = self._binders[id(function)]
        args, kwargs = mapped(_concrete, (args, {"debug": function.debug, **kwargs}))
        bound, specialisation, options = forward(binder, *args, **kwargs)
        key = id(function), forward(jit.compute_cache_key, keys, specialisation, options)
        if key not in self._variants:
            with warnings.catch_warnings(action="ignore"):  # about the arithmetic of code that is never made
                packed = forward(function._pack_args, self._backend, kwargs, bound, specialisation, options)
            self._variants[key] = Variant(function, self._backend, packed)
        return self._variants[key]
