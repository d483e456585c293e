"""The part of a workspace's usage that is still in its own record. `idleness.records.usage` keeps it."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from idleness.durations import Instant
from idleness.values import Value


@dataclass(frozen=True)
class OpenUsage(Value):
    since: Instant | None = None
    """When its present use began."""
    spent: Mapping[str, int] = field(default_factory=dict)
    """Before then, on the same day."""
    kept_from: Instant | None = None
    """While something keeps it awake: the end of the idle interval, in which it is awake anyway."""
