"""What a step does to a barrier, a group or another actor."""

from __future__ import annotations

from typing import Any, Generic, Literal, NamedTuple, TypeVar

Action = Literal[
    "", "arrive", "signal", "parity", "phase", "commit", "pending", "members", "send", "recv", "collective"
]
CONTRIBUTIONS, BARRIER_WAITS, CALLS = (
    ("arrive", "signal"),
    ("parity", "phase"),
    ("send", "recv", "collective"),
)
EVERY_MEMBER = -1

_Name = TypeVar("_Name")


class Sync(NamedTuple, Generic[_Name]):
    """A program has a Place for each name and a term for each value; a trace has texts and integers.

    | action       | target    | values                                         |
    | ""           |           | none: an op that only runs in a group          |
    | arrive       | barrier   | arrivals, bytes expected                       |
    | signal       | barrier   | 0, and the bytes delivered as a negative number |
    | parity, phase| barrier   | that, for a wait                               |
    | commit       |           | none                                           |
    | pending      |           | the batches that a wait leaves, or EVERY_MEMBER |
    | members      |           | how many of the group's first members it awaits |
    | send, recv   | the peer  | name, tag, number of cells                     |
    | collective   | the team  | name, tag, cells read, cells written           |

    An arrival in an ordered group happens once the members before it have ended.
    A trace's team is a sorted tuple of actors, and a number of cells is None where it is not known.
    A program's team has the first, the last and the step for each axis of an array of actors.
    """

    action: Action
    target: Any = None
    values: tuple[Any, ...] = ()
    group: _Name | None = None
    communicator: str = ""
    """Only calls on the same one meet."""

    @property
    def is_asynchronous(self) -> bool:
        return self.action == "signal" or (self.group is not None and self.action in ("", "arrive", *CALLS))
