"""One launch of a GPU kernel as plain data: its IR, and what its launcher passes, as formulas of sizes.

Every variable in a term is a key of `Launch.sizes`, and is at least 1.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from ordain.model.terms import Formula, Term


@dataclass(frozen=True)
class Tensor:
    """A strided view of a storage. `strides`, `offset` and `capacity` count items of `item_size` bytes."""

    sizes: tuple[Term, ...]
    strides: tuple[Term, ...]
    offset: Term
    item_size: int
    storage: str
    """The name of the first argument in the same storage. Tensors of different storages share no memory."""
    capacity: Term
    """The length of the whole storage."""


@dataclass(frozen=True)
class Integer:
    """An integer or a truth value, as 0 or 1. The launch's conditions keep it within its type in the IR."""

    name: str
    value: Term


@dataclass(frozen=True)
class Pointer:
    """The address of a tensor's first element."""

    name: str
    tensor: Tensor


@dataclass(frozen=True)
class Descriptor:
    """A tensor descriptor made on the host: boxes from `tensor`'s first element, clipped to `shape`."""

    name: str
    tensor: Tensor
    shape: tuple[Term, ...]
    strides: tuple[Term, ...]
    block: tuple[int, ...]


@dataclass(frozen=True)
class Datum:
    """A value of which nothing is known, such as a float."""

    name: str


Argument = Integer | Pointer | Descriptor | Datum


@dataclass(frozen=True)
class Launch:
    kernel: str
    file: str
    line: int
    """Where the kernel is defined."""
    ttir: str | None = field(repr=False)
    """In MLIR's generic form, with locations, after inlining. A Gluon kernel has none."""
    ttgir: str = field(repr=False)
    arguments: tuple[Argument, ...]
    """One for each parameter of the entry function, in either IR. A compiled-in constant has none."""
    grid: tuple[Term, Term, Term]
    sizes: Mapping[str, int] = field(default_factory=dict)
    """The variables, each with its value in the run that was seen."""
    conditions: tuple[Formula, ...] = ()
    """What holds of the sizes at each such launch: its branches, asserts and constants."""
    specialisation: tuple[Formula, ...] = ()
    """What else holds where Triton picks this very TTGIR, such as `n % 16 == 0`. TTIR's meaning is the same
    without it."""
    assumptions: tuple[str, ...] = ()
    """The above in words, with what was fixed and why. Whoever joins the verdicts lists them."""
    constants: Mapping[str, str] = field(default_factory=dict)
    """What was compiled in, with `num_warps` and `num_stages`."""
    arch: int = 90
