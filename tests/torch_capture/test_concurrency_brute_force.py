"""Generated programs with threads or CUDA graphs, against every timing and every choice of the allocator."""

import _thread
import re
import threading
from itertools import pairwise

import torch
from hypothesis import event, given, settings
from hypothesis import strategies as st

import ordain
from oracles.concurrency import OWN, graphs_fail, interleavings, threads_race

two, uses = st.integers(0, 1), st.sampled_from(["write", "read"])
ORDER = st.one_of(
    st.tuples(st.sampled_from(["record", "wait"]), two, st.just(0)),
    two.map(lambda stream: ("wait_stream", stream, 1 - stream)),
    st.tuples(st.just("synchronize"), st.sampled_from([0, 1, None])),
)
SHARING = st.builds(
    lambda before, use, after: [*before, use, *after],
    st.lists(ORDER, max_size=2),
    st.tuples(uses, two, st.just(0)),
    st.lists(ORDER | st.tuples(uses, two, two), max_size=2),
)
OWNING = st.builds(
    lambda home, before, use, after, end: [("new", home), *before, use, *after, *end],
    two,
    st.lists(ORDER, max_size=1),
    st.tuples(uses, two, st.just(OWN)),
    st.lists(ORDER | st.tuples(st.just("record_stream"), two), max_size=1),
    st.sampled_from([[("del",)], []]),
)


@st.composite
def programs(draw, locks):
    """Two threads. Each has at most one section under the lock, or else one may wait for the other's flag."""
    kind = draw(st.sampled_from([SHARING, OWNING]))
    threads = [draw(kind) for _ in range(2)]
    for number, steps in enumerate(threads):
        start, stop = sorted(draw(st.integers(0, len(steps))) for _ in range(2))
        if locks:
            steps[start:stop] = [("acquire",), *steps[start:stop], ("release",)]
        elif number == 0:
            steps.insert(stop, ("set", 0))
        elif draw(st.booleans()):
            steps.insert(start, ("await", 0))
    return threads


def use(kind, tensor):
    """Neither allocates a result, which would be a block that the brute force does not know of."""
    if tensor is not None:
        tensor.zero_() if kind == "write" else tensor.expand(0, 1).mm(tensor.view(1, 1))


def judged(threads, timing):
    """The verdict when the threads run in just this order, kept by locks that a capture cannot see."""
    gates = {step: _thread.allocate_lock() for step in timing}
    for step in timing[1:]:
        gates[step].acquire()
    following = dict(pairwise(timing))

    def work(thread):
        for index, (kind, *rest) in enumerate(threads[thread]):
            gates[thread, index].acquire()
            try:
                perform(thread, kind, *rest)
            finally:
                if (thread, index) in following:
                    gates[following[thread, index]].release()

    def perform(thread, kind, first=None, second=None):
        match kind:
            case "read" | "write":
                with torch.cuda.stream(streams[first]):
                    use(kind, own.get(thread) if second == OWN else shared[second])
            case "new":
                with torch.cuda.stream(streams[first]):
                    own[thread] = torch.empty(1, device="cuda")
            case "del":
                del own[thread]
            case "record_stream":
                own[thread].record_stream(streams[first])
            case "record" | "wait":
                getattr(marker, kind)(streams[first])
            case "wait_stream":
                streams[first].wait_stream(streams[second])
            case "synchronize":
                (torch.cuda if first is None else streams[first]).synchronize()
            case "set" | "await":
                flag.set() if kind == "set" else flag.wait()
            case _:
                getattr(lock, kind)()

    with ordain.torch.capture() as trace:
        streams, own = [torch.cuda.default_stream(), torch.cuda.Stream()], {}
        shared, marker = [torch.ones(1, device="cuda") for _ in range(2)], streams[0].record_event()
        torch.cuda.synchronize()
        flag, lock = threading.Event(), threading.Lock()
        started = [threading.Thread(target=work, args=[thread]) for thread in range(2)]
        for thread in started:
            thread.start()
        for thread in started:
            thread.join()
    return ordain.check(trace, certify=False)


@settings(max_examples=80)
@given(programs(locks=False), st.data())
def test_threads(threads, data):
    timings = st.sampled_from(list(interleavings(threads)))
    first, second = (judged(threads, data.draw(timings)) for _ in range(2))
    event(first.status)
    assert first.status == second.status
    if first.status == "unknown":
        assert "may or may not find the record" in first.reason
    else:
        assert (first.status == "violated") == threads_race(threads)


@settings(max_examples=80)
@given(programs(locks=True), st.data())
def test_threads_with_a_lock(threads, data):
    verdict = judged(threads, data.draw(st.sampled_from(list(interleavings(threads)))))
    event(verdict.status)
    if not re.search("may not find the record|record is not ordered with wait", verdict.reason or ""):
        assert (verdict.status != "proved") == threads_race(threads)


variables, private = st.integers(0, 2), st.integers(1, 2)
ACCESS = st.tuples(uses, two, variables) | st.tuples(st.just("wait"), two)
MEMORY = st.tuples(st.sampled_from(["new", "new", "del"]), private)
GRAPH = st.lists(st.booleans().flatmap(lambda own: MEMORY if own else ACCESS), min_size=2, max_size=6)
REPLAY = st.tuples(st.just("replay"), two, two)
PROGRAM = st.lists(st.tuples(REPLAY, st.lists(ACCESS, max_size=2)), min_size=1, max_size=4).map(
    lambda turns: [step for replay, rest in turns for step in (replay, *rest)]
)


@settings(max_examples=120)
@given(st.tuples(GRAPH, GRAPH), st.booleans(), PROGRAM)
def test_graphs(bodies, shared_pool, program):
    def perform(lanes, kind, first, second=None):
        if kind in ("new", "del"):
            live.pop(first, None)
            if kind == "new":
                live[first] = torch.ones(1, device="cuda")
        elif kind == "wait":
            lanes[first].wait_stream(lanes[1 - first])
        else:
            with torch.cuda.stream(lanes[first]):
                graphs[second].replay() if kind == "replay" else use(kind, live.get(second))

    with ordain.torch.capture() as trace:
        live, graphs = {0: torch.ones(1, device="cuda")}, [torch.cuda.CUDAGraph() for _ in bodies]
        pool, side = torch.cuda.graph_pool_handle() if shared_pool else None, torch.cuda.Stream()
        for graph, body in zip(graphs, bodies):
            with torch.cuda.graph(graph, pool):
                for step in [("wait", 1), *body, ("wait", 0)]:
                    perform([torch.cuda.current_stream(), side], *step)
        for step in program:
            perform([torch.cuda.default_stream(), side], *step)
    status = ordain.check(trace, certify=False).status
    event(status)
    assert status == ("violated" if graphs_fail(bodies, shared_pool, program) else "proved")
