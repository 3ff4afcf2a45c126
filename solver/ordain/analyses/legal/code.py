"""A scheduled program as loops again, from isl's AST builder: in Python for Python, and otherwise in C."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import islpy as isl

from ordain.analyses.legal.nest import Dim, Nest
from ordain.analyses.legal.private import is_python, private_arrays
from ordain.analyses.legal.statement_text import expanded, substituted
from ordain.analyses.legal.times import Times, longest
from ordain.model import isl_limits, terms
from ordain.model.errors import UndecidedError
from ordain.model.names import isl_names
from ordain.model.program import Program
from ordain.model.schedule import NewSchedule

_NODE, _EXPR, _OP = isl.ast_node_type, isl.ast_expr_type, isl.ast_expr_op_type
_ATOM = 9
_PYTHON = {
    _OP.or_: ("or", 1), _OP.or_else: ("or", 1), _OP.and_: ("and", 2), _OP.and_then: ("and", 2),
    _OP.eq: ("==", 4), _OP.le: ("<=", 4), _OP.lt: ("<", 4), _OP.ge: (">=", 4), _OP.gt: (">", 4),
    _OP.add: ("+", 5), _OP.sub: ("-", 5), _OP.mul: ("*", 6), _OP.pdiv_r: ("%", 6), _OP.zdiv_r: ("%", 6),
    _OP.div: ("//", 6), _OP.fdiv_q: ("//", 6), _OP.pdiv_q: ("//", 6),
}  # fmt: skip
_PRAGMAS = {"parallel": "omp parallel for", "vectorize": "omp simd"}

Scope = Mapping[str, str]


def schedule_map(program: Program, schedule: NewSchedule, plain: bool = False) -> Any:
    """The schedule as an isl UnionMap. A `plain` one leaves out what the domains say."""
    times, whole = Times(program), isl.UnionMap("{ }")
    for name, statement, runs in zip(program.tuple_names, program.statements, schedule.runs):
        if statement.computes and runs:
            part = times.of(statement, runs, longest(schedule))
            part = part.gist_domain(times.domain(statement)) if plain else part
            for k, variable in enumerate(
                isl_names([*program.params, *statement.variables])[len(program.params) :]
            ):
                part = part.set_dim_name(isl.dim_type.in_, k, variable)
            whole = whole.union(part.set_tuple_name(isl.dim_type.in_, name))
    return whole


def loops_text(program: Program, schedule: NewSchedule, nest: Nest | None = None) -> str:
    """With the `nest` that the schedule came from, loops keep their names."""
    schedule = _guards_first(schedule)
    for statement, runs in zip(program.statements, schedule.runs):
        for term in (statement.domain, *(part for run in runs for part in run.time)):
            if product := next(terms.non_affine(term), None):
                raise UndecidedError(f"the loops cannot be printed, as `{terms.show(product)}` is not affine")
    iterators = isl.IdList.alloc(isl_limits.SHARED, 0)
    for level in range(longest(schedule) + max((len(s.loops) for s in program.statements), default=0)):
        iterators = iterators.add(isl.Id(f"@{level}"))
    try:
        build = isl.AstBuild.from_context(Times(program).points(program.context, ()).params())
        root = build.set_iterators(iterators).node_from_schedule_map(schedule_map(program, schedule))
    except isl.Error:
        raise UndecidedError("the loops cannot be printed, as isl finds no bounds for them") from None
    params = dict(zip(isl_names(program.params), program.params))
    return "\n".join(_Printer(program, schedule, nest).lines(root, params))


def _guards_first(schedule: NewSchedule) -> NewSchedule:
    """With a last level that puts each test ahead of the statement whose time it shares."""
    length, runs = longest(schedule), list(schedule.runs)
    for number in schedule.unscheduled_guards:
        runs[number] = tuple(
            replace(run, time=(*run.time, *[0] * (length - len(run.time)), number - len(runs)))
            for run in runs[number]
        )
    return replace(schedule, runs=tuple(runs))


class _Printer:
    def __init__(self, program: Program, schedule: NewSchedule, nest: Nest | None) -> None:
        self.program, self.schedule = program, schedule
        self.python = is_python(program)
        self.private = private_arrays(program)
        self.rows = {row.number: row for row in nest.rows} if nest else {}
        self.numbers = {name: k for k, name in enumerate(program.tuple_names)}
        words = (set(re.findall(r"\w+", s.text)) - set(s.variables) for s in program.statements)
        self.reserved = {array.name for array in program.arrays}.union(*words)

    def lines(self, node: Any, scope: Scope) -> Iterator[str]:
        match node.get_type():
            case _NODE.block:
                for child in _children(node):
                    yield from self.lines(child, scope)
            case _NODE.for_:
                yield from self._loop(node, scope)
            case _NODE.if_:
                test = self._text(node.if_get_cond(), scope)
                yield from self._suite(
                    f"if {test}" if self.python else f"if ({test})", node.if_get_then_node(), scope
                )
                if node.if_has_else_node():
                    yield from self._suite("else", node.if_get_else_node(), scope)
            case _:
                yield self._statement(node.user_get_expr(), scope)

    def _suite(self, head: str, body: Any, scope: Scope) -> Iterator[str]:
        yield head + (":" if self.python else " {")
        yield from (f"    {line}" for line in self.lines(body, scope))
        if not self.python:
            yield "}"

    def _loop(self, node: Any, scope: Scope) -> Iterator[str]:
        iterator = node.for_get_iterator().get_id().get_name()
        dim = self._dim(int(iterator[1:]), node)
        name = dim.name or f"c{iterator[1:]}"
        while name in self.reserved or name in scope.values():
            name += "_"
        inner = {**scope, iterator: name}
        start, step = (self._text(part, inner) for part in (node.for_get_init(), node.for_get_inc()))
        condition = node.for_get_cond()
        if condition.get_type() != _EXPR.op:
            raise UndecidedError("the loops cannot be printed, as one would never end")
        if self.python:
            stop = _python(condition.get_op_arg(1), inner)[0]
            stop = stop if condition.get_op_type() == _OP.lt else _successor(stop)
            bounds = [start, stop, step] if step != "1" else [start, stop] if start != "0" else [stop]
            notes = ["vectorize"] * (dim.mark == "vectorize") + [f"window {dim.window}"] * bool(dim.window)
            yield from (f"# {note}" for note in (*notes, dim.hint) if note)
            head = f"for {name} in {'parallel' if dim.mark else 'range'}({', '.join(bounds)})"
        else:
            pragma = f"omp simd safelen({dim.window})" if dim.window else _PRAGMAS.get(dim.mark)
            yield from (f"#pragma {text}" for text in (pragma, dim.hint) if text)
            head = f"for (int {name} = {start}; {self._text(condition, inner)}; {name} += {step})"
        yield from self._suite(head, node.for_get_body(), inner)

    def _dim(self, level: int, node: Any) -> Dim:
        """The loop at a level of the times, as the first statement in it knows it.

        Levels past the times are isl's own, for instances that share a time."""
        while node.get_type() != _NODE.user:
            kind = node.get_type()
            node = (
                node.for_get_body()
                if kind == _NODE.for_
                else node.if_get_then_node()
                if kind == _NODE.if_
                else _children(node)[0]
            )
        number = self.numbers[node.user_get_expr().get_op_arg(0).get_id().get_name()]
        if level >= longest(self.schedule):
            return Dim("", 0, "parallel")
        if number in self.rows:
            dims = self.rows[number].dims
            return dims[level // 2] if level % 2 and level // 2 < len(dims) else Dim("", 0)
        run = self.schedule.runs[number][0]
        term = run.time[level] if level < len(run.time) else 0
        named = isinstance(term, terms.Var) and term.name in self.program.statements[number].variables
        return Dim(
            terms.show(term) * named, term, "parallel" * any(mark.level == level for mark in run.marks)
        )

    def _statement(self, call: Any, scope: Scope) -> str:
        name = call.get_op_arg(0).get_id().get_name()
        statement = self.program.statements[self.numbers[name]]
        args = [self._text(call.get_op_arg(k), scope) for k in range(1, call.get_op_n_arg())]
        source = expanded(statement, self.private, self.python)
        text = substituted(source, dict(zip(statement.variables, args)), scope.values())
        text = text or f"{name}({', '.join(args)})"
        text = f"test({text})" if statement.kind == "test" else text
        text = text if self.python or text.endswith(";") else f"{text};"
        if statement.tests:
            decided = ", ".join(str(self.program.statements[k].line) for k in statement.tests)
            text += f"  {'#' if self.python else '//'} as the test on line {decided} decides"
        return text

    def _text(self, expr: Any, scope: Scope) -> str:
        if self.python:
            return _python(expr, scope)[0]
        return re.sub(r"@\d+|\w+", lambda word: scope.get(word[0], word[0]), expr.to_C_str())


def _children(block: Any) -> list[Any]:
    nodes = block.block_get_children()
    return [nodes.get_at(k) for k in range(len(nodes))]


def _python(expr: Any, scope: Scope) -> tuple[str, int]:
    """An expression as Python, and how tightly that binds."""
    if expr.get_type() == _EXPR.id:
        return scope[expr.get_id().get_name()], _ATOM
    if expr.get_type() == _EXPR.int:
        return str(expr.get_val()), _ATOM
    op = expr.get_op_type()
    args = [_python(expr.get_op_arg(k), scope) for k in range(expr.get_op_n_arg())]

    def operand(k: int, level: int) -> str:
        return args[k][0] if args[k][1] >= level else f"({args[k][0]})"

    if op in _PYTHON:
        sign, level = _PYTHON[op]
        return f"{operand(0, level)} {sign} {operand(1, level + 1)}", level
    if op == _OP.minus:
        return f"-{operand(0, _ATOM)}", 7
    if op in (_OP.min, _OP.max):
        return f"{'min' if op == _OP.min else 'max'}({', '.join(text for text, _ in args)})", _ATOM
    return f"({operand(1, 1)} if {operand(0, 1)} else {operand(2, 1)})", _ATOM


def _successor(text: str) -> str:
    """A sum plus one."""
    found = re.fullmatch(r"(.* [-+] |-?)([0-9]+)", text)
    if not found:
        return f"{text} + 1"
    start, last = found[1].rstrip(" +-"), int(found[2]) * (-1 if found[1].rstrip().endswith("-") else 1) + 1
    if not start:
        return str(last)
    return f"{start} {'-' if last < 0 else '+'} {abs(last)}" if last else start
