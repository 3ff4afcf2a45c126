"""What folding leaves out of a capture must not matter: a reduced run races just where the capture does."""

import random
from collections import defaultdict
from itertools import product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ordain
from ordain.analyses.folding.boxes import boxes_of
from ordain.analyses.folding.runs import run_of

torch = pytest.importorskip("torch")


def play(rng):
    """Uses of live tensors are mostly ordered, so that reuse decides many verdicts."""
    streams = [torch.cuda.current_stream(), torch.cuda.Stream(), torch.cuda.Stream()]
    live, last, event, pinned = {}, {}, torch.cuda.Event(), torch.zeros(4).pin_memory()
    event.record()
    for _ in range(rng.randint(8, 30)):
        name, stream = rng.randrange(4), rng.choice(streams)
        action = rng.choices(["use", "free", "order", "host"], [12, 4, 4, 1])[0]
        if name not in live:
            with torch.cuda.stream(stream):
                live[name] = torch.empty(4, device="cuda")
            last[name] = stream if rng.random() < 0.8 else rng.choice(streams)
        elif action == "use":
            stream = last[name] if rng.random() < 0.6 else stream
            if rng.random() < 0.9:
                stream.wait_stream(last[name])
            part, last[name] = rng.choice([slice(4), slice(4), slice(2), slice(2, 4), slice(0, 4, 2)]), stream
            with torch.cuda.stream(stream):
                if rng.random() < 0.1:
                    live[name].copy_(pinned, non_blocking=True)
                else:
                    live[name][part].fill_(1) if rng.random() < 0.6 else live[name][part].sum()
        elif action == "free":
            if rng.random() < 0.6:
                live[name].record_stream(rng.choice([last[name], last[name], stream]))
            del live[name]
        elif action == "host":
            pinned.fill_(1)
        else:
            other = rng.choice(streams)
            orders = [stream.synchronize, event.synchronize, lambda: event.record(stream)]  # noqa: B023
            rng.choice([*orders, lambda: stream.wait_event(event), lambda: stream.wait_stream(other)])()  # noqa: B023


def races(run):
    """By the definitions, with the set of accesses that each stream follows."""
    after, events, uses, pools, risks = defaultdict(set), {}, defaultdict(list), defaultdict(set), {}
    for number, (key, thing, box) in enumerate(run.items):
        known = after[key.stream]
        others = set().union(*(after[other] for other in key.others), after[None])
        if key.kind == "alloc":
            risks[thing] = set(pools[key.stream])
        elif key.kind == "free":
            pools[key.stream] |= {use for use, *_ in uses[thing]} - others
        elif key.kind == "record":
            events[thing] = known | others
        elif key.kind in ("wait", "synchronize"):
            everything = after.values() if thing is None and not key.others else ()
            known |= others.union(events.get(thing, ()), *everything)
        else:
            known |= others
            cells = set(product(*map(range, box[::2], box[1::2]))) if box else None
            needed = {
                use
                for use, kind, part in uses[thing]
                if "write" in (kind, key.kind) and (not part or not cells or part & cells)
            }
            if not needed.union(risks.get(thing, ()) if key.kind == "write" else ()) <= known:
                return True
            uses[thing].append((number, key.kind, cells))
            known.add(number)
    return False


@settings(max_examples=300)
@given(st.integers(0, 2**32))
def test_a_reduced_run_races_just_where_the_capture_does(seed):
    with ordain.torch.capture() as trace:
        play(random.Random(seed))
    found, lines = ordain.check(trace, certify=False).findings, [n for n in trace if n["kind"] != "gap"]
    assert races(run_of(lines, None, whole=False)) == bool(found)
    assert races(run_of(lines, None, whole=True)) >= bool(found)


@given(st.lists(st.integers(1, 5), min_size=1, max_size=3), st.data())
def test_a_box_holds_its_window_and_no_more_where_it_is_a_slice(shape, data):
    whole = torch.arange(torch.Size(shape).numel())
    starts = [data.draw(st.integers(0, n - 1)) for n in shape]
    steps = [data.draw(st.sampled_from([1, 1, 2])) for _ in shape]
    stops = [data.draw(st.integers(start + 1, n)) for start, n in zip(starts, shape)]
    part = whole.view(shape)[tuple(map(slice, starts, stops, steps))]
    chosen, (box,) = boxes_of(tuple(shape), [(part.storage_offset(), part.shape, part.stride())])
    padded = torch.arange(torch.Size(chosen).numel()).view(chosen)
    cells, wanted = (
        set(t.flatten().tolist()) for t in (padded[tuple(map(slice, box[::2], box[1::2]))], part)
    )
    assert cells == wanted if max(steps) == 1 else cells >= wanted
