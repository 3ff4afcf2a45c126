"""The operations on shared memory, tensor memory and barriers, as steps."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from ordain.model import terms
from ordain.model.program import Array, Mode, Place
from ordain.model.sync import Sync
from ordain.model.terms import Formula, Term
from ordain.readers.kernels.ir import place
from ordain.readers.mlir.syntax.tree import Operation, Value
from ordain.readers.rings.lifetimes import Lifetimes
from ordain.readers.rings.steps import Fault, Script
from ordain.readers.rings.views import Buffer, NotModelledError, View, bytes_of, is_memdesc, line_of, shape_of

_COPIES, _DOTS, _STORES, _TENSOR_CORE = "cp_async", "wgmma", "tma_store", "tcgen05"
_ACROSS_CLUSTERS = ("multicast", "two_ctas", "multicastCTA", "fromCTA")
_MOST_PENDING = 32
_WARP_GROUP = 4
_Touch = tuple[Mode, View]


class Memory:
    """An operation's descriptors and predicates are told by their types, in the order of its .td file."""

    def __init__(self, script: Script, values: dict[Value, Any]) -> None:
        self._script, self._values = script, values
        self.lifetimes = Lifetimes(script)
        self._numbers: dict[Operation, int] = {}
        self._groups: dict[str, Place] = {}

    def run(self, op: Operation) -> None:
        if any(op.attributes.get(name) for name in _ACROSS_CLUSTERS):
            raise NotModelledError(op, "across a cluster is not modelled")
        OPERATIONS[op.name](self, op)

    def _views(self, op: Operation, count: int, operands: Sequence[Value] | None = None) -> list[View]:
        """The first so many."""
        found = [value for value in (op.operands if operands is None else operands) if is_memdesc(value)]
        op.expect(len(found) >= count, f"{count} memory descriptors")
        if not all(isinstance(self._values.get(value), View) for value in found[:count]):
            raise NotModelledError(op, "on a descriptor that is not followed to its buffer is not modelled")
        return [self._values[value] for value in found[:count]]

    def _predicate(self, op: Operation) -> Formula:
        return terms.conj(*(self._values[value] for value in op.operands if value.type == "i1"))

    def _integer(self, op: Operation) -> Term:
        op.expect([value.type for value in op.operands[1:2]] == ["i32"], "an i32 as its second operand")
        return self._values[op.operands[1]]

    def _group(self, name: str) -> Place:
        if name not in self._groups:
            role: Any = "ordered" * (name == _TENSOR_CORE)
            self._groups[name] = Place(self._script.declare(Array(name, (), "group", role)))
        return self._groups[name]

    def _check(self, op: Operation, when: Formula, views: Sequence[View]) -> Formula:
        """Gives the case in which the views are in their buffers."""
        inside = terms.conj(*(view.is_inside for view in views))
        fault = Fault("out_of_bounds", "uses a slot that its buffer does not have")
        self._script.issue(op, terms.conj(when, terms.negate(inside)), fault=fault)
        return terms.conj(when, inside)

    def _touch(self, op: Operation, touches: Sequence[_Touch], when: Formula = True, group: str = "") -> None:
        when = self._check(op, when, [view for _, view in touches])
        for _, view in touches:
            self.lifetimes.use(view, op, when)
        sync = Sync("", group=self._group(group)) if group else None
        self._script.issue(op, when, touches=tuple(touches), sync=sync)

    def _signal(
        self, op: Operation, barrier: View, when: Formula, sync: Sync[Place], touches: Sequence[_Touch] = ()
    ) -> None:
        """What is asynchronous uses the barrier's memory until it ends, so that it can race with its end."""
        when = self._check(op, when, [barrier, *(view for _, view in touches)])
        for _, view in touches:
            self.lifetimes.use(view, op, when)
        held = (*touches, ("read", barrier)) if sync.is_asynchronous else ()
        for target, holds in self.lifetimes.barriers(barrier, op, when):
            self._script.issue(op, holds, touches=held, sync=sync._replace(target=target))

    # Buffers and views

    def _alloc(self, op: Operation) -> None:
        op.expect(op.results, "a result")
        script, shape = self._script, shape_of(op.results[0], op)
        if op not in self._numbers:
            name, kind = op.results[0].name[1:], "tmem" if "tmem" in op.name else "smem"
            name = name if name.isidentifier() else f"{kind}_line{place(op).line}"
            self._numbers[op] = len(script.buffers)
            script.buffers.append(Buffer(script.unused(name), shape))
        self._values[op.results[0]] = view = View.of(self._numbers[op], shape)
        self.lifetimes.allocate(self._numbers[op], op)
        if op.operands:
            self._touch(op, [("write", view)])

    def _dealloc(self, op: Operation) -> None:
        (view,) = self._views(op, 1)
        self._script.issue(op, self._check(op, True, [view]), touches=(("write", view),))
        if view.extents == view.whole:
            self.lifetimes.free(view, op)

    def _view(self, op: Operation) -> None:
        (view,), name = self._views(op, 1), op.name.rpartition("_")[2]
        op.expect(len(op.results) == 1, "one result")
        old, new = shape_of(op.operands[0], op), shape_of(op.results[0], op)
        if name == "index":
            if not old or old[1:] != new:
                raise NotModelledError(op, "of this shape is not modelled")
            whole = view.axes[0] is not None and old[0] == view.whole[view.axes[0]]
            if not whole and (index := self._integer(op)) not in range(old[0]):
                beyond = terms.disj(terms.lt(index, 0), terms.le(old[0], index))
                self._script.issue(op, beyond, fault=Fault("", "may leave the slice that it indexes"))
            view = view.sliced(0, self._integer(op), 1, op)
            view = replace(view, axes=view.axes[1:])
        elif name == "subslice":
            if op.name == "ttng.tmem_subslice":  # before `dim`, it was always the last axis
                axis = op.attributes.get("dim", len(old) - 1)
                start = op.attribute("offset" if "offset" in op.attributes else "N", int)
                offsets = [start * (k == axis) for k in range(len(old))]
            else:
                offsets = op.integers("offsets")
            fits = all(0 <= at <= a - b for at, a, b in zip(offsets, old, new))
            if not (fits and len(old) == len(new) == len(offsets)):
                raise NotModelledError(op, "of this shape is not modelled")
            for axis in (k for k in range(len(old)) if old[k] != new[k]):
                view = view.sliced(axis, offsets[axis], new[axis], op)
        elif name == "trans":
            order = op.integers("order")
            op.expect(sorted(order) == list(range(len(new))) and len(old) == len(new), "an order of its axes")
            view = replace(view, axes=tuple(view.axes[k] for k in order))
        else:
            view = view.reshaped(old, new)
        self._values[op.results[0]] = view

    # Synchronous accesses

    def _load(self, op: Operation) -> None:
        self._touch(op, [("read", self._views(op, 1)[0])])

    def _store(self, op: Operation) -> None:
        self._touch(
            op, [("write", self._views(op, 1)[0])], op.name != "ttng.tmem_store" or self._predicate(op)
        )

    def _scattered(self, op: Operation) -> None:
        self._script.doubts.append(f"{line_of(op)}: {op.name} is taken to touch all of its descriptor")
        self._script.assumptions.append(f"{line_of(op)}: the indices of {op.name} are within its descriptor")
        self._touch(op, [("read" if op.name == "ttg.local_gather" else "write", self._views(op, 1)[0])])

    # Groups

    def _copy(self, op: Operation) -> None:
        """A lane that is masked off is filled with zeros, so the mask spares nothing."""
        self._touch(op, [("write", self._views(op, 1)[0])], group=_COPIES)

    def _commit(self, op: Operation, group: str = _COPIES) -> None:
        self._script.issue(op, sync=Sync("commit", group=self._group(group)))

    def _pending(self, op: Operation, group: str, count: int) -> None:
        op.expect(count >= 0, "a count that is not negative")
        if count > _MOST_PENDING:
            raise NotModelledError(op, f"with over {_MOST_PENDING} pending is not modelled")
        self._script.issue(op, sync=Sync("pending", None, (count,), self._group(group)))

    def _copy_wait(self, op: Operation) -> None:
        self._pending(op, _COPIES, op.attribute("num", int))

    def _dot(self, op: Operation) -> None:
        """A synchronous one waits for all, its elders too."""
        views = self._views(op, max(1, sum(map(is_memdesc, op.operands))))
        self._touch(op, [("read", view) for view in views], group=_DOTS)
        self._commit(op, _DOTS)
        if not op.attributes.get("isAsync"):
            self._pending(op, _DOTS, 0)

    def _dot_wait(self, op: Operation) -> None:
        op.expect(len(op.operands) == len(op.results), "a result for each operand")
        self._values.update({new: self._values.get(old) for old, new in zip(op.operands, op.results)})
        if op.attributes.get("warpGroupLocal") and self._script.at.warps != _WARP_GROUP:
            self._script.doubts.append(f"{line_of(op)}: a warpGroupLocal wait is taken to order nothing")
        else:
            self._pending(op, _DOTS, op.attribute("pendings", int))

    def _tma_store(self, op: Operation) -> None:
        self._touch(op, [("read", self._views(op, 1)[0])], group=_STORES)
        self._commit(op, _STORES)

    def _tma_store_wait(self, op: Operation) -> None:
        self._pending(op, _STORES, op.attribute("pendings", int))

    # Barriers

    def _init(self, op: Operation) -> None:
        (view,), arrivals = self._views(op, 1), op.attribute("count", int)
        op.expect(arrivals >= 1, "a count of at least 1")
        when = self._check(op, True, [view])
        self.lifetimes.use(view, op, when)
        if self.lifetimes.initialise(view, arrivals, op):
            self._script.issue(op, when, touches=(("write", view),))

    def _inval(self, op: Operation) -> None:
        (view,) = self._views(op, 1)
        self._script.issue(op, self._check(op, True, [view]), touches=(("write", view),))
        self.lifetimes.invalidate(view, op)

    def _arrive(self, op: Operation) -> None:
        expects = op.name == "ttng.barrier_expect"
        values = (1, op.attribute("size", int)) if expects else (op.attribute("count", int), 0)
        op.expect(values[0] >= 1 and values[1] >= 0, "a positive count or size")
        self._signal(op, self._views(op, 1)[0], self._predicate(op), Sync("arrive", None, values))

    def _wait(self, op: Operation) -> None:
        parity, when = self._integer(op), self._predicate(op)
        source = op.operands[1].definition
        if source and source.name == "arith.extsi" and source.operands[0].type == "i1":
            parity = terms.sub(0, parity)  # the compiler's own phase on sm90, of which the low bit counts
        valid = terms.conj(terms.le(0, parity), terms.le(parity, 1))
        fault = Fault("", "may get a phase other than 0 or 1")
        self._script.issue(op, terms.conj(when, terms.negate(valid)), fault=fault)
        self._signal(op, self._views(op, 1)[0], terms.conj(when, valid), Sync("parity", None, (parity,)))

    def _tma_load(self, op: Operation) -> None:
        barrier, tile = self._views(op, 2)
        nbytes = bytes_of([value for value in op.operands if is_memdesc(value)][1], op)
        op.expect(nbytes, "a tile that is not empty")
        self._signal(op, barrier, self._predicate(op), Sync("signal", None, (0, -nbytes)), [("write", tile)])

    # The fifth-generation tensor core

    def _mma(self, op: Operation) -> None:
        """It is asynchronous even without `is_async`: its PTX has no wait. `pred` guards its commits too."""
        *inputs, _, pred, barriers, preds = op.segments(10 if op.name.endswith("scaled") else 8)
        operands = [value for each in inputs for value in each]
        fits = (
            len(pred) == 1
            and len(barriers) == len(preds)
            and {value.type for value in (*pred, *preds)} == {"i1"}
        )
        op.expect(fits, "a predicate, and one for each barrier")
        views, when = self._views(op, len(inputs) - 1, operands), self._values[pred[0]]
        touches: list[_Touch] = [("write" if k == 2 else "read", view) for k, view in enumerate(views)]
        self._touch(op, touches, when, _TENSOR_CORE)
        for barrier, wanted in zip(self._views(op, len(barriers), barriers), preds):
            self._drained(op, barrier, terms.conj(when, self._values[wanted]))

    def _tmem_copy(self, op: Operation) -> None:
        source, target, *barriers = self._views(op, max(2, len(op.operands)))
        self._touch(op, [("read", source), ("write", target)], group=_TENSOR_CORE)
        for barrier in barriers:
            self._drained(op, barrier, True)

    def _mma_commit(self, op: Operation) -> None:
        self._drained(op, self._views(op, 1)[0], self._predicate(op))

    def _drained(self, op: Operation, barrier: View, when: Formula) -> None:
        self._signal(op, barrier, when, Sync("arrive", None, (1, 0), self._group(_TENSOR_CORE)))


_NAMES: dict[Callable[[Memory, Operation], None], str] = {
    Memory._alloc: "ttg.local_alloc ttng.tmem_alloc",
    Memory._dealloc: "ttg.local_dealloc",
    Memory._view: """ttg.memdesc_index ttg.memdesc_subslice ttg.memdesc_trans ttg.memdesc_reshape
        ttng.tmem_subslice""",
    Memory._load: "ttg.local_load ttng.tmem_load",
    Memory._store: "ttg.local_store ttng.tmem_store",
    Memory._scattered: "ttg.local_gather ttg.local_scatter ttg.local_atomic_scatter_rmw",
    Memory._copy: "ttg.async_copy_global_to_local",
    Memory._commit: "ttg.async_commit_group",
    Memory._copy_wait: "ttg.async_wait",
    Memory._dot: "ttng.warp_group_dot",
    Memory._dot_wait: "ttng.warp_group_dot_wait",
    Memory._tma_store: "ttng.async_tma_copy_local_to_global ttng.async_tma_reduce ttng.async_tma_scatter",
    Memory._tma_store_wait: "ttng.async_tma_store_wait",
    Memory._init: "ttng.init_barrier",
    Memory._inval: "ttng.inval_barrier",
    Memory._arrive: "ttng.arrive_barrier ttng.barrier_expect",
    Memory._wait: "ttng.wait_barrier",
    Memory._tma_load: "ttng.async_tma_copy_global_to_local ttng.async_tma_gather",
    Memory._mma: "ttng.tc_gen5_mma ttng.tc_gen5_mma_scaled",
    Memory._tmem_copy: "ttng.tmem_copy",
    Memory._mma_commit: "ttng.tc_gen5_commit",
}
OPERATIONS = {name: run for run, names in _NAMES.items() for name in names.split()}
