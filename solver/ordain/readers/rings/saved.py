"""A file of Triton's IR, as its cache holds it."""

from __future__ import annotations

import os
import re
import subprocess
import sys
from importlib.util import find_spec

from ordain.model.errors import InputError, Position
from ordain.model.files import read_text
from ordain.readers.rings.reader import Kernel

# A module prints in generic form once it fails verification, as it does with an attribute of no dialect.
_CONVERT = """
import sys
from triton._C.libtriton import ir, nvidia
context = ir.context()
ir.load_dialects(context)
nvidia.load_dialects(context)
module = ir.parse_mlir_module(sys.argv[1], context)
module.set_attr("generic", ir.builder(context).get_int32_attr(1))
sys.stdout.buffer.write(str(module).encode())
"""


def read_kernel(path: str) -> Kernel:
    """Triton's parser aborts on some malformed files, so it runs in a process of its own."""
    text = read_text(path)
    if not re.search(r"^\s*tt\.func\b", text, re.MULTILINE):
        return Kernel.parsed(text, path)
    if not find_spec("triton"):
        message = "this IR is in Triton's custom form, which only Triton reads: pip install 'ordain[triton]'"
        raise InputError(message, Position(path))
    done = subprocess.run(
        [sys.executable, "-P", "-c", _CONVERT, os.fspath(path)], capture_output=True, check=False
    )
    if done.returncode:
        said = done.stderr.decode(errors="replace").strip()
        found = re.search(r":(\d+):(\d+)\)?: error: (.*)", said)
        at = Position(path, int(found[1]), int(found[2])) if found and path in said else Position(path)
        raise InputError(
            f"Triton cannot read this IR: {found[3] if found else said.rpartition(chr(10))[2]}", at
        )
    return Kernel.parsed(done.stdout.decode(), path)
