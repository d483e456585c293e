"""A workspace's present life: from a start to the next stop, through any freeze. `max_awake` bounds it."""

from dataclasses import dataclass

from idleness.durations import Instant
from idleness.policy import Policy
from idleness.values import Value, replace


@dataclass(frozen=True)
class Life(Value):
    started_at: Instant | None = None
    """None while it is stopped, or if it began at the workspace's `state_since`."""
    outlived: bool = False
    """A sleep has been forced for `max_awake`."""

    def begun_by(self, at: Instant | None) -> "Life":
        return self if self.started_at else replace(self, started_at=at)

    def ends_at(self, state_since: Instant, policy: Policy) -> Instant | None:
        return (self.started_at or state_since) + policy.max_awake if policy.max_awake else None
