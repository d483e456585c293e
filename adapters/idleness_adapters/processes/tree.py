"""One agent's processes: which are still tied to it, and ending those."""

import logging
import signal
import time
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress

import anyio
import anyio.to_thread
import psutil

from idleness import SystemClock
from idleness.durations import SECOND, Duration
from idleness.evidence.processes import Processes, Survey, detached, left_by, tied_to
from idleness_adapters.processes.table import ProcessTable, is_alive

log = logging.getLogger("idleness")

_TURNS = (3, (signal.SIGTERM, signal.SIGCONT)), (10, (signal.SIGKILL,))
"""How many seconds each set of signals gets. A stopped process does not act on SIGTERM."""


class Tree:
    """With `whole`, the detached ones are ended too."""

    def __init__(self, table: ProcessTable, agent: int, session: int, *, whole: bool) -> None:
        self._table, self._agent, self._session, self._whole = table, agent, session, whole
        self.tied: Collection[int] = {agent}
        self.detached: Collection[int] = table.known() - {agent}
        self.ending = False
        """From here on its processes orphan each other, so each stays what it was last seen to be."""

    async def survey(self) -> Survey:
        processes, cost = await anyio.to_thread.run_sync(self._take)
        if self._agent in processes and not self.ending:
            self.tied = tied_to(self._agent, processes)
        else:
            self.tied = left_by(self.tied, self.detached, processes, self._session)
        self.detached = processes.keys() - self.tied
        spared = () if self._whole else detached(processes, self.tied)
        return Survey(SystemClock().now(), self._agent, processes, self.tied, spared, cost)

    def all_alive(self, pids: Collection[int]) -> bool:
        return all((process := self._table.handle(pid)) and is_alive(process) for pid in pids)

    async def end(self) -> None:
        async def left() -> set[int]:
            await self.survey()
            return {*self.tied, *(self.detached if self._whole else ())}

        async def send(pids: Collection[int], number: signal.Signals) -> None:
            for pid in pids:
                self.send(pid, number)

        self.ending = True
        await end_in_turn(left, send)
        self._table.rest()

    def handle(self, pid: int) -> psutil.Process | None:
        return self._table.handle(pid)

    def send(self, pid: int, number: signal.Signals) -> None:
        if process := self.handle(pid):
            with suppress(psutil.Error):
                process.send_signal(number)

    def _take(self) -> tuple[Processes, Duration]:
        began = time.thread_time()
        return self._table.take(), round((time.thread_time() - began) * SECOND)


async def end_in_turn(
    left: Callable[[], Awaitable[set[int]]],
    send: Callable[[Collection[int], signal.Signals], Awaitable[None]],
) -> None:
    """Ask, then insist. A process may start another as it dies, so look again until a look finds none."""
    pids: set[int] = set()
    for seconds, numbers in _TURNS:
        told: set[int] = set()
        with anyio.move_on_after(seconds):
            while pids := await left():
                for number in numbers if pids - told else ():
                    await send(pids - told, number)
                told |= pids
                await anyio.sleep(0.02)
            return
    log.warning("could not end these processes: %s", sorted(pids))
