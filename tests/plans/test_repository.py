import enum
import gc
import re
import shutil
import threading
import time
from collections import OrderedDict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, make_dataclass
from fractions import Fraction
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ordain import InputError
from ordain.plans import keys
from ordain.plans.repository import PlanRepository
from ordain.plans.structure import decode, digest, encode
from plans.toy_plans import Tiling, repository, tile


def counts(plans):
    return plans.stats().builds, plans.stats()["hits"]


def test_equal_descriptions_share_one_plan_through_separate_handles():
    plans = repository()
    first, second = plans.create(Tiling(20)), plans.create(Tiling(20))
    assert first != second and plans.get(first) is plans.get(second)
    plans.delete(first)
    assert plans.get(second)["tiles"] == 3
    plans.delete(second)
    plans.create(Tiling(20))
    assert counts(plans) == (1, 2)


def test_a_deleted_or_foreign_handle_is_refused():
    plans, other = repository(), repository()
    with plans.create(Tiling(1)) as handle:
        other.create(Tiling(1))
        for action in (other.get, other.delete):
            with pytest.raises(InputError, match="another repository"):
                action(handle)
        assert handle.plan["tiles"] == 1
    for action in (plans.get, plans.delete):
        with pytest.raises(InputError, match="has been deleted"):
            action(handle)
    with pytest.raises(InputError, match="not a int"):
        plans.get(0)
    with plans.create(Tiling(1)) as handle:
        plans.delete(handle)
    with plans:
        handle = plans.create(Tiling(1))
    assert plans.stats().handles == 0


def test_a_plan_is_immutable_even_if_its_planner_keeps_it():
    made = {"order": [1, 2]}
    plans = repository(planner=lambda _: made)
    plan = plans.create(Tiling(1)).plan
    made["order"].append(3)
    assert plan == {"order": (1, 2)}
    with pytest.raises(TypeError, match="cannot be changed"):
        plan["order"] = ()


def test_what_cannot_be_planned_or_kept_is_named():
    with pytest.raises(InputError, match="no planner for a Tiling"):
        PlanRepository().create(Tiling(1))
    with pytest.raises(InputError, match="description cannot hold a function"):
        repository().create(Tiling(tile))
    with pytest.raises(InputError, match="plan cannot hold a lock"):
        repository(planner=lambda _: threading.Lock()).create(Tiling(1))
    with pytest.raises(InputError, match="already has a planner"):
        repository().register(Tiling, len)
    loop = []
    loop.append(loop)
    with pytest.raises(InputError, match="contains itself"):
        repository().create(Tiling(loop))


def test_the_key_has_fields_that_equality_or_the_class_statement_leave_out():
    @dataclass
    class Job:
        hidden: int = field(compare=False)

    class Plain:
        __slots__ = ("value",)

        def __init__(self, value):
            self.value = value

    extended = Job(1)
    extended.later = 2
    values = [Job(1), Job(2), Job(1.0), Job(True), Job("1"), Job((1,)), extended, Plain(1), Plain(2)]
    values += [make_dataclass("Job", ["a"])(1), make_dataclass("Job", ["b"])(1)]
    assert len(set(map(digest, values))) == len(values)
    assert digest({"a": {1, 9}, "b": 2}) == digest({"b": 2, "a": {9, 1}})


class Named(str):
    pass


class Table(dict):
    pass


def with_unit(value, unit):
    value.unit = unit
    return value


@pytest.mark.parametrize(
    "make",
    [
        lambda k: OrderedDict.fromkeys(["ab", "ba"][k]),
        lambda k: with_unit(Named("a"), k),
        lambda k: with_unit(Table(a=1), k),
        lambda k: Table(a=k),
        lambda k: [len, abs][k],
        lambda k: [np.add, np.multiply][k],
        lambda k: re.compile("ab"[k]),
        lambda k: [np.float32, np.float64][k],
        lambda k: np.dtype("fd"[k]),
        lambda k: np.arange(2000) == 1000 + k,
        lambda k: enum.Enum("Width", {"WARP": 32 << k}).WARP,
        lambda k: SimpleNamespace(a=k),
        np.float32,
        Fraction,
        range,
    ],
)
def test_the_key_has_state_that_is_not_in_attributes(make):
    assert digest(make(0)) == digest(make(0)) != digest(make(1))


@pytest.mark.parametrize("value", [object(), {1: 2}.keys(), (n for n in "ab"), threading.Lock(), [10**5000]])
def test_a_description_that_cannot_be_read_is_refused(value):
    with pytest.raises(InputError):
        digest(value)


def test_the_forms_of_a_path(tmp_path):
    assert PlanRepository(f"{tmp_path}/new/").path == tmp_path / "new" / "plans.sqlite"
    assert PlanRepository(":memory:").path is None


def test_a_changed_rule_engine_or_planner_misses(tmp_path, monkeypatch):
    def builds(**options):
        plans = PlanRepository(tmp_path)
        plans.register(Tiling, **options)(tile)
        plans.create(Tiling(1))
        return plans.stats().builds

    assert [builds(), builds(), builds(version=2)] == [1, 0, 1]
    copies = [shutil.copy(path, tmp_path) for path in keys._rule_files()]
    monkeypatch.setattr(keys, "_rule_files", lambda: copies)
    assert builds() == 0
    rules = tmp_path / "streams.rules"
    rules.write_text(rules.read_text().replace("signals | ", ""))
    assert [builds(), builds()] == [1, 0]
    monkeypatch.setattr("ordain.model.version.__version__", "99")
    assert builds() == 1
    assert len(PlanRepository(tmp_path).prune()) == 3
    assert builds() == 0


def test_threads_build_one_key_once_and_different_keys_side_by_side():
    both = threading.Barrier(2, timeout=30)

    def slow(tiling):
        both.wait()
        time.sleep(0.05)
        return tile(tiling)

    plans = repository(planner=slow)
    with ThreadPoolExecutor(16) as pool:
        handles = list(pool.map(plans.create, [Tiling(k % 2) for k in range(16)]))
    assert counts(plans) == (2, 14)
    assert len({id(handle.plan) for handle in handles}) == 2


def test_a_failed_build_is_not_kept():
    answers = iter([0, 1])
    plans = repository(planner=lambda _: 1 // next(answers))
    with pytest.raises(ZeroDivisionError):
        plans.create(Tiling(1))
    assert plans.create(Tiling(1)).plan == 1


def test_a_planner_may_ask_for_other_plans_but_not_its_own(tmp_path):
    plans = repository(tmp_path, lambda t: t.extent and 1 + plans.create(Tiling(t.extent % 9 - 1)).plan)
    assert plans.create(Tiling(3)).plan == 3
    with pytest.raises(InputError, match="very plan"):
        circular = repository(tmp_path, lambda t: circular.create(t))
        circular.create(Tiling(50))


@pytest.mark.parametrize("on_disk", [False, True])
def test_only_unreferenced_plans_are_evicted_least_recent_first(tmp_path, on_disk):
    plans = repository(tmp_path if on_disk else None, max_bytes=3500)
    held = plans.create(Tiling(0, 1000))
    for extent in range(1, 10):
        plans.delete(plans.create(Tiling(extent, 1000)))
        assert max(plans.stats().bytes, plans.stats().stored_bytes) <= 3500
    assert {entry.summary for entry in plans.entries()} == {repr(Tiling(n, 1000)) for n in (0, 8, 9)}
    assert len(plans.prune(max_bytes=0)) == 2
    assert [entry.key for entry in plans.entries()] == [held.key]


def test_a_forgotten_handle_holds_nothing():
    plans = repository(max_bytes=0)
    plans.create(Tiling(1))
    gc.collect()
    plans.delete(plans.create(Tiling(2)))
    assert (plans.stats().handles, plans.stats().plans, plans.stats().bytes) == (0, 0, 0)


class Pair(NamedTuple):
    left: object
    right: object


class Colour(enum.Enum):
    RED = 1


LEAVES = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.binary() | st.text()
DATA = st.recursive(
    LEAVES
    | st.sampled_from([Colour.RED, re.I | re.M, re.NOFLAG])
    | st.just("\udc80")
    | st.complex_numbers(allow_nan=False),
    lambda inner: (
        st.lists(inner).map(tuple)
        | st.frozensets(LEAVES, max_size=1)
        | st.dictionaries(LEAVES, inner)
        | st.builds(Pair, inner, inner)
        | st.builds(Tiling, inner, inner)
    ),
    max_leaves=8,
)


@settings(max_examples=50)
@given(DATA)
def test_plain_data_survives_storage(value):
    again = decode(encode(value))
    assert again == value and digest(again) == digest(value)


@pytest.mark.parametrize("name", ["subprocess:Popen", "os:system", "antigravity:x", "ordain.model.nope:X"])
def test_stored_data_cannot_name_code_to_run(name):
    with pytest.raises(LookupError):
        decode(b'{"": "%s", "args": "true"}' % name.encode())
