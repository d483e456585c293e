"""Time that passes only while every task is waiting, and each replica's view of it."""

import asyncio
import selectors

from idleness import SystemClock
from idleness.durations import SECOND

_BUSY_TURNS = 100_000


class _Skip(selectors.SelectSelector):
    """Where a real selector would wait for the next timer, this one moves the time to it."""

    seconds, busy_turns = 0.0, 0

    def select(self, timeout=None):
        self.busy_turns = 0 if timeout else self.busy_turns + 1
        if timeout is None or self.busy_turns > _BUSY_TURNS:
            self.busy_turns = 0
            raise RuntimeError("the simulation is stuck: its tasks are deadlocked, or spin without waiting")
        self.seconds += timeout
        return []


class VirtualLoop(asyncio.SelectorEventLoop):
    def __init__(self):
        self._skip = _Skip()
        super().__init__(self._skip)

    def time(self):
        return self._skip.seconds


class SkewedClock(SystemClock):
    """The world's wall clock, which jumps, read with a constant error."""

    def __init__(self, world, skew):
        self._world, self._skew = world, skew

    def now(self):
        return self._world.wall + self._skew


async def pause(milliseconds):
    await asyncio.sleep(milliseconds / SECOND)
