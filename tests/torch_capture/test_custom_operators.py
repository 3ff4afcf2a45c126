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
        f'lib.impl("f", lambda x, y: x.is_cuda and y.copy_(x) is None or None, "{key}"); op = torch.ops.NAME.f'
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


@pytest.mark.parametrize("definition", [*OPERATORS, WRAPPER])
def test_what_it_really_writes_is_seen(definition, judge):
    def status(wait):
        verdict = judge(definition.replace("NAME", next(NAMES)), USE.format(wait))
        return verdict.reason or verdict.status

    assert (status(""), status("main.wait_stream(side)")) == ("violated", "proved")


def test_a_raw_pointer_within_one_is_a_doubt(judge):
    definition = OPERATORS[0].replace("y.copy_(x)", "y.data_ptr()").replace("NAME", next(NAMES))
    assert "raw pointer" in judge(definition, USE.format("")).reason
