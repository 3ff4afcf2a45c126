import pytest

from oracles.sources import program_text


@pytest.fixture
def written(tmp_path):
    """Writes a program from its body, whose first line is line 4 of the file, and gives the path."""

    def write(body, params="N: size", name="p.py"):
        path = tmp_path / name
        path.write_text(program_text(body, params), encoding="utf-8")
        return path

    return write
