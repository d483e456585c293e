"""Noticing that we were not listening (a suspend, a restart, an outage), or that the clock was set back."""

from idleness.durations import SECOND, Instant
from idleness.evidence.ledger import SKEW
from idleness.ports import Clock

_BEAT = 10 * SECOND
_GAP = 30 * SECOND


class Outages:
    """Knows when the last stretch ended in which reports could not have reached us."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._beat_at: Instant | None = None
        self._resumed_at: Instant | None = None
        self._latest: Instant | None = None

    def now(self) -> Instant:
        """The time, for whatever will be stored."""
        now = self._clock.now()
        if self._latest is not None and now > self._latest:
            self._latest = now
        return now

    def doubt_due_times(self) -> None:
        self._latest = None

    def due_times_in_doubt(self) -> bool:
        """True once after each start, and after the clock has been set back."""
        now, latest = self.now(), self._latest
        if latest is None or latest > now + SKEW:
            self._latest = now
            return True
        return False

    def resumed(self) -> None:
        self._resumed_at = self._clock.now()

    def resumed_at(self) -> Instant | None:
        # A gate may run before the first beat after a suspend, so it looks for the gap itself.
        now = self._clock.now()
        if self._beat_at is not None and now - self._beat_at > _GAP:
            self._resumed_at = self._beat_at = now
        # If the clock has been set back since, the grace must not stretch with it.
        self._resumed_at = self._resumed_at and min(self._resumed_at, now)
        return self._resumed_at

    async def run(self) -> None:
        try:
            while True:
                self.resumed_at()
                self._beat_at = self._clock.now()
                await self._clock.sleep(_BEAT)
        finally:
            self._beat_at = None
