"""The start and end of threads, and of the tasks of a pool."""

from __future__ import annotations

import _thread
import threading
import weakref
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from concurrent.futures import thread as pools
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from ordain.readers.capture.dispatch import Operators, is_on_stack
from ordain.readers.capture.faults import forward, summary
from ordain.readers.capture.functions import intercepting
from ordain.readers.capture.history import Entry, Thread
from ordain.readers.capture.memory import tensors
from ordain.readers.capture.patches.base import Patches
from ordain.readers.capture.threads.frames import held_tensors, tensors_within

_UNSEEN: tuple[Any, ...] = (None, None, None, 0)  # for a task that was submitted before the capture


class Threads(Patches):
    def apply(self) -> None:
        self._history = self._device.timeline.history
        self._ends: dict[threading.Thread, list[Entry | None]] = weakref.WeakKeyDictionary()  # type: ignore[assignment]
        """The last signal of each thread, and of each task that it ran."""
        self._undo.callback(setattr, self._history, "closed", True)
        self._threads()
        self._tasks()
        self._locals()
        self._autograd()
        block = self._device.memory.block
        self._device.timeline.held = lambda: filter(None, map(block, held_tensors()))

    def _threads(self) -> None:
        history = self._history

        def start(original: Any, thread: threading.Thread) -> None:
            pins = getattr(thread, "_target", None) is torch.utils.data._utils.pin_memory._pin_memory_loop
            followed = self._followed(thread.run, Thread(thread.name, pins=pins))

            def run() -> None:
                del thread.run  # this cycle would keep the thread's tensors alive
                followed()

            thread.run = run  # type: ignore[method-assign]
            original(thread)

        def start_bare(original: Any, work: Any, *args: Any) -> Any:
            return original(self._followed(work, Thread("a thread")), *args)

        def ask(original: Any, thread: threading.Thread, *args: Any, **kwargs: Any) -> Any:
            answer = original(thread, *args, **kwargs)
            if not answer and not is_alive(thread):
                for end in self._ends.get(thread, ()):
                    history.receive(end)
            return answer

        is_alive = threading.Thread.is_alive
        self._wrap(threading.Thread, "start", start)
        self._wrap(_thread, "start_new_thread", start_bare)
        for name in ("join", "is_alive"):
            self._wrap(threading.Thread, name, ask)

    def _followed(self, work: Callable[..., Any], thread: Thread) -> Callable[..., Any]:
        timeline, history = self._device.timeline, self._history
        timeline.expect_threads()
        started = history.signal()

        def run(*args: Any, **kwargs: Any) -> Any:
            with self._as(thread if started else None, started):
                try:
                    return forward(work, *args, **kwargs)
                except Exception as error:
                    timeline.doubt(f"the thread {thread.name} stopped early with {summary(error)}")
                    raise

        return run

    def _locals(self) -> None:
        """What a task reads from a `threading.local` is kept by its worker."""
        history, block = self._history, self._device.memory.block
        seen: dict[Thread, set[int]] = weakref.WeakKeyDictionary()  # type: ignore[assignment]

        class Local(threading.local):
            def __getattribute__(self, name: str) -> Any:
                value, task = super().__getattribute__(name), history.current.thread
                if task and task.worker and id(value) not in seen.setdefault(task, set()):
                    seen[task].add(id(value))
                    task.worker.kept.update(filter(None, map(block, tensors_within([value]))))
                return value

        self._set(threading, local=Local)

    def _tasks(self) -> None:
        """Only a pool of one worker runs its tasks in a sure order."""
        timeline, history = self._device.timeline, self._history
        workers: dict[Any, Thread] = weakref.WeakKeyDictionary()  # type: ignore[assignment]
        submitting = threading.local()

        def submit(original: Any, pool: Any, /, *args: Any, **kwargs: Any) -> Any:
            timeline.expect_threads()
            task = Thread(f"a task of {pool._thread_name_prefix}")
            if pool._max_workers == 1:
                task = workers.setdefault(pool, task)
            submitting.task = task, history.signal(), getattr(pool, "_initializer", None), pool._max_workers
            return original(pool, *args, **kwargs)

        def make(original: Any, item: Any, *args: Any) -> None:
            original(item, *args)
            item._ordain = vars(submitting).pop("task", _UNSEEN)

        def run(original: Any, item: Any, *args: Any) -> None:
            task, submitted, initializer, count = getattr(item, "_ordain", _UNSEEN)
            worker = history.current.thread if count > 1 else None
            if worker:
                task.worker = worker
            with self._as(task if submitted else None, submitted, history.signal() if initializer else None):
                original(item, *args)

        self._wrap(ThreadPoolExecutor, "submit", submit)
        self._wrap(pools._WorkItem, "__init__", make)
        self._wrap(pools._WorkItem, "run", run)

    @contextmanager
    def _as(self, thread: Thread | None, *signals: Entry | None) -> Iterator[None]:
        """Puts the modes on this thread. `with mode:` would also set flags that all threads share."""
        device, history = self._device, self._history
        with ExitStack() as undo:
            undo.enter_context(intercepting(device))
            if not is_on_stack(device):
                torch._C._push_on_torch_dispatch_stack(Operators(device))
                undo.callback(torch._C._pop_torch_dispatch_stack, None)
            undo.callback(setattr, history.current, "thread", history.current.thread)
            history.current.thread = thread
            for signal in signals:
                history.receive(signal)
            try:
                yield
            finally:
                if threading.get_ident() in threading._active:  # type: ignore[attr-defined]
                    self._ends.setdefault(threading.current_thread(), []).append(history.signal())

    def _autograd(self) -> None:
        """Each thread numbers its own nodes, so a node is given its stream before another can see it."""
        device, original = self._device, torch.autograd.Function.apply.__func__

        def apply(cls: type, /, *args: Any, **kwargs: Any) -> Any:
            result = original(cls, *args, **kwargs)
            if self._history.entries is not None:
                device.backward.note(tensor.grad_fn for tensor in tensors(result))
            return result

        self._set(torch.autograd.Function, apply=classmethod(apply))
