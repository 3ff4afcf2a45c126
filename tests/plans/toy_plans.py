"""A kind of description that is quick to plan, and a process that keeps writing such plans."""

import resource
import signal
import sys
from dataclasses import dataclass

from ordain.plans import keys
from ordain.plans.repository import PlanRepository


@dataclass(frozen=True)
class Tiling:
    extent: int
    padding: int = 0


def tile(tiling):
    return {"tiles": (tiling.extent + 7) // 8, "filler": str(tiling.extent % 10) * tiling.padding}


def repository(path=None, planner=tile, **options):
    made = PlanRepository(path, **options)
    made.register(Tiling, planner)
    return made


def write(path, start, stop, padding, file_limit=None):
    """Prints each extent once its plan is made, and at last how many of them this process built."""
    if file_limit:
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (int(file_limit),) * 2)
    keys._code = bytes
    plans = repository(path)
    for extent in range(int(start), int(stop)):
        with plans.create(tiling := Tiling(extent, int(padding))) as handle:
            assert handle.plan == tile(tiling)
        print(extent, flush=True)
    print(plans.stats().builds)


if __name__ == "__main__":
    from plans.toy_plans import write as write_under_the_tests_names

    write_under_the_tests_names(*sys.argv[1:])
