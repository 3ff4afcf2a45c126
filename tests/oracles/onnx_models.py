"""Random ONNX models with bodies, shadowed names, defaults and functions, run in onnxruntime."""

from itertools import count

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

import ordain

OPSETS = [helper.make_opsetid("", 18), helper.make_opsetid("local", 1)]
UNARY, BINARY = ("Neg", "Abs", "Sin", "Relu"), ("Add", "Sub", "Max")


def _value(name, element=TensorProto.FLOAT, shape=(2,)):
    return helper.make_tensor_value_info(name, element, shape)


class _Grower:
    """Draws names from a small pool, so that a body's often come again, later, in the graphs around it."""

    def __init__(self, rng):
        self.rng, self.numbers = rng, count()

    def name(self, visible):
        free = [name for name in (*"abcdefg", "a_1", "b_1") if name not in visible]
        return self.rng.choice(free) if free else f"v{next(self.numbers)}"

    def weight(self, name):
        return numpy_helper.from_array(np.float32([self.rng.uniform(-2, 2) for _ in range(2)]), name)

    def nodes(self, visible, length, depth):
        """Nodes that read `visible`, to which their outputs are added."""
        rng, nodes = self.rng, []
        for _ in range(length):
            a, b = rng.choices(visible, k=2)
            kind = rng.choice([*UNARY, *BINARY, "Constant", "Twice", *("If", "Loop") * 2 * (depth > 0)])
            inputs, attributes = [a, b] if kind in BINARY else [a], {}
            if kind == "Constant":
                inputs, attributes = [], {"value": self.weight("")}
            elif kind == "Twice":
                attributes = {"domain": "local"}
            elif kind == "If":
                inputs = ["flag"]
                attributes = {
                    key: self.body(visible, depth - 1, False) for key in ("then_branch", "else_branch")
                }
            elif kind == "Loop":
                inputs, attributes = ["trips", "", a], {"body": self.body(visible, depth - 1, True)}
            visible.append(self.name(visible))
            nodes.append(helper.make_node(kind, inputs, visible[-1:], **attributes))
        return nodes

    def body(self, around, depth, loop):
        rng, visible, number = self.rng, list(around), next(self.numbers)
        inputs, outputs, weights, nodes = [], [], [], []
        if loop:  # an input of a body may hide a name that is visible
            visible.append(rng.choice(around) if rng.random() < 0.5 else self.name(visible))
            step, go, more = (f"{word}{number}" for word in ("step", "go", "more"))
            inputs = [
                _value(step, TensorProto.INT64, ()),
                _value(go, TensorProto.BOOL, ()),
                _value(visible[-1]),
            ]
            outputs = [_value(more, TensorProto.BOOL, ())]
            nodes = [helper.make_node("Identity", [go], [more])]
        if rng.random() < 0.4:
            visible.append(self.name(visible))
            weights.append(self.weight(visible[-1]))
        nodes += self.nodes(visible, rng.randint(1, 3), depth)
        return helper.make_graph(nodes, f"body{number}", inputs, [*outputs, _value(visible[-1])], weights)


def random_model(rng):
    """`x` is an input, `d` an input with a default, `w` a weight and `s` a sparse one."""
    grower, visible = _Grower(rng), ["x", "d", "w", "s"]
    nodes = grower.nodes(visible, rng.randint(3, 8), 2)
    sparse = helper.make_sparse_tensor(
        numpy_helper.from_array(np.float32([3]), "s"), numpy_helper.from_array(np.int64([1])), [2]
    )
    graph = helper.make_graph(
        nodes,
        "main",
        [_value("x"), _value("d"), _value("flag", TensorProto.BOOL, ())],
        [_value(name) for name in visible[4:] if name == visible[-1] or rng.random() < 0.5],
        [grower.weight("d"), grower.weight("w"), numpy_helper.from_array(np.int64(2), "trips")],
        sparse_initializer=[sparse],
    )
    twice = helper.make_function(
        "local", "Twice", ["a"], ["b"], [helper.make_node("Add", ["a", "a"], ["b"])], OPSETS
    )
    return helper.make_model(graph, opset_imports=OPSETS, functions=[twice], ir_version=9)


def results(path):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(str(path), options)
    return [
        session.run(None, {"x": np.float32([0.5, -1.5]), "flag": np.array(flag), **default})
        for flag in (False, True)
        for default in ({}, {"d": np.float32([7, -9])})
    ]


def compare(rng, folder):
    """Writes a random partition of a random model back. Returns False if onnxruntime refuses the original."""
    model, first, second = random_model(rng), folder / "model.onnx", folder / "fused.onnx"
    onnx.save(model, first)
    try:
        expected = results(first)
    except Exception:
        return False
    chosen = {node.output[0] for node in model.graph.node if rng.random() < 0.7}
    mode = rng.choice(["any", "connected"])
    fusion = ordain.fuse(first, lambda node: node.output[0] in chosen, mode=mode, output=second)
    np.testing.assert_allclose(results(second), expected, rtol=1e-6)
    # What is left out as constant must not change with what is fed.
    grouped = {model.graph.node[index].output[0] for group in fusion.groups for index in group}
    for k, value in enumerate(model.graph.output):
        if value.name in chosen - grouped:
            assert all(np.array_equal(run[k], expected[0][k]) for run in expected), (
                f"{value.name} is no constant"
            )
    return True
