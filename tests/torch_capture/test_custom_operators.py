"""Operators and tensor types of the user's own are followed within."""

import itertools

import pytest

NAMES = (f"ordain_tests{k}" for k in itertools.count())
USE = "x, y = torch.ones(4).cuda(), torch.ones(4).cuda()\nwith side: op(x, y)\n{}\ny + 1"
# None of these says that it writes its second argument.
OPERATORS = [
    '@torch.library.custom_op("NAME::f", mutates_args=())\n'
    "def op(x: torch.Tensor, y: torch.Tensor) -> None: y.copy_(x)",
    '@torch.library.custom_op("NAME::f", mutates_args=(), device_types="cuda")\n'
    "def op(x: torch.Tensor, y: torch.Tensor) -> None: y.copy_(torch.zeros(4, device=x.device))",
    *(
        'lib = torch.library.Library("NAME", "DEF"); lib.define("f(Tensor x, Tensor y) -> ()")\n'
        "def f(x, y): x.is_cuda and y.copy_(x)\n"
        f'lib.impl("f", f, "{key}"); op = torch.ops.NAME.f'
        for key in ("CUDA", "CompositeExplicitAutograd", "CompositeImplicitAutograd")
    ),
]
WRAPPER = """
class Wrapper(torch.Tensor):
    def __new__(cls, inner):
        self = torch.Tensor._make_wrapper_subclass(cls, inner.shape)
        self.inner = inner
        return self
    @classmethod
    def __torch_dispatch__(cls, func, types, args, kwargs=None):
        return Wrapper(func(*[getattr(arg, "inner", arg) for arg in args], **kwargs or {}))
def op(x, y): Wrapper(y).add_(Wrapper(x))
"""


@pytest.mark.parametrize(
    "definition",
    [
        *OPERATORS,
        WRAPPER,
        "op = lambda *_: torch.library.custom_op('NAME::f', lambda: y.zero_() is y and None or None,"
        " mutates_args=(), schema='() -> ()')()",
        "def op(x, y): torch.nested.nested_tensor_from_jagged(y, torch.tensor([0, 4]).cuda()).zero_()",
    ],
)
def test_what_it_really_writes_is_seen(definition, judge):
    def status(wait):
        verdict = judge(definition.replace("NAME", next(NAMES)), USE.format(wait))
        return verdict.reason or verdict.status

    assert (status(""), status("main.wait_stream(side)")) == ("violated", "proved")


def test_a_cuda_kernel_that_a_composite_hides_is_a_doubt(judge):
    composite = 'lib.impl("f", lambda x, y: None, "CompositeImplicitAutograd")'
    verdict = judge(OPERATORS[2].replace("NAME", next(NAMES)), composite, USE.format(""))
    assert verdict.status == "unknown" and "the CUDA kernel of" in verdict.reason


def test_a_raw_pointer_within_one_is_a_doubt(judge):
    definition = OPERATORS[0].replace("y.copy_(x)", "y.data_ptr()").replace("NAME", next(NAMES))
    assert "raw pointer" in judge(definition, USE.format("")).reason


@pytest.mark.parametrize("made", ["Wrapper(torch.ones(4)).cuda()", "Wrapper(torch.ones(4).cuda()).double()"])
def test_the_contents_of_a_wrapper_move_with_it(made, judge):
    assert judge(WRAPPER, f"w = {made}", "with side: w.add_(1)", "w.inner + 1").status == "violated"


def test_a_compiled_one_is_a_doubt(judge):
    assert (
        "compiled"
        in judge("x = torch.ones(4, 8).cuda()", "torch.ops.quantized.embedding_bag_byte_prepack(x)").reason
    )
