"""Strided windows on memory, and whether they overlap."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from typing import Any

from ordain.model.errors import InputError
from ordain.regions.diophantine import Unknown, solve
from ordain.regions.foreign import check_rank
from ordain.regions.frame import concrete, scalars
from ordain.regions.region import Region

Index = tuple[int, ...]


@dataclass(frozen=True, init=False)
class View:
    """The element at an index covers `itemsize` addresses, from `offset + sum(index * strides)` on.

    With the default item size, addresses are cells. `View(array)` takes a NumPy array or a torch tensor,
    and counts in bytes. Strides may be negative or zero, and default to row-major order.
    """

    shape: Index
    strides: Index
    offset: int
    itemsize: int
    _memory: Hashable = field(repr=False)
    """Which address space; None is any."""
    _owner: Any = field(repr=False, compare=False)
    """Kept alive, or its addresses might be given to another array."""

    def __init__(
        self, shape: Any, strides: Iterable[int] | None = None, offset: int = 0, itemsize: int = 1
    ) -> None:
        memory = owner = None
        if strides is None and _is_array(shape):
            if (offset, itemsize) != (0, 1):
                raise InputError("a view of an array takes its offset and item size from the array")
            owner = shape
            shape, strides, offset, itemsize, memory = _layout(owner)
        shape, (offset, itemsize) = scalars(shape, "a shape"), scalars((offset, itemsize), "a view")
        if strides is None:
            strides, step = [], itemsize
            for extent in reversed(shape):
                strides, step = [step, *strides], step * extent
        strides = scalars(strides, "strides")
        check_rank(len(shape))
        if not concrete(*shape, *strides, offset, itemsize):
            raise InputError(
                f"a view takes integers, not the shape {shape}, strides {strides} and offset {offset}"
            )
        if len(shape) != len(strides):
            raise InputError(
                f"the shape {shape} has rank {len(shape)}, and the strides {strides} have {len(strides)}"
            )
        if min(shape, default=0) < 0 or itemsize < 1:
            raise InputError(f"a view cannot have the shape {shape} with the item size {itemsize}")
        vars(self).update(
            shape=shape, strides=strides, offset=offset, itemsize=itemsize, _memory=memory, _owner=owner
        )

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_owner": None}

    def region(self) -> Region:
        """The addresses that it covers, as a region of rank 1."""
        names = [f"i{k}" for k in range(len(self.shape) + 1)]
        address = " + ".join(f"{stride}*{name}" for stride, name in zip((*self.strides, 1), names))
        bounds = " and ".join(f"0 <= {name} < {n}" for name, n in zip(names, (*self.shape, self.itemsize)))
        return Region.from_isl(
            f"{{ [a] : exists {', '.join(names)} : a = {self.offset} + {address} and {bounds} }}"
        )

    def overlaps(self, other: Any) -> bool:
        """Whether the two share an address. `other` is a view, an array or a tensor."""
        return self.overlap_witness(other) is not None

    def self_overlaps(self) -> bool:
        """Whether two of its elements share an address."""
        return self.self_overlap_witness() is not None

    def overlap_witness(self, other: Any) -> tuple[Index, Index] | None:
        """An index of this view and one of `other` whose elements share an address, or None."""
        if not isinstance(other, View) and not _is_array(other):
            raise InputError(f"expected a View, an array or a tensor, not {other!r}")
        other = other if isinstance(other, View) else View(other)
        if len({self._memory, other._memory} - {None}) > 1:
            return None
        unknowns = [
            *(Unknown(stride, 0, n - 1) for n, stride in zip(self.shape, self.strides)),
            *(Unknown(-stride, 0, n - 1) for n, stride in zip(other.shape, other.strides)),
            Unknown(1, 1 - other.itemsize, self.itemsize - 1),
        ]
        values, rank = solve(unknowns, other.offset - self.offset), len(self.shape)
        return None if values is None else (tuple(values[:rank]), tuple(values[rank:-1]))

    def self_overlap_witness(self) -> tuple[Index, Index] | None:
        """Two different indexes whose elements share an address, or None."""
        # Their difference has a last axis, by stride, on which it is not zero; by symmetry it is positive.
        unknowns = [Unknown(stride, 0, min(0, n - 1)) for n, stride in zip(self.shape, self.strides)]
        for axis in sorted(range(len(unknowns)), key=lambda k: abs(self.strides[k])):
            stride, last = self.strides[axis], self.shape[axis] - 1
            unknowns[axis] = Unknown(stride, 1, last)
            if values := solve([*unknowns, Unknown(1, 1 - self.itemsize, self.itemsize - 1)], 0):
                first, second = sorted(tuple(max(0, sign * x) for x in values[:-1]) for sign in (1, -1))
                return first, second
            unknowns[axis] = Unknown(stride, -last, last)
        return None


def _is_array(value: Any) -> bool:
    """A NumPy scalar is none: it has no lasting address."""
    return hasattr(value, "untyped_storage") or hasattr(value, "ctypes")


def _layout(array: Any) -> tuple[Index, Index, int, int, Hashable]:
    if not hasattr(array, "untyped_storage"):
        return array.shape, array.strides, array.__array_interface__["data"][0], array.itemsize, "cpu"
    if str(array.layout) != "torch.strided" or array.is_nested:
        raise InputError("a view needs a tensor with strides, and this one is sparse or nested")
    size, storage = array.element_size(), array.untyped_storage()
    # A meta or fake tensor has no address: only views of one storage can meet.
    start, memory = (
        (0, storage._cdata) if storage.device.type == "meta" else (storage.data_ptr(), str(array.device))
    )
    strides = tuple(size * stride for stride in array.stride())
    return tuple(array.shape), strides, start + size * array.storage_offset(), size, memory
