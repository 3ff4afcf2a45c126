"""Loops in which a thread waits for something that a capture cannot see, as `while not ready: sleep(1)`."""

from __future__ import annotations

import ast
import linecache

from ordain.model.threads import parse_python

_SEEN = {"is_set", "is_alive", "done", "query", "empty", "full", "wait", "acquire"}


def polling_line(file: str) -> int | None:
    """The first loop of a file that only sleeps, or does nothing, until some other condition holds."""
    try:
        nodes = ast.walk(parse_python("".join(linecache.getlines(file))))
    except (SyntaxError, ValueError, RecursionError):
        return None
    return min((node.lineno for node in nodes if isinstance(node, ast.While) and _polls(node)), default=None)


def _polls(loop: ast.While) -> bool:
    tests = [loop.test, *(node.test for node in ast.walk(loop) if isinstance(node, ast.If))]
    asked = [call for test in tests for call in _calls(test)]
    rest = {_name(call) for call in _calls(loop) if call not in asked}
    idle = rest == {"sleep"} or all(isinstance(line, ast.Pass | ast.Continue) for line in loop.body)
    endless = all(isinstance(test, ast.Constant) for test in tests)
    return idle and not endless and _SEEN.isdisjoint(map(_name, asked))


def _calls(tree: ast.AST) -> list[ast.Call]:
    return [node for node in ast.walk(tree) if isinstance(node, ast.Call)]


def _name(call: ast.Call) -> str:
    return ast.unparse(call.func).rpartition(".")[2]
