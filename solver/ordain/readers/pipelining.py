"""The action tables of `torch.distributed.pipelining`, as traces with an actor for each rank."""

from __future__ import annotations

import csv
import io
import os
import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, NoReturn

from ordain.model import progress
from ordain.model.actor_builder import ActorBuilder
from ordain.model.errors import InputError, Position
from ordain.model.files import PathLike, read_text
from ordain.model.sync import Sync
from ordain.model.trace import HOST, TraceData

TRANSPORTS = ("none", "pair", "rank")
_ACTION = re.compile(
    r"([0-9]{1,9})(?:(F|I|B|W|SEND_F|RECV_F|SEND_B|RECV_B)([0-9]{1,9})|(UNSHARD|RESHARD|REDUCE_GRAD))"
)
_OVERLAP = re.compile(r"\((.*)\)OVERLAP_F_B")
_TOWARDS = {"SEND_F": 1, "RECV_F": -1, "SEND_B": -1, "RECV_B": 1}
_SERIALISED = {
    "none": "the transport runs all sends and receives side by side",
    "pair": "the transport runs the sends and receives of each pair of ranks in turn",
    "rank": "the transport runs all the sends and receives of a rank in turn",
}
_LOWERED = "the table has no sends or receives; each pair is taken to be issued when its data is computed"
_SHARDED = "the ranks outside the table take part in each UNSHARD and REDUCE_GRAD"


class Action(NamedTuple):
    stage: int
    kind: str
    microbatch: int | None = None

    def of(self, kind: str) -> Action:
        return Action(self.stage, kind, self.microbatch)

    def __str__(self) -> str:
        return f"{self.stage}{self.kind}{'' if self.microbatch is None else self.microbatch}"


@progress.without_collection()
def read_table(path: PathLike, transport: str = "pair") -> TraceData:
    file = os.fspath(path)
    rows = csv.reader(io.StringIO(read_text(path).rstrip()))
    try:
        return _Table([(rows.line_num, row) for row in rows], file).trace(transport)
    except csv.Error as error:
        raise InputError(f"this is not CSV: {error}", Position(file, rows.line_num)) from None


def trace_of_schedule(schedule: Any, transport: str = "pair") -> TraceData:
    """A rank's row counts as the line one past its number."""
    order = getattr(schedule, "pipeline_order_with_comms", None) or schedule.pipeline_order
    if not order or sorted(order) != list(range(len(order))):
        raise InputError(f"this {type(schedule).__name__} has no table of actions for each rank")
    rows = [
        (rank + 1, [str(action) for action in order[rank] if action is not None]) for rank in sorted(order)
    ]
    return _Table(rows, "").trace(transport, type(schedule).__name__)


class _Table:
    def __init__(self, rows: Sequence[tuple[int, Sequence[str]]], file: str) -> None:
        self._file, self._lines = file, [line for line, _ in rows]
        self._rows = [list(self._actions(rank, cells)) for rank, (_, cells) in enumerate(rows)]
        self._home: dict[int, int] = {}
        for rank, row in enumerate(self._rows):
            if not row:
                self._fail(rank, "this rank has no actions")
            for stage in {action.stage for action in row}:
                if self._home.setdefault(stage, rank) != rank:
                    self._fail(rank, f"stage {stage} is on rank {self._home[stage]} already")
        if not self._rows:
            raise InputError("this table has no rows", Position(file, 1))
        self._check_whole()

    def _fail(self, rank: int, message: str) -> NoReturn:
        raise InputError(
            f"rank {rank}: {message}", Position(self._file, self._lines[rank]) if self._file else None
        )

    def _actions(self, rank: int, cells: Iterable[str]) -> Iterator[Action]:
        for column, cell in enumerate(map(str.strip, cells), 1):
            both = _OVERLAP.fullmatch(cell)
            for text in both[1].split(";") if both else [cell] * bool(cell):
                if not (found := _ACTION.fullmatch(text.strip())):
                    self._fail(
                        rank, f"{cell[:40]!r}, in column {column}, is no action such as 0F1 or 1RECV_B0"
                    )
                yield Action(int(found[1]), found[2] or found[4], int(found[3]) if found[3] else None)

    def _check_whole(self) -> None:
        """A table that is cut off must not pass for a short one."""
        counts = Counter(action for row in self._rows for action in row if action.microbatch is not None)
        for action, count in counts.items():
            rank, peer = self._home[action.stage], action.stage + _TOWARDS.get(action.kind, 0)
            if count > 1 or (action.kind in "IW" and action.of("B") in counts):
                self._fail(rank, f"{action} is done twice")
            if peer not in self._home:
                self._fail(rank, f"{action} needs stage {peer}, which no rank has; is the table cut off?")
            if action.kind in _TOWARDS and self._home[peer] == rank:
                self._fail(rank, f"{action} is between two stages of one rank")
        self._microbatches = 1 + max((action.microbatch or 0 for action in counts), default=0)
        trains = any(action.kind in ("B", "I", "W") for action in counts)
        for stage in range(max(self._home) + 1):
            for m in range(self._microbatches):
                for kind in "FIW" if trains and (stage, "B", m) not in counts else "F":
                    if (stage, kind, m) not in counts:
                        kind = "B" if kind == "I" and (stage, "W", m) not in counts else kind
                        self._fail(
                            self._home.get(stage, 0), f"{stage}{kind}{m} is missing; is the table cut off?"
                        )

    def trace(self, transport: str, name: str = "") -> TraceData:
        if transport not in TRANSPORTS:
            raise InputError(f"a transport is one of {', '.join(TRANSPORTS)}, not {transport!r}")
        builder, kinds = ActorBuilder(self._file, "csv", name), {a.kind for row in self._rows for a in row}
        lowered = len(self._rows) > 1 and kinds.isdisjoint(_TOWARDS)
        notes = [_SERIALISED[transport], *[_LOWERED] * lowered, *[_SHARDED] * ("UNSHARD" in kinds)]
        for note in notes:
            builder.assumption(note)
        for rank, row in enumerate(self._with_messages() if lowered else self._rows):
            builder.actor = f"rank {rank}"
            _Rank(builder, self, row, self._lines[rank], transport).issue()
        return builder.build()

    def source_of(self, action: Action) -> Action | None:
        """The action on its own rank that brings what a forward or a backward pass takes from a neighbour."""
        forward = action.kind == "F"
        neighbour = action.stage + (-1 if forward else 1)
        if action.kind not in ("F", "B", "I") or neighbour not in self._home:
            return None
        if self._home[neighbour] == self._home[action.stage]:
            return Action(neighbour, "F" if forward else "B", action.microbatch)
        return action.of("RECV_F" if forward else "RECV_B")

    def _message_of(self, action: Action) -> tuple[Action, Action] | None:
        """The send and the receive that take an action's result to another rank."""
        way = "F" if action.kind == "F" else "B"
        stage = action.stage + _TOWARDS[f"SEND_{way}"]
        if action.kind not in ("F", "B", "I") or self._home.get(stage) in (None, self._home[action.stage]):
            return None
        return action.of(f"SEND_{way}"), Action(stage, f"RECV_{way}", action.microbatch)

    def _with_messages(self) -> list[list[Action]]:
        """As PyTorch adds them. Where that gets stuck, each receive stands just before its use."""
        left, rows, posted = list(map(deque, self._rows)), [list[Action]() for _ in self._rows], set[Action]()
        turns = deque(range(len(rows)))
        while turns:
            rank = turns.popleft()
            while left[rank]:
                source = self.source_of(action := left[rank][0])
                if source and source.kind in _TOWARDS and source not in posted:
                    break
                rows[rank].append(left[rank].popleft())
                if message := self._message_of(action):
                    rows[rank].append(message[0])
                    rows[peer := self._home[message[1].stage]].append(message[1])
                    posted.add(message[1])
                    turns.append(peer)
        for row, actions in zip(rows, left):
            for action in actions:
                source = self.source_of(action)
                row += [source] if source and source.kind in _TOWARDS and source not in posted else []
                row += [action, *(self._message_of(action) or ())[:1]]
        return rows


class _Rank:
    """One row, as PyTorch's runtime runs it. Where that would raise, the rank waits for ever."""

    def __init__(
        self, builder: ActorBuilder, table: _Table, row: list[Action], line: int, transport: str
    ) -> None:
        self._builder, self._table, self._row, self._line, self._transport = (
            builder,
            table,
            row,
            line,
            transport,
        )
        self._sharded = {action.stage for action in row if action.kind in ("UNSHARD", "RESHARD")}
        self._done: set[Action] = set()
        self._members: Counter[str] = Counter()
        self._running: dict[Action, tuple[str, int]] = {}

    def issue(self) -> None:
        for action in self._row:
            if action.kind in _TOWARDS:
                self._message(action)
            elif action.microbatch is None:
                self._whole_stage(action)
            else:
                self._compute(action)
            if action.kind not in _TOWARDS:
                self._done.add(action.of("B") if action.kind == "I" else action)
            if action.kind == "B":
                self._done.add(action.of("W"))
        for group in dict.fromkeys(group for group, _ in self._running.values()):
            self._at().wait_for_group(group, name="the end")

    def _at(self) -> ActorBuilder:
        self._builder.line = self._line
        return self._builder

    def _need(self, action: Action, needed: Action) -> None:
        if needed in self._running:
            group, count = self._running.pop(needed)
            self._at().wait_for_group(group, members=count, name=f"wait for {needed}")
        elif needed not in self._done:
            self._at().barrier(
                barrier
                := f"an earlier {needed.of('I') if action.kind == 'W' and needed.kind == 'B' else needed}"
            )
            self._at().wait_for_phase(HOST, barrier, phase=0, name=str(action))

    def _joining(self, action: Action, group: str, ordered: bool) -> str:
        if group not in self._members:
            self._at().group(group, ordered)
        self._members[group] += 1
        self._running[action] = group, self._members[group]
        return group

    def _message(self, action: Action) -> None:
        stage, label, sends = action.stage + _TOWARDS[action.kind], str(action), action.kind[0] == "S"
        peer = f"rank {self._table._home[stage]}"
        if self._transport == "none":
            group = "sends" if sends else label
        else:
            group = "link" if self._transport == "rank" else f"link to {peer}"
        sent = f"{action.stage if sends else stage}{action.kind[-1]}{action.microbatch}"
        if sends:
            self._need(action, action.of(action.kind[-1]))
        self._joining(action, group, self._transport != "none")
        builder = self._at()
        builder.op(label, HOST, [f"the result of {sent}"] * sends, [f"the buffer of {label}"] * (not sends))
        builder.syncs[builder.count - 1] = Sync("send" if sends else "recv", peer, ("", sent), group)

    def _whole_stage(self, action: Action) -> None:
        stage, weights = action.stage, [f"the weights of stage {action.stage}"]
        unshard, reshard = Action(stage, "UNSHARD"), Action(stage, "RESHARD")
        if action.kind == "REDUCE_GRAD":
            trains = any(other.kind in ("B", "I") for other in self._row)
            for m in range(self._table._microbatches * trains):
                self._need(action, Action(stage, "W", m))
            self._at().op(str(action), HOST, writes=[f"the gradients of stage {stage}"])
        elif action.kind == "UNSHARD":
            if unshard in self._done:
                self._need(action, reshard)
            self._done.discard(reshard)
            group = self._joining(action, f"unshard {stage}", False)
            self._at().op(str(action), HOST, writes=weights)
            self._builder.runs_in(group)
        else:
            if unshard not in self._done:
                self._need(action, unshard)
            self._done.discard(unshard)
            self._at().op(str(action), HOST, writes=weights)

    def _compute(self, action: Action) -> None:
        stage, kind, m = action
        reads = []
        if stage in self._sharded:
            self._need(action, Action(stage, "UNSHARD"))
            reads.append(f"the weights of stage {stage}")
        if kind != "F":
            self._need(action, action.of("B" if kind == "W" else "F"))
        source = self._table.source_of(action)
        receive = self._running.pop(source, None) if source else None
        if source:
            if not receive:
                self._need(action, source)
            reads.append(f"the {'buffer' if source.kind in _TOWARDS else 'result'} of {source}")
        self._at().op(str(action), HOST, reads, [f"the result of {stage}{'B' if kind == 'I' else kind}{m}"])
        if receive:  # the step is its own wait
            self._builder.syncs[self._builder.count - 1] = Sync("members", None, (receive[1],), receive[0])
