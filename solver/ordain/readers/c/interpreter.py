"""The parts that run a C file, and which of them each may use."""

from __future__ import annotations

from ordain.readers.c.calls import Calls
from ordain.readers.c.declarations import Declarations
from ordain.readers.c.expressions import Expressions
from ordain.readers.c.loops import Loops
from ordain.readers.c.openmp import OpenMP
from ordain.readers.c.outline import Outline
from ordain.readers.c.parse import Unit
from ordain.readers.c.privates import Privates
from ordain.readers.c.statements import Statements
from ordain.readers.execution.arithmetic import Arithmetic
from ordain.readers.execution.machine import Machine
from ordain.readers.execution.memory import Knowledge
from ordain.readers.execution.places import Places
from ordain.readers.execution.prover import Prover


class Interpreter:
    """One pass over a file."""

    def __init__(self, unit: Unit, outline: Outline, knowledge: Knowledge, prover: Prover) -> None:
        self.unit, self.outline = unit, outline
        self.run = run = Machine(knowledge, prover, lambda node: (node.coord and node.coord.column) or 0)
        self.places = places = Places(run)
        self.arithmetic = arithmetic = Arithmetic(run, places)
        self.expressions = expressions = Expressions(unit, run, places, arithmetic)
        self.calls = calls = Calls(outline, run, places, arithmetic, expressions)
        self.declarations = declarations = Declarations(
            unit, outline, run, places, arithmetic, expressions, calls
        )
        self.statements = statements = Statements(
            unit, outline, run, places, arithmetic, expressions, calls, declarations
        )
        self.loops = loops = Loops(unit, run, places, arithmetic, expressions, declarations, statements)
        self.privates = privates = Privates(
            outline, run, places, arithmetic, expressions, calls, declarations, loops
        )
        self.openmp = openmp = OpenMP(
            unit, run, arithmetic, expressions, calls, declarations, statements, loops, privates
        )
        # C's grammar is recursive, so three parts call back into later ones, each through a protocol.
        expressions.calls, calls.statements = calls, statements
        statements.loops, statements.openmp = loops, openmp
