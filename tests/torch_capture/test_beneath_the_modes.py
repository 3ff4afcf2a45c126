"""Aliases, raw pointers, subclasses and other ways round the capture: each is followed, or named."""

import pytest
import torch

import ordain

X = "x = torch.ones(8, device='cuda'); s = x.untyped_storage()"
WRAPPER = """
class Box(torch.Tensor):
    def __new__(cls, inner): return torch.Tensor._make_wrapper_subclass(cls, inner.shape)
    def __init__(self, inner): self.inner = inner
    __torch_function__ = torch._C._disabled_torch_function_impl
    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        result = func(*[a.inner if isinstance(a, Box) else a for a in args], **kwargs or {})
        return Box(result) if isinstance(result, torch.Tensor) else result
"""
SUBCLASS = """
class Logged(torch.Tensor):
    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        if func is torch.Tensor.dim: x.tolist()
        return super().__torch_function__(func, types, args, kwargs)
"""
MODE = """
from torch.utils._python_dispatch import TorchDispatchMode
class Logging(TorchDispatchMode):
    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func is torch.ops.aten.eye.default: x.tolist()
        return func(*args, **kwargs or {})
"""


@pytest.mark.parametrize(
    "use",
    [
        "s.fill_(0)",
        "s[0]",
        "s[0] = 1",
        "s[4:8].fill_(0)",
        "torch.empty(0, device='cuda').set_(s[4:8]).zero_()",
        "s.copy_(torch.UntypedStorage(32))",
        "torch.UntypedStorage(32).copy_(s)",
        "s.cpu()",
        "s.tolist()",
        "x.storage().fill_(2)",
        "x.storage()[1]",
        "torch.from_dlpack(x).zero_()",
        "x.data.zero_()",
        "import pickle; pickle.dumps(x)",
        "x.as_subclass(Logged).zero_()",
        "torch.empty(1).as_subclass(Logged).dim()",
        "x.as_subclass(Logged).cpu()",
        "with Logging(): torch.eye(2)",
        "with Logging(): x.cpu()",
        "torch.ones(1).apply_(lambda _: x.cpu().dim())",
        "import collections; torch.tensor(collections.UserList([x[0]]))",
        "torch.vmap(torch.sin)(x)",
        "torch.func.functionalize(torch.sin)(x)",
        "torch.func.jvp(torch.sin, (x,), (x,))",
    ],
)
def test_this_use_is_followed(judge, use):
    start, use = (X, SUBCLASS, MODE), "with side:\n    " + use
    verdict = judge(*start, use)
    assert "x" in [finding.element.buffer for finding in verdict.findings], verdict
    verdict = judge(*start, "side.wait_stream(main)", use)
    assert verdict.status == "proved", verdict


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("s.data_ptr()", "data_ptr"),
        ("x.storage().data_ptr()", "data_ptr"),
        ("x.as_subclass(type('Mine', (torch.Tensor,), {})).data_ptr()", "data_ptr"),
        ("torch.ones(2).pin_memory().untyped_storage().data_ptr()", "data_ptr"),
        ("x._cdata", "_cdata"),
        ("s._cdata", "_cdata"),
        ("hasattr(x, '__cuda_array_interface__')", "__cuda_array_interface__"),
        ("x.__dlpack__()", "dlpack"),
        ("torch.to_dlpack(x)", "dlpack"),
        ("type(x).__dlpack_c_exchange_api__", "dlpack"),
        ("torch._C._data_address(x)", "_data_address"),
        ("s.byteswap(torch.float32)", "_byteswap"),
        ("torch.ones(2).pin_memory().share_memory_()", "_share_f"),
        ("torch.ones(2).pin_memory().numpy().ctypes", "ctypes"),
        ("with torch.overrides._pop_mode_temporarily(): x.tolist()", "function modes turned off"),
        ("torch.linalg.matrix_rank(x.view(2, 4), out=x[0].long())", "`out` of linalg_matrix_rank"),
        ("torch._lazy_clone(x)", "copy-on-write"),
        ("torch.quantize_per_tensor(x, 0.1, 0, torch.qint8)", "quantized"),
        ("torch.nested.nested_tensor([x, x[1:]])", "nested"),
        ("with torch.utils._mode_utils.no_dispatch(): x.zero_()", "modes turned off"),
        ("with torch.utils._python_dispatch._disable_current_modes(): x.cpu()", "modes turned off"),
        ("with torch._C.DisableTorchFunction(): x.tolist()", "DisableTorchFunction"),
        ("with torch.library._scoped_library('aten', 'IMPL') as it: it.impl('sin', abs, 'CUDA')", "kernel"),
        (
            "torch._C._ImperativeEngine().run_backward((x.requires_grad_().sin(),), (x.detach(),),"
            " False, False, (), True, True)",
            "backward pass",
        ),
        ("import os; pid = os.fork(); os.waitpid(pid, 0) if pid else os._exit(0)", "second process"),
    ],
)
@pytest.mark.filterwarnings("ignore")
def test_this_is_named_with_its_line(judge, line, named):
    verdict = judge(X, line)
    assert verdict.status == "unknown"
    assert named in verdict.reason and "script.py:3: " in verdict.reason


def test_a_bare_thread_is_followed(judge):
    verdict = judge(
        X,
        "import _thread, threading; done = threading.Event()",
        "_thread.start_new_thread(lambda: (x.zero_(), done.set()), ()); done.wait()",
    )
    assert verdict.status == "proved" and "each thread" in verdict.assumptions[-1]


@pytest.mark.parametrize(
    ("wait", "status"),
    [("pass", "violated"), ("side.wait_stream(main)", "proved"), ("box.cpu()", "proved")],
)
def test_a_wrapper_is_followed_to_its_contents(judge, wait, status):
    verdict = judge(X, WRAPPER, "box = Box(x)", wait, "with side: box.add_(1)")
    assert verdict.status == status


def test_a_mode_from_before_the_capture_is_named():
    class Mine(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            return func(*args, **kwargs or {})

    with Mine(), ordain.torch.capture() as trace:
        torch.ones(2, device="cuda")
    assert "Mine" in ordain.check(trace).reason


@pytest.mark.parametrize(
    "device", ["s.device", "x.storage().device", "torch.Generator('cuda').device", "side.device"]
)
def test_whatever_is_on_the_gpu_says_so(judge, device):
    assert judge(X, f"assert torch.ones(2, device={device}).is_cuda")


def test_the_script_sees_a_cuda_build(judge):
    built = "torch.version.cuda and torch.backends.cuda.is_built() and torch.backends.cudnn.is_available()"
    assert judge(X, f"assert {built}")


def test_a_gradient_that_is_known_to_be_zero_is_on_the_gpu(judge):
    assert judge(X, "x.requires_grad_().sgn().sum().backward(); assert x.grad.is_cuda")


@pytest.mark.parametrize("index", ["[i[0], i[1]], :", "[i[0]] * 32"])
def test_tensors_in_a_list_of_indices_are_read(judge, index):
    start = "i = torch.zeros(2, dtype=torch.long, device='cuda')"
    verdict = judge(start, f"with side: torch.ones(2, 2, device='cuda')[{index}]")
    assert {finding.element.buffer for finding in verdict.findings} == {"i"}


def test_a_recurrent_layer_is_copied_again_on_the_gpu(judge):
    start, use = "x = torch.ones(2, 4).cuda(); rnn = nn.GRU(4, 4).cuda()", "with side: rnn(x)"
    assert judge(start, use).status == "violated"
    assert judge(start, "side.wait_stream(main)", use)


def test_deterministic_algorithms_fill_new_memory(judge):
    lines = "x = torch.empty(8, device='cuda')", "with side: x.zero_()"
    assert judge(*lines)
    torch.use_deterministic_algorithms(True)
    try:
        assert judge(*lines).status == "violated"
    finally:
        torch.use_deterministic_algorithms(False)


@pytest.mark.parametrize(
    "line",
    [
        "s[16:32].fill_(0)",
        "torch.empty(0, device='cuda').set_(s[8:24]).zero_()",
        "torch.as_strided_copy(x[:2], (8,), (1,))",
        "torch.ops.aten._reshape_alias_copy(x[:2], (8,), (1,))",
        "torch.as_strided_scatter(x[:2], x[:1], (1,), (1,))",
    ],
)
def test_a_way_past_the_view_that_is_given(judge, line):
    assert judge(X, "side.wait_stream(main)", "with side: x[4:].zero_()", line).status == "violated"


def test_a_generator_state_is_read_by_the_host(judge):
    lines = "g = torch.get_rng_state().pin_memory(); g.copy_(g.cuda(), non_blocking=True)"
    assert judge(lines, "torch.set_rng_state(g)").status == "violated"


@pytest.mark.parametrize(
    ("lines", "words"),
    [
        ("with torch.autocast('cuda'): x.softmax(0)", "autocast"),
        ("side.wait_stream(main)\nwith side: y = x + 1\ndel x, s; z.add_(1)", "temporary memory"),
        ("y = torch.empty(8, device='cuda')\nwith side: y.zero_()", "temporary memory"),
    ],
)
def test_what_cuda_may_do_otherwise_is_said(judge, lines, words):
    start = X + "; z = x + 1"
    assert words in " ".join(judge(start, lines).assumptions)
    assert words not in " ".join(judge(start).assumptions)


def test_a_fused_optimizer_only_reads_gradients(judge):
    lines = """
        w = torch.ones(4, device="cuda", requires_grad=True); w.sum().backward(); side.wait_stream(main)
        with side: norm = w.grad.norm()
        torch.optim.Adam([w], fused=True).step()
    """
    assert judge(lines).status == "proved"
