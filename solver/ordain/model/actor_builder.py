"""The lines of a trace that are about barriers, groups and messages."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any

from ordain.model import trace as t
from ordain.model.errors import nearest
from ordain.model.sync import EVERY_MEMBER, Action, Sync
from ordain.model.trace import HOST, Box, Named, Place, Site
from ordain.model.trace_builder import TraceBuilder


class ActorBuilder(TraceBuilder):
    """`name` is what findings call a step."""

    def barrier(self, name: str, count: int = 1, meta: Any = None) -> None:
        if count < 1:
            self._fail(f"a barrier's count is at least 1, not {count}")
        if self.barriers.setdefault(name, count) != count:
            self._fail(f"the barrier {name!r} already has the count {self.barriers[name]}")
        self._aside(kind="barrier", name=name, count=count, meta=meta)

    def group(self, name: str, ordered: bool = False, meta: Any = None) -> None:
        if self.groups.setdefault(name, ordered) != ordered:
            self._fail(f"the group {name!r} is already {'not ' * ordered}ordered")
        self._aside(kind="group", name=name, ordered=ordered, meta=meta)

    def check_asynchronous(
        self, stream: str, group: str | None, signals: str | None = None, nbytes: int = 1
    ) -> None:
        if group is not None and signals is not None:
            self._fail("an op takes a group or signals a barrier, and not both")
        if stream != HOST and (group, signals) != (None, None):
            self._fail("only an actor's own thread uses groups or signals; leave the stream out")
        if nbytes < 1:
            self._fail(f"a copy delivers at least 1 byte, not {nbytes}")
        for name, declared, what in ((group, self.groups, "group"), (signals, self.barriers, "barrier")):
            if name is not None and name not in declared:
                self._fail(f"there is no {what} {name!r}{nearest(name, declared) or '; declare it first'}")

    def runs_in(self, group: str | None, signals: str | None = None, nbytes: int = 1) -> None:
        """Makes the last op asynchronous."""
        sync: Sync[str] = Sync("", group=group) if signals is None else Sync("signal", signals, (0, -nbytes))
        self.syncs[self.count - 1] = sync

    def arrive(
        self, stream: str, barrier: str, count: int = 1, expect: int = 0, name: str = "arrive", **rest: Any
    ) -> None:
        self.check_asynchronous(HOST, None, barrier)
        if min(count, expect) < 0:
            self._fail("an arrival's count and bytes cannot be negative")
        self._sync(name, stream, Sync("arrive", barrier, (count, expect)), **rest)

    def wait_for_phase(
        self,
        stream: str,
        barrier: str,
        parity: int | None = None,
        phase: int | None = None,
        name: str = "wait",
        **rest: Any,
    ) -> None:
        self.check_asynchronous(HOST, None, barrier)
        if (parity is None) == (phase is None) or parity not in (None, 0, 1):
            self._fail("a wait on a barrier takes a parity of 0 or 1, or else a phase")
        sync: Sync[str] = (
            Sync("phase", barrier, (phase,)) if parity is None else Sync("parity", barrier, (parity,))
        )
        self._sync(name, stream, sync, **rest)

    def commit(self, group: str, name: str = "commit", **rest: Any) -> None:
        self.check_asynchronous(HOST, group)
        self._sync(name, HOST, Sync("commit", group=group), **rest)

    def wait_for_group(
        self,
        group: str,
        pending: int | None = None,
        members: int | None = None,
        name: str = "wait",
        **rest: Any,
    ) -> None:
        self.check_asynchronous(HOST, group)
        if None not in (pending, members) or (pending or members or 0) < 0:
            self._fail('a wait on a group takes "pending", "members" or neither, and no negative number')
        left = EVERY_MEMBER if pending is None else pending
        action: Action = "pending" if members is None else "members"
        self._sync(name, HOST, Sync(action, None, (left if members is None else members,), group), **rest)

    def message(
        self,
        action: Any,
        name: str,
        stream: str,
        peer: str,
        places: Sequence[Place | Named],
        tag: int | str = 0,
        group: str | None = None,
        communicator: str = "",
        **rest: Any,
    ) -> None:
        """A "send" or a "recv"."""
        self._check_call(stream, group)
        reads, writes = (places, ()) if action == "send" else ((), places)
        self.op(name, stream, reads, writes, **rest)
        self.syncs[self.count - 1] = Sync(action, peer, (name, tag, self._cells(places)), group, communicator)

    def collective(
        self,
        name: str,
        stream: str,
        among: Iterable[str],
        reads: Sequence[Place | Named] = (),
        writes: Sequence[Place | Named] = (),
        tag: int | str = 0,
        group: str | None = None,
        communicator: str = "",
        **rest: Any,
    ) -> None:
        self._check_call(stream, group)
        if self.actor not in (team := tuple(sorted(set(among)))):
            self._fail(f"{self.actor!r} calls {name!r}, and is not in its team")
        self.op(name, stream, reads, writes, **rest)
        values = (name, tag, self._cells(reads), self._cells(writes))
        self.syncs[self.count - 1] = Sync("collective", team, values, group, communicator)

    def _check_call(self, stream: str, group: str | None) -> None:
        if not self.actor:
            self._fail('a send, a receive or a collective needs an "actor"')
        self.check_asynchronous(stream, group)

    def _sync(
        self, name: str, stream: str, sync: Sync[str], site: Site | None = None, meta: Any = None
    ) -> None:
        self._step(t.OP, name, stream, None, site, meta)
        self.syncs[self.count - 1] = sync

    def _cells(self, places: Iterable[Place | Named]) -> int | None:
        total = 0
        for place in (given.place if isinstance(given, Named) else given for given in places):
            if isinstance(place, str) and place not in self._shapes:
                return None
            if isinstance(place, Box):
                total += math.prod(high - low for low, high in zip(place.lower, place.upper))
            else:
                total += math.prod(self._shapes[place] if isinstance(place, str) else place.shape)
        return total
