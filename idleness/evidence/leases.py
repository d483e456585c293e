"""A lease, and when it ends."""

from dataclasses import dataclass
from enum import StrEnum

from idleness.durations import Duration, Instant
from idleness.losses import Loss
from idleness.policy import Policy
from idleness.signals import WorkKind
from idleness.values import Value, replace

_NEVER: Instant = 2**53
_LOSSES = {
    WorkKind.JOB: Loss.JOB,
    WorkKind.SERVER: Loss.SERVER,
    WorkKind.TIMER: Loss.TIMER,
    WorkKind.QUESTION: Loss.QUESTION,
}
_SEEN_TO_RUN = WorkKind.JOB, WorkKind.SERVER, WorkKind.HOLD


class Bound(StrEnum):
    """What ends a lease that nobody releases. All but `UNTIL` are lapses."""

    UNTIL = "until"
    MAX_WORK = "max_work"
    CEILING = "ceiling"
    EXPIRY = "expiry"


@dataclass(frozen=True)
class Lease(Value):
    """A claim that one unit of work will return to the agent.

    A bound ends its hold on being awake, and never the work: `loss` says what a stop would still end.
    """

    source: str
    opened_at: Instant
    progress_at: Instant
    renewed_at: Instant
    until: Instant | None = None
    """A fixed end, in place of the expiry and the ceiling."""
    within: str | None = None
    """The key of the lease that stands for its turn, if that is not the session's prompt turn."""
    patient: bool = False
    """It waits on a person, who makes no progress that we could see, so it has no ceiling."""
    end_visible: bool = True
    """False if nothing will announce the end of this work."""
    program: str | None = None
    suspended: Duration = 0
    """How much of its life the machine spent suspended."""
    rings_at: Instant | None = None
    """For an agent's own timer: the earliest that it can fire. Until then the agent may as well be frozen."""
    kind: WorkKind = WorkKind.OTHER

    def spent_at(self, policy: Policy) -> Instant:
        """`max_work` is for work that may only seem to go on. A process that we can see really does."""
        if self.kind in _SEEN_TO_RUN:
            return _NEVER
        return self.opened_at + self.suspended + policy.max_work

    def as_alarm(self) -> "Lease":
        """For an agent that can sleep through a timer, `max_work` begins when that rings."""
        return (
            self
            if self.rings_at is None
            else replace(self, suspended=max(self.suspended, self.rings_at - self.opened_at))
        )

    def bounds(self, policy: Policy) -> dict[Bound, Instant]:
        bounds = {Bound.MAX_WORK: self.spent_at(policy)}
        if self.until is not None:
            return {Bound.UNTIL: self.until, **bounds}
        # Renewal proves only that the reporter lives, so it cannot move the other two.
        if not self.patient:
            patience = policy.max_work if self.kind is WorkKind.JOB else policy.ceiling
            bounds[Bound.CEILING] = self.progress_at + patience
        bounds[Bound.EXPIRY] = self.renewed_at + policy.lease
        return bounds

    def ends_at(self, policy: Policy) -> Instant:
        return min(self.bounds(policy).values())

    def outlook(self, policy: Policy) -> tuple[Bound, Instant, Instant | None]:
        """The bound that comes first, when, and its end if it is renewed for ever but makes no progress."""
        bounds = self.bounds(policy)
        first = min(bounds, key=bounds.__getitem__)
        ends_at = bounds[first]
        bounds.pop(Bound.EXPIRY, None)
        limit = min(bounds.values())
        return first, ends_at, None if limit == _NEVER else limit

    def limit(self, policy: Policy) -> Instant:
        return self.outlook(policy)[2] or _NEVER

    def bound(self, policy: Policy) -> Bound:
        return self.outlook(policy)[0]

    def is_live(self, now: Instant, policy: Policy) -> bool:
        return now < self.ends_at(policy)

    def is_spent(self, now: Instant, policy: Policy) -> bool:
        """Whether it has ended in a way that nothing can revive."""
        return now >= self.spent_at(policy) or (self.until is not None and now >= self.until)

    def is_over(self, now: Instant, policy: Policy) -> bool:
        """Whether it can be forgotten: it is spent, and stands for nothing that a stop would lose."""
        return self.is_spent(now, policy) and not self.loss(now)

    def loss(self, now: Instant) -> Loss | None:
        """What a stop would end, whether or not it still holds."""
        if self.until is not None and now >= self.until:
            return None
        return Loss.TIMER if self.rings_at else _LOSSES.get(self.kind)

    def released_at(self, now: Instant, policy: Policy) -> Instant | None:
        """When it reached its fixed end, if it has. That is a release, and so it is work."""
        reached = self.until is not None and self.until <= min(now, self.spent_at(policy))
        return self.until if reached else None

    def lapse(self, now: Instant, policy: Policy) -> "Lapse | None":
        """How it ran out while its work may still be running, if it has."""
        if self.is_live(now, policy) or self.bound(policy) is Bound.UNTIL:
            return None
        return Lapse(self.source, self.opened_at, self.ends_at(policy), self.bound(policy), self.program)


@dataclass(frozen=True)
class Lapse(Value):
    """A lease that ran out. The sleep after it may have ended running work."""

    source: str
    opened_at: Instant
    lapsed_at: Instant
    bound: Bound
    program: str | None = None
