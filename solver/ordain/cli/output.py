"""Printing results, and the exit status that goes with them."""

from __future__ import annotations

import json
from collections.abc import Iterable
from typing import Any

from rich.console import Console
from rich.text import Text

EXIT = {"proved": 0, "violated": 1, "bad input": 2, "unknown": 3}


def show(lines: Iterable[Text], stderr: bool = False) -> None:
    """Prints lines unwrapped. Rich leaves out the colours in a pipe and under NO_COLOR."""
    console = Console(stderr=stderr, soft_wrap=True, highlight=False)
    for line in lines:
        console.print(line)


def show_json(value: Any) -> None:
    print(json.dumps(value))
