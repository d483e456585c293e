"""What is known about one session. `ledger` and `reports` are the only writers."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from idleness.durations import Instant, latest
from idleness.evidence.leases import Lease
from idleness.losses import Loss
from idleness.policy import Policy
from idleness.values import Value


class Activity(StrEnum):
    """The prompt state. All but `IDLE` mean that a turn is open."""

    IDLE = "idle"
    PROMPTING = "prompting"
    RECOVERING = "recovering"
    ERROR = "error"


@dataclass(frozen=True)
class Past(Value):
    """A turn or lease that has ended, kept for the timeline. No rule reads it."""

    source: str
    since: Instant
    until: Instant
    name: str | None = None
    """A hold's. Other keys are opaque."""


@dataclass(frozen=True)
class Heard(Value):
    """How far a session's reporter has got. Its own times only order its reports."""

    prompt_started_at: Instant | None = None
    progress_at: Instant | None = None
    work_state: str | None = None
    epoch: int | None = None
    sequence: int = -1
    work_clock: int = 0
    at: Instant | None = None
    """When the present epoch last spoke, by our clock; None once its machine has been stopped."""
    retired: tuple[int, ...] = ()


@dataclass(frozen=True)
class Session(Value):
    """One conversation's turn, work clock and leases."""

    activity: Activity | None = None
    """None until something is reported: missing evidence is not idleness."""
    activity_at: Instant | None = None
    work_at: Instant | None = None
    """The work clock."""
    version: int = 0
    """Counts work and revivals, even within one millisecond, so that a gate can tell that any happened."""
    turn_started_at: Instant | None = None
    prompted_at: Instant | None = None
    leases: Mapping[str, Lease] = field(default_factory=dict)
    """Lapsed leases stay, to be revived or named by the next sleep."""
    finished: tuple[frozenset[str], ...] = ()
    """The keys released lately, in generations, so that adding one copies few."""
    past: tuple[Past, ...] = ()
    heard: Heard | None = None
    task_id: str | None = None
    task_ended_at: Instant | None = None
    """A copy, good for scheduling only. The gates read the task itself."""
    losses: tuple[Loss, ...] = ()
    """What a stop would lose, other than its leases' work."""
    losses_at: Instant | None = None
    """When its reporter last said so. That keeps a workspace awake for one `lease`."""

    @property
    def turn_open(self) -> bool:
        return self.activity is not None and self.activity is not Activity.IDLE


def work_clock(session: Session, now: Instant, policy: Policy) -> Instant | None:
    """The last real work, counting leases that have reached their fixed end since it was recorded."""
    at = session.work_at
    for lease in session.leases.values():
        if lease.until is not None:
            at = latest(at, lease.released_at(now, policy))
    return at
