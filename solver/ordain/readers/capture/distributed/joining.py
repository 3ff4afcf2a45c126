"""Makes a running capture one rank of a job."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from ordain.readers.capture.dispatch import Operators
from ordain.readers.capture.distributed.dtensor import DTensors
from ordain.readers.capture.distributed.groups import Groups
from ordain.readers.capture.distributed.libraries import Libraries
from ordain.readers.capture.distributed.link import Link, Urgency
from ordain.readers.capture.distributed.network import Network, Place
from ordain.readers.capture.streams import Streams


@contextmanager
def as_rank(place: Place, link: Link | None) -> Iterator[None]:
    """With no link it runs alone."""
    assert Streams.active
    network = Network(Streams.active, place, link)
    if link is None:
        Streams.active.device.timeline.assumptions[
            f"rank {place.rank} of {place.size} ran alone: the others were taken to make the same calls with"
            " the same values, a broadcast changed nothing, and a receive brought zeros; deadlock and"
            " mismatch were not checked"
        ] = None
    with ExitStack() as undo:
        Operators.network = network
        undo.callback(setattr, Operators, "network", None)
        Groups(network, undo).apply()
        Libraries(network, undo).apply()
        DTensors(network.streams, undo).apply()
        urgency = Urgency.LAST
        try:
            yield
        except Exception:
            urgency = Urgency.EARLY  # so that the others are soon ended
            raise
        finally:
            network.exchange.finish(urgency)
