"""What `idleness.records.due` derives from the rest of a workspace's record, at every write."""

from dataclasses import dataclass
from enum import StrEnum

from idleness.decisions.verdict import Reason
from idleness.durations import Instant
from idleness.values import Value


class Attention(StrEnum):
    """Why a person should look at a workspace."""

    SLEEP_FAILING = "sleep_failing"
    WAKE_FAILING = "wake_failing"
    BLOCKED = "blocked"
    MISSING = "missing"
    REPORTING_ASLEEP = "reporting_asleep"
    BAD_LABEL = "bad_label"
    UNREADABLE = "unreadable"
    """Only in a store's index, since the record itself cannot say so."""


@dataclass(frozen=True)
class Schedule(Value):
    written_at: Instant | None = None
    reason: Reason | None = None
    blocked_since: Instant | None = None
    attention: Attention | None = None
    sleep_at: Instant | None = None
    tend_at: Instant | None = None
    """When the first of its chores is due."""
    stale_at: Instant | None = None
    """When time alone will have changed its `reason` or its `attention`."""
