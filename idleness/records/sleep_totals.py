"""How much a workspace has slept, and how much it would have in observe mode."""

from dataclasses import dataclass, field

from idleness.durations import Duration, Instant
from idleness.records.runs import Run
from idleness.values import Value, replace


@dataclass(frozen=True)
class Observed(Value):
    """The sleeps that observe mode would have made."""

    sleeps: int = 0
    unprompted: int = 0
    """How many of them ended with the agent working by itself: those would have lost work."""
    slept_for: Duration = 0
    since: Instant | None = None
    """When the present one began."""

    def ended(self, now: Instant, *, prompted: bool) -> "Observed":
        if self.since is None:
            return self
        return Observed(self.sleeps, self.unprompted + (not prompted), self.slept_for + now - self.since)


@dataclass(frozen=True)
class SleepTotals(Value):
    sleeps: int = 0
    slept_for: Duration = 0
    """Not counting the present sleep."""
    observed: Observed = field(default_factory=Observed)
    losses: int = 0
    """How many stops, crashes and exits have ended work, or lost some state."""

    def counting(self, run: Run) -> "SleepTotals":
        return replace(self, losses=self.losses + 1) if run.lost else self

    def observed_sleep(self, now: Instant) -> "SleepTotals":
        return replace(self, observed=replace(self.observed, sleeps=self.observed.sleeps + 1, since=now))

    def observed_wake(self, now: Instant, *, prompted: bool) -> "SleepTotals":
        if self.observed.since is None:
            return self
        return replace(self, observed=self.observed.ended(now, prompted=prompted))
