"""The kernels with rings that the tests and the campaign share, each with how it is compiled."""

from functools import cache

from kernels import handwritten, pipelined
from kernels.compiling import compiled
from ordain.readers.rings.reader import Kernel

PLAIN, SPLIT = {"SPLIT": False}, {"SPLIT": True}
PIPELINED = {
    **{f"matmul-{arch}": (pipelined.matmul, arch, {}) for arch in (80, 90, 100)},
    **{f"attention-{arch}": (pipelined.attention, arch, {}) for arch in (80, 90, 100)},
    "rows-80": (pipelined.rows, 80, {"TILE": 1024}),
    "ragged-90": (pipelined.ragged, 90, {}),
    "tma-90": (pipelined.matmul_tma, 90, PLAIN),
    "tma-100": (pipelined.matmul_tma, 100, PLAIN),
    "tma-100-split": (pipelined.matmul_tma, 100, SPLIT),
    "attention-tma-90": (pipelined.attention_tma, 90, {"stages": 2, **PLAIN}),
    "attention-tma-100": (pipelined.attention_tma, 100, {"stages": 2, **PLAIN}),
    "attention-tma-100-split": (pipelined.attention_tma, 100, {"stages": 2, **SPLIT}),
    "nested-80": (pipelined.persistent, 80, {"FLAT": False}),
    "flat-100": (pipelined.persistent, 100, {"FLAT": True}),
    "nested-tma-90": (pipelined.persistent_tma, 90, {"FLAT": False, **PLAIN}),
    "nested-tma-100": (pipelined.persistent_tma, 100, {"FLAT": False, **PLAIN}),
    "nested-tma-100-split": (pipelined.persistent_tma, 100, {"FLAT": False, **SPLIT}),
    "flat-tma-90": (pipelined.persistent_tma, 90, {"FLAT": True, **PLAIN}),
    "flat-tma-100": (pipelined.persistent_tma, 100, {"FLAT": True, **PLAIN}),
    "flat-tma-100-split": (pipelined.persistent_tma, 100, {"FLAT": True, **SPLIT}),
}
HANDWRITTEN = ("copies", "swapped", "halves", "stores", "dots", "segments", "pairs", "tensor_core")


@cache
def text_of(name, fault=0):
    if name in PIPELINED:
        function, arch, options = PIPELINED[name]
        return compiled(function, arch, **options)
    return compiled(getattr(handwritten, name), 100 if name == "tensor_core" else 90, FAULT=fault)


def kernel_of(name, fault=0):
    return Kernel.parsed(text_of(name, fault), f"{name}.ttgir")
