"""Lines for a terminal, in which users' text can be neither markup nor a control sequence."""

from __future__ import annotations

from rich.text import Text


def printable(text: str) -> str:
    """The text with tabs as spaces and every other control character spelled out."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text.expandtabs(4))


def line(*parts: str | tuple[str, str]) -> Text:
    """One line, from plain parts and (text, style) parts."""
    styled = [(part, "") if isinstance(part, str) else part for part in parts]
    return Text.assemble(*((printable(text), style) for text, style in styled))
