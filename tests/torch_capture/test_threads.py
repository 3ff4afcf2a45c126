"""CUDA work from several threads."""

import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

import ordain

EXAMPLES = Path(__file__).parents[2] / "examples" / "torch"
# `turn` and `go` force a timing by a lock that a capture cannot see.
START = """
import _thread, queue, threading, time; from concurrent import futures
x = torch.zeros(4, device="cuda"); torch.cuda.synchronize()
gate = _thread.allocate_lock(); gate.acquire(); turn, go = gate.acquire, gate.release
def together(*works):
    threads = [threading.Thread(target=work, name=work.__name__) for work in works]
    for thread in threads: thread.start()
    for thread in threads: thread.join()
"""


def in_both_timings(judge, setup, first, second, end=""):
    """The verdicts when all of one thread's lines run before the other's, and the other way round."""
    template = (
        "def first():\n    {}\n    {}\n    {}\ndef second():\n    {}\n    {}\n    {}\ntogether(first, second)"
    )
    turns = [("", first, "go()", "turn()", second, ""), ("turn()", first, "", "", second, "go()")]
    return [judge(START, setup, template.format(*lines), end) for lines in turns]


def statuses(verdicts):
    return [verdict.status for verdict in verdicts]


@pytest.mark.parametrize("name", ["loader_thread", "graph_static_buffers"])
@torch.enable_grad()  # one of them turns it off
def test_the_examples(name):
    for _ in range(5):
        faulty = ordain.torch.check_script(EXAMPLES / f"{name}_faulty.py", certify=False)
        assert {finding.rule for finding in faulty.findings} == {"race"}
        assert name != "loader_thread" or all(".record_stream(" in f.suggestion for f in faulty.findings)
        assert ordain.torch.check_script(EXAMPLES / f"{name}_fixed.py", certify=False).status == "proved"


HANDOVERS = [
    ("e = threading.Event()", "e.set()", "e.wait()"),
    ("e = threading.Event()", "e.set()", "while not e.is_set(): time.sleep(0.001)"),
    ("e = threading.Event(); e.set()", "e.clear()", "while e.is_set(): time.sleep(0.001)"),
    ("e = threading.Event(); e.set(); e.clear()", "e.set()", "e.wait()"),
    ("q = queue.Queue()", "q.put(None)", "q.get()"),
    ("q = queue.LifoQueue()", "q.put_nowait(1)", "q.get()"),
    ("q = queue.PriorityQueue()", "q.put(1)", "q.get()"),
    ("q = queue.SimpleQueue()", "q.put(1)", "q.get()"),
    ("q = queue.Queue(1); q.put(0)", "q.get()", "q.put(1)"),
    ("q = queue.Queue(); q.put(0); q.get()", "q.task_done()", "q.join()"),
    ("s = threading.Semaphore(0)", "s.release()", "s.acquire()"),
    ("s = threading.BoundedSemaphore(1); s.acquire()", "s.release()", "with s: pass"),
    ("s = threading.Lock(); s.acquire()", "s.release()", "s.acquire()"),
    ("b = threading.Barrier(2)", "b.wait()", "b.wait()"),
    ("f = futures.Future()", "f.set_result(0)", "f.result()"),
    ("f = torch.futures.Future()", "f.set_result(0)", "f.wait()"),
    ("f = futures.Future(); f.set_running_or_notify_cancel()", "f.set_result(0)", "futures.wait([f])"),
    ("f = futures.Future()", "f.set_result(0)", "list(futures.as_completed([f]))"),
    (
        "c, ready = threading.Condition(), []",
        "with c: ready.append(1); c.notify_all()",
        "with c: c.wait_for(lambda: ready)",
    ),
    (
        "c, ready = threading.Condition(threading.Lock()), []",
        "with c: ready.append(1); c.notify()",
        "with c: c.wait_for(lambda: ready)",
    ),
]


@pytest.mark.parametrize(("setup", "give", "take"), HANDOVERS)
def test_a_handover_orders_what_came_before_it(judge, setup, give, take):
    def status(first, second):
        lines = ["def first():", *first, "def second():", *second]
        text = "\n".join(line if line.startswith("def") else f"    {line}" for line in lines)
        return judge(START, setup, text, "together(second, first)").status

    assert status(["x.add_(1)", give], [take, "x.sum()"]) == "proved"
    assert status([give, "x.add_(1)", "go()"], [take, "turn()", "x.sum()"]) == "violated"
    assert status(["with side: x.add_(1)", give], [take, "x.sum()"]) == "violated"
    assert status(["with side: x.add_(1)", "side.synchronize()", give], [take, "x.sum()"]) == "proved"
    assert status(["with side: x.add_(1)", give], [take, "main.wait_stream(side); x.sum()"]) == "proved"


@pytest.mark.parametrize(
    ("setup", "first", "second", "status"),
    [
        ("e.set()", "e.clear(); x.add_(1); e.set()", "e.wait()", "violated"),
        ("e.set(); e.clear()", "x.add_(1); e.set(); e.clear(); e.set()", "e.wait()", "proved"),
        ("", "e.set(); e.clear(); x.add_(1); e.set()", "e.wait()", "violated"),
        ("", "q.put(0); q.get(); x.add_(1); q.task_done()", "q.join()", "violated"),
        ("q.put(0)", "q.get(); q.put(1); q.task_done(); q.get(); x.add_(1); q.task_done()", "q.join()",
         "proved"),
        ("q.put(0)", "q.get(); q.task_done(); q.put(1); q.get(); x.add_(1); q.task_done()", "q.join()",
         "violated"),
    ],
)  # fmt: skip
def test_a_wait_is_sure_only_of_what_it_cannot_return_without(judge, setup, first, second, status):
    lines = f"def first(): {first}; go()\ndef second(): turn(); {second}; x.sum()\ntogether(first, second)"
    assert judge(START, "e, q = threading.Event(), queue.Queue()", setup, lines).status == status


def test_start_and_join(judge):
    start = START, "t = threading.Thread(target=lambda: x.add_(1))"
    assert judge(*start, "x.sum(); t.start(); t.join(); x.sum()")
    assert judge(*start, "t.start()\nwhile t.is_alive(): time.sleep(0.001)", "x.sum()")
    assert judge(*start, "t.start(); time.sleep(0.05); x.sum(); t.join()").status == "violated"


def test_one_stream_does_not_order_two_threads(judge):
    for verdict in in_both_timings(judge, "", "x.add_(1)", "x.sum()"):
        (finding,) = verdict.findings
        assert {each.stream for each in finding.instances} == {"default in first", "default in second"}
        assert "as by a queue" in finding.suggestion and "wait_stream" not in finding.suggestion


@pytest.mark.parametrize(
    ("first", "second", "status"),
    [
        ("x[:2].add_(1)", "x[2:].add_(1)", "proved"),
        ("x.sum()", "with side: x.sum()", "proved"),
        ("x.add_(1); torch.cuda.synchronize()", "with side: x.sum()", "violated"),
        ("x.add_(1)", "torch.cuda.synchronize(); x.sum()", "violated"),
        ("x.add_(1)", "side.wait_stream(main)\n    with side: x.sum()", "violated"),
        ("x.add_(1); e.record()", "e.wait(side)\n    with side: x.sum()", "violated"),
        ("p.zero_()", "x.copy_(p, non_blocking=True)", "violated"),
        ("p.sum()", "x.copy_(p, non_blocking=True)", "proved"),
        ("(x + 1).sum()", "(x * 2).sum()", "proved"),
        ("(x + 1).sum()", "y = torch.empty_like(x)\n    with side: y.zero_()", "violated"),
        ("x + 1", "kept.append(x.new_empty(4)); side.wait_stream(main)\n    with side: kept[0].zero_()",
         "proved"),
        ("y = lent.pop()\n    with side: y.sum()\n    del y", "x + 1", "violated"),
        ("y = lent.pop(); y.record_stream(side)\n    with side: y.sum()\n    del y", "x + 1", "proved"),
        ("y = lent.pop()\n    with side: y.sum().item()\n    del y", "x + 1", "proved"),
        ("y = lent.pop()\n    with side: y.sum()\n    main.wait_stream(side); del y", "x + 1", "proved"),
        ("y = lent.pop()\n    with side: y.sum()\n    del y; main.wait_stream(side)", "x + 1", "violated"),
    ],
)  # fmt: skip
def test_the_verdict_is_that_of_every_timing(judge, first, second, status):
    setup = (
        "p, lent, kept = torch.ones(4).pin_memory(), [x + 1], []; e = main.record_event(); e.synchronize()"
    )
    assert statuses(in_both_timings(judge, setup, first, second)) == [status] * 2


def test_a_wait_that_may_come_before_the_only_record(judge):
    for verdict in in_both_timings(judge, "e = torch.cuda.Event()", "x.sum(); e.record()", "e.wait(side)"):
        assert [finding.rule for finding in verdict.findings] == ["unrecorded_wait"]


def test_a_record_that_may_replace_the_one_that_is_needed(judge):
    setup = "x.add_(1); e = main.record_event(); other = torch.cuda.Stream()"
    for verdict in in_both_timings(judge, setup, "e.record(other)", "e.wait(side)\n    with side: x.sum()"):
        assert verdict.status == "unknown" and "may or may not find the record" in verdict.reason


@pytest.mark.parametrize(
    ("use", "status"), [("y.sum().item()", "proved"), ("y.sum(); del y; side.synchronize()", "violated")]
)
def test_either_thread_may_be_the_last_to_drop_a_tensor(judge, use, status):
    setup = "mine = [x + 1]; yours = mine[:]; main.synchronize()"
    first = f"y = mine.pop()\n    with side: {use}\n    y = None"
    assert statuses(in_both_timings(judge, setup, first, "yours.pop(); x + 1"))[0] == status


@pytest.mark.parametrize("lock", ["Lock()", "RLock()", "Semaphore()"])
@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ("with lock: x.add_(1)", "with lock: x.add_(1)", ["proved"] * 2),
        ("with lock: x.add_(1)", "with lock, side: x.add_(1)", ["violated"] * 2),
        ("with lock: x.add_(1).sum().item()", "with lock, side: x.add_(1).sum().item()", ["proved"] * 2),
        ("with lock: e.wait(); x.add_(1); e.record()", "with lock, side: e.wait(); x.add_(1); e.record()",
         ["proved"] * 2),
        ("with lock: x.add_(1).sum().item()", "with lock, side: x.add_(1)", ["unknown", "violated"]),
        ("x.add_(1)\n    with lock: pass", "with lock: pass\n    x.add_(1)", ["unknown", "violated"]),
    ],
)  # fmt: skip
def test_a_lock_may_be_taken_in_either_order(judge, lock, first, second, expected):
    verdicts = in_both_timings(judge, f"lock, e = threading.{lock}, main.record_event()", first, second)
    assert statuses(verdicts) == expected
    assert any("take their locks" in text for text in verdicts[0].assumptions)
    assert expected[0] != "unknown" or "takes a lock later" in verdicts[0].reason


HANDING = """
box, lock = [], threading.Lock()
def first():
    y = x + 1
    with {0}: box.append(y)
def second():
    while True:
        with {0}:
            if box: return box.pop().sum()
        time.sleep(0.001)
together(first, second)
"""


def test_a_tensor_is_handed_over_under_a_lock_and_not_without(judge):
    assert judge(START, HANDING.format("lock"))
    verdict = judge(START, HANDING.format("torch.no_grad()"))
    assert verdict.status == "unknown" and "y reaches this thread" in verdict.reason


@pytest.mark.parametrize(
    ("workers", "lines", "status"),
    [
        (1, "for _ in range(3): pool.submit(x.add_, 1)", "proved"),
        (2, "pool.submit(lambda: (x.add_(1), go())); turn(); time.sleep(0.02); pool.submit(x.sum)",
         "violated"),
        (2, "for _ in range(3): pool.submit(x.add_, 1).result()", "proved"),
        (2, "list(pool.map(torch.Tensor.zero_, x.chunk(4))); x.sum()", "proved"),
        (2, "pool.submit(x.zero_).add_done_callback(lambda _: x.add_(1))", "proved"),
        (1, "pool.submit(x.add_, 1); time.sleep(0.02); x.sum()", "violated"),
    ],
)  # fmt: skip
def test_any_worker_may_run_a_task(judge, workers, lines, status):
    verdict = judge(START, f"with futures.ThreadPoolExecutor({workers}) as pool:\n    {lines}", "x.sum()")
    assert verdict.status == status


SERVING = """
own = threading.local()
def start(): own.stream, own.buffers = torch.cuda.Stream(), {{"in": torch.zeros(4).pin_memory()}}
def serve(request):
    if not hasattr(own, "stream"): start()
    with own.stream:
        own.buffers["in"].fill_(request); y = own.buffers["in"].cuda(non_blocking=True); {}
with futures.ThreadPoolExecutor(2, initializer={}) as pool:
    for request in range(4): pool.submit(serve, request); time.sleep(0.02)
"""


@pytest.mark.parametrize("initializer", ["start", "None"])
@pytest.mark.parametrize(
    ("end", "status"), [("y.cpu()", "proved"), ("y + 1", "violated"), ("x.add_(y).cpu()", "violated")]
)
def test_a_worker_has_its_thread_local_tensors_to_itself(judge, initializer, end, status):
    verdict = judge(START, SERVING.format(end, initializer))
    assert verdict.status == status
    assert any("threading.local" in text for text in verdict.assumptions)


def test_a_shared_tensor_in_a_thread_local_is_still_shared(judge):
    text = SERVING.format("y.cpu()", "start").replace("torch.zeros(4).pin_memory()", "p")
    assert judge(START, "p = torch.zeros(4).pin_memory()", text).status == "violated"


def test_a_pool_from_before_the_capture():
    with ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()
        with ordain.torch.capture() as trace:
            x = torch.ones(2, device="cuda")
            pool.submit(x.zero_).result()
            x.sum()
    assert ordain.check(trace)


@pytest.mark.parametrize(("wait", "status"), [("main.wait_stream(side)", "proved"), ("", "violated")])
def test_backward_from_another_thread_runs_on_the_streams_of_forward(judge, wait, status):
    verdict = judge(
        START,
        """
        class Twice(torch.autograd.Function):
            forward = staticmethod(lambda ctx, t: t * 2)
            backward = staticmethod(lambda ctx, g: (seen.append(torch.cuda.current_stream()), g * 2)[1])
        w, seen = nn.Parameter(x), []
        with side: loss = Twice.apply(w.sum())
        def train():
            with side: loss.backward()
        together(train); assert seen == [side]
        """,
        wait,
        "w.grad.sum()",
    )
    assert verdict.status == status


def test_threads_train_models_of_their_own_at_once(judge):
    assert judge(
        START,
        """
        def train():
            with torch.cuda.Stream():
                model = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 1)).cuda()
                optimizer = torch.optim.Adam(model.parameters())
                for _ in range(5): optimizer.zero_grad(); model(x).sum().backward(); optimizer.step()
        together(train, train, train)
        """,
    )


def test_threads_replay_one_graph(judge):
    setup = "g, lock = torch.cuda.CUDAGraph(), threading.Lock()\nwith torch.cuda.graph(g): y = x.sin().cos()"
    use = "with lock, {}: g.replay(); y.sum(){}"
    safe, racy = ([use.format(stream, end) for stream in ("main", "side")] for end in (".item()", ""))
    assert statuses(in_both_timings(judge, setup, *safe)) == ["proved"] * 2
    assert statuses(in_both_timings(judge, setup, *racy)) == ["violated"] * 2


def test_a_thread_without_cuda_work_leaves_the_trace_as_it_is():
    def lines(work):
        with ordain.torch.capture() as trace:
            work()
            torch.ones(2).pin_memory().to("cuda", non_blocking=True).sum().item()
        return list(trace)

    def idle():
        thread = threading.Thread(target=lambda: torch.ones(2).sum())
        thread.start()
        thread.join()

    first, second = map(lines, (int, idle))
    assert first == second


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
def test_a_thread_that_raises_is_named(judge):
    verdict = judge(START, "def broken(): 1 / 0", "together(broken)")
    assert verdict.status == "unknown" and "broken stopped early" in verdict.reason


def test_a_thread_that_is_left_behind(judge):
    late = "threading.Thread(target=lambda: (time.sleep(0.2), x.add_(1))).start(); x.sum()"
    assert judge(START, late).status == "violated"


@pytest.mark.parametrize("loop", ["while not ready: pass", "while len(ready) < 1: time.sleep(0.001)"])
def test_a_race_after_polling_a_variable_may_be_false(judge, loop):
    first, second = "def first(): x.add_(1); ready.append(1)", f"def second():\n    {loop}\n    "
    assert judge(START, "ready = []", first, second + "torch.ones_like(x)", "together(first, second)")
    verdict = judge(START, "ready = []", first, second + "x.sum()", "together(first, second)")
    assert verdict.status == "unknown" and "unless the loop at line" in verdict.reason


@pytest.mark.parametrize("free", ["inputs.clear()", "inputs[0].untyped_storage().resize_(0)"])
def test_a_free_that_may_come_before_a_replay(judge, free):
    setup = "g, inputs = torch.cuda.CUDAGraph(), [x + 1]\nwith torch.cuda.graph(g): y = inputs[0] * 2"
    assert statuses(in_both_timings(judge, setup, "g.replay()", free)) == ["unknown", "violated"]


def test_a_resize_that_may_come_before_a_use(judge):
    lines = "def first(): x.sum(); go()", "def second(): turn(); x.untyped_storage().resize_(0)"
    verdict = judge(START, *lines, "together(first, second)")
    assert verdict.status == "unknown" and "may free or resize x" in verdict.reason


def test_a_finished_thread_does_not_keep_its_tensors(judge):
    verdict = judge(
        START,
        """
        class Reader(threading.Thread):
            lock_class = threading.Lock
            def run(self):
                with self.lock_class(), side: self.y.sum()
        reader = Reader(); reader.y = x + 1; main.synchronize()
        reader.start(); reader.join(); del reader
        x + 1
        """,
    )
    assert "the freed memory of reader.y" in verdict.findings[0].message


def test_a_batch_is_kept_until_the_wait_although_its_maker_drops_it_last(judge):
    setup = "mine = [{'x': x + 1}]; yours = mine[:]; main.synchronize()"
    first = "batch = mine.pop()\n    with side: batch['x'].sum().item()\n    del batch"
    verdicts = in_both_timings(judge, setup, first, "yours.pop(); x + 1")
    assert statuses(verdicts) == ["proved"] * 2 and "list or dict" in verdicts[0].assumptions[-1]
