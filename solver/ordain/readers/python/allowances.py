"""The comments that allow a rule on one line, as in `# ordain: allow race`."""

from __future__ import annotations

import ast
import io
import re
import tokenize
from dataclasses import replace

from ordain.model.errors import InputError, Position
from ordain.model.program import Program

_COMMENT = re.compile(r"#\s*ordain:\s*allow\b[\s:=(\[]*([\w-]+(?:\s*,\s*[\w-]+)*)?")


def with_allowances(program: Program, function: ast.FunctionDef) -> Program:
    """A comment counts for the statements of its logical line, and of any helper that is called there."""
    if "ordain:" not in program.source:
        return program
    allowed: dict[int, tuple[str, ...]] = {}
    start = 0
    for token in tokenize.generate_tokens(io.StringIO(program.source).readline):
        if token.type == tokenize.COMMENT and (found := _COMMENT.search(token.string)):
            if not found[1] or not start:
                message = "write `# ordain: allow RULE` at the end of the statement's own line"
                raise InputError(message, Position(program.file, token.start[0]))
            allowed[start] = (*allowed.get(start, ()), *re.split(r"\s*,\s*", found[1]))
        elif token.type == tokenize.NEWLINE:
            start = 0
        elif token.type not in (tokenize.COMMENT, tokenize.NL, tokenize.INDENT, tokenize.DEDENT):
            start = start or token.start[0]
    statements, notes = [], dict[int, str]()
    for statement in program.statements:
        lines = [
            line for line in (statement.line, *(call.line for call in statement.calls)) if line in allowed
        ]
        statements.append(replace(statement, allows=tuple(rule for line in lines for rule in allowed[line])))
        notes |= {line: f"line {line}: a comment allows {', '.join(allowed[line])}" for line in lines}
    for line, rules in allowed.items():
        if line not in notes and function.lineno <= line <= (function.end_lineno or 0):
            notes[line] = f"line {line}: a comment allows nothing, as no statement starts there"
        elif (
            line in notes
            and program.synchronises
            and (needed := {"deadlock", "overrun", "mismatch"}.intersection(rules))
        ):
            message = f"a comment cannot allow {min(needed)}, on which the order of all steps rests"
            raise InputError(message, Position(program.file, line))
    return replace(program, statements=tuple(statements), assumptions=(*program.assumptions, *notes.values()))
