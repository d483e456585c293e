"""Failures in a row, and how long each puts off the next attempt."""

from dataclasses import dataclass

from idleness.durations import MINUTE, SECOND, Duration, Instant
from idleness.errors import Cause, RuntimeFailure
from idleness.policy import Policy
from idleness.values import Value, replace

SLEEP_DELAYS = 5 * SECOND, 30 * MINUTE
"""The first and the longest."""
WAKE_DELAYS = SECOND, MINUTE


def backoff(failures: int, first: Duration, longest: Duration, asked: Duration = 0) -> Duration:
    """Double with each failure in a row. A runtime that asks for longer gets it."""
    return max(asked, min(first << min(failures - 1, 20), longest))


def asked_delay(error: Exception | None) -> Duration:
    """How long the runtime asked us to stay away."""
    return error.retry_after if isinstance(error, RuntimeFailure) else 0


@dataclass(frozen=True)
class Backoff(Value):
    failures: int = 0
    until: Instant | None = None
    cause: Cause | None = None
    """Of the last failure, if the runtime said."""

    def failed(self, now: Instant, error: Exception | None, delays: tuple[Duration, Duration]) -> "Backoff":
        failures = self.failures + 1
        return Backoff(failures, now + backoff(failures, *delays, asked_delay(error)), Cause.of(error))

    def ending_at(self, at: Instant | None) -> "Backoff":
        """That costs no attempt, and gives none back."""
        return replace(self, until=at)

    def lasts(self, now: Instant) -> bool:
        return now < (self.until or 0)

    def exhausted(self, policy: Policy) -> bool:
        return self.failures >= policy.max_attempts
