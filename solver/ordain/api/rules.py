"""The built-in rules, for reading."""

from __future__ import annotations

from dataclasses import dataclass

from ordain.algebra.rules import builtin_files, builtin_text, declared_rules
from ordain.model.errors import InputError, nearest


@dataclass(frozen=True)
class RuleFile:
    file: str
    rules: tuple[str, ...]
    text: str


def rule_files(name: str | None = None) -> list[RuleFile]:
    """Every built-in rule file, or those that have this name or state a rule of this name."""
    texts = {file: builtin_text(file) for file in builtin_files()}
    found = [RuleFile(file, tuple(declared_rules(text, file)), text) for file, text in texts.items()]
    chosen = [f for f in found if name in (None, f.file, f.file.removesuffix(".rules"), *f.rules)]
    if not chosen:
        known = (word for f in found for word in (f.file, *f.rules))
        raise InputError(f"there is no built-in rule or rule file {name!r}{nearest(name or '', known)}")
    return chosen
