"""The times that have been set for a workspace: by its waits, its alarms, its group and a sweep."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum, auto

from idleness.decisions.verdict import Reason
from idleness.durations import Instant
from idleness.values import Value, replace


@dataclass(frozen=True)
class Deferral(Value):
    """What a sweep learnt that the record alone does not show. New evidence voids it."""

    reason: Reason
    until: Instant


class Rousing(StrEnum):
    """What the rest of its group has yet to be woken for."""

    WORK = auto()
    WAKE = auto()


@dataclass(frozen=True)
class Reminders(Value):
    waits_at: Instant | None = None
    """When its waits next need looking at."""
    alarms: Mapping[str, Instant] = field(default_factory=dict)
    rousing: Rousing | None = None
    deferral: Deferral | None = None
    child_work: bool = False
    """Whether stored children or waits hold it. A copy, for counts and filters: the gates look them up."""

    def with_deferral(self, deferral: Deferral | None) -> "Reminders":
        return self if deferral is self.deferral else replace(self, deferral=deferral)
