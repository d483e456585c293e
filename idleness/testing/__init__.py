"""A fake clock and a scriptable runtime, for our tests and yours."""

import heapq
import itertools
from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import contextmanager

import anyio
from anyio.lowlevel import checkpoint

from idleness.durations import Duration, Instant, parse_duration
from idleness.errors import Fenced, RuntimeFailure
from idleness.ports import Call, Clock, Runtime
from idleness.records.waits import Wait
from idleness.testing.store import MemoryStore

__all__ = ["FakeClock", "FakeRuntime", "MemoryStore", "Pause"]


class FakeClock(Clock):
    """Time that moves only when told to.

    After each timer, other tasks get `turns` turns of the event loop in which to react. The default lets a
    whole sleep finish on a `MemoryStore`. It is not enough for threads or processes, such as SQLite's:
    with those, await the result itself.
    """

    def __init__(self, start: Instant = 1_800_000_000_000, *, turns: int = 120) -> None:
        self._elapsed, self._wall, self._turns = 0, start, turns
        self._timers: list[tuple[Duration, int, anyio.CancelScope]] = []
        self._live: set[anyio.CancelScope] = set()
        self._order = itertools.count()

    def now(self) -> Instant:
        return self._wall + self._elapsed

    @contextmanager
    def move_on_after(self, duration: Duration) -> Iterator[anyio.CancelScope]:
        with anyio.CancelScope() as scope:
            if duration <= 0:
                scope.cancel()
            else:
                heapq.heappush(self._timers, (self._elapsed + duration, next(self._order), scope))
                self._live.add(scope)
            try:
                yield scope
            finally:
                self._live.discard(scope)

    async def advance(self, duration: Duration | str) -> None:
        """Let time pass, stopping at each timer on the way."""
        end = self._elapsed + _milliseconds(duration)
        await self.settle()
        while self._timers and self._timers[0][0] <= end:
            at, _, scope = heapq.heappop(self._timers)
            if scope in self._live:
                self._elapsed = at
                scope.cancel()
                await self.settle()
        self._elapsed = end

    def jump(self, duration: Duration | str) -> None:
        """Move the wall clock alone, as a suspend does: no timer fires. Milliseconds may be negative."""
        self._wall += _milliseconds(duration)

    async def settle(self) -> None:
        """Let other tasks run, without moving the time."""
        for _ in range(self._turns):
            await checkpoint()


def _milliseconds(duration: Duration | str) -> Duration:
    return parse_duration(duration) if isinstance(duration, str) else duration


class Pause:
    """A runtime call that is held just before it takes effect."""

    def __init__(self) -> None:
        self._reached, self._resumed = anyio.Event(), anyio.Event()

    async def reached(self) -> None:
        await self._reached.wait()

    def resume(self) -> None:
        self._resumed.set()

    async def _hold(self) -> None:
        self._reached.set()
        await self._resumed.wait()


class FakeRuntime(Runtime):
    """Keeps the `Runtime` contract, fencing included. Each step can be paused or failed, by its name."""

    def __init__(self) -> None:
        self.calls: list[tuple[str, Call]] = []
        self.stopped: set[str] = set()
        self.frozen: set[str] = set()
        self.snapshots: set[str] = set()
        self.notified: list[Wait] = []
        self._fences: dict[str, int] = {}
        self._script: dict[str, deque[Pause | Exception]] = defaultdict(deque)

    @property
    def steps(self) -> list[str]:
        """The names of the calls so far."""
        return [step for step, _ in self.calls]

    def pause(self, step: str) -> Pause:
        """Hold the next call of `step` until it is resumed, or times out."""
        self._script[step].append(pause := Pause())
        return pause

    def fail(self, step: str, error: Exception | None = None, *, times: int = 1) -> None:
        """Have the next calls of `step` raise `error`, to no effect."""
        self._script[step].extend([error or RuntimeFailure(f"{step} failed")] * times)

    async def snapshot(self, call: Call) -> str:
        await self._enter("snapshot", call)
        self.snapshots.add(call.run)
        return call.run

    async def verify(self, call: Call) -> None:
        await self._enter("verify", call)
        if call.snapshot not in self.snapshots:
            raise RuntimeFailure("no such snapshot")

    async def stop(self, call: Call) -> None:
        await self._enter("stop", call)
        self._check_fence(call)
        self.stopped.add(call.workspace)
        self.frozen.discard(call.workspace)

    async def freeze(self, call: Call) -> None:
        await self._enter("freeze", call)
        self._check_fence(call)
        self.frozen.add(call.workspace)

    async def wake(self, call: Call) -> None:
        await self._enter("wake", call)
        self._check_fence(call)
        self.stopped.discard(call.workspace)
        self.frozen.discard(call.workspace)

    async def notify(self, call: Call, wait: Wait) -> None:
        await self._enter("notify", call)
        self.notified.append(wait)

    async def discard(self, call: Call) -> None:
        await self._enter("discard", call)
        self.snapshots.discard(call.run)

    async def _enter(self, step: str, call: Call) -> None:
        self.calls.append((step, call))
        scripted = self._script[step].popleft() if self._script[step] else None
        if isinstance(scripted, Exception):
            raise scripted
        await (scripted._hold() if scripted else checkpoint())

    def _check_fence(self, call: Call) -> None:
        if call.fence < self._fences.get(call.workspace, 0):
            raise Fenced(f"token {call.fence} is out of date")
        self._fences[call.workspace] = call.fence
