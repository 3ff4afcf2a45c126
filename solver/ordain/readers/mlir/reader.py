"""The functions of an MLIR file as programs, alone or as two versions to compare."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from ordain.model import terms
from ordain.model.errors import InputError, Position, nearest
from ordain.model.files import read_text
from ordain.model.program import Array, Program
from ordain.model.terms import Term, Var, conj, le
from ordain.model.values import Input
from ordain.readers.mlir.integers import bits_of, in_range
from ordain.readers.mlir.interpreter import Interpreter
from ordain.readers.mlir.memrefs import MemRef
from ordain.readers.mlir.run import Cell, NotModelledError, Run, Scalar, stem, value_type
from ordain.readers.mlir.scalars import known
from ordain.readers.mlir.sizes import Sizes
from ordain.readers.mlir.syntax.forms import parse
from ordain.readers.mlir.syntax.tree import FunctionType, MemRefType, Operation, Symbol, Type, Value, Verbatim

Defines = Mapping[str, int | str]

_NO_OVERFLOW = "arithmetic on sizes of type index is assumed not to overflow"


class _Function(NamedTuple):
    op: Operation
    symbols: Mapping[str, Operation]
    """Those of its module."""

    @property
    def type(self) -> FunctionType:
        return self.op.attribute("function_type", FunctionType)

    @property
    def is_private(self) -> bool:
        return self.op.attributes.get("sym_visibility") == "private"


class _File:
    def __init__(self, path: str, name: str | None) -> None:
        self.path, self.text = path, read_text(path)
        self.module = parse(self.text, path)
        self.gaps: list[str] = []
        self._strays: list[str] = []
        self.functions: dict[str, _Function] = {}
        """Those to judge. A private one that is called is judged at its calls."""
        found: dict[str, _Function] = {}
        for function in self._within(self.module):
            own = function.op.attributes["sym_name"]
            found[f"{own}@{function.op.position.line}" if own in found else own] = function
        if name is not None:
            if name not in found:
                raise InputError(
                    f"there is no function {name!r} with a body{nearest(name, found)}", Position(path)
                )
            self.functions = {name: found[name]}
            return
        called: set[Operation | None] = {f.op for f in found.values() if not f.is_private}
        while more := self._callees(found, called) - called:
            called |= more
        self.functions = {n: f for n, f in found.items() if not (f.is_private and f.op in called)}
        self.gaps += self._strays or ["there is no function with a body"] * (not found)

    @staticmethod
    def _callees(found: Mapping[str, _Function], callers: set[Operation | None]) -> set[Operation | None]:
        return {
            function.symbols.get(callee.name)
            for function in found.values()
            if function.op in callers
            for op in function.op.walk()
            if isinstance(callee := op.attributes.get("callee"), Symbol)
        }

    def _within(self, module: Operation) -> Iterator[_Function]:
        if "index" in str(module.attributes.get("dlti.dl_spec", "")):
            self.gaps.append(f"line {module.position.line}: a data layout for index is not modelled")
        members = [op for region in module.regions for block in region for op in block.operations]
        symbols: dict[str, Operation] = {}
        for op in members:
            if op.name in ("func.func", "memref.global"):
                name = op.attribute("sym_name", str)
                if symbols.setdefault(name, op) is not op:
                    raise InputError(f"@{name} is defined twice", op.position)
        for op in members:
            if op.name == "builtin.module":
                yield from self._within(op)
            elif op.name == "func.func":
                yield from [_Function(op, symbols)] * any(op.regions)
            elif op.name != "memref.global":
                self._strays.append(f"line {op.position.line}: {op.name} outside a function is not modelled")


class _Reading:
    """One program: a function, or for a comparison several that share nothing, one after the other."""

    def __init__(self, file: _File, defines: Defines, old: _Reading | None = None) -> None:
        self.file, self._defines = file, defines
        self.run: Run = Run(file.module, replace(old.run.sizes, settled=True) if old else Sizes())
        self.run.builder.gaps += file.gaps
        self.interpreter = Interpreter(self.run)
        self.names: dict[str, list[str]] = old.names if old else {}
        """For each function, what its arguments and then its results are called."""
        self.run.reserved.update(name for names in self.names.values() for name in names)
        self.results: dict[str, object] = {}
        """For each memref that is returned, its shape or else which memory it is."""

    def add(self, name: str, function: _Function, prefix: str) -> None:
        run, type = self.run, function.type
        run.op = function.op
        arguments = function.op.regions[0][0].arguments if function.op.regions[0] else []
        function.op.expect(
            [v.type for v in arguments] == list(type.inputs), "the arguments that its type declares"
        )
        if name not in self.names:
            self.names[name] = []
            for wanted in [*map(stem, arguments), *(f"result{k}" for k in range(len(type.results)))]:
                self.names[name].append(run.fresh(prefix + wanted))
                run.reserved.add(self.names[name][-1])
        names = self.names[name]
        self.interpreter.enter(function.symbols, prefix)
        try:
            values = [self._argument(*pair) for pair in zip(names, type.inputs)]
            results = self.interpreter.function(function.op, values)
            run.op = function.op.regions[0][0].operations[-1]
            for k, (own, result) in enumerate(zip(names[len(values) :], results)):
                self._result(own, result, results[:k])
        except NotModelledError as error:
            run.builder.gaps += error.args
            self.run = Run(run.op, run.sizes, reserved=run.reserved)
            self.run.builder.gaps, self.interpreter = run.builder.gaps, Interpreter(self.run)
            return
        given = [value.array for value in values if isinstance(value, MemRef)]
        if given and len(given) + len(self.interpreter.memrefs.tables) > 1:
            run.builder.assumptions.append(
                f"memrefs are assumed not to alias: {', '.join(given)} overlap no other"
            )

    def _parameter(self, name: str, holds: Any) -> Term:
        sizes = self.run.sizes
        if name not in sizes.params:
            sizes.params.append(name)
            sizes.facts.append(holds(Var(name)))
        return int(value) if hasattr(value := self._defines.get(name, ""), "__index__") else Var(name)

    def _argument(self, name: str, type: Type) -> Scalar | MemRef:
        if isinstance(type, MemRefType):
            names = [f"{name}_dim{axis}" for axis in range(len(type.shape))]
            if self.run.reserved & set(names):
                raise self.run.not_modelled(f"with an argument that is named like a size of {name}")
            shape = (
                self._parameter(d, lambda n: le(0, n)) if n is None else n for d, n in zip(names, type.shape)
            )
            return self.interpreter.memrefs.declare(name, type, tuple(shape), "argument")
        if str(type).startswith("memref"):
            raise self.run.not_modelled("with an argument that has no rank")
        if (bits := bits_of(type)) == 1:
            return known(terms.eq(self._parameter(name, lambda n: conj(le(0, n), le(n, 1))), 1), type)
        if bits:
            return known(self._parameter(name, lambda n: type == "index" or in_range(n, bits)), type)
        return Scalar(str(type), Input(name, value_type(type)))

    def _result(self, name: str, result: Scalar | MemRef, earlier: Sequence[Any]) -> None:
        arrays, line = self.run.builder.arrays, self.run.line
        if isinstance(result, Scalar):
            arrays[name] = Array(name, (), line=line, local=True)
            self.run.store(Cell(name, ()), result.value)
        elif result.origin == "alloca":
            raise self.run.not_modelled("of a memref.alloca")
        elif result.origin != "alloc":
            self.results[name] = (result.array, result.shape, result.subscripts(terms.xs(len(result.shape))))
        elif any(map(terms.is_opaque, result.shape)) or any(
            getattr(r, "array", "") == result.array for r in earlier
        ):
            raise self.run.not_modelled("of a memref twice, or with a size that depends on data,")
        else:
            self.results[name], arrays[name] = result.shape, Array(name, result.shape, line=line, local=True)
            self.interpreter.memrefs.transfer(result, lambda index: Cell(name, index))

    def table(self, name: str) -> tuple[object, ...]:
        """What a global is defined as, with the contents of a resource in place of its key."""
        type, constant, contents = self.interpreter.memrefs.tables[name]
        if isinstance(contents, Verbatim) and contents.name == "dense_resource":
            contents = self.file.module.attributes["resources"].get(contents.body.strip('"'), contents)
            if isinstance(contents, Verbatim):
                self.run.builder.assumptions.append(
                    f"the contents of {name}, which the files leave out, are assumed to be the same"
                )
        return type, constant, contents

    def program(self, name: str) -> Program:
        run, sizes = self.run, self.run.sizes
        run.finish()
        if run.builder.gaps:  # what is not modelled may order, or prevent, any of the rest
            run.builder.statements.clear()
        if sizes.needs:
            needs = ", ".join(terms.show(need, 2) for need in sizes.asked())
            run.builder.assumptions.append(f"callers are assumed to pass sizes that fit: {needs}")
        run.builder.assumptions += [_NO_OVERFLOW] * bool(sizes.params and run.builder.statements)
        return run.builder.build(
            name,
            sizes.params,
            conj(*sizes.facts),
            file=self.file.path,
            source=self.file.text,
            order_gaps=tuple(run.order_gaps),
        )


def read_mlir(path: str, name: str | None = None, defines: Defines | None = None) -> list[Program]:
    """A program for each function, or for the one that is named."""
    file = _File(path, name)
    programs = []
    for own, function in file.functions.items():
        reading = _Reading(file, defines or {})
        reading.add(own, function, "")
        programs.append(reading.program(own))
    return programs or [_Reading(file, {}).program(Path(path).stem)]


def read_pair(
    before: tuple[str, str | None], after: tuple[str, str | None], defines: Defines, reductions: bool
) -> tuple[Program, Program]:
    """Functions pair by name, and arguments by position. The second may ask no more of its callers."""
    files = _File(*before), _File(*after)
    names = [name for name, f in files[0].functions.items() if not f.is_private] or list(files[0].functions)
    partners = dict(files[1].functions)
    if len(files[0].functions) == len(partners) == 1:
        partners = dict(zip(names, partners.values()))
    prefixes = {
        name: f"{stem(Value(f'@{name}'))}_{'' if name.isidentifier() else f'{k}_'}"
        for k, name in enumerate(names)
    }
    prefixes = prefixes if len(names) > 1 else dict.fromkeys(names, "")
    old = _Reading(files[0], defines)
    for name in names:
        old.add(name, files[0].functions[name], prefixes[name])
    new = _Reading(files[1], defines, old)
    for name in names:
        if name not in partners:
            new.run.builder.gaps.append(f"there is no function @{name}")
        elif partners[name].type != files[0].functions[name].type:
            new.run.builder.gaps.append(
                f"line {partners[name].op.position.line}: the type of @{name} differs"
            )
        else:
            new.add(name, partners[name], prefixes[name])
    if not old.run.builder.gaps and not new.run.builder.gaps:
        new.run.builder.gaps += _differences(old, new)
    for reading, other in ((old, new), (new, old)):
        run = reading.run
        run.builder.gaps += run.incomparable
        if reductions:
            run.builder.assumptions += ["sums may be regrouped, which changes their rounding"] * bool(
                run.regrouped
            )
        else:
            run.builder.gaps += [f"{text}, which needs --reductions" for text in run.regrouped]
        for name in other.interpreter.memrefs.tables:
            run.builder.arrays.setdefault(name, other.run.builder.arrays[name])
    if left_out := [name for name in files[0].functions if name not in names]:
        old.run.builder.assumptions.append(
            f"private functions that no public one calls are not compared: {', '.join(left_out)}"
        )
    title = names[0] if len(names) == 1 else Path(before[0]).stem
    return old.program(title), new.program(title)


def _differences(old: _Reading, new: _Reading) -> Iterator[str]:
    for name in old.interpreter.memrefs.tables:
        if name in new.interpreter.memrefs.tables and old.table(name) != new.table(name):
            yield f"the type or the initial contents of {name} differ"
    for name, result in old.results.items():
        if new.results[name] != result:
            yield f"the memref that is returned as {name} may have another shape, or be other memory"
