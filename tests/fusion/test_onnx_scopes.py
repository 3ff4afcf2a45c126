"""Bodies, defaults, functions and external data of ONNX models."""

import os
import random

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper

import ordain
from oracles import onnx_models
from ordain.api.fuse import read_graph
from ordain.readers.onnx.bodies import external_files


def parsed(body, functions="", opset=18, ir=9, inputs="float[2] x, bool c"):
    head = f'<ir_version: {ir}, opset_import: ["" : {opset}, "my" : 1]>'
    stored = "<float[2] w = {1, 2}, bool yes = {1}>"
    return onnx.parser.parse_model(f"{head} g ({inputs}) => (float[2] y) {stored} {{ {body} }} {functions}")


def function(name, body):
    return f'<domain: "my", opset_import: ["" : 18, "my" : 1]> {name} (a) => (b) {{ {body} }}'


def branches(then, condition="c"):
    other = "else_branch = e () => (float[2] p) { p = Neg(w) }"
    return f"If({condition}) <then_branch = t () => (float[2] o) {{ {then} }}, {other}>"


def test_a_body_sees_the_sizes_that_shape_arithmetic_gives():
    then, other = (f"{name} () => ({name}o) {{ {name}o = Neg(r) }}" for name in "te")
    choice = f"z = If(c) <then_branch = {then}, else_branch = {other}>"
    model = parsed(f"s = Shape(x) r = Reshape(x, s) {choice} m = MatMul(z, w) y = Add(m, w)")
    (z,) = (place for place in ordain.plan(model, mode="transformer").placements if place.tensor == "z")
    assert z.bytes == 8


def test_random_models_give_the_same_results_when_written_back(tmp_path):
    seeds = range(3 * int(os.environ.get("ORDAIN_FUSION_CASES", 40)))
    assert sum(onnx_models.compare(random.Random(seed), tmp_path) for seed in seeds) > len(seeds) / 2


@pytest.mark.parametrize(
    ("model", "constant"),
    [
        (parsed("y = Relu(w)"), True),
        (parsed("y = Relu(w)", inputs="float[2] w"), False),
        (parsed("y = Relu(w)", inputs="float[2] w", ir=3, opset=8), True),
        (parsed("y = Dropout(w)"), True),
        (parsed("y = Dropout(w, , yes)"), False),
        (parsed("y = Dropout(w)", opset=6), False),
        (parsed("y = Dropout<is_test = 1>(w)", opset=6), True),
        (parsed("y = Bernoulli(w)"), False),
        (parsed("y = my.Relu(w)"), False),
        (parsed("y = Unheard(w)"), False),
        (parsed("y = my.F(w)", function("F", "b = Neg(a)")), True),
        (
            parsed("y = my.F(w)", function("F", "b = my.G(a)") + function("G", "b = RandomNormalLike(a)")),
            False,
        ),
        (parsed("y = my.F(w)", function("F", "b = my.F(a)")), False),
        (parsed("y = " + branches("o = Abs(w)", "yes")), True),
        (parsed("y = " + branches("o = my.Source(w)", "yes")), False),
        (parsed("y = " + branches("x = Abs(w) o = Neg(x)", "yes")), True),
        (parsed("y = " + branches("x = Abs(x) o = Neg(x)", "yes")), False),
    ],
)
def test_only_what_is_known_to_be_pure_is_constant(model, constant):
    assert read_graph(model).operators[0].constant == constant


def test_operators_that_are_not_known_keep_their_order():
    model = parsed("a = Relu(x) b = my.Put(x) d = my.Get(a) y = Add(b, d)")
    assert ordain.fuse(model, unsupported="Put", mode="any").order == (1, 0, 2, 3)
    model = parsed("a = Relu(x) b = my.Put(a) d = my.Get(x) y = Add(b, d)")
    assert not ordain.fuse(model, ["Relu", "Get"], mode="any", verify=[[0, 2]])


def test_a_weight_that_training_updates_is_no_constant(tmp_path):
    model = parsed("y = Relu(w)")
    model.training_info.add().update_binding.add(key="w", value="new")
    assert ordain.fuse(model).groups == ((0,),)
    with pytest.raises(ordain.InputError, match="training step"):
        ordain.fuse(model, output=tmp_path / "f.onnx")


def test_a_tensor_with_quantisation_parameters_stays_in_the_graph(tmp_path):
    model = parsed("a = Relu(x) y = Neg(a)")
    model.graph.quantization_annotation.add(tensor_name="a")
    ordain.fuse(model, output=tmp_path / "f.onnx")
    assert [list(node.output) for node in onnx.load(tmp_path / "f.onnx").graph.node] == [["y", "a"]]


def outside(folder, name):
    tensor = numpy_helper.from_array(np.float32([3, 4]), name)
    (folder / f"{name}.bin").write_bytes(tensor.raw_data)
    onnx.external_data_helper.set_external_data(tensor, f"{name}.bin")
    tensor.ClearField("raw_data")
    return tensor


@pytest.fixture
def files(tmp_path):
    """A model with external data in each place that may hold some, and other inputs of a job."""
    model = parsed(
        f"a = Add(x, main) b = {branches('o = Add(a, body)')} "
        "k = Constant<value_int = 0>() d = my.F(b) y = Add(d, k)",
        function("F", "k = Constant<value_int = 0>() b = Add(a, k)"),
    )
    model.graph.initializer.append(outside(tmp_path, "main"))
    model.graph.node[1].attribute[0].g.initializer.append(outside(tmp_path, "body"))
    for node, name in ((model.graph.node[2], "attribute"), (model.functions[0].node[0], "function")):
        node.attribute[0].CopyFrom(helper.make_attribute("value", outside(tmp_path, name)))
    indices = numpy_helper.from_array(np.int64([0, 1]))
    model.graph.sparse_initializer.append(
        helper.make_sparse_tensor(outside(tmp_path, "sparse"), indices, [2])
    )
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString())
    (tmp_path / "outer.rules").write_text('include "inner.rules"')
    (tmp_path / "inner.rules").write_text("at_most 9 few = same_group")
    (tmp_path / "groups.json").write_text("[[0, 1, 3, 4]]")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    yield tmp_path
    assert {path: path.read_bytes() for path in before} == before


WEIGHTS = [f"{name}.bin" for name in ("attribute", "body", "function", "main", "sparse")]


def test_external_data_is_found_everywhere_and_still_read(files):
    assert external_files(onnx.load(files / "m.onnx", load_external_data=False)) == WEIGHTS
    ordain.fuse(files / "m.onnx", output=files / "f.onnx")
    session = onnxruntime.InferenceSession(files / "f.onnx")
    assert session.run(None, {"x": np.float32([1, 1]), "c": np.array(True)})[0].tolist() == [13, 17]


@pytest.mark.parametrize("keyword", ["output", "dot"])
@pytest.mark.parametrize("name", [*WEIGHTS, "m.onnx", "outer.rules", "inner.rules"])
def test_no_output_replaces_an_input(files, keyword, name):
    with pytest.raises(ordain.InputError, match="overwrite"):
        ordain.fuse(files / "m.onnx", rules=files / "outer.rules", **{keyword: files / name})


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("output", "dot"), [("main.bin", None), ("f.onnx", "body.bin"), ("f.onnx", "f.onnx")]
)
def test_no_output_takes_the_place_of_another_or_of_its_weights(files, output, dot):
    (out := files / "out").mkdir()
    with pytest.raises(ordain.InputError, match="overwrite"):
        ordain.fuse(files / "m.onnx", output=out / output, dot=dot and out / dot)
    assert not list(out.iterdir())


def test_the_weights_of_a_model_behind_a_link_are_inputs(files):
    (files / "out").mkdir()
    (files / "out" / "link.onnx").symlink_to(files / "m.onnx")
    with pytest.raises(ordain.InputError, match="overwrite"):
        ordain.fuse(files / "out" / "link.onnx", dot=files / "main.bin")


@pytest.mark.parametrize(
    "arguments",
    [
        "fuse m.onnx --html body.bin",
        "fuse m.onnx --verify groups.json --html groups.json",
        "plan m.onnx --rules outer.rules -o f.jsonl --chrome inner.rules",
    ],
)
def test_no_command_replaces_an_input(files, run, arguments):
    done = run(*arguments.split())
    assert done.returncode == 2 and "overwrite" in done.stderr
    assert not list(files.glob("f.*"))


def test_a_plan_that_is_reused_spares_the_weights(files, run):
    assert run("plan", "m.onnx").returncode == 0
    done = run("plan", "m.onnx", "-o", "function.bin")
    assert done.returncode == 2 and "overwrite" in done.stderr
