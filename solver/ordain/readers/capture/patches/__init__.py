"""Everything that a capture replaces in PyTorch, and puts back.

The replacements go beneath PyTorch's own functions and into its own classes, so a name that was imported
before the capture, or during it, means the right thing at all times.
"""

from __future__ import annotations

from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import torch

from ordain.readers.capture import sums
from ordain.readers.capture.device import Device
from ordain.readers.capture.dispatch import Operators
from ordain.readers.capture.faults import Faults
from ordain.readers.capture.functions import intercepting
from ordain.readers.capture.patches.compiler import Compiler
from ordain.readers.capture.patches.cuda import Cuda
from ordain.readers.capture.patches.graphs import Graphs
from ordain.readers.capture.patches.handovers import Handovers
from ordain.readers.capture.patches.library import Library
from ordain.readers.capture.patches.peers import Peers
from ordain.readers.capture.patches.storages import Storages
from ordain.readers.capture.patches.threads import Threads
from ordain.readers.capture.patches.triton import Triton
from ordain.readers.capture.patches.unlaunched import Unlaunched
from ordain.readers.capture.patches.unmodelled import Unmodelled
from ordain.readers.capture.streams import Streams

if TYPE_CHECKING:
    from ordain.readers.capture.kernels.launches import Launches


def patch(device: Device, undo: ExitStack, symbolic: bool = False) -> Launches | None:
    sums.unshared()  # it runs a backward pass, so it is measured before anything is replaced
    streams = Streams(device)
    Faults.active = device.faults
    undo.callback(setattr, Faults, "active", None)
    Cuda(streams, undo).apply()
    Library(streams, undo).apply()
    Peers(streams, undo).apply()
    Storages(streams, undo).apply()
    Unmodelled(streams, undo).apply()
    Unlaunched(streams, undo).apply()
    Graphs(streams, undo).apply()
    Threads(streams, undo).apply()
    Handovers(streams, undo).apply()
    Compiler(streams, undo).apply()
    launches = Triton(streams, undo).apply(symbolic)
    Operators.intercepting = intercepting
    undo.enter_context(intercepting(device))
    undo.enter_context(Operators(device))
    undo.callback(_restore_default_device, getattr(torch._GLOBAL_DEVICE_CONTEXT, "device_context", None))
    return launches


def _restore_default_device(context: Any) -> None:
    if getattr(torch._GLOBAL_DEVICE_CONTEXT, "device_context", None) is not context:
        torch.set_default_device(context and context.device)
