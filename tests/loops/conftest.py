import textwrap
from itertools import count

import pytest


@pytest.fixture
def source(tmp_path):
    """Writes a program over N and M, with arrays a, b (square) and x, y, s, and returns its path."""
    numbers = count()

    def write(body):
        path = tmp_path / f"p{next(numbers)}.py"
        head = "from ordain.lang import *\n@program\ndef p(N: size, M: size):\n"
        head += "    a, b, x, y, s = buffer(N, N), buffer(N, N), buffer(N), buffer(N), buffer()\n"
        path.write_text(head + textwrap.indent(textwrap.dedent(body).strip("\n"), "    ") + "\n")
        return path

    return write
