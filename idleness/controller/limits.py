"""How much one controller does at once."""

from collections import Counter, deque
from collections.abc import Awaitable, Callable
from typing import Any

import anyio
from anyio.abc import TaskGroup
from pydantic import BaseModel, ConfigDict, Field

from idleness.durations import MINUTE, SECOND, Instant
from idleness.policy import PositiveSpan
from idleness.ports import Clock
from idleness.values import CAMEL_CASE


class Limits(BaseModel):
    """Each replica applies these by itself."""

    model_config = CAMEL_CASE | ConfigDict(frozen=True, extra="forbid")

    concurrent_sleeps: int = Field(default=32, ge=1, description="Sleeps in flight, for each runtime.")
    concurrent_calls: int = Field(
        default=1024,
        ge=1,
        description="Wakes in flight, for each runtime; and apart, each other kind of call.",
    )
    stops_per_minute: int = Field(default=0, ge=0, description="Sleeps begun in any minute; 0 is no limit.")
    sweep_budget: PositiveSpan = Field(default=30 * SECOND, description="How long one sweep may last.")
    poll: PositiveSpan = Field(default=SECOND // 2, description="How often to look for others' writes.")
    relist: PositiveSpan = Field(
        default=5 * MINUTE, description="How often to list an engine again, in case an event was lost."
    )

    def __init__(self, /, **settings: Any) -> None:
        # Spelt out so that type checkers accept every form of duration.
        super().__init__(**settings)


class Throttle:
    """Room for sleeps. It is counted for each runtime, so that a slow one takes none from the others."""

    def __init__(self, clock: Clock, limits: Limits) -> None:
        self._clock, self.limits = clock, limits
        self._in_flight: Counter[str] = Counter()
        self._begun: deque[Instant] = deque()
        self._freed: anyio.Event | None = None

    def try_acquire(self, runtime: str) -> bool:
        now, rate = self._clock.now(), self.limits.stops_per_minute
        while self._begun and not 0 <= now - self._begun[0] < MINUTE:
            self._begun.popleft()
        if self._in_flight[runtime] >= self.limits.concurrent_sleeps or 0 < rate <= len(self._begun):
            return False
        self._in_flight[runtime] += 1
        if rate:
            self._begun.append(now)
        return True

    async def acquire(self, runtime: str) -> None:
        while not self.try_acquire(runtime):
            self._freed = self._freed or anyio.Event()
            with self._clock.move_on_after(SECOND):
                await self._freed.wait()

    def release(self, runtime: str) -> None:
        self._in_flight[runtime] -= 1
        if self._freed:
            self._freed.set()
            self._freed = None


class Queue:
    """Jobs of one kind, first come first served. A workspace has at most one running, and one waiting."""

    def __init__(self, group: TaskGroup) -> None:
        self._group = group
        self._running: set[str] = set()
        self._waiting: dict[str, Callable[[], Awaitable[None]]] = {}

    def offer(self, id: str, job: Callable[[], Awaitable[None]], room: int) -> None:
        """It starts once fewer than `room` are running. It must not raise."""
        if id in self._running or len(self._running) >= room:
            self._waiting[id] = job
        else:
            self._running.add(id)
            self._group.start_soon(self._work, id, job)

    async def _work(self, id: str, job: Callable[[], Awaitable[None]]) -> None:
        while True:
            await job()
            self._running.remove(id)
            following = next((each for each in self._waiting if each not in self._running), None)
            if following is None:
                return
            id, job = following, self._waiting.pop(following)
            self._running.add(id)
