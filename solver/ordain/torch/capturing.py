"""`with ordain.torch.capture() as trace:`"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import replace
from typing import TYPE_CHECKING

from ordain.api.trace import Trace
from ordain.model.trace import TraceData
from ordain.readers.capture.advice import Advice

if TYPE_CHECKING:
    from ordain.readers.capture.session import Session


class _Captured(Trace):
    """Filled when the capture ends, as a later step can change the cells and names of an earlier one."""

    _session: Session | None = None
    _advice: Advice | None = None

    @property
    def _data(self) -> TraceData:
        builder, advice = self._builder, self._advice
        if self._session:
            builder = deepcopy(builder)
            advice = self._session.fill(builder)
        return replace(builder.build(), advise=advice)


@contextmanager
def capture(name: str = "", meta: bool = False) -> Iterator[Trace]:
    """Runs the enclosed PyTorch code on the CPU as if it had GPUs, and gives the trace of its CUDA work.

    `ordain.check(trace)` judges the trace, which covers the sizes and the path of this run only. What
    cannot be modelled, and an exception, keep that verdict from being `proved`. With `meta`, large tensors
    take no memory and their kernels are not run; the verdict lists where the code met an invented value.
    """
    from ordain.readers.capture.session import Session

    trace, session = _Captured(name), Session()
    trace._session, session.device.meta = session, meta
    try:
        with session.running():
            yield trace
    finally:
        trace._advice, trace._session = session.fill(trace._builder), None
