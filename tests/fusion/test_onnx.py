import json
import os
import random
import runpy
import shutil
from contextlib import suppress

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper

import ordain
from ordain.api.fuse import read_graph

AWKWARD = """
<ir_version: 8, opset_import: ["" : 17]>
awkward (float[N, 4] x, bool flag, float[4] w) => (float[N, 4] y, float[N, 4] twice)
<float[4] w = {1, 2, 3, 4}, float top = {6}, int64 trips = {3}> {
  half = Sqrt(w)
  twice = Add(x, x)
  clipped = Clip(twice, , top)
  scaled = Mul(clipped, half)
  picked = If(flag) <
    then_branch = yes () => (float[N, 4] a) { a = Neg(scaled) },
    else_branch = no () => (float[N, 4] b) { b = Abs(clipped) }>
  summed = Loop(trips, , picked) <
    body = again (int64 i, bool go, float[N, 4] sum) => (bool more, float[N, 4] next) {
      more = Identity(go)
      next = Add(sum, twice)
    }>
  dead = Exp(x)
  y = Add(summed, clipped)
}"""


def parsed(signature, body):
    return onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> g {signature} {{ {body} }}')


def outputs(model, feeds):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    return onnxruntime.InferenceSession(source, options).run(None, feeds)


def assert_same(first, second, feeds):
    for a, b in zip(outputs(first, feeds), outputs(second, feeds), strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-5)


def test_awkward_nodes_are_read():
    graph = read_graph(onnx.parser.parse_model(AWKWARD), {"N": 2})
    assert graph.inputs == ("x", "flag", "w") and graph.active == (0, 1, 2, 3, 4, 5, 6, 7)
    assert (graph.operators[1].name, graph.operators[1].inputs) == ("Add_1", ("x",))
    assert graph.operators[2].inputs == ("twice", "top")
    assert graph.operators[4].inputs == ("flag", "scaled", "clipped")
    assert graph.operators[5].inputs == ("trips", "picked", "twice")
    assert graph.tensor["scaled"].bytes == 32


@pytest.mark.parametrize("unsupported", ["", "Mul", "If", "Loop,Clip"])
def test_awkward_nodes_are_written_back(tmp_path, unsupported):
    model = onnx.parser.parse_model(AWKWARD)
    result = ordain.fuse(model, unsupported=unsupported, output=tmp_path / "once.onnx")
    assert len(onnx.load(tmp_path / "once.onnx").functions) == len(result.groups)
    ordain.fuse(tmp_path / "once.onnx", mode="any", output=tmp_path / "twice.onnx")
    for name, flag in [("once.onnx", True), ("once.onnx", False), ("twice.onnx", True)]:
        onnx.checker.check_model(tmp_path / name, full_check=True)
        feeds = {"x": np.arange(8, dtype=np.float32).reshape(2, 4), "flag": np.array(flag)}
        assert_same(model, tmp_path / name, feeds)


def test_an_old_model_is_written_back(light, tmp_path):
    ordain.fuse(light / "light_squeezenet.onnx", mode="kernel", output=tmp_path / "fused.onnx")
    onnx.checker.check_model(tmp_path / "fused.onnx")
    (image,) = onnx.load(tmp_path / "fused.onnx").graph.input
    feeds = {image.name: np.ones((1, 3, 224, 224), np.float32)}
    assert_same(light / "light_squeezenet.onnx", tmp_path / "fused.onnx", feeds)


@pytest.mark.parametrize("options", [{"unsupported": "Softmax,Erf"}, {"mode": "kernel"}])
def test_a_transformer_gives_the_same_outputs(tmp_path, options):
    hub = pytest.importorskip("huggingface_hub")
    try:
        path = hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    except Exception as error:
        pytest.skip(f"Xenova/all-MiniLM-L6-v2 cannot be downloaded: {error}")
    defines = {"batch_size": 1, "sequence_length": 128}
    result = ordain.fuse(path, defines=defines, output=tmp_path / "fused.onnx", **options)
    assert result.optimal and len(result.groups) > 12
    words = np.random.default_rng(0).integers(1000, 20000, (2, 9))
    feeds = {
        "input_ids": words,
        "attention_mask": (words > 3000).astype(np.int64),
        "token_type_ids": 0 * words,
    }
    assert_same(path, tmp_path / "fused.onnx", feeds)


def test_sizes_follow_shape_arithmetic():
    model = parsed(
        "(float[B, 6] x) => (float16[?, ?] y) <int64[1] one = {1}, int64[1] zero = {0}>",
        "s = Shape(x) b = Gather(s, zero) n = Add(b, one) to = Concat<axis = 0>(n, b)"
        " z = ConstantOfShape(to) y = Cast<to = 10>(z)",
    )
    assert read_graph(model, {"B": 3}).tensor["y"].bytes == 4 * 3 * 2
    with pytest.raises(ordain.InputError, match=r"size of 'z' cannot be inferred.*-D B="):
        ordain.fuse(model, mode="kernel")
    with pytest.raises(ordain.InputError, match="no symbolic dimension 'C'"):
        ordain.fuse(model, defines={"C": 1})


def test_a_size_that_depends_on_data_is_named():
    model = parsed("(float[?] x) => (int64[1, ?] y)", "a = Relu(x) found = NonZero(a) y = Neg(found)")
    with pytest.raises(ordain.InputError, match=r"size of 'found' cannot be inferred.*--size"):
        ordain.fuse(model, mode="kernel", defines={"x:0": 5})
    assert ordain.fuse(model, mode="kernel", defines={"x:0": 5}, sizes={"found": 40}).cost == 0


def test_random_nodes_are_not_constant():
    model = parsed("(float[2] x) => (float[2] y)", "r = RandomNormal<shape = [2]>() n = Neg(r) y = Add(x, n)")
    assert ordain.fuse(model, lambda node: node.op_type != "Add").groups == ((0, 1),)


def test_unsorted_nodes_come_out_in_a_runnable_order(tmp_path):
    model = parsed("(float[2] x) => (float[2] y)", "y = Neg(b) b = Abs(a) a = Exp(x)")
    assert ordain.fuse(model, unsupported="Abs", mode="kernel", output=tmp_path / "f.onnx").groups == (
        (2,),
        (0,),
    )
    onnx.checker.check_model(tmp_path / "f.onnx")


def test_external_weights_are_not_needed(examples, tmp_path):
    model = onnx.load(examples / "block.onnx")
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, location="w.bin", size_threshold=0)
    (tmp_path / "out").mkdir()
    (tmp_path / "w.bin").rename(tmp_path / "out" / "w.bin")
    with pytest.warns(UserWarning, match="keeps weights in 'w.bin'"):
        result = ordain.fuse(
            tmp_path / "m.onnx", mode="kernel", defines={"batch": 1}, output=tmp_path / "out/f.onnx"
        )
    assert result.cost == 4 * 16 * 16 * 4 + 4 * 4
    assert_same(
        examples / "block.onnx", tmp_path / "out/f.onnx", {"image": np.ones((1, 3, 16, 16), np.float32)}
    )


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("a = Add(x, y) y = Neg(a)", "cycle: Add_0 -> Neg_1 -> Add_0"),
        ("y = Add(x, y)", "cycle: Add_0 -> Add_0"),
        ("y = Add(x, lost)", "Add_0 reads 'lost', which nothing produces"),
        ("y = Neg(x) y = Abs(x)", "Abs_1 produces 'y', which Neg_0 gives already"),
        ("z = Neg(x)", "output reads 'y'"),
    ],
)
def test_a_malformed_graph_names_the_place(body, message):
    with pytest.raises(ordain.InputError, match=message):
        ordain.fuse(parsed("(float[2] x) => (float[2] y)", body))


def test_the_example_model_is_what_its_script_writes(examples):
    assert runpy.run_path(str(examples / "make_model.py"))["block"]() == onnx.load(examples / "block.onnx")


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_mutated_models_give_only_our_errors(tmp_path):
    model = onnx.parser.parse_model(AWKWARD.replace("Loop", "Sum"))
    model.graph.initializer.append(numpy_helper.from_array(np.array([-1, 2]), "to"))
    model.graph.node.extend(
        [helper.make_node("Shape", ["y"], ["s"]), helper.make_node("Mul", ["s", "to"], ["u"])]
    )
    model.graph.node.append(helper.make_node("Reshape", ["x", "u"], ["v"]))
    choose, data, read = random.Random(0), model.SerializeToString(), 0
    for _ in range(int(os.environ.get("ORDAIN_FUSION_CASES", 40)) * 10):
        mutant = bytearray(data)
        for _ in range(choose.randint(1, 2)):
            mutant[choose.randrange(len(mutant))] = choose.choice(
                [choose.randrange(256), choose.randrange(8)]
            )
        (tmp_path / "m.onnx").write_bytes(mutant)
        with suppress(ordain.InputError):
            read_graph(tmp_path / "m.onnx", {"N": 2})
            ordain.fuse(tmp_path / "m.onnx", unsupported="Mul", output=tmp_path / "f.onnx")
            read += 1
    assert read > 10


class TestCommand:
    @pytest.fixture(autouse=True)
    def files(self, examples, tmp_path):
        shutil.copytree(examples, tmp_path, dirs_exist_ok=True)

    def test_its_json_passes_its_own_check(self, run, tmp_path):
        done = run("fuse", "block.onnx", "--supported", "Conv, Relu,Add,Poool", "--json", "--dot", "g.dot")
        result = json.loads(done.stdout)
        assert (result["groups"], result["optimal"], result["lower_bound"]) == ([[0, 1, 2], [4, 5]], True, 2)
        assert "warning: 'Poool' is no known operator; did you mean" in done.stderr
        assert (tmp_path / "g.dot").read_text().count("subgraph cluster") == 2
        (tmp_path / "mine.json").write_text(done.stdout)
        assert (
            run("fuse", "block.onnx", "--supported", "Conv,Relu,Add", "--verify", "mine.json").returncode == 0
        )

    def test_a_cycle_of_groups_is_shown(self, run):
        done = run("fuse", "block.onnx", "--unsupported", "Sigmoid", "--verify", "groups.json")
        assert done.returncode == 1 and "conv2 -> gate (Sigmoid, unsupported) -> skip" in done.stdout

    def test_rules_that_nothing_satisfies(self, run):
        done = run("fuse", "block.onnx", "--unsupported", "Relu", "--rules", "npu.rules", "--json")
        assert done.returncode == 1 and json.loads(done.stdout)["findings"][0]["rule"] == "split_relu"

    def test_unreadable_files(self, run, tmp_path):
        done = run("fuse", "npu.rules")
        assert done.returncode == 2 and "npu.rules: this is not an ONNX model" in done.stderr
        (tmp_path / "bad.json").write_text('{"groups":\n [[0,]]}')
        with pytest.raises(ordain.InputError, match=r"bad.json:2:\d: this is not JSON"):
            ordain.fuse(tmp_path / "block.onnx", verify=tmp_path / "bad.json")


def test_a_mistyped_operator_in_a_rule_gets_a_warning(examples, tmp_path):
    (rules := tmp_path / "r.rules").write_text('at_most 1 one = same_group ; [op_type("Cnov", "Tanh")]')
    with pytest.warns(UserWarning, match="'Cnov' is no known operator; did you mean 'Conv'") as caught:
        ordain.fuse(examples / "block.onnx", rules=rules)
    assert len(caught) == 1


def test_a_declared_shape_counts_only_where_none_follows_from_the_inputs():
    model = parsed("(float[N, 3] x) => (float[1, 3] y)", "a = Relu(x) y = Neg(a) b = NonZero(a) c = Neg(b)")
    model.graph.value_info.append(helper.make_tensor_value_info("a", onnx.TensorProto.FLOAT, [1, 3]))
    model.graph.value_info.append(helper.make_tensor_value_info("b", onnx.TensorProto.INT64, [2, 5]))
    graph = read_graph(model, {"N": 8})
    assert [graph.tensor[name].bytes for name in "aybc"] == [96, 96, 80, 80]


def test_the_long_name_of_the_default_operator_set(tmp_path):
    model = parsed("(float[2] x) => (float[2] y)", "a = Relu(x) y = Neg(a)")
    model.opset_import[0].domain = "ai.onnx"
    ordain.fuse(model, mode="kernel", output=tmp_path / "fused.onnx")
    onnx.checker.check_model(tmp_path / "fused.onnx", full_check=True)
    assert_same(model, tmp_path / "fused.onnx", {"x": np.array([-1, 2], np.float32)})


def test_a_drawing_never_replaces_the_model(tmp_path):
    onnx.save(model := onnx.parser.parse_model(AWKWARD), path := tmp_path / "model.onnx")
    with pytest.raises(ordain.InputError, match="overwrite the model"):
        ordain.fuse(path, dot=path)
    assert onnx.load(path) == model
