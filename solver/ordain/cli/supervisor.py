"""The `ordain` program runs in a child process, so that no crash of native code can pass for a verdict.

A library that cannot allocate may call `exit(1)`, and so may a captured script. The child therefore
sends the status that it means through a pipe, and one that ends without doing so has failed.
"""

from __future__ import annotations

import os
import signal
import sys
from contextlib import suppress
from typing import NoReturn

from ordain.cli import budget, status
from ordain.model.errors import OUT_OF_MEMORY
from ordain.model.threads import end_with_parent

_PASSED_ON = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)


def main() -> NoReturn:
    receiver, sender = os.pipe()
    if not (child := os.fork()):
        os.close(receiver)
        _work(sender)
    os.close(sender)
    os.set_blocking(receiver, False)  # a process that a script left behind may hold the other end
    for number in _PASSED_ON:
        signal.signal(number, lambda received, _: os.kill(child, received))
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if -code in _PASSED_ON:
        signal.signal(-code, signal.SIG_DFL)
        signal.raise_signal(-code)
    with suppress(BlockingIOError):
        if meant := os.read(receiver, 1):
            sys.exit(meant[0])
    if -code == signal.SIGPROF:
        sys.exit(
            status.undecided(f"no answer in {budget.SECONDS} s of CPU time a file; --timeout allows more")
        )
    if -code == signal.SIGKILL:
        sys.exit(status.undecided(f"{OUT_OF_MEMORY}, or was killed from outside"))
    how = f"by {signal.Signals(-code).name}" if code < 0 else f"with status {code}"
    sys.exit(status.crashed(f"the process ended {how} before it had an answer", may_be_memory=True))


def _work(sender: int) -> NoReturn:
    end_with_parent()
    own = os.getpid()
    try:
        from ordain.cli.app import run

        code = run()
    except Exception as error:
        code = status.failed(error)
    if os.getpid() == own:  # a captured script may have forked
        os.write(sender, bytes([code]))
    sys.exit(code)
