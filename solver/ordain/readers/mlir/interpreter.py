"""Runs blocks symbolically, by handing each operation to the part that knows it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ordain.model.program import Call
from ordain.readers.mlir.control import Control, only_block
from ordain.readers.mlir.integers import Integers
from ordain.readers.mlir.memrefs import MemRefs
from ordain.readers.mlir.run import NotModelledError, Run
from ordain.readers.mlir.scalars import Scalars
from ordain.readers.mlir.syntax.forms import ARITY
from ordain.readers.mlir.syntax.tree import Block, FunctionType, Operation, Symbol

_MAX_CALL_DEPTH = 12
_MAX_DEPTH = 64
_MAX_OPERATIONS = 200_000
_TERMINATORS = {
    "func.return",
    "affine.yield",
    "scf.yield",
    "scf.reduce",
    "scf.reduce.return",
    "scf.forall.in_parallel",
}
_ATTRIBUTES = {
    "value", "predicate", "fastmath", "overflowFlags", "roundingmode", "map", "condition", "step", "steps",
    "lowerBoundMap", "upperBoundMap", "lowerBoundsMap", "upperBoundsMap", "lowerBoundsGroups",
    "upperBoundsGroups", "reductions", "staticLowerBound", "staticUpperBound", "staticStep", "mapping",
    "operandSegmentSizes", "static_offsets", "static_sizes", "static_strides", "static_output_shape",
    "reassociation", "permutation", "alignment", "nontemporal", "kind", "name", "callee", "isExact",
    "no_inline", "static_basis", "disjoint",
}  # fmt: skip
"""Those that are modelled or change no result. MLIR lets any pass drop one with a dialect's prefix."""


class Interpreter:
    def __init__(self, run: Run) -> None:
        self.run, self.symbols = run, dict[str, Operation]()
        integers = Integers(run)
        self.memrefs = memrefs = MemRefs(run, integers)
        scalars = Scalars(run, integers)
        control = Control(run, integers, scalars, self.block)
        self._active: list[Operation] = []
        self._count = self._depth = 0
        self._handlers: dict[str, Callable[[Operation], Sequence[Any]]] = {
            **dict.fromkeys(ARITY, scalars.operation),
            **dict.fromkeys(("affine.apply", "affine.min", "affine.max"), scalars.affine),
            **dict.fromkeys(("affine.load", "memref.load"), memrefs.load),
            **dict.fromkeys(("affine.store", "memref.store", "memref.atomic_rmw"), memrefs.store),
            **dict.fromkeys(("memref.alloc", "memref.alloca"), memrefs.alloc),
            "arith.constant": scalars.constant,
            "affine.delinearize_index": scalars.delinearize,
            "affine.linearize_index": scalars.linearize,
            "affine.for": control.affine_for,
            "affine.if": control.affine_if,
            "affine.parallel": control.affine_parallel,
            "scf.for": control.scf_for,
            "scf.if": control.scf_if,
            "scf.parallel": control.scf_parallel,
            "scf.forall": control.forall,
            "scf.execute_region": lambda op: self.block(self._straight(op), [], "scf.yield"),
            "func.call": self._call,
            "memref.get_global": memrefs.get_global,
            "memref.dealloc": memrefs.dealloc,
            "memref.dim": memrefs.dim,
            "memref.copy": memrefs.copy,
            "memref.cast": memrefs.cast,
            "memref.subview": memrefs.subview,
            "memref.transpose": memrefs.transpose,
            "memref.collapse_shape": memrefs.collapse,
            "memref.expand_shape": memrefs.expand,
            "memref.assume_alignment": lambda op: list(map(memrefs.of, op.operands[: len(op.results)])),
        }

    def enter(self, symbols: Mapping[str, Operation], prefix: str) -> None:
        self.symbols, self.memrefs.prefix = dict(symbols), prefix
        self.memrefs.globals = {name: op for name, op in symbols.items() if op.name == "memref.global"}

    def _refuse_unknown(self, function: Operation) -> None:
        """Names each kind of operation that is not modelled, at its first line."""
        lines: dict[str, int] = {}
        for op in list(function.walk())[1:]:
            if op.name not in self._handlers and op.name not in _TERMINATORS:
                lines.setdefault(op.name, op.position.line)
                continue
            for name in sorted(op.attributes.keys() - _ATTRIBUTES):
                if "." not in name:
                    lines.setdefault(f"the attribute {name} of {op.name}", op.position.line)
        if lines:
            raise NotModelledError(*(f"line {line}: {name} is not modelled" for name, line in lines.items()))

    def function(self, function: Operation, arguments: Sequence[Any]) -> list[Any]:
        self._refuse_unknown(function)
        caller, env = self.run.op, self.run.env
        self.run.op, self.run.env = function, {}
        self._active.append(function)
        results = self.block(self._straight(function), arguments, "func.return")
        promised = function.attribute("function_type", FunctionType).results
        function.expect(
            [result.type for result in results] == list(promised), "to return the types that it declares"
        )
        self._active.pop()
        self.run.op, self.run.env = caller, env
        return results

    def _straight(self, op: Operation) -> Block:
        if op.regions and len(op.regions[0]) > 1:
            raise self.run.not_modelled("with several blocks")
        return only_block(op)

    def _call(self, op: Operation) -> list[Any]:
        name = op.attribute("callee", Symbol).name
        callee = self.symbols.get(name)
        op.expect(callee, f"a function @{name}")
        if not (callee and callee.name == "func.func" and any(callee.regions)):
            raise self.run.not_modelled(f"of @{name}, which has no body here,")
        if callee in self._active or len(self._active) > _MAX_CALL_DEPTH:
            raise self.run.not_modelled(f"that is recursive or more than {_MAX_CALL_DEPTH} deep")
        with self.run.builder.inside(calls=(*self.run.builder.at.calls, Call(name, op.position.line))):
            return self.function(callee, [self.run.lookup(value) for value in op.operands])

    def block(self, block: Block, arguments: Sequence[Any], end: str) -> list[Any]:
        run, owner = self.run, self.run.op
        owner.expect(block.operations and block.operations[-1].name == end, f"{end} at the end of its block")
        self._count, self._depth = self._count + len(block.operations), self._depth + 1
        if self._count > _MAX_OPERATIONS or self._depth > _MAX_DEPTH:
            raise run.not_modelled(f"after {_MAX_OPERATIONS:,} operations or within {_MAX_DEPTH} regions")
        outer = len(run.env)
        run.bind(block.arguments, arguments)
        *body, last = block.operations
        for run.op in body:
            run.op.expect(run.op.name not in _TERMINATORS, "to be the last in its block")
            run.bind(run.op.results, self._handlers[run.op.name](run.op))
        run.op = last
        last.expect(end == "scf.reduce" or not any(b.operations for r in last.regions for b in r), "no body")
        results = [run.lookup(value) for value in last.operands]
        while len(run.env) > outer:
            run.env.popitem()
        run.op, self._depth = owner, self._depth - 1
        return results
