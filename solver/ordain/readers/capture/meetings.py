"""A call on other ranks, as a line of a trace."""

from __future__ import annotations

from ordain.model.actor_builder import ActorBuilder
from ordain.model.trace import Place, Site
from ordain.readers.capture.steps import Meeting


def actor_of(rank: int) -> str:
    return f"rank{rank}"


def add_meeting(
    builder: ActorBuilder,
    meeting: Meeting,
    name: str,
    stream: str,
    reads: list[Place],
    writes: list[Place],
    site: Site | None,
) -> None:
    actors, tag = list(map(actor_of, meeting.ranks)), meeting.signature
    if meeting.action == "collective":
        builder.collective(
            name, stream, actors, reads, writes, tag, communicator=meeting.communicator, site=site
        )
    else:
        builder.message(
            meeting.action,
            name,
            stream,
            actors[0],
            reads + writes,
            tag,
            communicator=meeting.communicator,
            site=site,
        )
