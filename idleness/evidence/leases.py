"""A lease, and when it ends."""

from dataclasses import dataclass
from enum import StrEnum

from idleness.durations import Duration, Instant
from idleness.policy import Policy
from idleness.values import Value, replace


class Bound(StrEnum):
    """What ends a lease that nobody releases. All but `UNTIL` are lapses."""

    UNTIL = "until"
    MAX_WORK = "max_work"
    CEILING = "ceiling"
    EXPIRY = "expiry"


@dataclass(frozen=True)
class Lease(Value):
    """A claim that one unit of work will return to the agent."""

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

    def spent_at(self, policy: Policy) -> Instant:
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
            bounds[Bound.CEILING] = self.progress_at + policy.ceiling
        bounds[Bound.EXPIRY] = self.renewed_at + policy.lease
        return bounds

    def ends_at(self, policy: Policy) -> Instant:
        return min(self.bounds(policy).values())

    def outlook(self, policy: Policy) -> tuple[Bound, Instant, Instant]:
        """Its `bound`, when that comes, and its `limit`."""
        bounds = self.bounds(policy)
        first = min(bounds, key=bounds.__getitem__)
        ends_at = bounds[first]
        bounds.pop(Bound.EXPIRY, None)
        return first, ends_at, min(bounds.values())

    def limit(self, policy: Policy) -> Instant:
        """When it ends if it is renewed for ever, but makes no progress."""
        return self.outlook(policy)[2]

    def bound(self, policy: Policy) -> Bound:
        """The bound that comes first."""
        return self.outlook(policy)[0]

    def is_live(self, now: Instant, policy: Policy) -> bool:
        return now < self.ends_at(policy)

    def is_spent(self, now: Instant, policy: Policy) -> bool:
        """Whether it has ended in a way that nothing can revive."""
        return now >= self.spent_at(policy) or (self.until is not None and now >= self.until)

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
