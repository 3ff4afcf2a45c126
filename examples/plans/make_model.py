"""Writes branches.onnx: three towers of three matrix products each, whose results are summed."""

from pathlib import Path

import onnx

TEXT = """
<ir_version: 8, opset_import: ["" : 17]>
branches (float[batch, 256] x, float[256, 256] u, float[256, 256] v, float[256, 256] w)
    => (float[batch, 256] y) {
    a1 = MatMul(x, u)  a2 = Relu(a1)     a3 = MatMul(a2, v)  a4 = MatMul(a3, w)
    b1 = MatMul(x, v)  b2 = Tanh(b1)     b3 = MatMul(b2, w)  b4 = MatMul(b3, u)
    c1 = MatMul(x, w)  c2 = Sigmoid(c1)  c3 = MatMul(c2, u)  c4 = MatMul(c3, v)
    s = Sum(a4, b4, c4)
    y = MatMul(s, u)
}
"""

if __name__ == "__main__":
    onnx.save(onnx.parser.parse_model(TEXT), Path(__file__).with_name("branches.onnx"))
