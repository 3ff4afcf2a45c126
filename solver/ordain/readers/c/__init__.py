"""C files: `#pragma scop` regions and OpenMP constructs, as one Program."""

from ordain.readers.c.reader import Sources, read_c, read_versions
from ordain.readers.c.setting import Setting, Version
from ordain.readers.execution.layout import Temporary

__all__ = ["Setting", "Sources", "Temporary", "Version", "read_c", "read_versions"]
