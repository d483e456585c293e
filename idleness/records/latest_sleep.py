"""What a workspace's latest sleep leaves for its undoing, whether by an abort or by a wake."""

from dataclasses import dataclass

from idleness.decisions.depth import DepthChoice
from idleness.durations import Instant
from idleness.values import Value


@dataclass(frozen=True)
class LatestSleep(Value):
    awake_since: Instant | None = None
    """What `state_since` was before it began, and is again if it stops nothing."""
    choice: DepthChoice | None = None
    """Why it has its depth, from its last gate until the wake."""
    stop_sent_at: Instant | None = None
    """Set while a stop may still land. Only a wake's newer token rules that out."""
    snapshot_id: str | None = None
    snapshot: str | None = None
    """The runtime's reference to the snapshot that a wake will use."""
    asleep_since: Instant | None = None
    """Kept from the first attempt to wake it until it is awake, so that a failure does not reset its age."""
