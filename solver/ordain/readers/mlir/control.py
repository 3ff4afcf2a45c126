"""Loops and conditions of `affine` and `scf`, with the values that they carry."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import reduce
from itertools import accumulate, pairwise
from math import inf
from typing import Any, NamedTuple

from ordain.model import terms
from ordain.model.terms import Formula, Opaque, Term, Var, conj, le, negate
from ordain.model.values import TRUTH, Apply, Unknown, literal
from ordain.readers.execution.prover import at_most
from ordain.readers.mlir.integers import Integers, bits_of, ceiling, in_range, is_short
from ordain.readers.mlir.run import Cell, Run, Scalar, stem
from ordain.readers.mlir.scalars import Scalars, flags_of, is_float, known
from ordain.readers.mlir.sizes import is_exact
from ordain.readers.mlir.syntax.forms import ARITY
from ordain.readers.mlir.syntax.tree import AffineMap, Block, IntegerSet, Operation, Value

Body = Callable[[Block, Sequence[Any], str], list[Any]]
"""Runs a block on its arguments, up to the terminator of this name, and gives that one's operands."""

_ANY_ORDER = {
    "addi", "muli", "andi", "ori", "xori", "minsi", "maxsi", "minui", "maxui", "minimumf", "maximumf",
}  # fmt: skip
_ROUNDED = ("addf", "mulf")
_KINDS = {"0": "addf", "1": "addi", "maxs": "maxsi", "maxu": "maxui", "mins": "minsi", "minu": "minui"}


class _Range(NamedTuple):
    lower: Term
    upper: Term
    step: Term

    def holds(self, counter: Var) -> Formula:
        on_step = terms.eq(terms.mod(terms.sub(counter, self.lower), self.step), 0)
        return conj(at_most(self.lower, counter), at_most(terms.add(counter, 1), self.upper), on_step)


def only_block(op: Operation, region: int = 0, regions: int = 1) -> Block:
    op.expect(len(op.regions) == regions and len(op.regions[region]) == 1, "a region with one block")
    return op.regions[region][0]


@dataclass
class Control:
    run: Run
    integers: Integers
    scalars: Scalars
    body: Body

    # Conditions

    def affine_if(self, op: Operation) -> list[Any]:
        condition = op.attribute("condition", IntegerSet)
        sides = self.integers.affine(condition.map, self.run.integers(op.operands))
        test = conj(
            *(terms.eq(side, 0) if equal else le(0, side) for side, equal in zip(sides, condition.equalities))
        )
        if not terms.is_opaque(test):
            return self._branch(op, known(test, "i1"))
        unknown = Unknown(f"line {self.run.line}: {op.name} of data", TRUTH)
        return self._branch(
            op, Scalar("i1", Apply(op.name, (unknown, *self.run.sources(op.operands)), TRUTH))
        )

    def scf_if(self, op: Operation) -> list[Any]:
        op.expect([value.type for value in op.operands] == ["i1"], "one operand, of type i1")
        return self._branch(op, self.run.scalar(op.operands[0]))

    def _branch(self, op: Operation, test: Scalar) -> list[Any]:
        builder, end = self.run.builder, op.name.replace(".if", ".yield")
        blocks = [only_block(op, 0, 2), *([only_block(op, 1, 2)] if op.regions[1] or op.results else [])]
        computes = all(inner.name in (*ARITY, "arith.constant", op.name, end) for inner in op.walk())
        tests = self.run.test([test.value] * (test.term is None and not computes), decides=True)
        holds = Opaque(op.operands[0].name, self.run.line) if test.term is None else test.term
        # Values that are only computed are chosen between afterwards, and data that decides it is no guard.
        guards = (True, True) if computes and test.term is None else (holds, negate(holds))
        count, sides = len(builder.statements), []
        for block, guard, side in zip(blocks, guards, (True, False)):
            with self.run.branch(guard, tests, side):
                sides.append(self.body(block, [], end))
                self.run.check_types(op.results, sides[-1])
        issued, results = len(builder.statements) > count and guards != (True, True), []
        for name, *pair in zip(op.results, *sides):
            if not all(isinstance(value, Scalar) for value in pair):
                if pair[0] != pair[1]:
                    raise self.run.not_modelled("that chooses between memrefs")
                results.append(pair[0])
            elif (chosen := self.scalars.select(test, *pair)).term is not None or not issued:
                results.append(chosen)
            else:
                cell = self.run.temporary(stem(name))
                for value, guard, side in zip(pair, guards, (True, False)):
                    with self.run.branch(guard, tests, side):
                        self.run.store(cell, value.value)
                results.append(self.run.load(cell, name.type, name, optional=True))
        return results

    # Sequential loops

    def _bounds(
        self, map: AffineMap, operands: Sequence[Value], groups: Sequence[int], pick: Any
    ) -> list[Term]:
        results = self.integers.affine(map, self.run.integers(operands))
        self.run.op.expect(
            sum(groups) == len(results) and min(groups, default=1) > 0, "a result for each bound"
        )
        return [reduce(pick, results[a:b]) for a, b in pairwise(accumulate(groups, initial=0))]

    def affine_for(self, op: Operation) -> list[Any]:
        lower, upper, first = op.segments(3)
        low, high = (op.attribute(f"{side}BoundMap", AffineMap) for side in ("lower", "upper"))
        (start,) = self._bounds(low, lower, [len(low.results)], terms.maximum)
        (stop,) = self._bounds(high, upper, [len(high.results)], terms.minimum)
        return self._loop(op, _Range(start, stop, op.attribute("step", int)), lower + upper, first, "index")

    def scf_for(self, op: Operation) -> list[Any]:
        op.expect(len(op.operands) >= 3 and bits_of(op.operands[0].type), "two bounds and a step")
        if (type := str(op.operands[0].type)) == "i1":
            raise self.run.not_modelled("with a counter of type i1")
        span = _Range(*self.run.integers(op.operands[:3], type))
        last = terms.add(span.upper, terms.sub(span.step, 1))
        if type != "index" and span.step != 1 and not self.run.sure(in_range(last, bits_of(type))):
            self.run.builder.assumptions.append(
                f"line {self.run.line}: the {type} counter is assumed not to overflow"
            )
        return self._loop(op, span, op.operands[:3], op.operands[3:], type)

    @contextmanager
    def _nest(
        self, op: Operation, spans: Sequence[_Range], tests: tuple[int, ...], parallel: bool = False
    ) -> Iterator[list[Var]]:
        names = only_block(op).arguments
        op.expect(len(names) >= len(spans), "a block argument for each counter")
        with ExitStack() as loops:
            loops.enter_context(self.run.builder.inside(tests=tests))
            counters = []
            for name, span in zip(names, spans):
                op.expect(not isinstance(span.step, int) or span.step > 0, "a positive step")
                if not terms.is_opaque(span.step):
                    self.run.require(le(1, span.step), "with a step that may not be positive")
                counters.append(counter := Var(self.run.fresh(stem(name))))
                loops.enter_context(self.run.looping(counter, span.holds(counter), op.position, parallel))
            yield counters

    def _loop(
        self, op: Operation, span: _Range, bounds: Sequence[Value], first: Sequence[Value], type: str
    ) -> list[Any]:
        block, end = only_block(op), op.name.replace(".for", ".yield")
        starts, names = [self.run.lookup(value) for value in first], block.arguments[1:]
        last = block.operations[-1].operands if block.operations else []
        op.expect(
            len(names) == len(starts) == len(last), "one block argument and one yield for each carried value"
        )
        self.run.check_types(op.results, starts)
        carriers = [self._carrier(span, *parts) for parts in zip(names, starts, last)]

        def after(turns: Term) -> list[Any]:
            return [self._carried(*parts, turns) for parts in zip(names, starts, carriers)]

        with self._nest(op, [span], self.run.test(self.run.sources(bounds))) as (counter,):
            turn = terms.div(terms.sub(counter, span.lower), span.step)
            ends = self.body(block, [known(counter, type), *after(turn)], end)
            self.run.check_types(op.results, ends)
            for carrier, value in zip(carriers, ends):
                if isinstance(carrier, Cell):
                    self.run.store(carrier, value.value)
        return after(terms.maximum(0, ceiling(terms.sub(span.upper, span.lower), span.step)))

    def _carrier(self, span: _Range, name: Value, start: Any, last: Value) -> Cell | Term:
        """The cell that holds a carried value, or else what each turn adds to it."""
        if last is name:
            return 0
        if not isinstance(start, Scalar):
            raise self.run.not_modelled("that carries a memref which changes")
        update = last.definition
        if update and update.name == "arith.addi" and name in update.operands and not flags_of(update):
            other = next((value for value in update.operands if value is not name), name)
            outside = self.run.env.get(other) if other is not name else None
            if other.definition and other.definition.name == "arith.constant" and bits_of(other.type):
                (outside,) = self.scalars.constant(other.definition)
            step = outside.term if isinstance(outside, Scalar) else None
            exact = start.term is not None and start.type != "i1" and all(map(is_exact, span))
            if exact and isinstance(step, int) and isinstance(span.step, int) and is_short(start.term or 0):
                return step
        self.run.store(cell := self.run.temporary(stem(name)), start.value)
        return cell

    def _carried(self, name: Value, start: Any, carrier: Cell | Term, turns: Term) -> Any:
        if isinstance(carrier, Cell):
            return self.run.load(carrier, start.type, name, optional=True)
        if carrier == 0:
            return start
        term = terms.add(start.term, terms.mul(carrier, turns))
        if not is_short(term):
            raise self.run.not_modelled("with so long an expression for a carried value")
        return known(self.integers.wrapped(term, start.type), start.type)

    # Parallel loops

    def affine_parallel(self, op: Operation) -> list[Any]:
        low, high = (op.attribute(f"{side}BoundsMap", AffineMap) for side in ("lower", "upper"))
        lower = self._bounds(low, op.operands[: low.inputs], op.integers("lowerBoundsGroups"), terms.maximum)
        upper = self._bounds(high, op.operands[low.inputs :], op.integers("upperBoundsGroups"), terms.minimum)
        kinds = op.attribute("reductions", list)
        op.expect(len(kinds) == len(op.results), "a reduction for each result")
        names = [_KINDS.get(str(kind), str(kind)) for kind in kinds]
        if any(name.isdigit() for name in names):
            raise self.run.not_modelled("with a reduction whose number differs between versions of MLIR")
        starts = [self._identity(name, str(result.type)) for name, result in zip(names, op.results)]

        def fold(k: int, total: Scalar, part: Scalar) -> Scalar:
            self._note_order(names[k])
            return self.scalars.computed(names[k], [total, part], total.type)

        return self._parallel(
            op, (lower, upper, op.integers("steps")), op.operands, "affine.yield", starts, fold
        )

    def _identity(self, name: str, type: str) -> Scalar:
        half = 2 ** max(bits_of(type) - 1, 0)
        floats = {"addf": 0.0, "mulf": 1.0, "maximumf": -inf, "minimumf": inf}
        wholes = {
            "addi": 0,
            "muli": 1,
            "ori": 0,
            "andi": -1,
            "maxui": 0,
            "minui": -1,
            "maxsi": -half,
            "minsi": half - 1,
        }
        if name in floats and is_float(type):
            return Scalar(type, literal(floats[name], type))
        if name in wholes and bits_of(type):
            return known(bool(wholes[name]) if type == "i1" else wholes[name], type)
        raise self.run.not_modelled(f"with the reduction {name} of {type}")

    def _note_order(self, name: str) -> None:
        """A parallel reduction is modelled in the order of its counters, though it may take any."""
        if name in _ROUNDED:
            self.run.regrouped.append(f"line {self.run.line}: the order of this parallel {name} is left open")
        elif name not in _ANY_ORDER:
            self.run.incomparable.append(f"line {self.run.line}: this reduction may depend on its order")

    def scf_parallel(self, op: Operation) -> list[Any]:
        *bounds, first = op.segments(4)
        block, starts = only_block(op), [self.run.scalar(value) for value in first]

        def fold(k: int, total: Scalar, part: Scalar) -> Scalar:
            region = only_block(block.operations[-1], k, len(starts))
            if any(
                inner.name not in (*ARITY, "arith.constant", "scf.reduce.return")
                for inner in region.operations
            ):
                raise self.run.not_modelled("with a reduction that does more than compute")
            results = self.body(region, [total, part], "scf.reduce.return")
            self.run.check_types([first[k]], results)
            last = region.operations[-1].operands[0].definition
            plain = last and set(last.operands) == set(region.arguments) and not flags_of(last)
            self._note_order(last.name.removeprefix("arith.") if last and plain else "")
            return results[0]

        operands = [value for group in bounds for value in group]
        return self._parallel(op, list(map(self.run.integers, bounds)), operands, "scf.reduce", starts, fold)

    def forall(self, op: Operation) -> list[Any]:
        *groups, shared = op.segments(4)
        if shared:
            raise self.run.not_modelled("with shared_outs")
        names = ("staticLowerBound", "staticUpperBound", "staticStep")
        bounds = [self.run.filled(op.integers(name), group) for name, group in zip(names, groups)]
        return self._parallel(op, bounds, op.operands, "scf.forall.in_parallel", [], None)

    def _parallel(
        self,
        op: Operation,
        bounds: Sequence[Sequence[Term]],
        operands: Sequence[Value],
        end: str,
        starts: list[Scalar],
        fold: Any,
    ) -> list[Any]:
        """Each iteration leaves its share of a reduction in its own cell, and a second nest folds those."""
        op.expect(len(set(map(len, bounds))) == 1, "two bounds and a step for each counter")
        self.run.check_types(op.results, starts)
        spans, tests = list(map(_Range, *bounds)), self.run.test(self.run.sources(operands))
        with self._nest(op, spans, tests, parallel=True) as counters:
            parts = self.body(only_block(op), [known(counter, "index") for counter in counters], end)
            self.run.check_types(op.results, parts)
            shares = [self.run.temporary(f"{stem(name)}_share") for name in op.results]
            for share, part in zip(shares, parts):
                self.run.store(share, part.value)
        totals = [self.run.temporary(stem(name)) for name in op.results]
        for k, (name, start, total, share) in enumerate(zip(op.results, starts, totals, shares)):
            self.run.store(total, start.value)
            with self._nest(op, spans, tests):
                cells = (total, replace(share, index=self.run.counters))
                self.run.store(
                    total, fold(k, *(self.run.load(c, name.type, name, True) for c in cells)).value
                )
        return [
            self.run.load(total, name.type, name, optional=True) for total, name in zip(totals, op.results)
        ]
