"""A statement's source, rewritten to stand in the new loops."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping

from ordain.model import terms
from ordain.model.errors import InputError
from ordain.model.linear import tidy
from ordain.model.program import Statement
from ordain.readers.steps import read_amount

_STRING = r""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'"""
_WORD = re.compile(rf"{_STRING}|(?:\.|->)?\w+")  # a string or a member is one word
_SUBSCRIPTS = re.compile(rf"{_STRING}|(?<=[\w\]]\[)([^\[\]\"']+)(?=\])")


def expanded(statement: Statement, private: Mapping[str, tuple[str, int]], python: bool) -> str:
    """Its source, with a subscript on each private variable that says whose copy is meant."""
    copies = {}
    for access in statement.accesses:
        if access.array in private:
            variable, count = private[access.array]
            index = map(terms.show, access.index[:count]) if access.index else statement.variables[:count]
            copies[variable] = f"{variable}[{(', ' if python else '][').join(index)}]"
    return _WORD.sub(lambda word: copies.get(word[0], word[0]), statement.text)


def substituted(text: str, values: Mapping[str, str], integers: Iterable[str]) -> str:
    """With its loop variables replaced, and each subscript simplified that is affine in `integers`."""
    variables = {name: terms.Var(name) for name in integers}

    def value_of(word: re.Match[str]) -> str:
        value = values.get(word[0], word[0])
        before, after = text[: word.start()].rstrip()[-1:], text[word.end() :].lstrip()[:1]
        free = before in "[(,=:" and after in "]),;:+-" and "?" not in value
        plain = word[0] not in values or value.isidentifier() or value.isdigit()
        return value if plain or free else f"({value})"

    def gathered(subscript: re.Match[str]) -> str:
        try:
            return terms.show(tidy(read_amount(subscript[0], variables)))
        except InputError:
            return subscript[0]

    def each_gathered(found: re.Match[str]) -> str:
        return re.sub(r"[^,:\s](?:[^,:]*[^,:\s])?", gathered, found[1]) if found[1] else found[0]

    result = _WORD.sub(value_of, text)
    return text if result == text else _SUBSCRIPTS.sub(each_gathered, result)
