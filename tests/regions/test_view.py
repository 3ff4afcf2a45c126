import itertools
import pickle
import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from oracles.regions import addresses, cells
from ordain import InputError, View
from ordain.regions import diophantine

axes = st.lists(st.tuples(st.sampled_from([1, 2, 2, 3, 4, 5, 0]), st.integers(-24, 24)), max_size=4)
layouts = st.tuples(axes, st.integers(-9, 9), st.sampled_from([1, 1, 2, 4])).map(
    lambda drawn: ([n for n, _ in drawn[0]], [stride for _, stride in drawn[0]], *drawn[1:])
)


@settings(max_examples=400)
@given(layouts, layouts)
def test_overlap_equals_enumeration(first, second):
    a, b = addresses(*first), addresses(*second)
    covered = set().union(*a.values())
    witness = View(*first).overlap_witness(View(*second))
    assert View(*first).overlaps(View(*second)) == any(covered & element for element in b.values())
    assert witness is None or a[witness[0]] & b[witness[1]]
    witness = View(*first).self_overlap_witness()
    assert View(*first).self_overlaps() == (len(covered) < sum(map(len, a.values())))
    assert witness is None or (witness[0] != witness[1] and a[witness[0]] & a[witness[1]])


@settings(max_examples=25)
@given(layouts.filter(lambda layout: len(layout[0]) < 4))
def test_region_holds_the_addresses(layout):
    listed = cells((box.lower, box.upper) for box in View(*layout).region().boxes())
    assert [address for (address,) in listed] == sorted(set().union(*addresses(*layout).values()))


@pytest.mark.parametrize("method", [diophantine.by_halves, diophantine.by_isl, diophantine.by_z3])
@settings(max_examples=30)
@given(
    st.lists(st.builds(diophantine.Term, st.integers(1, 30), st.integers(1, 3)), min_size=1, max_size=4),
    st.integers(0, 60),
)
def test_each_method_is_exact(method, terms, total):
    points = itertools.product(*(range(high + 1) for _, high in terms))
    solutions = [list(xs) for xs in points if sum(x * term.weight for x, term in zip(xs, terms)) == total]
    assert method(terms, total) in (solutions or [None])


def test_cases_too_hard_for_pytorch():
    assert View((2, 2, 2, 2), (5, 6, 4, 7)).self_overlaps()
    assert View((10, 10), (7, 1)).self_overlaps()
    assert not View((3, 2), (2, 3)).self_overlaps()


def test_numpys_hard_case():
    first = View((1049, 1049, 1049), (36674, 61119, 85569))
    assert not first.overlaps(View((1049, 1049, 1), (12223, 12224, 1), 64023025))


def test_many_short_axes():
    chance = random.Random(1)
    for bits in (20, 40):
        strides = [chance.getrandbits(bits) for _ in range(16)]
        sums = subset_sums(strides)
        assert View([2] * 16, strides).self_overlaps() == (len(sums) < 2**16) == (bits == 20)


def subset_sums(strides):
    sums = {0}
    for stride in strides:
        sums |= {total + stride for total in sums}
    return sums


def test_arrays_agree_with_numpy():
    base = np.zeros((6, 8), np.int32)
    arrays = [
        base[::2],
        base[1::2, ::-1],
        base.T[3],
        base.view(np.int8)[:, 3::8],
        base[:0],
        base.copy(),
        base[2, 2, ...],
    ]
    for a, b in itertools.product(arrays, repeat=2):
        assert View(a).overlaps(b) == np.shares_memory(a, b)
    assert View(np.broadcast_to(base, (2, 6, 8))).self_overlaps()
    assert not View(np.zeros(3)).overlaps(View(np.zeros(3)))
    assert pickle.loads(pickle.dumps(View(base))) == View(base)


def test_tensors():
    torch = pytest.importorskip("torch")
    for device in ("cpu", "meta"):
        base = torch.zeros(4, 6, device=device)
        assert View(base[:, 2:]).overlap_witness(base.T[2:3, 1:2]) == ((1, 0), (0, 0))
        assert not View(base[:, ::2]).overlaps(base[:, 1::2])
        assert not View(base).overlaps(torch.zeros(4, 6, device=device))
        assert View(base[0].expand(2, 6)).self_overlaps()
    shared = torch.zeros(5)
    assert View(shared).overlaps(shared.numpy()[3:])
    with pytest.raises(InputError, match="sparse"):
        View(shared.to_sparse())


def test_a_numpy_scalar_has_no_address():
    with pytest.raises(InputError):
        View(np.zeros(2)).overlaps(np.float32(1))


@pytest.mark.parametrize("args", [((2, 3), (1,)), ((-1,), (1,)), ((2,), (1.5,)), ((2,), (1,), 0, 0), (3, 1)])
def test_mistakes(args):
    with pytest.raises(InputError):
        View(*args)
