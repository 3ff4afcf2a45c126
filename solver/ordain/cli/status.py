"""Exit statuses, and the one that each way of failing gets. 1 only ever means `violated`."""

from __future__ import annotations

import errno
import json
import resource
import sys
import traceback

from ordain.model.errors import OUT_OF_MEMORY, is_out_of_memory
from ordain.model.verdict import Verdict
from ordain.model.version import __version__

EXIT = {"proved": 0, "violated": 1, "bad input": 2, "unknown": 3, "internal error": 4, "closed pipe": 141}

_FRAMES_SHOWN = 6
_OUTPUT_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO)


def undecided(reason: str) -> int:
    """Prints an `unknown` verdict, with nothing that needs more memory to load."""
    as_json = "--json" in sys.argv
    print(json.dumps(Verdict("unknown", reason=reason).to_json()) if as_json else f"unknown: {reason}")
    return EXIT["unknown"]


def failed(error: BaseException) -> int:
    """Reports an exception that nothing expected."""
    if is_out_of_memory(error):
        return undecided(OUT_OF_MEMORY)
    if isinstance(error, OSError) and not error.filename and error.errno in _OUTPUT_ERRORS:
        print(f"error: cannot write the result: {error.strerror}", file=sys.stderr)
        return EXIT["bad input"]
    frames = traceback.extract_tb(error.__traceback__)[-_FRAMES_SHOWN:]
    where = "".join(f"\n  in {frame.name}, {frame.filename}:{frame.lineno}" for frame in reversed(frames))
    return crashed(f"{error!r:.500}{where}", may_be_memory=isinstance(error, ImportError | SystemError))


def crashed(what: str, may_be_memory: bool) -> int:
    """Native code that cannot allocate tends to abort, or to exit, without saying why."""
    limits = (resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_DATA, resource.RLIMIT_AS))
    if may_be_memory and any(limit != resource.RLIM_INFINITY for limit in limits):
        return undecided(f"{OUT_OF_MEMORY}, it seems: under a memory limit, {what.splitlines()[0]}")
    request = f"This is a fault in Ordain {__version__}. Please report it, with the command and its input."
    print(f"internal error: {what}\n{request}", file=sys.stderr)
    return EXIT["internal error"]
