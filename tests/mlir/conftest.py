import pytest

from oracles.mlir_runs import Toolchain


@pytest.fixture(scope="session")
def toolchain(tool):
    return Toolchain(tool("mlir-opt-19"))


@pytest.fixture
def function(tmp_path):
    """Writes a file with @f, whose body starts at line 3."""

    def write(body, arguments="%a: memref<8xf32>, %x: f32", results="", name="f.mlir", more=""):
        constants = " ".join(f"%c{k} = arith.constant {k} : index" for k in (0, 1, 2, 4, 8))
        end = "" if results else "return"
        text = f"func.func @f({arguments}) -> ({results}) {{\n{constants}\n{body}\n{end} }}\n{more}"
        (tmp_path / name).write_text(text, encoding="utf-8")
        return tmp_path / name

    return write
