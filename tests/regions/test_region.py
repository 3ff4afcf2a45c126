import json
import pickle
import subprocess
import sys
from functools import reduce
from operator import or_

import islpy as isl
import numpy as np
import pytest

from oracles.regions import cells
from ordain import Access, InputError, Region, UndecidedError


def box(data):
    return Region.box(data["lower"], data["upper"], data.get("access", "none"))


def union(boxes):
    return reduce(or_, map(box, boxes))


def test_popart(outside_cases):
    operations = {
        "transpose": lambda i: [box(i["box"]).transpose(i["perm"])],
        "reverse": lambda i: [box(i["box"]).flip(i["shape"], i["dims"])],
        "cut": lambda i: box(i["box"]).cut(i["cuts"]),
        "full": lambda i: [Region.full(i["shape"])],
        "intersect": lambda i: [
            box(i["boxes"][0]) & box(i["boxes"][1]),
            box(i["boxes"][1]) & box(i["boxes"][0]),
        ],
        "sub": lambda i: [box(i["box"]) - union(i["minus"])],
        "merge_pair": lambda i: [union(i["boxes"])],
        "reshape": lambda i: [box(i["box"]).reshape(i["from"], i["to"])],
        "reshape_then_merge": lambda i: [union(i["boxes"]).reshape(i["from"], i["to"])],
        "merge_regions": lambda i: Region.merge(map(box, i["boxes"]), widen=True),
        "bounds": lambda i: [union(i["boxes"]).bounds()],
    }
    for case in json.loads((outside_cases / "regions" / "popart.json").read_text()):
        given, expected = case["input"], case["expect"]
        if case["op"] == "combine":
            assert reduce(or_, map(Access, given["access"])) is Access(expected["access"])
        elif case["op"] == "dim_index":
            region, flats = box(given["box"]), range(expected["round_trip_below"])
            assert [list(region.coordinates(flat)) for flat in given["flat"]] == expected["indices"]
            assert [region.flat_index(region.coordinates(flat)) for flat in flats] == list(flats)
        else:
            found = [part for region in operations[case["op"]](given) for part in region.boxes()]
            assert len(found) == (expected.get("n_boxes") or len(expected["boxes"])), case["test"]
            if "boxes" in expected:
                wanted = list(map(box, expected["boxes"]))
                assert sorted(cells((b.lower, b.upper) for b in found)) == sorted(
                    cells((b.lower, b.upper) for b in wanted)
                )
                assert {b.access for b in found} == {b.access for b in wanted}
            if "minus" in given:
                assert not any(part & union(given["minus"]) for part in found)
            if "dim" in expected:
                assert Region.merge_axis(*map(box, given["boxes"])) == expected["dim"]


def test_rank_zero_has_a_full_and_an_empty_region():
    full, empty = Region.full(()), Region.empty(0)
    assert (full.size, empty.size, () in full, () in empty) == (1, 0, True, False)
    assert empty < full and full - full == empty == empty.bounds() and full.cut([]) == [full]
    assert full.coordinates(0) == () and full.flat_index(()) == 0
    assert full.reshape((), (1, 1)) == Region.full((1, 1))
    assert empty.reshape((), (1,)).is_empty


def test_huge_tensors_cost_nothing():
    n = 10**12
    window = Region.box((1, 5), (n - 3, n // 2))
    moved = window.reshape((n, n - 1), (n - 1, n))
    assert moved.size == Region.from_isl(moved.isl).size == window.size == (n - 4) * (n // 2 - 5)
    assert [(b.lower, b.upper) for b in moved.boxes()[:2]] == [
        ((1, 4), (2, n // 2 - 1)),
        ((2, 3), (3, n // 2 - 2)),
    ]
    corner = Region.full((1000, 10))
    assert (moved & corner).size == sum((n * i + j) % (n - 1) >= 5 for i in range(1, 1000) for j in range(10))
    assert "..." in repr(moved) and "..." in repr(moved.boxes())


def test_a_long_chain_of_unions_is_one_box():
    tiles = [Region.box((i, j), (i + 1, j + 1)) for i in range(150) for j in range(150)]
    whole = reduce(or_, (tiles[k] for k in np.random.default_rng(0).permutation(len(tiles))))
    for _ in range(100):
        whole |= whole
    assert pickle.loads(pickle.dumps(whole)).boxes() == [Region.full((150, 150))]


def test_unions_that_branch_from_one_chain_stay_apart():
    rng = np.random.default_rng(0)
    known = [(Region.box((k,), (k + 1,)), {(k,)}) for k in range(0, 120, 2)]
    for _ in range(300):
        (a, left), (b, right) = known[-1 - rng.integers(3)], known[rng.integers(len(known))]
        known.append((a | b if rng.random() < 0.5 else b | a, left | right))
    for region, expected in known:
        assert {box.lower for box in region.boxes()} == expected


def test_a_region_takes_no_new_attribute():
    with pytest.raises(AttributeError):
        Region.full((4,)).shape = (4,)


def test_a_cut_takes_a_lone_point_for_an_axis():
    assert Region.full((4, 6)).cut([2, 3]) == Region.full((4, 6)).cut([[2], [3]])


def test_columns_of_different_heights_stay_whole():
    columns = [Region.box((0, 2 * k), (k + 1, 2 * k + 1)) for k in range(20)]
    assert reduce(or_, columns).boxes() == columns


def test_isl_round_trip():
    given = isl.Set("[N] -> { ring[i, j] : 0 <= i < 2 and 0 <= j < N }")
    assert Region.from_isl(given).isl.is_equal(given)
    assert Region.from_isl(isl.UnionSet(str(given))) == Region.from_isl("[N] -> { [0:1, 0:N-1] }")
    assert Region.from_isl("{ [i, j] : false }") == Region.empty(2)
    assert Region.from_isl(isl.Set("{ [0:3] }", context=isl.Context())) == Region.full([4])


def test_unbounded_regions_have_members_but_no_size():
    evens = Region.from_isl("{ [i] : i % 2 = 0 }")
    assert 4 in evens and (evens & Region.full([9])).size == 5 and "mod 2" in repr(evens)
    assert evens in {evens}
    for question in (lambda: evens.size, evens.bounds, lambda: list(evens.boxes())):
        with pytest.raises(UndecidedError):
            question()


def test_repr():
    mixed = Region.box([0, 0], [2, 4], "read") | Region.box([1, 0], [3, 4], "write")
    assert repr(mixed) == "Region([0:1, 0:4] read | [2:3, 0:4] write | [1:2, 0:4] read-write)"
    assert repr(mixed - mixed) == "Region(empty, rank 2)"


SQUARE = Region.full((3, 4))


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda: Region.box((0, 0), (1,)), "ranks 2 and 1"),
        (lambda: Region.box((5,), (2,)), r"\(5,\) is above .* \(2,\)"),
        (lambda: Region.box((0.5,), (2,)), "0.5"),
        (lambda: Region.box(0, 2), "sequence"),
        (lambda: Region.box((0,), ("N",)), "'N'"),
        (lambda: Region.full((2, -1)), r"\(2, -1\)"),
        (lambda: Region.full([1] * 65), "65"),
        (lambda: Region.empty(-1), "-1"),
        (lambda: Region.full((2,), "modify"), "modify"),
        (lambda: SQUARE | Region.empty(3), "rank 2.*rank 3"),
        (lambda: Region.empty(3) <= SQUARE, "rank 3.*rank 2"),
        (lambda: (1,) in SQUARE, "rank 1.*rank 2"),
        (lambda: SQUARE.transpose((0, 0)), r"\(0, 0\)"),
        (lambda: SQUARE.transpose((0, 1, 2)), r"\(0, 1, 2\)"),
        (lambda: SQUARE.flip((3, 4), [2]), "axis 2"),
        (lambda: SQUARE.reshape((3, 4), (5, 2)), "12 elements are not 10"),
        (lambda: SQUARE.reshape((2, 4), (8,)), "outside"),
        (lambda: SQUARE.broadcast((3, 4), (3, 8)), r"\(3, 4\).*\(3, 8\)"),
        (lambda: SQUARE.slice((3, 4), 3), "index 3"),
        (lambda: SQUARE.slice((3, 4), np.s_[::0]), "step"),
        (lambda: SQUARE.cut([[1], [1], [1]]), "axis 2"),
        (lambda: SQUARE.coordinates(12), "12"),
        (lambda: SQUARE.flat_index((3, 0)), r"\(3, 0\)"),
        (lambda: (SQUARE - Region.full((1, 1))).coordinates(0), "not a box"),
        (lambda: SQUARE.image("{ [i] -> [i] }"), "rank 1.*rank 2"),
        (lambda: Region.from_isl("{ A[0]; B[0] }"), "one isl set"),
        (lambda: Region.from_isl("[0:3]"), "isl notation"),
    ],
)
def test_mistakes_name_the_values(mistake, words):
    with pytest.raises(InputError, match=words):
        mistake()


def test_concrete_regions_load_no_sympy():
    code = (
        "import sys; from ordain import Region as R; r = R.box((1, 1), (3, 3)).reshape((4, 4), (16,));"
        "print(r, r.size, hash(r) * 0, 'sympy' in sys.modules)"
    )
    printed = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert printed.strip() == "Region([5:7] | [9:11]) 4 0 False"
