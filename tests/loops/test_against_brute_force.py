"""Random programs under random steps: verdicts, conditions, witnesses, blame, loops and dependences."""

import os
import random
import re

import islpy as isl
import pytest

import ordain
from oracles import loops as oracle

SEEDS = range(int(os.environ.get("ORDAIN_SEEDS", 30)))


def drawn(seed, tmp_path):
    rng = random.Random(seed)
    tree, text = oracle.random_program(rng)
    while len(oracle.statements(tree)) > 4:
        tree, text = oracle.random_program(rng)
    (tmp_path / "p.py").write_text(text)
    return rng, tree, tmp_path / "p.py"


def at(text, params):
    return isl.Set("[N, M] -> {{ : N = {N} and M = {M} }}".format(**params)).intersect(isl.Set(text))


def executed(loops, params):
    """The cells that each statement of some printed loops writes and reads, in order."""
    log, reads = [], set()

    class Array(str):
        def __getitem__(self, index):
            reads.add((str(self), index if isinstance(index, tuple) else (index,)))
            return 0

        def __setitem__(self, index, _):
            log.append(((str(self), index if isinstance(index, tuple) else (index,)), set(reads)))
            reads.clear()

    exec(loops, {"parallel": range, **{name: Array(name) for name in "abcd"}, **params})
    return log


@pytest.mark.parametrize("seed", SEEDS)
def test_steps(seed, tmp_path):
    rng, tree, path = drawn(seed, tmp_path)
    wanted = [oracle.dependences(oracle.timetable(tree, params), params) for params in oracle.SIZES]
    steps, history = [], [[oracle.timetable(tree, params) for params in oracle.SIZES]]
    for _ in range(rng.randint(2, 6)):
        if step := oracle.random_step(tree, rng):
            steps.append(step)
            history.append([oracle.timetable(tree, params) for params in oracle.SIZES])
    verdict = ordain.legal(path, apply="; ".join(steps), certify=False)
    assert verdict.status != "unknown"
    assert ordain.legal_many(path, [steps])[0].status == verdict.status
    found = {(f.kind, *(instance.stage for instance in f.instances)): f for f in verdict.findings}
    assert len(found) == len(verdict.findings)

    for size, (params, pairs, times) in enumerate(zip(oracle.SIZES, wanted, history[-1])):
        broken = {(kind, a, b) for kind, a, b in pairs if not oracle.in_order(times[a], times[b])}
        happening = {key for key, finding in found.items() if not at(finding.condition, params).is_empty()}
        assert happening == {(kind, a[0].name, b[0].name) for kind, a, b in broken}, steps
        for key in happening:
            assert sum(found[key].params.values()) <= sum(params.values())
        for finding in (f for f in verdict.findings if f.params == params):
            named = {statement.name: statement for statement in oracle.statements(tree)}
            a, b = ((named[instance.stage], instance.index) for instance in finding.instances)
            assert (finding.kind, a, b) in broken
            last_kept = max(
                k for k, then in enumerate(history) if oracle.in_order(then[size][a], then[size][b])
            )
            assert finding.step == steps[last_kept]
        assert executed(verdict.loops, params) == [
            oracle.touched(i, params) for i in sorted(times, key=times.get)
        ]

    if verdict.repair:
        assert ordain.legal(path, apply=verdict.repair, certify=False)


@pytest.mark.parametrize("seed", SEEDS[::2])
def test_schedules_that_lose_repeat_and_tie(seed, tmp_path):
    rng, tree, path = drawn(seed, tmp_path)
    pieces = []
    for statement in oracle.statements(tree):
        names = [variable for variable, _ in statement.around]
        for _ in range(rng.choice([0, 1, 1, 1, 1, 2])):
            time = [
                rng.choice([*names, *names, "0", "1"]) + rng.choice(["", "", " - 1"])
                for _ in range(rng.randint(1, 3))
            ]
            where = (
                f"{rng.choice(names)} {rng.choice(['< 2', '>= 1'])}"
                if names and rng.random() < 0.3
                else "0 < 1"
            )
            pieces.append((statement, names, ", ".join(time), where))
    text = "; ".join(
        f"{s.name}[{', '.join(names)}] -> [{time}] : {where}" for s, names, time, where in pieces
    )
    verdict = ordain.legal(path, schedule=f"{{ {text} }}", certify=seed % 8 == 0)
    assert verdict.status != "unknown" and verdict.certified == (seed % 8 == 0)
    assert ordain.legal_many(path, [f"{{ {text} }}"])[0].status == verdict.status
    for params in oracle.SIZES:
        old = oracle.timetable(tree, params)
        new = {instance: set() for instance in old}
        for instance in old:
            for statement, names, time, where in pieces:
                if statement is instance[0] and eval(where, {}, values := dict(zip(names, instance[1]))):
                    new[instance].add(eval(f"({time}, 0, 0)[:3]", {}, values))
        expected = {("lost_instance", None, i[0].name) for i, times in new.items() if not times}
        expected |= {("repeated_instance", None, i[0].name) for i, times in new.items() if len(times) > 1}
        for kind, a, b in oracle.dependences(old, params):
            if any(first >= second for first in new[a] for second in new[b]):
                expected.add(("broken_dependence", kind, a[0].name, b[0].name))
        happening = (f for f in verdict.findings if not at(f.condition, params).is_empty())
        assert {(f.rule, f.kind, *(i.stage for i in f.instances)) for f in happening} == expected


@pytest.mark.parametrize("seed", SEEDS[::2])
def test_dependences(seed, tmp_path):
    _, tree, path = drawn(seed, tmp_path)
    found, params = ordain.deps(path), {"N": 4, "M": 3}
    times = oracle.timetable(tree, params)
    for listed, value_based in ((found.memory, False), (found.value, True)):
        pairs = oracle.dependences(times, params, value_based)
        got = set()
        for d in listed:
            points = []
            isl.Map(d.relation).intersect_params(at("{ : }", params)).wrap().foreach_point(points.append)
            for point in points:
                got.add((d.kind, *re.findall(r"S\d+\[.*?\]", str(point))))
        assert got == {(kind, *(f"{s.name}{list(index)}" for s, index in pair)) for kind, *pair in pairs}
        by_key = {(d.kind, d.source, d.target): d for d in listed}
        for kind, a, b in pairs:
            d = by_key[kind, a[0].name, b[0].name]
            distance = [y - x for (x, _), (y, _) in zip(times[a][1::2], times[b][1::2])][: len(d.loops)]
            assert any(all(map(_fits, distance, vector)) for vector in d.distances)
    schedule = ordain.Schedule(path)
    for loop, verdict in zip(
        found.loops, ordain.legal_many(schedule, [f"parallel({x.name})" for x in found.loops])
    ):
        assert loop.parallel == bool(verdict)
    for band in found.permutable:
        assert all(
            ordain.legal_many(
                schedule, [schedule.reorder(*band[::-1]), schedule.tile(dict.fromkeys(band, 2))]
            )
        )


def _fits(distance, entry):
    return {"+": distance > 0, "0+": distance >= 0, "-": distance < 0, "0-": distance <= 0, "*": True}.get(
        entry, distance == entry
    )
