"""What a finding shows: the library's line, the names of tensors and streams, and advice that works."""

import gc
import json
import pickle
import re
import sys
import textwrap
import weakref

import pytest

import ordain
from ordain.reports.text import verdict_lines

torch = pytest.importorskip("torch")

LIBRARY = """\
import torch


class Context:
    def start(self):
        self.gather_stream = torch.cuda.Stream()


def allocate(size):
    return torch.empty(size, device="cuda")


def fill(target, source):
    return target.copy_(source)


def gather(context, shard):
    context.gather_stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(context.gather_stream):
        gathered = allocate(shard.shape)
        fill(gathered, shard)
    return gathered


class Sharded:
    def __init__(self, shard):
        self.shard, self._comm_ctx, self.kept = shard, Context(), []
        self._comm_ctx.start()

    def unshard(self):
        self.kept.append(gather(self._comm_ctx, self.shard))
        comm_ctx = self._comm_ctx
        # the wait belongs here
        whole = self.kept[-1].clone()
        scale = self.kept[-1].sum()
        return whole / scale
"""
USE = """
    import sharding
    layer = sharding.Sharded(torch.ones(8, device="cuda"))
    first = layer.unshard()
    second = layer.unshard()
"""
MODEL = """
    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.up, self.down = nn.Linear(4, 8), nn.Linear(8, 4)

        def forward(self, x):
            hidden = torch.relu(self.up(x))
            return self.down(hidden) + x

    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = nn.Sequential(*(Block() for _ in range(4)))

        def forward(self, x):
            return self.layers(x)

    model, x = Model().cuda(), torch.ones(2, 3, 4, device="cuda")
    def spoil(tensor):
        with torch.cuda.stream(side): tensor.data.zero_()
"""


@pytest.fixture
def library(tmp_path, monkeypatch):
    (folder := tmp_path / "site-packages").mkdir()
    (path := folder / "sharding.py").write_text(LIBRARY)
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield path
    sys.modules.pop("sharding", None)


def text_of(verdict):
    return "\n".join(line.plain for line in verdict_lines(verdict))


def leads(verdict):
    return [finding for finding in verdict.findings if finding.cause is None]


def code_of(finding):
    return re.search("call `(.*?)`", finding.suggestion)[1]


def test_the_librarys_line_is_shown_with_the_users(judge, library):
    verdict = judge(USE)
    assert text_of(verdict).replace(f"{library.parents[1]}/", "").splitlines() == [
        "race (RAW): aten.copy_ may still be writing gathered[0] when aten.clone reads it.",
        "  --> site-packages/sharding.py:21",
        "21 | fill(gathered, shard)",
        "   | ^^^^ aten.copy_ on comm_ctx.gather_stream",
        "   |      in gather, called at sharding.py:31",
        "   |      in unshard, reached from script.py:4: first = layer.unshard()",
        "34 | whole = self.kept[-1].clone()",
        "   | ^^^^ aten.clone on default",
        "   |      in unshard, reached from script.py:4: first = layer.unshard()",
        "   = help: call `torch.cuda.default_stream().wait_stream(comm_ctx.gather_stream)`"
        " just before sharding.py:34",
        "   = same cause: that change also removes 3 more races, at sharding.py:35, sharding.py:34",
        "",
        "violated: the schedule has 1 finding (and 3 more with the same cause)",
        "  note: a captured trace covers the sizes and the path of that run only",
    ]


def test_advice_for_a_library_works(judge, library):
    (finding,) = leads(judge(USE))
    library.write_text(LIBRARY.replace("# the wait belongs here", code_of(finding)))
    del sys.modules["sharding"]
    assert judge(USE)


def test_json_keeps_every_finding_and_the_users_line(judge, library):
    findings = json.loads(json.dumps(judge(USE).to_json()))["findings"]
    assert [finding.get("cause") for finding in findings] == [None, 0, 0, 0]
    script = str(library.parents[1] / "script.py")
    assert findings[0]["instances"][0] == {
        "stage": "aten.copy_",
        "index": [],
        "file": script,
        "line": 4,
        "calls": [
            {"function": "unshard", "file": script, "line": 4},
            {"function": "gather", "file": str(library), "line": 31},
        ],
        "library": {"function": "gather", "file": str(library), "line": 21},
    }


def test_sarif_and_html_have_both_lines_and_one_finding(judge, library):
    verdict = judge(USE)
    (result,) = verdict.to_sarif()["runs"][0]["results"]

    def line(location):
        place = location["physicalLocation"]
        return place["artifactLocation"]["uri"].rpartition("/")[2], place["region"]["startLine"]

    assert line(result["locations"][0]) == ("script.py", 4)
    stack = [line(frame["location"]) for frame in result["stacks"][0]["frames"]]
    assert stack == [("sharding.py", 21), ("sharding.py", 31), ("script.py", 4)]
    assert sum("Same cause" in place["message"]["text"] for place in result["relatedLocations"]) == 3
    page = verdict.to_html()
    assert page.count("<article") == 1
    assert "fill(gathered, shard)" in page and "first = layer.unshard()" in page


def test_a_saved_trace_keeps_the_librarys_lines(judge, library, tmp_path):
    verdict = judge(USE)
    ordain.Trace._of(verdict.subject).save(tmp_path / "saved.jsonl")
    again = ordain.check(tmp_path / "saved.jsonl", certify=False)
    assert again.findings == verdict.findings


def test_a_trace_with_a_librarys_lines_and_no_advice_is_grouped_by_its_events(judge, library):
    trace = ordain.Trace()
    for line in ordain.Trace._of(judge(USE).subject):
        trace.add(line)
    findings = trace.check(certify=False).findings
    assert findings[0].suggestion.startswith(
        "record an event on stream comm_ctx.gather_stream after sharding.py:21"
    )
    assert [finding.cause for finding in findings] == [None, 0, None, 2]


def test_a_capture_with_nothing_new_is_saved_as_version_1(judge):
    text = ordain.Trace._of(judge("x = torch.ones(4, device='cuda')").subject).to_jsonl()
    assert '"version": 1' in text and "advice" not in text


def test_lines_that_swap_streams_are_one_finding(judge):
    script = """
        x, pair = torch.ones(4).cuda(), [torch.cuda.Stream() for _ in range(2)]; torch.cuda.synchronize()
        for turn in range(4):
            with torch.cuda.stream(pair[turn % 2]):
                {}x.fill_(1)
                x.sum()
    """
    (finding,) = leads(judge(script.format("")))
    assert finding.suggestion.endswith(
        "before line 5, and likewise for the other streams on which these lines race"
    )
    assert judge(script.format(f"{code_of(finding)}; pair[0].wait_stream(pair[1]); "))


def test_a_gradient_is_named_though_a_hook_drops_it(judge):
    verdict = judge(
        MODEL,
        """
        def drop(leaf): spoil(leaf.grad); leaf.grad = None
        model.layers[3].up.bias.register_post_accumulate_grad_hook(drop); model(x).sum().backward()
    """,
    )
    assert "writing model.layers.3.up.bias.grad[" in text_of(verdict)


def test_causes_stay_right_among_several_verdicts(judge, library):
    joined = ordain.Verdict.joining([judge(USE), judge(USE)])
    assert [finding.cause for finding in joined.findings] == [None, 0, 0, 0, None, 4, 4, 4]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ({"calls": [{"function": "f", "file": "a.py", "line": 1}]}, '"library", which is missing'),
        ({"library": {"function": "f", "file": "a.py", "line": 1, "lines": 2}}, "did you mean 'line'"),
        ({"library": {"function": "f", "file": "a.py"}}, "'line' is missing in source.library"),
    ],
)
def test_a_bad_source_is_an_error(source, message):
    with pytest.raises(ordain.InputError, match=message):
        ordain.Trace().op("a", "s", source={"file": "b.py", "line": 3, **source})


@pytest.mark.parametrize(
    ("code", "name"),
    [
        ("model(x); spoil(model.layers[3].up.weight)", "model.layers.3.up.weight"),
        ("model(x).sum().backward(); spoil(model.layers[3].up.weight.grad)", "model.layers.3.up.weight.grad"),
        (
            "model.layers[3].up.register_forward_hook(lambda m, i, o: spoil(o)); model(x)",
            "the output of model.layers.3.up",
        ),
        (
            "model.layers[2].down.register_forward_hook(lambda m, i, o: spoil(i[0])); model(x)",
            "hidden in model.layers.2",
        ),
        (
            """
            def watch(module, given, output): output.register_hook(spoil)
            model.layers[3].up.register_forward_hook(watch); model(x).sum().backward()
            """,
            "the gradient of the output of model.layers.3.up",
        ),
        (
            """
            adam = torch.optim.Adam(model.parameters()); model(x).sum().backward(); adam.step()
            spoil(adam.state[model.layers[1].down.bias]["exp_avg"])
            """,
            "the optimizer's exp_avg of model.layers.1.down.bias",
        ),
        ("y = model(x); spoil(y)", "y"),
        ("net = nn.Linear(4, 4, device='cuda'); net(x); spoil(net.bias)", "net.bias"),
    ],
)
def test_a_tensor_is_named_by_its_role(judge, code, name):
    verdict = judge(MODEL, code)
    assert re.search(rf"ing {re.escape(name)}(\[.*\])? when", text_of(verdict)), text_of(verdict)


def test_no_name_is_the_line_that_ran_a_model(judge):
    verdict = judge(MODEL, "for _ in range(2): model(x).sum().backward()")
    assert not [name for name in verdict.subject.buffers if re.search(r"backward\(\)|layers\(x\)", name)]
    assert "a temporary in the backward pass of model.layers.2.down" in verdict.subject.buffers


@pytest.mark.parametrize(
    ("code", "name"),
    [
        ("pool = [torch.cuda.Stream() for _ in range(3)]; s = pool[2]", "pool[2]"),
        ("pool = []\nfor _ in range(2): pool.append(torch.cuda.Stream())\ns = pool[1]", "pool[1]"),
        ("pool = {'copy': torch.cuda.Stream()}; s = pool['copy']", "pool['copy']"),
        ("s = torch.cuda.Stream() if main else None", "s"),
        ("s = (lambda stream: stream)(torch.cuda.Stream(), ); s = next(iter([torch.cuda.Stream()]))", None),
    ],
)
def test_a_stream_is_named_as_code_would(judge, code, name):
    use = "x = torch.ones(4, device='cuda')\n{}\nwith torch.cuda.stream(s): x.zero_()"
    (finding,) = judge(code, use.format("pass")).findings
    if name:
        assert finding.instances[1].stream == name
        assert judge(code, use.format(code_of(finding)))
    else:
        assert finding.suggestion.startswith(
            "make the stream made at script.py:2 wait for the default stream"
        )


def test_advice_spells_a_path_as_python_does(judge):
    script = """
        model(x).sum().backward(); side.wait_stream(main)
        with torch.cuda.stream(side): norm = model.layers[3].up.weight.grad.norm()
        {}
        model.zero_grad(); model(x)
    """
    (finding,) = leads(judge(MODEL, script.format("pass")))
    assert code_of(finding) == "model.layers[3].up.weight.grad.record_stream(side)"
    assert judge(MODEL, script.format(code_of(finding)))


def test_a_wait_is_not_put_before_a_line_that_issues_both_steps(judge):
    script = """
        x = torch.ones(4, device="cuda"); side.wait_stream(main)
        def produce():
            with torch.cuda.stream(side): x.add_(1)
            return x
        y = produce() * 2
    """
    (finding,) = judge(script).findings
    assert finding.suggestion.endswith("just after line 4")


def test_a_tensor_from_another_thread_needs_one_record_stream(judge):
    script = """
        import queue, threading; batches = queue.Queue(maxsize=1)
        def load():
            with torch.cuda.stream(side):
                for _ in range(5):
                    batch = torch.ones(4, device="cuda"); side.synchronize(); batches.put(batch)
        loader = threading.Thread(target=load); loader.start()
        for _ in range(5):
            batch = batches.get(); batch.sum(); {}
        loader.join()
    """
    (finding,) = leads(judge(script.format("pass")))
    assert code_of(finding) == "batch.record_stream(torch.cuda.default_stream())"
    assert judge(script.format(code_of(finding)))


def test_two_faults_stay_two(judge):
    verdict = judge("""
        a, b = torch.ones(4, device="cuda"), torch.ones(4, device="cuda"); side.wait_stream(main)
        with torch.cuda.stream(side): a.add_(1)
        a.sum()
        a.mean()
        with torch.cuda.stream(side): b.add_(1)
        b.sum()
    """)
    assert [(f.instances[1].line, f.cause) for f in verdict.findings] == [(4, None), (5, 0), (7, None)]


def test_naming_keeps_nothing_alive_and_adds_no_hook():
    with ordain.torch.capture():
        model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Tanh()).cuda()
        optimizer = torch.optim.Adam(model.parameters())
        gc.disable()
        try:
            output = model(torch.ones(4, device="cuda"))
            output.sum().backward()
            optimizer.step()
            watched = [weakref.ref(each) for each in (output, output.untyped_storage(), model, model[0])]
            del output, model
            assert [each() for each in watched] == [None] * 4
        finally:
            gc.enable()
        assert not torch.nn.modules.module._has_any_global_hook()
    assert torch.nn.Module._call_impl.__module__ == "torch.nn.modules.module"


def test_a_modules_own_error_is_no_doubt(judge):
    assert judge("""
        class Picky(nn.Module):
            def forward(self): raise ValueError("no support for this on cuda")
        try: Picky()()
        except ValueError: torch.ones(4, device="cuda")
    """)


def test_advice_survives_pickling_and_merging(judge, library):
    verdict = judge(textwrap.dedent(USE))
    advice = verdict.subject.advise
    merged = pickle.loads(pickle.dumps(advice)) | judge("torch.ones(4, device='cuda')").subject.advise
    assert merged.changes(verdict.findings[0]) == advice.changes(verdict.findings[0]) != []
