"""A router's reading, as both simulated and real senders get it."""

from typing import NamedTuple


class Hop(NamedTuple):
    """One node's queue towards the destination. None is unavailable."""

    node: int
    queue_bytes: int | None
    queue_delay: float | None
    """In seconds."""
    capacity: int | None
    """In bits a second."""
    utilization: float | None
    """From 0 to 1."""
    headroom_bytes: int | None
    """What the node can take before it throttles its upstream neighbour."""
