"""Launchers as Python expressions, whose formulas are compared with plain PyTorch at other sizes."""

import itertools
import math

import torch
import triton

from ordain.model import terms
from ordain.torch.sightings import sighted

NAMES = ("a", "b", "c")
_SCRIPT = """
import math, torch, triton, triton.language as tl

@triton.jit(do_not_specialize=["a", "b", "c", "n"])
def probe(x, y, a, b, c, n):
    pass

def launch(x, text, number):
    a, b, c = x.shape
    y = eval(text)
    y, n = (y, 0) if isinstance(y, torch.Tensor) else (x, y)
    probe[(number + 1,)](x, y, a, b, c, n)

for number, (text, seen) in enumerate({cases!r}):
    launch(torch.ones(*seen, device="cuda"), text, number)
"""


def launches(folder, cases):
    """The launch of each `(expression of x, a, b and c, their sizes)`."""
    (folder / "probe.py").write_text(_SCRIPT.format(cases=list(cases)))
    found = sighted(folder / "probe.py")
    assert not found.doubts, found.doubts
    return [each.reading().launch for each in found.launches]


def evaluated(text, sizes):
    """What the expression gives with no capture, or None where it raises."""
    x = torch.ones(*sizes)
    try:
        return eval(text, {"x": x, "torch": torch, "triton": triton, "math": math, **dict(zip(NAMES, sizes))})
    except (RuntimeError, IndexError, ZeroDivisionError, ValueError):
        return None


def compare(text, launch, limit=6):
    """Asserts that the formulas hold wherever their conditions do, and gives those sizes."""
    x, y, *integers = launch.arguments
    covered = []
    for sizes in itertools.product(range(1, limit + 1), repeat=3):
        point = dict(zip(NAMES, sizes))

        def at(term, point=point):
            return terms.substitute(term, point)

        if tuple(map(at, x.tensor.sizes)) != sizes or not all(at(c) is True for c in launch.conditions):
            continue
        real = evaluated(text, sizes)
        if real is None:  # a tensor that only lends its type to a new one is not followed
            assert "new_zeros" in text, (text, sizes)
            continue
        if isinstance(real, torch.Tensor):
            assert tuple(map(at, y.tensor.sizes)) == real.shape, (text, sizes)
            strides = zip(map(at, y.tensor.strides), real.stride(), real.shape)
            assert all(ours == theirs for ours, theirs, size in strides if size > 1), (text, sizes)
            assert at(y.tensor.offset) == real.storage_offset(), (text, sizes)
            if min(sizes) > 1 and min(real.shape, default=2) > 1:  # otherwise `contiguous` may not copy
                assert at(y.tensor.capacity) * real.itemsize == real.untyped_storage().nbytes(), (text, sizes)
        else:
            assert at(integers[-1].value) == real, (text, sizes)
        covered.append(sizes)
    return covered


_STEPS = (
    *("{}.transpose(0, -1)", "{}.contiguous()", "{}.reshape(-1)", "{}.reshape(a, -1)", "{}.view(-1, c)"),
    *(
        "{}[1:]",
        "{}[:, :2]",
        "{}[..., ::2]",
        "{}[: a // 2]",
        "{}[-1]",
        "{}[..., b - 1]",
        "{}[None]",
        "{}[:-1]",
    ),
    *("{}.sum(0)", "({} * 2.0)", "{}.half()", "{}.flatten(1)", "{}.squeeze()", "{}.expand(b, *x.shape)"),
    *("torch.cat([{0}, {0}], -1)", "torch.empty_like({})", "{}.new_zeros(c, a + 1)", "{}.chunk(2, -1)[1]"),
    *("({} @ x.mT)", "({} + x)", "{}.permute(1, 2, 0)", "{}.narrow(0, 1, 2)", "{}.view(torch.int16)"),
    *("{}.split(2)[0]", "{}.unflatten(-1, (2, -1))", "{}.repeat(1, 2, 1)", "{}.unfold(-1, 2, 2)"),
    *("torch.nn.functional.pad({}, (0, -c % 4))", "{}.diagonal(0, 0, 1)", "{}.unbind(0)[1]", "{}.flip(0)"),
)
_OPERATIONS = (
    *("({} + {})", "({} - {})", "({} * {})", "({} // {})", "({} % {})", "triton.cdiv({}, {})", "min({}, {})"),
    *("math.ceil({} / {})", "({} >> 1 | {})", "(abs({}) << 2) - {}", "triton.next_power_of_2({}) * {}"),
    *("({} if a < b else {})", "({} & 3) + {}", "divmod({}, {})[1]", "int({} ** 0.5 if c else {})"),
)


def generated(random):
    """A case that runs at its own sizes."""
    while True:
        if random.random() < 0.6:
            text = "x"
            for _ in range(random.randint(1, 3)):
                text = random.choice(_STEPS).format(text)
        else:
            pool = [*NAMES, "x.numel()", "x.stride(0)", "2", "3"]
            for _ in range(random.randint(1, 3)):
                pool += [text := f"({random.choice(_OPERATIONS)})".format(*random.choices(pool, k=2))] * 3
        sizes = tuple(random.sample(range(2, 7), 3))
        try:
            result = evaluated(text, sizes)
        except TypeError:
            continue
        if isinstance(result, int) or (isinstance(result, torch.Tensor) and result.numel()):
            return text, sizes
