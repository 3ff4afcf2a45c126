"""C files: `#pragma scop` regions and OpenMP constructs, as one Program."""

from ordain.readers.c.layout import Temporary
from ordain.readers.c.reader import read_c

__all__ = ["Temporary", "read_c"]
