from pathlib import Path

import onnx
import pytest

import ordain

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="session")
def light():
    """The folder of the models that come in the onnx wheel."""
    return Path(onnx.__file__).parent / "backend" / "test" / "data" / "light"


@pytest.fixture(scope="session")
def examples():
    return ROOT / "examples" / "fusion"


@pytest.fixture(scope="session")
def graph_from():
    """A Graph from edges, with a tensor of one byte for each node."""

    def build(count, edges, types=None):
        graph, sources = ordain.Graph(), [[] for _ in range(count)]
        for a, b in edges:
            sources[b].append(f"t{a}")
        for n in range(count):
            graph.op(f"n{n}", types[n] if types else "Relu", sources[n], graph.tensor(f"t{n}", 1))
        return graph

    return build
