"""The classifier's answer."""

from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property

from idleness.durations import Instant
from idleness.evidence.leases import Bound, Lapse
from idleness.values import Value


class Reason(StrEnum):
    """Why a session may or may not sleep. Where several apply, the first listed is the verdict's."""

    CANNOT_REOPEN = "cannot_reopen"
    LEASE_ACTIVE = "runtime_work_lease_active"
    CHILD_WORK_UNKNOWN = "child_work_unknown"
    CHILD_WORK_ACTIVE = "child_work_active"
    TURN_UNKNOWN = "prompt_turn_unknown"
    TURN_ACTIVE = "prompt_turn_active"
    STOP_WOULD_LOSE = "stop_would_lose"
    GROUP_ACTIVE = "group_member_active"
    IDLE_INTERVAL_PENDING = "idle_interval_pending"
    TURN_STALE = "prompt_turn_stale"
    COMPLETED_TURN_STALE = "completed_prompt_stale"
    IDLE = "idle"

    @cached_property
    def idle(self) -> bool:
        return self in (Reason.IDLE, Reason.TURN_STALE, Reason.COMPLETED_TURN_STALE)

    @cached_property
    def holds(self) -> bool:
        """Whether more than the idle interval stands in the way of a sleep."""
        return not self.idle and self is not Reason.IDLE_INTERVAL_PENDING

    @cached_property
    def conclusive(self) -> bool:
        return self not in (Reason.CHILD_WORK_UNKNOWN, Reason.TURN_UNKNOWN)


@dataclass(frozen=True)
class Blocker(Value):
    """One thing that holds a session awake."""

    reason: Reason
    source: str
    since: Instant | None = None
    until: Instant | None = None
    """When it ends if nothing more is heard, where that is known."""
    bound: Bound | None = None
    """For a lease: what would end it at `until`."""
    limit: Instant | None = None
    """When it ends if it is renewed, but makes no progress. None if it then never does."""
    end_visible: bool = True
    id: str | None = None
    """The lease's key, or the id of the task, the wait or the group's member."""
    session: str | None = None
    count: int = 1
    program: str | None = None
    because: Reason | None = None
    """For a member of its group: why that one is not idle."""


@dataclass(frozen=True)
class Verdict(Value):
    """Whether to sleep, why, and when to ask again. Sleep only if `idle`."""

    idle: bool
    conclusive: bool
    reason: Reason
    retry_at: Instant | None = None
    blockers: tuple[Blocker, ...] = ()
    lapsed: tuple[Lapse, ...] = ()
