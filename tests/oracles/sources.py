"""Shorthands for writing and reading programs in tests."""

import textwrap
from pathlib import Path

from ordain.readers.python.modules import Module

STREAM_CASES = Path(__file__).parent.parent / "cases" / "streams"


def program_text(body, params="N: size"):
    lines = textwrap.indent(textwrap.dedent(body).strip("\n"), "    ")
    return f"from ordain.lang import *\n@program\ndef p({params}):\n{lines.rstrip()}\n"


def parsed(text):
    (program,) = Module(text, "p.py").programs()
    return program
