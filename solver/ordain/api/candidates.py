"""Judging many candidates, here or on an executor, so that no candidate's failure loses another's verdict."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from concurrent.futures import BrokenExecutor, CancelledError, Executor
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial

from ordain.analyses.legal.checker import Candidate, LegalityChecker
from ordain.analyses.legal.verdicts import LoopVerdict, as_loop_verdict
from ordain.api.limits import limited, limited_verdict, timed_out
from ordain.model import progress
from ordain.model.errors import InputError, UndecidedError
from ordain.model.verdict import Finding, Verdict

_TASKS = 32
_LONGEST_TASK = 128

_Judge = Callable[[Candidate], Verdict]


class _Unexplained(LoopVerdict):
    """A `violated` whose findings and repair are worked out when one of them is first read."""

    _explain: Callable[[], Verdict]

    @staticmethod
    def _of(outline: Verdict, explain: Callable[[], Verdict]) -> _Unexplained:
        lazy = object.__new__(_Unexplained)
        vars(lazy).update(vars(outline), _explain=explain)
        del vars(lazy)["findings"]
        return lazy

    @cached_property
    def _explained(self) -> LoopVerdict:
        return as_loop_verdict(self._explain())

    @cached_property
    def findings(self) -> tuple[Finding, ...]:
        return self._explained.findings

    @cached_property
    def repair(self) -> str | None:
        return self._explained.repair

    def __repr__(self) -> str:
        return f"LoopVerdict(status={self.status!r}, findings=..., file={self.file!r}, name={self.name!r})"


def judge_all(
    checker: LegalityChecker,
    candidates: Sequence[Candidate | InputError],
    executor: Executor | None,
    witnesses: bool,
    certify: bool,
    timeout: float | None,
) -> list[LoopVerdict]:
    if timeout is not None and not timeout > 0:
        raise InputError(f"a timeout is a positive number of seconds, not {timeout}")
    judge: _Judge = partial(checker.verdict, certify=certify) if witnesses else checker.outline
    sound = [candidate for candidate in candidates if not isinstance(candidate, InputError)]
    size = min(_LONGEST_TASK, len(sound) // _TASKS + 1) if executor else _LONGEST_TASK
    batches = [sound[start : start + size] for start in range(0, len(sound), size)]
    if executor:
        answers = iter(_on_executor(executor, judge, batches, timeout))
    else:
        answers = (verdict for batch in batches for verdict in _judge_batch(judge, batch, timeout))
    verdicts = []
    for candidate in candidates:
        if isinstance(candidate, InputError):
            verdict = _failed(candidate)
        elif (verdict := next(answers)).status == "violated" and not verdict.findings:
            explain = partial(limited_verdict, partial(checker.verdict, candidate), timeout)
            verdict = _Unexplained._of(verdict, explain)
        verdicts.append(as_loop_verdict(verdict))
    return verdicts


def _on_executor(
    executor: Executor, judge: _Judge, batches: Sequence[Sequence[Candidate]], timeout: float | None
) -> list[Verdict]:
    """A worker that dies fails every task of some executors. What they lose is judged again in a
    child of this process, where a candidate that kills its judge takes no other along."""
    futures = []
    verdicts: list[Verdict] = []
    try:
        with suppress(BrokenExecutor):
            for batch in batches:
                futures.append(executor.submit(_judge_batch, judge, batch, timeout, True))
        for k, batch in enumerate(batches):
            answers = None
            with suppress(Exception, CancelledError):
                answers = futures[k].result() if k < len(futures) else None
            verdicts += answers or _judge_batch(judge, batch, timeout or math.inf)
    finally:
        for future in futures:
            future.cancel()
    return verdicts


def _judge_batch(
    judge: _Judge, batch: Sequence[Candidate], timeout: float | None, remote: bool = False
) -> list[Verdict]:
    """Under a limit, one child judges as many as it can; the one that it was stopped in starts the next."""

    def work(rest: Sequence[Candidate]) -> list[Verdict]:
        done = []
        for candidate in rest:
            verdict = _judge_one(judge, candidate)
            done.append(replace(verdict, subject=None) if remote or timeout else verdict)
            if timeout:
                progress.publish(done)
        return done

    verdicts: list[Verdict] = []
    stride = len(batch)
    while rest := batch[len(verdicts) :][:stride]:
        try:
            verdicts += limited(partial(work, rest), timeout, lambda done: done or [timed_out(None, timeout)])
        except UndecidedError as error:  # the child died
            verdicts += [_failed(error)] * (stride == 1)
            stride = 1
    return verdicts


def _judge_one(judge: _Judge, candidate: Candidate) -> Verdict:
    try:
        with progress.watching(on_partial=None):
            return judge(candidate)
    except Exception as error:
        return _failed(error)


def _failed(error: Exception) -> Verdict:
    if isinstance(error, UndecidedError):
        return Verdict("unknown", reason=str(error))
    message = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
    return Verdict("unknown", reason=message, error=message)
