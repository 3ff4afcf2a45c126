import os
import random
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import pytest

from ordain import InputError
from ordain.plans import keys
from ordain.plans.database import default_path
from plans import toy_plans
from plans.toy_plans import Tiling, repository, tile


@pytest.fixture(autouse=True)
def _one_engine(monkeypatch):
    """As in the writers. Saving a source file during a run would otherwise look like lost plans."""
    monkeypatch.setattr(keys, "_code", bytes)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "new folder ?#%é" / "plans.db"


def writer(*args):
    return subprocess.Popen(
        [sys.executable, toy_plans.__file__, *map(str, args)],
        env={**os.environ, "PYTHONPATH": str(Path(__file__).parent.parent)},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def assert_stored(path, extents, padding):
    plans = repository(path)
    for extent in extents:
        assert plans.create(Tiling(extent, padding)).plan == tile(Tiling(extent, padding))
    assert plans.stats().builds == 0


def filled(path, count=12, padding=3000):
    plans = repository(path)
    for extent in range(count):
        plans.create(Tiling(extent, padding))
    return path.read_bytes()


def execute(path, statement):
    with closing(sqlite3.connect(path, isolation_level=None)) as db:
        db.execute(statement)


def test_reading_makes_no_file(path):
    assert repository(path).entries() == [] and not path.parent.exists()


def test_the_default_folder_is_the_users_cache_unless_the_environment_names_one(tmp_path, monkeypatch):
    monkeypatch.setenv("ORDAIN_CACHE", str(tmp_path))
    assert default_path() == tmp_path / "plans.sqlite"
    monkeypatch.delenv("ORDAIN_CACHE")
    assert default_path().parent.name == "ordain"


def test_eight_writing_processes_lose_nothing_and_build_each_plan_once(path):
    writers = [writer(path, 5 * k, 5 * k + 20, 100) for k in range(8)]
    results = [process.communicate(timeout=120) for process in writers]
    assert [errors for _, errors in results] == [""] * 8
    assert sum(int(output.split()[-1]) for output, _ in results) == 55
    assert_stored(path, range(55), 100)
    assert os.listdir(path.parent) == [path.name]


def test_a_kill_in_mid_write_loses_no_stored_plan(path):
    journal, padding, stored, interrupted = Path(f"{path}-journal"), 3_000_000, [], 0
    for start in range(0, 2000, 100):
        with writer(path, start, start + 100, padding) as process:
            stored.append(int(process.stdout.readline()))
            size = path.stat().st_size
            while process.poll() is None and not (path.stat().st_size > size and journal.exists()):
                time.sleep(0.0001)
            process.kill()
            stored += map(int, process.stdout.read().split())
        interrupted += journal.exists()
        assert_stored(path, stored, padding)
        if interrupted == 2:
            break
    assert interrupted == 2


def test_a_full_disk_loses_no_stored_plan_and_still_answers(path):
    before = filled(path)
    output, errors = writer(path, 100, 103, 200_000, len(before) + 50_000).communicate(timeout=60)
    assert output.split() == ["100", "101", "102", "3"]
    assert errors.count("the result was not saved") == 3 and "Traceback" not in errors
    assert_stored(path, range(12), 3000)
    assert len(repository(path).entries()) == 12


def test_a_place_that_cannot_be_written_only_warns(tmp_path, caplog):
    (tmp_path / "file").touch()
    assert repository(tmp_path / "file" / "plans.db").create(Tiling(9)).plan["tiles"] == 2
    assert "not saved" in caplog.text


DAMAGE = {
    "text": (lambda p: p.write_bytes(b"my notes\n" * 200), "damaged"),
    "one byte": (lambda p: p.write_bytes(b"x"), "not a plan repository"),
    "cut short": (lambda p: p.write_bytes(p.read_bytes()[:20_000]), "damaged"),
    "a page": (
        lambda p: p.write_bytes((d := p.read_bytes())[:20480] + b"\xff" * 4096 + d[24576:]),
        "damaged",
    ),
    "no table": (lambda p: execute(p, "DROP TABLE plans"), "damaged"),
    "newer": (lambda p: execute(p, "PRAGMA user_version = 2"), "newer Ordain"),
    "another program's": (lambda p: execute(p, "PRAGMA application_id = 0"), "not a plan repository"),
}


@pytest.mark.parametrize("how", DAMAGE)
def test_a_damaged_or_newer_file_is_reported_and_left_untouched(path, how):
    filled(path)
    spoil, message = DAMAGE[how]
    spoil(path)
    before = path.read_bytes()
    for action in (lambda r: r.create(Tiling(99)), lambda r: r.entries(), lambda r: r.prune(max_bytes=0)):
        with pytest.raises(InputError, match=message) as refusal:
            action(repository(path))
        assert str(path) in str(refusal.value)
    assert path.read_bytes() == before and os.listdir(path.parent) == [path.name]


def test_a_changed_plan_is_never_returned(path):
    path.write_bytes(filled(path).replace(b'"tiles",1]', b'"tiles",7]'))
    with pytest.raises(InputError, match="checksum"):
        repository(path).create(Tiling(1, 3000))


def test_flipped_bytes_give_the_right_plan_or_a_report(path):
    sound, rng, refused = filled(path, 6, 20), random.Random(0), 0
    used = [k for k, byte in enumerate(sound) if byte]
    for _ in range(int(os.environ.get("ORDAIN_FUZZ", 150))):
        data = bytearray(sound)
        data[rng.choice(used)] = rng.randrange(256)
        path.write_bytes(data)
        try:
            plans = repository(path)
            assert all(plans.create(Tiling(n, 20)).plan == tile(Tiling(n, 20)) for n in range(6))
            plans.entries()
        except InputError:
            refused += 1
    assert refused


def test_a_hit_refreshes_an_old_plan_and_pruning_goes_by_last_use(path):
    filled(path, 3)
    execute(path, "UPDATE plans SET used = used - 10 * 86400")
    assert_stored(path, [1], 3000)
    size = path.stat().st_size
    assert len(repository(path).prune(older_than=5)) == 2 and path.stat().st_size < size
    assert_stored(path, [1], 3000)
