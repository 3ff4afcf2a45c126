"""A call on other ranks, as a line of a trace."""

from __future__ import annotations

from ordain.model.actor_builder import ActorBuilder
from ordain.model.trace import Place, Site
from ordain.readers.capture.steps import Meeting, Step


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


def in_turn(steps: list[Step]) -> dict[Step, list[Step]]:
    """Each call, between the waits and the record that make a communicator's calls meet in turn.

    These would order memory too, which NCCL does not promise. So only a job that may hang is given them.
    """
    calls = {step: step.meeting for step in steps if step.meeting}
    followed = {end for meeting in calls.values() for end in meeting.follows}
    return {
        step: [
            *(Step("wait", step.site, step.queue, event=end) for end in meeting.follows),
            step,
            *[Step("record", step.site, step.queue, event=meeting.end)] * (meeting.end in followed),
        ]
        for step, meeting in calls.items()
    }
