"""PyTorch's fake tensors and symbolic shapes, for one call at a time."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import sympy
import torch
from torch._dynamo.source import ConstantSource
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._sympy.numbers import int_oo

from ordain.readers.capture.kernels.sizes import Expr, Sizes
from ordain.readers.capture.memory import without_functions


class Fakes:
    """Each call has an environment of its own, so that what PyTorch concludes there changes no other."""

    def __init__(self, sizes: Sizes) -> None:
        self._sizes, self._environment = sizes, ShapeEnv(specialize_zero_one=False)
        self._symbols: dict[Expr, Expr] = {}

    @contextmanager
    def running(self) -> Iterator[None]:
        quiet = logging.root.manager.disable
        logging.disable()
        try:
            with (
                without_functions(),
                _disable_current_modes(),
                torch.no_grad(),
                FakeTensorMode(shape_env=self._environment, allow_fallback_kernels=False),
            ):
                yield
        finally:
            logging.disable(quiet)

    def integer(self, expr: Expr) -> Any:
        environment, value = self._environment, self._sizes.value
        for symbol in sorted(expr.free_symbols - self._symbols.keys(), key=str):
            own = environment.create_symbol(value(symbol), ConstantSource(symbol.name), DimDynamic.DYNAMIC)
            environment.constrain_symbol_range(own, 1, int_oo)
            self._symbols[symbol] = own
        return environment.create_symintnode(expr.xreplace(self._symbols), hint=value(expr))

    def formula(self, number: Any) -> Expr:
        return self._back(number.node._expr) if isinstance(number, torch.SymInt) else sympy.Integer(number)

    def guards(self) -> list[Expr]:
        return [self._back(guard.expr) for guard in self._environment.guards]

    def _back(self, expr: Expr) -> Expr:
        """It raises for a symbol that PyTorch has made, as for a size that depends on data."""
        ours = {own: symbol for symbol, own in self._symbols.items()}
        return expr.xreplace({own: ours[own] for own in expr.free_symbols})
