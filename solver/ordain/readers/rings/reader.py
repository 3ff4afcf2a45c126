"""A kernel in Triton's IR as a program with actors."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ordain.model import terms
from ordain.model.errors import InputError
from ordain.model.launch import Integer, Launch
from ordain.model.program import Array, Program
from ordain.model.terms import Formula, Term, Var
from ordain.readers.kernels.ir import entry, parse, place
from ordain.readers.mlir.integers import bits_of, in_range
from ordain.readers.mlir.syntax.tree import Operation, Value
from ordain.readers.rings.assembly import Assembly, Rings, VaryingError
from ordain.readers.rings.steps import MAIN, Scope, Script
from ordain.readers.rings.survey import Survey
from ordain.readers.rings.views import NotModelledError, line_of
from ordain.readers.rings.walk import Walk

_SPINS = ("tt.atomic_poll", "scf.while")


@dataclass(frozen=True)
class Kernel:
    name: str
    function: Operation
    module: Operation
    survey: Survey

    @staticmethod
    def parsed(text: str, file: str) -> Kernel:
        """The text is in generic form."""
        top = parse(text, file)
        function = entry(top)
        function.expect(function.understood, "to be in generic form")
        modules = [op for op in top.walk() if op.name == "builtin.module" and function in op.walk()]
        functions = (op for op in modules[-1].walk() if op.name == "tt.func" and any(op.regions))
        survey = Survey({op.attribute("sym_name", str): op for op in functions})
        return Kernel(function.attribute("sym_name", str), function, modules[-1], survey)

    @property
    def has_layouts(self) -> bool:
        return "ttg.num-warps" in self.module.attributes

    @property
    def parameters(self) -> Sequence[Value]:
        self.function.expect(self.function.regions and self.function.regions[0], "a body")
        return self.function.regions[0][0].arguments

    @property
    def integers(self) -> list[str]:
        return [value.name[1:] for value in self.parameters if bits_of(value.type)]

    def rings(self, defines: Mapping[str, int], launch: Launch | None = None) -> Rings:
        """Raises UndecidedError for what is not modelled."""
        file = place(self.function).file
        if self.module.attributes.get("ttg.num-ctas", 1) != 1:
            raise NotModelledError(self.function, "in a cluster of several CTAs is not modelled")
        if self.survey.is_sequential(self.function):
            return Rings(Program(self.name, (), True, (), (), file))
        apart: list[Operation] = []
        obstacles: list[VaryingError] = []
        while True:
            try:
                script = self._script(defines, launch, apart)
                script.doubts[:0] = [error.message for error in obstacles[:1]]
                return Assembly(script).rings(self.name, file)
            except VaryingError as error:
                obstacles.append(error)
                if not error.step.loops:
                    raise obstacles[0] from None
                apart.append(error.step.loops[0].op)
            except NotModelledError as error:
                raise obstacles[0] if obstacles else error from None

    def _script(
        self, defines: Mapping[str, int], launch: Launch | None, apart: Sequence[Operation]
    ) -> Script:
        warps = self.module.attributes.get("ttg.num-warps")
        script = Script(at=Scope(warps=warps if isinstance(warps, int) else 0))
        script.declare(Array(MAIN, (), "actor"))
        quantities, marks = script.quantities, self.function.attributes.get("arg_attrs")
        sizes = {name: Var(f"size.{name}") for name in launch.sizes} if launch else {}
        arguments: list[Term | None] = []
        for k, value in enumerate(self.parameters):
            bits, given = bits_of(value.type), launch.arguments[k] if launch else None
            name, number = given.name if given else value.name[1:], None
            if isinstance(given, Integer):
                number = terms.substitute(given.value, sizes)
            elif bits and name in defines:
                number = defines[name]
                if not (number in (0, 1) if bits == 1 else in_range(number, bits)):
                    raise InputError(f"{name}={number} does not fit an {value.type}", self.function.position)
            if bits and not isinstance(number, int):
                variable = quantities.input(name, bits, is_data=bool(given) and number is None)
                quantities.conditions += [
                    _marked(marks, k, variable),
                    number is None or terms.eq(variable, number),
                ]
                if re.fullmatch(r".*\.shape\.\d", value.name):  # a descriptor has no empty axis
                    quantities.conditions.append(terms.le(1, variable))
                number = variable
            arguments.append(terms.eq(number, 1) if bits == 1 and number is not None else number)
        walk = Walk(script, self.survey, apart)
        walk.region(self.function, 0, arguments)
        if launch:
            given_grid = (
                terms.eq(many, terms.substitute(launch.grid[k], sizes)) for k, (_, many) in walk.grid.items()
            )
            known = (terms.substitute(part, sizes) for part in (*launch.conditions, *launch.specialisation))
            quantities.conditions += [*given_grid, *known, *(terms.le(1, size) for size in sizes.values())]
        if "ttg.warp_specialize" in self.survey.within(self.function):
            spins = (op for op in self.function.walk() if op.name in _SPINS)
            script.doubts += [f"{line_of(op)}: {op.name} may order the partitions" for op in spins]
        return script


def _marked(marks: object, number: int, variable: Var) -> Formula:
    """What `tt.divisibility` says of an argument."""
    own = marks[number] if isinstance(marks, list) and number < len(marks) else None
    divisor = own.get("tt.divisibility") if isinstance(own, dict) else None
    return not (isinstance(divisor, int) and divisor > 1) or terms.eq(terms.mod(variable, divisor), 0)
