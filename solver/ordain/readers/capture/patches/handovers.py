"""The means by which one thread lets another go on: locks, queues, events, barriers and futures."""

from __future__ import annotations

import queue
import threading
import weakref
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, _base
from functools import partial
from typing import Any

from torch.futures import Future as _TorchFuture

from ordain.readers.capture.history import Entry, History, Knows, Permits
from ordain.readers.capture.patches.base import Patches, class_for
from ordain.readers.capture.pointers import caller
from ordain.readers.capture.threads.frames import blocked

# These guard their own state with locks, and what they hand over is followed at their methods.
_INTERNAL = (
    "threading.",
    "queue.",
    "concurrent.",
    "logging.",
    "importlib.",
    "multiprocessing.",
    "asyncio.",
    "torch.",
)


def _is_internal() -> bool:
    """Whether the lock or queue that is being made is such a one."""
    frame = caller()
    if frame.f_code is threading.Condition.__init__.__code__ and frame.f_back:
        frame = frame.f_back
    return (frame.f_globals.get("__name__", "") + ".").startswith(_INTERNAL)


def _is_pools() -> bool:
    """Whether a pool of threads is calling, to pick a worker. Its tasks are ordered whichever that is."""
    return caller().f_globals.get("__name__") == "concurrent.futures.thread"


class _Lock:
    def __init__(self, lock: Any, history: History) -> None:
        self._lock, self._history, self._permits = lock, history, Permits(1)
        self._depth = 0
        self.notified: Entry | None = None
        """The latest `notify` of its conditions. A thread that need not wait may have relied on it."""

    def acquire(self, *args: Any, **kwargs: Any) -> bool:
        if taken := blocked(self._lock.acquire, *args, **kwargs):
            self._taken(1)
        return taken

    def release(self) -> None:
        self._giving(1)
        self._lock.release()

    __enter__ = acquire

    def __exit__(self, *_: object) -> None:
        self.release()

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_lock"), name)

    def __reduce__(self) -> Any:
        return self._lock.__reduce__()

    def _taken(self, times: int) -> None:
        if not self._depth:
            self._history.receive(self.notified)
            self._history.acquired(self._permits)
        self._depth += times

    def _giving(self, times: int) -> None:
        if self._depth == times:
            self._history.releasing(self._permits)
        self._depth = max(self._depth - times, 0)


class _RLock(_Lock):
    """A condition that waits gives up all levels of it at once."""

    def _release_save(self) -> Any:
        depth = self._depth
        self._giving(depth)
        return self._lock._release_save(), depth

    def _acquire_restore(self, state: Any) -> None:
        self._lock._acquire_restore(state[0])
        self._taken(state[1])


class _Items:
    """The signals that go with the items of one queue."""

    def __init__(self) -> None:
        self._put: dict[int, deque[Entry | None]] = defaultdict(deque)
        self.got: deque[Entry | None] = deque()
        self._unfinished: dict[Any, deque[Entry | None]] = {}
        self.done: dict[Any, list[tuple[Entry | None, Entry | None]]] = defaultdict(list)
        """For each thread, the put and the `task_done` of each item that it has finished."""

    def put(self, item: Any, signal: Entry | None) -> None:
        self._put[id(item)].append(signal)

    def take(self, item: Any) -> Entry | None:
        """For an object that was put several times, the earliest put is the one that is sure."""
        signals = self._put.get(id(item))
        return signals.popleft() if signals else None

    def begin(self, thread: Any, put: Entry | None) -> None:
        self._unfinished.setdefault(thread, deque()).append(put)

    def finish(self, thread: Any, signal: Entry | None) -> None:
        """It is for the oldest item that this thread has got, or else that another has."""
        puts = self._unfinished.get(thread) or next(filter(None, list(self._unfinished.values())), None)
        self.done[thread].append((puts.popleft() if puts else None, signal))


def _joined(done: list[tuple[list[Any], int]], knows: Knows) -> Iterator[Entry | None]:
    """`Queue.join` waits only for the items that are sure to have been put, and for those that these add."""
    is_new = True
    while is_new:
        is_new = False
        for pairs, count in done:
            last = next((pairs[k][1] for k in reversed(range(count)) if any(map(knows, pairs[k]))), None)
            if not knows(last):
                is_new = True
                yield last


def _flipped(flips: list[Entry | None], count: int, knows: Knows) -> Iterator[Entry | None]:
    """An event is in the state that `count` changes gave it. That may be the last state that was known of."""
    known = next((k for k in range(count, 0, -1) if knows(flips[k - 1])), 0)
    if (count - known) % 2:
        yield flips[known]


class Handovers(Patches):
    def apply(self) -> None:
        self._history = self._device.timeline.history
        self._states: dict[Any, Any] = weakref.WeakKeyDictionary()  # type: ignore[assignment]
        self._locks()
        self._semaphores()
        self._queues()
        self._events()
        self._barriers()
        self._futures()

    def _state(self, owner: Any, make: Callable[[], Any]) -> Any:
        return self._states.get(owner) or self._states.setdefault(owner, make())

    def _locks(self) -> None:
        history = self._history

        def make(kind: type[_Lock], original: Any) -> Any:
            return original() if _is_internal() else kind(original(), history)

        def notify(original: Any, condition: Any, *args: Any, **kwargs: Any) -> None:
            original(condition, *args, **kwargs)
            if isinstance(condition._lock, _Lock):
                condition._lock.notified = history.signal()

        for name, kind in {"Lock": _Lock, "RLock": _RLock}.items():
            original = getattr(threading, name)
            stand_in = class_for(original, partial(make, kind, original), lambda value: type(value) is _Lock)
            self._set(threading, **{name: stand_in})
        self._wrap(threading.Condition, "notify", notify)

    def _semaphores(self) -> None:
        history = self._history

        def permits(semaphore: Any) -> Permits:
            return self._state(semaphore, lambda: Permits(semaphore._value))

        def acquire(original: Any, semaphore: Any, *args: Any, **kwargs: Any) -> bool:
            own = permits(semaphore)
            taken = original(semaphore, *args, **kwargs)
            if taken and not _is_pools():
                history.acquired(own)
            return taken

        def release(original: Any, semaphore: Any, n: int = 1) -> None:
            for _ in range(0 if _is_pools() else n):
                history.releasing(permits(semaphore))
            original(semaphore, n)

        for name in ("acquire", "__enter__"):
            self._wrap(threading.Semaphore, name, acquire)
        for kind in (threading.Semaphore, threading.BoundedSemaphore):
            self._wrap(kind, "release", release)

    def _queues(self) -> None:
        """`_put` and `_get` run under the queue's own lock."""
        history, simple = self._history, queue.SimpleQueue

        def put(original: Any, owner: Any, item: Any) -> None:
            items, room = self._state(owner, _Items), owner.maxsize - owner._qsize()
            if 0 < room <= len(items.got):
                history.receive(items.got[-room])  # the get without which it would still be full
            items.put(item, history.signal())
            original(owner, item)

        def get(original: Any, owner: Any) -> Any:
            item, items = original(owner), self._state(owner, _Items)
            history.receive(signal := items.take(item))
            items.begin(history.current.thread, signal)
            if owner.maxsize > 0:
                items.got.append(history.signal())
                if len(items.got) > owner.maxsize:
                    items.got.popleft()
            return item

        def task_done(original: Any, owner: Any) -> None:
            self._state(owner, _Items).finish(history.current.thread, history.signal())
            original(owner)

        def join(original: Any, owner: Any) -> None:
            original(owner)
            done = [(pairs, len(pairs)) for pairs in list(self._state(owner, _Items).done.values()) if pairs]
            history.infer(partial(_joined, done), [pairs[count - 1][1] for pairs, count in done])

        class SimpleQueue(simple):  # type: ignore[misc, valid-type]
            def __new__(cls, *_: Any, **__: Any) -> Any:
                if _is_pools():
                    return simple()
                made = super().__new__(cls)
                made._items = _Items()
                return made

            def put(self, item: Any, block: bool = True, timeout: float | None = None) -> None:
                self._items.put(item, history.signal())
                super().put(item)

            def get(self, block: bool = True, timeout: float | None = None) -> Any:
                item = blocked(super().get, block, timeout)
                history.receive(self._items.take(item))
                return item

            put_nowait = put

            def get_nowait(self) -> Any:
                return self.get(False)

        for kind in (queue.Queue, queue.LifoQueue, queue.PriorityQueue):
            self._wrap(kind, "_put", put)
            self._wrap(kind, "_get", get)
        self._wrap(queue.Queue, "task_done", task_done)
        self._wrap(queue.Queue, "join", join)
        self._set(queue, SimpleQueue=SimpleQueue)

    def _events(self) -> None:
        """An event's changes are kept in order, so it is set after an odd number of them."""
        history = self._history

        def flips(event: Any) -> list[Entry | None]:
            return self._states.setdefault(event, [None] * event._flag)

        def change(to: bool, original: Any, event: Any) -> None:
            changes, signal = flips(event), history.signal()
            if len(changes) % 2 != to:
                changes.append(signal)
            original(event)

        def ask(original: Any, event: Any, *args: Any, **kwargs: Any) -> bool:
            is_set = original(event, *args, **kwargs)
            count = len(changes := flips(event))
            count -= count % 2 != is_set  # it has changed again since
            if count > 0:
                history.infer(partial(_flipped, changes, count), [changes[count - 1]])
            return is_set

        self._wrap(threading.Event, "set", partial(change, True))
        self._wrap(threading.Event, "clear", partial(change, False))
        for name in ("wait", "is_set"):
            self._wrap(threading.Event, name, ask)

    def _barriers(self) -> None:
        """The last to arrive calls `_release`, which runs the barrier's action."""
        history = self._history

        def state(barrier: Any) -> dict[str, Any]:
            return self._state(barrier, lambda: {"arrived": [], "passed": None})

        def enter(original: Any, barrier: Any) -> None:
            original(barrier)
            if not barrier._count:
                state(barrier)["arrived"] = []
            state(barrier)["arrived"].append(history.signal())

        def release(original: Any, barrier: Any) -> None:
            for signal in state(barrier)["arrived"]:
                history.receive(signal)
            original(barrier)
            state(barrier)["passed"] = history.signal()

        def wait(original: Any, barrier: Any, timeout: Any) -> None:
            original(barrier, timeout)
            history.receive(state(barrier)["passed"])

        for name, wrapper in {"_enter": enter, "_release": release, "_wait": wait}.items():
            self._wrap(threading.Barrier, name, wrapper)  # type: ignore[arg-type]

    def _futures(self) -> None:
        history = self._history

        def finish(original: Any, future: Any, *args: Any, **kwargs: Any) -> None:
            self._states.setdefault(future, history.signal())
            original(future, *args, **kwargs)

        def seen(future: Any) -> Any:
            history.receive(self._states.get(future))
            return future

        def result(original: Any, future: Any, *args: Any, **kwargs: Any) -> Any:
            try:
                return original(future, *args, **kwargs)
            finally:
                if future._state == _base.FINISHED:
                    seen(future)

        def done(original: Any, future: Any) -> bool:
            return original(future) and seen(future) is future

        def add_callback(original: Any, future: Any, fn: Any) -> None:
            added = history.signal()

            def callback(future: Any) -> None:
                history.receive(added)
                fn(seen(future))

            original(future, callback)

        def waited(original: Any, finished: Any, others: Any) -> Any:
            return original(set(map(seen, finished)), others)

        def completed(original: Any, *args: Any, **kwargs: Any) -> Iterator[Any]:
            return map(seen, original(*args, **kwargs))

        wrappers: dict[str, Any] = {"set_result": finish, "set_exception": finish, "done": done}
        wrappers |= {"result": result, "exception": result, "add_done_callback": add_callback}
        for name, wrapper in wrappers.items():
            self._wrap(Future, name, wrapper)
        for name in ("set_result", "set_exception"):
            self._wrap(_TorchFuture, name, finish)
        for name in ("wait", "value"):
            self._wrap(_TorchFuture, name, lambda original, future: (original(future), seen(future))[0])
        self._wrap(_TorchFuture, "done", done)
        self._wrap(_base, "DoneAndNotDoneFutures", waited)
        self._wrap(_base, "_yield_finished_futures", completed)
