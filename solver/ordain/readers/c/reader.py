"""Choosing where a file's code starts, and running it until nothing more is learnt."""

from __future__ import annotations

import os
from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from pycparser import c_ast

from ordain.model.errors import InputError, Position
from ordain.model.files import MAX_RANK, PathLike
from ordain.model.program import Program
from ordain.model.terms import Var
from ordain.readers.c import leftovers, library, pragmas, transfers
from ordain.readers.c.changes import mark_changes
from ordain.readers.c.directives import directive, is_openmp, pragma_text
from ordain.readers.c.interpreter import Interpreter
from ordain.readers.c.outline import Outline, parameters
from ordain.readers.c.parse import Unit, parse_file, walk
from ordain.readers.c.setting import Setting, Version, setting_of
from ordain.readers.execution.assemble import Assembly, source_name
from ordain.readers.execution.datatypes import FUNCTION
from ordain.readers.execution.memory import Knowledge, State, Storage, Value
from ordain.readers.execution.prover import Prover

_Defines = Mapping[str, object] | None
_Folders = PathLike | Iterable[PathLike] | None


def read_c(path: PathLike, defines: _Defines = None, include_dirs: _Folders = ()) -> Program:
    """The marked regions of a C file."""
    (unit,) = _parsed([path], defines, include_dirs)
    return _read(_Reading(unit, whole=False)).program


def read_versions(paths: Sequence[PathLike], defines: _Defines, include_dirs: _Folders) -> list[Version]:
    return Sources(paths, defines, include_dirs).regions


class Sources:
    """Files to compare."""

    def __init__(self, paths: Sequence[PathLike], defines: _Defines, include_dirs: _Folders) -> None:
        units = _parsed(paths, defines, include_dirs)
        if len(units) == 2:
            with _not_too_deep(paths[0]):
                mark_changes(units[0].tree, units[1].tree)
        self._readings = [_Reading(unit, whole=True) for unit in units]
        self.regions = list(map(_read, self._readings))
        """Their scops, or else where two of them differ, or else their kernels entire."""

    def functions(self) -> list[tuple[Version, Version]]:
        """The two versions of each function that has a region, entire; none if the regions are just those."""
        if len(self._readings) != 2:
            return []
        old, new = self._readings
        names = [name for name in old.outline.functions if name in old.holders | new.holders]
        bare = not any(version.setting and version.setting.has_other_code for version in self.regions)
        if (bare and len(old.holders) == 1) or not new.holders <= set(names) <= new.outline.functions.keys():
            return []
        called = {callee for name in names for callee in old.outline.reached_from(name) - {name}}
        return [
            (_read(old.of_function(name)), _read(new.of_function(name)))
            for name in names
            if name not in called or name in old.outline.public
        ]


@contextmanager
def _not_too_deep(path: PathLike) -> Iterator[None]:
    try:
        yield
    except RecursionError:
        raise InputError("this file nests too deeply", Position(os.fspath(path))) from None


def _parsed(paths: Sequence[PathLike], defines: _Defines, include_dirs: _Folders) -> list[Unit]:
    folders = [include_dirs] if isinstance(include_dirs, str | os.PathLike) else list(include_dirs or ())
    units = []
    for path in paths:
        with _not_too_deep(path):
            units.append(parse_file(os.fspath(path), defines or {}, [os.fspath(f) for f in folders]))
    return units


def _read(reading: _Reading) -> Version:
    unit = reading.unit
    with _not_too_deep(name := unit.path):
        version = reading.version()
    program = version.program
    for statement in program.statements:
        if (
            max([len(statement.loops), *(len(program.array(a.array).shape) for a in statement.accesses)])
            > MAX_RANK
        ):
            raise InputError(f"this has more than {MAX_RANK} loops or axes", Position(name, statement.line))
    # `-D n=8` also fixes the n of a second function, which is called n_2.
    values = {
        param: value
        for given, value in unit.variables.items()
        for param in [p for p in program.params if given in (p, p.rstrip("0123456789").removesuffix("_"))]
        or [given] * (not reading.only)
    }
    return version._replace(program=program.specialise(values))


def _is_result(parts: Interpreter, setting: Setting, storage: Storage) -> bool:
    """Whether other code may read what a region leaves in a storage that outlives it."""
    return (
        storage.origin != "local"
        or storage.name in setting.around
        or storage.name.endswith("()")
        or any(read.storage.root is storage for read in parts.places.read_later)
    )


class _Reading:
    def __init__(self, unit: Unit, whole: bool, only: str = "", aliased: Sequence[str] = ()) -> None:
        self.unit, self.whole, self.only, self.aliased = unit, whole, only, aliased
        with _not_too_deep(unit.path):
            self.outline = Outline(unit.tree, whole, only)
        self.holders: set[str] = set()
        """The functions that have regions."""
        self.sizes: dict[tuple[str, int], str] = {}
        """The parameter that stands for each integer argument of each function that is run on its own."""

    def of_function(self, name: str) -> _Reading:
        """A reading of one function as one region. What this one found of its callers still holds."""
        return _Reading(self.unit, True, name, self.aliased)

    def version(self) -> Version:
        knowledge, prover, size = Knowledge(), Prover(), -1
        while size < (size := knowledge.size()):
            parts = Interpreter(self.unit, self.outline, knowledge, prover)
            roots = self._run_all(parts)
        sizes = map(source_name, parts.run.order)
        setting = setting_of(parts, sizes) if self.whole else None
        self._judge_pragmas(parts)
        assembly = Assembly(
            parts.places, self._passed(parts), partial(_is_result, parts, setting) if setting else None
        )
        program = assembly.program(self.unit.path, self.unit.source)
        gaps = [*self.unit.expanded.gaps, *program.gaps, *self.aliased, *self._uncontrolled()]
        self.aliased = parts.run.aliased
        self.holders = self.outline.scops | {draft.region.root for draft in parts.run.drafts}
        gaps += [
            f"line {line}: {header} was not found; name its folder with -I"
            for header, line, system in self.unit.expanded.absent
            if not system
        ]
        if self.outline.kernels and not self.whole:
            gaps.append("nothing is marked for checking: there is no `#pragma scop` and no OpenMP construct")
        elif not parts.run.regions:
            gaps.append("no `#pragma scop` region or OpenMP loop is reached, so there is nothing to check")
        inlined = [
            name
            for name in self.outline.functions
            if name in self.outline.marked & parts.calls.entered - roots
        ]
        assumptions = [f"{name} is judged for the calls that this file makes to it" for name in inlined]
        compared = {callee for name in self.holders for callee in self.outline.reached_from(name)}
        others = self.whole and bool(self.outline.functions.keys() - compared)
        assumptions += ["other functions are not compared"] * others
        assumptions += parts.statements.never_run()
        order_gaps = list(leftovers.exposed_counters(knowledge))
        order_assumptions = list(leftovers.lasting_counters(knowledge))
        if self.whole:  # the settings tell whether two versions leave the same values
            gaps += order_gaps + parts.run.incomparable
            assumptions += order_assumptions
            order_gaps, order_assumptions = [], []
        else:
            order_gaps += leftovers.read_counters(knowledge, parts.places.read_later)
        # Atomic accesses are taken to commute, as updates that fold in a value do.
        order_gaps += dict.fromkeys(
            f"line {draft.line}: the order of protected writes to {touch.storage.name} is not modelled"
            for draft in parts.run.drafts
            for touch in draft.touches
            if touch.lock and touch.writes and not draft.reduction and not touch.storage.root.temporary
        )
        program = replace(
            program,
            gaps=tuple(dict.fromkeys(gaps)),
            assumptions=(*program.assumptions, *assumptions, *self.unit.expanded.assumptions),
            order_gaps=tuple(order_gaps),
            order_assumptions=tuple(order_assumptions),
        )
        several = parts.run.regions > 1 or any(draft.kind == "outside" for draft in assembly.drafts)
        unvalued = [*parts.run.unvalued, *["values are not followed from one region to the next"] * several]
        return Version(program, setting, tuple(dict.fromkeys(unvalued)))

    def _judge_pragmas(self, parts: Interpreter) -> None:
        for node, gap in pragmas.unread(self.unit):
            if self.whole and pragma_text(node) in ("ivdep", "GCC ivdep"):  # as Pluto prints it
                promise = f"`#pragma ivdep` (line {self.unit.line(node)}) is assumed to hide no dependence"
                parts.run.assumptions.append(promise)
                continue
            parts.run.gaps.append(gap)
            for draft in parts.run.drafts if pragmas.changes_macros(node) else ():
                draft.region.doubtful = True
        for overrun in transfers.overruns(parts.openmp.device, parts.run.drafts, parts.run.prover):
            if overrun.depends_on == "nothing else":
                parts.run.gaps.append(str(overrun))
            else:
                parts.run.assumptions.append(
                    f"subscripts are assumed to stay inside the mapped part of {overrun.name}"
                )

    def _run_all(self, parts: Interpreter) -> set[str]:
        """Runs `main`, and then on its own each marked function that may be called in some other way."""
        if self.only:
            self._run_from(parts, self.only)
            return {self.only}
        outline = self.outline
        functions = outline.functions
        wanted = [name for name in functions if outline.reached_from(name) & outline.marked]
        with_main = "main" in functions
        # Callers come before the functions that they call, and otherwise the order is the file's.
        callers = {name: sum(name in outline.reached_from(other) for other in wanted) for name in wanted}
        roots: set[str] = set()

        def is_root(name: str) -> bool:
            public = not with_main and name in outline.marked and "static" not in functions[name].decl.storage
            escapes = any(name in outline.reached_from(callback) for callback in outline.callbacks)
            return name not in parts.calls.entered or name in parts.calls.skipped or public or escapes

        while name := next(
            (n for n in sorted(wanted, key=callers.__getitem__) if n not in roots and is_root(n)), ""
        ):
            roots.add(name)
            self._run_from(parts, name)
        return roots

    def _run_from(self, parts: Interpreter, name: str) -> None:
        parts.run.root, parts.declarations.starts_program, parts.run.disturbed = name, name == "main", True
        parts.run.state, parts.run.scope, parts.run.initial, parts.places.trusted = (
            State(),
            ChainMap(),
            {},
            {},
        )
        for node in self.unit.tree.ext:
            if isinstance(node, c_ast.FuncDef):
                parts.run.scope[node.decl.name] = Value(FUNCTION, form=node.decl.name)
            elif is_openmp(node):
                parts.openmp.construct(directive(node, self.unit))
            elif isinstance(node, c_ast.Decl | c_ast.Typedef):
                parts.statements.execute(node)
        parts.calls.enter(function := self.outline.functions[name])
        for number, parameter in enumerate(parameters(function)):
            value = parts.run.initial.get(parts.run.knowledge.storages[parts.run.key(parameter)])
            if isinstance(value, Var):
                self.sizes[name, number] = value.name

    def _passed(self, parts: Interpreter) -> dict[str, int]:
        """The greatest constant that the file passes for each parameter."""
        greatest: dict[str, int] = {}
        for name, _, values in parts.calls.arguments:
            for number, value in enumerate(values):
                if (param := self.sizes.get((name, number))) and isinstance(value.term, int):
                    greatest[param] = max(value.term, greatest.get(param, value.term))
        return greatest

    def _uncontrolled(self) -> Iterator[str]:
        """The uses of functions after which the file's code runs at times that its text does not show."""
        for node in walk(self.unit.tree):
            if (
                isinstance(node, c_ast.ID)
                and node.name in library.UNCONTROLLED - self.outline.functions.keys()
            ):
                yield f"line {self.unit.line(node)}: {node.name} is not modelled"
