"""Writes a small ONNX model: two convolutions with a skip connection, pooled and classified.

python examples/fusion/make_model.py block.onnx
"""

import sys

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

LAYERS = [
    ("conv1", "Conv", ["image", "w1"], {"pads": [1, 1, 1, 1]}),
    ("relu1", "Relu", ["conv1_out"], {}),
    ("conv2", "Conv", ["relu1_out", "w2"], {"pads": [1, 1, 1, 1]}),
    ("gate", "Sigmoid", ["conv2_out"], {}),
    ("skip", "Add", ["relu1_out", "gate_out"], {}),
    ("relu2", "Relu", ["skip_out"], {}),
    ("pool", "GlobalAveragePool", ["relu2_out"], {}),
    ("flat", "Flatten", ["pool_out"], {}),
    ("classify", "MatMul", ["flat_out", "w3"], {}),
]
WEIGHTS = {"w1": (4, 3, 3, 3), "w2": (4, 4, 3, 3), "w3": (4, 2)}


def block():
    random = np.random.default_rng(0)
    graph = helper.make_graph(
        [
            helper.make_node(kind, inputs, [f"{name}_out"], name, **rest)
            for name, kind, inputs, rest in LAYERS
        ],
        "block",
        [helper.make_tensor_value_info("image", TensorProto.FLOAT, ["batch", 3, 16, 16])],
        [helper.make_tensor_value_info("classify_out", TensorProto.FLOAT, ["batch", 2])],
        [numpy_helper.from_array(random.random(shape, np.float32), name) for name, shape in WEIGHTS.items()],
    )
    return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])


if __name__ == "__main__":
    onnx.save(block(), sys.argv[1] if len(sys.argv) > 1 else "block.onnx")
