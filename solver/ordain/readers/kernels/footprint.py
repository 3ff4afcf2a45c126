"""Walks a launch's kernel once, for any program of its grid, and lists its accesses to global memory."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, reduce
from graphlib import CycleError, TopologicalSorter
from itertools import count

from ordain.model import terms
from ordain.model.errors import UndecidedError
from ordain.model.grid import PROGRAM, Access, Cell, Computed, Footprint, Use, bound, datum
from ordain.model.launch import Argument, Descriptor, Integer, Launch, Pointer
from ordain.model.terms import Formula, Op, Opaque, Term, Var, conj, le, lt
from ordain.readers.kernels import arith, ir, lanes, spin_locks
from ordain.readers.kernels.assertions import Assertion, restricted
from ordain.readers.kernels.frames import Frame
from ordain.readers.kernels.global_ops import Touch, is_harmless, not_modelled, touch
from ordain.readers.kernels.induction import Induction
from ordain.readers.kernels.lanes import Index, Lane, Lanes, plain, uses_of
from ordain.readers.mlir.integers import ceiling
from ordain.readers.mlir.syntax.tree import Block, Operation, Symbol, Value

Implies = Callable[[Formula, Formula], bool]
"""Whether one formula is shown to give another, at all of the launch's sizes."""

_Edge = tuple[Frame, list[Lanes]]
_MAX_OPERATIONS = 200_000
_HINTS = frozenset(("tt.divisibility", "tt.contiguity", "tt.constancy"))


def footprint(launch: Launch, implies: Implies) -> Footprint:
    """Raises UndecidedError for a kernel that is too large, or whose branches form a cycle."""
    module = ir.parse(launch.ttir or launch.ttgir, launch.kernel)
    walk = _Walk(launch, ir.functions(module), implies)
    try:
        walk.kernel(ir.entry(module))
    except RecursionError:
        raise UndecidedError("the kernel's expressions or calls nest too deeply") from None
    hinted = (op for op in module.walk() if op.name != "tt.func" and not _HINTS.isdisjoint(op.attributes))
    walk.found.hints = sorted({ir.place(op).line for op in hinted})
    walk.found.accesses = restricted(walk.found.accesses, walk.assertions)
    return walk.found


def _everywhere(lane: Lane) -> Lanes:
    return lambda _: lane


class _Walk:
    def __init__(self, launch: Launch, functions: dict[str, Operation], implies: Implies) -> None:
        self.found = Footprint()
        self.assertions: list[Assertion] = []
        self._launch, self._functions, self._implies = launch, functions, implies
        self._names = (Var(f"turn.{number}") for number in count())
        self._ranges: dict[str, Formula] = {}
        self._locking: set[Operation] = set()
        self._locks: list[object] = []
        self._steps = count()

    def kernel(self, function: Operation) -> None:
        parameters = function.regions[0][0].arguments
        given = zip(parameters, self._launch.arguments, strict=True)
        values = [_everywhere(_argument(function, number, *each)) for number, each in enumerate(given)]
        inside = (conj(le(0, at), lt(at, extent)) for at, extent in zip(PROGRAM, self._launch.grid))
        self._region(function, function.regions[0], Frame(domain=conj(*inside)).binding(parameters, values))

    def _sure(self, frame: Frame, claim: Formula) -> bool:
        ranges = (self._ranges.get(name, True) for name in sorted(terms.variables(claim)))
        return self._implies(conj(bound(frame.domain, True), *ranges), bound(claim, False))

    def _region(self, owner: Operation, blocks: Sequence[Block], frame: Frame) -> list[Lanes]:
        """Gives the values that the region ends with."""
        if len(blocks) == 1:
            self._block(blocks[0], frame)
            return frame.each(blocks[0].operations[-1].operands)
        labelled = {block.label: block for block in blocks}
        try:
            graph = {label: block.operations[-1].successors for label, block in labelled.items()}
            order = list(TopologicalSorter(graph).static_order())[::-1]
        except CycleError:
            raise UndecidedError(f"the branches at line {ir.place(owner).line} form a cycle") from None
        edges: dict[str | None, list[_Edge]] = defaultdict(list, {blocks[0].label: [(frame, [])]})
        for block in (labelled[label] for label in order if edges[label]):
            incoming, end = edges[block.label], block.operations[-1]
            if block is not blocks[0]:
                frame.values.update(zip(block.arguments, _merged(end, incoming, block.arguments)))
            inner = self._block(block, _joined(frame, [each for each, _ in incoming]))
            for side, (label, given) in enumerate(ir.jumps(end)):
                taken = _branch(end, inner, side) if end.name == "cf.cond_br" else inner
                edges[label].append((taken, inner.each(given)))
            edges[None] += [] if end.successors else [(inner, inner.each(end.operands))]
        last = next(block.operations[-1] for block in blocks if not block.operations[-1].successors)
        return _merged(last, edges[None], last.operands)

    def _block(self, block: Block, frame: Frame) -> Frame:
        section = None
        for number, op in enumerate(block.operations):
            if next(self._steps) > _MAX_OPERATIONS:
                raise UndecidedError("the kernel is too large")
            if op.name == "scf.while" and not frame.lock and (held := self._acquire(block, number, frame)):
                section, frame = held
                continue
            if section and op is section.release:
                section, frame = None, replace(frame, lock=None)
            if op.name in ("llvm.intr.assume", "tt.assert"):
                frame = self._assumed(op, frame)
            frame.values.update(zip(op.results, self._operation(op, frame), strict=True))
        return frame

    def _operation(self, op: Operation, frame: Frame) -> Sequence[Lanes]:
        match op.name:
            case "tt.get_program_id" | "tt.get_num_programs":
                values = PROGRAM if op.name == "tt.get_program_id" else self._launch.grid
                return [_everywhere(plain(op, values[op.attribute("axis", int)]))]
            case "scf.for":
                return self._for(op, frame)
            case "scf.while":
                return self._while(op, frame)
            case "scf.if":
                sides = [
                    (_branch(op, frame, side), blocks) for side, blocks in enumerate(op.regions) if blocks
                ]
                ends = [self._region(op, blocks, inner) for inner, blocks in sides]
                test = frame.scalar(op.operands[0])
                return [_chosen(op, test, a, b, result) for result, a, b in zip(op.results, *ends)]
            case "tt.call":
                blocks = self._functions[op.attribute("callee", Symbol).name].regions[0]
                return self._region(op, blocks, frame.binding(blocks[0].arguments, frame.each(op.operands)))
            case "ttg.warp_specialize":
                for blocks, names, given in ir.partitions(op):
                    self._region(op, blocks, frame.binding(names, frame.each(given)))
                return self._region(op, op.regions[0], frame)
        if frame.recording:
            if use := touch(op):
                self._access(op, use, frame)
            for inner in list(op.walk())[bool(use) :]:
                if not is_harmless(inner) or inner.name == "tt.call":
                    self.found.gaps.append(not_modelled(inner))
                    self.found.waits.append(f"{inner.name} at line {ir.place(inner).line}")
            if op.name == "tt.atomic_poll":
                self.found.waits.append(f"the poll at line {ir.place(op).line}")
        return lanes.results(
            op, frame.each(op.operands), frame.domain, lambda claim: self._sure(frame, claim)
        )

    def _assumed(self, op: Operation, frame: Frame) -> Frame:
        """A program stops at a failed assertion, but other threads than a failed lane's may go on a while."""
        shape, line = ir.shape_of(op.operands[0].type), ir.place(op).line
        test = frame.values[op.operands[0]](self._lanes(shape))
        if self._sure(frame, test.term):
            return frame
        if shape:
            test = lanes.opaque(op, "an assertion")
        if frame.recording:
            position = len(self.found.accesses) if op.name == "tt.assert" else None
            self.assertions.append(Assertion(line, test.term, frame.domain, frame.turns, position))
            if position is None:
                self.found.assumptions.append(f"the `tl.assume` at line {line} holds")
        return frame.where(test)

    def _for(self, op: Operation, frame: Frame) -> Sequence[Lanes]:
        bits, block = arith.width(op), op.regions[0][0]
        low, high, step = limits = [frame.scalar(v).exact(bits, frame.domain) for v in op.operands[:3]]
        unknown = datum(low.term) or datum(high.term) or datum(step.term)
        signs = conj(le(0, low.term), le(0, high.term)) if op.attributes.get("unsignedCmp") else True
        if not (unknown or self._sure(frame, conj(le(1, step.term), signs))):
            unknown = Opaque("a loop that may not count upwards", ir.place(op).line)

        def turn(number: Term, carried: Sequence[Lanes], recording: bool = False) -> Sequence[Lanes]:
            if isinstance(number, Var) and not unknown:
                at = terms.add(low.term, terms.mul(number, step.term))
                inner = frame.where(plain(op, conj(le(0, number), lt(at, high.term)), *limits))
                following = Use(Computed(terms.add(at, step.term), ir.place(op)), bits, inner.domain)
                inner = replace(inner, turns=(*frame.turns, number), uses=(*inner.uses, following))
                counter = plain(op, at, *limits)
            else:
                inner = frame.where(counter := plain(op, unknown or number))
            inner = replace(inner, recording=recording).binding(
                block.arguments, [_everywhere(counter), *carried]
            )
            return self._region(op, [block], inner)

        induction = Induction(op, block.arguments[1:], frame.each(op.operands[3:]), turn, self._names)
        if frame.recording:
            number = unknown or next(self._names)
            turn(number, induction.after(number), True)
        trips = unknown or terms.maximum(0, ceiling(terms.sub(high.term, low.term), step.term))
        return [_needing(value, limits) for value in induction.after(trips)]

    def _while(self, op: Operation, frame: Frame) -> Sequence[Lanes]:
        before, after = (blocks[0] for blocks in op.regions)

        def test(carried: Sequence[Lanes], inner: Frame) -> list[Lanes]:
            return self._region(op, [before], inner.binding(before.arguments, carried))

        def turn(number: Var, carried: Sequence[Lanes]) -> Sequence[Lanes]:
            inner = replace(frame.where(plain(op, le(0, number))), recording=False)
            return self._region(op, [after], inner.binding(after.arguments, test(carried, inner)[1:]))

        if frame.recording:
            induction = Induction(op, before.arguments, frame.each(op.operands), turn, self._names)
            number = next(self._names)
            inner = frame.where(plain(op, le(0, number)))
            goes = test(induction.after(number), replace(inner, recording=False))[0](()).term
            if unknown := datum(goes):
                carried, inner = induction.after(unknown), frame.where(plain(op, unknown))
                if any(_may_wait(each) for each in op.walk()):
                    self.found.waits.append(f"the loop at line {ir.place(op).line}, which is no known lock,")
            else:
                # If the test holds at a turn only where it held at the last, it held at all before.
                first, last = (terms.substitute(goes, {number.name: at}) for at in (0, terms.sub(number, 1)))
                inner = inner.where(plain(op, terms.disj(terms.eq(number, 0), conj(first, last))))
                later = frame.where(plain(op, conj(le(1, number), first, goes)))
                if not self._sure(later, last):
                    inner = inner.where(lanes.opaque(op, "the earlier turns of a loop"))
                carried, inner = induction.after(number), replace(inner, turns=(*frame.turns, number))
            going, *passed = test(carried, inner)
            self._region(op, [after], inner.where(going(())).binding(after.arguments, passed))
        return [_everywhere(lanes.opaque(op, "the result of a while loop"))] * len(op.results)

    def _acquire(self, block: Block, number: int, frame: Frame) -> tuple[spin_locks.Section, Frame] | None:
        loop = block.operations[number]
        if (
            not frame.recording
            or loop.results
            or not (section := spin_locks.section(block.operations[number:]))
        ):
            return None
        self._block(loop.regions[0][0], replace(frame, recording=False))  # it may compute the address
        pointer, line = frame.scalar(section.pointer), ir.place(loop).line
        protocol = section.free, section.held, section.pointer.type
        if (
            not isinstance(pointer.base, int)
            or datum(pointer.term)
            or self._locks[:1] not in ([], [protocol])
        ):
            return None
        self._locking |= {section.acquire, section.release}
        self._block(loop.regions[0][0], frame)
        self._locks.append(protocol)
        if len(self._locks) > 1 or frame.turns:
            self.found.waits.append(f"the lock at line {line}")
        if section.trusting:
            self.found.assumptions.append(f"the lock at line {line} starts as {section.free}")
        cell = Cell(pointer.base, pointer.term, lanes.pointee_bytes(section.pointer.type))
        return section, replace(frame, lock=cell)

    def _lanes(self, shape: Sequence[int]) -> Index:
        index = tuple(Var(f"lane.{axis}.{extent}") for axis, extent in enumerate(shape))
        self._ranges |= {at.name: conj(le(0, at), lt(at, extent)) for at, extent in zip(index, shape)}
        return index

    def _access(self, op: Operation, use: Touch, frame: Frame) -> None:
        index = self._lanes(ir.shape_of(use.target.type) if use.corner is None else _box_shape(use))
        inner = frame.where(plain(op, conj(*(self._ranges[terms.show(at)] for at in index))))
        if use.mask:
            inner = inner.where(frame.values[use.mask](index if ir.shape_of(use.mask.type) else ()))
        if inner.domain is False:
            return
        if use.corner is None:
            address, width = frame.values[use.target](index), lanes.pointee_bytes(use.target.type)
        else:
            address, inner = _clipped(op, frame.scalar(use.target), use.corner, index, inner)
            width = address.item
        if cause := datum(address.term):
            if not self._sure(inner, False):
                what = f"{cause.text} at line {cause.line}"
                self.found.gaps.append(f"the address at line {ir.place(op).line} depends on {what}")
            return
        assert address.base is not None
        uses = (*inner.uses, *address.under(inner.domain).uses)
        # An asynchronous copy may still be under way when the lock is given back.
        lock = frame.lock if op.name.startswith("tt.") and use.corner is None else None
        for argument in dict.fromkeys(_cases(address.base)):
            condition = conj(inner.domain, terms.eq(address.base, argument))
            cell, shown = (
                Cell(argument, address.term, width),
                tuple(at for at in index if isinstance(at, Var)),
            )
            self.found.accesses.append(
                Access(
                    op.name, ir.place(op), use.kind, cell, condition, frame.turns, shown, uses, lock,
                    op in self._locking,
                )
            )  # fmt: skip


def _argument(function: Operation, number: int, value: Value, given: Argument) -> Lane:
    match given:
        case Integer():
            return plain(function, le(1, given.value) if value.type == "i1" else given.value)
        case Pointer():
            return replace(plain(function, 0), base=number)
        case Descriptor():
            item = given.tensor.item_size
            box = tuple(
                (extent, terms.mul(item, stride)) for extent, stride in zip(given.shape, given.strides)
            )
            return replace(plain(function, 0), base=number, box=box, item=item)
    return lanes.opaque(function, f"the argument {given.name}")


def _branch(op: Operation, frame: Frame, side: int) -> Frame:
    test = frame.scalar(op.operands[0])
    return frame.where(plain(op, terms.negate(test.term), test) if side else test)


def _joined(outer: Frame, frames: Sequence[Frame]) -> Frame:
    parts = [terms.conjuncts(frame.domain) for frame in frames]
    common = [part for part in parts[0] if all(part in each for each in parts)]
    rests = (conj(*(part for part in each if part not in common)) for each in parts)
    uses = tuple(dict.fromkeys(use for frame in frames for use in frame.uses))
    return replace(outer, domain=conj(*common, terms.disj(*rests)), uses=uses)


def _merged(op: Operation, edges: Sequence[_Edge], values: Sequence[Value]) -> list[Lanes]:
    def value(number: int) -> Lanes:
        def either(rest: Lanes, edge: _Edge) -> Lanes:
            taken = replace(plain(op, edge[0].domain), uses=edge[0].uses)
            return _chosen(op, taken, edge[1][number], rest, values[number])

        return reduce(either, edges[1:], edges[0][1][number])

    return [value(number) for number in range(len(values))]


def _chosen(op: Operation, test: Lane, a: Lanes, b: Lanes, result: Value) -> Lanes:
    return cache(lambda index: lanes.selected(op, test, a(index), b(index), result.type))


def _needing(value: Lanes, sources: Sequence[Lane]) -> Lanes:
    return cache(lambda index: replace(value(index), uses=uses_of([value(index), *sources])))


def _may_wait(op: Operation) -> bool:
    return op.name == "tt.call" or "atomic" in op.name or op.attributes.get("isVolatile") is True


def _box_shape(use: Touch) -> tuple[int, ...]:
    extents = re.match(r"!tt\.tensordesc<(?:tensor<)?((?:\d+x)*)", str(use.target.type))
    assert extents and use.corner
    shape = tuple(map(int, extents[1].split("x")[:-1]))
    return (*(ir.shape_of(use.corner[0].type) or shape[:1]), *shape[1:])


def _clipped(
    op: Operation, descriptor: Lane, corner: Sequence[Value], index: Index, frame: Frame
) -> tuple[Lane, Frame]:
    """The address of one lane of a descriptor's box, and where that lane is within the descriptor's shape."""
    if not (datum(descriptor.term) or len(corner) == len(index) == len(descriptor.box)):
        return lanes.opaque(op, "a box of another rank than its descriptor"), frame
    offset, inner = descriptor.term, frame.where(plain(op, True, descriptor))
    for value, lane, (extent, stride) in zip(corner, index, descriptor.box):
        listed = bool(ir.shape_of(value.type))
        start = frame.values[value]((lane,) * listed).exact(arith.width(op, op.operands.index(value)), True)
        if datum(start.term):
            return start, frame
        at = start.term if listed else terms.add(start.term, lane)
        inner = inner.where(plain(op, conj(le(0, at), lt(at, extent)), start))
        offset = terms.add(offset, terms.mul(at, stride))
    return replace(descriptor, value=Computed(offset, ir.place(op)), uses=()), inner


def _cases(base: Term) -> list[int]:
    if isinstance(base, int):
        return [base]
    assert isinstance(base, Op), base
    return [case for side in base.args[1:] for case in _cases(side)]
