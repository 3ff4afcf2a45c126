"""One pass over a kernel's control flow. It follows integers and memory descriptors, and no tensors."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from typing import Any

from ordain.model import terms
from ordain.model.linear import simplified
from ordain.model.program import Array, Place
from ordain.model.sync import Sync
from ordain.model.terms import Formula, Opaque, Term, Var
from ordain.readers.kernels.ir import place
from ordain.readers.mlir.integers import bits_of, is_short
from ordain.readers.mlir.syntax.tree import Block, Operation, Value
from ordain.readers.rings.memory import OPERATIONS, Memory
from ordain.readers.rings.quantities import turn_at
from ordain.readers.rings.scalars import evaluate
from ordain.readers.rings.steps import Recurrence, Script
from ordain.readers.rings.survey import Survey
from ordain.readers.rings.views import NotModelledError, View, is_memdesc, line_of

_ENDS = ("scf.yield", "tt.return", "ttg.warp_yield", "ttg.warp_return")
_MOST_OPERATIONS, _MOST_UNROLLED, _MOST_BRANCHES = 100_000, 64, 40
_LIVES = {"ttng.init_barrier", "ttng.inval_barrier"}


class _Values(dict[Value, Any]):
    """A term for an integer, a formula for an `i1`, and a View or None for a descriptor."""

    def __missing__(self, value: Value) -> Any:
        return Opaque(value.name, 0) if bits_of(value.type) else None


class Walk:
    def __init__(self, script: Script, survey: Survey, apart: Collection[Operation]) -> None:
        """Of each loop in `apart` only one turn is read, which may be any."""
        self._script, self._survey, self._apart = script, survey, apart
        self._values = _Values()
        self._memory = Memory(script, self._values)
        self._budget, self._holders, self._branches = _MOST_OPERATIONS, count(), 0
        self.grid: dict[int, tuple[Var, Var]] = {}
        """A program's id and the number of programs, for each axis that is asked about."""

    def region(self, op: Operation, number: int, arguments: Sequence[Any]) -> list[Any]:
        op.expect(len(op.regions) > number and op.regions[number], "a region with a block")
        return self._block(op, op.regions[number], op.regions[number][0], arguments)

    def _block(
        self, owner: Operation, region: list[Block], block: Block, arguments: Sequence[Any]
    ) -> list[Any]:
        owner.expect(len(arguments) == len(block.arguments) and block.operations, "a block that fits it")
        for value, given in zip(block.arguments, arguments):
            self._bind(value, given, owner)
        *body, last = block.operations
        for op in body:
            self._operation(op)
        if last.name in _ENDS:
            return [self._values[value] for value in last.operands]
        owner.expect(last.name in ("cf.br", "cf.cond_br"), "a terminator")
        later = {each.label: each for each in region[region.index(block) + 1 :]}
        self._branches += 1
        if not later.keys() >= set(last.successors) or self._branches > _MOST_BRANCHES:
            raise NotModelledError(last, "backwards, or among so many, is not modelled")
        last.expect(len(last.successors) == 1 + (last.name == "cf.cond_br"), "its successors")

        def follow(k: int, operands: list[Value]) -> list[Any]:
            return self._block(owner, region, later[last.successors[k]], [self._values[v] for v in operands])

        if last.name == "cf.br":
            return follow(0, last.operands)
        _, *operands = last.segments(3)
        return self._either(last, lambda k: follow(k, operands[k]))

    def _bind(self, value: Value, given: Any, op: Operation) -> None:
        """What is not followed is data: an input of its own, unless a loop may change it."""
        bits = bits_of(value.type)
        if is_memdesc(value):
            self._values[value] = given if isinstance(given, View) else None
        elif bits and given is not None and not isinstance(given, View) and is_short(given):
            self._values[value] = given
        elif bits and self._script.at.loops:
            self._values[value] = Opaque(value.name, place(op).line)
        elif bits:
            variable = self._script.quantities.input(value.name, bits, is_data=True)
            self._values[value] = terms.eq(variable, 1) if bits == 1 else variable

    def _operation(self, op: Operation) -> None:
        self._budget -= 1
        if self._budget < 0:
            raise NotModelledError(op, f"comes after {_MOST_OPERATIONS:,} operations, which are too many")
        if op.name in OPERATIONS:
            self._memory.run(op)
            return
        results = self._results(op, [self._values[value] for value in op.operands])
        op.expect(results is None or len(results) == len(op.results), "a value for each result")
        for value, result in zip(op.results, results or [None] * len(op.results)):
            self._bind(value, result, op)

    def _results(self, op: Operation, operands: list[Any]) -> list[Any] | None:
        script = self._script
        match op.name:
            case "scf.for":
                return self._for(op, operands)
            case "scf.if":
                op.expect(len(op.regions) == 2, "two regions")
                return self._either(op, lambda k: self.region(op, k, []) if op.regions[k] else [])
            case "arith.select" if [value.type for value in op.operands[:1]] == ["i1"]:
                op.expect(len(operands) == 3 and len(op.results) == 1, "three operands")
                return [_chosen(op.results[0], *operands)]
            case "ttg.warp_specialize":
                return self._specialise(op)
            case "tt.call":
                return self.region(self._survey.callee(op), 0, operands)
            case "tt.get_program_id" | "tt.get_num_programs":
                return [self._axis(op.attribute("axis", int))[op.name == "tt.get_num_programs"]]
            case "llvm.intr.assume" | "tt.assert" if [value.type for value in op.operands[:1]] == ["i1"]:
                self._assume(operands[0], f"{line_of(op)}: its {op.name.rpartition('.')[2]} holds")
        if op.regions and self._survey.within(op):
            raise NotModelledError(op, "around operations on shared memory is not modelled")
        scalar = len(op.results) == 1 and all(bits_of(value.type) for value in (*op.operands, *op.results))
        return (
            [evaluate(op, operands, script.quantities)] if scalar and op.name.startswith("arith.") else None
        )

    def _assume(self, claim: Formula, words: str) -> None:
        script = self._script
        known = terms.disj(terms.negate(script.at.domain), claim)
        if script.quantities.is_invariant(known):
            script.quantities.conditions.append(script.quantities.meaning(known))
            script.claims.append((script.quantities.meaning(claim), words))
        elif not terms.is_opaque(claim):
            script.turnwise.append((script.at.domain, claim, words))

    def _axis(self, axis: int) -> tuple[Var, Var]:
        if axis not in self.grid:
            quantities = self._script.quantities
            own, many = (quantities.input(f"{name}({axis})", 32) for name in ("program_id", "num_programs"))
            quantities.conditions.append(terms.conj(terms.le(0, own), terms.lt(own, many)))
            self.grid[axis] = own, many
        return self.grid[axis]

    def _either(self, op: Operation, branch: Any) -> list[Any]:
        op.expect([value.type for value in op.operands[:1]] == ["i1"], "a condition")
        test, lifetimes = self._values[op.operands[0]], self._memory.lifetimes
        if isinstance(test, int):
            return branch(int(not test))
        before, sides = lifetimes.states, []
        for k, holds in enumerate((test, terms.negate(test))):
            lifetimes.states = dict(before)
            with self._script.inside(holds):
                sides.append((branch(k), lifetimes.states))
        (then, states), (otherwise, _) = sides
        lifetimes.merge(states)
        if op.name != "scf.if":
            return [a if a == b else None for a, b in zip(then, otherwise)]
        return [_chosen(value, test, a, b) for value, a, b in zip(op.results, then, otherwise)]

    # Loops

    def _for(self, op: Operation, operands: list[Any]) -> list[Any]:
        script, quantities = self._script, self._script.quantities
        counted = len(operands) == 3 + len(op.results) and all(bits_of(v.type) > 1 for v in op.operands[:3])
        op.expect(counted, "integer bounds, a step and a start for each result")
        if op.attributes.get("unsignedCmp"):
            raise NotModelledError(op, "with unsigned bounds is not modelled")
        first, stop, step, *starts = operands
        op.expect(not isinstance(step, int) or step > 0, "a positive step")
        step = quantities.named(step, terms.show(step), f"the step at {line_of(op)}")
        if not isinstance(step, int) and step not in [many for _, many in self.grid.values()]:
            self._assume(terms.le(1, step), f"{line_of(op)}: the loop's step is positive")
        turns = quantities.turns(terms.sub(stop, first), step, f"the turns at {line_of(op)}")

        def turn(number: Term, values: Sequence[Any]) -> list[Any]:
            nexts = self.region(op, 0, [simplified(terms.add(first, terms.mul(step, number))), *values])
            op.expect(len(nexts) == len(values), "a yield of each result")
            return nexts

        if isinstance(turns, int) and turns <= (_MOST_UNROLLED if self._survey.within(op) & _LIVES else 1):
            for number in range(turns):
                starts = turn(number, starts)
            return starts
        if op in self._apart:
            with self._any_turn(op, turns) as any_turn:
                turn(any_turn, [None] * len(starts))
            return [None] * len(starts)
        time = (*script.at.time, next(script.positions))
        loop = Recurrence(op, turn_at(len(script.at.loops)), turns, script.at.domain, len(time))
        holders = [self._holding(loop, value, start) for value, start in zip(op.results, starts)]
        inside = script.inside(loop.running, loops=(*script.at.loops, loop), time=(*time, loop.turn))
        with inside, self._memory.lifetimes.repeating():
            nexts = turn(loop.turn, [_rebuilt(*each) for each in zip(op.results, starts, holders)])
        for value, start, variables, after in zip(op.results, starts, holders, nexts):
            if isinstance(start, View) and not start.is_like(after):
                raise NotModelledError(op, "that carries descriptors of different kinds is not modelled")
            loop.nexts.update(zip(variables, _numbers(value, after)))
        script.loops.append(loop)
        ends = ([loop.results[variable] for variable in variables] for variables in holders)
        return [_rebuilt(*each) for each in zip(op.results, starts, ends)]

    def _holding(self, loop: Recurrence, value: Value, start: Any) -> list[Var]:
        variables = []
        for number in _numbers(value, start):
            variables.append(variable := Var(f"carried.{next(self._holders)}"))
            loop.starts[variable], loop.results[variable] = number, Var(f"{variable.name}.last")
        return variables

    @contextmanager
    def _any_turn(self, op: Operation, turns: Term) -> Iterator[Term]:
        """One turn stands for all, if it uses only its own barriers and leaves nothing in flight.

        So it ends with a write of all that it has used asynchronously.
        """
        script, start = self._script, len(self._script.steps)
        number = script.quantities.input(f"the turn at {line_of(op)}", 32, is_data=True)
        script.quantities.conditions.append(terms.le(0, number))
        with script.inside(terms.lt(0, turns)), self._memory.lifetimes.repeating(is_closed=True):
            yield number
            held = (
                view
                for s in script.steps[start:]
                if s.sync and s.sync.is_asynchronous
                for _, view in s.touches
            )
            numbers = dict.fromkeys(k for view in held for k, _ in script.choices(view))
            whole = tuple(("write", View.of(k, script.buffers[k].shape)) for k in numbers)
            script.issue(op, name="the next turn", touches=whole)

    # Partitions

    def _specialise(self, op: Operation) -> list[Any]:
        """A fork and a join, each a barrier. The default region is run by the thread that forks."""
        script, lifetimes = self._script, self._memory.lifetimes
        op.expect(len(op.regions) == 2 and op.regions[1] and op.regions[1][0].operations, "its partitions")
        holder, warps = op.regions[1][0].operations[0], op.integers("partitionNumWarps")
        op.expect(len(warps) == len(holder.regions), "a number of warps for each partition")
        captures = [self._values[value] for value in holder.operands or op.operands]
        index = tuple(loop.turn for loop in script.at.loops)
        fork, join = (
            Place(script.declare(Array(name, (None,) * len(index), "barrier", count=arrivals)), index)
            for name, arrivals in (("fork", 1), ("join", max(1, len(warps))))
        )
        script.issue(op, bool(warps), "fork", sync=Sync("arrive", fork, (1, 0)))
        partitions: list[Any] = []
        with lifetimes.partition(partitions):
            results = self.region(op, 0, [])
        for number, many in enumerate(warps):
            actor = script.declare(Array(f"partition{number}", (), "actor"))
            with script.inside(actor=actor, warps=many), lifetimes.partition(partitions):
                script.issue(op, name="fork", sync=Sync("phase", fork, (0,)))
                self.region(holder, number, captures)
                script.issue(op, name="join", sync=Sync("arrive", join, (1, 0)))
        script.issue(op, bool(warps), "join", sync=Sync("phase", join, (0,)))
        return results


def _numbers(value: Value, given: Any) -> tuple[Term, ...]:
    """A value as the integers that tell it from others of its kind."""
    if given is None or isinstance(given, View):
        return given.numbers if given else ()
    return (terms.choose(given, 1, 0) if value.type == "i1" else given,)


def _rebuilt(value: Value, like: Any, numbers: Sequence[Term]) -> Any:
    if like is None or isinstance(like, View):
        return like and like.at(list(numbers))
    return terms.eq(numbers[0], 1) if value.type == "i1" else numbers[0]


def _chosen(value: Value, test: Formula, a: Any, b: Any) -> Any:
    if a is None or b is None or (isinstance(a, View) and not a.is_like(b)):
        return None
    if value.type == "i1":
        return terms.disj(terms.conj(test, a), terms.conj(terms.negate(test), b))
    pairs = zip(_numbers(value, a), _numbers(value, b))
    return _rebuilt(value, a, [x if x == y else terms.choose(test, x, y) for x, y in pairs])
