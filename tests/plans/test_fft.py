import json
import logging
import math
from dataclasses import fields, replace

import islpy as isl
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from oracles.plans import offsets
from ordain import FFT, InputError, PlanRepository, UndecidedError
from ordain.plans.fft import planner


def planned(*args, **options):
    return PlanRepository().create(FFT(*args, **options)).plan


def expected(fft, values):
    axes = range(1, len(fft.lengths) + 1)
    forward, inverse = (np.fft.rfftn, np.fft.irfftn) if fft.real else (np.fft.fftn, np.fft.ifftn)
    result = (forward if fft.direction == "forward" else inverse)(values, fft.lengths, axes)
    if fft.scale is None:
        return result
    return result * fft.scale * (1 if fft.direction == "forward" else math.prod(fft.lengths))


def noise(shape, real):
    values = np.random.default_rng(0).standard_normal((2, *shape))
    return values[0] if real else values[0] + 1j * values[1]


def assert_close(found, wanted, precision="double"):
    assert found.shape == wanted.shape
    assert np.abs(found - wanted).max() <= {"single": 2e-5, "double": 1e-12}[precision] * np.abs(wanted).max()


@st.composite
def layouts(draw, shape):
    """Axes nested in any order, with gaps: (distance, *strides)."""
    strides, step = [0] * len(shape), 1
    for axis in draw(st.permutations(range(len(shape))))[::-1]:
        strides[axis] = step + draw(st.sampled_from([0, 0, 1, 3]))
        step = strides[axis] * shape[axis]
    return strides


@st.composite
def descriptions(draw):
    """A transform, and the (shape, strides, offset, array type) of its input and its output."""
    rank = draw(st.integers(1, 3))
    pool = [*range(1, 20), 23, 32, 38, 49] + [97, 101, 120, 243, 256, 361] * (rank == 1)
    lengths = draw(st.lists(st.sampled_from(pool[: 19 if rank == 3 else None]), min_size=rank, max_size=rank))
    batch, real, in_place = draw(st.integers(1, 3)), draw(st.booleans()), draw(st.booleans())
    half = lengths[-1] // 2 + 1 if real else lengths[-1]
    sides = []
    for shape, family in [((batch, *lengths), "complex"), ((batch, *lengths[:-1], half), "hermitian")]:
        kind = f"{family if real else 'complex'}_{draw(st.sampled_from(['interleaved', 'planar']))}"
        if draw(st.booleans()):
            sides.append([shape, draw(layouts(shape)), draw(st.integers(0, 2)), kind])
        else:
            sides.append([shape, [math.prod(shape[k + 1 :]) for k in range(rank + 1)], 0, kind])
    if real:
        sides[0][3] = "real"
    if in_place and real:
        rows = [half * stride for stride in draw(layouts((batch, *lengths[:-1])))]
        sides[1][1], sides[1][3] = [*rows, 1], "hermitian_interleaved"
        sides[0][1:3] = [*(2 * row for row in rows), 1], 2 * sides[1][2]
    elif in_place:
        sides[1] = sides[0]
    direction = draw(st.sampled_from(["forward", "inverse"]))
    sides = sides if direction == "forward" else sides[::-1]
    options = {
        f"{side}_{name}": value
        for side, (_, strides, offset, kind) in zip(("in", "out"), sides)
        for name, value in zip(
            ("distance", "strides", "offset", "type"), (strides[0], strides[1:], offset, kind)
        )
    }
    options.update(
        precision=draw(st.sampled_from(["single", "double"])), scale=draw(st.sampled_from([None, 3]))
    )
    return FFT(lengths, batch, real=real, in_place=in_place, direction=direction, **options), *sides


@settings(max_examples=120)
@given(descriptions())
def test_executed_plans_equal_numpy_and_write_only_their_output(case):
    fft, source, target = case
    plan = PlanRepository().create(fft).plan
    values = noise(source[0], source[3] == "real")
    wanted = expected(fft, values)
    assert_close(plan.execute(values), wanted, fft.precision)

    # The same through raw memory: two planes of real numbers, or one in which complex ones take two.
    dtype = np.float32 if fft.precision == "single" else np.float64
    room = 2 * max(max(offsets(*side[:3])) + 1 for side in (source, target))
    first = np.full((2, room), 7, dtype)
    second = first if fft.in_place else first.copy()

    def parts(side):
        at = np.array(offsets(*side[:3]))
        if side[3].endswith("interleaved"):
            return [(0, 2 * at), (0, 2 * at + 1)]
        return [(0, at), (1, at)][: 1 + (side[3] != "real")]

    def argument(memory, kind):
        if kind.endswith("planar"):
            return tuple(memory)
        plain = kind == "real" or (fft.real and fft.in_place)
        return memory[0] if plain else memory[0].view(np.result_type(dtype, np.complex64))

    for where, part in zip(parts(source), (values.real, values.imag)):
        first[where] = part.ravel()
    before, after = first.copy(), second.copy()
    plan.execute_buffers(argument(first, source[3]), None if fft.in_place else argument(second, target[3]))
    found = sum(second[where] * unit for where, unit in zip(parts(target), (1, 1j)))
    assert_close(found.reshape(target[0]), wanted, fft.precision)
    for where in parts(target):
        after[where] = second[where]
    assert np.array_equal(after, second) and (fft.in_place or np.array_equal(before, first))


@pytest.mark.parametrize("lengths", [1, 2, 17, 19, 1009, 4096, 2 * 3 * 1009, 65537, (19, 23), (4, 29, 6)])
@pytest.mark.parametrize("options", [{}, {"real": True, "in_place": True, "direction": "backward"}])
def test_default_layouts_and_prime_lengths(lengths, options):
    plan = planned(lengths, **options)
    fft = plan.description
    values = noise((*fft.lengths[:-1], fft.lengths[-1] // 2 + 1) if fft.real else fft.lengths, False)
    assert_close(plan.execute(values), expected(fft, values[None])[0])


def test_a_huge_transform_is_planned_in_few_stages():
    assert len(planned(2**40, batch=1000).stages) == 28
    assert len(planned(2**31 - 1).stages) < 80


@settings(max_examples=150)
@given(st.data())
def test_an_output_is_refused_exactly_when_it_overlaps_itself(data):
    shape = data.draw(st.lists(st.integers(1, 4), min_size=2, max_size=4))
    strides = data.draw(st.lists(st.integers(0, 14), min_size=len(shape), max_size=len(shape)))
    listed = offsets(shape, strides)
    FFT(shape[1:], shape[0], in_strides=strides[1:], in_distance=strides[0])
    try:
        FFT(shape[1:], shape[0], out_strides=strides[1:], out_distance=strides[0])
    except InputError as error:
        first, second, where = error.witness
        assert first != second and all(0 <= i < n for index in (first, second) for i, n in zip(index, shape))
        assert (np.dot(first, strides), np.dot(second, strides)) == where == (where[0], where[0])
    else:
        assert len(set(listed)) == len(listed)


def test_overlapping_input_gives_a_sliding_window_transform():
    plan, signal = planned(8, batch=5, in_distance=2), noise((16,), False)
    frames = np.lib.stride_tricks.sliding_window_view(signal, 8)[::2]
    assert_close(plan.execute_buffers(signal).reshape(5, 8), np.fft.fft(frames))
    assert_close(plan.execute(frames), np.fft.fft(frames))
    with pytest.raises(InputError, match="these values differ"):
        plan.execute(noise((5, 8), False))


@pytest.mark.parametrize(
    ("options", "message", "witness"),
    [
        ({"in_strides": (8, 1), "out_strides": (1, 4)}, "one stride on axis 0", (8, 1)),
        ({"in_distance": 32, "out_distance": 40}, "one distance", (32, 40)),
        ({"in_offset": 1, "out_offset": 0}, "one offset", (1, 0)),
        ({"in_strides": (7, 1), "in_distance": 64}, "overlaps itself", (7, 7)),
        ({"in_type": "planar", "out_type": "interleaved"}, "types must be the same", None),
        ({"real": True, "out_type": "planar"}, "must be interleaved", None),
        ({"real": True, "in_strides": (20, 2), "out_strides": (10, 2)}, "stride of 1", (2, 4)),
        ({"real": True, "in_strides": (8, 1), "out_strides": (5, 1), "in_distance": 40}, "twice", (8, 10)),
        ({"real": True, "direction": "inverse", "out_strides": (8, 1), "out_distance": 64}, "input", (4, 4)),
    ],
)
def test_in_place_rules(options, message, witness):
    with pytest.raises(InputError, match=message) as refusal:
        FFT((4, 8), 2, in_place=True, **options)
    assert (refusal.value.witness and refusal.value.witness.offsets) == witness


def test_in_place_a_stride_that_is_never_taken_does_not_matter():
    assert planned(
        (1, 8), in_place=True, in_strides=(3, 1), out_strides=(9, 1), in_distance=1, out_distance=2
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"lengths": ()}, "1 to 3 lengths"),
        ({"lengths": (2, 2, 2, 2)}, "1 to 3 lengths"),
        ({"lengths": 0}, "lengths takes whole numbers"),
        ({"lengths": "8"}, "lengths takes whole numbers"),
        ({"lengths": (2**40, 2**40)}, "at most"),
        ({"batch": 1.5}, "batch takes"),
        ({"in_strides": (1, 1)}, "2 strides for 1 lengths"),
        ({"out_strides": -1}, "out_strides takes"),
        ({"precision": "doubel"}, "did you mean 'double'"),
        ({"in_type": "real"}, "real=True"),
        ({"real": True, "in_type": "planar"}, "is real, not planar"),
        ({"real": "yes"}, "real is one of"),
        ({"scale": math.nan}, "finite"),
    ],
)
def test_bad_descriptions(options, message):
    with pytest.raises(InputError, match=message):
        FFT(**{"lengths": 8, **options})


def test_bad_buffers():
    plan, data = planned(8), np.zeros(8, complex)
    for wrong in (data[:7], data.real, list(data), data.reshape(2, 4)):
        with pytest.raises(InputError, match="flat complex128 array of at least 8"):
            plan.execute_buffers(wrong)
    with pytest.raises(InputError, match="share memory"):
        plan.execute_buffers(data, data)
    with pytest.raises(InputError, match=r"shape \(1, 8\)"):
        plan.execute(data[:4])
    with pytest.raises(InputError, match="is real"):
        planned(8, real=True).execute(data)


def test_changing_any_one_field_misses(tmp_path):
    base = FFT((4, 6), 2)
    changes = {
        "lengths": (6, 4), "batch": 3, "direction": "inverse", "real": True, "precision": "single",
        "in_place": True, "in_type": "planar", "out_type": "planar", "in_strides": (1, 4),
        "out_strides": (1, 4), "in_distance": 30, "out_distance": 30, "in_offset": 1, "out_offset": 1,
        "scale": 2,
    }  # fmt: skip
    assert list(changes) == [field.name for field in fields(FFT)]
    variants = [base, *(replace(base, **{name: value}) for name, value in changes.items())]
    plans, later = PlanRepository(tmp_path), PlanRepository(tmp_path)
    built = [plans.create(fft).plan for fft in variants]
    assert (plans.stats().builds, plans.stats().hits) == (len(variants), 0)
    assert [later.create(fft).plan for fft in variants] == built
    assert later.create(FFT([np.int64(4), 6], batch=2)).plan == built[0] and later.stats().builds == 0


def test_accesses_are_isl_relations():
    (butterfly,) = planned(4, batch=3).stages
    wanted = "{ butterfly_0[b, 0] -> input[o] : 0 <= b < 3 and 4b <= o < 4b + 4 }"
    assert butterfly.reads.is_equal(isl.UnionMap(wanted))
    for stage in (
        planned((19, 6), real=True, in_place=True).stages + planned(9, real=True, direction="inverse").stages
    ):
        assert stage.writes.is_injective() and stage.reads.is_empty() == (not stage.sources)


def test_the_proof_fails_for_a_wrong_buffer_or_stride():
    plan = planned(64)
    transpose = plan.stages[-1]
    in_place = replace(transpose, target=replace(transpose.target, buffer=transpose.sources[0].buffer))
    folded = replace(transpose, target=replace(transpose.target, strides=(0, 1, 1, 1)))
    shifted = replace(transpose, target=replace(transpose.target, offset=1))
    broken = [
        {f.rule for f in planner.prove([s], plan.buffers).findings} for s in (in_place, folded, shifted)
    ]
    assert broken == [{"race"}, {"race"}, {"out_of_bounds"}]


def test_no_plan_is_returned_unproved(monkeypatch):
    monkeypatch.setattr(planner, "packed", lambda shape: (1,) * len(shape))
    with pytest.raises(UndecidedError, match="could not be proved"):
        planned(64)


def test_a_plan_prints_as_a_tree_also_to_the_log(caplog):
    with caplog.at_level(logging.DEBUG, "ordain"):
        plan = planned(64)
    assert str(plan) in caplog.text
    assert str(plan).splitlines() == [
        "complex forward FFT 64, batch 1, double, out of place",
        "└─ Cooley-Tukey 64 = 16 x 4",
        "   ├─ butterfly_0: radix 16, 1x16x4, input -> work0",
        "   ├─ twiddle_1: roots of unity, 1x16x4x1, work0 -> work0",
        "   ├─ butterfly_2: radix 4, 16x4x1, work0 -> work0",
        "   └─ transpose_3: 16x4 to 4x16, 1x16x4x1, work0 -> output",
        "buffers: " + ", ".join(f"{name}[64] complex_interleaved" for name in ("input", "output", "work0")),
    ]
    assert json.loads(json.dumps(plan.to_json()))["scratch_bytes"] == 64 * 16
