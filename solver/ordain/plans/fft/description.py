"""`ordain.FFT`."""

from dataclasses import dataclass
from typing import ClassVar

from ordain.plans.description import Description
from ordain.plans.fft.planner import plan_fft
from ordain.plans.fft.transform import Transform
from ordain.plans.store import Built


@dataclass(frozen=True)
class FFT(Transform, Description):
    """`batch` transforms of rank 1 to 3. Axes are in NumPy's order, so the last is the contiguous one.

    Strides, distances and offsets count a side's own elements, real or complex; those left out are
    packed. An array type is "interleaved", "planar", "real", or a full name such as "hermitian_planar".
    The result is multiplied by `scale`: by default 1 forward and 1/N inverse, as in NumPy.
    A layout that cannot work raises an InputError with a `witness`.
    """

    _KIND: ClassVar[str] = "fft"

    def _build(self) -> Built:
        return Built(plan_fft(self), str(self))
