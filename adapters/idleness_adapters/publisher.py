"""Writing what is true now, behind the work that changes it."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Generic, TypeVar

import anyio

from idleness import Clock, IdlenessError
from idleness.durations import SECOND, Duration
from idleness.records.backoff import backoff

T = TypeVar("T")

_FIRST_RETRY, _LAST_RETRY = SECOND // 10, 10 * SECOND


class Publisher(Generic[T]):
    """Nothing is queued: each write takes a fresh reading, and only one is under way at a time.

    A burst of changes is written once in each `between`, and no change once in each `heartbeat`. `troubled`
    hears of each failure that differs from the last, and gets None when they end.
    """

    def __init__(
        self,
        clock: Clock,
        read: Callable[[], T],
        write: Callable[[T], Awaitable[None]],
        troubled: Callable[[str | None], None],
        *,
        between: Duration,
        heartbeat: Duration,
    ) -> None:
        self._clock, self._write, self._troubled, self._between = clock, write, troubled, between
        self.read, self.heartbeat = read, heartbeat
        self._writing, self._stale, self._urgent = anyio.Lock(), anyio.Event(), anyio.Event()
        self._changes, self._written, self._failures = 1, 0, 0
        self._trouble: str | None = None

    def changed(self, *, urgent: bool = False) -> None:
        self._changes += 1
        self._stale.set()
        if urgent:
            self._urgent.set()

    async def flush(self) -> None:
        """Return once all changes so far are written, or raise what stopped that."""
        wanted = self._changes
        async with self._writing:
            if self._written >= wanted:
                return
            changes, self._stale, self._urgent = self._changes, _renewed(self._stale), _renewed(self._urgent)
            try:
                await self._write(self.read())
            except (IdlenessError, OSError) as error:
                self._note(str(error))
                raise
            self._written = changes
            self._note(None)

    async def run(self) -> None:
        while True:
            with suppress(IdlenessError, OSError):
                await self.flush()
            failing = self._written < self._changes and self._failures
            pause = backoff(self._failures, _FIRST_RETRY, _LAST_RETRY) if failing else self._between
            with self._clock.move_on_after(min(pause, self.heartbeat)):
                await self._urgent.wait()
            if self._written == self._changes:
                with self._clock.move_on_after(self.heartbeat - pause) as waiting:
                    await self._stale.wait()
                self._changes += waiting.cancelled_caught

    def _note(self, trouble: str | None) -> None:
        self._failures = self._failures + 1 if trouble else 0
        if trouble != self._trouble:
            self._trouble = trouble
            self._troubled(trouble)


def _renewed(event: anyio.Event) -> anyio.Event:
    """One that somebody may be waiting for is kept."""
    return anyio.Event() if event.is_set() else event
