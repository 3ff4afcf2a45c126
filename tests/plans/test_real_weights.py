"""A plan's kernels, run by onnxruntime in random legal orders through one shared buffer."""

import json
import random

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper

import ordain
from oracles.plans import interleaving


def session(model, nodes, inputs, outputs):
    """`inputs` maps names to arrays of the right type."""
    types = {name: helper.np_dtype_to_tensor_dtype(array.dtype) for name, array in inputs.items()}
    graph = helper.make_graph(
        nodes,
        "part",
        [helper.make_tensor_value_info(name, kind, None) for name, kind in types.items()],
        [onnx.ValueInfoProto(name=name) for name in outputs],
    )
    part = helper.make_model(graph, opset_imports=model.opset_import, ir_version=model.ir_version)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    return onnxruntime.InferenceSession(part.SerializeToString(), options)


def test_random_interleavings_give_onnxruntimes_outputs():
    from huggingface_hub import hf_hub_download

    try:
        path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    except OSError as error:
        pytest.skip(f"the model cannot be downloaded: {error}")
    plan = ordain.plan(path, 4, mode="transformer", defines={"batch_size": 2, "sequence_length": 8})
    assert len(plan.kernels) == 1 + 6 * 9 and plan.scratch_lower_bound == plan.scratch_bytes
    assert plan.waits > 20 and plan.scratch_bytes < plan.unshared_bytes / 5
    model, tokens = onnx.load(path), np.random.default_rng(0).integers(1000, 20000, (2, 8))
    feed = {"input_ids": tokens, "attention_mask": tokens * 0 + 1, "token_type_ids": tokens * 0}
    (wanted,) = onnxruntime.InferenceSession(path).run(None, feed)

    # One plain run gives the constants' values, and each other tensor's type and shape.
    given = {**feed, **{tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}}
    nodes, planned = model.graph.node, {index for kernel in plan.kernels for index in kernel.operators}
    names = [name for node in nodes for name in node.output]
    sample = given | dict(zip(names, session(model, nodes, given, names).run(None, given)))
    given |= {name: sample[name] for k, node in enumerate(nodes) if k not in planned for name in node.output}
    sessions = {
        k.name: session(model, [nodes[i] for i in k.operators], {n: sample[n] for n in k.inputs}, k.outputs)
        for k in plan.kernels
    }

    def run(order):
        scratch, outside = np.full(plan.scratch_bytes, 0xFF, np.uint8), dict(given)

        def view(name, place):
            if isinstance(place, str):
                return outside.setdefault(name, np.zeros_like(sample[name]))
            data = scratch[place["lower"][0] : place["upper"][0]]
            return data.view(sample[name].dtype).reshape(sample[name].shape)

        for step in order:
            inputs = {n: view(n, place) for n, place in zip(step["meta"]["inputs"], step["reads"])}
            results = sessions[step["name"]].run(None, inputs)
            for name, place, result in zip(step["meta"]["outputs"], step["writes"], results):
                view(name, place)[...] = result
        return outside[model.graph.output[0].name]

    lines, rng = [json.loads(line) for line in plan.trace.to_jsonl().splitlines()], random.Random(0)
    orders = [list(interleaving(lines, rng)) for _ in range(50)]
    assert len({tuple(step["name"] for step in order) for order in orders}) > 30
    for order in orders:
        np.testing.assert_allclose(run(order), wanted, atol=1e-4)

    *earlier, before_last, last = orders[0]
    assert not np.allclose(run([*earlier, last, before_last]), wanted, atol=1e-4)
